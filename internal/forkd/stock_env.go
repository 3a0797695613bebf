package forkd

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
)

const (
	// writeTempFile is a Python expression that creates a private file from a name
	// and hexadecimal contents. Its value is the file's path, in hexadecimal.
	writeTempFile = `(lambda os: (lambda path: (lambda file: (file.write(bytes.fromhex("%[2]x")), file.close(), os.fsencode(path).hex())[2])` +
		`(os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")))` +
		`(os.path.abspath((os.environ.get("TMPDIR") or "/tmp") + "/%[1]s")))(__import__("os"))`
	writeTempFileTimeout = 10 * time.Second
)

// newEnvRunner returns a [shell.Config.RunWithEnv] for the Python agent. Its exec
// takes only arguments, so the variables travel in a file that eval writes.
func newEnvRunner(run shell.Runner, eval evalFunc) shell.EnvRunner {
	return func(ctx context.Context, argv []string, env map[string]string, timeout time.Duration) (*driver.ExecResult, error) {
		var assignments []string
		for name, value := range env {
			assignments = append(assignments, name+"="+value)
		}
		code := fmt.Sprintf(writeTempFile, ".rfb-"+strings.ToLower(rand.Text()), "export "+shell.Quote(assignments...))
		result, err := eval(ctx, code, driver.Command{Timeout: writeTempFileTimeout})
		if err != nil {
			return nil, driver.MarkNotRun(err)
		}
		prefix := append([]string{"env"}, assignments...) // if the directory is full or missing
		if path, err := hex.DecodeString(strings.Trim(string(result.Stdout), "'")); err == nil && result.ExitCode == 0 {
			prefix = []string{"sh", "-c", `. "$0" && rm "$0" && exec "$@"`, string(path)}
		}
		return run(ctx, append(prefix, argv...), timeout)
	}
}
