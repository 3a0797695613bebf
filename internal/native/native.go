// Package native implements a guest on the RFB guests' own protocols, and on
// package shell for what those lack.
package native

import (
	"context"
	"math"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
)

// An execFunc sends a guest's own exec request.
type execFunc = func(context.Context, driver.Command) (*driver.ExecResult, error)

// NewRunner adapts a guest's exec to package shell.
func NewRunner(exec execFunc) shell.Runner {
	run := newEnvRunner(exec)
	return func(ctx context.Context, argv []string, timeout time.Duration) (*driver.ExecResult, error) {
		return run(ctx, argv, nil, timeout)
	}
}

func newEnvRunner(exec execFunc) shell.EnvRunner {
	return func(ctx context.Context, argv []string, env map[string]string, timeout time.Duration) (*driver.ExecResult, error) {
		roundedTimeout := time.Duration(min(driver.CeilSeconds(timeout), math.MaxInt32/1000)) * time.Second // the stock agent's limit
		return exec(ctx, driver.Command{Argv: argv, Env: env, Timeout: roundedTimeout, MaxOutput: 4 * zerobootMaxReply})
	}
}

func (f *files) GetCapabilities(ctx context.Context) (driver.GuestCapabilities, error) {
	capabilities, err := f.shell.GetCapabilities(ctx)
	capabilities.Files = true
	return capabilities, err
}
