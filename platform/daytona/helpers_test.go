package daytona

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/fake/daytonatest"
)

// A fixture is a client and its server: the fake, or only the interceptors.
type fixture struct {
	*rfb.RfbClient
	t         *testing.T
	fake      *daytonatest.Server
	transport http.RoundTripper
	warnings  warningLog
	buildLog  strings.Builder
}

func newFixture(t *testing.T) *fixture { return newFixtureWithOptions(t, Options{}) }

func newFixtureWithOptions(t *testing.T, opts Options) *fixture {
	t.Parallel()
	fake := daytonatest.NewServer(t)
	opts.APIKey, opts.BaseURL = cmp.Or(opts.APIKey, fake.Key), fake.URL+"/api"
	transport := new(http.Transport)
	t.Cleanup(transport.CloseIdleConnections)
	f := &fixture{t: t, fake: fake, transport: transport}
	f.connect(opts)
	return f
}

// newScriptedFixture returns a client that opens no connection.
func newScriptedFixture(t *testing.T, respond roundTripper) *fixture {
	f := &fixture{t: t, transport: respond}
	f.connect(Options{APIKey: "scripted-key", BaseURL: "https://api.example/api"})
	return f
}

func (f *fixture) connect(opts Options) {
	platform, err := New(&opts)
	requireNoError(f.t, err)
	f.RfbClient, err = rfb.NewClient(&rfb.Options{
		Platform:      platform,
		Logger:        slog.New(slog.NewJSONHandler(&f.warnings, nil)),
		HTTPTransport: roundTripper(func(r *http.Request) (*http.Response, error) { return f.transport.RoundTrip(r) }),
	})
	requireNoError(f.t, err)
	f.t.Cleanup(func() { f.Close() })
}

// A warningLog collects the messages of JSON log records.
type warningLog struct {
	mu   sync.Mutex
	text string
}

func (l *warningLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var record struct{ Msg string }
	err := json.Unmarshal(line, &record)
	l.text += record.Msg + "\n"
	return len(line), err
}

func (l *warningLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func newResponse(status int, body string) (*http.Response, error) {
	return &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader(body)), ContentLength: int64(len(body))}, nil
}

// intercept passes the requests with that method, whose path ends in suffix, to handle.
func (f *fixture) intercept(method, suffix string, handle func(r *http.Request, forward roundTripper) (*http.Response, error)) {
	forward := f.transport.RoundTrip
	f.transport = roundTripper(func(r *http.Request) (*http.Response, error) {
		if r.Method == method && strings.HasSuffix(r.URL.Path, suffix) {
			return handle(r, forward)
		}
		return forward(r)
	})
}

func (f *fixture) createSandbox(opts *rfb.CreateOptions) *rfb.Sandbox {
	f.t.Helper()
	sb, err := f.CreateSandbox(f.t.Context(), "", opts)
	requireNoError(f.t, err)
	return sb
}

func (f *fixture) connectSandbox(id string) *rfb.Sandbox {
	f.t.Helper()
	sb, err := f.Connect(f.t.Context(), id, rfb.TransportAuto)
	requireNoError(f.t, err)
	return sb
}

// createWithFile returns a sandbox for assertFileKept.
func (f *fixture) createWithFile() *rfb.Sandbox {
	f.t.Helper()
	sb := f.createSandbox(nil)
	requireNoError(f.t, sb.WriteFile(f.t.Context(), "kept", []byte("disk"), nil))
	return sb
}

func (f *fixture) assertFileKept(sb *rfb.Sandbox) {
	f.t.Helper()
	if got, err := sb.ReadFile(f.t.Context(), "kept"); err != nil || string(got) != "disk" {
		f.t.Errorf("got %q, %v, expected the file's contents", got, err)
	}
}

// countRequests counts the requests with that method whose path ends in suffix.
func (f *fixture) countRequests(method, suffix string) (n int) {
	for _, r := range f.fake.ListRequests() {
		if r.Method == method && strings.HasSuffix(r.Path, suffix) {
			n++
		}
	}
	return n
}

// assertRequestCount fails the test unless op succeeds in that many requests.
func (f *fixture) assertRequestCount(expected int, op func() error) {
	f.t.Helper()
	before := len(f.fake.ListRequests())
	requireNoError(f.t, op())
	if requests := f.fake.ListRequests()[before:]; len(requests) != expected {
		f.t.Errorf("got the requests %v, expected %d", requests, expected)
	}
}

func (f *fixture) assertNoSandboxes() {
	f.t.Helper()
	if leaked := f.fake.ListSandboxIDs(); len(leaked) > 0 {
		f.t.Errorf("leaked sandboxes: %q", leaked)
	}
}

// writeTree takes alternating paths and contents. A path that ends in "/" is a directory.
func writeTree(t *testing.T, entries ...string) string {
	dir := t.TempDir()
	for entry := range slices.Chunk(entries, 2) {
		parent, base := filepath.Split(entry[0])
		requireNoError(t, os.MkdirAll(filepath.Join(dir, parent), 0o755))
		if base != "" {
			requireNoError(t, os.WriteFile(filepath.Join(dir, entry[0]), []byte(entry[1]), 0o644))
		}
	}
	return dir
}

// newBuildOptions writes a Dockerfile and its context, which is as for writeTree.
func (f *fixture) newBuildOptions(text string, entries ...string) *rfb.CreateOptions {
	dir := writeTree(f.t, append(entries, "Dockerfile", text)...)
	return &rfb.CreateOptions{Build: &rfb.Build{Dockerfile: filepath.Join(dir, "Dockerfile"), Log: &f.buildLog}}
}

func (f *fixture) newImageOptions() *rfb.CreateOptions {
	return &rfb.CreateOptions{Build: &rfb.Build{Image: "python:3.12-slim", Log: &f.buildLog}}
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertErrorIs(t *testing.T, err, target error, substrings ...string) {
	t.Helper()
	assertError(t, err, substrings...)
	if !errors.Is(err, target) {
		t.Errorf("got %v, expected an error that matches %q", err, target)
	}
}

func assertError(t *testing.T, err error, substrings ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, expected one with %q", substrings)
	}
	assertContains(t, err.Error(), substrings...)
}

func assertContains(t *testing.T, text string, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if !strings.Contains(text, substring) {
			t.Errorf("got %q, expected it to contain %q", text, substring)
		}
	}
}
