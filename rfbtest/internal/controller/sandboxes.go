package controller

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"
)

type sandbox struct {
	ID             string  `json:"id"`
	SnapshotTag    string  `json:"snapshot_tag"`
	Netns          *string `json:"netns"`
	GuestAddr      string  `json:"guest_addr"`
	CreatedAt      int64   `json:"created_at_unix"`
	PID            *int    `json:"pid"` // always null: there is no VM process
	MemoryLimitMiB *uint64 `json:"memory_limit_mib"`
	HasBranched    bool    `json:"has_branched"`
	LastBranchPath *string `json:"last_branch_memory_path"`
	BranchCount    int     `json:"branch_count"`

	guest      *Guest
	options    spawnOptions
	lastBranch string // a tag
	namespace  int    // 0 is the shared tap
	dead       bool   // killed, yet still listed
	saving     bool
}

// isHeld reports whether the real controller has the VM in its table of live VMs. sb may be nil.
func (sb *sandbox) isHeld() bool { return sb != nil && !sb.dead && !sb.saving }

type spawnOptions struct {
	perChildNetns, liveFork bool
	memoryLimitMiB          *uint64
}

var errTapBusy = errors.New("open tap device forkd-tap0: Resource busy (os error 16)")

// spawnSandboxes starts n sandboxes from snap, or none.
func (c *Controller) spawnSandboxes(call *call, snap *snapshot, n int, options spawnOptions) ([]*sandbox, error) {
	firstNamespace := c.pickNamespace(n)
	if c.waitForWork(call); c.closed {
		return nil, net.ErrClosed
	}
	var created []*sandbox
	var err error
	for len(created) < n && err == nil {
		var sb *sandbox
		if sb, err = c.spawnSandbox(snap, options, firstNamespace+len(created)); err == nil {
			created = append(created, sb)
			err = call.Context().Err() // cancellation kills the new VMs before they are listed
		}
	}
	if err != nil {
		for _, sb := range created {
			c.removeSandbox(call, sb.ID)
		}
		return nil, err
	}
	return created, nil
}

func (c *Controller) spawnSandbox(snap *snapshot, options spawnOptions, namespace int) (*sandbox, error) {
	if c.config.SharedTap && !options.perChildNetns && c.isTapInUse() {
		return nil, errTapBusy
	}
	now := time.Now().Unix()
	c.serial++
	id := fmt.Sprintf("sb-%x-%04x", now, c.serial)
	guest, err := c.config.Boot(id, snap.Dir)
	if err != nil {
		return nil, err
	}
	sb := &sandbox{
		ID: id, SnapshotTag: snap.Tag, GuestAddr: guest.Addr, CreatedAt: now,
		MemoryLimitMiB: options.memoryLimitMiB, guest: guest, options: options,
	}
	netns := guest.Netns
	if options.perChildNetns {
		sb.namespace, netns = namespace, fmt.Sprint("rfbtest-child-", namespace)
	}
	if guest.Netns != "" {
		sb.Netns = &netns
	}
	c.sandboxes[id] = sb
	return sb, nil
}

func (c *Controller) isTapInUse() bool {
	for _, sb := range c.sandboxes {
		if !sb.dead && !sb.options.perChildNetns {
			return true
		}
	}
	return false
}

// kill terminates a sandbox and leaves it listed.
func (sb *sandbox) kill(call *call) {
	sb.dead = true
	call.guestsToClose = append(call.guestsToClose, sb.guest)
}

func (c *Controller) removeSandbox(call *call, id string) (found bool) {
	sb, found := c.sandboxes[id]
	if found {
		sb.kill(call)
		delete(c.sandboxes, id)
	}
	return found
}

func (c *Controller) createSandboxes(call *call) reply {
	var tag string
	var options spawnOptions
	n := uint64(1)
	fields := object{
		"snapshot_tag": &tag, "n": &n, "per_child_netns": &options.perChildNetns, "memory_limit_mib": &options.memoryLimitMiB,
		"prewarm": new(bool), "live_fork": &options.liveFork, "hugepages": new(bool),
	}
	if rejection, ok := call.decodeBody(fields, "snapshot_tag"); !ok {
		return rejection
	}
	snap := c.snapshots[tag]
	switch {
	case n == 0:
		return newBadRequest("n must be ≥ 1")
	case n > 1000:
		return newBadRequest("n must be ≤ 1000 (sanity cap)")
	case !isTag(tag):
		return newBadRequest(describeTagRule("snapshot_tag"))
	case snap == nil:
		return newNotFound("snapshot", tag)
	case options.liveFork && snap.parent != "":
		return newBadRequest("live_fork=true on a chained snapshot is not yet supported (v0.5 carve-out); spawn with live_fork=false or use a base snapshot")
	}
	if chain, err := c.listAncestors(snap); err != nil {
		chain = append(chain, tag)
		return newServerError(fmt.Sprintf("resolve chain for `%s`: resolve chain link `%s` (parent of `%s`)", tag, chain[0], chain[1]), err)
	}
	created, err := c.spawnSandboxes(call, snap, int(n), options)
	if err != nil {
		return newServerError("restore_many", err)
	}
	return newJSONReply(http.StatusCreated, created)
}

func (c *Controller) listSandboxes(*call) reply {
	return newJSONReply(http.StatusOK, sortValuesByKey(c.sandboxes))
}

func (c *Controller) getSandbox(call *call) reply {
	if sb := c.sandboxes[call.name]; sb != nil {
		return newJSONReply(http.StatusOK, sb)
	}
	return newNotFound("sandbox", call.name)
}

func (c *Controller) deleteSandbox(call *call) reply {
	if !c.removeSandbox(call, call.name) {
		return newNotFound("sandbox", call.name)
	}
	return call.persist("registry remove", reply{status: http.StatusNoContent})
}
