package conformance

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rfb/rfb"
)

type direction int

const (
	requests direction = iota
	replies
)

var faultKinds = []string{"reset", "stall", "trickle", "close", "garbage"}

// invalidBytes is malformed at any offset of any protocol: it is not UTF-8 or JSON, and contains a newline.
const invalidBytes = "\xff\xfe\xfd\xfc\n\xfb\xfa\xf9\xf8"

// A wireFault is injected at one byte offset of a call's requests or replies.
type wireFault struct {
	kind      string
	direction direction
	offset    int
}

func (f wireFault) String() string {
	return fmt.Sprintf("%s at byte %d of the %s", f.kind, f.offset, [...]string{"requests", "replies"}[f.direction])
}

// A faultProxy forwards every connection of one client over loopback TCP.
type faultProxy struct {
	listener   net.Listener
	forwarders sync.WaitGroup

	mu         sync.Mutex
	conns      []net.Conn
	closed     bool
	fault      wireFault
	byteCounts [2]int // bytes since setFault
	injected   bool
	onStall    func()
}

// wrapOptions returns options that route the connections of direct through p.
func (p *faultProxy) wrapOptions(direct *rfb.Options) *rfb.Options {
	proxied := *direct
	proxied.HTTPTransport = &http.Transport{DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
		return p.proxyConn(new(net.Dialer).DialContext(ctx, network, addr))
	}}
	proxied.DialGuest = func(ctx context.Context, info rfb.SandboxInfo) (net.Conn, error) {
		if direct.DialGuest != nil {
			return p.proxyConn(direct.DialGuest(ctx, info))
		}
		if path, isUnix := strings.CutPrefix(info.GuestAddr, "uds:"); isUnix {
			path, _, _ = strings.Cut(path, "@")
			return p.proxyConn(net.Dial("unix", path))
		}
		return p.proxyConn(net.Dial("tcp", info.GuestAddr))
	}
	return &proxied
}

func (p *faultProxy) proxyConn(server net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	var client, accepted net.Conn
	if err = net.ErrClosed; !p.closed {
		client, err = net.Dial("tcp", p.listener.Addr().String())
	}
	if err == nil {
		accepted, err = p.listener.Accept()
	}
	if err != nil {
		server.Close()
		return nil, err
	}
	p.conns = append(p.conns, accepted, server)
	p.forwarders.Go(func() { p.forward(requests, accepted, server, accepted) })
	p.forwarders.Go(func() { p.forward(replies, server, accepted, accepted) })
	return client, nil
}

// setFault resets the byte counts. onStall is called if fault stalls a connection.
func (p *faultProxy) setFault(fault wireFault, onStall func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fault, p.byteCounts, p.onStall = fault, [2]int{}, onStall
}

// locateFault counts n bytes, and returns the fault's index among them, or n.
func (p *faultProxy) locateFault(flow direction, n int) (at int, kind string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	at = p.fault.offset - p.byteCounts[flow]
	if p.byteCounts[flow] += n; p.fault.kind == "" || flow != p.fault.direction || at < 0 || at >= n {
		return n, ""
	}
	p.injected = true
	return at, p.fault.kind
}

func (p *faultProxy) forward(flow direction, from, to, accepted net.Conn) {
	for buffer := make([]byte, 16<<10); ; {
		n, err := from.Read(buffer)
		at, kind := p.locateFault(flow, n)
		to.Write(buffer[:at])
		rest := buffer[at:n]
		switch kind {
		case "stall":
			p.onStall()
			io.Copy(io.Discard, from)
			return
		case "reset":
			accepted.(*net.TCPConn).SetLinger(0)
			err = net.ErrClosed
		case "close":
			err = net.ErrClosed
		case "garbage":
			to.Write(append([]byte(invalidBytes), rest...))
			from.SetReadDeadline(time.Now().Add(20 * time.Millisecond)) // the peer may parse it as a length and wait forever
		case "trickle":
			for range min(3, len(rest)) {
				time.Sleep(200 * time.Microsecond)
				to.Write(rest[:1])
				rest = rest[1:]
			}
			to.Write(rest)
		}
		if err != nil {
			from.Close()
			to.Close()
			return
		}
	}
}

func (p *faultProxy) close() {
	p.mu.Lock()
	p.closed = true
	for _, conn := range p.conns {
		conn.Close()
	}
	p.mu.Unlock()
	p.forwarders.Wait()
}

func newProxyListener(t *testing.T) net.Listener {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { listener.Close() })
	return listener
}
