package driver

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// LingerTimeout is how long a closed connection may take to deliver what was written to it.
const LingerTimeout = 10 * time.Second

// A Duplex is a byte stream to a TCP port. Read has one caller, and Write and
// CloseWrite another. Close is called once, and must interrupt both.
type Duplex interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// NewRefusedError reports that nothing listens on port.
func NewRefusedError(port int) error {
	return MarkNotRun(NewRemoteError(syscall.ECONNREFUSED, "port %d: connection refused", port))
}

// A conn adds deadlines and a send buffer to a Duplex.
type conn struct {
	stream     Duplex
	port       int
	background *Background

	reader  net.Conn // a net.Pipe, which supplies the read deadline
	readErr error    // set before the pipe's other end is closed

	writeMu       sync.Mutex // keeps each Write contiguous
	writer        *BatchWriter
	writeDeadline deadline
	isWriteClosed bool

	closeOnce sync.Once
	closed    chan struct{}
}

// NewConn returns stream as a net.Conn that also has CloseWrite. Closing it first
// delivers what was written. Closing background closes it too.
func NewConn(stream Duplex, port int, background *Background) net.Conn {
	reader, pipe := net.Pipe()
	c := &conn{stream: stream, port: port, background: background, reader: reader, writer: NewBatchWriter(stream, nil), closed: make(chan struct{})}
	c.writeDeadline.expired = make(chan struct{})
	go func() {
		_, c.readErr = io.Copy(pipe, stream)
		pipe.Close()
	}()
	background.track(c)
	return c
}

func (c *conn) Read(data []byte) (int, error) {
	size, err := c.reader.Read(data)
	if err == io.EOF && c.readErr != nil {
		err = c.readErr
	}
	return size, c.wrapError("read", err)
}

func (c *conn) Write(data []byte) (int, error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	if c.isWriteClosed {
		return 0, c.wrapError("write", syscall.EPIPE)
	}
	size, err := c.writer.writeUntil(data, c.writeDeadline.getChannel())
	return size, c.wrapError("write", err)
}

// CloseWrite sends EOF after the buffered data. Like shutdown(2), it does not wait for a peer that is not reading.
func (c *conn) CloseWrite() error {
	c.writeMu.Lock()
	wasClosed := c.isWriteClosed
	c.isWriteClosed = true
	c.writeMu.Unlock()
	if IsClosed(c.closed) {
		return c.wrapError("close", net.ErrClosed)
	} else if wasClosed {
		return nil
	}
	result := make(chan error, 1)
	go func() {
		err := c.writer.Flush()
		if err == nil {
			err = c.stream.CloseWrite()
		}
		result <- err
	}()
	select {
	case err := <-result:
		return c.wrapError("close", err)
	case <-time.After(CancelGracePeriod):
		return nil
	}
}

func (c *conn) Close() error {
	err := c.wrapError("close", net.ErrClosed)
	c.closeOnce.Do(func() {
		err = nil
		close(c.closed)
		c.reader.Close()
		c.writeDeadline.expireForever()
		c.background.RunCleanup(func() {
			closeStream := sync.OnceValue(c.stream.Close)
			defer time.AfterFunc(LingerTimeout, func() { closeStream() }).Stop()
			c.writer.Flush()
			closeStream()
		})
		c.background.untrack(c)
	})
	return err
}

func (c *conn) wrapError(op string, err error) error {
	switch {
	case err == nil || err == io.EOF:
		return err
	case IsClosed(c.closed):
		err = net.ErrClosed
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = os.ErrDeadlineExceeded
	}
	return &net.OpError{Op: op, Net: "tcp", Addr: c.RemoteAddr(), Err: err}
}

// LocalAddr has no port, since the guest does not report it.
func (c *conn) LocalAddr() net.Addr  { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }
func (c *conn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: c.port} }

func (c *conn) SetDeadline(t time.Time) error {
	c.SetReadDeadline(t)
	return c.SetWriteDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.reader.SetReadDeadline(t) // fails after EOF too, which a socket does not
	return c.checkOpen()
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.writeDeadline.setTime(t)
	return c.checkOpen()
}

func (c *conn) checkOpen() error {
	if IsClosed(c.closed) {
		return c.wrapError("set", net.ErrClosed)
	}
	return nil
}

// A deadline is a channel that is closed at a time which can change while it is awaited.
type deadline struct {
	mu      sync.Mutex
	expired chan struct{}
	timer   *time.Timer
	expiry  time.Time
	isFinal bool
}

func (d *deadline) getChannel() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.timer != nil && time.Until(d.expiry) <= 0 {
		<-d.expired // the timer is late
	}
	return d.expired
}

func (d *deadline) setTime(t time.Time) { d.update(t, false) }
func (d *deadline) expireForever()      { d.update(time.Unix(0, 0), true) }

func (d *deadline) update(t time.Time, isFinal bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.isFinal {
		return
	}
	if d.timer != nil && !d.timer.Stop() {
		<-d.expired // the timer's function is closing it
	}
	if d.timer, d.expiry, d.isFinal = nil, t, isFinal; IsClosed(d.expired) {
		d.expired = make(chan struct{})
	}
	switch expired, remaining := d.expired, time.Until(t); {
	case t.IsZero():
	case remaining <= 0:
		close(expired)
	default:
		d.timer = time.AfterFunc(remaining, func() { close(expired) })
	}
}
