package daytona

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb"
)

func setEnv(t *testing.T, key, apiURL, serverURL, target string) {
	t.Setenv("DAYTONA_API_KEY", key)
	t.Setenv("DAYTONA_API_URL", apiURL)
	t.Setenv("DAYTONA_SERVER_URL", serverURL)
	t.Setenv("DAYTONA_TARGET", target)
}

func TestNewReadsEmptyFieldsFromEnvironment(t *testing.T) {
	assertResolved := func(opts *Options, key, baseURL, region string) {
		t.Helper()
		platform, err := New(opts)
		requireNoError(t, err)
		if got := platform.(connector); got.APIKey != key || got.BaseURL != baseURL || got.Region != region {
			t.Errorf("got %s, %s, %s, expected %s, %s, %s", got.APIKey, got.BaseURL, got.Region, key, baseURL, region)
		}
	}
	setEnv(t, "key", "", "", "")
	assertResolved(nil, "key", defaultBaseURL, "")
	setEnv(t, "key", "", "https://old.example", "")
	assertResolved(nil, "key", "https://old.example", "")
	setEnv(t, "key", " https://new.example/a/ ", "https://old.example", "eu")
	assertResolved(&Options{}, "key", "https://new.example/a", "eu")
	assertResolved(&Options{APIKey: "own", BaseURL: "https://own.example", Region: "us"}, "own", "https://own.example", "us")
}

func TestNewRejectsInvalidSettingsWithoutSecrets(t *testing.T) {
	for expected, values := range map[string][2]string{
		"set DAYTONA_API_KEY":     {},
		"line break":              {"hunter2\nmore"},
		"invalid DAYTONA_API_URL": {"key", "https://me:hunter2@api.example"},
	} {
		setEnv(t, values[0], values[1], "", "")
		_, err := New(nil)
		assertError(t, err, expected)
		if strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, expected no secret", err)
		}
	}
}

func TestFormattingOmitsKey(t *testing.T) {
	opts := Options{APIKey: "hunter2", BaseURL: "https://api.example"}
	platform, err := New(&opts)
	requireNoError(t, err)
	var output strings.Builder
	for _, value := range []any{opts, &opts, platform, rfb.Options{Platform: platform}} {
		fmt.Fprintf(&output, "%v %+[1]v %#[1]v %[1]s\n", value)
		slog.New(slog.NewJSONHandler(&output, nil)).Info("", "value", value)
	}
	if strings.Contains(output.String(), "hunter2") {
		t.Errorf("got %s, expected no key", &output)
	}
}

func TestUnauthorizedErrorNamesKeyVariableAndV2Keys(t *testing.T) {
	f := newFixtureWithOptions(t, Options{APIKey: "wrong"})
	_, err := f.ListSandboxes(t.Context())
	assertError(t, err, "401", "DAYTONA_API_KEY", "service-account keys", "v2")
}

func TestWrongBaseURLIsNotReportedAsNotFound(t *testing.T) {
	for _, body := range []string{"404 page not found", `{"statusCode":404,"message":"Cannot DELETE /sandbox/sb1"}`} {
		f := newScriptedFixture(t, func(*http.Request) (*http.Response, error) { return newResponse(404, body) })
		err := f.DeleteSandbox(t.Context(), "sb1")
		assertError(t, err, "DAYTONA_API_URL")
		if errors.Is(err, rfb.ErrNotFound) {
			t.Errorf("%v matches ErrNotFound", err)
		}
	}
}

func TestOpenRejectsPlaintextToolboxURL(t *testing.T) {
	for _, proxy := range []string{"http://proxy.example", "ftp://proxy.example", "proxy.example"} {
		f := newScriptedFixture(t, func(*http.Request) (*http.Response, error) {
			return newResponse(200, `{"id":"sb1","state":"started","toolboxProxyUrl":"`+proxy+`"}`)
		})
		assertError(t, f.connectSandbox("sb1").Ping(t.Context()), "the API returned")
	}
}

func TestSandboxIDIsPathEscaped(t *testing.T) {
	var paths []string
	f := newScriptedFixture(t, func(r *http.Request) (*http.Response, error) {
		paths = append(paths, r.URL.RequestURI())
		return newResponse(200, "")
	})
	for _, id := range []string{"", ".", ".."} {
		assertError(t, f.DeleteSandbox(t.Context(), id), "invalid sandbox ID")
	}
	requireNoError(t, f.DeleteSandbox(t.Context(), "../snapshots/a?x#y"))
	if got, expected := strings.Join(paths, " "), "/api/sandbox/..%2Fsnapshots%2Fa%3Fx%23y"; got != expected {
		t.Errorf("got the requests %s, expected %s", got, expected)
	}
}

func TestEmptyResponseIsDecodeError(t *testing.T) {
	ctx := t.Context()
	for _, body := range []string{"", "null", "{}", "[]", `{"id":7}`, "<html>"} {
		response := `{"id":"sb1","state":"stopped"}`
		f := newScriptedFixture(t, func(*http.Request) (*http.Response, error) { return newResponse(200, response) })
		sb := f.connectSandbox("sb1")
		response = body
		_, createErr := f.CreateSandbox(ctx, "", nil)
		_, listErr := f.ListSandboxes(ctx)
		_, snapshotErr := f.Snapshot(ctx, "a")
		_, previewErr := sb.GetPreview(ctx, 80)
		for i, err := range []error{createErr, listErr, snapshotErr, previewErr, sb.Ping(ctx), sb.Suspend(ctx), sb.SetTTL(ctx, time.Hour)} {
			if !errors.As(err, new(*rfb.DecodeError)) {
				t.Errorf("%q, call %d: got %v, expected a DecodeError", body, i, err)
			}
		}
	}
}
