package codesandbox

import (
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/fake/cloud"
	"github.com/rfb/rfb/internal/fake/codesandboxtest"
)

// A fixture is a fake CodeSandbox and a client of it.
type fixture struct {
	*testing.T
	fake     *codesandboxtest.Server
	client   *rfb.RfbClient
	warnings cloud.SyncBuffer
}

func newFixture(t *testing.T) *fixture {
	if runtime.GOOS != "linux" {
		t.Skip("the fake runs a sandbox's commands on this host, and they need Linux")
	}
	t.Parallel()
	f := &fixture{T: t, fake: codesandboxtest.NewServer(t)}
	f.client = f.newClient(Options{})
	return f
}

func (f *fixture) newClient(opts Options) *rfb.RfbClient {
	opts.APIKey, opts.BaseURL = f.fake.Key, f.fake.URL
	logger := slog.New(slog.NewTextHandler(&f.warnings, &slog.HandlerOptions{Level: slog.LevelWarn}))
	return newClient(f.T, opts, rfb.Options{Logger: logger})
}

func newClient(t *testing.T, opts Options, clientOptions rfb.Options) *rfb.RfbClient {
	t.Helper()
	var err error
	clientOptions.Platform, err = New(&opts)
	assertNoError(t, err)
	client, err := rfb.NewClient(&clientOptions)
	assertNoError(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

const testKey = "csb_secret_key"

// startAPI serves handler as the REST API, and returns the options for it.
func startAPI(t *testing.T, handler http.HandlerFunc) Options {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return Options{APIKey: testKey, BaseURL: server.URL}
}

// newTestPlatform is for tests below the public API.
func newTestPlatform(t *testing.T, opts Options, transport http.RoundTripper) *platform {
	p := newPlatform(opts, driver.Config{
		Timeout: time.Minute, Logger: slog.New(slog.DiscardHandler), HTTPTransport: transport, Background: new(driver.Background),
	})
	t.Cleanup(func() {
		p.config.Background.Close()
		p.Close()
	})
	return p
}

func (f *fixture) createSandbox(opts *rfb.CreateOptions) *rfb.Sandbox {
	f.Helper()
	sb, err := f.client.CreateSandbox(f.Context(), "", opts)
	assertNoError(f.T, err)
	return sb
}

// connectSandbox returns another client's handle.
func (f *fixture) connectSandbox(id string) *rfb.Sandbox {
	f.Helper()
	sb, err := f.newClient(Options{}).Connect(f.Context(), id, "")
	assertNoError(f.T, err)
	return sb
}

// newConnection returns an open connection to a new sandbox.
func (f *fixture) newConnection() *connection {
	f.Helper()
	p := newTestPlatform(f.T, Options{APIKey: f.fake.Key, BaseURL: f.fake.URL, IdleTimeout: time.Minute}, nil)
	sandboxes, err := p.Create(f.Context(), driver.CreateRequest{Count: 1})
	assertNoError(f.T, err)
	return sandboxes[0].(*sandbox).connection
}

// runScript returns the stdout of a script that must succeed.
func (f *fixture) runScript(sb *rfb.Sandbox, script string) string {
	f.Helper()
	output, err := sb.Command(f.Context(), "sh", "-c", script).Output()
	assertNoError(f.T, err)
	return string(output)
}

func (f *fixture) getLocalPath(id, name string) string { return filepath.Join(f.fake.GetDir(id), name) }

// countRequests returns how many REST requests and agent calls so far end in suffix.
func (f *fixture) countRequests(suffix string) int {
	all := f.fake.ListCalls()
	for _, req := range f.fake.ListRequests() {
		all = append(all, req.String())
	}
	return len(slices.DeleteFunc(all, func(request string) bool { return !strings.HasSuffix(request, suffix) }))
}

func (f *fixture) assertSandboxIDs(expected ...string) {
	f.Helper()
	if got := f.fake.ListSandboxIDs(); !slices.Equal(got, expected) {
		f.Errorf("got the sandboxes %q, expected %q", got, expected)
	}
}

// assertFiles checks every regular file in the workspace, once any cleanup in the background has finished.
func (f *fixture) assertFiles(id string, expected ...string) {
	f.Helper()
	var got []string
	listFile := func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			got = append(got, name)
		}
		return err
	}
	err := driver.Poll(f.Context(), 2*cleanupTimeout, func() (bool, error) {
		got = nil
		err := fs.WalkDir(os.DirFS(f.fake.GetDir(id)), ".", listFile)
		return slices.Equal(got, expected), err
	})
	if err != nil {
		f.Errorf("got the files %q, expected %q: %v", got, expected, err)
	}
}

func assertErrorIs(t *testing.T, err, expected error) {
	t.Helper()
	if !errors.Is(err, expected) {
		t.Errorf("got the error %v, expected %v", err, expected)
	}
}

// An ioHook calls itself on every read or write. It is empty, and discards writes.
type ioHook func()

func (hook ioHook) Read([]byte) (int, error)       { hook(); return 0, io.EOF }
func (hook ioHook) Write(data []byte) (int, error) { hook(); return len(data), nil }

func assertNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, expected %q", err, text)
	}
}

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", description)
		}
	}
}

func generateRandomBytes(size int) []byte {
	data := make([]byte, size)
	rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}
