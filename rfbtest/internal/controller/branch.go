package controller

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"time"
)

type branchRequest struct {
	tag, mode, parent       *string
	diff, live, measureDiff bool
	wait                    bool
}

// validate converts mode to the legacy booleans, and rejects conflicting fields.
func (r *branchRequest) validate() (rejection reply, ok bool) {
	if r.mode != nil {
		if *r.mode != "full" && *r.mode != "diff" && *r.mode != "live" {
			return newTextReply(http.StatusUnprocessableEntity, "Failed to deserialize the JSON body into the target type: mode: unknown variant"), false
		}
	}
	hasBothForms := r.mode != nil && (r.diff || r.live)
	if r.mode != nil {
		r.diff, r.live = *r.mode == "diff", *r.mode == "live"
	}
	switch {
	case !isTag(*r.tag):
		return newBadRequest(describeTagRule("tag")), false
	case hasBothForms:
		return newBadRequest("set either `mode` (canonical) OR the legacy `diff` / `live` booleans, not both"), false
	case r.diff && r.live, r.measureDiff && (r.diff || r.live):
		return newBadRequest("set at most one of `measure_diff` / `diff` / `live` (or use `mode`): " +
			"measure_diff is the pure measurement hook (Full path + Diff sidecar timing); " +
			"diff is the real diff-based BRANCH path; live is the v0.4 UFFD_WP-based path"), false
	case !r.wait && !r.live:
		return newBadRequest("`wait: false` requires `live: true` (or `mode: \"live\"`)"), false
	}
	return reply{}, true
}

func (c *Controller) branchSandbox(call *call) reply {
	req := branchRequest{wait: true}
	fields := object{
		"tag": &req.tag, "mode": &req.mode, "parent_tag": &req.parent, "wait": &req.wait,
		"diff": &req.diff, "live": &req.live, "measure_diff": &req.measureDiff,
	}
	if rejection, ok := call.decodeBody(fields); !ok {
		return rejection
	}
	if req.tag == nil {
		c.serial++
		tag := fmt.Sprintf("branch-%s-%d-%04x", call.name, time.Now().Unix(), c.serial)
		req.tag = &tag
	}
	if rejection, ok := req.validate(); !ok {
		return rejection
	}
	if rejection, ok := c.acquireSaveSlot(*req.tag); !ok {
		return rejection
	}
	defer delete(c.saving, *req.tag)
	sb := c.sandboxes[call.name]
	switch {
	case c.snapshots[*req.tag] != nil:
		return newAlreadyExists(http.StatusConflict, "snapshot", *req.tag)
	case !sb.isHeld():
		return newNotFound("sandbox", call.name)
	case req.parent != nil && *req.parent != sb.SnapshotTag:
		return newErrorReply(http.StatusBadRequest, "parent_tag `%s` must equal the source sandbox's snapshot_tag `%s` — "+
			"v0.5 chain edges only record the immediate parent the source was spawned from", *req.parent, sb.SnapshotTag)
	case req.parent != nil && !req.diff:
		return newBadRequest("parent_tag requires diff mode (set `mode: \"diff\"` or legacy `diff: true`) — " +
			"Full BRANCH writes the whole memory so chaining has no semantic meaning; Live BRANCH on chained sources is carved out to v0.6")
	}
	sb.saving = true
	c.waitForWork(call)
	sb.saving = false
	snap, err := c.saveBranch(call, sb, req)
	if call.isCancelled() {
		sb.kill(call)
	}
	if err != nil {
		return newServerError("branch", err)
	}
	if req.parent != nil {
		snap.parent = *req.parent
	}
	if !req.wait {
		c.setStatus(snap, "writing")
		return newJSONReply(http.StatusAccepted, snap)
	}
	return call.persist("persist snapshot", newJSONReply(http.StatusCreated, snap))
}

func (c *Controller) saveBranch(call *call, sb *sandbox, req branchRequest) (*snapshot, error) {
	source, err := c.getStateDir(sb, req.diff)
	// The real controller records a branch that failed, too.
	path := filepath.Join(c.config.Dir, *req.tag, "memory.bin")
	sb.HasBranched, sb.LastBranchPath, sb.lastBranch = true, &path, *req.tag
	sb.BranchCount++
	if err != nil {
		return nil, err
	}
	if req.live && !sb.options.liveFork {
		return nil, errors.New("live BRANCH requires a memfd-backed sandbox (MemoryBackend::MemfdShared, Phase 5b); this one is file-backed")
	}
	sb.guest.setPaused(call.fault.FailSave && !req.live)
	if call.fault.FailSave {
		return nil, errDiskFull
	}
	snap, err := c.saveSnapshot(*req.tag, source, sb.ID)
	if err != nil {
		return nil, err
	}
	if req.diff || req.measureDiff {
		snap.DiffMS, snap.DiffPhysical, snap.DiffLogical = snap.PauseMS, 1<<20, guestMemory
	}
	return snap, nil
}

// getStateDir returns the directory that a snapshot of sb is a copy of. The real controller
// applies a diff to the previous branch or, if that was deleted, to the sandbox's own
// snapshot, and silently loses the changes in between. Here such a diff loses every change.
func (c *Controller) getStateDir(sb *sandbox, diff bool) (string, error) {
	origin := c.snapshots[sb.SnapshotTag]
	switch {
	case !diff || c.snapshots[sb.lastBranch] != nil:
		return sb.guest.Dir, nil
	case origin == nil:
		return "", errors.New("copy source memory.bin to snap_dir: No such file or directory (os error 2)")
	case sb.lastBranch != "":
		return origin.Dir, nil
	}
	return sb.guest.Dir, nil
}
