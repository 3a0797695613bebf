package forkd

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// An inventory lists the controller's VMs and workspaces.
type inventory struct {
	vms        []VM
	workspaces []Workspace
}

// getInventory reads the two lists again if a running workspace has no VM, because
// they are not read atomically, and a suspend or a resume may have been completing.
func (c *Client) getInventory(ctx context.Context) (inventory, error) {
	const recheckDelay = 50 * time.Millisecond
	all, err := c.listInventory(ctx)
	isLost := func(w Workspace) bool {
		return w.Status == stateRunning && !slices.ContainsFunc(all.vms, func(vm VM) bool { return vm.ID == w.LiveSandboxID })
	}
	if err != nil || !slices.ContainsFunc(all.workspaces, isLost) {
		return all, err
	}
	driver.Sleep(ctx, recheckDelay)
	return c.listInventory(ctx)
}

func (c *Client) listInventory(ctx context.Context) (all inventory, err error) {
	var workspacesErr error
	var listing sync.WaitGroup
	listing.Go(func() { all.workspaces, workspacesErr = c.ListWorkspaces(ctx) })
	all.vms, err = c.ListVMs(ctx)
	listing.Wait()
	return all, cmp.Or(err, workspacesErr)
}

// find returns the workspace and the VM that id names. Either may be absent.
func (all inventory) find(id string) (workspace *Workspace, vm VM) {
	if i := slices.IndexFunc(all.workspaces, func(w Workspace) bool { return w.Name == id || w.LiveSandboxID == id }); i >= 0 {
		workspace, id = &all.workspaces[i], all.workspaces[i].LiveSandboxID
	}
	if i := slices.IndexFunc(all.vms, func(vm VM) bool { return vm.ID == id }); i >= 0 {
		vm = all.vms[i]
	}
	return workspace, vm
}

// getTapHolder returns the ID of the sandbox on the host's one shared network device, or "".
func (all inventory) getTapHolder() string {
	for _, vm := range all.vms {
		if vm.Netns != "" {
			continue
		}
		if workspace, _ := all.find(vm.ID); workspace != nil {
			return workspace.Name
		}
		return vm.ID
	}
	return ""
}

// usesSnapshot reports whether a VM or a workspace was created from tag.
func (all inventory) usesSnapshot(tag string) bool {
	return slices.ContainsFunc(all.vms, func(vm VM) bool { return vm.SnapshotTag == tag }) ||
		slices.ContainsFunc(all.workspaces, func(w Workspace) bool { return w.SourceSnapshotTag == tag })
}
