package rfb

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// refreshTimeout bounds the request that explains why a guest is unreachable.
const refreshTimeout = 2 * time.Second

// An effect describes what a guest call may do.
type effect uint8

const (
	readOnly effect = 0
	// mayWrite: it may change the sandbox or write to the caller's writer, so its
	// own error says whether it is safe to retry.
	mayWrite effect = 1 << iota
	// mayBlock: it may wait on the caller's reader or writer.
	mayBlock
)

// call is the entry point of every guest call. It returns invalid if that is not
// nil, and otherwise runs do, which must tolerate a second run after a failure without effect.
func (s *Sandbox) call[T any](ctx context.Context, op string, effects effect, invalid error, do func(driver.Guest) (T, error)) (result T, err error) {
	if invalid != nil {
		return result, s.client.wrapPublicError(op, s.String(), invalid)
	}
	return s.callConnection(ctx, op, func(connection driver.Connection) (result T, err error) {
		guest, err := connection.GetGuest(ctx)
		switch {
		case err != nil:
			return result, driver.MarkNotRun(err)
		case effects&mayBlock != 0:
			result, err = s.client.runCancelable(ctx, func() (T, error) { return do(guest) })
		default:
			result, err = do(guest)
		}
		if effects&mayWrite == 0 {
			err = driver.MarkNotRun(err)
		}
		return result, err
	})
}

// callWithoutResult is call for a function that returns only an error.
func (s *Sandbox) callWithoutResult(ctx context.Context, op string, effects effect, invalid error, do func(driver.Guest) error) error {
	_, err := s.call(ctx, op, effects, invalid, func(guest driver.Guest) (struct{}, error) { return struct{}{}, do(guest) })
	return err
}

// callConnection runs do on the open connection. If another client has suspended
// the sandbox and do had no effect, it reopens the connection and runs do once more.
func (s *Sandbox) callConnection[T any](ctx context.Context, op string, do func(driver.Connection) (T, error)) (result T, err error) {
	for attempt := 1; ; attempt++ {
		var connection driver.Connection
		if connection, err = s.getConnection(ctx); err == nil {
			result, err = do(connection)
		}
		if err == nil {
			return result, nil
		}
		var stale bool
		if stale, err = s.diagnoseError(ctx, err); !stale || attempt > 1 || !driver.ClassifyError(err).NotRun {
			return result, s.client.wrapPublicError(op, s.String(), err)
		}
	}
}

func (s *Sandbox) getConnection(ctx context.Context) (driver.Connection, error) {
	switch {
	case s.deleted.Load():
		return nil, errDeleted
	case s.client.closed.Load():
		return nil, driver.ErrClosed
	}
	if connection, isOpen := s.connection.GetIfSet(); isOpen {
		return connection, nil
	}
	return s.connection.Get(ctx, s.sandbox.Open)
}

func (s *Sandbox) dropConnection() {
	if connection, wasOpen := s.connection.Reset(); wasOpen {
		connection.CloseIdleConnections()
	}
}

// wrapGuestError converts the error of a guest call that cannot be repeated to its public type.
func (s *Sandbox) wrapGuestError(ctx context.Context, op string, err error) error {
	if err != nil {
		_, err = s.diagnoseError(ctx, err)
	}
	return s.client.wrapPublicError(op, s.String(), err)
}

// diagnoseError adds the reason why a guest is unreachable, which only the
// platform reports: the sandbox may have been deleted or suspended.
func (s *Sandbox) diagnoseError(ctx context.Context, err error) (stale bool, _ error) {
	failure := driver.ClassifyError(err)
	reportsMissing := errors.Is(err, ErrNotFound)
	unreachable := reportsMissing || failure.Class == driver.ClassTransport || failure.Status >= http.StatusInternalServerError
	if !unreachable || ctx.Err() != nil || s.ID() == "" {
		return false, err
	}
	refreshErr := errDeleted
	if !s.deleted.Load() {
		ctx, cancel := context.WithTimeout(ctx, min(s.client.timeout, refreshTimeout))
		defer cancel()
		stale, refreshErr = s.sandbox.Refresh(ctx)
	}
	switch {
	case errors.Is(refreshErr, ErrNotFound) && !reportsMissing:
		failure.Message = "the sandbox no longer exists: " + failure.Message
		return false, driver.AddCause(failure, ErrNotFound)
	case stale:
		s.dropConnection()
		failure.Message = "the sandbox was suspended while in use: " + failure.Message
		if reportsMissing { // only its previous VM no longer exists
			failure.Class, failure.Cause = driver.ClassRemote, nil
		}
		return true, failure
	}
	return false, err
}

// runCancelable runs do, but returns soon after ctx ends even if do is blocked
// in the caller's reader or writer.
func (c *RfbClient) runCancelable[T any](ctx context.Context, do func() (T, error)) (T, error) {
	if ctx.Done() == nil {
		return do()
	}
	var result, zero T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = do()
	}()
	if !c.waitForCall(ctx, done) {
		return zero, driver.NewTransportError(ctx.Err())
	}
	return result, err
}

// waitForCall reports whether done is closed before ctx has ended and its grace
// period has passed. If not, Close waits for done, up to the client's timeout.
func (c *RfbClient) waitForCall(ctx context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-ctx.Done():
	}
	if driver.WaitForClose(done, driver.CancelGracePeriod) {
		return true
	}
	c.background.Go(func() { driver.WaitForClose(done, c.timeout) })
	return false
}
