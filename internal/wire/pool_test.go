package wire

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// An echoPeer echoes each byte, but closes the connection on an 'x'.
type echoPeer struct {
	Pool
	dials, open, healthChecks atomic.Int32
}

func newEchoPeer(t *testing.T) *echoPeer {
	p := new(echoPeer)
	p.Pool = Pool{
		Dial: p.dial, Timeout: time.Minute, Registry: new(Registry),
		Handshake: func(*Conn) error { return nil },
		HealthCheck: func(c *Conn) error {
			p.healthChecks.Add(1)
			return sendByte('p')(c)
		},
	}
	t.Cleanup(p.Registry.Close)
	return p
}

func (p *echoPeer) dial(context.Context) (net.Conn, error) {
	client, server := net.Pipe()
	p.dials.Add(1)
	p.open.Add(1)
	go func() {
		defer p.open.Add(-1)
		defer server.Close()
		for b := []byte{0}; ; server.Write(b) {
			if _, err := server.Read(b); err != nil || b[0] == 'x' {
				return
			}
		}
	}()
	return client, nil
}

func sendByte(b byte) func(*Conn) error {
	return func(c *Conn) error {
		if err := c.Send([]byte{b}); err != nil {
			return err
		}
		_, err := c.In.Take(1)
		return err
	}
}

func (p *echoPeer) assertCounts(t *testing.T, when string, dials, open, healthChecks int32) {
	t.Helper()
	synctest.Wait()
	if got := [3]int32{p.dials.Load(), p.open.Load(), p.healthChecks.Load()}; got != [3]int32{dials, open, healthChecks} {
		t.Errorf("%s: dial, open and health check counts: got %v, expected %v", when, got, [3]int32{dials, open, healthChecks})
	}
}

func TestPoolReusesChecksAndExpiresConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newEchoPeer(t)
		for range 5 {
			p.Do(t.Context(), Call{}, sendByte('a'))
		}
		p.assertCounts(t, "sequential calls", 1, 1, 0)
		time.Sleep(2 * healthCheckAfter)
		p.Do(t.Context(), Call{}, sendByte('a'))
		p.assertCounts(t, "after a pause", 1, 1, 1)

		var calls sync.WaitGroup
		for range 20 {
			calls.Go(func() {
				p.Do(t.Context(), Call{}, func(*Conn) error { return driver.Sleep(t.Context(), time.Millisecond) })
			})
		}
		calls.Wait()
		p.assertCounts(t, "after 20 concurrent calls", 20, maxIdle, 1)
		time.Sleep(idleTimeout + time.Second)
		p.assertCounts(t, "after idleTimeout", 20, 0, 1)
	})
}

func TestPoolResendsOnlyIdempotentCalls(t *testing.T) {
	for idempotent, expectedDials := range map[bool]int32{false: 1, true: 2} {
		synctest.Test(t, func(t *testing.T) {
			p := newEchoPeer(t)
			p.Do(t.Context(), Call{}, sendByte('a'))
			err := p.Do(t.Context(), Call{Idempotent: idempotent}, sendByte('x'))
			if !errors.Is(err, io.ErrUnexpectedEOF) || driver.ClassifyError(err).NotRun != idempotent {
				t.Errorf("idempotent %t: got %+v", idempotent, driver.ClassifyError(err))
			}
			p.assertCounts(t, "after the peer closed the connection", expectedDials, 0, 0)
		})
	}
}
