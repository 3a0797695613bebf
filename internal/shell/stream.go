package shell

import (
	"context"
	"io"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

const streamPollDelay = 100 * time.Millisecond

// A stream is a command whose output is read from within Next.
type stream struct {
	*Control
	command   *command
	callerCtx context.Context
	ctx       context.Context // ends with callerCtx, or at Close
	cancel    context.CancelFunc
	unwatch   func() bool

	events   []driver.Event
	hasDrops bool
	err      error // follows the events
}

// Stream implements [driver.RPC].
func (s *Shell) Stream(ctx context.Context, cmd driver.Command) (driver.Process, error) {
	c, err := s.startCommand(ctx, s.addDefaultEnv(cmd), commandOptions{pollDelay: streamPollDelay})
	if err != nil {
		return nil, err
	}
	read, err := c.read(ctx)
	if err != nil {
		c.abort(ctx)
		return nil, err
	}
	st := &stream{command: c, callerCtx: ctx, events: []driver.Event{{Kind: driver.Started}}}
	st.ctx, st.cancel = context.WithCancel(ctx)
	stdinDir := ""
	if hasLiveStdin(cmd) {
		stdinDir = ".rfb-job2-" + c.id
	}
	st.Control = s.NewControl(st.ctx, c.id, stdinDir)
	st.unwatch = context.AfterFunc(ctx, func() { c.abort(ctx) })
	st.queueEvents(read)
	return st, nil
}

func (st *stream) queueEvents(read *driver.JobOutput) {
	if len(read.Stdout) > 0 {
		st.events = append(st.events, driver.Event{Kind: driver.Stdout, Data: read.Stdout})
	}
	if len(read.Stderr) > 0 {
		st.events = append(st.events, driver.Event{Kind: driver.Stderr, Data: read.Stderr})
	}
	st.hasDrops = st.hasDrops || read.DroppedByteCount > 0
	if status := read.Status; read.IsDone() {
		exit := driver.Event{Kind: driver.Exit, Code: status.ExitCode, TimedOut: status.TimedOut, Signal: status.Signal, Altered: st.hasDrops}
		st.events = append(st.events, st.AddSignal(exit))
		st.err = io.EOF
		st.unwatch()
		st.command.finish()
	}
}

func (st *stream) Next() (driver.Event, error) {
	for len(st.events) == 0 && st.err == nil {
		read, err := st.command.read(st.ctx)
		switch {
		case st.ctx.Err() != nil:
			st.err = st.getInterruptError()
		case err != nil:
			st.err = err
			st.unwatch()
			st.command.abort(st.callerCtx)
		default:
			st.queueEvents(read)
		}
	}
	if len(st.events) > 0 && st.ctx.Err() != nil {
		st.events, st.err = nil, st.getInterruptError()
	}
	if len(st.events) == 0 {
		st.cancel()
		return driver.Event{}, st.err
	}
	event := st.events[0]
	st.events[0], st.events = driver.Event{}, st.events[1:]
	return event, nil
}

// getInterruptError prefers the caller's cancellation to Close, which that often triggers.
func (st *stream) getInterruptError() error {
	if err := st.callerCtx.Err(); err != nil {
		return driver.NewTransportError(err)
	}
	return driver.ErrStreamClosed
}

func (st *stream) Stop() error {
	if st.command.isFinished.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(st.ctx), cleanupTimeout)
	defer cancel()
	return st.command.stop(ctx, stopSignal)
}

func (st *stream) Close() error {
	st.cancel()
	if st.callerCtx.Err() == nil { // otherwise command.abort must run, to record a failure
		st.unwatch()
	}
	if st.command.isFinished.Load() {
		st.command.finish()
		return nil
	}
	return st.command.removeOnce()
}
