package driver

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	minPollInterval = 25 * time.Millisecond
	maxPollInterval = time.Second
)

// ErrPollTimeout means that Poll reached its timeout.
var ErrPollTimeout = errors.New("still waiting")

// Poll calls check with exponential backoff until it is done or fails. A zero timeout is none.
func Poll(ctx context.Context, timeout time.Duration, check func() (done bool, err error)) error {
	start := time.Now()
	for interval := minPollInterval; ; interval = min(2*interval, maxPollInterval) {
		if done, err := check(); done || err != nil {
			return err
		}
		if timeout > 0 && time.Since(start) > timeout {
			return fmt.Errorf("%w after %v", ErrPollTimeout, timeout)
		}
		if err := Sleep(ctx, interval); err != nil {
			return err
		}
	}
}

// Sleep waits for duration, or returns ctx's error as soon as it ends.
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(duration):
		return nil
	}
}
