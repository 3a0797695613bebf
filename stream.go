package rfb

import (
	"bytes"
	"context"
	"io"
	"iter"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// StreamOptions configures [Sandbox.Stream].
type StreamOptions struct {
	Dir     string
	Env     map[string]string
	Stdin   []byte        // if not nil, all of the input; if nil, SendInput supplies it where the guest allows
	Timeout time.Duration // default: none
	PTY     bool          // needs Capabilities.Terminal
}

// StreamEventKind is the type of a [StreamEvent].
type StreamEventKind string

// A stream's events are EventStarted, any output, and EventExit.
const (
	EventStarted StreamEventKind = "started"
	EventStdout  StreamEventKind = "stdout"
	EventStderr  StreamEventKind = "stderr"
	EventExit    StreamEventKind = "exit"
)

// A StreamEvent is a [GuestStream]'s start, a chunk of its output, or its exit.
type StreamEvent struct {
	Kind     StreamEventKind
	Data     []byte // output, which the caller may keep; a chunk can end inside a character
	Code     int    // with EventExit: the exit code, or -1 after a signal, Stop or a timeout
	TimedOut bool
}

// A GuestStream is a running command whose output arrives as it is written. It
// occupies resources until its exit is read, it is closed, or its context ends.
// One goroutine reads it; any may send input, stop it or close it.
type GuestStream struct {
	ctx     context.Context
	sandbox *Sandbox
	op      string
	process driver.Process
	release func() error
	unwatch func() bool

	finalErr error // only the reader accesses it
}

// Stream starts a program, without a shell. When ctx ends, the program and its
// children are killed. Some guests report a missing program only at the first Next.
// Stream has Python parity; [Sandbox.Command] delivers exact output on every guest.
func (s *Sandbox) Stream(ctx context.Context, argv []string, opts *StreamOptions) (*GuestStream, error) {
	o := derefOrZero(opts)
	cmd := driver.Command{
		Argv: argv, Dir: o.Dir, Env: o.Env, Timeout: min(o.Timeout, maxCommandTimeout), PTY: o.PTY, Interactive: o.Stdin == nil,
	}
	if len(o.Stdin) > 0 {
		cmd.Stdin = bytes.NewReader(o.Stdin)
	}
	return s.startStream(ctx, "stream", cmd, checkParityCommand(cmd), driver.Guest.Stream)
}

var errOutputAltered = driver.NewRemoteError(ErrTruncated, "the output contains U+FFFD, which this guest's streams put in place of bytes that are not UTF-8")

type startFunc func(driver.Guest, context.Context, driver.Command) (driver.Process, error)

func (s *Sandbox) startStream(ctx context.Context, op string, cmd driver.Command, invalid error, start startFunc) (*GuestStream, error) {
	effects := mayWrite
	if cmd.Stdin != nil {
		effects |= mayBlock
	}
	return s.call(ctx, op, effects, invalid, func(guest driver.Guest) (*GuestStream, error) {
		process, err := useSource(ctx, cmd.Stdin, func(stdin io.Reader) (driver.Process, error) {
			cmd := cmd
			cmd.Stdin = stdin
			return start(guest, ctx, cmd)
		})
		if err != nil {
			return nil, err
		}
		g := &GuestStream{ctx: ctx, sandbox: s, op: op, process: process}
		g.release = sync.OnceValue(g.closeProcess)
		if !s.client.trackStream(g) {
			process.Close()
			return nil, driver.MarkMayHaveRun(driver.ErrClosed)
		}
		return g, nil
	})
}

func (g *GuestStream) closeProcess() error {
	client := g.sandbox.client
	defer client.untrackStream(g)
	err := g.process.Close()
	if err != nil && g.ctx.Err() != nil && !g.sandbox.deleted.Load() { // the canceled caller has already returned
		client.background.RecordError(driver.NewLeakError(err, "a canceled command may still be running in sandbox "+g.sandbox.String()))
	}
	return err
}

// Next waits for the next event. After [EventExit] it returns [io.EOF]. A stream
// that is truncated before its exit returns another error. If the guest may have put U+FFFD
// in place of bytes that are not UTF-8, [ErrTruncated] follows the exit instead of io.EOF.
func (g *GuestStream) Next() (StreamEvent, error) {
	event, err := g.readEvent()
	return StreamEvent{Kind: StreamEventKind(event.Kind), Data: event.Data, Code: event.Code, TimedOut: event.TimedOut}, err
}

func (g *GuestStream) readEvent() (driver.Event, error) {
	if g.finalErr != nil {
		return driver.Event{}, g.finalErr
	}
	event, err := g.process.Next()
	switch {
	case err != nil:
		if g.ctx.Err() == nil { // otherwise the context is closing it, which may be slow
			g.Close()
		}
		g.finalErr = g.sandbox.wrapGuestError(g.ctx, g.op, err)
		return driver.Event{}, g.finalErr
	case event.Kind == driver.Exit:
		g.Close()
		g.finalErr = io.EOF
		if event.Altered {
			g.finalErr = g.sandbox.wrapGuestError(g.ctx, g.op, errOutputAltered)
		}
	}
	return event, nil
}

func (g *GuestStream) isFailed() bool { return g.finalErr != nil && g.finalErr != io.EOF }

// Events yields what Next returns, up to the exit or the first error. Leaving
// the loop early leaves the stream open.
func (g *GuestStream) Events() iter.Seq2[StreamEvent, error] {
	return func(yield func(StreamEvent, error) bool) {
		for {
			event, err := g.Next()
			if err == io.EOF || !yield(event, err) || err != nil {
				return
			}
		}
	}
}

// SendInput writes text to the program's standard input, which stays open. It is
// unsupported on ZBRT, where [Cmd.StdinPipe] works. After Stop or the exit it is a [*RemoteError].
func (g *GuestStream) SendInput(text string) error {
	return g.sandbox.wrapGuestError(g.ctx, "send input", g.process.SendInput(text))
}

// Stop kills the program and its children. The events up to the exit can still
// be read. Calling it again, or after the exit, does nothing.
func (g *GuestStream) Stop() error {
	return g.sandbox.wrapGuestError(g.ctx, "stop", g.process.Stop())
}

// Close kills the program if it is running, and discards its unread output.
func (g *GuestStream) Close() error {
	g.unwatch()
	return g.sandbox.client.wrapPublicError("close stream", g.sandbox.String(), g.release())
}

// trackStream closes g when its context ends or the client closes. It returns false if the client is closed.
func (c *RfbClient) trackStream(g *GuestStream) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Load() {
		return false
	}
	c.streams[g] = true
	g.unwatch = context.AfterFunc(g.ctx, func() { g.release() })
	return true
}

func (c *RfbClient) untrackStream(g *GuestStream) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.streams, g)
}
