// Package helper is the client of a Python program, in program/, that serves
// commands, terminals, files, search and ports over any byte stream. Package shell supplies
// jobs and changes to trees, and everything where the program cannot be installed.
// docs/protocol.md specifies the frames. The program's replies are untrusted.
package helper

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
	"github.com/rfb/rfb/internal/wire"
)

const (
	// callTimeout bounds a dial and a call that needs no time in the guest.
	callTimeout = time.Minute
	// abortTimeout covers a kill. If the guest is unreachable, the session's lease ends the call.
	abortTimeout = 2 * time.Second
	// reinstallDelay is how long a failed installation selects shell emulation.
	reinstallDelay = time.Minute
)

// Config describes a guest.
type Config struct {
	Dial DialFunc
	// Shell's Workdir, Env and Background also apply to the helper. New sets its PutFile.
	Shell shell.Config
	// Registry, unless nil, closes the sessions of Sandbox.
	Registry *wire.Registry
	Sandbox  string
}

// A Guest implements [driver.Guest]. It is safe for concurrent use.
type Guest struct {
	*shell.Shell
	config  Config
	session driver.Lazy[*session]

	mu          sync.Mutex // also serializes the resets of session
	installErr  error
	installTime time.Time
}

var _ driver.Guest = (*Guest)(nil)

// New returns a Guest. It sends nothing.
func New(config Config) *Guest {
	config.Shell.Background = cmp.Or(config.Shell.Background, new(driver.Background))
	config.Registry = cmp.Or(config.Registry, new(wire.Registry))
	g := &Guest{config: config}
	config.Shell.PutFile = g.putFile
	g.Shell = shell.New(config.Shell)
	return g
}

// CloseIdleConnections closes the session once its calls have ended.
func (g *Guest) CloseIdleConnections() {
	if s, isOpen := g.session.GetIfSet(); isOpen {
		g.dropSession(s)
	}
}

func (g *Guest) dropSession(s *session) {
	g.mu.Lock()
	if current, _ := g.session.GetIfSet(); current == s {
		g.session.Reset()
	}
	g.mu.Unlock()
	s.retire()
}

func (g *Guest) dialSession(ctx context.Context) (*session, error) {
	g.mu.Lock()
	err, installTime := g.installErr, g.installTime
	g.mu.Unlock()
	if err != nil && time.Since(installTime) < reinstallDelay {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	stream, err := driver.RetryOnce(ctx, func() (Stream, error) { return g.config.Dial(ctx) })
	if isNotInstalled(err) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.installErr, g.installTime = err, time.Now()
	}
	if err != nil {
		return nil, err
	}
	if err := g.config.Registry.Track(stream, g.config.Sandbox); err != nil {
		stream.Close()
		return nil, err
	}
	return newSession(stream, func() { g.config.Registry.Untrack(stream) }), nil
}

func isNotInstalled(err error) bool { return errors.Is(err, ErrNotInstalled) }

// openChannel starts a call on a session that is not known to be broken. Its errors are marked NotRun.
func (g *Guest) openChannel(ctx context.Context, req request, frames ...Frame) (c *channel, err error) {
	req.Workdir = byteString(g.config.Shell.Workdir)
	for range 3 {
		if err := ctx.Err(); err != nil {
			return nil, driver.MarkNotRun(err)
		}
		s, dialErr := g.session.Get(ctx, g.dialSession)
		if dialErr != nil {
			return nil, dialErr
		}
		if err = checkHealth(ctx, s); err == nil {
			c, err = s.open(req, frames...)
		}
		if err == nil || driver.ClassifyError(err).Class == driver.ClassValidation {
			break
		}
		g.dropSession(s)
	}
	return c, driver.MarkNotRun(err)
}

// checkHealth pings a session that may be stale, so that a request is not lost
// on it. A relay needs no ping: it reports whether a request was delivered.
func checkHealth(ctx context.Context, s *session) error {
	if _, isRelay := s.stream.(*relay); isRelay || !s.mayBeStale() {
		return nil
	}
	_, err := s.call(ctx, request{Op: "ping"}, cleanupTimeout)
	if err != nil && ctx.Err() == nil {
		s.fail(err)
	}
	return err
}

// startCall returns a call's channel and its first frame. It repeats the call once
// if the session broke, and the call is idempotent or was not delivered. After an
// error that comes with a channel, the call has been aborted.
func (g *Guest) startCall(ctx context.Context, req request, timeout time.Duration, frames ...Frame) (*channel, Frame, error) {
	isIdempotent := req.Op == "ping" || req.Op == "stat" || req.Op == "read" || req.Op == "list"
	for attempt := 1; ; attempt++ {
		c, err := g.openChannel(ctx, req, frames...)
		if err != nil {
			return nil, Frame{}, err
		}
		f, err := c.receive(ctx, timeout)
		if err == nil {
			return c, f, nil
		}
		g.abortCall(c)
		if mayRepeat := isIdempotent || driver.ClassifyError(err).NotRun; !mayRepeat || attempt > 1 || !driver.IsTransient(err) || ctx.Err() != nil {
			return c, f, err
		}
	}
}

// call makes a call whose only frame is its result.
func (g *Guest) call(ctx context.Context, req request, frames ...Frame) (response, error) {
	_, f, err := g.startCall(ctx, req, callTimeout, frames...)
	if err != nil {
		return response{}, err
	}
	return decodeResponse(f, KindResult)
}

// abortCall cancels a call. The client's Close waits until the helper has cleaned up.
func (g *Guest) abortCall(c *channel) {
	if c.cancel(); !driver.IsClosed(c.done) {
		g.config.Shell.Background.RunCleanup(func() { driver.WaitForClose(c.done, abortTimeout) })
	}
}

// GetCapabilities implements [driver.Guest].
func (g *Guest) GetCapabilities(ctx context.Context) (driver.GuestCapabilities, error) {
	_, err := g.session.Get(ctx, g.dialSession)
	if isNotInstalled(err) {
		return g.Shell.GetCapabilities(ctx)
	} else if err != nil {
		return driver.GuestCapabilities{}, err
	}
	if err = g.Check(ctx); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return driver.GuestCapabilities{}, err
	}
	return driver.GuestCapabilities{Files: true, Jobs: err == nil, LiveStdin: true, Terminal: true, DialPort: true}, nil
}
