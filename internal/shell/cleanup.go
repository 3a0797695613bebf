package shell

import (
	"context"
	"crypto/rand"
	"strings"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

const (
	cleanupTimeout       = 2 * driver.GracePeriod // for cleanup, independent of the caller's context
	cleanupRetryInterval = 200 * time.Millisecond
	leaseTimeout         = 40 * time.Second // how long a foreground command outlives its client
)

func newID() string { return strings.ToLower(rand.Text()[:16]) }

// A cleanupScope removes what an incomplete operation leaves in the guest.
//
// Canceling a request does not stop its script, which could create a file or start
// a job after the cleanup. So the calls outlive the operation's context.
type cleanupScope struct {
	shell       *Shell
	ctx         context.Context // of the calls
	cancelCalls context.CancelFunc
	calls       sync.WaitGroup
	cleanup     func(context.Context) error
	used        bool // a call may have reached the guest
}

func (s *Shell) newCleanupScope(ctx context.Context, cleanup func(context.Context) error) *cleanupScope {
	scope := &cleanupScope{shell: s, cleanup: cleanup}
	scope.ctx, scope.cancelCalls = context.WithCancel(context.WithoutCancel(ctx))
	return scope
}

// newStagingScope returns a scope that removes the file staged under id for path.
func (s *Shell) newStagingScope(ctx context.Context, path, id string) *cleanupScope {
	scope := s.newCleanupScope(ctx, func(ctx context.Context) error {
		_, err := s.call(ctx, discardScript, cleanupTimeout, path, id)
		return err
	})
	scope.keepAlive(id)
	return scope
}

// keepAlive renews the lease of the job and the temporary files named by id,
// until the scope or the client ends. It is independent of the caller's progress.
func (scope *cleanupScope) keepAlive(id string) {
	s := scope.shell
	go func() {
		for driver.Sleep(scope.ctx, s.leaseTimeout/4) == nil {
			if !s.config.Background.Go(func() { s.call(scope.ctx, touchScript, cleanupTimeout, id) }) {
				return
			}
		}
	}()
}

func (scope *cleanupScope) startCall(script script, timeout time.Duration, args ...string) driver.Future[*reply] {
	scope.used = true
	return driver.StartFuture(&scope.calls, func() (*reply, error) { return scope.shell.call(scope.ctx, script, timeout, args...) })
}

// call is Shell.call, but leaves the call running when ctx ends.
func (scope *cleanupScope) call(ctx context.Context, script script, timeout time.Duration, args ...string) (*reply, error) {
	if err := ctx.Err(); err != nil {
		return nil, driver.MarkNotRun(err)
	}
	usedBefore := scope.used
	reply, err := scope.startCall(script, timeout, args...).Wait(ctx)
	if err != nil && driver.ClassifyError(err).NotRun {
		scope.used = usedBefore
	}
	return reply, err
}

// finish ends the operation, and runs the cleanup if needsCleanup is set.
func (scope *cleanupScope) finish(needsCleanup bool) {
	if !needsCleanup || !scope.used {
		scope.cancelCalls()
		return
	}
	scope.shell.runCleanup(scope.cleanUpUntilIdle)
}

// runCleanup runs cleanup and drops its error, because the caller has its own.
func (s *Shell) runCleanup(cleanup func() error) {
	s.config.Background.RunCleanup(func() { cleanup() })
}

// cleanUpUntilIdle repeats the cleanup until it has run after the last call returned.
func (scope *cleanupScope) cleanUpUntilIdle() error {
	defer scope.cancelCalls()
	ctx, cancel := context.WithTimeout(scope.ctx, cleanupTimeout)
	defer cancel()
	callsDone := make(chan struct{})
	go func() {
		scope.calls.Wait()
		close(callsDone)
	}()
	for delay := 5 * time.Millisecond; ; delay = cleanupRetryInterval {
		select {
		case <-callsDone:
			return scope.cleanup(ctx)
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(delay):
			scope.cleanup(ctx) // the next iteration retries a failure
		}
	}
}
