package wire

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

const (
	maxIdle          = 8
	idleTimeout      = 30 * time.Second
	healthCheckAfter = time.Second // idle time after which a connection is pinged before a non-idempotent request
	// A ZBRT guest retains a connection's recent output, and a VM has little memory.
	maxReceived = 64 << 20
)

// An Endpoint configures connections to one sandbox's guest.
type Endpoint struct {
	Dial     func(context.Context) (net.Conn, error)
	Timeout  time.Duration // bounds a dial, a handshake and a short call
	Registry *Registry
	Sandbox  string
}

// A Pool manages the idle connections to one guest. It runs no goroutine.
type Pool struct {
	Endpoint
	Handshake   func(*Conn) error // runs on each new connection; it may return ErrRedial once
	HealthCheck func(*Conn) error // an exchange without side effects
	// MayQueue, unless nil, reports whether the guest leaves connections beyond its
	// limit in the listen backlog. A request written there runs when a slot is
	// freed, even if its caller has given up.
	MayQueue func() bool

	mu     sync.Mutex
	idle   []*Conn // oldest first
	expiry *time.Timer
}

// ErrRedial from Handshake requests a new connection.
var ErrRedial = driver.NewRemoteError(nil, "the guest rejected the handshake")

// A Call configures one exchange.
type Call struct {
	Timeout    time.Duration // zero is no timeout
	Idempotent bool          // it may be resent
	// QueueTimeout bounds the wait for a connection slot. Zero is the pool's Timeout,
	// not counting the time in which the client's own calls occupy the slots.
	QueueTimeout time.Duration
}

// GetQueueTimeout returns how long a command with the given timeout waits for a connection slot.
func GetQueueTimeout(commandTimeout time.Duration) time.Duration {
	const minTimeout, noTimeout = 3 * time.Second, 365 * 24 * time.Hour
	return max(cmp.Or(commandTimeout, noTimeout), minTimeout)
}

// Do runs exchange on a connection, which returns to the pool if it ends on a
// message boundary. Only an Idempotent call is ever resent.
func (p *Pool) Do(ctx context.Context, call Call, exchange func(*Conn) error) error {
	for {
		c, reused, err := p.acquire(ctx, call)
		if p.shouldRequeue(ctx, call, err) {
			continue
		}
		if err != nil {
			return driver.MarkNotRun(err)
		}
		before := c.received
		err = p.run(ctx, c, call.Timeout, exchange)
		sent, noReply := c.sent.Load(), c.received == before
		p.release(c)
		switch {
		case err == nil:
			return nil
		case !call.Idempotent && sent:
			return err
		case !c.accepted.Load() && p.shouldRequeue(ctx, call, err):
			continue
		case !call.Idempotent || !reused || !noReply || ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded):
			return driver.MarkNotRun(err)
		}
		p.CloseIdle() // they are older than the dead connection
	}
}

// shouldRequeue reports whether err is the timeout of a call that waits for a
// slot behind the client's own commands, so that the guest is not unresponsive.
func (p *Pool) shouldRequeue(ctx context.Context, call Call, err error) bool {
	const busyConnectionCount = 48 // the RFB agent accepts 64
	timedOut := errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil
	return timedOut && call.QueueTimeout == 0 && p.MayQueue != nil && p.Registry.countAccepted(p.Sandbox) >= busyConnectionCount
}

func (p *Pool) run(ctx context.Context, c *Conn, timeout time.Duration, exchange func(*Conn) error) error {
	if p.mayBeQueued(c) {
		defer p.Registry.evictIdle(p.Sandbox)()
	}
	borrowed := c.borrowBuffers()
	c.sent.Store(false)
	err := c.runWithTimeout(ctx, timeout, exchange)
	c.retired = c.retired || c.In.Buffered() > 0
	c.returnBuffers(borrowed)
	return err
}

func (p *Pool) mayBeQueued(c *Conn) bool {
	return !c.accepted.Load() && p.MayQueue != nil && p.MayQueue()
}

func (p *Pool) acquire(ctx context.Context, call Call) (c *Conn, reused bool, err error) {
	if err := ctx.Err(); err != nil {
		return nil, false, err
	}
	if c = p.popIdle(); c != nil {
		usable := c.raw.isIdleAndOpen()
		if usable && !call.Idempotent && time.Since(c.idleSince) > healthCheckAfter {
			usable = p.run(ctx, c, p.Timeout, p.HealthCheck) == nil && !c.retired
		}
		if usable {
			return c, true, nil
		}
		c.Close()
		p.CloseIdle()
	}
	if c, err = p.connect(ctx, call); err == ErrRedial {
		c, err = p.connect(ctx, call)
	}
	return c, false, err
}

func (p *Pool) connect(ctx context.Context, call Call) (*Conn, error) {
	dialCtx, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	socket, err := p.Dial(dialCtx)
	if err != nil {
		return nil, wrapConnectionError(dialCtx, err)
	}
	c := &Conn{socket: socket, raw: newRawSocket(socket), registry: p.Registry}
	timeout := p.Timeout
	if p.mayBeQueued(c) {
		timeout = cmp.Or(call.QueueTimeout, timeout)
	}
	if err = p.Registry.add(c, p); err == nil {
		err = p.run(ctx, c, timeout, func(c *Conn) error { return p.waitUntilAccepted(c, call) })
	}
	if err == nil && c.retired {
		err = wrapConnectionError(ctx, driver.NewDecodeError("the guest sent unexpected data after the handshake"))
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// waitUntilAccepted runs the handshake. Before a non-idempotent call it also
// requires a reply of any kind, which shows that c has left the backlog.
func (p *Pool) waitUntilAccepted(c *Conn, call Call) error {
	if err := p.Handshake(c); err != nil || call.Idempotent || !p.mayBeQueued(c) {
		return err
	}
	if err := p.HealthCheck(c); err != nil && driver.ClassifyError(err).Class != driver.ClassRemote {
		return err
	}
	return nil
}

func (p *Pool) popIdle() (c *Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		c = p.idle[last]
		p.idle = slices.Delete(p.idle, last, last+1)
	}
	return c
}

func (p *Pool) release(c *Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.retired || c.received > maxReceived || len(p.idle) == maxIdle {
		c.Close()
		return
	}
	c.idleSince, c.eagerAcks = time.Now(), false
	p.idle = append(p.idle, c)
	if p.expiry == nil {
		p.expiry = time.AfterFunc(idleTimeout, func() { p.closeIdleFor(idleTimeout) })
	}
}

// CloseIdle closes the connections that no call is using.
func (p *Pool) CloseIdle() { p.closeIdleFor(0) }

func (p *Pool) closeIdleFor(age time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 && time.Since(p.idle[0].idleSince) >= age {
		p.idle[0].Close()
		p.idle = slices.Delete(p.idle, 0, 1)
	}
	switch {
	case len(p.idle) > 0:
		p.expiry.Reset(idleTimeout - time.Since(p.idle[0].idleSince))
	case p.expiry != nil:
		p.expiry.Stop()
		p.expiry = nil
	}
}
