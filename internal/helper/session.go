package helper

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

const (
	// heartbeatInterval renews the helper's lease of 45 s while a call is in progress.
	heartbeatInterval = 10 * time.Second
	maxIdleBeats      = 3 // after which a session without calls is closed
	maxSilentBeats    = 6 // after which a session whose helper sends nothing fails
	// healthCheckAfter is the idle time after which a session is pinged before it is reused.
	healthCheckAfter = time.Second

	outputWindow = 8 << 20 // of one call; large enough for several relay replies in flight
	inputWindow  = 4 << 20
	// windowSlack is how far the helper may exceed its credit, since it checks before it reads.
	windowSlack = 4 * chunkSize
)

var (
	errRetired      = driver.MarkNotRun(errors.New("the connection to the helper is closed"))
	errDisconnected = driver.NewTransportError(fmt.Errorf("the guest closed the connection before its reply was complete: %w", io.ErrUnexpectedEOF))
	errUnresponsive = driver.NewTransportError(fmt.Errorf("the guest is unresponsive: %w", context.DeadlineExceeded))
)

// A session multiplexes calls on one byte stream. Its reader never waits for a
// caller, and no caller waits for the stream: credit bounds both queues.
type session struct {
	stream  Stream
	onClose func()

	mu          sync.Mutex
	channels    map[uint32]*channel
	lastNumber  uint32
	err         error
	isRetired   bool // it closes when its last call ends
	idleSince   time.Time
	heartbeat   *time.Timer
	idleBeats   int
	silentBeats int

	outbox      []byte
	isWriting   bool
	writeOffset int64 // in the stream, of outbox
}

func newSession(stream Stream, onClose func()) *session {
	s := &session{stream: stream, onClose: onClose, channels: map[uint32]*channel{}, idleSince: time.Now()}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heartbeat = time.AfterFunc(heartbeatInterval, s.sendHeartbeat)
	go s.readFrames()
	return s
}

// open starts a call. frames, which get its number, follow the request in the same write.
func (s *session) open(req request, frames ...Frame) (*channel, error) {
	if req.Credit == 0 {
		req.Credit = outputWindow
	}
	payload, _ := json.Marshal(req) // its fields cannot fail
	if len(payload) > MaxRequestSize {
		return nil, driver.NewValidationError("the request has %d bytes, over the limit of %d", len(payload), MaxRequestSize)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return nil, driver.MarkNotRun(s.err)
	} else if s.isRetired && req.Op != "ping" && req.Op != "control" { // those serve a call in progress
		return nil, errRetired
	}
	for s.lastNumber++; s.lastNumber == 0 || s.channels[s.lastNumber] != nil; {
		s.lastNumber++
	}
	c := newChannel(s, s.lastNumber, req.Credit)
	s.channels[c.number], s.idleBeats = c, 0
	c.queueFrame(Frame{Kind: KindRequest, Payload: payload})
	for _, f := range frames {
		c.queueFrame(f)
	}
	return c, nil
}

// queueFrame requires s.mu.
func (s *session) queueFrame(f Frame) {
	if s.outbox = f.Append(s.outbox); !s.isWriting {
		s.isWriting = true
		go s.writeFrames()
	}
}

func (s *session) writeFrames() {
	var batch []byte
	for {
		s.mu.Lock()
		batch, s.outbox = s.outbox, batch[:0]
		if len(batch) == 0 || s.err != nil {
			s.isWriting, s.outbox = false, nil
			s.mu.Unlock()
			return
		}
		s.writeOffset += int64(len(batch))
		s.mu.Unlock()
		if _, err := s.stream.Write(batch); err != nil {
			s.fail(err)
		}
	}
}

func (s *session) readFrames() {
	in := bufio.NewReaderSize(s.stream, 16<<10)
	socket, isSocket := s.stream.(*socketStream)
	var offset, ackedOffset int64
	resumeCount := 0 // since the last frame
	for {
		f, err := ReadFrame(in, chunkSize)
		if isSocket && driver.IsTransient(err) && resumeCount < maxResumeCount && s.hasCalls() && socket.resume(offset) == nil {
			in.Reset(socket)
			resumeCount++
			continue
		}
		offset, resumeCount = offset+int64(headerSize+len(f.Payload)), 0
		if err == nil && isSocket && f.Kind == kindAck && len(f.Payload) == 8 {
			socket.acknowledge(int64(binary.BigEndian.Uint64(f.Payload)))
		} else if err == nil {
			err = s.deliverFrame(f)
		}
		if err != nil {
			s.fail(err)
			return
		}
		if isSocket && offset-ackedOffset >= ackInterval {
			ackedOffset = offset
			s.mu.Lock()
			s.queueFrame(Frame{Kind: kindAck, Payload: binary.BigEndian.AppendUint64(nil, uint64(offset))})
			s.mu.Unlock()
		}
	}
}

func (s *session) hasCalls() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.channels) > 0
}

// deliverFrame returns an error if the session must end.
func (s *session) deliverFrame(f Frame) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.silentBeats = 0
	c := s.channels[f.Channel]
	switch {
	case c == nil:
		return driver.NewDecodeError("the helper sent a frame for channel %d, which is not open", f.Channel)
	case f.Kind == kindCredit && len(f.Payload) == 4:
		c.inputCredit = min(inputWindow, c.inputCredit+int64(binary.BigEndian.Uint32(f.Payload)))
		notify(c.writable)
	case f.Kind == kindInputClosed:
		c.isInputClosed = true
		notify(c.writable)
	case f.Kind == KindResult:
		c.frames = append(c.frames, f)
		close(c.done)
		delete(s.channels, f.Channel)
		if s.idleSince = time.Now(); s.isRetired && len(s.channels) == 0 {
			return errRetired
		}
	default:
		if c.outputCredit -= len(f.Payload) + frameCost; c.outputCredit < -windowSlack {
			return driver.NewDecodeError("the helper exceeded its window of %d bytes", c.window)
		}
		c.frames = append(c.frames, f)
		notify(c.readable)
	}
	return nil
}

// An undeliveredError ends a stream whose bytes from offset on certainly had no effect.
type undeliveredError struct {
	error
	offset int64
}

func (e undeliveredError) Unwrap() error { return e.error }

// fail ends every call with err, and closes the stream. The helper then kills the session's commands.
func (s *session) fail(err error) {
	s.mu.Lock()
	if s.err != nil {
		s.mu.Unlock()
		return
	}
	deliveredEnd := s.writeOffset
	if undelivered, ok := errors.AsType[undeliveredError](err); ok {
		deliveredEnd = undelivered.offset
	} else if err == io.EOF || err == io.ErrUnexpectedEOF {
		err = errDisconnected
	}
	s.err = driver.MarkMayHaveRun(err)
	for _, c := range s.channels {
		if c.err = s.err; c.requestOffset >= deliveredEnd {
			c.err = driver.MarkNotRun(err)
		}
		close(c.done)
	}
	s.channels = nil
	s.heartbeat.Stop()
	s.mu.Unlock()
	s.stream.Close()
	s.onClose()
}

// retire closes the session as soon as it has no call.
func (s *session) retire() {
	s.mu.Lock()
	s.isRetired = true
	isIdle := len(s.channels) == 0
	s.mu.Unlock()
	if isIdle {
		s.fail(errRetired)
	}
}

func (s *session) sendHeartbeat() {
	s.mu.Lock()
	isIdle := len(s.channels) == 0
	if isIdle {
		s.idleBeats++
	} else {
		s.silentBeats++
	}
	isExpired, isUnresponsive := s.idleBeats >= maxIdleBeats, s.silentBeats > maxSilentBeats
	if s.err == nil {
		s.heartbeat.Reset(heartbeatInterval)
	}
	s.mu.Unlock()
	switch {
	case isExpired:
		s.retire()
	case isUnresponsive:
		s.fail(errUnresponsive)
	case !isIdle:
		s.open(request{Op: "ping"}) // any reply resets silentBeats
	}
}

// mayBeStale reports whether the peer may have vanished unnoticed while the session was idle.
func (s *session) mayBeStale() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.channels) == 0 && time.Since(s.idleSince) > healthCheckAfter
}

// call makes a call whose only frame is its result.
func (s *session) call(ctx context.Context, req request, timeout time.Duration) (response, error) {
	c, err := s.open(req)
	if err != nil {
		return response{}, err
	}
	return c.receiveResponse(ctx, KindResult, timeout)
}
