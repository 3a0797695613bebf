package helper

import (
	"context"
	"encoding/binary"
	"io"
	"syscall"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// cleanupTimeout bounds the wait for the helper to confirm a cancellation.
const cleanupTimeout = 2 * driver.GracePeriod

var errInputClosed = driver.NewRemoteError(syscall.EPIPE, "the receiver has exited or closed its input")

// A channel is one call. One goroutine receives, and one sends input.
type channel struct {
	session            *session
	number             uint32
	window             int
	requestOffset      int64 // in the session's stream
	readable, writable chan struct{}
	done               chan struct{} // closed when the result has arrived, or err is set
	canceled           chan struct{}

	// session.mu guards the rest.
	frames        []Frame
	err           error
	outputCredit  int // what the helper may still send
	consumed      int // received by the caller, and not yet returned as credit
	inputCredit   int64
	isInputClosed bool
}

func newChannel(s *session, number uint32, window int) *channel {
	return &channel{
		session: s, number: number, window: window, requestOffset: s.writeOffset + int64(len(s.outbox)),
		readable: make(chan struct{}, 1), writable: make(chan struct{}, 1), done: make(chan struct{}), canceled: make(chan struct{}),
		outputCredit: window, inputCredit: inputWindow,
	}
}

func notify(event chan struct{}) {
	select {
	case event <- struct{}{}:
	default:
	}
}

// queueFrame requires session.mu.
func (c *channel) queueFrame(f Frame) {
	if driver.IsClosed(c.done) {
		return
	}
	if f.Channel = c.number; f.Kind == kindInput {
		c.inputCredit -= int64(len(f.Payload) + frameCost)
	}
	c.session.queueFrame(f)
}

// popFrame returns the next frame, if one has arrived, or the error that follows the last.
func (c *channel) popFrame() (f Frame, found bool, err error) {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	switch {
	case len(c.frames) > 0:
	case c.err == nil && driver.IsClosed(c.done):
		return f, false, driver.NewDecodeError("the helper ended the call early")
	default:
		return f, false, c.err
	}
	f = c.frames[0]
	c.frames[0], c.frames = Frame{}, c.frames[1:]
	if c.consumed += len(f.Payload) + frameCost; c.consumed >= c.window/4 {
		c.queueFrame(Frame{Kind: kindCredit, Payload: binary.BigEndian.AppendUint32(nil, uint32(c.consumed))})
		c.outputCredit, c.consumed = c.outputCredit+c.consumed, 0
	}
	return f, true, nil
}

// receive waits for the next frame. A zero timeout is none.
func (c *channel) receive(ctx context.Context, timeout time.Duration) (Frame, error) {
	var expired <-chan time.Time
	for {
		if err := ctx.Err(); err != nil {
			return Frame{}, driver.NewTransportError(err)
		} else if driver.IsClosed(c.canceled) {
			return Frame{}, driver.ErrStreamClosed
		}
		if f, found, err := c.popFrame(); found || err != nil {
			return f, err
		}
		if expired == nil && timeout > 0 {
			expired = time.After(timeout)
		}
		select {
		case <-c.readable:
		case <-c.done:
		case <-c.canceled:
		case <-ctx.Done():
		case <-expired:
			return Frame{}, errUnresponsive
		}
	}
}

func (c *channel) receiveResponse(ctx context.Context, kind byte, timeout time.Duration) (response, error) {
	f, err := c.receive(ctx, timeout)
	if err != nil {
		return response{}, err
	}
	return decodeResponse(f, kind)
}

// sendFrame waits for credit and queues an input or end frame.
func (c *channel) sendFrame(ctx context.Context, f Frame) error {
	for {
		if isSent, err := c.trySendFrame(ctx, f); isSent || err != nil {
			return err
		}
		select {
		case <-c.writable:
		case <-c.done:
		case <-c.canceled:
		case <-ctx.Done():
		}
	}
}

func (c *channel) trySendFrame(ctx context.Context, f Frame) (isSent bool, err error) {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	defer func() {
		if isSent || err != nil {
			notify(c.writable) // for another sender
		}
	}()
	switch {
	case ctx.Err() != nil:
		return false, driver.NewTransportError(ctx.Err())
	case c.err != nil:
		return false, c.err
	case c.isInputClosed || driver.IsClosed(c.done) || driver.IsClosed(c.canceled):
		return false, errInputClosed
	case c.inputCredit <= 0 && f.Kind == kindInput:
		return false, nil
	}
	c.queueFrame(f)
	return true, nil
}

func (c *channel) sendInput(ctx context.Context, data []byte) (size int, err error) {
	for size < len(data) {
		chunk := data[size:min(len(data), size+chunkSize)]
		if err := c.sendFrame(ctx, Frame{Kind: kindInput, Payload: chunk}); err != nil {
			return size, err
		}
		size += len(chunk)
	}
	return size, nil
}

// copyInput passes all of src to send. isReadError distinguishes a failure of src from one of the call.
func copyInput(ctx context.Context, src io.Reader, send func(context.Context, []byte) (int, error)) (total int64, isReadError bool, err error) {
	buffer := chunkPool.Get().(*[chunkSize]byte)
	defer chunkPool.Put(buffer)
	for {
		chunk, isLast, err := readChunk(src, buffer[:])
		if err != nil {
			return total, true, err
		}
		size, err := send(ctx, chunk)
		if total += int64(size); err != nil || isLast {
			return total, false, err
		}
	}
}

// readChunk fills buffer, unless src ends first. Unlike io.ReadFull, it does not
// confuse that with a source that fails with io.ErrUnexpectedEOF.
func readChunk(src io.Reader, buffer []byte) (chunk []byte, isLast bool, err error) {
	size := 0
	for size < len(buffer) && err == nil {
		var count int
		count, err = src.Read(buffer[size:])
		size += count
	}
	if err == io.EOF {
		return buffer[:size], true, nil
	}
	return buffer[:size], false, err
}

// cancel tells the helper to abort the call, and interrupts receive and sendFrame.
func (c *channel) cancel() {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	if !driver.IsClosed(c.canceled) {
		close(c.canceled)
		c.queueFrame(Frame{Kind: kindCancel})
	}
}

// abort cancels the call, and reports whether it ended in time.
func (c *channel) abort() bool {
	c.cancel()
	return driver.IsClosed(c.done) || driver.WaitForClose(c.done, cleanupTimeout)
}
