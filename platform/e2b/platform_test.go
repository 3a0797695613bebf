package e2b

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/driver"
)

func setEnv(t *testing.T, values map[string]string) {
	for _, name := range []string{keyEnv, "E2B_DOMAIN", "E2B_API_URL", "E2B_SANDBOX_URL"} {
		t.Setenv(name, values[name])
	}
}

func TestNewNamesInvalidSettingButNotItsValue(t *testing.T) {
	for _, setting := range [][2]string{
		{keyEnv, ""}, {keyEnv, "secret\nsecret"}, {"E2B_DOMAIN", "https://secret.invalid"},
		{"E2B_API_URL", "secret.invalid"}, {"E2B_SANDBOX_URL", "http://a:secret@b.invalid"},
	} {
		setEnv(t, map[string]string{keyEnv: "key"})
		t.Setenv(setting[0], setting[1])
		if _, err := New(nil); err == nil || !strings.Contains(err.Error(), setting[0]) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, expected an error with the variable's name but not its value", setting, err)
		}
	}
}

func TestNewReadsEmptyOptionsFromEnvironment(t *testing.T) {
	setEnv(t, map[string]string{keyEnv: "from-env", "E2B_DOMAIN": "env.invalid"})
	resolved := must(New(&Options{Domain: "option.invalid"})).(*connector)
	assertEqual(t, "key and URL", resolved.APIKey+" "+resolved.BaseURL, "from-env https://api.option.invalid")
}

func TestOptionsAndPlatformDoNotPrintKey(t *testing.T) {
	setEnv(t, nil)
	opts := &Options{APIKey: "secret-key"}
	platform := must(New(opts))
	var printed strings.Builder
	for _, value := range []any{opts, *opts, platform, rfb.Options{Platform: platform}} {
		fmt.Fprintf(&printed, "%v %+v %#v\n", value, value, value)
	}
	slog.New(slog.NewJSONHandler(&printed, nil)).Info("", "options", opts, "platform", platform)
	if strings.Contains(printed.String(), opts.APIKey) {
		t.Errorf("the key is in %s", &printed)
	}
}

func TestURLsDeriveFromDomain(t *testing.T) {
	p := newPlatform(Options{Domain: "default.invalid"}, driver.Config{})
	for domain, expected := range map[string]string{"": "https://49983-abc.default.invalid", "eu.invalid": "https://49983-abc.eu.invalid"} {
		rec := &record{SandboxID: "abc", Domain: domain}
		assertEqual(t, "envd URL", must(p.newSandbox(rec).newEnvd(rec)).client.BaseURL, expected)
	}
}

func TestInvalidRecordIsRejected(t *testing.T) {
	h := newHarness(t)
	for id, body := range map[string]string{"a": `{"sandboxID":"b"}`, "c": `{"sandboxID":"c","domain":"x.invalid/@y"}`, "d": `null`} {
		h.stubResponse("GET /sandboxes/"+id, 200, body)
		sb, err := h.Connect(t.Context(), id, "")
		if err == nil {
			_, err = sb.GetPreview(t.Context(), 80)
		}
		if _, ok := errors.AsType[*rfb.DecodeError](err); !ok {
			t.Errorf("%s: got %v, expected a DecodeError", body, err)
		}
	}
	h.stubResponse("GET /v2/sandboxes", 200, `[{"sandboxID":"../templates/base"}]`)
	_, err := h.ListSandboxes(t.Context())
	assertError(t, err, "invalid sandboxID")
}

func TestInvalidIDSendsNoRequest(t *testing.T) {
	h := newHarness(t)
	for _, id := range []string{"", "../templates/base", "a/b", "a?x", "a.b", "a\n"} {
		_, err := h.Connect(t.Context(), id, "")
		assertError(t, err, "invalid sandbox ID")
		assertError(t, h.DeleteSandbox(t.Context(), id), "invalid sandbox ID")
	}
	assertEqual(t, "requests", len(h.fake.ListRequests()), 0)
}

func TestInvalidKeyErrorIsRedacted(t *testing.T) {
	h := newHarness(t)
	h.stubResponse("GET /v2/sandboxes", 401, `{"code":401,"message":"Invalid API key `+h.fake.Key+`"}`)
	_, err := h.ListSandboxes(t.Context())
	assertError(t, err, "Invalid API key [redacted] (check E2B_API_KEY)")
}

func TestDeleteIsIdempotent(t *testing.T) {
	h := newHarness(t)
	sb := h.create(rfb.CreateOptions{})
	for range 2 {
		requireNoError(t, h.DeleteSandbox(t.Context(), sb.ID()))
	}
	_, err := h.Connect(t.Context(), sb.ID(), "")
	assertErrorIs(t, err, rfb.ErrNotFound)
	assertErrorIs(t, sb.Suspend(t.Context()), rfb.ErrNotFound)
}

func TestDeleteWithIncorrectURLFails(t *testing.T) {
	h := newHarness(t)
	id := h.create(rfb.CreateOptions{}).ID()
	for _, h.options.BaseURL = range []string{h.fake.URL + "/v1", h.fake.EnvdURL} {
		h.replaceClient()
		assertError(t, h.DeleteSandbox(t.Context(), id), "404")
	}
}

func TestListReadsEveryPage(t *testing.T) {
	h := newHarness(t)
	h.interceptAPI("GET /v2/sandboxes", func(w http.ResponseWriter, r *http.Request, service http.Handler) {
		r.URL.RawQuery = strings.Replace(r.URL.RawQuery, "limit=100", "limit=2", 1)
		service.ServeHTTP(w, r)
	})
	must(h.CreateSandboxes(t.Context(), "", 5, nil))
	var ids []string
	for _, sb := range slices.Backward(must(h.ListSandboxes(t.Context()))) {
		ids = append(ids, sb.ID())
		assertEqual(t, "creation time", sb.Info().CreatedAt.Equal(h.fake.GetMachine(sb.ID()).Created), true)
	}
	assertEqual(t, "IDs", fmt.Sprint(ids), fmt.Sprint(h.fake.ListSandboxIDs()))
}

func TestFindMatchesLabelsWithSpecialCharacters(t *testing.T) {
	h := newHarness(t)
	labels := map[string]string{"app": "web", "a&b": "c=d %41+é", "empty": ""}
	id := h.create(rfb.CreateOptions{Labels: labels}).ID()
	h.create(rfb.CreateOptions{Labels: map[string]string{"app": "db", "a&b": "c=d A+é"}})
	for name, value := range labels {
		found := must(h.FindSandboxes(t.Context(), map[string]string{name: value}))
		if len(found) != 1 || found[0].ID() != id || !maps.Equal(found[0].Info().Labels, labels) {
			t.Fatalf("label %q: got %v, expected only %s, with labels %v", name, found, id, labels)
		}
		h.assertOutput(found[0], "echo reached", "reached\n")
	}
	assertError(t, h.getCreateError(rfb.CreateOptions{Labels: map[string]string{metadataTTL: "1"}}), "reserved")
}
