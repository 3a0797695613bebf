package forkd

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/rfb/rfb/internal/driver"
)

// Resume starts a workspace that is not running. If its latest state is lost, Resume fails
// with driver.ErrStateLost, unless allowOlder lets it start from the newest saved state.
func (c *Client) Resume(ctx context.Context, name string, allowOlder bool) (Workspace, error) {
	return c.background.Detach(ctx, func(ctx context.Context) (Workspace, error) {
		defer c.requestLocks.workspaces.lock(name)()
		workspace, err := c.GetWorkspace(ctx, name)
		if err == nil && workspace.Status == stateRunning {
			// Look the VM up after the workspace: a concurrent resume lists its VM first.
			if _, err = c.FindVM(ctx, workspace.LiveSandboxID); !errors.Is(err, driver.ErrNotFound) {
				return workspace, err
			}
			workspace.Status, err = stateLost, nil
		}
		switch {
		case err != nil:
			return workspace, err
		case workspace.Status == stateSuspended:
			return c.sendResume(ctx, workspace)
		case !allowOlder:
			return workspace, newStateLostError(workspace.Status)
		}
		tag, err := c.findNewestState(ctx, workspace)
		if err != nil {
			return workspace, err
		}
		if workspace.Status == stateStale && tag == cmp.Or(workspace.CurrentStateTag, workspace.SourceSnapshotTag) {
			return c.sendResume(ctx, workspace)
		}
		return c.recreateWorkspace(ctx, workspace, tag)
	}, nil)
}

func newStateLostError(state string) error {
	cause := "is gone"
	if state == stateStale {
		cause = "was lost in a restart of the controller"
	}
	return driver.MarkNotRun(driver.NewRemoteError(driver.ErrStateLost, "the sandbox's VM %s; only its last suspend, or its snapshot, can be restored", cause))
}

func (c *Client) sendResume(ctx context.Context, workspace Workspace) (resumed Workspace, err error) {
	defer c.requestLocks.lockStart(!workspace.resumesOnTap())()
	err = c.call(ctx, newPostRequest(nil, "workspaces", workspace.Name, "resume"), &resumed)
	return c.confirmStatus(ctx, workspace.Name, stateRunning, resumed, err)
}

// findNewestState returns the tag of a workspace's state or backup, or else of its source.
func (c *Client) findNewestState(ctx context.Context, workspace Workspace) (string, error) {
	newest := Snapshot{Tag: workspace.SourceSnapshotTag}
	for _, tag := range []string{getBackupTag(workspace.Name), getStateTag(workspace.Name)} { // a suspend writes them in this order
		snapshot, err := c.GetSnapshot(ctx, tag)
		if err != nil && !errors.Is(err, driver.ErrNotFound) {
			return "", err
		}
		if err == nil && snapshot.isReady() && snapshot.CreatedAtUnix >= newest.CreatedAtUnix {
			newest = snapshot
		}
	}
	return newest.Tag, nil
}

// recreateWorkspace replaces a workspace that has no VM with one of the same name that starts from tag.
func (c *Client) recreateWorkspace(ctx context.Context, old Workspace, tag string) (workspace Workspace, err error) {
	if tag == getStateTag(old.Name) { // deleting the workspace deletes that snapshot, so copy it
		tag = getBackupTag(old.Name)
		if err = c.discardSnapshot(ctx, tag); err == nil {
			_, err = c.saveSnapshot(ctx, ctx, tag, newPostRequest(map[string]string{"to": tag}, "snapshots", getStateTag(old.Name), "compact"))
		}
	}
	if err == nil {
		err = c.deleteWorkspaceRecord(ctx, old.Name)
	}
	if err != nil {
		return old, driver.MarkMayHaveRun(fmt.Errorf("the sandbox has no VM, and needs a restore: %w", err))
	}
	workspace, err = c.startWorkspace(ctx, ctx, workspaceRequest{Name: old.Name, SnapshotTag: tag})
	if err != nil {
		return old, driver.MarkMayHaveRun(fmt.Errorf("the sandbox could not be restarted; its state is snapshot %s: %w", tag, err))
	}
	if old.CurrentStateTag == "" { // deleting the workspace did not delete an unrecorded state
		c.background.RecordError(c.discardSnapshot(ctx, getStateTag(old.Name)))
	}
	return workspace, nil
}
