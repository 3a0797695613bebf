package native

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
	"github.com/rfb/rfb/internal/wire"
)

// diagnosisTimeout bounds the requests that only refine a result.
const diagnosisTimeout = 3 * time.Second

const (
	reasonNotFound = "No such file or directory"
	reasonDenied   = "Permission denied"
	reasonNotDir   = "Not a directory"
)

// NewMissingProgramError reports that a command's program does not exist.
func NewMissingProgramError(program string) error {
	return newStartError("program", program, reasonNotFound)
}

func newStartError(parameter, value, reason string) error {
	cause := map[string]error{reasonNotFound: fs.ErrNotExist, reasonDenied: fs.ErrPermission, reasonNotDir: driver.ErrNotDir}[reason]
	return driver.MarkNotRun(driver.NewRemoteError(cause, "%s %q: %s", parameter, value, reason))
}

// isShellStartFailure reports whether code is one that a shell uses for a program that it cannot start.
func isShellStartFailure(code int) bool { return code == 126 || code == 127 }

// explainStartFailure returns why cmd cannot start, or else fallback. The guests
// report that as a closed connection or a kill, and a shell as an exit code.
func (c *commands) explainStartFailure(ctx context.Context, cmd driver.Command, fallback error) error {
	ctx, cancel := context.WithTimeout(ctx, diagnosisTimeout)
	defer cancel()
	if err := c.checkDirExists(ctx, cmp.Or(cmd.Dir, driver.Workspace)); err != nil && driver.ClassifyError(err).Class == driver.ClassRemote {
		return err
	}
	return cmp.Or(c.checkProgram(ctx, cmd), fallback)
}

// checkDir checks a command's Dir, unless that is the workspace.
func (c *commands) checkDir(ctx context.Context, dir string) error {
	if isWorkspaceRoot(dir) {
		return nil
	}
	return c.checkDirExists(ctx, dir)
}

func (c *commands) checkDirExists(ctx context.Context, dir string) error {
	err := c.files.runStep(ctx, wire.Step{
		FileRequest: wire.FileRequest{Op: wire.OpLs, Path: driver.TrimWorkspace(dir), MaxResults: 1},
		Handle:      func(_ *wire.Reply, remoteErr error) error { return remoteErr },
	})
	if err != nil {
		return driver.MarkNotRun(fmt.Errorf("directory %q: %w", dir, err))
	}
	return nil
}

// checkProgram returns an error if cmd's program is certainly missing or not executable.
func (c *commands) checkProgram(ctx context.Context, cmd driver.Command) error {
	info, _ := c.getShellInfo(ctx)
	if !info.exists {
		return nil
	}
	program := cmd.Argv[0]
	probe := driver.Command{Dir: cmd.Dir, Timeout: diagnosisTimeout, MaxOutput: AgentMaxReply}
	if info.isPOSIX {
		script := fmt.Sprintf(`find_program %s %s || printf %%s "$_reason"; exit`, shell.Quote(program), formatSearchPath(cmd))
		probe = c.launchScript(shell.GetProcessLibrary()+script, probe)
	} else {
		// The minimal sh looks for the program before the redirection fails.
		probe.Argv, probe.Env = []string{shellPath, "-c", shell.Quote(program) + " </dev/null/none"}, cmd.Env
	}
	result, err := c.exec(ctx, probe)
	if err != nil {
		return nil
	}
	switch reason := string(result.Stdout); {
	case reason == reasonNotFound || reason == reasonDenied:
		return newStartError("program", program, reason)
	case !info.isPOSIX && strings.HasSuffix(string(result.Stderr), ": not found\n"):
		return NewMissingProgramError(program)
	}
	return nil
}

var (
	replacementCharacter = []byte(string(utf8.RuneError))
	errBytesReplaced     = driver.NewRemoteError(driver.ErrTruncated, "the output contains U+FFFD, which this guest puts in place of bytes that are not UTF-8; Command has no such limit")
)

// probeByteReplacement reports whether the guest's exec replaces bytes that are
// not UTF-8, as versions before rfb-runtime 0.0.4 do.
func (c *commands) probeByteReplacement(ctx context.Context) (bool, error) {
	return c.replacesBytes.Get(ctx, func(ctx context.Context) (bool, error) {
		output, err := c.runProbe(ctx, `printf '\377'`)
		return output == string(replacementCharacter), err
	})
}

// mayHaveReplacedBytes interprets a U+FFFD in the output of the guest's exec.
func (c *commands) mayHaveReplacedBytes(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, diagnosisTimeout)
	defer cancel()
	replacesBytes, err := c.probeByteReplacement(ctx)
	return replacesBytes || err != nil
}

// checkUnaltered adds ErrTruncated to a result in which the guest may have replaced bytes.
func (c *commands) checkUnaltered(ctx context.Context, result *driver.ExecResult, err error) (*driver.ExecResult, error) {
	if err == nil && (bytes.Contains(result.Stdout, replacementCharacter) || bytes.Contains(result.Stderr, replacementCharacter)) && c.mayHaveReplacedBytes(ctx) {
		err = errBytesReplaced
	}
	return result, err
}
