package forkd

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// forkTagPrefix marks a snapshot that exists only for the sandboxes forked from
// it, so that any client can delete it with the last of them.
const forkTagPrefix = "rfb-fork-"

// orphanAge is the age after which no Fork can still be creating sandboxes from its snapshot.
const orphanAge = 24 * time.Hour

var isForkTag = regexp.MustCompile("^" + forkTagPrefix + "[a-z2-7]{26}$").MatchString

func (s *sandbox) Fork(ctx context.Context, req driver.CreateRequest) ([]driver.Sandbox, error) {
	p := s.platform
	if err := checkCreate(req); err != nil {
		return nil, err
	}
	vm, err := s.getRunningVM(ctx)
	if err == nil {
		req, err = s.inheritOptions(ctx, vm, req)
	}
	if err = cmp.Or(err, checkCreate(req)); err != nil {
		return nil, driver.MarkNotRun(err)
	}
	req.Tag, req.PerChildNetns = forkTagPrefix+newRandomName(26), true
	return p.config.Background.Detach(ctx, func(detached context.Context) ([]driver.Sandbox, error) {
		if _, err := p.controller.saveBranch(ctx, detached, vm.ID, branchRequest{Tag: req.Tag, Wait: true, ownsTag: true}); err != nil {
			return nil, err
		}
		forks, err := p.createSandboxes(ctx, detached, req)
		if err != nil {
			p.config.Background.RecordError(p.controller.rollBackFork(detached, req.Tag))
		}
		return forks, err
	}, p.rollBack)
}

func (s *sandbox) inheritOptions(ctx context.Context, vm VM, req driver.CreateRequest) (driver.CreateRequest, error) {
	req.MemoryLimitMiB = cmp.Or(req.MemoryLimitMiB, vm.MemoryLimitMiB)
	req.Forkd.Transport = cmp.Or(req.Forkd.Transport, s.options.Transport)
	if !req.Suspendable {
		req.Forkd.LiveFork = req.Forkd.LiveFork || s.options.LiveFork
		req.Forkd.Hugepages = req.Forkd.Hugepages || s.options.Hugepages
	}
	inherited, err := s.getEnv(ctx, vm)
	env := map[string]string{}
	maps.Copy(env, inherited)
	maps.Copy(env, req.Env)
	req.Env = env
	return req, err
}

// rollBackFork deletes a failed fork's snapshot, and the VMs of a create whose reply was lost.
func (c *Client) rollBackFork(ctx context.Context, tag string) error {
	vms, err := c.ListVMs(ctx)
	if forks := slices.DeleteFunc(vms, func(vm VM) bool { return vm.SnapshotTag != tag }); len(forks) > 0 {
		return c.rollBackVMs(ctx, forks)
	}
	if err != nil {
		err = driver.NewLeakError(err, "sandboxes of snapshot "+tag+" may still be running")
	}
	return errors.Join(err, c.discardSnapshot(ctx, tag))
}

// deleteUnusedForkSnapshots deletes each fork's snapshot with its last sandbox.
// failures contains the error of each sandbox's deletion, and receives the snapshots'.
func (c *Client) deleteUnusedForkSnapshots(ctx context.Context, deleted []VM, failures []error) {
	indexByTag := map[string]int{}
	for i, vm := range deleted {
		if failures[i] == nil && isForkTag(vm.SnapshotTag) {
			indexByTag[vm.SnapshotTag] = i
		}
	}
	if len(indexByTag) == 0 {
		return
	}
	var snapshots []Snapshot
	var listing sync.WaitGroup
	listing.Go(func() { snapshots, _ = c.ListSnapshots(ctx) }) // only for orphans, which a later call can delete
	all, err := c.getInventory(ctx)
	listing.Wait()
	for tag, i := range indexByTag {
		if failures[i] = err; err == nil && !all.usesSnapshot(tag) {
			failures[i] = c.discardSnapshot(ctx, tag)
		}
	}
	// A killed client or a reboot of the host leaves a snapshot without a last sandbox.
	for _, snapshot := range snapshots {
		isOld := snapshot.CreatedAtUnix != 0 && time.Since(time.Unix(snapshot.CreatedAtUnix, 0)) > orphanAge
		if err == nil && isOld && isForkTag(snapshot.Tag) && !all.usesSnapshot(snapshot.Tag) {
			c.DeleteSnapshot(ctx, snapshot.Tag, "")
		}
	}
}
