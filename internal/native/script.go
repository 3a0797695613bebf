package native

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/guest"
	"github.com/rfb/rfb/internal/shell"
)

// A scriptLauncher returns cmd changed to run script in a POSIX shell. The script
// is in no argument list, where "ps" would show its secrets and "pkill -f" match it.
// It must be valid UTF-8, and end with exit or exec.
type scriptLauncher func(script string, cmd driver.Command) driver.Command

// launchFromEnv is the RFB agent's scriptLauncher.
func launchFromEnv(script string, cmd driver.Command) driver.Command {
	const chunkSize = 120 << 10 // under Linux's limit on one variable
	cmd.Env = map[string]string{}
	var names []string
	for chunk := range guest.SplitText(script, chunkSize) {
		name := fmt.Sprint("_rfb", len(names))
		cmd.Env[name], names = chunk, append(names, name)
	}
	cmd.Argv = []string{"sh", "-c", `eval "unset ` + strings.Join(names, " ") + "; $" + strings.Join(names, "$") + `"`}
	return cmd
}

// launchFromStdin is ZBRT's scriptLauncher.
func launchFromStdin(script string, cmd driver.Command) driver.Command {
	cmd.Env = nil
	if cmd.Stdin == nil {
		cmd.Argv, cmd.Stdin = []string{"sh", "-s"}, strings.NewReader("{ "+script+"\n} </dev/null\n")
		return cmd
	}
	// The shell would read past the script. dd does not, and a pipe delivers whole pages.
	const pageSize = 4096
	pageCount := len(script)/pageSize + 1
	padding := bytes.Repeat([]byte("\n"), pageCount*pageSize-len(script))
	cmd.Argv = []string{"sh", "-c", fmt.Sprintf(`eval "$(dd bs=%d count=%d 2>/dev/null)"`, pageSize, pageCount)}
	cmd.Stdin = io.MultiReader(strings.NewReader(script), bytes.NewReader(padding), cmd.Stdin)
	return cmd
}

// launchWithEnv returns cmd changed to set its Env through a shell, since ZBRT has no field for it.
func launchWithEnv(cmd driver.Command) driver.Command {
	return launchFromStdin("set -- "+shell.Quote(cmd.Argv...)+"\n"+shell.FormatEnv(cmd.Env)+"\nexec \"$@\"", cmd)
}

// formatAssignments returns shell code that sets variables, given as pairs of name and value.
func formatAssignments(pairs ...any) string {
	var code strings.Builder
	for pair := range slices.Chunk(pairs, 2) {
		fmt.Fprintf(&code, "%s=%s\n", pair[0], shell.QuoteBytes(fmt.Sprint(pair[1])))
	}
	return code.String()
}

// formatSearchPath returns a shell word for the PATH in which cmd's program is looked up.
func formatSearchPath(cmd driver.Command) string {
	if searchPath, isSet := cmd.Env["PATH"]; isSet {
		return shell.QuoteBytes(searchPath)
	}
	return `"$PATH"`
}
