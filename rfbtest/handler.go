package rfbtest

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/rfb/rfb/internal/fake/vm"
)

// handleCommand passes the caller's commands to Options.Handler, without the SDK's
// wrapping. The SDK's probes are answered as on an image that has no programs.
func (s *Server) handleCommand(ctx context.Context, started *vm.Command) int {
	const notFound, neverStarted = 127, -1
	cmd := (*Command)(started)
	script, name, args := parseShellCall(cmd.Argv)
	switch {
	case s.options.usesZBRT() && cmd.Argv[0] == "eval":
		return neverStarted // so the SDK falls back to /bin/sh, as on a stock image
	case name == "rfb-probe", name == "sh" && strings.HasSuffix(script, `$#"; eval "$1"`):
		return notFound
	case len(cmd.Argv) == 1 && strings.HasPrefix(path.Base(cmd.Argv[0]), ".rfb-"):
		// The SDK detects support for file modes by starting an empty script.
		if info, err := os.Stat(filepath.Join(cmd.Dir, cmd.Argv[0])); err != nil || info.Mode()&0o100 == 0 {
			return neverStarted
		}
		return 0
	case name == "rfb-stdin" && len(args) > 1:
		cmd.Argv, cmd.Stdin = args[1:], strings.NewReader("")
		if args[0] != "/dev/null" {
			staged, err := os.Open(filepath.Join(s.Dir(cmd.Sandbox), path.Base(args[0])))
			if err != nil {
				fmt.Fprintln(cmd.Stderr, "rfbtest:", err)
				return notFound
			}
			defer staged.Close()
			cmd.Stdin = staged
		}
	}
	return s.options.Handler(ctx, cmd)
}

// parseShellCall parses "sh -c script name args…".
func parseShellCall(argv []string) (script, name string, args []string) {
	if len(argv) < 4 || path.Base(argv[0]) != "sh" || argv[1] != "-c" {
		return "", "", nil
	}
	return argv[2], argv[3], argv[4:]
}
