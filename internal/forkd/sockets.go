package forkd

import (
	"cmp"
	"context"
	"slices"

	"github.com/rfb/rfb/internal/driver"
)

// The controller saves a VM through Firecracker's socket. It keeps that in a
// directory named after the snapshot, the kind of sandbox (plain or workspace) and
// the first namespace of the create, and every create empties its directory. The
// shared tap counts as the first namespace. So a sandbox there and one in
// firstNetns can have one path, which then leads to the newer VM, or to none.
const firstNetns = "forkd-child-1"

// mayShareSocket reports whether s is a Firecracker VM on the shared tap or in firstNetns.
func (s VM) mayShareSocket() bool {
	return s.PID != 0 && (s.Netns == "" || s.Netns == firstNetns)
}

// isNewerThan relies on IDs being a time and a counter, in hex.
func (s VM) isNewerThan(other VM) bool {
	return cmp.Or(cmp.Compare(len(s.ID), len(other.ID)), cmp.Compare(s.ID, other.ID)) > 0
}

// findSocketConflicts returns the sandboxes whose socket has the path that s's has, if they are of its kind.
func findSocketConflicts(s VM, all []VM) []VM {
	return slices.DeleteFunc(slices.Clone(all), func(other VM) bool {
		return !other.mayShareSocket() || other.SnapshotTag != s.SnapshotTag || other.Netns == s.Netns
	})
}

// getWorkspaceVMIDs returns the IDs of the sandboxes that belong to a workspace.
func (c *Client) getWorkspaceVMIDs(ctx context.Context) (map[string]bool, error) {
	workspaces, err := c.ListWorkspaces(ctx)
	ids := map[string]bool{}
	for _, workspace := range workspaces {
		ids[workspace.LiveSandboxID] = true
	}
	return ids, err
}

// checkSocket fails if saving sandbox id would save another. It returns the
// sandbox's record, which is empty if there is none.
func (c *Client) checkSocket(ctx context.Context, id string) (VM, error) {
	all, err := c.ListVMs(ctx)
	i := slices.IndexFunc(all, func(s VM) bool { return s.ID == id })
	if i < 0 {
		return VM{}, err
	}
	source := all[i]
	for _, conflict := range findSocketConflicts(source, all) {
		if !source.mayShareSocket() || !conflict.isNewerThan(source) {
			continue
		}
		inWorkspace, err := c.getWorkspaceVMIDs(ctx)
		if err == nil && inWorkspace[conflict.ID] == inWorkspace[id] {
			err = driver.MarkNotRun(driver.NewRemoteError(nil, "the controller would save sandbox %s instead: it confuses a snapshot's sandboxes "+
				"on the shared network and in %s, so give each a namespace", conflict.ID, firstNetns))
		}
		if err != nil {
			return source, err
		}
	}
	return source, nil
}

// avoidSocketConflicts keeps a new workspace from using a running one's socket path. It avoids
// the shared tap, and firstNetns, which a plain sandbox occupies until release is called.
func (c *Client) avoidSocketConflicts(ctx context.Context, req *workspaceRequest) (release func(), err error) {
	release = func() {}
	all, err := c.ListVMs(ctx)
	isFirstInUse := slices.ContainsFunc(all, func(s VM) bool { return s.Netns == firstNetns })
	planned := VM{SnapshotTag: req.SnapshotTag}
	if req.PerChildNetns {
		planned.Netns = firstNetns
	}
	conflicts := findSocketConflicts(planned, all)
	if len(conflicts) == 0 || req.PerChildNetns && isFirstInUse {
		return release, err
	}
	inWorkspace, err := c.getWorkspaceVMIDs(ctx)
	if !slices.ContainsFunc(conflicts, func(s VM) bool { return inWorkspace[s.ID] }) {
		return release, err
	}
	if req.PerChildNetns = true; isFirstInUse {
		return release, nil
	}
	holder, err := c.createVMs(ctx, ctx, createRequest{SnapshotTag: req.SnapshotTag, N: 1, PerChildNetns: true})
	return func() { c.background.RecordError(c.rollBackVMs(ctx, holder)) }, err
}
