package forkd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

const (
	pollInterval      = 100 * time.Millisecond
	slowDeleteTimeout = 2 * time.Minute
)

// A Snapshot is the controller's record of one saved VM.
type Snapshot struct {
	Tag               string          `json:"tag"`
	Dir               string          `json:"dir"`
	Status            string          `json:"status"`   // absent before 0.5.0, and from /info
	Bootable          *bool           `json:"bootable"` // absent from every release
	CreatedAtUnix     int64           `json:"created_at_unix"`
	BranchedFrom      string          `json:"branched_from"`
	PauseMillis       int64           `json:"pause_ms"`
	DiffMillis        int64           `json:"diff_ms"`
	DiffPhysicalBytes int64           `json:"diff_physical_bytes"`
	DiffLogicalBytes  int64           `json:"diff_logical_bytes"`
	Warning           string          `json:"warning"`
	Digest            string          `json:"digest"`
	Provenance        json.RawMessage `json:"provenance"`
}

// getState returns the status in lower case, with the controller's own default.
func (s Snapshot) getState() string { return cmp.Or(strings.ToLower(s.Status), "ready") }

// isReady reports whether sandboxes can be created from s.
func (s Snapshot) isReady() bool {
	return s.getState() == "ready" && (s.Bootable == nil || *s.Bootable)
}

func (s Snapshot) isPending() bool { return s.getState() != "ready" && s.getState() != "failed" }

// ListSnapshots lists each tag once. The controller lists a branch that is still
// being written twice, the first time as ready, so the least ready entry is used.
func (c *Client) ListSnapshots(ctx context.Context) ([]Snapshot, error) {
	var entries []Snapshot
	if err := c.getCollection(ctx, "snapshots", &entries); err != nil {
		return nil, err
	}
	if entries == nil {
		return nil, driver.MarkNotRun(driver.NewDecodeError("the reply is not a list of snapshots"))
	}
	snapshots, indexByTag := entries[:0], map[string]int{}
	for _, entry := range entries {
		if i, listed := indexByTag[entry.Tag]; !listed {
			indexByTag[entry.Tag], snapshots = len(snapshots), append(snapshots, entry)
		} else if entry.isPending() || snapshots[i].isReady() {
			snapshots[i] = entry
		}
	}
	return snapshots, nil
}

// GetSnapshot looks up one tag.
func (c *Client) GetSnapshot(ctx context.Context, tag string) (Snapshot, error) {
	detail, err := c.getSnapshotDetail(ctx, tag, "info")
	if errors.Is(err, driver.ErrNotFound) {
		detail, err = c.getSnapshotDetail(ctx, tag)
	}
	if err == nil && detail.Status != "" || err != nil && !errors.Is(err, driver.ErrNotFound) {
		return detail, err
	}
	// Only the list shows that a snapshot is still being written, and before 0.5.0 that it exists.
	entry, listErr := c.findSnapshot(ctx, tag)
	if errors.Is(listErr, driver.ErrNotFound) || rest.GetStatus(listErr) == http.StatusNotFound {
		return detail, err
	}
	return entry, listErr
}

func (c *Client) getSnapshotDetail(ctx context.Context, tag string, suffix ...string) (snapshot Snapshot, err error) {
	err = c.call(ctx, newGetRequest(append([]string{"snapshots", tag}, suffix...)...), &snapshot)
	switch status := rest.GetStatus(err); {
	case status == http.StatusNotFound || status == http.StatusMethodNotAllowed:
		return snapshot, errNoSnapshot
	case err == nil && snapshot.Tag == "":
		return snapshot, driver.MarkNotRun(driver.NewDecodeError("the reply is not a snapshot"))
	}
	return snapshot, err
}

var errNoSnapshot = driver.MarkNotRun(driver.NewRemoteError(driver.ErrNotFound, "the controller has no such snapshot"))

func (c *Client) findSnapshot(ctx context.Context, tag string) (Snapshot, error) {
	snapshots, err := c.ListSnapshots(ctx)
	for _, snapshot := range snapshots {
		if snapshot.Tag == tag {
			return snapshot, nil
		}
	}
	return Snapshot{}, cmp.Or(err, errNoSnapshot)
}

// WaitSnapshot polls until tag is ready or has failed, or ctx ends.
func (c *Client) WaitSnapshot(ctx context.Context, tag string) (Snapshot, error) {
	for state := "unknown"; ; driver.Sleep(ctx, pollInterval) {
		snapshot, err := c.findSnapshot(ctx, tag)
		if errors.Is(err, driver.ErrNotFound) { // releases do not list what the forkd CLI built
			snapshot, err = c.getSnapshotDetail(ctx, tag, "info")
		}
		switch {
		case errors.Is(err, driver.ErrNotFound):
			state = "absent"
		case err != nil && ctx.Err() != nil:
			return Snapshot{}, driver.MarkNotRun(fmt.Errorf("the snapshot was last seen %s: %w", state, ctx.Err()))
		case err != nil || snapshot.isReady():
			return snapshot, err
		case snapshot.isPending():
			state = fmt.Sprintf("%.40q", snapshot.getState())
		case c.mayBeInProgress(ctx, snapshot):
			state = fmt.Sprintf("unfinished (%s)", snapshot.Warning)
		default:
			return Snapshot{}, snapshot.newFailureError()
		}
	}
}

// mayBeInProgress distinguishes a build or branch that has only its directory so far, which the
// controller lists as failed, from a snapshot that it has recorded.
func (c *Client) mayBeInProgress(ctx context.Context, listed Snapshot) bool {
	if !strings.HasPrefix(listed.Warning, "snapshot is not bootable: missing vmstate") {
		return false
	}
	detail, err := c.getSnapshotDetail(ctx, listed.Tag, "info")
	// A record that is newer than the list means that it has just been finished.
	return err != nil || detail.CreatedAtUnix == 0 || c.isSnapshotReady(ctx, listed.Tag)
}

func (c *Client) isSnapshotReady(ctx context.Context, tag string) bool {
	snapshot, err := c.findSnapshot(ctx, tag)
	return err == nil && snapshot.isReady()
}

func (s Snapshot) newFailureError() error {
	return driver.MarkNotRun(driver.NewRemoteError(nil, "the snapshot has failed or cannot boot: %s", cmp.Or(s.Warning, "the controller gives no reason")))
}

// waitUntilWritten waits while tag is a NoWait branch that is still being written. To save
// a request, it checks only this client's such branches and other clients' generated tags.
func (c *Client) waitUntilWritten(ctx context.Context, tag string) error {
	isIncomplete, isKnown := c.incomplete.Load(tag)
	if isIncomplete == false || !isKnown && !strings.HasPrefix(tag, branchTagPrefix) {
		return nil
	}
	for ; ; driver.Sleep(ctx, pollInterval) {
		switch snapshot, err := c.findSnapshot(ctx, tag); {
		case errors.Is(err, driver.ErrNotFound) || err == nil && snapshot.isReady():
			c.incomplete.Store(tag, false)
			return nil
		case err != nil:
			return err
		case !snapshot.isPending():
			return snapshot.newFailureError()
		}
	}
}

// A SnapshotRequest boots a kernel and saves the VM. Paths are on the controller's host.
type SnapshotRequest struct {
	Tag          string `json:"tag"`
	Kernel       string `json:"kernel"`
	Rootfs       string `json:"rootfs"`
	RW           bool   `json:"rw"`
	Tap          string `json:"tap,omitempty"`
	BootWaitSecs int64  `json:"boot_wait_secs,omitempty"`
}

// CreateSnapshot builds a snapshot.
func (c *Client) CreateSnapshot(ctx context.Context, req SnapshotRequest) (Snapshot, error) {
	return c.background.Detach(ctx, func(detached context.Context) (Snapshot, error) {
		return c.saveSnapshot(ctx, detached, req.Tag, newPostRequest(req, "snapshots"))
	}, c.rollBackSnapshot)
}

// saveSnapshot sends a request that creates the snapshot tag.
func (c *Client) saveSnapshot(ctx, detached context.Context, tag string, req rest.Request) (snapshot Snapshot, err error) {
	err = c.callWhenAvailable(ctx, detached, req, &snapshot)
	if isPersistError(err) {
		if saved, lookupErr := c.GetSnapshot(detached, tag); lookupErr == nil && saved.isReady() {
			snapshot, err = saved, nil
		}
	}
	if err == nil && snapshot.Tag == "" {
		err = driver.NewDecodeError("the reply is not a snapshot")
	}
	if err == nil {
		c.incomplete.Store(snapshot.Tag, snapshot.isPending())
	}
	return snapshot, err
}

// DeleteSnapshot deletes tag, and succeeds if it was absent. dependents is
// "cascade", "force" or empty. It works whether or not ctx has ended.
func (c *Client) DeleteSnapshot(ctx context.Context, tag, dependents string) error {
	// The controller lists a branch again when its writer finishes, deleted or not.
	waitCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), slowDeleteTimeout)
	defer cancel()
	c.waitUntilWritten(waitCtx, tag) // delete it even if the write has failed
	req := newDeleteRequest("snapshots", tag)
	req.NoTimeout = true
	if dependents != "" {
		req.Path += "?" + dependents + "=true"
	}
	err := c.sendDelete(ctx, req)
	if err == nil {
		c.incomplete.Delete(tag)
	}
	return err
}

// discardSnapshot deletes a snapshot that no caller holds, and names it if that fails.
func (c *Client) discardSnapshot(ctx context.Context, tag string) error {
	if err := c.DeleteSnapshot(ctx, tag, ""); err != nil {
		return driver.NewLeakError(err, "snapshot "+tag+" still exists")
	}
	return nil
}

func (c *Client) rollBackSnapshot(ctx context.Context, snapshot Snapshot) error {
	return c.discardSnapshot(ctx, snapshot.Tag)
}

// rollBackUnconfirmedSnapshot deletes the snapshot of a branch whose reply was lost. It first waits until
// the controller has recorded it, because deleting it during the write would leave the source paused.
func (c *Client) rollBackUnconfirmedSnapshot(ctx context.Context, tag string) error {
	driver.Poll(ctx, slowDeleteTimeout, func() (done bool, err error) {
		c.ListSnapshots(ctx) // records a live branch that has finished
		detail, err := c.getSnapshotDetail(ctx, tag, "info")
		return detail.CreatedAtUnix != 0, err
	})
	return c.discardSnapshot(ctx, tag)
}
