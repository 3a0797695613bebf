package driver

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// CancelGracePeriod is how long a call may continue after its context has
	// ended. It covers a typical cleanup, so work rarely outlives a call.
	CancelGracePeriod = 250 * time.Millisecond
	// detachedTimeout bounds a request that continues after its caller has returned.
	detachedTimeout = 10 * time.Minute
)

// A Background runs a client's rollbacks and cleanups, which can outlive the
// call that started them. The zero value is ready to use.
type Background struct {
	mu       sync.Mutex
	closed   bool
	failures []error
	tasks    sync.WaitGroup
	conns    map[*conn]bool // open, and closed by Close
}

// Go runs task in a goroutine that Close waits for. After Close it returns false and runs nothing.
func (b *Background) Go(task func()) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.closed {
		b.tasks.Go(task)
	}
	return !b.closed
}

// RecordError saves a leak that no caller is waiting to receive, for Close to report. It ignores nil.
func (b *Background) RecordError(err error) {
	if err != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.failures = append(b.failures, err)
	}
}

func (b *Background) track(c *conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		go c.Close()
	} else if b.conns == nil {
		b.conns = map[*conn]bool{c: true}
	} else {
		b.conns[c] = true
	}
}

func (b *Background) untrack(c *conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.conns, c)
}

// Close closes the connections of [NewConn], waits for all tasks and returns the recorded errors.
func (b *Background) Close() error {
	b.mu.Lock()
	for c := range b.conns {
		b.tasks.Go(func() { c.Close() })
	}
	b.closed = true
	b.mu.Unlock()
	b.tasks.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	return errors.Join(b.failures...)
}

// RunCleanup runs cleanup, which must bound its own duration. It returns when
// cleanup has finished or after CancelGracePeriod, because the guest may be unresponsive.
func (b *Background) RunCleanup(cleanup func()) {
	done := make(chan struct{})
	if !b.Go(func() { defer close(done); cleanup() }) {
		cleanup() // Close may be waiting for this caller
		return
	}
	WaitForClose(done, CancelGracePeriod)
}

// Detach runs work under a context that outlives ctx, because aborting a create
// loses the ID of what it created. If ctx ends first, Detach returns at once and
// rollback, unless nil, later receives work's result. work can still watch ctx
// to stop between requests; if it then leaks something, it returns a [NewLeakError].
func (b *Background) Detach[T any](ctx context.Context, work func(detached context.Context) (T, error), rollback func(context.Context, T) error) (T, error) {
	var zero T
	if err := ctx.Err(); err != nil {
		return zero, MarkNotRun(err)
	}
	done := make(chan outcome[T])
	started := b.Go(func() {
		detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		defer context.AfterFunc(ctx, func() {
			Sleep(detached, detachedTimeout)
			cancel()
		})()
		value, err := work(detached)
		select {
		case done <- outcome[T]{value, err}:
		case <-ctx.Done():
			if err == nil && rollback != nil {
				b.RecordError(rollback(context.WithoutCancel(ctx), value))
			} else if errors.Is(err, errLeak) {
				b.RecordError(err)
			}
		}
	})
	if !started {
		return zero, ErrClosed
	}
	select {
	case result := <-done:
		return result.value, result.err
	case <-ctx.Done():
		return zero, NewTransportError(ctx.Err())
	}
}

var errLeak = errors.New("resource leaked")

// NewLeakError reports that a rollback failed with err. description names what
// remains, as in "sandbox ID is still running".
func NewLeakError(err error, description string) error {
	failure := ClassifyError(err)
	failure.Message = description + ": " + failure.Message
	failure.Cause, failure.NotRun = errors.Join(failure.Cause, errLeak), false
	return failure
}

// WaitForClose reports whether done is closed within timeout.
func WaitForClose(done <-chan struct{}, timeout time.Duration) bool {
	select {
	case <-done:
		return true
	case <-time.After(timeout):
		return false
	}
}
