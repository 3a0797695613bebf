package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

func setState(t *testing.T, sb *rfb.Sandbox, state string) {
	t.Helper()
	requireNoError(t, sb.WriteFile(t.Context(), "state", []byte(state), nil))
}

func assertState(t *testing.T, sb *rfb.Sandbox, expected string) {
	t.Helper()
	assertEqual(t, "the state", string(must(sb.ReadFile(t.Context(), "state"))(t)), expected)
}

func assertSnapshotState(t *testing.T, client *rfb.RfbClient, snapshot *rfb.Snapshot, expected string) {
	t.Helper()
	sb := must(client.CreateSandbox(t.Context(), snapshot.Tag, nil))(t)
	assertState(t, sb, expected)
	requireNoError(t, sb.Delete(t.Context()))
}

func TestBranchCapturesStateInEveryMode(t *testing.T) {
	runOnBothControllers(t, func(t *testing.T, server *rfbtest.Server) {
		ctx, client := t.Context(), server.Client()
		sb := must(client.CreateSandbox(ctx, "base", &rfb.CreateOptions{LiveFork: true}))(t)
		for i, opts := range []rfb.BranchOptions{
			{Mode: rfb.BranchDiff}, {}, {Mode: rfb.BranchDiff}, {Mode: rfb.BranchFull, Tag: "mine"}, {Mode: rfb.BranchLive}, {Mode: rfb.BranchLive, NoWait: true},
		} {
			setState(t, sb, fmt.Sprint(i))
			snapshot := must(sb.Branch(ctx, &opts))(t)
			setState(t, sb, "later")
			if snapshot.BranchedFrom != sb.ID() || snapshot.Bootable == opts.NoWait || (snapshot.DiffTime > 0) != (opts.Mode == rfb.BranchDiff) {
				t.Errorf("%+v returned %+v", opts, snapshot)
			}
			assertSnapshotState(t, client, snapshot, fmt.Sprint(i))
		}
		assertErrorContains(t, getError(sb.Branch(ctx, &rfb.BranchOptions{Tag: "mine"})), "409", "already exists")
		requireErrorAs[*rfb.ValidationError](t, getError(sb.Branch(ctx, &rfb.BranchOptions{NoWait: true})))
		requireErrorAs[*rfb.ValidationError](t, getError(sb.Branch(ctx, &rfb.BranchOptions{Mode: "quick"})))
		assertEqual(t, "the branch count", must(client.Connect(ctx, sb.ID(), ""))(t).Info().BranchCount, 6)
	})
}

// The controller would restore half-written memory, or list a deleted snapshot again.
func TestCreateAndDeleteWaitForBranchInProgress(t *testing.T) {
	const list = "GET /v1/snapshots" // the server shows it as writing once
	runOnBothControllers(t, func(t *testing.T, server *rfbtest.Server) {
		ctx, client := t.Context(), server.Client()
		sb := must(client.CreateSandbox(ctx, "base", &rfb.CreateOptions{LiveFork: true}))(t)
		for route, use := range map[string]func(tag string) error{
			routeCreate:                  func(tag string) error { return getError(client.CreateSandbox(ctx, tag, nil)) },
			"DELETE /v1/snapshots/{tag}": func(tag string) error { return client.DeleteSnapshot(ctx, tag, nil) },
		} {
			snapshot := must(sb.Branch(ctx, &rfb.BranchOptions{Mode: rfb.BranchLive, NoWait: true}))(t)
			before := len(server.Requests())
			requireNoError(t, use(snapshot.Tag))
			var sent []string
			for _, request := range server.Requests()[before:] {
				sent = append(sent, request.Op)
			}
			assertEqual(t, "the requests", sent, []string{list, list, route})
		}
	})
}

func TestDiffBranchWithoutBaseFallsBackToFull(t *testing.T) {
	for name, invalidateBase := range map[string]func(*testing.T, *rfb.RfbClient, *rfb.Sandbox){
		"its own snapshot is deleted": func(t *testing.T, client *rfb.RfbClient, _ *rfb.Sandbox) {
			requireNoError(t, client.DeleteSnapshot(t.Context(), "base", nil))
		},
		"its last branch is deleted": func(t *testing.T, client *rfb.RfbClient, sb *rfb.Sandbox) {
			requireNoError(t, client.DeleteSnapshot(t.Context(), must(sb.Branch(t.Context(), nil))(t).Tag, nil))
		},
		"its forks are deleted": func(t *testing.T, _ *rfb.RfbClient, sb *rfb.Sandbox) {
			requireNoError(t, must(sb.Fork(t.Context(), 1, nil))(t).Delete(t.Context()))
		},
		"its last branch failed": func(t *testing.T, _ *rfb.RfbClient, sb *rfb.Sandbox) {
			assertErrorContains(t, getError(sb.Branch(t.Context(), &rfb.BranchOptions{Mode: rfb.BranchLive})), "500")
		},
		"its tag is reused": func(t *testing.T, client *rfb.RfbClient, sb *rfb.Sandbox) {
			opts := &rfb.BranchOptions{Tag: "reused"}
			requireNoError(t, client.DeleteSnapshot(t.Context(), must(sb.Branch(t.Context(), opts))(t).Tag, nil))
			must(newSandbox(t, client).Branch(t.Context(), opts))(t)
		},
	} {
		t.Run(name, func(t *testing.T) {
			runOnBothControllers(t, func(t *testing.T, server *rfbtest.Server) {
				sb := newSandbox(t, server.Client())
				setState(t, sb, "kept")
				invalidateBase(t, server.Client(), sb)
				snapshot := must(sb.Branch(t.Context(), &rfb.BranchOptions{Mode: rfb.BranchDiff}))(t)
				assertEqual(t, "DiffTime", snapshot.DiffTime, 0)
				assertSnapshotState(t, server.Client(), snapshot, "kept")
			})
		})
	}
}

func TestForkCopiesStateAndLeaksNoSnapshot(t *testing.T) {
	server := rfbtest.NewServer(t, &rfbtest.Options{SharedTap: true})
	ctx, client := t.Context(), server.Client()
	source := newSandbox(t, client)
	setState(t, source, "shared")
	forks := must(source.Fork(ctx, 3, nil))(t)
	setState(t, forks[0], "its own")
	assertState(t, forks[1], "shared")
	assertState(t, source, "shared")
	grandchild := must(forks[0].Fork(ctx, 1, nil))(t)[0]
	assertState(t, grandchild, "its own")

	requireNoError(t, client.DeleteSandbox(ctx, grandchild.ID()))
	requireNoError(t, forks[:2].Delete(ctx))
	assertEqual(t, "snapshots while a fork runs", listSnapshotTags(t, server), []string{"base", forks[2].Info().SnapshotTag})
	requireNoError(t, must(newClient(t, server.ClientOptions()).Connect(ctx, forks[2].ID(), ""))(t).Delete(ctx))
	assertEqual(t, "remaining snapshots", listSnapshotTags(t, server), []string{"base"})

	similarlyNamed := must(source.Branch(ctx, &rfb.BranchOptions{Tag: "rfb-fork-mine"}))(t)
	requireNoError(t, must(client.CreateSandboxes(ctx, similarlyNamed.Tag, 2, nil))(t).Delete(ctx))
	assertEqual(t, "remaining snapshots", listSnapshotTags(t, server), []string{"base", similarlyNamed.Tag})
}

func TestFailedForkLeaksNoResources(t *testing.T) {
	for _, route := range []string{routeBranch, routeCreate} {
		for name, fault := range map[string]rfbtest.Fault{"unavailable": {Status: 503}, "failed": {Status: 500}, "reply lost": {Reset: true}} {
			t.Run(route+" "+name, func(t *testing.T) {
				var enabled atomic.Bool
				server := rfbtest.NewServer(t, &rfbtest.Options{Fault: func(r rfbtest.Request) rfbtest.Fault {
					if r.Op == route && enabled.Load() {
						return fault
					}
					return rfbtest.Fault{}
				}})
				source := newSandbox(t, server.Client())
				enabled.Store(true)
				requireErrorAs[rfb.RfbError](t, getError(source.Fork(t.Context(), 2, nil)))
				assertEqual(t, "remaining sandboxes", server.SandboxIDs(), []string{source.ID()})
				assertEqual(t, "remaining snapshots", listSnapshotTags(t, server), []string{"base"})
			})
		}
	}
}

func TestCancelledBranchOrForkRollsBackAndPreservesSource(t *testing.T) {
	branch := func(opts *rfb.BranchOptions) func(context.Context, *rfb.Sandbox) error {
		return func(ctx context.Context, sb *rfb.Sandbox) error { return getError(sb.Branch(ctx, opts)) }
	}
	fork := func(ctx context.Context, sb *rfb.Sandbox) error { return getError(sb.Fork(ctx, 2, nil)) }
	for name, c := range map[string]struct {
		blockedRoute string
		call         func(context.Context, *rfb.Sandbox) error
		deletes      int
	}{
		"branch":                {routeBranch, branch(nil), 0},
		"branch without a wait": {routeBranch, branch(&rfb.BranchOptions{Mode: rfb.BranchLive, NoWait: true}), 0},
		"fork while branching":  {routeBranch, fork, 0},
		"fork while creating":   {routeCreate, fork, 2},
	} {
		t.Run(name, func(t *testing.T) {
			server := newGatedServer(t, "")
			source := must(server.Client().CreateSandbox(t.Context(), "base", &rfb.CreateOptions{LiveFork: true}))(t)
			server.route.Store(c.blockedRoute)
			client := newClient(t, server.ClientOptions())
			handle := must(client.Connect(t.Context(), source.ID(), ""))(t)
			server.cancelWhileBlocked(t, func(ctx context.Context) error { return c.call(ctx, handle) })
			requireNoError(t, client.Close())
			requireNoError(t, source.Ping(t.Context()))
			assertEqual(t, "deletes", countRequests(server.Server, routeDelete), c.deletes)
			assertEqual(t, "remaining sandboxes", server.SandboxIDs(), []string{source.ID()})
			assertEqual(t, "remaining snapshots", listSnapshotTags(t, server.Server), []string{"base"})
		})
	}
}

// The real controller removes a VM from its registry during a branch, and allocates
// namespaces from that registry. This server rejects requests that would collide there.
func TestConcurrentForksDoNotCollide(t *testing.T) {
	var mu sync.Mutex
	var serving []string // the sandboxes being branched, and "" for a create
	server := rfbtest.NewServer(t, &rfbtest.Options{Fault: func(r rfbtest.Request) rfbtest.Fault {
		if r.Op != routeCreate && r.Op != routeBranch {
			return rfbtest.Fault{}
		}
		mu.Lock()
		defer mu.Unlock()
		if slices.ContainsFunc(serving, func(id string) bool { return id == r.Sandbox || id == "" || r.Sandbox == "" }) {
			return rfbtest.Fault{Error: "collision"}
		}
		serving = append(serving, r.Sandbox)
		mu.Unlock()
		time.Sleep(10 * time.Millisecond)
		mu.Lock()
		serving = slices.DeleteFunc(serving, func(id string) bool { return id == r.Sandbox })
		return rfbtest.Fault{}
	}})
	sources := must(server.Client().CreateSandboxes(t.Context(), "base", 3, nil))(t)
	requireNoError(t, slices.Repeat(sources, 2).Each(t.Context(), func(ctx context.Context, _ int, sb *rfb.Sandbox) error {
		return getError(sb.Fork(ctx, 1, nil))
	}))
	assertEqual(t, "sandboxes", len(server.SandboxIDs()), 9)
}

// On the real controller they would share a temporary file.
func TestConcurrentDiffBranchesAreSerialized(t *testing.T) {
	var serving sync.Mutex
	server := rfbtest.NewServer(t, &rfbtest.Options{Fault: func(r rfbtest.Request) rfbtest.Fault {
		if r.Op == routeBranch {
			if !serving.TryLock() {
				return rfbtest.Fault{Error: "collision"}
			}
			defer serving.Unlock()
			time.Sleep(10 * time.Millisecond)
		}
		return rfbtest.Fault{}
	}})
	sources := must(server.Client().CreateSandboxes(t.Context(), "base", 4, nil))(t)
	requireNoError(t, sources.Each(t.Context(), func(ctx context.Context, _ int, sb *rfb.Sandbox) error {
		return getError(sb.Branch(ctx, &rfb.BranchOptions{Mode: rfb.BranchDiff}))
	}))
}

func TestBranchConflictWithOtherClientIsSafeToRetry(t *testing.T) {
	server := newFaultyServer(t, routeBranch, rfbtest.Fault{Status: 404, Error: "sandbox x not found"})
	err := getError(newSandbox(t, server.Client()).Branch(t.Context(), nil))
	assertErrorContains(t, err, "another client is branching it")
	assertEqual(t, "ErrNotFound", errors.Is(err, rfb.ErrNotFound), false)
	assertEqual(t, "SafeToRetry", rfb.SafeToRetry(err), true)
}

func TestGroupContinuesAfterFailureAndReportsSandboxID(t *testing.T) {
	var undeletableID atomic.Value
	server := rfbtest.NewServer(t, &rfbtest.Options{Fault: func(r rfbtest.Request) rfbtest.Fault {
		if r.Op == routeDelete && r.Sandbox == undeletableID.Load() {
			return rfbtest.Fault{Error: "registry remove: disk full"}
		}
		return rfbtest.Fault{}
	}})
	group := must(server.Client().CreateSandboxes(t.Context(), "base", 3, nil))(t)
	group = append(group, newSandbox(t, newClient(t, server.ClientOptions())))
	errOdd := errors.New("odd")
	err := group.Each(t.Context(), func(ctx context.Context, i int, sb *rfb.Sandbox) error {
		if i%2 == 1 {
			return errOdd
		}
		return sb.WriteFile(ctx, "state", fmt.Append(nil, i), nil)
	})
	assertErrorIs(t, err, errOdd)
	assertEqual(t, "the errors", strings.Split(err.Error(), "\n"), []string{"sandbox " + group[1].ID() + ": odd", "sandbox " + group[3].ID() + ": odd"})
	assertState(t, group[0], "0")
	assertState(t, group[2], "2")

	undeletableID.Store(group[1].ID())
	assertErrorContains(t, group.Delete(t.Context()), group[1].ID(), "disk full")
	assertEqual(t, "remaining sandboxes", server.SandboxIDs(), []string{group[1].ID()})
	requireNoError(t, group[1].Ping(t.Context()))
}
