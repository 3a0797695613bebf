package forkd

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

// How long after a create or a resume the agent may take to listen.
const (
	vmBootTimeout        = 2 * time.Second
	workspaceBootTimeout = 10 * time.Second
)

func (p *Platform) Create(ctx context.Context, req driver.CreateRequest) ([]driver.Sandbox, error) {
	if req.Tag == "" {
		return nil, driver.NewValidationError("the snapshot tag is empty, and forkd has no default")
	}
	if err := checkCreate(req); err != nil {
		return nil, err
	}
	// The controller would restore partially written memory.
	if err := p.controller.waitUntilWritten(ctx, req.Tag); err != nil {
		return nil, err
	}
	return p.config.Background.Detach(ctx, func(detached context.Context) ([]driver.Sandbox, error) {
		return p.createSandboxes(ctx, detached, req)
	}, p.rollBack)
}

func checkCreate(req driver.CreateRequest) error {
	switch options := req.Forkd; {
	case req.CPUCount != 0:
		return driver.NewUnsupportedError("forkd does not support CPUCount: the snapshot determines it")
	case req.Suspendable && (options.Prewarm || options.LiveFork || options.Hugepages):
		return driver.NewUnsupportedError("a Suspendable sandbox on forkd cannot have Prewarm, LiveFork or Hugepages")
	case req.Suspendable && req.MemoryLimitMiB != 0:
		return driver.NewUnsupportedError("a Suspendable sandbox on forkd cannot have MemoryLimitMiB (%d): the controller drops the limit when it resumes", req.MemoryLimitMiB)
	}
	return nil
}

func (p *Platform) rollBack(ctx context.Context, sandboxes []driver.Sandbox) error {
	return driver.RollBack(ctx, p, sandboxes)
}

// createSandboxes creates all of the sandboxes or none. It sends its requests
// under detached, and starts no further one after ctx has ended.
func (p *Platform) createSandboxes(ctx, detached context.Context, req driver.CreateRequest) ([]driver.Sandbox, error) {
	create := p.createVMs
	if req.Suspendable {
		create = p.createWorkspaces
	}
	created, err := create(ctx, detached, req)
	sandboxes := make([]driver.Sandbox, len(created))
	for i, s := range created {
		sandboxes[i], s.options = s, req.Forkd
		s.setEnv(req.Env)
	}
	if err == nil && (req.Suspendable || len(req.Env) > 0) {
		err = cmp.Or(driver.RunConcurrently(len(created), func(index int) error { return created[index].initialize(ctx, req.Env) })...)
	}
	if err == nil {
		return sandboxes, nil
	}
	if len(created) == 0 {
		return nil, err
	}
	if leakErr := p.rollBack(detached, sandboxes); leakErr != nil {
		return nil, driver.JoinErrors(false, err, leakErr)
	}
	return nil, fmt.Errorf("the new sandbox was deleted again: %w", err)
}

func (p *Platform) createVMs(ctx, detached context.Context, req driver.CreateRequest) (created []*sandbox, err error) {
	requested := time.Now()
	vms, err := p.controller.createVMs(ctx, detached, createRequest{
		SnapshotTag: req.Tag, N: req.Count, PerChildNetns: req.PerChildNetns || req.Count > 1, MemoryLimitMiB: getMemoryLimit(req),
		Prewarm: req.Forkd.Prewarm, LiveFork: req.Forkd.LiveFork, Hugepages: req.Forkd.Hugepages,
	})
	if isReplyLost(err) && !isForkTag(req.Tag) { // Fork deletes the VMs of its own tag
		err = p.addUnclaimedVMs(detached, err, req.Tag, requested)
	}
	for _, vm := range vms {
		p.createdVMs.Store(vm.ID, req)
		s := p.newSandbox(vm, nil, "")
		s.bootDeadline = time.Now().Add(vmBootTimeout)
		created = append(created, s)
	}
	return created, err
}

func getMemoryLimit(req driver.CreateRequest) *int {
	if req.MemoryLimitMiB == 0 {
		return nil
	}
	return &req.MemoryLimitMiB
}

func (p *Platform) createWorkspaces(ctx, detached context.Context, req driver.CreateRequest) (created []*sandbox, err error) {
	for range req.Count {
		name := workspacePrefix + newRandomName(12)
		if len(req.Env) > 0 {
			name += envSuffix
		}
		workspace, err := p.controller.startWorkspace(ctx, detached, workspaceRequest{
			Name: name, SnapshotTag: req.Tag, PerChildNetns: req.PerChildNetns || req.Count > 1,
		})
		if err != nil {
			return created, err
		}
		s := p.newSandbox(VM{}, &workspace, "")
		created = append(created, s)
		if err := s.adoptVM(ctx, workspace); err != nil {
			return created, err
		}
	}
	return created, nil
}

func isNetworkUnavailable(err error) bool {
	f := rest.AsFailure(err)
	return f != nil && f.IsJSON &&
		(f.Status == http.StatusServiceUnavailable || strings.Contains(f.Text, "Resource busy") || strings.Contains(f.Text, "never appeared"))
}
