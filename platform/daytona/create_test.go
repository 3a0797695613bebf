package daytona

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/rfb/rfb"
)

func TestCreateSendsRegion(t *testing.T) {
	f := newFixtureWithOptions(t, Options{Region: "eu"})
	var bodies strings.Builder
	f.intercept("POST", "", func(r *http.Request, forward roundTripper) (*http.Response, error) {
		body, _ := r.GetBody()
		io.Copy(&bodies, body)
		return forward(r)
	})
	f.createSandbox(f.newBuildOptions("FROM a:1"))
	assertContains(t, bodies.String(), `"regionId":"eu"`, `"target":"eu"`)
}

func TestCreateAppliesCPUCountAndMemory(t *testing.T) {
	f := newFixture(t)
	for _, test := range []struct {
		tag   string
		build *rfb.Build
	}{
		{tag: "daytona-medium"},
		{build: f.newImageOptions().Build},
		{build: f.newBuildOptions("FROM a:1\nCOPY a /", "a", "1").Build},
	} {
		sb, err := f.CreateSandbox(t.Context(), test.tag, &rfb.CreateOptions{Build: test.build, CPUCount: 2, MemoryLimitMiB: 4096})
		requireNoError(t, err)
		if info := f.connectSandbox(sb.ID()).Info(); info.CPUCount != 2 || info.MemoryLimitMiB != 4096 {
			t.Errorf("%+v: got %+v, expected 2 CPUs and 4096 MiB", test, info)
		}
	}
	if builds := f.fake.ListBuilds(); len(builds) != 2 || builds[1].Files["a"] != "1" {
		t.Errorf("got %+v, expected the image and the Dockerfile with its context", builds)
	}
}

func TestCreateRejectsUnavailableSizeWithoutEffect(t *testing.T) {
	f := newFixture(t)
	for expected, opts := range map[string]*rfb.CreateOptions{
		"fixes CPUCount at 1":    {CPUCount: 2},
		"MemoryLimitMiB at 1024": {MemoryLimitMiB: 2048},
		"multiples of 1024":      {MemoryLimitMiB: 512, Build: f.newImageOptions().Build},
	} {
		_, err := f.CreateSandbox(t.Context(), "", opts)
		assertErrorIs(t, err, errors.ErrUnsupported, expected)
	}
	if count := f.countRequests("POST", ""); count > 0 {
		t.Errorf("got %d POST requests, expected none", count)
	}
}

func TestCreateWithUnknownTagMatchesErrNotFound(t *testing.T) {
	f := newFixture(t)
	for _, opts := range []*rfb.CreateOptions{nil, {CPUCount: 1}} {
		_, err := f.CreateSandbox(t.Context(), "missing", opts)
		assertErrorIs(t, err, rfb.ErrNotFound)
	}
}

func TestFailedCreateLeaksNoSandbox(t *testing.T) {
	for expected, injectFault := range map[string]func(*fixture) *rfb.CreateOptions{
		"failed to start": func(f *fixture) *rfb.CreateOptions { f.fake.FailNextStart(); return nil },
		"exit code: 1":    func(f *fixture) *rfb.CreateOptions { f.fake.FailNextBuild(); return f.newImageOptions() },
		"unexpected EOF": func(f *fixture) *rfb.CreateOptions {
			f.intercept("POST", "/sandbox", func(r *http.Request, forward roundTripper) (*http.Response, error) {
				if resp, err := forward(r); err == nil {
					resp.Body.Close()
				}
				return nil, io.ErrUnexpectedEOF
			})
			return nil
		},
	} {
		t.Run(expected, func(t *testing.T) {
			f := newFixture(t)
			_, err := f.CreateSandbox(t.Context(), "", injectFault(f))
			assertError(t, err, expected)
			f.assertNoSandboxes()
			if count := f.countRequests("POST", "/sandbox"); count != 1 {
				t.Errorf("got %d creates, expected 1", count)
			}
		})
	}
}

func TestCreateSandboxesRollsBackAllIfOneFails(t *testing.T) {
	f := newFixture(t)
	var createCount atomic.Int32
	f.intercept("POST", "/sandbox", func(r *http.Request, forward roundTripper) (*http.Response, error) {
		if createCount.Add(1) == 4 {
			return newResponse(400, `{"message":"Total CPU limit exceeded"}`)
		}
		return forward(r)
	})
	_, err := f.CreateSandboxes(t.Context(), "", 4, nil)
	assertError(t, err, "CPU limit")
	f.assertNoSandboxes()
}

func TestCanceledCreateReturnsAtOnceAndIsRolledBack(t *testing.T) {
	f := newFixture(t)
	ctx, cancel := context.WithCancel(t.Context())
	returned := make(chan struct{})
	f.intercept("POST", "/sandbox", func(r *http.Request, forward roundTripper) (*http.Response, error) {
		cancel()
		<-returned
		return forward(r)
	})
	_, err := f.CreateSandbox(ctx, "", nil)
	close(returned)
	assertErrorIs(t, err, context.Canceled)
	requireNoError(t, f.Close())
	if count := f.countRequests("POST", "/sandbox"); count != 1 {
		t.Errorf("got %d creates, expected 1", count)
	}
	f.assertNoSandboxes()
}

func TestFailedRollbackReportsSandboxID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newScriptedFixture(t, func(r *http.Request) (*http.Response, error) {
			if r.Method == http.MethodDelete {
				return newResponse(409, `{"message":"Sandbox state change in progress"}`)
			}
			return newResponse(200, `{"id":"sb1","state":"unknown_state"}`)
		})
		_, err := f.CreateSandbox(t.Context(), "", nil)
		assertError(t, err, "still waiting after 10m", "sandbox sb1")
	})
}

func TestCanceledCreateTimeoutReportsSandboxName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		f := newScriptedFixture(t, func(r *http.Request) (*http.Response, error) {
			if r.Method == http.MethodDelete {
				return newResponse(404, `{"message":"Sandbox not found"}`)
			}
			cancel()
			<-r.Context().Done()
			return nil, r.Context().Err()
		})
		_, err := f.CreateSandbox(ctx, "", nil)
		assertErrorIs(t, err, context.Canceled)
		assertError(t, f.Close(), "delete sandbox sbx-")
	})
}

func TestRollbackSetsTTLIfBuildBlocksDelete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		f := newScriptedFixture(t, func(r *http.Request) (*http.Response, error) {
			switch {
			case r.Method == http.MethodDelete:
				return newResponse(409, `{"message":"Sandbox state change in progress"}`)
			case strings.HasSuffix(r.URL.Path, "/sandbox/sb1/ttl/1"):
				return newResponse(200, `{"id":"sb1","state":"building_snapshot","autoDestroyAt":"2030-01-01T00:01:00Z"}`)
			case r.Method == http.MethodGet:
				cancel()
			}
			return newResponse(200, `{"id":"sb1","state":"building_snapshot"}`)
		})
		_, err := f.CreateSandbox(ctx, "", f.newImageOptions())
		assertErrorIs(t, err, context.Canceled)
		requireNoError(t, f.Close())
		assertContains(t, f.warnings.String(), "sandbox sb1", "delete it at 2030-01-01T00:01:00Z")
	})
}
