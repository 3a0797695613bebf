package driver

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
)

// maxConcurrentRequests bounds the creates or deletes of one call.
const maxConcurrentRequests = 32

// CreateAll calls create count times, concurrently and as in [Background.Detach],
// and returns all of the sandboxes or none. If create fails after the sandbox
// exists, it returns both, and CreateAll deletes the sandbox.
func (b *Background) CreateAll(ctx context.Context, p Platform, count int, create func(detached context.Context) (Sandbox, error)) ([]Sandbox, error) {
	rollback := func(ctx context.Context, sandboxes []Sandbox) error { return RollBack(ctx, p, sandboxes) }
	return b.Detach(ctx, func(detached context.Context) ([]Sandbox, error) {
		sandboxes := make([]Sandbox, count)
		var failed atomic.Bool
		failures := RunConcurrently(count, func(index int) (err error) {
			if !failed.Load() && ctx.Err() == nil {
				sandboxes[index], err = create(detached)
				failed.CompareAndSwap(false, err != nil)
			}
			return err
		})
		sandboxes = slices.DeleteFunc(sandboxes, func(s Sandbox) bool { return s == nil })
		if !failed.Load() && len(sandboxes) == count {
			return sandboxes, nil
		}
		return nil, joinCreateErrors(ctx, append(failures, rollback(context.WithoutCancel(ctx), sandboxes)))
	}, rollback)
}

// joinCreateErrors returns the first failure together with every leak.
func joinCreateErrors(ctx context.Context, failures []error) error {
	var reported []error
	notRun := true
	for _, err := range failures {
		if err == nil {
			continue
		}
		notRun = notRun && ClassifyError(err).NotRun
		if len(reported) == 0 || errors.Is(err, errLeak) {
			reported = append(reported, err)
		}
	}
	if len(reported) == 0 {
		return MarkNotRun(ctx.Err())
	}
	return JoinErrors(notRun, reported...)
}

// RollBack deletes sandboxes that the caller will not receive, and names each that remains.
func RollBack(ctx context.Context, p Platform, sandboxes []Sandbox) error {
	infos := make([]SandboxInfo, len(sandboxes))
	for i, sandbox := range sandboxes {
		infos[i] = sandbox.GetInfo()
	}
	failures := p.Delete(ctx, infos)
	for i, err := range failures {
		if err != nil {
			failures[i] = NewLeakError(err, "sandbox "+infos[i].ID+" is still running")
		}
	}
	return errors.Join(failures...)
}

// DeleteEach implements [Platform.Delete] with one call of remove per sandbox.
func DeleteEach(sandboxes []SandboxInfo, remove func(index int, info SandboxInfo) error) []error {
	return RunConcurrently(len(sandboxes), func(index int) error {
		if err := remove(index, sandboxes[index]); !errors.Is(err, ErrNotFound) {
			return err
		}
		return nil
	})
}

// RunConcurrently calls run for each index below count, a bounded number at a time, and returns their errors.
func RunConcurrently(count int, run func(index int) error) []error {
	failures := make([]error, count)
	slots := make(chan struct{}, maxConcurrentRequests)
	var running sync.WaitGroup
	for index := range count {
		slots <- struct{}{}
		running.Go(func() {
			failures[index] = run(index)
			<-slots
		})
	}
	running.Wait()
	return failures
}

// PollSnapshot implements [Platform.WaitSnapshot] with p.GetSnapshot.
func PollSnapshot(ctx context.Context, p Platform, tag string) (snapshot Snapshot, err error) {
	err = Poll(ctx, 0, func() (done bool, err error) {
		snapshot, err = p.GetSnapshot(ctx, tag)
		switch {
		case errors.Is(err, ErrNotFound):
			return false, nil
		case err == nil && snapshot.Status == "failed":
			return false, NewRemoteError(nil, "the snapshot has failed: %s", snapshot.Warning)
		}
		return snapshot.Bootable, err
	})
	return snapshot, MarkNotRun(err)
}
