// Package guests emulates the servers that run inside a sandbox: RFB's NDJSON
// agent, RFB's ZBRT guest and forkd's stock agent. The current RFB guests are
// those of rfb-runtime 0.0.4, and the old ones those of 0.0.1.
package guests

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/fake/vm"
	"github.com/rfb/rfb/internal/wire"
	"github.com/rfb/rfb/rfbtest/internal/fault"
)

// A Sandbox is what a guest serves.
type Sandbox struct {
	*vm.Machine
	Workspace string
	Old       bool // emulate the old RFB guests
	LossyIO   bool // drop output and input that the real guests drop under load
	Hook      fault.Hook

	// The stock agent uses the rest.
	interpreterLock sync.Mutex
	alteredSessions sync.Map // helper sessions that cannot resume, since a fault has shifted their offsets
	lastRelayedCall atomic.Pointer[string]
}

// A conn is one client's connection.
type conn struct {
	*Sandbox
	socket  net.Conn
	in      *wire.Reader
	writing sync.Mutex
}

func (s *Sandbox) accept(socket net.Conn) *conn {
	return &conn{Sandbox: s, socket: socket, in: wire.NewReader(socket)}
}

// beginRequest reports a request and applies its fault. It returns nil if the request is
// not to be served. encodeError encodes an error reply. Earlier reads become invalid.
func (c *conn) beginRequest(op, path string, body []byte, encodeError func(message string) []byte) *reply {
	f := c.Hook(fault.Request{Sandbox: c.ID, Op: op, Path: path, Body: body})
	if f.Delay > 0 {
		c.delay(f.Delay)
	}
	r := &reply{conn: c, hold: f.Hold, reset: f.Reset}
	switch {
	case f.Drop || f.Reply != nil:
		c.write(f.Reply)
		c.socket.Close()
		c.in = wire.NewReader(c.socket) // so that no pipelined request is served
	case f.Error != "":
		r.finish(encodeError(f.Error))
	default:
		return r
	}
	return nil
}

// delay waits for d, unless the client closes the connection first.
func (c *conn) delay(d time.Duration) {
	end := time.Now().Add(d)
	c.socket.SetReadDeadline(end)
	defer c.socket.SetReadDeadline(time.Time{})
	if _, err := c.in.Peek(1); err == nil {
		driver.Sleep(c.Context(), time.Until(end))
	}
}

// write sends nothing once the machine is closing: a VM that is killed cannot report its commands' exits.
func (c *conn) write(data []byte) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if len(data) > 0 && c.Context().Err() == nil {
		c.socket.Write(data) // the reading side notices a broken connection
	}
}

// A reply is the messages that answer one request.
type reply struct {
	conn  *conn
	hold  time.Duration
	held  sync.Once
	reset bool
}

func (r *reply) send(message []byte) {
	r.held.Do(func() {
		if r.hold > 0 {
			driver.Sleep(r.conn.Context(), r.hold)
		}
	})
	if !r.reset {
		r.conn.write(message)
	}
}

// finish sends the last message.
func (r *reply) finish(message []byte) {
	if r.send(message); r.reset {
		fault.ResetConn(r.conn.socket)
	}
}

// noTimeout stands for no timeout, and does not overflow a time.
const noTimeout = 100 * 365 * 24 * time.Hour

func (s *Sandbox) withTimeout(d time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(s.Context(), d)
}

// A writerFunc is an io.Writer that never fails.
type writerFunc func([]byte)

func (f writerFunc) Write(data []byte) (int, error) {
	f(data)
	return len(data), nil
}
