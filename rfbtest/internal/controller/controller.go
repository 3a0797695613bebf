// Package controller emulates forkd's controller, including its bugs.
package controller

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"

	"github.com/rfb/rfb/internal/fake/vm"
	"github.com/rfb/rfb/rfbtest/internal/fault"
)

// Config describes a controller.
type Config struct {
	Token     string
	Dir       string   // where snapshots are kept
	Image     string   // the directory that a newly built snapshot is a copy of
	Tags      []string // initial snapshots
	Released  bool     // emulate v0.5.3, not the main branch
	SharedTap bool
	Hook      fault.Hook
	// Boot starts a sandbox from a snapshot's directory.
	Boot func(id, image string) (*Guest, error)
}

// A GetGuest is a started sandbox.
type Guest struct {
	*vm.Machine
	Addr         string
	Netns        string         // empty if clients may dial Addr
	ServeProxied func(net.Conn) // serves NDJSON to the controller

	mu     sync.Mutex
	paused context.Context // nil unless the VM is paused
	resume context.CancelFunc
}

// A Controller is an http.Handler.
type Controller struct {
	config Config

	mu         sync.Mutex // held while a route runs, except while it waits for a guest or for Fault.WorkTime
	sandboxes  map[string]*sandbox
	snapshots  map[string]*snapshot
	workspaces map[string]*workspace
	saving     map[string]bool // the tags of the branches and suspends in progress
	serial     int
	closed     bool
	requests   sync.WaitGroup
}

// New returns a controller with the snapshots in config.Tags.
func New(config Config) (*Controller, error) {
	c := &Controller{
		config:     config,
		sandboxes:  map[string]*sandbox{},
		snapshots:  map[string]*snapshot{},
		workspaces: map[string]*workspace{},
		saving:     map[string]bool{},
	}
	for _, tag := range config.Tags {
		if !isTag(tag) {
			return nil, errors.New("snapshot \"" + tag + "\": " + describeTagRule("tag"))
		}
		snap, err := c.saveSnapshot(tag, config.Image, "")
		if err != nil {
			return nil, err
		}
		snap.onDiskOnly = true
	}
	return c, nil
}

// ListSandboxIDs returns the ids of the listed sandboxes, sorted.
func (c *Controller) ListSandboxIDs() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.sandboxes))
}

// GetGuest returns a listed sandbox, or nil.
func (c *Controller) GetGuest(id string) *Guest {
	c.mu.Lock()
	defer c.mu.Unlock()
	if sb := c.sandboxes[id]; sb != nil {
		return sb.guest
	}
	return nil
}

// Close terminates every sandbox and waits for the requests in progress.
func (c *Controller) Close() error {
	c.mu.Lock()
	c.closed = true
	sandboxes := sortValuesByKey(c.sandboxes)
	c.sandboxes = map[string]*sandbox{}
	c.mu.Unlock()
	errs := make([]error, len(sandboxes))
	for i, sb := range sandboxes {
		c.requests.Go(func() { errs[i] = sb.guest.Close() })
	}
	c.requests.Wait()
	return errors.Join(errs...)
}

// beginRequest begins a request that Close waits for, unless the controller is closed.
func (c *Controller) beginRequest() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.requests.Add(1)
	}
	return !c.closed
}

// sortValuesByKey is never nil, so that an empty list is [] in JSON.
func sortValuesByKey[V any](m map[string]V) []V {
	values := []V{}
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}
