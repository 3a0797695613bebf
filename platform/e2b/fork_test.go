package e2b

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/rfb/rfb"
)

// forkOptionsByRoute selects each way to fork.
var forkOptionsByRoute = map[string]*rfb.CreateOptions{
	"POST /sandboxes/{id}/fork":      nil,
	"POST /sandboxes/{id}/snapshots": {Labels: map[string]string{"role": "fork"}},
}

func (h *harness) assertSnapshotCount(expected int) {
	h.t.Helper()
	h.replaceClient() // the test may have closed it
	assertEqual(h.t, "snapshot count", len(must(h.ListSnapshots(h.t.Context()))), expected)
}

func TestForkInheritsSettingsAndFiles(t *testing.T) {
	for route, opts := range forkOptionsByRoute {
		t.Run(route, func(t *testing.T) {
			h := newHarness(t)
			parent := h.create(rfb.CreateOptions{
				Env: map[string]string{"A": "1"}, Labels: map[string]string{"app": "web"}, CPUCount: 4, MemoryLimitMiB: 1024, Network: newNetwork("a.invalid"),
			})
			h.assertOutput(parent, "echo parent >file", "")
			requireNoError(t, h.connect(parent.ID()).SetTTL(t.Context(), time.Hour))
			forks := must(parent.Fork(t.Context(), 2, opts))
			for _, fork := range forks {
				h.assertOutput(fork, "echo $A; cat file; echo fork >file", "1\nparent\n")
				h.assertNetwork(fork, "a.invalid", "a.invalid")
				h.assertRemainingTTL(fork.ID(), time.Hour)
				for _, info := range []rfb.SandboxInfo{fork.Info(), h.connect(fork.ID()).Info()} {
					assertEqual(t, "size and label", fmt.Sprint(info.CPUCount, info.MemoryLimitMiB, info.Labels["app"]), "4 1024web")
				}
			}
			for _, fork := range forks {
				requireNoError(t, fork.Delete(t.Context()))
			}
			h.assertSnapshotCount(0)
		})
	}
}

func TestForkOptionsOverrideInheritedSettings(t *testing.T) {
	h := newHarness(t)
	opts := newDockerfileOptions(t, "FROM debian\nENV CACHE=$HOME/cache KEPT=${UNSET}kept", nil)
	opts.Env, opts.Labels, opts.Network = map[string]string{"A": "1", "B": "1"}, map[string]string{"a": "1", "b": "1"}, newNetwork("a.invalid")
	parent := h.create(opts)
	fork := must(parent.Fork(t.Context(), 1, &rfb.CreateOptions{
		Env: map[string]string{"B": "2", "CACHE": "it's"}, Labels: map[string]string{"b": "2"}, TTL: time.Hour, Network: newNetwork("*"),
	}))[0]
	h.assertOutput(fork, `echo $A $B $CACHE $KEPT ${E2B_SANDBOX_ID-unset}`, "1 2 it's kept unset\n")
	assertEqual(t, "labels", fmt.Sprint(h.connect(fork.ID()).Info().Labels), "map[a:1 b:2]")
	h.assertRemainingTTL(fork.ID(), time.Hour)
	h.assertNetwork(fork, allTestHosts, "")
	h.assertNetwork(parent, "a.invalid", "a.invalid")

	_, err := parent.Fork(t.Context(), 1, &rfb.CreateOptions{CPUCount: 64})
	assertErrorIs(t, err, errors.ErrUnsupported)
	h.assertSnapshotCount(1)
}

func TestFailedOrCanceledForkLeaksNothing(t *testing.T) {
	for route, opts := range forkOptionsByRoute {
		t.Run(route, func(t *testing.T) {
			h := newHarness(t)
			id := h.create(rfb.CreateOptions{}).ID()
			fork := func(ctx context.Context) error {
				_, err := h.connect(id).Fork(ctx, 3, opts)
				return err
			}
			h.fake.SetSandboxLimit(3)
			assertError(t, fork(t.Context()), "maximum number")
			h.fake.SetSandboxLimit(0)
			requireNoError(t, h.cancelDuring(route, fork))
			h.assertSandboxCount(1)
			h.assertSnapshotCount(0)
		})
	}
}

func TestForkWithLostResponseReportsPossibleLeak(t *testing.T) {
	h := newHarness(t)
	h.interceptAPI("POST /sandboxes/{id}/fork", dropResponse)
	_, err := h.create(rfb.CreateOptions{}).Fork(t.Context(), 1, nil)
	assertError(t, err, "forks may have been created")
	h.assertSandboxCount(2)
}

func TestForkDeletesOnlyAbandonedForkSnapshots(t *testing.T) {
	h := newHarness(t)
	parent := h.create(rfb.CreateOptions{})
	abandoned := "rfb-fork-1-" + newRequestID()
	for _, tag := range []string{abandoned, fmt.Sprintf("rfb-fork-%d-%s", time.Now().Unix(), newRequestID()), "rfb-fork-1-mine"} {
		must(parent.Branch(t.Context(), &rfb.BranchOptions{Tag: tag}))
	}
	requireNoError(t, must(parent.Fork(t.Context(), maxDirectForkCount+1, nil)).Delete(t.Context()))
	requireNoError(t, h.Close())
	h.assertSnapshotCount(2)
	_, err := h.Snapshot(t.Context(), abandoned)
	assertErrorIs(t, err, rfb.ErrNotFound)
}

func TestForkAndBranchOnOldEnvdAreUnsupported(t *testing.T) {
	h := newHarness(t)
	h.fake.SetEnvdVersion("0.4.9")
	sb := h.create(rfb.CreateOptions{})
	_, forkErr := sb.Fork(t.Context(), 1, nil)
	_, branchErr := sb.Branch(t.Context(), nil)
	assertErrorIs(t, forkErr, errors.ErrUnsupported)
	assertErrorIs(t, branchErr, errors.ErrUnsupported)
}

func TestBranchCreatesSnapshotUntilDeleted(t *testing.T) {
	h := newHarness(t)
	source := h.create(rfb.CreateOptions{Env: map[string]string{"A": "1"}})
	h.assertOutput(source, "echo saved >file", "")
	requireNoError(t, source.Suspend(t.Context()))
	assertEqual(t, "source", must(source.Branch(t.Context(), &rfb.BranchOptions{Tag: "saved"})).BranchedFrom, source.ID())
	assertEqual(t, "bootable", must(h.WaitSnapshot(t.Context(), "saved")).Bootable, true)
	assertEqual(t, "listed tag", must(h.ListSnapshots(t.Context()))[0].Tag, "saved")

	restored := must(h.CreateSandbox(t.Context(), "saved", nil))
	h.assertOutput(restored, "echo $A; cat file", "1\nsaved\n")
	assertError(t, h.DeleteSnapshot(t.Context(), "saved", nil), "sandboxes using it")
	requireNoError(t, restored.Delete(t.Context()))
	assertErrorIs(t, h.DeleteSnapshot(t.Context(), "saved:v2", nil), errors.ErrUnsupported)
	for range 2 {
		requireNoError(t, h.DeleteSnapshot(t.Context(), "saved", nil))
	}
	_, err := h.Snapshot(t.Context(), "saved")
	assertErrorIs(t, err, rfb.ErrNotFound)
}

func TestBranchRejectsExistingTagAndOtherModes(t *testing.T) {
	h := newHarness(t)
	sb := h.create(rfb.CreateOptions{})
	for expected, opts := range map[string]*rfb.BranchOptions{
		"already exists": {Tag: "base"}, "lower-case": {Tag: "BASE"}, `only "full"`: {Mode: rfb.BranchDiff},
	} {
		_, err := sb.Branch(t.Context(), opts)
		assertError(t, err, expected)
	}
	h.assertSnapshotCount(0)
}

func TestCanceledOrFailedBranchIsRolledBack(t *testing.T) {
	const route = "POST /sandboxes/{id}/snapshots"
	h := newHarness(t)
	id := h.create(rfb.CreateOptions{}).ID()
	branch := func(ctx context.Context) error {
		_, err := h.connect(id).Branch(ctx, nil)
		return err
	}
	requireNoError(t, h.cancelDuring(route, branch))
	h.interceptAPI(route, dropResponse)
	assertError(t, branch(t.Context()), "branch")
	h.assertSnapshotCount(0)
}
