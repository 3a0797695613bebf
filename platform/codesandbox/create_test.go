package codesandbox

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/fake/codesandboxtest"
)

func TestUnsupportedOptionsSendNoRequest(t *testing.T) {
	f := newFixture(t)
	sb := f.createSandbox(nil)
	before := len(f.fake.ListRequests())
	for _, opts := range []rfb.CreateOptions{
		{Labels: map[string]string{"a": "b"}}, {TTL: time.Hour}, {Network: &rfb.Network{}}, {CPUCount: 2}, {MemoryLimitMiB: 4096},
	} {
		_, err := f.client.CreateSandbox(t.Context(), "", &opts)
		assertErrorIs(t, err, errors.ErrUnsupported)
	}
	_, forkErr := sb.Fork(t.Context(), 1, nil)
	_, findErr := f.client.FindSandboxes(t.Context(), map[string]string{"a": "b"})
	for _, err := range []error{forkErr, findErr, sb.SetTTL(t.Context(), time.Hour), sb.SetNetwork(t.Context(), rfb.Network{})} {
		assertErrorIs(t, err, errors.ErrUnsupported)
	}
	if got := f.fake.ListRequests()[before:]; len(got) > 0 {
		t.Errorf("got the requests %v, expected none", got)
	}
}

func TestCreateReportsMissingTemplate(t *testing.T) {
	f := newFixture(t)
	_, err := f.client.CreateSandbox(t.Context(), "space@absent", nil)
	assertError(t, err, "space@absent")
	assertErrorIs(t, err, rfb.ErrNotFound)
}

func TestCreateRetriesTransientStartFailures(t *testing.T) {
	f := newFixture(t)
	f.fake.Inject("/start", codesandboxtest.Reject)
	f.fake.Inject("client/join", codesandboxtest.LoseReply)
	f.fake.Inject("shell/create", codesandboxtest.Reject)
	f.fake.Inject("shell/create", codesandboxtest.NoContainer)
	f.fake.Inject("shell/create", codesandboxtest.LoseReply)
	f.assertSandboxIDs(f.createSandbox(nil).ID())
}

func TestFailedCreateRollsBackAndForksOnce(t *testing.T) {
	for request, fault := range map[string]codesandboxtest.Fault{
		"/fork": codesandboxtest.LoseReply, "/start": codesandboxtest.Reject, "client/join": codesandboxtest.Reject,
	} {
		t.Run(request, func(t *testing.T) {
			f := newFixture(t)
			unrelated := f.createSandbox(nil)
			for range 3 {
				f.fake.Inject(request, fault)
			}
			if _, err := f.client.CreateSandbox(t.Context(), "", nil); err == nil || f.countRequests("/fork") != 2 {
				t.Errorf("got %v after %d forks, expected an error after 2", err, f.countRequests("/fork"))
			}
			f.assertSandboxIDs(unrelated.ID())
		})
	}
}

func TestCreateSandboxesIsAllOrNone(t *testing.T) {
	f := newFixture(t)
	for range 3 {
		f.fake.Inject("/vm/fk0002/start", codesandboxtest.Reject)
	}
	_, err := f.client.CreateSandboxes(t.Context(), "", 3, nil)
	assertError(t, err, "502")
	f.assertSandboxIDs()
	f.waitForConnectionCount(0)
	if group, err := f.client.CreateSandboxes(t.Context(), "", 3, nil); err != nil || len(group) != 3 || len(f.fake.ListSandboxIDs()) != 3 {
		t.Errorf("got %v, %v, expected 3 sandboxes", group, err)
	}
}

func TestCanceledCreateReturnsBeforeResponseAndDeletesSandbox(t *testing.T) {
	f := newFixture(t)
	ctx, cancel := context.WithCancel(t.Context())
	returned := make(chan struct{})
	f.fake.Mux.HandleFunc("POST /sandbox/slow/fork", func(w http.ResponseWriter, r *http.Request) {
		cancel()
		if !driver.WaitForClose(returned, time.Minute) {
			t.Error("CreateSandbox waited for the response")
		}
		r.URL.Path = "/sandbox/" + universalTemplate + "/fork"
		f.fake.Mux.ServeHTTP(w, r)
	})
	_, err := f.client.CreateSandbox(ctx, "slow", nil)
	close(returned)
	assertErrorIs(t, err, context.Canceled)
	if assertNoError(t, f.client.Close()); f.countRequests("DELETE /vm/fk0001") != 1 {
		t.Errorf("got the requests %v, expected one DELETE", f.fake.ListRequests())
	}
	f.assertSandboxIDs()
}

func TestFailedRollbackReportsSandboxID(t *testing.T) {
	f := newFixture(t)
	for range 3 {
		f.fake.Inject("client/join", codesandboxtest.Reject)
		f.fake.Inject("DELETE /vm/fk0001", codesandboxtest.Reject)
	}
	_, err := f.client.CreateSandbox(t.Context(), "", nil)
	assertError(t, err, "sandbox fk0001 is still running")
}
