package forkd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

func (s *sandbox) Suspend(ctx context.Context) error {
	if s.name == "" {
		return s.explainNotSuspendable(ctx)
	}
	all, err := s.reloadWorkspace(ctx)
	switch vm, workspace := s.getRecords(); {
	case err != nil:
		return err
	case len(s.name) > maxSuspendableName:
		return driver.NewUnsupportedError("forkd cannot suspend a workspace whose name has more than %d characters", maxSuspendableName)
	case workspace.Status == stateSuspended:
		return nil
	case vm.ID == "":
		return newStateLostError(workspace.Status)
	case vm.MemoryLimitMiB != 0:
		return driver.NewUnsupportedError("the sandbox has a memory limit of %d MiB, which the controller would drop when it resumes", vm.MemoryLimitMiB)
	case vm.Netns != "" && workspace.resumesOnTap() && all.getTapHolder() != "":
		return driver.MarkNotRun(driver.NewRemoteError(nil, "the sandbox is still running, because it could not be resumed: "+
			"this controller resumes only on the shared network, which %s holds", all.getTapHolder()))
	}
	workspace, err := s.platform.controller.Suspend(ctx, s.name)
	switch {
	case err == nil:
		s.setRecords(VM{}, workspace)
	case ctx.Err() == nil:
		s.reloadWorkspace(ctx) // the VM may be deleted or replaced
	case !driver.ClassifyError(err).NotRun:
		err = fmt.Errorf("a suspend that has begun is completed in the background: %w", err)
	}
	return err
}

func (s *sandbox) explainNotSuspendable(ctx context.Context) error {
	vm, _ := s.getRecords()
	all, err := s.platform.controller.getInventory(ctx)
	if err != nil {
		return err
	}
	if workspace, _ := all.find(vm.ID); workspace != nil {
		return driver.NewValidationError("the ID %s would not outlast a suspend; use %s", vm.ID, workspace.Name)
	}
	return driver.NewUnsupportedError("the sandbox is not a forkd workspace, so it could not be resumed; create it with CreateOptions.Suspendable or sbx create")
}

func (s *sandbox) Restore(ctx context.Context) error {
	if s.name == "" {
		return nil
	}
	vm, err := s.resume(ctx, true)
	if err != nil {
		return err
	}
	// The source snapshot has no Env file. Only a handle that has the Env can store it again.
	env, err := s.getEnv(ctx, vm)
	if err != nil {
		return driver.MarkMayHaveRun(err)
	}
	return driver.MarkMayHaveRun(s.initialize(ctx, env))
}

// getRunningVM returns the VM, resuming the workspace if necessary. It rereads the
// workspace, because another client may have suspended it or changed its VM.
func (s *sandbox) getRunningVM(ctx context.Context) (VM, error) {
	if s.name == "" {
		vm, _ := s.getRecords()
		return vm, nil
	}
	return s.resume(ctx, false)
}

func (s *sandbox) resume(ctx context.Context, allowOlder bool) (VM, error) {
	all, err := s.reloadWorkspace(ctx)
	if vm, _ := s.getRecords(); err != nil || vm.ID != "" {
		return vm, err
	}
	workspace, err := s.platform.controller.Resume(ctx, s.name, allowOlder)
	if holder := all.getTapHolder(); isNetworkUnavailable(err) && holder != "" {
		err = fmt.Errorf("it needs the shared network, so stop or destroy %s first: %w", holder, err)
	}
	if err != nil {
		return VM{}, fmt.Errorf("resuming the sandbox: %w", err)
	}
	err = s.adoptVM(ctx, workspace)
	vm, _ := s.getRecords()
	return vm, err
}

// adoptVM records the VM of a workspace that has just been started.
func (s *sandbox) adoptVM(ctx context.Context, workspace Workspace) error {
	vm, err := s.platform.controller.FindVM(ctx, workspace.LiveSandboxID)
	if errors.Is(err, driver.ErrNotFound) {
		return newStateLostError(stateLost)
	}
	s.setRecords(vm, workspace)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bootDeadline = time.Now().Add(workspaceBootTimeout)
	return err
}

func (s *sandbox) reloadWorkspace(ctx context.Context) (inventory, error) {
	all, err := s.platform.controller.getInventory(ctx)
	if err != nil {
		return all, err
	}
	workspace, vm := all.find(s.name)
	if workspace == nil {
		return all, errNoSandbox
	}
	s.setRecords(vm, *workspace)
	return all, nil
}

func (s *sandbox) setRecords(vm VM, workspace Workspace) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.vm, s.workspace = vm, workspace
}
