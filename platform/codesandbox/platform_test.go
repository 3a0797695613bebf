package codesandbox

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rfb/rfb"
)

func TestInvalidIDSendsNoRequest(t *testing.T) {
	f := newFixture(t)
	for _, id := range []string{"", "..", "a/b", "a?x", "other.test#"} {
		_, connectErr := f.client.Connect(t.Context(), id, "")
		for _, err := range []error{connectErr, f.client.DeleteSandbox(t.Context(), id)} {
			if _, ok := errors.AsType[*rfb.ValidationError](err); !ok {
				t.Errorf("ID %q: got %v, expected a ValidationError", id, err)
			}
		}
	}
	if got := f.fake.ListRequests(); len(got) > 0 {
		t.Errorf("got the requests %v, expected none", got)
	}
}

func TestSuspendAndResumeKeepIdleTimeout(t *testing.T) {
	f := newFixture(t)
	ctx := t.Context()
	sb, err := f.newClient(Options{IdleTimeout: 30 * time.Minute}).CreateSandbox(ctx, "", nil)
	assertNoError(t, err)
	assertState := func(expected string) {
		t.Helper()
		listed, err := f.client.ListSandboxes(ctx)
		if err != nil || len(listed) != 1 {
			t.Fatalf("got %v, %v, expected one sandbox", listed, err)
		}
		for _, info := range []rfb.SandboxInfo{listed[0].Info(), f.connectSandbox(sb.ID()).Info()} {
			if info.ID != sb.ID() || info.State != expected || info.CreatedAt.IsZero() {
				t.Errorf("got %+v, expected the state %s", info, expected)
			}
		}
	}
	for _, handle := range []*rfb.Sandbox{sb, f.connectSandbox(sb.ID())} {
		assertNoError(t, handle.Suspend(ctx))
		assertNoError(t, handle.Suspend(ctx))
		_, err = handle.GetPreview(ctx, 3000)
		assertNoError(t, err)
		assertState("stopped")
		assertNoError(t, handle.Ping(ctx))
		assertState("running")
		if got := f.fake.GetExpiry(sb.ID()).Sub(f.fake.GetMachine(sb.ID()).Created); got != 30*time.Minute {
			t.Errorf("got the idle timeout %v, expected 30m", got)
		}
	}
}

func TestCallsOnDeletedSandboxReturnNotFound(t *testing.T) {
	f := newFixture(t)
	for _, opts := range []Options{{}, {PublicPorts: true}} {
		ctx := t.Context()
		sb, err := f.newClient(opts).CreateSandbox(ctx, "", nil)
		assertNoError(t, err)
		assertNoError(t, f.client.DeleteSandbox(ctx, sb.ID()))
		assertNoError(t, f.client.DeleteSandbox(ctx, sb.ID()))
		_, connectErr := f.client.Connect(ctx, sb.ID(), "")
		_, previewErr := sb.GetPreview(ctx, 80)
		for _, err := range []error{connectErr, previewErr, sb.Suspend(ctx), sb.Ping(ctx)} {
			assertError(t, err, sb.ID())
			assertErrorIs(t, err, rfb.ErrNotFound)
		}
	}
}

func TestPreviewIsPrivateUnlessCreatedWithPublicPorts(t *testing.T) {
	f := newFixture(t)
	for _, isPublic := range []bool{false, true} {
		created, err := f.newClient(Options{PublicPorts: isPublic}).CreateSandbox(t.Context(), "", nil)
		assertNoError(t, err)
		id := created.ID()
		connected, err := f.newClient(Options{PublicPorts: !isPublic}).Connect(t.Context(), id, "")
		assertNoError(t, err)
		if got := f.fake.IsPreviewAllowed(id, nil); got != isPublic || !f.fake.IsPrivate(id) {
			t.Errorf("PublicPorts %t: got access without a token %t, private files %t", isPublic, got, f.fake.IsPrivate(id))
		}
		for _, sb := range []*rfb.Sandbox{created, connected} {
			got, err := sb.GetPreview(t.Context(), 3000)
			if err != nil || got.URL != "https://"+id+"-3000.csb.app" || !f.fake.IsPreviewAllowed(id, got.Header) || (got.Header == nil) != isPublic {
				t.Errorf("PublicPorts %t: got %v, %v", isPublic, got, err)
			}
		}
	}
}

func TestListReadsEveryPage(t *testing.T) {
	f := newFixture(t)
	p := newTestPlatform(t, Options{APIKey: f.fake.Key, BaseURL: f.fake.URL}, nil)
	for range pageSize + 2 {
		_, err := p.forkTemplate(t.Context(), nil, universalTemplate, []string{sdkTag})
		assertNoError(t, err)
	}
	if listed, err := f.client.FindSandboxes(t.Context(), nil); err != nil || len(listed) != pageSize+2 {
		t.Errorf("got %d sandboxes, %v, expected %d", len(listed), err, pageSize+2)
	}
}

func TestListValidatesPages(t *testing.T) {
	listPages := func(id, afterSecond string) ([]*rfb.Sandbox, error) {
		opts := startAPI(t, func(w http.ResponseWriter, r *http.Request) {
			next := map[string]string{"1": "2", "2": afterSecond}[r.URL.Query().Get("page")]
			fmt.Fprintf(w, `{"success":true,"data":{"sandboxes":[{"id":%q,"new":1}],"pagination":{"next_page":%s}}}`, id, next)
		})
		return newClient(t, opts, rfb.Options{}).ListSandboxes(t.Context())
	}
	if listed, err := listPages("a", "null"); err != nil || len(listed) != 1 {
		t.Errorf("got %v, %v, expected one sandbox", listed, err)
	}
	_, err := listPages("a", "1")
	assertError(t, err, "did not terminate")
	_, err = listPages("../a", "null")
	assertError(t, err, "valid sandbox IDs")
}

func TestDeleteShutsDownVMAfterConflict(t *testing.T) {
	var stopped atomic.Bool
	opts := startAPI(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/vm/a/shutdown" {
			stopped.Store(true)
		} else if !stopped.Load() {
			w.WriteHeader(http.StatusConflict)
		}
		io.WriteString(w, `{"success":true,"data":{}}`)
	})
	assertNoError(t, newClient(t, opts, rfb.Options{}).DeleteSandbox(t.Context(), "a"))
}

func TestErrorResponsesIncludeHintAndOmitKey(t *testing.T) {
	for _, c := range []struct {
		status         int
		body, expected string
	}{
		{404, "404 page not found", "check " + urlEnv},
		{200, "{}", "check " + urlEnv},
		{200, "<html>", "invalid JSON"},
		{200, `{"success":false,"errors":["no: csb_secret_key"]}`, "reports a failure"},
		{403, `{"success":false,"errors":[{"message":"csb_secret_key is bad"}]}`, "is bad (check " + keyEnv},
		{429, `{"success":false,"errors":["Rate limit"]}`, "limit of running VMs"},
	} {
		opts := startAPI(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("x-csb-rate-hourly-remaining", "10")
			w.Header().Set("x-csb-vms-remaining", "0")
			w.WriteHeader(c.status)
			io.WriteString(w, c.body)
		})
		client := newClient(t, opts, rfb.Options{})
		_, listErr := client.ListSandboxes(t.Context())
		_, connectErr := client.Connect(t.Context(), "a", "")
		for _, err := range []error{listErr, connectErr, client.DeleteSandbox(t.Context(), "a")} {
			if assertError(t, err, c.expected); strings.Contains(fmt.Sprint(err), testKey) || errors.Is(err, rfb.ErrNotFound) {
				t.Errorf("got %v, expected neither the key nor ErrNotFound", err)
			}
		}
	}
}
