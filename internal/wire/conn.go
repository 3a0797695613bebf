package wire

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// A Conn is one connection to a guest, used by one call at a time.
type Conn struct {
	In  Reader
	Out []byte // reusable buffer for the next request

	socket    net.Conn
	raw       rawSocket
	registry  *Registry
	idleSince time.Time
	received  int64
	accepted  atomic.Bool // the guest has replied, so the connection is not in its listen backlog
	sent      atomic.Bool // since the current call began
	retired   bool
	eagerAcks bool
}

// Send writes one complete request, and keeps its buffer as Out.
func (c *Conn) Send(request []byte) error {
	c.Out = request[:0]
	c.sent.Store(true)
	_, err := c.socket.Write(request)
	return err
}

// Read reads from the socket, bypassing In's buffer.
func (c *Conn) Read(p []byte) (int, error) {
	if c.eagerAcks {
		c.raw.sendPendingAck()
	}
	n, err := c.socket.Read(p)
	if c.received == 0 && n > 0 {
		c.accepted.Store(true)
	}
	c.received += int64(n)
	return n, err
}

// SetReadTimeout replaces the call's deadline for its remaining reads.
func (c *Conn) SetReadTimeout(timeout time.Duration) {
	c.socket.SetReadDeadline(time.Now().Add(timeout))
}

// Retire keeps the connection out of the pool when the call ends.
func (c *Conn) Retire() { c.retired = true }

// Close closes the connection. It is safe to call concurrently with any other method.
func (c *Conn) Close() {
	c.socket.Close()
	c.registry.remove(c)
}

// runWithTimeout runs exchange, and interrupts it when ctx ends or timeout, if nonzero, expires.
func (c *Conn) runWithTimeout(ctx context.Context, timeout time.Duration, exchange func(*Conn) error) error {
	var deadline time.Time
	if timeout > 0 {
		deadline = time.Now().Add(timeout)
	}
	c.socket.SetDeadline(deadline)
	if ctx.Done() != nil {
		stop := context.AfterFunc(ctx, c.Close)
		defer func() { c.retired = !stop() || c.retired }()
	}
	err := exchange(c)
	if err == nil {
		return nil
	}
	// A remote error is a complete reply. After any other error the next reply may be stale.
	if driver.ClassifyError(err).Class != driver.ClassRemote {
		c.retired = true
		err = wrapConnectionError(ctx, err)
	}
	return err
}

func wrapConnectionError(ctx context.Context, err error) error {
	if err == io.EOF {
		err = &driver.Error{Message: "the guest closed the connection before its reply was complete", Cause: io.ErrUnexpectedEOF}
	}
	var classified *driver.Error
	if errors.As(err, &classified) && ctx.Err() == nil {
		return err
	}
	return driver.WrapIOError(ctx, err)
}

// Buffers are pooled, so that an idle connection has none.
type buffers struct{ in, out []byte }

var bufferPool = sync.Pool{New: func() any { return new(buffers) }}

func (c *Conn) borrowBuffers() *buffers {
	b := bufferPool.Get().(*buffers)
	c.In, c.Out = Reader{src: c, buf: b.in}, b.out
	return b
}

func (c *Conn) returnBuffers(b *buffers) {
	const maxPooledBytes = 4 << 20
	if b.in, b.out = c.In.buf, c.Out; cap(b.in)+cap(b.out) <= maxPooledBytes {
		bufferPool.Put(b)
	}
	c.In, c.Out = Reader{}, nil
}
