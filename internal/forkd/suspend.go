package forkd

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

// The controller deletes a workspace's previous state before it writes the new one, and
// kills the VM even if that write fails. So every suspend first saves a backup with a branch,
// which preserves the VM on failure. The backup is deleted when the suspend has succeeded.

const (
	// maxSuspendableName is the longest name for which getStateTag returns a valid tag.
	maxSuspendableName = 55
	maxSuspendAttempts = 3
)

// getStateTag returns the tag of the snapshot that the controller's suspend writes.
func getStateTag(name string) string { return "ws-" + name + "-state" }

// getBackupTag returns a tag of the same form, which tools do not offer as a template.
func getBackupTag(name string) string {
	return getStateTag(fmt.Sprintf("backup-%.10x", sha256.Sum256([]byte(name))))
}

// Suspend saves a running workspace and terminates its VM.
func (c *Client) Suspend(ctx context.Context, name string) (Workspace, error) {
	return c.background.Detach(ctx, func(ctx context.Context) (Workspace, error) {
		defer c.requestLocks.workspaces.lock(name)()
		workspace, err := c.GetWorkspace(ctx, name)
		for attempt := 1; err == nil && workspace.Status == stateRunning; attempt++ {
			if attempt > maxSuspendAttempts {
				return workspace, driver.NewRemoteError(nil, "the sandbox is still running: the controller failed to write its state file in %d attempts", maxSuspendAttempts)
			}
			workspace, err = c.attemptSuspend(ctx, workspace)
		}
		return workspace, err
	}, nil)
}

// attemptSuspend returns the workspace suspended, or running again after a persist error.
func (c *Client) attemptSuspend(ctx context.Context, running Workspace) (Workspace, error) {
	name, backupTag := running.Name, getBackupTag(running.Name)
	if err := c.saveBackup(ctx, running); err != nil {
		return c.confirmStatus(ctx, name, stateSuspended, running, fmt.Errorf("sandbox %s was not stopped: %w", name, err))
	}
	var workspace Workspace
	unlock := c.requestLocks.lockSave(running.LiveSandboxID)
	// The mode is never diff: a second diff would delete its own base.
	err := c.callWhenAvailable(ctx, ctx, newPostRequest(struct{}{}, "workspaces", name, "suspend"), &workspace)
	unlock()
	workspace, err = c.confirmStatus(ctx, name, stateSuspended, workspace, err)
	switch {
	case hasErrorPrefix(err, "persist suspend snapshot"): // the state is complete, but the workspace cannot resume
		return c.recreateWorkspace(ctx, running, getStateTag(name))
	case err == nil || driver.ClassifyError(err).NotRun && !errors.Is(err, driver.ErrNotFound):
		c.background.RecordError(c.discardSnapshot(ctx, backupTag))
		return workspace, err
	}
	return workspace, fmt.Errorf("%w (if the controller has killed the VM, a restore resumes from snapshot %s, which was saved immediately before)", err, backupTag)
}

func (c *Client) saveBackup(ctx context.Context, workspace Workspace) error {
	req := branchRequest{Tag: getBackupTag(workspace.Name), Wait: true, ownsTag: true}
	_, err := c.saveBranch(ctx, ctx, workspace.LiveSandboxID, req)
	if rest.GetStatus(err) == http.StatusConflict && strings.Contains(err.Error(), "already exists") { // from an earlier suspend
		if err = c.discardSnapshot(ctx, req.Tag); err == nil {
			_, err = c.saveBranch(ctx, ctx, workspace.LiveSandboxID, req)
		}
	}
	return err
}
