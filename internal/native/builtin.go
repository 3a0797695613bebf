package native

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/rfb/rfb/internal/driver"
)

// The guests run these programs inside themselves, if argv[0] is the bare name or
// any absolute path that ends in it.
var builtinNames = []string{"echo", "true", "false", "netprobe"}

func isIntercepted(program string) bool {
	return slices.Contains(builtinNames, path.Base(program)) && (path.IsAbs(program) || !strings.Contains(program, "/"))
}

// isStandardProgram reports whether cmd names the image's own copy of its program.
func isStandardProgram(cmd driver.Command) bool {
	dir, _ := path.Split(cmd.Argv[0])
	_, setsPath := cmd.Env["PATH"]
	return dir == "" && !setsPath || dir == "/bin/" || dir == "/usr/bin/"
}

// hasOptions reports whether argv has an option other than echo's -n, which the builtins ignore.
func hasOptions(argv []string) bool {
	operands := argv[1:]
	if len(operands) > 0 && operands[0] == "-n" {
		operands = operands[1:]
	}
	return len(operands) > 0 && strings.HasPrefix(operands[0], "-")
}

func isWorkspaceRoot(dir string) bool { return path.Clean(driver.TrimWorkspace(dir)) == "." }

// isExactBuiltin reports whether the guest's builtin does exactly what cmd's program would.
func isExactBuiltin(cmd driver.Command) bool {
	name := cmd.Argv[0]
	isShellBuiltin := name == "echo" || name == "true" || name == "false"
	hasPlainArguments := isText(cmd) && !slices.ContainsFunc(cmd.Argv, func(arg string) bool { return strings.HasPrefix(arg, "-") })
	return isShellBuiltin && hasPlainArguments && len(cmd.Argv) < 100 && len(cmd.Env) == 0 && cmd.Stdin == nil && isWorkspaceRoot(cmd.Dir)
}

func (c *commands) startBuiltin(ctx context.Context, cmd driver.Command) (driver.Process, error) {
	process, err := c.stream(ctx, cmd)
	if err != nil {
		return nil, err
	}
	return builtinProcess{process}, nil
}

// A builtinProcess runs inside the guest, and exits at once without reading stdin.
type builtinProcess struct{ driver.Process }

func (builtinProcess) WriteStdin([]byte) (int, error) { return 0, driver.ErrExited }
func (builtinProcess) CloseStdin() error              { return driver.ErrExited }
func (builtinProcess) SendSignal(string) error        { return driver.ErrExited }

// needsBuiltinBypass reports whether cmd must run through a shell, because the
// guest would run a builtin that behaves differently. Builtins also ignore a missing Dir.
func (c *commands) needsBuiltinBypass(ctx context.Context, cmd driver.Command) (bool, error) {
	switch {
	case !isIntercepted(cmd.Argv[0]):
		return false, nil
	case !isStandardProgram(cmd):
		info, err := c.getShellInfo(ctx)
		return info.exists, err
	case hasOptions(cmd.Argv):
		if hasUtilities, err := c.files.hasUtilities(ctx); hasUtilities || err != nil {
			return hasUtilities, err
		}
	}
	return false, c.checkDir(ctx, cmd.Dir)
}
