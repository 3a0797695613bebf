// Package forkd is the driver for a forkd controller: its HTTP/JSON API, its
// workspaces, and the selection of a transport to each guest.
//
// A suspendable sandbox is a forkd workspace. Its ID is the workspace's name,
// because its VM gets a new ID at each resume. Any other sandbox has its VM's ID.
package forkd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

// A Connector contains forkd's settings.
type Connector struct {
	BaseURL, Token, AgentToken string
	DialGuest                  func(context.Context, driver.SandboxInfo) (net.Conn, error)
}

// A Platform is one client's view of a controller.
type Platform struct {
	config     driver.Config
	controller *Client
	dialGuest  func(context.Context, driver.SandboxInfo) (net.Conn, error)
	conns      wire.Registry
	createdVMs sync.Map // from the ID of a plain VM that this client created to its driver.CreateRequest
	// getTokens is a function, so that printing a client cannot show a token.
	getTokens func() (controller, agent string)
}

// Connect implements [driver.Connector].
func (c Connector) Connect(config driver.Config) (driver.Platform, error) {
	controller, err := NewClient(c.BaseURL, c.Token, config)
	if err != nil {
		return nil, err
	}
	getTokens := func() (string, string) { return c.Token, c.AgentToken }
	return &Platform{config: config, controller: controller, dialGuest: c.DialGuest, getTokens: getTokens}, nil
}

func (p *Platform) String() string { return "forkd at " + p.controller.api.BaseURL }

func (p *Platform) GetCapabilities() driver.PlatformCapabilities {
	return driver.PlatformCapabilities{Fork: true, ForkKeepsProcesses: true, Suspend: true}
}

func (p *Platform) GetSecrets() []string {
	controller, agent := p.getTokens()
	return []string{controller, agent}
}

func (p *Platform) CheckID(id string) error { return checkID(id) }

func (p *Platform) Close() {
	p.conns.Close()
	p.controller.Close()
}

// Attach returns a guest that has no controller. It sends no request.
func (p *Platform) Attach(addr, transport string) (driver.Sandbox, error) {
	if transport == Controller {
		return nil, driver.NewValidationError("an attached guest has no controller to proxy through")
	}
	s := &sandbox{platform: p, options: driver.ForkdOptions{Transport: transport}, vm: VM{GuestAddr: addr}}
	s.setEnv(nil)
	_, err := s.connect(s.vm)
	return s, err
}

// Ping returns the agent's own response to a ping through the controller.
func (p *Platform) Ping(ctx context.Context, id string) (json.RawMessage, error) {
	if strings.HasPrefix(id, workspacePrefix) {
		if workspace, err := p.controller.GetWorkspace(ctx, id); err == nil {
			id = cmp.Or(workspace.LiveSandboxID, id)
		}
	}
	return p.controller.Ping(ctx, id)
}

func (p *Platform) List(ctx context.Context) ([]driver.Sandbox, error) {
	vms, err := p.controller.ListVMs(ctx)
	var sandboxes []driver.Sandbox
	for _, vm := range vms {
		sandboxes = append(sandboxes, p.newSandbox(vm, nil, Auto))
	}
	return sandboxes, err
}

// Find lists the workspaces and the VMs outside them, oldest first.
func (p *Platform) Find(ctx context.Context, _ map[string]string) ([]driver.Sandbox, error) {
	all, err := p.controller.getInventory(ctx)
	if err != nil {
		return nil, err
	}
	unnamed := map[string]VM{}
	for _, vm := range all.vms {
		unnamed[vm.ID] = vm
	}
	var sandboxes []driver.Sandbox
	for _, workspace := range all.workspaces {
		sandboxes = append(sandboxes, p.newSandbox(unnamed[workspace.LiveSandboxID], &workspace, Auto))
		delete(unnamed, workspace.LiveSandboxID)
	}
	for _, vm := range all.vms {
		if _, isUnnamed := unnamed[vm.ID]; isUnnamed {
			sandboxes = append(sandboxes, p.newSandbox(vm, nil, Auto))
		}
	}
	slices.SortStableFunc(sandboxes, func(a, b driver.Sandbox) int { return a.GetInfo().CreatedAt.Compare(b.GetInfo().CreatedAt) })
	return sandboxes, nil
}

func (p *Platform) Get(ctx context.Context, id, transport string) (driver.Sandbox, error) {
	if !strings.HasPrefix(id, workspacePrefix) { // a VM needs only one request
		vm, err := p.controller.FindVM(ctx, id)
		if !errors.Is(err, driver.ErrNotFound) {
			return p.newSandbox(vm, nil, transport), err
		}
	}
	all, err := p.controller.getInventory(ctx)
	workspace, vm := all.find(id)
	if err == nil && workspace == nil && vm.ID == "" {
		err = errNoSandbox
	}
	return p.newSandbox(vm, workspace, transport), err
}

// Delete deletes the workspace of a sandbox that has one, so that no record without a VM remains.
func (p *Platform) Delete(ctx context.Context, sandboxes []driver.SandboxInfo) []error {
	var all inventory
	if slices.ContainsFunc(sandboxes, p.mayBeWorkspace) {
		all, _ = p.controller.getInventory(ctx) // without it, each ID is deleted as its form suggests
	}
	vms := make([]VM, len(sandboxes))
	failures := driver.DeleteEach(sandboxes, func(index int, info driver.SandboxInfo) error {
		workspace, vm := all.find(info.ID)
		vms[index] = VM{ID: cmp.Or(vm.ID, info.ID), SnapshotTag: cmp.Or(info.SnapshotTag, vm.SnapshotTag)}
		switch {
		case workspace != nil:
			vms[index].SnapshotTag = workspace.SourceSnapshotTag
			return p.controller.DeleteWorkspace(ctx, workspace.Name, workspace.Status != stateSuspended && vm.ID == "")
		case vm.ID == "" && strings.HasPrefix(info.ID, workspacePrefix):
			return p.controller.DeleteWorkspace(ctx, info.ID, true)
		}
		return p.controller.deleteVM(ctx, info.ID)
	})
	for i, vm := range vms {
		if failures[i] == nil {
			p.conns.CloseSandbox(vm.ID)
			p.createdVMs.Delete(vm.ID)
		}
	}
	p.controller.deleteUnusedForkSnapshots(ctx, vms, failures)
	return failures
}

func (p *Platform) mayBeWorkspace(info driver.SandboxInfo) bool {
	_, isPlainVM := p.createdVMs.Load(info.ID)
	return !isPlainVM || info.SnapshotTag == ""
}

func (p *Platform) ListSnapshots(ctx context.Context) ([]driver.Snapshot, error) {
	records, err := p.controller.ListSnapshots(ctx)
	if err != nil {
		return nil, err
	}
	snapshots := make([]driver.Snapshot, len(records))
	for i, record := range records {
		snapshots[i], _ = convertSnapshot(record, nil)
	}
	return snapshots, nil
}

func (p *Platform) GetSnapshot(ctx context.Context, tag string) (driver.Snapshot, error) {
	return convertSnapshot(p.controller.GetSnapshot(ctx, tag))
}

func (p *Platform) WaitSnapshot(ctx context.Context, tag string) (driver.Snapshot, error) {
	return convertSnapshot(p.controller.WaitSnapshot(ctx, tag))
}

// CreateSnapshot boots a kernel and saves the VM.
func (p *Platform) CreateSnapshot(ctx context.Context, req SnapshotRequest) (driver.Snapshot, error) {
	return convertSnapshot(p.controller.CreateSnapshot(ctx, req))
}

func (p *Platform) DeleteSnapshot(ctx context.Context, tag string, opts driver.DeleteSnapshotOptions) error {
	dependents := ""
	if opts.Cascade {
		dependents = "cascade"
	} else if opts.Force {
		dependents = "force"
	}
	return p.controller.DeleteSnapshot(ctx, tag, dependents)
}

func convertSnapshot(r Snapshot, err error) (driver.Snapshot, error) {
	snapshot := driver.Snapshot{
		Tag: r.Tag, Dir: r.Dir, Status: r.getState(), Bootable: r.isReady(), CreatedAt: convertUnixTime(r.CreatedAtUnix),
		BranchedFrom: r.BranchedFrom, Warning: r.Warning, Digest: r.Digest,
		PauseTime: time.Duration(r.PauseMillis) * time.Millisecond, DiffTime: time.Duration(r.DiffMillis) * time.Millisecond,
		DiffPhysicalBytes: r.DiffPhysicalBytes, DiffLogicalBytes: r.DiffLogicalBytes,
	}
	if wire.Value(r.Provenance).IsPresent() {
		snapshot.Provenance = r.Provenance
	}
	return snapshot, err
}

func convertUnixTime(seconds int64) time.Time {
	if seconds == 0 {
		return time.Time{}
	}
	return time.Unix(seconds, 0)
}
