package daytona

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/dockerfile"
)

// newSmallBuild returns the options of a build and its template's name.
func (f *fixture) newSmallBuild() (*rfb.CreateOptions, string) {
	opts := f.newBuildOptions("FROM a:1\nCOPY a /\n", "a", "1")
	build, err := dockerfile.Load(opts.Build.Dockerfile)
	requireNoError(f.t, err)
	return opts, build.Name
}

func TestDockerfileIsBuiltOnceWithItsFiles(t *testing.T) {
	f := newFixture(t)
	const text = "FROM a:1\nCOPY a b ./\nCOPY *.txt /t/\nADD x /x\nENV Q=\"a b\"\n"
	opts := f.newBuildOptions(text, "a", "1", "b", "2", "c.txt", "3", "x/y", "4", "unused", "5")
	tag := f.createSandbox(opts).Info().SnapshotTag
	assertContains(t, f.buildLog.String(), "#4 ADD x /x")
	f.assertRequestCount(3, func() error { _, err := f.CreateSandbox(t.Context(), "", opts); return err })
	builds := f.fake.ListBuilds()
	expected := map[string]string{"a": "1", "b": "2", "c.txt": "3", "x/y": "4"}
	if len(builds) != 1 || builds[0].Name != tag || builds[0].Dockerfile != text || !maps.Equal(builds[0].Files, expected) {
		t.Errorf("got %+v, expected one build of %s with %q", builds, tag, expected)
	}
}

func TestImageBuildIsLoggedAndCanBeForced(t *testing.T) {
	f := newFixture(t)
	opts := f.newImageOptions()
	f.createSandbox(opts)
	assertContains(t, f.buildLog.String(), "#1 FROM python:3.12-slim")
	opts.Build.ForceRebuild = true
	_, err := f.CreateSandboxes(t.Context(), "", 3, opts)
	requireNoError(t, err)
	if builds := f.fake.ListBuilds(); len(builds) != 2 || builds[0].Dockerfile != "FROM python:3.12-slim\n" {
		t.Errorf("got %+v, expected one plain build and one forced build", builds)
	}
}

func TestBuildReusesOnlyUsableSnapshot(t *testing.T) {
	for states, expectedBuilds := range map[string]int{
		"active": 0, "inactive": 0, "pending building novel active": 0,
		"error": 1, "build_failed": 1, "removing removing removing removed": 1,
	} {
		t.Run(states, func(t *testing.T) {
			f := newFixture(t)
			opts, name := f.newSmallBuild()
			f.fake.AddSnapshot(name, strings.Fields(states)...)
			f.createSandbox(opts)
			if got := len(f.fake.ListBuilds()); got != expectedBuilds {
				t.Errorf("got %d builds, expected %d", got, expectedBuilds)
			}
		})
	}
}

func TestFailedBuildIsLoggedAndNotCached(t *testing.T) {
	f := newFixture(t)
	opts, name := f.newSmallBuild()
	f.fake.FailNextBuild()
	_, err := f.CreateSandbox(t.Context(), "", opts)
	assertError(t, err, name, "exit code: 1")
	assertContains(t, f.buildLog.String(), "#2 COPY a /")
	f.assertNoSandboxes()
	f.createSandbox(opts)
}

func TestFailedLookupStartsNoBuild(t *testing.T) {
	f := newFixture(t)
	f.intercept("GET", "", func(*http.Request, roundTripper) (*http.Response, error) { return newResponse(500, "down") })
	_, err := f.CreateSandbox(t.Context(), "", f.newBuildOptions("FROM a:1"))
	assertError(t, err, "looking it up", "down")
	if requests := f.fake.ListRequests(); len(requests) > 0 {
		t.Errorf("got the requests %v, expected none", requests)
	}
}

func TestBuildWaitsForConcurrentBuild(t *testing.T) {
	f := newFixture(t)
	opts, name := f.newSmallBuild()
	f.intercept("POST", "/snapshots", func(r *http.Request, forward roundTripper) (*http.Response, error) {
		f.fake.AddSnapshot(name, "pending", "building", "active")
		return forward(r)
	})
	f.createSandbox(opts)
	if builds := f.fake.ListBuilds(); len(builds) > 0 {
		t.Errorf("got %+v, expected no build", builds)
	}
}

func TestForcedBuildBypassesEveryCache(t *testing.T) {
	f := newFixture(t)
	opts := f.newBuildOptions("ARG V=1\nFROM \\\n a:$V\nRUN date\nCOPY . .\n", "big", strings.Repeat("x", existsCheckMinBytes))
	f.createSandbox(opts)
	opts.Build.ForceRebuild = true
	f.createSandbox(opts)
	assertContains(t, f.buildLog.String(), "#3 ARG SBX_REBUILD=", "#4 RUN date")
	f.createSandbox(opts)
	if builds, uploads := len(f.fake.ListBuilds()), f.countRequests("PUT", "/context.tar"); builds != 3 || uploads != 2 {
		t.Errorf("got %d builds and %d uploads, expected 3 and one for each distinct context", builds, uploads)
	}
}

func TestFailedContextUploadPreservesSnapshot(t *testing.T) {
	f := newFixture(t)
	opts, name := f.newSmallBuild()
	opts.Build.ForceRebuild = true
	f.fake.AddSnapshot(name, "active")
	f.fake.Store.SetAuthorizer(func(*http.Request, []byte) error { return errors.New("bad token fake-token") })
	_, err := f.CreateSandbox(t.Context(), "", opts)
	assertError(t, err, "uploading", "bad token [redacted]")
	_, err = f.CreateSandbox(t.Context(), name, nil)
	requireNoError(t, err)
}

func TestBuildRejectsUnsupportedContext(t *testing.T) {
	f := newFixture(t)
	dir := writeTree(t, "Dockerfile", "FROM other:1", "links/a", "", "dirs/empty/", "")
	if err := os.Symlink("a", filepath.Join(dir, "links", "b")); err != nil {
		t.Skip(err)
	}
	path := filepath.Join(dir, "dev.Dockerfile")
	for line, expected := range map[string]string{
		"COPY links /l": `symbolic link "links/b"`,
		"RUN --mount=type=bind,source=links,target=/l true": `symbolic link "links/b"`,
		"COPY dirs /d":       "a directory without files",
		"COPY Dockerfile /d": "in place of this one",
	} {
		requireNoError(t, os.WriteFile(path, []byte("FROM a:1\n\n"+line), 0o644))
		_, err := f.CreateSandbox(t.Context(), "", &rfb.CreateOptions{Build: &rfb.Build{Dockerfile: path}})
		assertErrorIs(t, err, rfb.ErrDockerfile, "line 3", expected)
		if requests := f.fake.ListRequests(); !errors.As(err, new(*rfb.ValidationError)) || len(requests) > 0 {
			t.Errorf("%s: got a %T after %v, expected a ValidationError before any request", line, err, requests)
		}
	}
}

func TestBuildWarnsAboutLinesWithoutEffect(t *testing.T) {
	f := newFixture(t)
	f.createSandbox(f.newBuildOptions(`FROM --platform=linux/x86_64 a:1
COPY .npmrc* /root/
RUN --mount=type=cache,target=/root/.npm true
COPY src /src
HEALTHCHECK CMD true
STOPSIGNAL SIGINT
ENTRYPOINT ["tini"]
CMD ["bash"]`, "src/a", "", "src/logs/", ""))
	assertContains(t, f.warnings.String(), "line 2: COPY has no effect", "line 5: HEALTHCHECK has no effect",
		"line 8: CMD has no effect", `1 here, such as "src/logs"`)
}

func TestBuildFinishesWhileLogStaysOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ready := time.Now().Add(time.Hour)
		f := newScriptedFixture(t, func(r *http.Request) (*http.Response, error) {
			switch {
			case strings.HasSuffix(r.URL.Path, "/build-logs-url"):
				return newResponse(200, `{"url":"https://logs.example/log?a=b"}`)
			case r.URL.String() == "https://logs.example/log?a=b&follow=true":
				body, writer := io.Pipe()
				go func() {
					io.WriteString(writer, "step 1\n")
					<-r.Context().Done()
					writer.CloseWithError(r.Context().Err())
				}()
				return &http.Response{StatusCode: 200, Body: body}, nil
			case r.Method == http.MethodPost:
				return newResponse(200, `{"id":"sb1","state":"started","networkBlockAll":true}`)
			case time.Now().Before(ready):
				return newResponse(200, `{"id":"snap1","state":"building"}`)
			}
			return newResponse(200, `{"id":"snap1","state":"active"}`)
		})
		f.createSandbox(f.newBuildOptions("FROM a:1"))
		if log, warnings := f.buildLog.String(), f.warnings.String(); !strings.HasSuffix(log, "\nstep 1\n") || warnings != "" {
			t.Errorf("got the log %q and the warnings %q, expected step 1 and none", log, warnings)
		}
	})
}

func TestParseRegionFromStorageHost(t *testing.T) {
	for host, expected := range map[string]string{
		"s3.eu-west-2.amazonaws.com": "eu-west-2", "b.s3.dualstack.us-west-1.amazonaws.com": "us-west-1",
		"s3.amazonaws.com": "us-east-1", "s3.eu.example": "us-east-1",
	} {
		if got := parseRegion(host); got != expected {
			t.Errorf("%s: got %s, expected %s", host, got, expected)
		}
	}
}
