package controller

import (
	"context"
	"errors"
	"net/http"

	"github.com/rfb/rfb/internal/driver"
)

// maxConcurrentSaves is the real controller's default limit on branches and suspends.
const maxConcurrentSaves = 4

var (
	errPersist  = errors.New("rename /var/lib/forkd/state.json.tmp → /var/lib/forkd/state.json: No such file or directory (os error 2)")
	errDiskFull = errors.New("firecracker API PUT /snapshot/create returned 400: No space left on device (os error 28)")
)

// waitForWork releases c.mu for the call's Fault.WorkTime, as the real controller
// serves other requests while Firecracker works.
func (c *Controller) waitForWork(call *call) {
	if call.fault.WorkTime > 0 {
		c.mu.Unlock()
		driver.Sleep(call.Context(), call.fault.WorkTime)
		c.mu.Lock()
	}
}

// persist returns success, unless writing the state file fails. The real controller
// has already applied the change then, and reports step with status 500.
func (c *call) persist(step string, success reply) reply {
	if c.fault.FailPersist {
		return newServerError(step, errPersist)
	}
	return success
}

// acquireSaveSlot reserves tag for a branch or a suspend. The caller deletes it from c.saving.
func (c *Controller) acquireSaveSlot(tag string) (rejection reply, ok bool) {
	switch {
	case len(c.saving) >= maxConcurrentSaves:
		return newErrorReply(http.StatusServiceUnavailable, "daemon is at its branch concurrency cap (%d); retry shortly", maxConcurrentSaves), false
	case c.saving[tag]:
		return newErrorReply(http.StatusConflict, "branch for tag '%s' is already in progress; retry once it completes", tag), false
	}
	c.saving[tag] = true
	return reply{}, true
}

// pickNamespace returns the first of count consecutive free namespaces. Like the real
// controller, it overlooks those of VMs that are starting or being saved.
func (c *Controller) pickNamespace(count int) int {
	used := map[int]bool{}
	for _, sb := range c.sandboxes {
		if sb.isHeld() {
			used[sb.namespace] = true
		}
	}
	first := 1
	for next := first; next < first+count; next++ {
		if used[next] {
			first = next + 1
		}
	}
	return first
}

// Restart emulates a reboot of the host: every VM no longer exists, and running workspaces become stale.
func (c *Controller) Restart() error {
	c.mu.Lock()
	sandboxes := c.sandboxes
	c.sandboxes = map[string]*sandbox{}
	for _, ws := range c.workspaces {
		if ws.Status == "running" {
			ws.Status, ws.SandboxID = "stale", ""
		}
	}
	c.mu.Unlock()
	var errs []error
	for _, sb := range sandboxes {
		errs = append(errs, sb.guest.Close())
	}
	return errors.Join(errs...)
}

// setPaused makes WaitWhilePaused block, or releases it.
func (g *Guest) setPaused(paused bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.resume != nil {
		g.resume()
	}
	g.paused, g.resume = nil, nil
	if paused {
		g.paused, g.resume = context.WithCancel(g.Context())
	}
}

// WaitWhilePaused returns when the VM is running or has been terminated.
func (g *Guest) WaitWhilePaused() {
	for g.IsRunning() {
		g.mu.Lock()
		paused := g.paused
		g.mu.Unlock()
		if paused == nil {
			return
		}
		<-paused.Done()
	}
}
