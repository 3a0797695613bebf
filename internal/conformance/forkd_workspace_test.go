package conformance

import (
	"context"
	"errors"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

// newWorkspace returns a suspendable sandbox with an Env, whose state is "first".
func newWorkspace(t *testing.T, server *rfbtest.Server) *rfb.Sandbox {
	t.Helper()
	sb := must(server.Client().CreateSandbox(t.Context(), "base", &rfb.CreateOptions{Suspendable: true, Env: map[string]string{"STORED": "value"}}))(t)
	setState(t, sb, "first")
	return sb
}

func connectNewClient(t *testing.T, server *rfbtest.Server, id string) *rfb.Sandbox {
	t.Helper()
	return must(newClient(t, server.ClientOptions()).Connect(t.Context(), id, ""))(t)
}

func assertStoredEnv(t *testing.T, sb *rfb.Sandbox) {
	t.Helper()
	assertEqual(t, "$STORED", must(sb.Exec(t.Context(), []string{"sh", "-c", "echo $STORED"}, nil))(t).StdoutText(), "value\n")
}

func TestWorkspaceSurvivesFailureAfterCompletedChange(t *testing.T) {
	for name, fault := range map[string]rfbtest.Fault{"persist error": {FailPersist: true}, "lost reply": {Reset: true}} {
		t.Run(name, func(t *testing.T) {
			server := newFaultQueueServer(t, rfbtest.Options{SharedTap: true})
			server.queueFault(routeCreateWorkspace, 10, fault)
			server.queueFault(routeResumeRequest, 10, fault)
			server.queueFault("POST /v1/snapshots/{tag}/compact", 10, rfbtest.Fault{FailPersist: true})
			sb := newWorkspace(t, server.Server)
			for _, state := range []string{"without a previous state", "with a previous state"} {
				setState(t, sb, state)
				server.queueFault(routeSuspendRequest, 2, fault)
				requireNoError(t, sb.Suspend(t.Context()))
				assertEqual(t, "running VMs", len(server.SandboxIDs()), 0)
				assertEqual(t, "snapshots", listSnapshotTags(t, server.Server), []string{"base", "ws-" + sb.ID() + "-state"})
				assertState(t, connectNewClient(t, server.Server, sb.ID()), state)
			}
			assertStoredEnv(t, connectNewClient(t, server.Server, sb.ID()))
			requireNoError(t, sb.Delete(t.Context()))
			assertControllerIsEmpty(t, server.Server)
		})
	}
}

func TestSuspendWithRepeatedPersistErrorsLeavesSandboxRunning(t *testing.T) {
	server := newFaultyServer(t, routeSuspendRequest, rfbtest.Fault{FailPersist: true})
	sb := newWorkspace(t, server)
	assertErrorContains(t, sb.Suspend(t.Context()), "still running")
	assertState(t, sb, "first")
	requireNoError(t, sb.Delete(t.Context()))
	assertControllerIsEmpty(t, server)
}

func TestLostStateIsRestoredOnlyOnRequest(t *testing.T) {
	failSuspend := func(t *testing.T, server *faultQueueServer, sb *rfb.Sandbox) {
		server.queueFault(routeSuspendRequest, 1, rfbtest.Fault{FailSave: true})
		assertErrorContains(t, sb.Suspend(t.Context()), "No space left", "restore")
	}
	for name, c := range map[string]struct {
		loseVM   func(*testing.T, *faultQueueServer, *rfb.Sandbox)
		expected string
	}{
		"restart":        {func(t *testing.T, server *faultQueueServer, _ *rfb.Sandbox) { requireNoError(t, server.Restart()) }, "first"},
		"failed suspend": {failSuspend, "second"},
		"failed suspend and restart": {func(t *testing.T, server *faultQueueServer, sb *rfb.Sandbox) {
			failSuspend(t, server, sb)
			requireNoError(t, server.Restart())
		}, "second"},
	} {
		t.Run(name, func(t *testing.T) {
			server, ctx := newFaultQueueServer(t, rfbtest.Options{}), t.Context()
			sb := newWorkspace(t, server.Server)
			requireNoError(t, sb.Suspend(ctx))
			setState(t, sb, "second")
			c.loseVM(t, server, sb)
			for _, handle := range []*rfb.Sandbox{sb, connectNewClient(t, server.Server, sb.ID())} {
				assertErrorIs(t, getError(handle.ReadFile(ctx, "state")), rfb.ErrStateLost)
				assertErrorIs(t, getError(handle.Fork(ctx, 1, nil)), rfb.ErrStateLost)
				assertErrorIs(t, handle.Suspend(ctx), rfb.ErrStateLost)
			}
			assertEqual(t, "running VMs", len(server.SandboxIDs()), 0)
			requireNoError(t, sb.Restore(ctx))
			assertState(t, sb, c.expected)
			assertStoredEnv(t, connectNewClient(t, server.Server, sb.ID()))
			requireNoError(t, sb.Delete(ctx))
			assertControllerIsEmpty(t, server.Server)
		})
	}
}

func TestRestoreWithoutSuspendKeepsEnv(t *testing.T) {
	server := rfbtest.NewServer(t, nil)
	sb := newWorkspace(t, server)
	requireNoError(t, server.Restart())
	other := connectNewClient(t, server, sb.ID())
	requireNoError(t, sb.Restore(t.Context()))
	assertStoredEnv(t, other)
}

func TestDeleteAfterFailedSuspendDeletesBackup(t *testing.T) {
	server := newFaultyServer(t, routeSuspendRequest, rfbtest.Fault{FailSave: true})
	sb := newWorkspace(t, server)
	assertErrorContains(t, sb.Suspend(t.Context()), listSnapshotTags(t, server)[1])
	requireNoError(t, server.Client().DeleteSandbox(t.Context(), sb.ID()))
	assertControllerIsEmpty(t, server)
}

func TestHandleFollowsWorkspaceThatAnotherClientSuspended(t *testing.T) {
	server, ctx := rfbtest.NewServer(t, nil), t.Context()
	sb := newWorkspace(t, server)
	requireNoError(t, connectNewClient(t, server, sb.ID()).Suspend(ctx))
	assertSnapshotState(t, server.Client(), must(sb.Branch(ctx, nil))(t), "first")
	assertState(t, sb, "first")
	requireNoError(t, connectNewClient(t, server, sb.ID()).Suspend(ctx))
	fork := must(sb.Fork(ctx, 1, nil))(t)[0]
	assertStoredEnv(t, connectNewClient(t, server, fork.ID()))
}

func TestConcurrentSuspendsAndResumesKeepOneVM(t *testing.T) {
	server, ctx := rfbtest.NewServer(t, nil), t.Context()
	id := newWorkspace(t, server).ID()
	var handles rfb.Group
	for range 4 {
		handles = append(handles, must(server.Client().Connect(ctx, id, ""))(t))
	}
	requireNoError(t, handles.Each(ctx, func(ctx context.Context, _ int, sb *rfb.Sandbox) error { return sb.Suspend(ctx) }))
	requireNoError(t, handles.Each(ctx, func(ctx context.Context, _ int, sb *rfb.Sandbox) error { return sb.Ping(ctx) }))
	assertEqual(t, "suspend requests", countRequests(server, routeSuspendRequest), 1)
	assertEqual(t, "resume requests", countRequests(server, routeResumeRequest), 1)
}

// The controller drops the limit when it resumes.
func TestSuspendableSandboxRejectsMemoryLimit(t *testing.T) {
	server := rfbtest.NewServer(t, nil)
	err := getError(server.Client().CreateSandbox(t.Context(), "base", &rfb.CreateOptions{Suspendable: true, MemoryLimitMiB: 256}))
	assertErrorIs(t, err, errors.ErrUnsupported)
	assertEqual(t, "requests", len(server.Requests()), 0)
}

func TestFailedWorkspaceListingDoesNotDropEnv(t *testing.T) {
	server := newFaultQueueServer(t, rfbtest.Options{})
	newWorkspace(t, server.Server)
	byVMID := connectNewClient(t, server.Server, server.SandboxIDs()[0])
	server.queueFault("GET /v1/workspaces", 100, rfbtest.Fault{Status: 500})
	requireErrorAs[*rfb.HTTPStatusError](t, getError(byVMID.Exec(t.Context(), []string{"true"}, nil)))
	server.queueFault("GET /v1/workspaces", 0, rfbtest.Fault{})
	assertStoredEnv(t, byVMID)
}

func TestConnectedHandleSendsHandlerNoEnvLookup(t *testing.T) {
	for _, guest := range []rfbtest.Guest{rfbtest.RFBAgent, rfbtest.ZBRTGuest} {
		server := rfbtest.NewServer(t, &rfbtest.Options{Guest: guest, Handler: func(_ context.Context, cmd *rfbtest.Command) int {
			assertEqual(t, "the handler's command", cmd.Argv, []string{"program"})
			return 0
		}})
		must(connectNewClient(t, server, newSandbox(t, server.Client()).ID()).Exec(t.Context(), []string{"program"}, nil))(t)
	}
}
