package forkd

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/rfb/rfb/internal/rest"
)

// workspacePrefix starts the name of each workspace that this SDK creates.
const workspacePrefix = "sbx-"

// States of a workspace.
const (
	stateRunning   = "running"
	stateSuspended = "suspended"
	stateStale     = "stale" // its VM no longer existed when the controller restarted
	stateLost      = "lost"  // ours: the controller says "running", but has no such VM
)

// A Workspace is a persistent name for a sandbox that can be suspended.
type Workspace struct {
	Name              string `json:"name"`
	SourceSnapshotTag string `json:"source_snapshot_tag"`
	Status            string `json:"status"`          // running, suspended or stale
	LiveSandboxID     string `json:"live_sandbox_id"` // new after each resume
	CurrentStateTag   string `json:"current_state_tag"`
	CreatedAtUnix     int64  `json:"created_at_unix"`
	PerChildNetns     *bool  `json:"per_child_netns"` // absent where a resume forgets it
}

// resumesOnTap is true of every workspace on a controller that does not record namespaces.
func (w Workspace) resumesOnTap() bool { return w.PerChildNetns == nil || !*w.PerChildNetns }

// A workspaceRequest requests a workspace with a running sandbox.
type workspaceRequest struct {
	Name          string `json:"name"`
	SnapshotTag   string `json:"snapshot_tag"`
	PerChildNetns bool   `json:"per_child_netns"`
}

// ListWorkspaces lists the workspaces. Controllers before 0.3.2 have none.
func (c *Client) ListWorkspaces(ctx context.Context) (workspaces []Workspace, err error) {
	err = c.getCollection(ctx, "workspaces", &workspaces)
	if status := rest.GetStatus(err); status == http.StatusNotFound || status == http.StatusMethodNotAllowed {
		return nil, nil
	}
	return workspaces, err
}

// GetWorkspace looks up one workspace.
func (c *Client) GetWorkspace(ctx context.Context, name string) (workspace Workspace, err error) {
	err = c.call(ctx, newGetRequest("workspaces", name), &workspace)
	return workspace, err
}

// startWorkspace creates a workspace. It prefers the shared tap, the only network that the host can reach
// without privileges, unless a running sandbox holds it or a suspended one will need it.
func (c *Client) startWorkspace(ctx, detached context.Context, req workspaceRequest) (Workspace, error) {
	c.requestLocks.workspaceCreate.Lock()
	defer c.requestLocks.workspaceCreate.Unlock()
	all, err := c.getInventory(ctx)
	if err != nil {
		return Workspace{}, err
	}
	needsNetns := req.PerChildNetns
	suspendedIndex := slices.IndexFunc(all.workspaces, func(w Workspace) bool { return w.Status != stateRunning && w.resumesOnTap() })
	req.PerChildNetns = needsNetns || suspendedIndex >= 0 || all.getTapHolder() != ""
	workspace, err := c.createWorkspace(detached, req)
	if isNetworkUnavailable(err) && !needsNetns { // nothing was created
		req.PerChildNetns = !req.PerChildNetns
		workspace, err = c.createWorkspace(detached, req)
	}
	switch {
	case err == nil && suspendedIndex >= 0 && !req.PerChildNetns:
		c.api.Logger.Warn(fmt.Sprintf("the host has no free network namespace, so %q cannot resume while this sandbox runs", all.workspaces[suspendedIndex].Name))
	case isNetworkUnavailable(err):
		err = fmt.Errorf("the host has no network for another sandbox; delete one, or add namespaces with forkd's scripts/netns-setup.sh: %w", err)
	case isReplyLost(err) || isPersistError(err):
		err = fmt.Errorf("sandbox %s may have been created: %w", req.Name, err)
	case rest.AsFailure(err) != nil:
		err = fmt.Errorf("starting snapshot %s: %w", req.SnapshotTag, err)
	}
	return workspace, err
}

func (c *Client) createWorkspace(ctx context.Context, req workspaceRequest) (workspace Workspace, err error) {
	release, err := c.avoidSocketConflicts(ctx, &req)
	defer release()
	if err != nil {
		return workspace, err
	}
	defer c.requestLocks.lockStart(req.PerChildNetns)()
	err = c.call(ctx, newPostRequest(req, "workspaces"), &workspace)
	return c.confirmStatus(ctx, req.Name, stateRunning, workspace, err)
}

// confirmStatus returns the result of a request that changes a workspace. After a failure it reads the
// workspace back: the request may have succeeded regardless, or another client may have made the same change.
func (c *Client) confirmStatus(ctx context.Context, name, expected string, reply Workspace, err error) (Workspace, error) {
	if err != nil {
		if current, lookupErr := c.GetWorkspace(ctx, name); lookupErr == nil && current.Status == expected {
			return current, nil
		}
	}
	return reply, err
}

// DeleteWorkspace deletes a workspace and its saved states, whether or not ctx has ended.
// isLost says that it may have a state that the controller has not recorded.
func (c *Client) DeleteWorkspace(ctx context.Context, name string, isLost bool) error {
	if err := c.deleteWorkspaceRecord(ctx, name); err != nil {
		return err
	}
	err := c.discardSnapshot(ctx, getBackupTag(name))
	if isLost && len(name) <= maxSuspendableName {
		err = errors.Join(err, c.discardSnapshot(ctx, getStateTag(name)))
	}
	return err
}

// deleteWorkspaceRecord deletes a workspace, its VM and the state that the record names.
func (c *Client) deleteWorkspaceRecord(ctx context.Context, name string) error {
	req := newDeleteRequest("workspaces", name)
	req.NoTimeout = true
	return c.sendDelete(ctx, req)
}
