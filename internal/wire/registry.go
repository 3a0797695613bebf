package wire

import (
	"io"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// A Registry tracks every open connection of a client, so that they can be
// closed without the client retaining sandbox handles.
type Registry struct {
	mu     sync.Mutex
	open   map[*Conn]*Pool
	others map[io.Closer]string // to its sandbox
	closed bool
}

func (r *Registry) add(c *Conn, pool *Pool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return driver.ErrClosed
	}
	if r.open == nil {
		r.open = map[*Conn]*Pool{}
	}
	r.open[c] = pool
	return nil
}

func (r *Registry) remove(c *Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.open, c)
}

// Track adds a connection that belongs to no Pool, until Untrack. Its Close must not call the Registry.
func (r *Registry) Track(conn io.Closer, sandbox string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return driver.ErrClosed
	}
	if r.others == nil {
		r.others = map[io.Closer]string{}
	}
	r.others[conn] = sandbox
	return nil
}

// Untrack reverses Track.
func (r *Registry) Untrack(conn io.Closer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.others, conn)
}

// CloseSandbox closes the connections to one sandbox, idle or busy.
func (r *Registry) CloseSandbox(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for conn, sandbox := range r.others {
		if sandbox == id {
			conn.Close()
		}
	}
	for c, pool := range r.open {
		if pool.Sandbox == id {
			c.socket.Close()
			delete(r.open, c)
		}
	}
}

// evictIdle closes the idle connections of every handle to a sandbox, every
// evictionInterval until stop is called. They may occupy the slots that a new
// connection is waiting for.
func (r *Registry) evictIdle(id string) (stop func()) {
	const evictionInterval = 100 * time.Millisecond
	done := make(chan struct{})
	timer := time.AfterFunc(evictionInterval, func() {
		for stopped := false; !stopped; stopped = driver.WaitForClose(done, evictionInterval) {
			for pool := range r.findPools(id) {
				pool.CloseIdle()
			}
		}
	})
	return func() {
		timer.Stop()
		close(done)
	}
}

// countAccepted returns the number of open connections on which a sandbox has replied.
func (r *Registry) countAccepted(id string) (count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for c, pool := range r.open {
		if pool.Sandbox == id && c.accepted.Load() {
			count++
		}
	}
	return count
}

func (r *Registry) findPools(id string) map[*Pool]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	pools := map[*Pool]bool{}
	for _, pool := range r.open {
		if pool.Sandbox == id {
			pools[pool] = true
		}
	}
	return pools
}

// Close closes every connection and rejects new ones.
func (r *Registry) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for c := range r.open {
		c.socket.Close()
	}
	for conn := range r.others {
		conn.Close()
	}
	r.open, r.others, r.closed = nil, nil, true
}
