package controller

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/fake/vm"
)

// guestMemory is the size that the real controller gives a guest.
const guestMemory = 512 << 20

type snapshot struct {
	Tag          string `json:"tag"`
	Dir          string `json:"dir"`
	CreatedAt    int64  `json:"created_at_unix"`
	BranchedFrom string `json:"branched_from,omitempty"`
	PauseMS      int64  `json:"pause_ms,omitempty"`
	DiffMS       int64  `json:"diff_ms,omitempty"`
	DiffPhysical int64  `json:"diff_physical_bytes,omitempty"`
	DiffLogical  int64  `json:"diff_logical_bytes,omitempty"`
	Status       string `json:"status"`
	Bootable     *bool  `json:"bootable,omitempty"`

	parent     string
	onDiskOnly bool // not in the controller's registry, as when the forkd CLI built it
}

// saveSnapshot creates the snapshot tag from the files in dir, replacing any of that name.
func (c *Controller) saveSnapshot(tag, dir, branchedFrom string) (*snapshot, error) {
	start := time.Now()
	c.removeSnapshot(tag)
	c.serial++ // tags that differ only in case need directories that differ on every system
	snap := &snapshot{
		Tag:          tag,
		Dir:          filepath.Join(c.config.Dir, fmt.Sprint(tag, ".", c.serial)),
		CreatedAt:    time.Now().Unix(),
		BranchedFrom: branchedFrom,
	}
	if err := vm.CopyTree(snap.Dir, dir); err != nil {
		vm.RemoveTree(snap.Dir)
		return nil, err
	}
	if branchedFrom != "" {
		snap.PauseMS = max(time.Since(start).Milliseconds(), 1)
	}
	c.setStatus(snap, "ready")
	c.snapshots[tag] = snap
	return snap, nil
}

func (c *Controller) setStatus(snap *snapshot, status string) {
	snap.Status = status
	if !c.config.Released {
		bootable := status == "ready"
		snap.Bootable = &bootable
	}
}

func (c *Controller) removeSnapshot(tag string) {
	if snap := c.snapshots[tag]; snap != nil {
		delete(c.snapshots, tag)
		vm.RemoveTree(snap.Dir)
	}
}

// listSnapshots shows a branch as writing once; as on the real controller, only listing ends that.
func (c *Controller) listSnapshots(*call) reply {
	list, writing := []snapshot{}, []snapshot{}
	for _, snap := range sortValuesByKey(c.snapshots) {
		unregistered := snap.onDiskOnly
		if snap.Status == "writing" {
			writing, unregistered = append(writing, *snap), true
			c.setStatus(snap, "ready")
		}
		if !unregistered || !c.config.Released {
			list = append(list, *snap)
		}
	}
	return newJSONReply(http.StatusOK, append(list, writing...))
}

func (c *Controller) createSnapshot(call *call) reply {
	var tag, kernel, rootfs string
	var bootWait uint64
	fields := object{"tag": &tag, "kernel": &kernel, "rootfs": &rootfs, "rw": new(bool), "tap": new(*string), "boot_wait_secs": &bootWait}
	if rejection, ok := call.decodeBody(fields, "tag", "kernel", "rootfs"); !ok {
		return rejection
	}
	switch {
	case !isTag(tag):
		return newBadRequest(describeTagRule("tag"))
	case !fileExists(kernel):
		return newBadRequest("kernel not found: " + kernel)
	case !fileExists(rootfs):
		return newBadRequest("rootfs not found: " + rootfs)
	case bootWait > 60:
		return newBadRequest("boot_wait_secs must be ≤ 60")
	case c.snapshots[tag] != nil:
		return newAlreadyExists(http.StatusBadRequest, "snapshot", tag)
	}
	snap, err := c.saveSnapshot(tag, c.config.Image, "")
	if err != nil {
		return newServerError("snapshot", err)
	}
	return call.persist("persist snapshot", newJSONReply(http.StatusCreated, snap))
}

// compactSnapshot copies a snapshot to a new tag that has no parent.
func (c *Controller) compactSnapshot(call *call) reply {
	var target string
	if rejection, ok := call.decodeBody(object{"to": &target}, "to"); !ok {
		return rejection
	}
	source := c.snapshots[call.name]
	switch {
	case !isTag(target):
		return newBadRequest(describeTagRule("to tag"))
	case c.snapshots[target] != nil:
		return newErrorReply(http.StatusConflict, "compact target `%s` already exists at %s", target, c.snapshots[target].Dir)
	case source == nil:
		return newErrorReply(http.StatusInternalServerError, "resolve chain for `%s`: snapshot not found", call.name)
	}
	snap, err := c.saveSnapshot(target, source.Dir, "compact:"+source.Tag)
	if err != nil {
		return newServerError("assemble chain", err)
	}
	return call.persist("register compacted snapshot", newJSONReply(http.StatusOK, snap))
}

func fileExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func newAlreadyExists(status int, kind, name string) reply {
	return newErrorReply(status, "%s %s already exists; DELETE first", kind, name)
}

func (c *Controller) deleteSnapshot(call *call) reply {
	tag, query := call.name, call.URL.Query()
	for _, value := range append(query["cascade"], query["force"]...) {
		if value != "true" && value != "false" {
			return newTextReply(http.StatusBadRequest, "Failed to deserialize query string: provided string was not `true` or `false`")
		}
	}
	cascade, force := query.Get("cascade") == "true", query.Get("force") == "true"
	children := c.listDependents(tag)
	switch {
	case !isTag(tag):
		return newBadRequest(describeTagRule("tag"))
	case cascade && force:
		return newBadRequest("force and cascade are mutually exclusive — force orphans children, cascade deletes them; pick one")
	case len(children) > 0 && !cascade && !force:
		return newErrorReply(http.StatusConflict, "snapshot `%s` is the parent of %d chained snapshot(s): [%s]; "+
			"rerun with `?cascade=true` to delete the whole subtree, or `?force=true` to orphan the children (they will fail to restore)",
			tag, len(children), strings.Join(children, ", "))
	case c.snapshots[tag] == nil:
		return newNotFound("snapshot", tag)
	case call.fault.FailPersist && !c.snapshots[tag].onDiskOnly:
		c.snapshots[tag].onDiskOnly = true // the real controller returns before it removes the files
		return newServerError("registry remove", errPersist)
	}
	for pending := []string{tag}; len(pending) > 0; pending = pending[1:] {
		c.removeSnapshot(pending[0])
		if cascade {
			pending = append(pending, c.listDependents(pending[0])...)
		}
	}
	return reply{status: http.StatusNoContent}
}

func (c *Controller) listDependents(parent string) []string {
	tags := []string{}
	for _, tag := range slices.Sorted(maps.Keys(c.snapshots)) {
		if c.snapshots[tag].parent == parent {
			tags = append(tags, tag)
		}
	}
	return tags
}

// listAncestors returns the chain above snap, root first. With an error, it begins at the missing ancestor.
func (c *Controller) listAncestors(snap *snapshot) ([]string, error) {
	chain := []string{}
	for tag := snap.parent; tag != ""; tag = c.snapshots[tag].parent {
		chain = slices.Insert(chain, 0, tag)
		if c.snapshots[tag] == nil {
			return chain, fmt.Errorf("snapshot tag `%s` not found in registry or under %s", tag, c.config.Dir)
		}
		if slices.Contains(chain[1:], tag) {
			return chain, fmt.Errorf("chain cycle detected at `%s`", tag)
		}
	}
	return chain, nil
}

func (c *Controller) getSnapshotInfo(call *call) reply {
	snap := c.snapshots[call.name]
	if !isTag(call.name) {
		return newBadRequest(describeTagRule("tag"))
	}
	if snap == nil {
		return newNotFound("snapshot", call.name)
	}
	ancestors, err := c.listAncestors(snap)
	if err != nil {
		return newServerError("compute ancestors for `"+snap.Tag+"`", err)
	}
	info := object{
		"tag": snap.Tag, "dir": snap.Dir,
		"memory_logical_bytes": guestMemory, "memory_physical_bytes": guestMemory, "vmstate_bytes": 32 << 10,
		"chain_depth": len(ancestors), "ancestors": ancestors, "dependents": c.listDependents(snap.Tag),
	}
	if !snap.onDiskOnly {
		info["created_at_unix"] = snap.CreatedAt
	}
	if snap.parent != "" {
		info["parent_tag"] = snap.parent
		info["parent_content_hash"] = fmt.Sprintf("%x", sha256.Sum256([]byte(snap.parent))) // there is no memory to hash
	}
	return newJSONReply(http.StatusOK, info)
}
