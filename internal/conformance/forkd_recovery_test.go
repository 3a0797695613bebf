package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

const (
	routeCreateWorkspace = "POST /v1/workspaces"
	routeSuspendRequest  = "POST /v1/workspaces/{name}/suspend"
	routeResumeRequest   = "POST /v1/workspaces/{name}/resume"
)

// A faultQueueServer applies each queued fault to the next request of its route.
type faultQueueServer struct {
	*rfbtest.Server
	mu     sync.Mutex
	queues map[string][]rfbtest.Fault
}

func newFaultQueueServer(t *testing.T, options rfbtest.Options) *faultQueueServer {
	s := &faultQueueServer{queues: map[string][]rfbtest.Fault{}}
	options.Fault = func(r rfbtest.Request) (fault rfbtest.Fault) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if queue := s.queues[r.Op]; len(queue) > 0 {
			fault, s.queues[r.Op] = queue[0], queue[1:]
		}
		return fault
	}
	s.Server = rfbtest.NewServer(t, &options)
	return s
}

func (s *faultQueueServer) queueFault(route string, count int, fault rfbtest.Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queues[route] = slices.Repeat([]rfbtest.Fault{fault}, count)
}

func assertControllerIsEmpty(t *testing.T, server *rfbtest.Server) {
	t.Helper()
	assertEqual(t, "remaining sandboxes", len(must(server.Client().FindSandboxes(t.Context(), nil))(t)), 0)
	assertEqual(t, "remaining snapshots", listSnapshotTags(t, server), []string{"base"})
}

func TestChangesSucceedDespitePersistErrors(t *testing.T) {
	server := rfbtest.NewServer(t, &rfbtest.Options{Fault: func(rfbtest.Request) rfbtest.Fault { return rfbtest.Fault{FailPersist: true} }})
	ctx, client := t.Context(), server.Client()
	group := must(client.CreateSandboxes(ctx, "base", 8, nil))(t)
	setState(t, group[0], "saved")
	for _, opts := range []*rfb.BranchOptions{nil, {Tag: "named"}} {
		snapshot := must(group[0].Branch(ctx, opts))(t)
		assertEqual(t, "BranchedFrom", snapshot.BranchedFrom, group[0].ID())
		assertSnapshotState(t, client, snapshot, "saved")
		requireNoError(t, client.DeleteSnapshot(ctx, snapshot.Tag, nil))
	}
	built := must(client.CreateSnapshot(ctx, "built", ".", ".", nil))(t)
	requireNoError(t, client.DeleteSnapshot(ctx, built.Tag, nil))
	forks := must(group[0].Fork(ctx, 2, nil))(t)
	assertState(t, forks[1], "saved")
	workspace := must(client.CreateSandbox(ctx, "base", &rfb.CreateOptions{Suspendable: true}))(t)
	requireNoError(t, slices.Concat(group, forks, rfb.Group{workspace}).Delete(ctx))
	assertControllerIsEmpty(t, server)
}

func TestBranchWithLostReplyLeaksNoSnapshot(t *testing.T) {
	server := newFaultyServer(t, routeBranch, rfbtest.Fault{Reset: true})
	sb := must(server.Client().CreateSandbox(t.Context(), "base", &rfb.CreateOptions{LiveFork: true}))(t)
	for _, opts := range []*rfb.BranchOptions{nil, {Mode: rfb.BranchLive, NoWait: true}} {
		requireErrorAs[*rfb.TransportError](t, getError(sb.Branch(t.Context(), opts)))
		assertEqual(t, "remaining snapshots", listSnapshotTags(t, server), []string{"base"})
	}
}

func TestCreateWithLostReplyNamesUnclaimedSandbox(t *testing.T) {
	server := newFaultQueueServer(t, rfbtest.Options{})
	claimed := newSandbox(t, server.Client())
	server.queueFault(routeCreate, 1, rfbtest.Fault{Reset: true})
	err := getError(server.Client().CreateSandbox(t.Context(), "base", nil))
	assertErrorContains(t, requireErrorAs[*rfb.TransportError](t, err), "may have created "+server.SandboxIDs()[1]+";")
	assertEqual(t, "names the claimed sandbox", strings.Contains(err.Error(), claimed.ID()), false)
}

func TestDeleteSnapshotAndWorkspaceRetryDroppedRequest(t *testing.T) {
	server := newFaultQueueServer(t, rfbtest.Options{})
	sb := must(server.Client().CreateSandbox(t.Context(), "base", &rfb.CreateOptions{Suspendable: true}))(t)
	server.queueFault("DELETE /v1/snapshots/{tag}", 1, rfbtest.Fault{Drop: true})
	server.queueFault("DELETE /v1/workspaces/{name}", 1, rfbtest.Fault{Drop: true})
	requireNoError(t, server.Client().DeleteSnapshot(t.Context(), must(sb.Branch(t.Context(), nil))(t).Tag, nil))
	requireNoError(t, sb.Delete(t.Context()))
	assertControllerIsEmpty(t, server.Server)
}

func TestFailedSnapshotWriteReportsPausedSource(t *testing.T) {
	server := newFaultQueueServer(t, rfbtest.Options{})
	ctx := t.Context()
	sb := must(server.Client().CreateSandbox(ctx, "base", &rfb.CreateOptions{Suspendable: true}))(t)
	setState(t, sb, "kept")
	for _, save := range []func() error{
		func() error { return getError(sb.Branch(ctx, nil)) },
		func() error { return getError(sb.Branch(ctx, &rfb.BranchOptions{Mode: rfb.BranchDiff})) },
		func() error { return getError(sb.Fork(ctx, 1, nil)) },
		func() error { return sb.Suspend(ctx) },
	} {
		server.queueFault(routeBranch, 1, rfbtest.Fault{FailSave: true})
		assertErrorContains(t, save(), "No space left", "paused", "only a successful branch resumes it")
		must(sb.Branch(ctx, nil))(t)
		assertState(t, sb, "kept")
	}
}

func TestConcurrentSavesWaitForControllerSlot(t *testing.T) {
	for name, save := range map[string]func(context.Context, int, *rfb.Sandbox) error{
		"Branch":  func(ctx context.Context, _ int, sb *rfb.Sandbox) error { return getError(sb.Branch(ctx, nil)) },
		"Suspend": func(ctx context.Context, _ int, sb *rfb.Sandbox) error { return sb.Suspend(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			server := newFaultQueueServer(t, rfbtest.Options{})
			group := must(server.Client().CreateSandboxes(t.Context(), "base", 8, &rfb.CreateOptions{Suspendable: true}))(t)
			server.queueFault(routeBranch, 100, rfbtest.Fault{WorkTime: 100 * time.Millisecond})
			server.queueFault(routeSuspendRequest, 100, rfbtest.Fault{WorkTime: 100 * time.Millisecond})
			requireNoError(t, group.Each(t.Context(), save))
		})
	}
}

func TestCanceledWaitForControllerSlotSendsNoFurtherBranch(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	server := rfbtest.NewServer(t, &rfbtest.Options{Fault: func(r rfbtest.Request) rfbtest.Fault {
		if r.Op != routeBranch {
			return rfbtest.Fault{}
		}
		cancel()
		return rfbtest.Fault{Status: 503, Error: "daemon is at its branch concurrency cap (4); retry shortly"}
	}})
	assertErrorIs(t, getError(newSandbox(t, server.Client()).Branch(ctx, nil)), context.Canceled)
	requireNoError(t, server.Client().Close())
	assertEqual(t, "branch requests", countRequests(server, routeBranch), 1)
}

func TestConcurrentWorkspaceCreatesGetDistinctNamespaces(t *testing.T) {
	server := newFaultQueueServer(t, rfbtest.Options{Remote: true})
	for _, route := range []string{routeCreate, routeCreateWorkspace} {
		server.queueFault(route, 100, rfbtest.Fault{WorkTime: 50 * time.Millisecond})
	}
	namespaces, failures := make([]string, 4), make([]error, 4)
	var creating sync.WaitGroup
	for i := range namespaces {
		creating.Go(func() {
			sb, err := server.Client().CreateSandbox(t.Context(), "base", &rfb.CreateOptions{Suspendable: i > 0, PerChildNetns: true})
			if failures[i] = err; err == nil {
				namespaces[i] = sb.Info().Netns
			}
		})
	}
	creating.Wait()
	requireNoError(t, errors.Join(failures...))
	assertEqual(t, fmt.Sprint("distinct namespaces in ", namespaces), len(slices.Compact(slices.Sorted(slices.Values(namespaces)))), 4)
}

func TestForkInheritsLimitAndLiveFork(t *testing.T) {
	server := rfbtest.NewServer(t, nil)
	ctx := t.Context()
	source := must(server.Client().CreateSandbox(ctx, "base", &rfb.CreateOptions{MemoryLimitMiB: 256, LiveFork: true}))(t)
	child := must(must(server.Client().Connect(ctx, source.ID(), ""))(t).Fork(ctx, 1, nil))(t)[0]
	grandchild := must(child.Fork(ctx, 1, nil))(t)[0]
	assertEqual(t, "MemoryLimitMiB", grandchild.Info().MemoryLimitMiB, 256)
	live := must(grandchild.Branch(ctx, &rfb.BranchOptions{Mode: rfb.BranchLive}))(t)
	requireNoError(t, server.Client().DeleteSnapshot(ctx, live.Tag, nil))
	assertErrorIs(t, getError(source.Fork(ctx, 1, &rfb.CreateOptions{Suspendable: true})), errors.ErrUnsupported)

	for _, sb := range []*rfb.Sandbox{source, child, grandchild} {
		requireNoError(t, newClient(t, server.ClientOptions()).DeleteSandbox(ctx, sb.ID()))
	}
	assertControllerIsEmpty(t, server)
}

func TestDeletingForkAlsoDeletesOldOrphanedForkSnapshots(t *testing.T) {
	server := newFaultQueueServer(t, rfbtest.Options{})
	source := newSandbox(t, server.Client())
	var tags []string
	for _, letter := range []string{"a", "b"} {
		tags = append(tags, must(source.Branch(t.Context(), &rfb.BranchOptions{Tag: "rfb-fork-" + strings.Repeat(letter, 26)}))(t).Tag)
	}
	forks := must(source.Fork(t.Context(), 2, nil))(t)
	inUse := forks[1].Info().SnapshotTag
	listing := fmt.Appendf(nil, `[{"tag":"base","created_at_unix":1},{"tag":%q,"created_at_unix":1},{"tag":%q,"created_at_unix":1},{"tag":%q,"created_at_unix":%d}]`,
		inUse, tags[0], tags[1], time.Now().Unix())
	server.queueFault("GET /v1/snapshots", 1, rfbtest.Fault{Status: 200, Reply: listing})
	requireNoError(t, forks[0].Delete(t.Context()))
	assertEqual(t, "remaining snapshots", listSnapshotTags(t, server.Server), slices.Sorted(slices.Values([]string{"base", inUse, tags[1]})))
}

func TestCreateWaitsForOtherClientsBranchInProgress(t *testing.T) {
	runOnBothControllers(t, func(t *testing.T, server *rfbtest.Server) {
		sb := must(server.Client().CreateSandbox(t.Context(), "base", &rfb.CreateOptions{LiveFork: true}))(t)
		snapshot := must(sb.Branch(t.Context(), &rfb.BranchOptions{Mode: rfb.BranchLive, NoWait: true}))(t)
		must(newClient(t, server.ClientOptions()).CreateSandbox(t.Context(), snapshot.Tag, nil))(t)
		assertEqual(t, "listings (writing, then ready)", countRequests(server, "GET /v1/snapshots"), 2)
	})
}
