package native

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
)

const (
	// A command that exits before the first tick needs no control line.
	firstTickDelay = 10 * time.Millisecond
	tickInterval   = 20 * time.Millisecond
	// killTimeout bounds the supervisor's response to a kill, which takes a second if SIGTERM is ignored.
	killTimeout = time.Second + driver.GracePeriod
)

// A supervisedProcess does the I/O of a supervisorSession. One goroutine reads
// the guest's stream and another keeps time, so that neither depends on the caller.
type supervisedProcess struct {
	*shell.Control // set once the command has started
	callerCtx      context.Context
	stopWatching   func() bool
	background     *driver.Background
	config         supervisorConfig
	reuseBuffers   bool

	ctx    context.Context // of the stream
	abort  context.CancelCauseFunc
	stream driver.Process

	mu      sync.Mutex
	session *supervisorSession

	events                chan driver.Event
	started, closed, done chan struct{}
	terminate             func()
	exit                  driver.Event // valid, like err, once done is closed
	err                   error

	sentStarted, sentExit bool // only Next uses these
}

func newSupervisedProcess(ctx context.Context, cmd driver.Command, config supervisorConfig, token string, background *driver.Background) *supervisedProcess {
	p := &supervisedProcess{
		callerCtx: ctx, background: background, config: config, reuseBuffers: cmd.ReuseBuffers,
		session: newSupervisorSession(cmd, config, token), events: make(chan driver.Event),
		started: make(chan struct{}), closed: make(chan struct{}), done: make(chan struct{}),
	}
	p.ctx, p.abort = context.WithCancelCause(context.WithoutCancel(ctx))
	p.terminate = sync.OnceFunc(p.killAndWait)
	return p
}

// start sends request and waits for the command to start.
func (p *supervisedProcess) start(request driver.Command) (err error) {
	if p.stream, err = p.config.stream(p.ctx, request); err != nil {
		p.abort(nil)
		return err
	}
	go func() {
		p.exit, p.err = p.readStream()
		if p.err != nil && p.ctx.Err() != nil {
			p.err = context.Cause(p.ctx)
		}
		p.stream.Close()
		p.abort(nil)
		close(p.done)
	}()
	select {
	case <-p.started:
	case <-p.done:
		if !driver.IsClosed(p.started) {
			return p.err
		}
	}
	go p.runTicker()
	return nil
}

func (p *supervisedProcess) readStream() (exit driver.Event, err error) {
	var buffer, callerBuffer []byte // one is filled while the caller uses the other
	for {
		event, err := p.stream.Next()
		var output []byte
		var isStarted bool
		p.updateSession(func(s *supervisorSession) {
			switch {
			case event.Kind == driver.Exit, err != nil && s.isComplete():
				exit, err = s.getExit(event)
			case len(event.Data) > 0:
				output, err = s.handleOutput(event, buffer[:0])
			}
			isStarted = s.pid != 0
		})
		if isStarted && !driver.IsClosed(p.started) {
			close(p.started)
		}
		if err != nil || exit.Kind == driver.Exit {
			return exit, err
		}
		if len(output) > 0 {
			p.deliver(driver.Event{Kind: event.Kind, Data: output})
			if p.reuseBuffers {
				buffer, callerBuffer = callerBuffer, output
			}
		}
	}
}

func (p *supervisedProcess) deliver(event driver.Event) {
	select {
	case p.events <- event:
	case <-p.closed:
	case <-p.ctx.Done():
	}
	p.updateSession((*supervisorSession).resumeReading)
}

func (p *supervisedProcess) runTicker() {
	for interval := firstTickDelay; !driver.WaitForClose(p.done, interval); interval = tickInterval {
		p.updateSession(func(s *supervisorSession) {
			if err := s.handleTick(); err != nil {
				p.abort(err)
			}
		})
	}
}

// updateSession calls update under the lock, and sends the control lines that it produced.
func (p *supervisedProcess) updateSession(update func(*supervisorSession)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	update(p.session)
	if lines, pid := p.session.takeControlLines(), p.session.pid; lines != "" {
		go func() {
			if err := p.config.sendControl(p.ctx, p.stream, pid, lines); err != nil {
				p.abort(driver.MarkMayHaveRun(fmt.Errorf("controlling the command: %w", err)))
			}
		}()
	}
}

func (p *supervisedProcess) Next() (driver.Event, error) {
	if !p.sentStarted {
		p.sentStarted = true
		return driver.Event{Kind: driver.Started}, nil
	}
	select {
	case event := <-p.events:
		return event, nil
	case <-p.closed:
	case <-p.done:
	}
	switch {
	case p.sentExit:
		return driver.Event{}, io.EOF
	case p.callerCtx.Err() != nil:
		return driver.Event{}, driver.NewTransportError(p.callerCtx.Err())
	case driver.IsClosed(p.closed):
		return driver.Event{}, driver.ErrStreamClosed
	}
	p.sentExit = p.err == nil
	return p.AddSignal(p.exit), p.err
}

func (p *supervisedProcess) getProgramID() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.session.programID
}

func (p *supervisedProcess) Stop() error {
	if !driver.IsClosed(p.done) {
		p.updateSession((*supervisorSession).requestKill)
	}
	return nil
}

func (p *supervisedProcess) Close() error {
	p.stopWatching()
	p.terminate()
	return nil
}

// killAndWait discards further output, and keeps the stream open until the command has exited.
func (p *supervisedProcess) killAndWait() {
	close(p.closed)
	if driver.IsClosed(p.done) {
		return
	}
	p.updateSession((*supervisorSession).abandon)
	p.background.RunCleanup(func() {
		if !driver.WaitForClose(p.done, killTimeout) || p.err == errUnresponsive {
			p.abort(errUnresponsive)
			p.background.RecordError(driver.NewLeakError(errUnresponsive, "a canceled command may still be running"))
		}
	})
}
