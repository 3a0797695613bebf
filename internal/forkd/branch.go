package forkd

import (
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

// branchTagPrefix starts the tag that this SDK or the controller generates for a branch.
const branchTagPrefix = "branch-"

// A branchRequest saves a running sandbox as a snapshot.
type branchRequest struct {
	Tag  string `json:"tag"`
	Mode string `json:"mode,omitempty"`
	Wait bool   `json:"wait"`

	ownsTag bool // no caller has the tag, so only this request can roll the snapshot back
}

// Branch saves a running sandbox.
func (c *Client) Branch(ctx context.Context, id string, req branchRequest) (Snapshot, error) {
	if req.Tag == "" { // the controller's tag would be unknown after a failure
		req.Tag, req.ownsTag = branchTagPrefix+newRandomName(26), true
	}
	return c.background.Detach(ctx, func(detached context.Context) (Snapshot, error) {
		return c.saveBranch(ctx, detached, id, req)
	}, c.rollBackSnapshot)
}

// saveBranch sends its requests under detached. If ctx ends, it sends no branch or rolls it back.
func (c *Client) saveBranch(ctx, detached context.Context, id string, req branchRequest) (Snapshot, error) {
	defer c.requestLocks.lockSave(id)()
	if req.Mode == "diff" {
		c.requestLocks.diffBranch.Lock()
		defer c.requestLocks.diffBranch.Unlock()
		intact, err := c.isDiffBaseIntact(ctx, id)
		if err != nil {
			return Snapshot{}, err
		}
		if !intact {
			req.Mode = "full"
		}
	}
	source, err := c.checkSocket(ctx, id)
	if err != nil {
		return Snapshot{}, err
	}
	snapshot, err := c.saveSnapshot(ctx, detached, req.Tag, newPostRequest(req, "sandboxes", id, "branch"))
	if err != nil {
		if req.ownsTag && (isReplyLost(err) || isPersistError(err)) {
			c.background.RecordError(c.rollBackUnconfirmedSnapshot(detached, req.Tag))
		}
		return Snapshot{}, c.explainBranchError(ctx, id, req, err)
	}
	if source.mayShareSocket() { // another client may have created a VM meanwhile
		_, err = c.checkSocket(detached, id)
	}
	if ctx.Err() != nil {
		err = driver.NewTransportError(ctx.Err())
	}
	if err != nil { // roll back under the lock, before a diff can use it as its base
		c.background.RecordError(c.discardSnapshot(detached, snapshot.Tag))
		return Snapshot{}, err
	}
	return snapshot, nil
}

// explainBranchError adds what the controller's error implies for the source VM.
func (c *Client) explainBranchError(ctx context.Context, id string, req branchRequest, err error) error {
	switch {
	case errors.Is(err, driver.ErrNotFound):
		if _, lookupErr := c.GetVM(ctx, id); lookupErr == nil {
			return driver.MarkNotRun(driver.NewRemoteError(nil, "the controller lists the sandbox but does not hold its VM: another client is branching it, or the VM is lost"))
		}
	case hasErrorPrefix(err, "branch: connect "):
		return driver.MarkNotRun(driver.NewRemoteError(nil, "the controller can no longer save this VM: it has exited, "+
			"or a later create from the same snapshot removed its socket (%s)", rest.AsFailure(err).Text))
	case req.Mode == "live", hasErrorPrefix(err, "branch: copy ", "branch: apply_diff"): // these fail while the VM runs
	case hasErrorPrefix(err, "branch: "):
		return fmt.Errorf("%w (the controller leaves the sandbox paused after a failed write, and only a successful branch resumes it)", err)
	}
	return err
}

// isDiffBaseIntact reports whether the snapshot that a diff branch would use as its base
// still exists. Without it the controller fails, or silently loses pages.
func (c *Client) isDiffBaseIntact(ctx context.Context, id string) (bool, error) {
	source, err := c.GetVM(ctx, id)
	if err != nil {
		return false, err
	}
	tag, branched := source.SnapshotTag, source.LastBranchMemoryPath != ""
	if branched {
		tag = path.Base(path.Dir(source.LastBranchMemoryPath))
	}
	base, err := c.GetSnapshot(ctx, tag)
	if errors.Is(err, driver.ErrNotFound) {
		return false, nil
	}
	// The tag may since have been reused for another snapshot.
	same := base.BranchedFrom == id
	if !branched {
		same = base.CreatedAtUnix <= source.CreatedAtUnix
	}
	return same && base.isReady(), err
}
