package driver

import (
	"context"
	"errors"
	"net/http"
	"time"
)

// RetryTimeout is how long Retry continues after the first failure.
const RetryTimeout = 20 * time.Second

// Retry repeats an idempotent request with backoff while it fails with a
// transient error, for up to RetryTimeout. It returns the last error, or ctx's.
func Retry(ctx context.Context, request func() error) error {
	var deadline time.Time
	for interval := minPollInterval; ; interval = min(2*interval, maxPollInterval) {
		err := request()
		if deadline.IsZero() {
			deadline = time.Now().Add(RetryTimeout)
		}
		if !IsTransient(err) || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
		if Sleep(ctx, interval) != nil {
			return AddCause(err, ctx.Err())
		}
	}
}

// IsTransient reports whether err is a broken connection or a server's temporary
// failure. A request that timed out is not: repeating it would multiply its timeout.
func IsTransient(err error) bool {
	if err == nil || errors.Is(err, ErrNotFound) {
		return false
	}
	switch failure := ClassifyError(err); failure.Class {
	case ClassTransport:
		return failure.NotRun || !errors.Is(err, context.DeadlineExceeded)
	case ClassStatus:
		return failure.Status >= http.StatusInternalServerError || failure.Status == http.StatusTooManyRequests
	}
	return false
}

// RetryOnce repeats an idempotent request once after a transient error. It suits an operation's
// first request, where Retry would delay the error for a deleted or suspended sandbox.
func RetryOnce[T any](ctx context.Context, request func() (T, error)) (T, error) {
	result, err := request()
	if IsTransient(err) && ctx.Err() == nil {
		return request()
	}
	return result, err
}
