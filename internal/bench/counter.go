package main

import (
	"context"
	"net"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/wire"
)

type dialGuest = func(context.Context, rfb.SandboxInfo) (net.Conn, error)

// A requestCounter counts a client's requests, to the controller and to guests. A
// request is a round trip unless an earlier one on its connection is still
// unanswered, so a pipeline counts once, and again whenever it drains.
type requestCounter struct{ requests, roundTrips atomic.Int64 }

// traceHTTP returns a context whose HTTP requests are counted.
func (m *requestCounter) traceHTTP(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() {
		m.requests.Add(1)
		m.roundTrips.Add(1)
	}})
}

// wrap returns a dial whose connections, which speak p, are counted.
func (m *requestCounter) wrap(dial dialGuest, p *protocol) dialGuest {
	return func(ctx context.Context, info rfb.SandboxInfo) (net.Conn, error) {
		conn, err := dial(ctx, info)
		if err != nil {
			return nil, err
		}
		inPreamble := p.transport == rfb.TransportZBRT && conn.RemoteAddr().Network() == "unix"
		return &countingConn{socket: conn.(socket), requestCounter: m, count: p.newCounter(), inPreamble: inPreamble}, nil
	}
}

func dialAddress(ctx context.Context, info rfb.SandboxInfo) (net.Conn, error) {
	addr, err := wire.ParseAddress(info.GuestAddr)
	if err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, addr.Network, addr.Target)
}

// A socket exposes its descriptor, which the SDK's fast path needs.
type socket interface {
	net.Conn
	syscall.Conn
}

// A countingConn counts each write as one request.
type countingConn struct {
	socket
	requestCounter *requestCounter

	mu           sync.Mutex
	count        replyCounter
	inPreamble   bool // a vsock socket answers one line before the frames
	pendingCount int
}

func (c *countingConn) Write(request []byte) (int, error) {
	c.mu.Lock()
	c.requestCounter.requests.Add(1)
	if c.pendingCount++; c.pendingCount == 1 {
		c.requestCounter.roundTrips.Add(1)
	}
	c.mu.Unlock()
	return c.socket.Write(request)
}

func (c *countingConn) Read(p []byte) (int, error) {
	n, err := c.socket.Read(p)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inPreamble {
		c.pendingCount, c.inPreamble = 0, countLines(p[:n]) == 0
	} else {
		c.pendingCount = max(0, c.pendingCount-c.count(p[:n]))
	}
	return n, err
}
