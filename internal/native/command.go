package native

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
)

const (
	// MaxArgument is Linux's limit on one argument.
	MaxArgument = 131071
	// shellPath is the shell that a minimal image has too.
	shellPath = "/bin/sh"
)

// commands is what the two RFB guests share to run programs.
type commands struct {
	files      *files
	background *driver.Background
	// exec and stream send the guest's own requests.
	exec         execFunc
	stream       func(context.Context, driver.Command) (driver.Process, error)
	launchScript scriptLauncher
	// isAgent means that requests have no stdin, and that streams carry only text.
	isAgent bool

	// liveStdinSlots, unless nil, bounds the commands with live stdin. Each needs a
	// second connection for its input, so they would deadlock if they occupied all.
	liveStdinSlots chan struct{}

	shellInfo     driver.Lazy[shellInfo]
	replacesBytes driver.Lazy[bool]
	outputSlots   outputSlots
}

// A commandGuest starts commands in the ways that differ between the guests.
type commandGuest interface {
	Stream(context.Context, driver.Command) (driver.Process, error)
	startSupervised(ctx context.Context, cmd driver.Command, waitForEOF bool) (driver.Process, error)
}

// start implements Guest.Start with the best method that the image allows.
func (c *commands) start(ctx context.Context, cmd driver.Command, guest commandGuest) (driver.Process, error) {
	hasUtilities, err := c.files.hasUtilities(ctx)
	var info shellInfo
	if err == nil && !hasUtilities {
		info, err = c.getShellInfo(ctx)
	}
	switch {
	case err != nil:
		return nil, err
	case (hasUtilities || info.exists) && isExactBuiltin(cmd):
		return c.startBuiltin(ctx, cmd)
	case hasUtilities:
		return guest.startSupervised(ctx, cmd, false)
	case !isText(cmd):
		return nil, c.files.requireUtilities(ctx, "pass an argument, a variable or a directory that is not UTF-8")
	case info.canRun(cmd.Argv):
		return c.startWithFiles(ctx, cmd, info)
	}
	return guest.Stream(ctx, cmd) // complete, or ErrTruncated
}

func isText(cmd driver.Command) bool {
	for name, value := range cmd.Env {
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			return false
		}
	}
	return utf8.ValidString(cmd.Dir) && !slices.ContainsFunc(cmd.Argv, func(arg string) bool { return !utf8.ValidString(arg) })
}

// shellInfo describes /bin/sh.
type shellInfo struct {
	exists  bool
	isPOSIX bool   // and not RFB's minimal sh, which has no variables
	root    string // the workspace's real path, which an operator can change
}

func (c *commands) getShellInfo(ctx context.Context) (shellInfo, error) {
	return c.shellInfo.Get(ctx, func(ctx context.Context) (shellInfo, error) {
		output, err := c.runProbe(ctx, `echo "$#"; pwd`)
		argumentCount, root, _ := strings.Cut(strings.TrimSuffix(output, "\n"), "\n")
		if !strings.HasPrefix(root, "/") {
			return shellInfo{root: driver.Workspace}, err
		}
		return shellInfo{exists: true, isPOSIX: argumentCount == "0", root: root}, nil
	})
}

// runProbe returns the stdout of a script without side effects, or nothing if there is no shell.
func (c *commands) runProbe(ctx context.Context, script string) (string, error) {
	result, err := c.files.run(ctx, []string{shellPath, "-c", script, "rfb-probe"}, c.files.pool.Timeout)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", nil
	case err != nil:
		return "", err
	case result.TimedOut:
		return "", driver.NewTransportError(context.DeadlineExceeded)
	}
	return string(result.Stdout), nil
}

// canRun reports whether argv can be written in a script for this shell.
func (s shellInfo) canRun(argv []string) bool {
	const wrapperSize = 8 * driver.MaxPath
	return s.exists && (s.isPOSIX || CheckMinimalShellArgv(argv) == nil) && len(shell.Quote(argv...)) <= MaxArgument-wrapperSize
}

// CheckMinimalShellArgv rejects arguments that RFB's minimal sh cannot pass.
func CheckMinimalShellArgv(argv []string) error {
	if index := slices.Index(argv, ""); index >= 0 {
		return driver.NewUnsupportedError("argv[%d] is empty, which this image's minimal sh cannot pass", index)
	}
	return nil
}

func checkProgramName(cmd driver.Command) error {
	if strings.HasPrefix(cmd.Argv[0], "-") {
		return driver.NewValidationError("the program %q would be parsed as an option; give it as a path", cmd.Argv[0])
	}
	return nil
}

// FormatDirOperand returns a Command's Dir as an operand of cd.
func FormatDirOperand(dir string) string {
	if dir = driver.TrimWorkspace(dir); !strings.HasPrefix(dir, "/") {
		return "./" + dir
	}
	return dir
}
