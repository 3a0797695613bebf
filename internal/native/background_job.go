package native

import (
	"context"
	"io"
	"path"
	"regexp"
	"strings"

	"github.com/rfb/rfb/internal/driver"
)

var backgroundOperator = regexp.MustCompile(`[^&<>|]&([^&>]|$)`)

// startsBackgroundJob reports whether argv is shell code that appears to contain "&".
func startsBackgroundJob(argv []string) bool {
	isShellCode := len(argv) > 2 && strings.HasSuffix(path.Base(argv[0]), "sh") && strings.HasPrefix(argv[1], "-") && strings.HasSuffix(argv[1], "c")
	return isShellCode && strings.Contains(argv[2], "&") && backgroundOperator.MatchString(argv[2])
}

// execWithBackgroundJob implements Guest.Exec with the supervisor, for a guest that
// reports a timeout if a background job keeps the output open.
func (c *commands) execWithBackgroundJob(ctx context.Context, cmd driver.Command, guest commandGuest) (*driver.ExecResult, error) {
	if hasUtilities, err := c.files.hasUtilities(ctx); err != nil {
		return nil, err
	} else if !hasUtilities {
		return c.runExec(ctx, cmd)
	}
	cmd.ReuseBuffers = true
	process, err := guest.startSupervised(ctx, cmd, true)
	if err != nil {
		return nil, err
	}
	return collectOutput(ctx, process, cmd.MaxOutput)
}

// collectOutput reads process to its end, as Exec does.
func collectOutput(ctx context.Context, process driver.Process, maxOutput int) (*driver.ExecResult, error) {
	defer process.Close()
	result := &driver.ExecResult{ExitCode: -1}
	appendUpToLimit := func(output, data []byte) []byte { // one more byte shows the excess
		return append(output, data[:min(len(data), max(0, maxOutput-len(output)+1))]...)
	}
	for {
		event, err := process.Next()
		switch {
		case err == io.EOF:
			return result, result.Truncate(maxOutput)
		case err != nil && ctx.Err() == nil:
			return nil, err
		case err != nil:
			return result, err
		case event.Kind == driver.Stdout:
			result.Stdout = appendUpToLimit(result.Stdout, event.Data)
		case event.Kind == driver.Stderr:
			result.Stderr = appendUpToLimit(result.Stderr, event.Data)
		case event.Kind == driver.Exit:
			result.ExitCode, result.TimedOut, result.Signal = event.Code, event.TimedOut, event.Signal
		}
	}
}
