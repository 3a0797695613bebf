package native

import (
	"context"
	"path"
	"regexp"
	"slices"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
)

var (
	shellVariable     = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	shellReservedVars = []string{"IFS", "OPTIND", "PPID"} // a shell resets these as it starts
)

// A stagedInput is the file from which a shell redirects a command's stdin. The
// RFB agent has no other way to give a command input with an EOF.
type stagedInput struct {
	path          string // as the command sees it; empty if the command inherits stdin
	files         *files
	name          string // of the temporary file, if there is one
	removesItself bool
}

// stageInput writes cmd's Stdin to a file, unless the guest's request carries it.
func (c *commands) stageInput(ctx context.Context, cmd driver.Command) (input stagedInput, err error) {
	switch {
	case !c.isAgent || cmd.Interactive:
		return input, nil
	case cmd.Stdin == nil:
		return stagedInput{path: "/dev/null"}, nil
	}
	hasUtilities, err := c.files.hasUtilities(ctx)
	info := shellInfo{root: "."}
	if err == nil && cmd.Dir != "" {
		info, err = c.getShellInfo(ctx)
	}
	if err != nil {
		return input, err
	}
	name := c.files.acquireTempFile()
	input = stagedInput{path.Join(info.root, name), c.files, name, hasUtilities}
	if _, err := c.files.writeAll(ctx, name, cmd.Stdin, driver.WriteOptions{}); err != nil {
		input.release(ctx, false)
		return input, driver.MarkNotRun(err)
	}
	return input, nil
}

// release cleans up after a command that has exited. If it was killed, the script
// may not have removed the file.
func (in stagedInput) release(ctx context.Context, exited bool) {
	if in.name != "" && !(in.removesItself && exited) {
		in.files.releaseTempFile(ctx, in.name)
	}
}

// abandon cleans up after a command that may keep running for timeout. An open
// file can be removed safely, but not truncated or reused.
func (in stagedInput) abandon(ctx context.Context, timeout time.Duration) {
	if in.name == "" || in.removesItself {
		in.release(ctx, false)
	} else {
		in.files.poolTempFile(in.name, time.Now().Add(timeout+driver.GracePeriod))
	}
}

// wrapInShell returns cmd changed to run through /bin/sh, with its input staged.
func (c *commands) wrapInShell(ctx context.Context, cmd driver.Command) (driver.Command, stagedInput, error) {
	if err := c.checkWrappable(ctx, cmd); err != nil {
		return cmd, stagedInput{}, err
	}
	input, err := c.stageInput(ctx, cmd)
	cmd.Argv = buildWrapperArgv(cmd.Argv, input)
	return cmd, input, err
}

func (c *commands) checkWrappable(ctx context.Context, cmd driver.Command) error {
	for name := range cmd.Env {
		if !shellVariable.MatchString(name) || slices.Contains(shellReservedVars, name) {
			return driver.NewUnsupportedError("the variable %q cannot pass through the shell that starts this command", name)
		}
	}
	if unsupportedErr := CheckMinimalShellArgv(cmd.Argv); unsupportedErr != nil {
		if info, err := c.getShellInfo(ctx); err != nil {
			return err
		} else if info.exists && !info.isPOSIX {
			return unsupportedErr
		}
	}
	return checkProgramName(cmd)
}

// buildWrapperArgv wraps argv in a script for two shells. A POSIX sh runs the first
// line, which keeps argv[0] from resolving to a builtin. RFB's minimal sh has no
// variables or exec; to it the first line ends at the '#', so it runs the second.
func buildWrapperArgv(argv []string, input stagedInput) []string {
	script, minimalScript := ": `: #`; ", shell.Quote(argv...)+input.formatRedirection()
	if input.path != "" {
		script += `exec <"$1"; `
	}
	if input.removesItself {
		script += `command -p rm -f -- "$1"; `
	}
	script += "shift; exec \"$@\"\n"
	if len(script)+len(minimalScript) > MaxArgument {
		minimalScript = "echo the arguments are too long for this shell 1>&2; exit 126"
	}
	return append([]string{shellPath, "-c", script + minimalScript, "rfb-stdin", input.path}, argv...)
}

func (in stagedInput) formatRedirection() string {
	if in.path == "" {
		return ""
	}
	return " <" + shell.Quote(in.path)
}
