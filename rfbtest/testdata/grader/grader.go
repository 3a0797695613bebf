// Package grader is a user's code, in a module of its own.
package grader

import (
	"context"

	"github.com/rfb/rfb"
)

// Grade reports whether a shell script passes the snapshot's check.sh.
func Grade(ctx context.Context, client *rfb.RfbClient, solution string) (passed bool, err error) {
	sandbox, err := client.CreateSandbox(ctx, "base", nil)
	if err != nil {
		return false, err
	}
	defer sandbox.Delete(ctx)
	if err := sandbox.WriteFile(ctx, "solution.sh", []byte(solution), nil); err != nil {
		return false, err
	}
	result, err := sandbox.Exec(ctx, []string{"sh", "check.sh"}, nil)
	return err == nil && result.ExitCode == 0, err
}
