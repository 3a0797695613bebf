package daytona

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/rfb/rfb"
)

func TestOpenResumesSandbox(t *testing.T) {
	for states, expectedStarts := range map[string]int{
		"started": 0, "stopped": 1, "archived": 1, "paused": 1,
		"started started stopping stopped": 1, // the state lags behind a stop
		"starting starting novel started":  0,
	} {
		t.Run(states, func(t *testing.T) {
			f := newFixture(t)
			id := f.createSandbox(nil).ID()
			f.fake.SetStates(id, strings.Fields(states)...)
			requireNoError(t, f.connectSandbox(id).Ping(t.Context()))
			if got := f.countRequests("POST", "/start"); got != expectedStarts {
				t.Errorf("got %d starts, expected %d", got, expectedStarts)
			}
		})
	}
}

func TestSuspendWaitsAndIsIdempotent(t *testing.T) {
	f := newFixture(t)
	sb := f.createWithFile()
	f.fake.SetStates(sb.ID(), "starting", "starting", "starting", "started")
	for range 2 {
		requireNoError(t, sb.Suspend(t.Context()))
		if list, err := f.ListSandboxes(t.Context()); err != nil || list[0].Info().State != "stopped" {
			t.Fatalf("got %v, %v, expected a stopped sandbox", list, err)
		}
	}
	f.assertFileKept(sb)
}

func TestSuspendSucceedsIfAnotherStopFinishesFirst(t *testing.T) {
	f := newFixture(t)
	sb := f.createSandbox(nil)
	f.intercept("POST", "/stop", func(r *http.Request, forward roundTripper) (*http.Response, error) {
		f.fake.SetStates(sb.ID(), "stopped")
		return forward(r)
	})
	requireNoError(t, sb.Suspend(t.Context()))
}

func TestDeleteRetriesConflictAndIsIdempotent(t *testing.T) {
	f := newFixture(t)
	id := f.createSandbox(nil).ID()
	f.fake.SetStates(id, "stopping", "stopping", "stopping", "stopped")
	for range 4 {
		requireNoError(t, f.DeleteSandbox(t.Context(), id))
		f.assertNoSandboxes()
	}
}

func TestMissingOrFailedSandboxReturnsError(t *testing.T) {
	f := newFixture(t)
	missing, failed := f.createSandbox(nil), f.createSandbox(nil)
	f.fake.KillSandbox(missing.ID())
	f.fake.SetStates(failed.ID(), "error")
	for sb, expected := range map[*rfb.Sandbox]string{missing: "does not exist", failed: "state is error"} {
		pingErr := sb.Ping(t.Context())
		_, previewErr := sb.GetPreview(t.Context(), 80)
		for _, err := range []error{pingErr, previewErr, sb.Suspend(t.Context())} {
			assertError(t, err, sb.ID(), expected)
			if got := errors.Is(err, rfb.ErrNotFound); got != (sb == missing) {
				t.Errorf("%v: got %v for ErrNotFound", err, got)
			}
		}
	}
	requireNoError(t, failed.Delete(t.Context()))
}

func TestFullDiskIsRecoveredInPlace(t *testing.T) {
	f := newFixture(t)
	sb := f.createWithFile()
	f.fake.SetRecoverableError(sb.ID(), "write /data: No space left on device")
	f.assertFileKept(sb)
}

func TestRecoveryFromBackupRequiresRestore(t *testing.T) {
	f := newFixture(t)
	sb := f.createWithFile()
	f.fake.SetRecoverableError(sb.ID(), "timeout while starting")
	assertErrorIs(t, sb.Ping(t.Context()), rfb.ErrStateLost, "timeout while starting", "older backup")
	if count := f.countRequests("POST", "/recover"); count > 0 {
		t.Errorf("got %d recoveries, expected none", count)
	}
	requireNoError(t, sb.Restore(t.Context()))
	requireNoError(t, sb.Ping(t.Context()))
}

func TestPreviewResumesSandboxAndLastsOneHour(t *testing.T) {
	f := newFixture(t)
	sb := f.createSandbox(nil)
	f.fake.SetStates(sb.ID(), "stopped")
	preview, err := sb.GetPreview(t.Context(), 3000)
	if isRunning := f.fake.GetMachine(sb.ID()).IsRunning(); err != nil || preview.URL != "https://3000-valid3600s.proxy.example" || !isRunning {
		t.Errorf("got %+v, %v, running: %v, expected a one-hour URL of a running sandbox", preview, err, isRunning)
	}
}

func (f *fixture) reducePageSize(suffix string) {
	f.intercept("GET", suffix, func(r *http.Request, forward roundTripper) (*http.Response, error) {
		r.URL.RawQuery = strings.Replace(r.URL.RawQuery, "limit=200", "limit=2", 1)
		return forward(r)
	})
}

func TestListReadsEveryPage(t *testing.T) {
	f := newFixture(t)
	f.reducePageSize("/sandbox")
	for range 5 {
		f.createSandbox(nil)
	}
	list, err := f.ListSandboxes(t.Context())
	requireNoError(t, err)
	isComplete := slices.EqualFunc(list, f.fake.ListSandboxIDs(), func(sb *rfb.Sandbox, id string) bool {
		info := sb.Info()
		return info.ID == id && info.State == "started" && info.SnapshotTag == "daytona-small" && !info.CreatedAt.IsZero()
	})
	if pageCount := f.countRequests("GET", "/sandbox"); !isComplete || pageCount != 3 {
		t.Errorf("got %v in %d pages, expected 5 sandboxes in 3", list, pageCount)
	}
}

func TestListRejectsEndlessPagination(t *testing.T) {
	f := newScriptedFixture(t, func(*http.Request) (*http.Response, error) {
		return newResponse(200, `{"items":[],"nextCursor":"`+generateNonce()+`"}`)
	})
	_, err := f.ListSandboxes(t.Context())
	assertError(t, err, "did not terminate")
}

func TestFindFiltersLabelsOnServerAndClient(t *testing.T) {
	var filter string
	f := newScriptedFixture(t, func(r *http.Request) (*http.Response, error) {
		filter = r.URL.Query().Get("labels")
		return newResponse(200, `{"items":[
			{"id":"other value","labels":{"team":"a&b=c d!","empty":""}},
			{"id":"missing label","labels":{"team":"a&b=c d"}},
			{"id":"deleted","desiredState":"destroyed","labels":{"team":"a&b=c d","empty":""}},
			{"id":"match","labels":{"team":"a&b=c d","empty":"","extra":"x"}}]}`)
	})
	found, err := f.FindSandboxes(t.Context(), map[string]string{"team": "a&b=c d", "empty": ""})
	if err != nil || len(found) != 1 || found[0].ID() != "match" {
		t.Errorf("got %v, %v, expected only match", found, err)
	}
	assertContains(t, filter, `"empty":""`, "b=c d")
}

func TestOpenFetchesMissingToolboxURL(t *testing.T) {
	f := newFixture(t)
	id := f.createSandbox(nil).ID()
	f.intercept("GET", "/sandbox/my-name", func(*http.Request, roundTripper) (*http.Response, error) {
		return newResponse(200, `{"id":"`+id+`","state":"started"}`)
	})
	requireNoError(t, f.connectSandbox("my-name").Ping(t.Context()))
}

func TestOperationsUseMinimalRequestCount(t *testing.T) {
	f := newFixture(t)
	ctx, id := t.Context(), f.createSandbox(nil).ID()
	var sb *rfb.Sandbox
	f.assertRequestCount(1, func() error { sb = f.connectSandbox(id); return nil })
	f.assertRequestCount(1, func() error { return sb.WriteFile(ctx, "a", []byte("a"), nil) })
	f.assertRequestCount(1, func() error { _, err := sb.ReadFile(ctx, "a"); return err })
	f.assertRequestCount(1, func() error { return sb.Delete(ctx) })
}
