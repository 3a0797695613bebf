// Package vm is the process runner of every fake. It emulates a microVM with a
// directory, and the processes and connections that terminate with it. It isolates nothing.
package vm

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
)

// markerName names the variable by which a machine finds its detached processes.
const markerName = "RFBTEST_SANDBOX"

// Config is what the machines of one server share.
type Config struct {
	Path    string                              // the commands' PATH
	Handler func(context.Context, *Command) int // if set, no process runs
}

// A Machine is one sandbox. Its methods are safe for concurrent use.
type Machine struct {
	ID  string
	Dir string // contains home, tmp and the files of the image

	config  Config
	spawned atomic.Bool // a process may have started since the last Stop
	tasks   sync.WaitGroup

	stopping sync.Mutex // serializes Stop, Resume and Close
	closed   bool

	mu     sync.Mutex // orders tasks.Add before Stop's wait
	ctx    context.Context
	cancel context.CancelFunc
}

// NewMachine creates a running machine in dir, with a copy of the directory image unless that is "".
func NewMachine(id, dir, image string, config Config) (*Machine, error) {
	if image != "" {
		if err := CopyTree(dir, image); err != nil {
			return nil, err
		}
	}
	m := &Machine{ID: id, Dir: dir, config: config}
	if err := errors.Join(os.MkdirAll(m.GetHomeDir(), 0o755), os.MkdirAll(m.GetTempDir(), 0o755)); err != nil {
		return nil, err
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	return m, nil
}

// GetHomeDir returns the commands' $HOME.
func (m *Machine) GetHomeDir() string { return filepath.Join(m.Dir, "home") }

// GetTempDir returns the commands' $TMPDIR.
func (m *Machine) GetTempDir() string { return filepath.Join(m.Dir, "tmp") }

// Context is cancelled when the machine next stops, before any of its processes is killed.
func (m *Machine) Context() context.Context {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ctx
}

// IsRunning reports whether the machine can start processes.
func (m *Machine) IsRunning() bool { return m.Context().Err() == nil }

// HasHandler reports whether Config.Handler emulates the machine's commands.
func (m *Machine) HasHandler() bool { return m.config.Handler != nil }

// GetEnv returns the commands' initial environment. Of the host's variables it has only PATH.
func (m *Machine) GetEnv() []string {
	return []string{"PATH=" + m.config.Path, "HOME=" + m.GetHomeDir(), "TMPDIR=" + m.GetTempDir(), m.getMarker()}
}

func (m *Machine) getMarker() string { return markerName + "=" + m.Dir }

// beginTask registers a task that Stop waits for. It reports false if the machine is stopped.
func (m *Machine) beginTask() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		return false
	}
	m.tasks.Add(1)
	return true
}

// ServeConn runs serve on conn in the background. It closes conn when serve returns or the machine stops.
func (m *Machine) ServeConn(conn net.Conn, serve func(net.Conn)) {
	if !m.beginTask() {
		conn.Close()
		return
	}
	go func() {
		defer m.tasks.Done()
		defer conn.Close()
		defer context.AfterFunc(m.Context(), func() { conn.Close() })()
		serve(conn)
	}()
}

// ServeListener serves each connection to l, and closes l when the machine stops.
func (m *Machine) ServeListener(l net.Listener, serve func(net.Conn)) {
	m.tasks.Go(func() {
		<-m.Context().Done()
		l.Close()
	})
	m.tasks.Go(func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				l.Close() // otherwise clients would block in the backlog
				return
			}
			m.ServeConn(conn, serve)
		}
	})
}

// Stop closes the machine's connections, kills its processes and preserves its files.
func (m *Machine) Stop() {
	m.stopping.Lock()
	defer m.stopping.Unlock()
	m.mu.Lock()
	m.cancel()
	m.mu.Unlock()
	m.tasks.Wait()
	if m.spawned.Swap(false) {
		killMarked(m.getMarker())
	}
}

// Resume lets a stopped machine start processes again, unless it is closed.
func (m *Machine) Resume() {
	m.stopping.Lock()
	defer m.stopping.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil && !m.closed {
		m.ctx, m.cancel = context.WithCancel(context.Background())
	}
}

// Close stops the machine permanently and removes its files.
func (m *Machine) Close() error {
	m.stopping.Lock()
	m.closed = true
	m.stopping.Unlock()
	m.Stop()
	return RemoveTree(m.Dir)
}
