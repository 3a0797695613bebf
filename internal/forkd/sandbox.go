package forkd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// A sandbox implements [driver.Sandbox] for a VM, a workspace or an attached guest.
type sandbox struct {
	driver.UnsupportedSandbox
	platform *Platform
	name     string // of its workspace, if that is its ID
	options  driver.ForkdOptions
	env      driver.Lazy[map[string]string]

	mu           sync.Mutex
	vm           VM // has no ID if attached, or if the workspace is not running
	workspace    Workspace
	openedVMID   string    // the VM that Open last connected to
	bootDeadline time.Time // until then the agent may not be listening yet
}

var errNoSandbox = driver.MarkNotRun(driver.NewRemoteError(driver.ErrNotFound, "the controller has no such sandbox"))

func (p *Platform) newSandbox(vm VM, workspace *Workspace, transport string) *sandbox {
	s := &sandbox{platform: p, options: driver.ForkdOptions{Transport: transport}, vm: vm}
	if workspace != nil {
		s.name, s.workspace = workspace.Name, *workspace
	}
	if created, ok := p.createdVMs.Load(vm.ID); ok { // the controller records neither LiveFork nor Env
		req := created.(driver.CreateRequest)
		s.options.LiveFork, s.options.Hugepages = req.Forkd.LiveFork, req.Forkd.Hugepages
		s.setEnv(req.Env)
	}
	return s
}

func (s *sandbox) getRecords() (VM, Workspace) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.vm, s.workspace
}

func (s *sandbox) GetInfo() driver.SandboxInfo {
	vm, workspace := s.getRecords()
	info := driver.SandboxInfo{
		ID: vm.ID, SnapshotTag: vm.SnapshotTag, GuestAddr: vm.GuestAddr, Netns: vm.Netns, CreatedAt: convertUnixTime(vm.CreatedAtUnix),
		MemoryLimitMiB: vm.MemoryLimitMiB, PID: vm.PID, HasBranched: vm.HasBranched, BranchCount: vm.BranchCount,
	}
	if vm.ID != "" {
		info.State = stateRunning
	}
	if s.name != "" {
		info.ID, info.SnapshotTag, info.CreatedAt = s.name, workspace.SourceSnapshotTag, convertUnixTime(workspace.CreatedAtUnix)
		info.State = workspace.Status
		if workspace.Status == stateRunning && vm.ID == "" {
			info.State = stateLost
		}
	}
	return info
}

func (s *sandbox) Open(ctx context.Context) (_ driver.Connection, err error) {
	vm, _ := s.getRecords()
	if vm.ID == "" { // an outdated VM fails the first call, and Refresh then replaces it
		if vm, err = s.getRunningVM(ctx); err != nil {
			return nil, err
		}
	}
	conn, err := s.connect(vm)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.openedVMID, s.bootDeadline = vm.ID, time.Time{} // only the first connection waits for the boot
	s.mu.Unlock()
	if env, isKnown := s.env.GetIfSet(); !isKnown || len(env) > 0 {
		conn.wrapGuest = func(guest driver.Guest) driver.Guest { return &envGuest{guest, s} }
	}
	return conn, nil
}

// connect selects the transport to vm. It sends no request.
func (s *sandbox) connect(vm VM) (*connection, error) {
	p := s.platform
	_, agentToken := p.getTokens()
	t := target{VM: vm, Transport: s.options.Transport, AgentToken: agentToken, Config: p.config, Registry: &p.conns}
	if vm.ID != "" {
		t.Controller = p.controller
	}
	if p.dialGuest != nil {
		// The tunnel leads to the VM, so it gets the VM's ID and not the workspace's name.
		info := p.newSandbox(vm, nil, "").GetInfo()
		t.Dial = func(ctx context.Context) (net.Conn, error) { return p.dialGuest(ctx, info) }
	}
	conn, err := selectTransport(t)
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		conn.bootDeadline = s.bootDeadline
	}
	return conn, err
}

// useGuest runs use on a temporary connection to vm.
func (s *sandbox) useGuest(ctx context.Context, vm VM, use func(*connection, driver.Guest) error) error {
	conn, err := s.connect(vm)
	if err != nil {
		return err
	}
	defer conn.CloseIdleConnections()
	guest, err := conn.GetGuest(ctx)
	if err != nil {
		return err
	}
	return use(conn, guest)
}

// initialize waits for a new sandbox's agent, and stores env.
func (s *sandbox) initialize(ctx context.Context, env map[string]string) error {
	vm, _ := s.getRecords()
	return s.useGuest(ctx, vm, func(conn *connection, guest driver.Guest) error {
		if err := conn.Ping(ctx); err != nil || len(env) == 0 {
			return err
		}
		return storeEnv(ctx, guest, getEnvFileName(cmp.Or(s.name, vm.ID)), env)
	})
}

func (s *sandbox) Refresh(ctx context.Context) (stale bool, err error) {
	if s.name == "" {
		vm, _ := s.getRecords()
		_, err = s.platform.controller.GetVM(ctx, vm.ID)
		return false, err
	}
	if _, err := s.reloadWorkspace(ctx); err != nil {
		return false, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.openedVMID != "" && s.openedVMID != s.vm.ID, nil
}

func (s *sandbox) Branch(ctx context.Context, req driver.BranchRequest) (driver.Snapshot, error) {
	vm, err := s.getRunningVM(ctx)
	if err != nil {
		return driver.Snapshot{}, driver.MarkNotRun(err)
	}
	return convertSnapshot(s.platform.controller.Branch(ctx, vm.ID, branchRequest{Tag: req.Tag, Mode: req.Mode, Wait: !req.NoWait}))
}

// GetPreview succeeds only where the guest is dialed from this network namespace.
func (s *sandbox) GetPreview(ctx context.Context, port int) (preview driver.Preview, err error) {
	vm, err := s.getRunningVM(ctx)
	if err != nil {
		return preview, err
	}
	host, _, _ := net.SplitHostPort(vm.GuestAddr)
	address := net.JoinHostPort(host, strconv.Itoa(port))
	err = s.useGuest(ctx, vm, func(conn *connection, _ driver.Guest) error {
		reason := ""
		switch {
		case conn.transport == ZBRT:
			reason = fmt.Sprintf("the sandbox has no network, so nothing reaches port %d", port)
		case vm.Netns != "":
			reason = fmt.Sprintf("forkd forwards no ports: the sandbox is reachable at %s only inside the network namespace %s of its host", address, vm.Netns)
		case conn.transport == Controller:
			reason = fmt.Sprintf("forkd forwards no ports: the sandbox is reachable only on its own host; try ssh -L %d:%s HOST", port, address)
		default:
			preview.URL = "http://" + address
			return nil
		}
		return driver.NewRemoteError(errors.ErrUnsupported, "%s", reason)
	})
	return preview, driver.MarkNotRun(err)
}
