package e2b

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/fake/cloud"
	"github.com/rfb/rfb/internal/fake/e2btest"
	"github.com/rfb/rfb/internal/rest"
)

// A harness is a client that uses a fake.
type harness struct {
	*rfb.RfbClient
	t       *testing.T
	fake    *e2btest.Server
	options Options
	log     cloud.SyncBuffer // warnings
}

func newHarness(t *testing.T) *harness {
	t.Parallel()
	fake := e2btest.NewServer(t)
	h := &harness{t: t, fake: fake, options: Options{APIKey: fake.Key, Domain: e2btest.Domain, BaseURL: fake.URL, SandboxURL: fake.EnvdURL}}
	h.replaceClient()
	return h
}

// replaceClient applies h.options. Existing handles keep the previous client.
func (h *harness) replaceClient() {
	client := must(rfb.NewClient(&rfb.Options{Platform: must(New(&h.options)), Logger: slog.New(slog.NewTextHandler(&h.log, nil)), Timeout: time.Minute}))
	h.t.Cleanup(func() { client.Close() })
	h.RfbClient = client
}

type interceptor func(w http.ResponseWriter, r *http.Request, service http.Handler)

// intercept routes requests that match pattern through handle, a proxy for the service at serviceURL.
func (h *harness) intercept(serviceURL *string, pattern string, handle interceptor) {
	service := httputil.NewSingleHostReverseProxy(must(url.Parse(*serviceURL)))
	service.ErrorLog = log.New(io.Discard, "", 0)
	mux := http.NewServeMux()
	mux.Handle("/", service)
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { handle(w, r, service) })
	*serviceURL = h.fake.Listen(mux)
	h.replaceClient()
}

func (h *harness) interceptAPI(pattern string, handle interceptor) {
	h.intercept(&h.options.BaseURL, pattern, handle)
}

func (h *harness) interceptEnvd(pattern string, handle interceptor) {
	h.intercept(&h.options.SandboxURL, pattern, handle)
}

// stubResponse replaces the control plane's response to requests that match pattern.
func (h *harness) stubResponse(pattern string, status int, body string) {
	h.interceptAPI(pattern, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(status)
		io.WriteString(w, body)
	})
}

// removeRoutes emulates a server that lacks the routes.
func (h *harness) removeRoutes(patterns ...string) {
	for _, pattern := range patterns {
		h.stubResponse(pattern, 404, `{"code":404,"message":"validation error: no matching operation was found"}`)
	}
}

// dropResponse lets a request take effect, and then closes the connection.
func dropResponse(_ http.ResponseWriter, r *http.Request, service http.Handler) {
	service.ServeHTTP(httptest.NewRecorder(), r)
	panic(http.ErrAbortHandler)
}

// cancelDuring calls call with a context that is canceled when a request matches
// pattern. The request proceeds only after call has returned. It returns Close's error.
func (h *harness) cancelDuring(pattern string, call func(context.Context) error) error {
	h.t.Helper()
	ctx, cancel := context.WithCancel(h.t.Context())
	defer cancel()
	returned := make(chan struct{})
	h.interceptAPI(pattern, func(w http.ResponseWriter, r *http.Request, service http.Handler) {
		cancel()
		<-returned
		service.ServeHTTP(w, r)
	})
	assertErrorIs(h.t, call(ctx), context.Canceled)
	close(returned)
	return h.Close()
}

// post sends a request to the fake as another client, and returns the sandboxID of the response.
func (h *harness) post(path, body string) string {
	h.t.Helper()
	var response record
	api := rest.Client{BaseURL: h.fake.URL, Header: http.Header{"X-Api-Key": {h.fake.Key}}}
	data, _, err := api.Bytes(h.t.Context(), rest.Request{Method: http.MethodPost, Path: path, Body: strings.NewReader(body)})
	requireNoError(h.t, err)
	json.Unmarshal(data, &response)
	return response.SandboxID
}

func (h *harness) create(opts rfb.CreateOptions) *rfb.Sandbox {
	h.t.Helper()
	sb, err := h.CreateSandbox(h.t.Context(), "", &opts)
	requireNoError(h.t, err)
	return sb
}

func (h *harness) getCreateError(opts rfb.CreateOptions) error {
	_, err := h.CreateSandbox(h.t.Context(), "", &opts)
	return err
}

func (h *harness) connect(id string) *rfb.Sandbox {
	h.t.Helper()
	sb, err := h.Connect(h.t.Context(), id, "")
	requireNoError(h.t, err)
	return sb
}

// startSandbox returns a new sandbox and its home directory.
func (h *harness) startSandbox() (*rfb.Sandbox, string) {
	h.t.Helper()
	h.skipUnlessLinux()
	sb := h.create(rfb.CreateOptions{})
	return sb, h.fake.GetDir(sb.ID())
}

// startEnvd returns the envd client of a new sandbox.
func (h *harness) startEnvd() *envd {
	h.t.Helper()
	sb, _ := h.startSandbox()
	p := newPlatform(h.options, driver.Config{Timeout: time.Minute})
	h.t.Cleanup(p.Close)
	rec := must(p.getRecord(h.t.Context(), sb.ID()))
	return must(p.newSandbox(rec).newEnvd(rec))
}

func (h *harness) skipUnlessLinux() {
	if runtime.GOOS != "linux" {
		h.t.Skip("a sandbox's commands need Linux")
	}
}

func (h *harness) runScript(sb *rfb.Sandbox, script string) (*rfb.ExecResult, error) {
	h.skipUnlessLinux()
	return sb.Exec(h.t.Context(), []string{"sh", "-c", script}, nil)
}

func (h *harness) assertOutput(sb *rfb.Sandbox, script, expected string) {
	h.t.Helper()
	result, err := h.runScript(sb, script)
	requireNoError(h.t, err)
	if string(result.Stdout) != expected || len(result.Stderr) > 0 || result.ExitCode != 0 {
		h.t.Errorf("%s: got exit %d, stdout %q, stderr %q, expected stdout %q", script, result.ExitCode, result.Stdout, result.Stderr, expected)
	}
}

func (h *harness) assertSandboxCount(expected int) {
	h.t.Helper()
	assertEqual(h.t, "sandbox count", len(h.fake.ListSandboxIDs()), expected)
}

// recordRequests lists the requests that the fake receives while f runs.
func (h *harness) recordRequests(f func()) string {
	before := len(h.fake.ListRequests())
	f()
	var requests []string
	for _, r := range h.fake.ListRequests()[before:] {
		requests = append(requests, r.String())
	}
	return strings.Join(requests, ", ")
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func assertError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, expected one that contains %q", err, text)
	}
}

func assertEqual[T comparable](t *testing.T, name string, got, expected T) {
	t.Helper()
	if got != expected {
		t.Errorf("%s: got %.2000s, expected %v", name, fmt.Sprint(got), expected)
	}
}

func writeFiles(t testing.TB, dir string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o755); err != nil {
			t.Fatal(err)
		}
	}
}

func readFile(dir, name string) string { return string(must(os.ReadFile(filepath.Join(dir, name)))) }

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertErrorIs(t *testing.T, err, expected error) {
	t.Helper()
	if !errors.Is(err, expected) {
		t.Errorf("got error %v, expected %v", err, expected)
	}
}

// writeDockerfile returns the path of a Dockerfile in a new directory that also contains files.
func writeDockerfile(t *testing.T, text string, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	writeFiles(t, dir, files)
	writeFiles(t, dir, map[string]string{"Dockerfile": text})
	return filepath.Join(dir, "Dockerfile")
}

func newDockerfileOptions(t *testing.T, text string, files map[string]string) rfb.CreateOptions {
	return rfb.CreateOptions{Build: &rfb.Build{Dockerfile: writeDockerfile(t, text, files)}}
}
