package wire

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// ErrNotStarted is the cause of a stream that the guest closed before its first event.
var ErrNotStarted error = &driver.Error{
	Cause:   io.ErrUnexpectedEOF,
	Message: "the guest closed the connection without starting the command, as it does when the program or the directory is missing",
}

// A StreamSpec is what differs between the guests' native streams.
type StreamSpec struct {
	Start, Stop []byte // requests
	// ReadEvent fills a zero Event with the next one, whose Data it may reuse
	// afterward. Returning events through each layer would cost more than parsing them.
	ReadEvent func(*Reader, *driver.Event) error
	// Input encodes text for the command's stdin as requests, or returns an error.
	Input func(text string) ([][]byte, error)
	// Observe, unless nil, sees the guest's bytes as they arrive, however slow
	// the caller is. It may return a request to send. Empty bytes are the end.
	Observe func(received []byte) (request []byte)

	Timeout               time.Duration // the command's; zero is no timeout
	ClientEnforcesTimeout bool          // the guest would kill the command late
	ReuseBuffers          bool          // as in Command
	HasBackpressure       bool          // the guest slows the command for a slow reader
	// ExitDelay is how long the guest may withhold the exit, past the timeout and
	// its grace period, while a background child keeps the output open.
	ExitDelay time.Duration
	// StopBeforeClose is for a guest that may not kill the entire process group when the connection closes.
	StopBeforeClose bool
}

// A connStream is a command that has a dedicated connection. Both guests kill
// the command's process group when that connection closes.
type connStream struct {
	driver.NotInteractive
	ctx     context.Context
	spec    StreamSpec
	conn    *Conn
	backlog *spool
	drained chan struct{}
	release func()

	hasReplied bool // only drain uses this

	// Only Next uses these.
	in              *Reader
	started         bool
	event           driver.Event
	hasPendingEvent bool // event was read while looking for Started
	finalErr        error
	slab            []byte

	closed, stopped, timedOut atomic.Bool
	ended                     atomic.Bool // Next has received the exit or an error
	writing                   sync.Mutex
}

// OpenStream starts a command on a connection that never returns to the pool.
func (p *Pool) OpenStream(ctx context.Context, spec StreamSpec) (driver.Process, error) {
	c, _, err := p.acquire(ctx, Call{QueueTimeout: GetQueueTimeout(spec.Timeout)})
	if err != nil {
		return nil, driver.MarkNotRun(err)
	}
	if err := c.runWithTimeout(ctx, p.Timeout, func(c *Conn) error { return c.Send(spec.Start) }); err != nil {
		c.Close()
		return nil, err
	}
	c.Out, spec.Start, c.eagerAcks = nil, nil, true
	s := &connStream{ctx: ctx, spec: spec, conn: c, backlog: newSpool(spec.HasBackpressure), drained: make(chan struct{})}
	s.in = NewReader(s.backlog)
	stopTimer := s.startTimer()
	go s.drain()
	free := sync.OnceFunc(func() {
		s.closed.Store(true)
		stopTimer()
		s.backlog.disableBackpressure()
		if spec.StopBeforeClose && !s.ended.Load() {
			go s.Stop()
			driver.WaitForClose(s.drained, driver.CancelGracePeriod)
		}
		c.Close()
		<-s.drained
		s.backlog.discard()
	})
	unwatch := context.AfterFunc(ctx, free)
	s.release = func() { unwatch(); free() }
	return s, nil
}

func (s *connStream) startTimer() (stop func() bool) {
	s.conn.socket.SetDeadline(time.Time{})
	if s.spec.Timeout == 0 {
		return func() bool { return false }
	}
	s.conn.socket.SetDeadline(time.Now().Add(s.spec.Timeout).Add(driver.GracePeriod))
	return time.AfterFunc(s.spec.Timeout, func() {
		s.backlog.disableBackpressure()
		if s.spec.ClientEnforcesTimeout && !s.isDone() {
			s.timedOut.Store(true)
			s.Stop()
		}
	}).Stop
}

func (s *connStream) drain() {
	err := s.copyToBacklog()
	if errors.Is(err, os.ErrDeadlineExceeded) && s.spec.ExitDelay > 0 && s.hasReplied {
		s.conn.socket.SetDeadline(time.Now().Add(s.spec.ExitDelay))
		err = s.copyToBacklog()
	}
	close(s.drained)
	s.conn.Close()
	s.backlog.closeWrite(err)
}

var readBufferPool = sync.Pool{New: func() any { return new([64 << 10]byte) }}

func (s *connStream) copyToBacklog() error {
	buffer := readBufferPool.Get().(*[64 << 10]byte)
	defer readBufferPool.Put(buffer)
	for {
		n, readErr := s.conn.Read(buffer[:])
		s.hasReplied = s.hasReplied || n > 0
		if s.spec.Observe != nil {
			if request := s.spec.Observe(buffer[:n]); request != nil {
				s.conn.socket.Write(request) // a failure also ends the next read
			}
		}
		if _, err := s.backlog.Write(buffer[:n]); err != nil || readErr != nil {
			return cmp.Or(err, readErr)
		}
	}
}

// isDone reports whether the command has exited or was stopped.
func (s *connStream) isDone() bool {
	select {
	case <-s.drained:
		return true
	default:
		return s.ended.Load() || s.stopped.Load()
	}
}

func (s *connStream) Next() (driver.Event, error) {
	if s.finalErr != nil {
		return driver.Event{}, s.finalErr
	}
	if err := s.read(); err != nil {
		s.finalErr = s.describeReadError(err)
		s.ended.Store(!s.closed.Load())
		s.release()
		return driver.Event{}, s.finalErr
	}
	if !s.started {
		s.started, s.hasPendingEvent = true, s.event.Kind != driver.Started
		return driver.Event{Kind: driver.Started}, nil
	}
	if s.event.Kind == driver.Exit {
		s.event.TimedOut = s.event.TimedOut || s.timedOut.Load() && s.event.Code == -1
		s.finalErr = io.EOF
		s.ended.Store(true)
		s.release()
		return s.event, nil
	}
	return driver.Event{Kind: s.event.Kind, Data: s.cloneData(s.event.Data)}, nil
}

func (s *connStream) read() error {
	if s.closed.Load() {
		return net.ErrClosed
	}
	if s.hasPendingEvent {
		s.hasPendingEvent = false
		return nil
	}
	for {
		s.event = driver.Event{}
		err := s.spec.ReadEvent(s.in, &s.event)
		if s.closed.Load() { // an exit may be the result of the stop that precedes the close
			return net.ErrClosed
		}
		if err != nil || s.event.Kind != driver.Started || !s.started {
			return err
		}
	}
}

// cloneData copies data for the caller. Small events share an allocation.
func (s *connStream) cloneData(data []byte) (owned []byte) {
	const slabSize = 4 << 10
	if len(data) == 0 {
		return nil
	}
	if s.spec.ReuseBuffers {
		return data
	}
	if len(data) > len(s.slab) {
		s.slab = make([]byte, max(slabSize, len(data)))
	}
	owned, s.slab = s.slab[:len(data):len(data)], s.slab[len(data):]
	copy(owned, data)
	return owned
}

func (s *connStream) describeReadError(err error) error {
	switch {
	case s.ctx.Err() != nil:
	case s.closed.Load():
		err = driver.ErrStreamClosed
	case errors.Is(err, io.EOF) && !s.started:
		err = ErrNotStarted
	case errors.Is(err, io.EOF):
		err = &driver.Error{Cause: io.ErrUnexpectedEOF, Message: "the guest closed the connection before the command's exit"}
	}
	return wrapConnectionError(s.ctx, err)
}

func (s *connStream) SendInput(text string) error {
	requests, err := s.spec.Input(text)
	if err != nil {
		return err
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	if (s.isDone() || s.closed.Load()) && s.ctx.Err() == nil {
		return driver.MarkNotRun(driver.NewRemoteError(nil, "the command has exited and accepts no more input"))
	}
	for _, request := range requests {
		if _, err := s.conn.socket.Write(request); err != nil {
			return wrapConnectionError(s.ctx, err)
		}
	}
	return nil
}

func (s *connStream) Stop() error {
	if s.isDone() || s.stopped.Swap(true) {
		return nil
	}
	// If the guest does not reply in time, drain closes the connection, which also kills the command.
	s.conn.socket.SetDeadline(time.Now().Add(driver.GracePeriod))
	s.backlog.disableBackpressure()
	s.writing.Lock()
	defer s.writing.Unlock()
	s.conn.socket.Write(s.spec.Stop) // on failure the connection is closed, which Next reports
	return nil
}

func (s *connStream) Close() error {
	s.release()
	return nil
}
