package driver

import (
	"context"
	"errors"
	"time"
)

// CeilSeconds rounds a duration up to whole seconds, the unit of some servers.
func CeilSeconds(d time.Duration) int64 { return int64((d-1)/time.Second) + 1 }

// NewTimeoutResult returns the result of a command that timed out without output.
func NewTimeoutResult() *ExecResult { return &ExecResult{ExitCode: -1, TimedOut: true} }

// IsRequestTimeout reports whether err is the timeout of a request that was sent, and not the end of ctx.
func IsRequestTimeout(ctx context.Context, err error) bool {
	return errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil && !ClassifyError(err).NotRun
}

// Truncate shortens the output to limit bytes in total, and returns ErrTruncated if that removed any.
func (r *ExecResult) Truncate(limit int) error {
	if len(r.Stdout)+len(r.Stderr) <= limit {
		return nil
	}
	stdoutSize, stderrSize := SplitOutputLimit(limit, int64(len(r.Stdout)), int64(len(r.Stderr)))
	r.Stdout, r.Stderr = r.Stdout[:stdoutSize], r.Stderr[:stderrSize]
	return NewMaxOutputError(limit)
}

// SplitOutputLimit returns how many bytes of each stream fit in limit. Either
// stream may use half, so that a flood on one does not hide the other.
func SplitOutputLimit(limit int, stdoutTotal, stderrTotal int64) (stdoutSize, stderrSize int) {
	stdoutSize = int(min(stdoutTotal, max(int64(limit-limit/2), int64(limit)-stderrTotal)))
	return stdoutSize, int(min(stderrTotal, int64(limit-stdoutSize)))
}

// NewMaxOutputError reports that a command's output exceeds limit bytes.
func NewMaxOutputError(limit int) error {
	return NewRemoteError(ErrTruncated, "the output is truncated at %d bytes; raise MaxOutput or use Command", limit)
}
