package e2b

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/rfb/rfb"
)

func newImageOptions(ref string) rfb.CreateOptions {
	return rfb.CreateOptions{Build: &rfb.Build{Image: ref}}
}

func TestCreateReusesBuiltImage(t *testing.T) {
	h := newHarness(t)
	opts := newImageOptions("python:3.12-slim")
	assertEqual(t, "template", h.create(opts).Info().SnapshotTag, "sbx-python-3-12-slim-1d044754")
	assertEqual(t, "steps", len(h.fake.ListBuilds()[0].Steps), 0)
	assertEqual(t, "requests when cached", h.recordRequests(func() { h.create(opts) }),
		"GET /templates/aliases/sbx-python-3-12-slim-1d044754:default, POST /v2/sandboxes")
	opts.Build.ForceRebuild = true
	h.create(opts)
	assertEqual(t, "builds", len(h.fake.ListBuilds()), 2)
}

func TestBuildWithSizeUsesSeparateTemplate(t *testing.T) {
	h := newHarness(t)
	opts := newImageOptions("debian")
	h.create(opts)
	opts.CPUCount, opts.MemoryLimitMiB = 8, 4096
	info := h.connect(h.create(opts).ID()).Info()
	assertEqual(t, "size", fmt.Sprint(info.CPUCount, info.MemoryLimitMiB), "8 4096")
	assertEqual(t, "builds", len(h.fake.ListBuilds()), 2)
}

func TestFailedBuildIsNotCached(t *testing.T) {
	for _, checksTag := range []bool{true, false} {
		t.Run(fmt.Sprint("server checks the tag=", checksTag), func(t *testing.T) {
			h := newHarness(t)
			if !checksTag {
				h.stubResponse("GET /templates/aliases/", 200, `{"templateID":"x"}`)
			}
			h.fake.FailNextBuild()
			err := h.getCreateError(newImageOptions("debian:12"))
			assertError(t, err, "the build failed: failed to run command")
			assertEqual(t, "sandboxes", len(h.fake.ListSandboxIDs()), 0)
			h.create(newImageOptions("debian:12"))
			assertEqual(t, "builds", len(h.fake.ListBuilds()), 2)
		})
	}
}

func TestFailedTemplateLookupStartsNoBuild(t *testing.T) {
	h := newHarness(t)
	for _, status := range []int{403, 500} {
		h.stubResponse("GET /templates/aliases/", status, `{"message":"no"}`)
		err := h.getCreateError(newImageOptions("debian:12"))
		assertError(t, err, "looking up template")
	}
	assertEqual(t, "builds", len(h.fake.ListBuilds()), 0)
}

func TestTruncatedTemplateNameKeepsHash(t *testing.T) {
	h := newHarness(t)
	for _, tag := range []string{":1", ":2"} {
		h.create(newImageOptions(strings.Repeat("long/", 40) + "name" + tag))
	}
	assertEqual(t, "builds", len(h.fake.ListBuilds()), 2)
}

func TestBuildLogIsComplete(t *testing.T) {
	h := newHarness(t)
	var log strings.Builder
	opts := newDockerfileOptions(t, "FROM debian\n"+strings.Repeat("RUN echo hi\n", 250), nil)
	opts.Build.Log = &log
	h.create(opts)
	assertEqual(t, "log lines", strings.Count(log.String(), "RUN echo hi\n"), 250)
}

func TestFinishedBuildWithEndlessLogReturns(t *testing.T) {
	h := newHarness(t)
	h.stubResponse("GET /templates/{template}/builds/{build}/status", http.StatusOK, `{"status":"error","logEntries":[{"message":"again"}]}`)
	err := h.getCreateError(newImageOptions("debian"))
	assertError(t, err, "the build failed")
}

func TestUnknownBuildStatusIsError(t *testing.T) {
	h := newHarness(t)
	h.stubResponse("GET /templates/{t}/builds/{b}/status", 200, `{}`)
	err := h.getCreateError(newImageOptions("debian:12"))
	assertError(t, err, "unknown status")
}

func TestBuildUploadsOnlyChangedSources(t *testing.T) {
	h := newHarness(t)
	const text = "FROM debian\nCOPY a b ./\nCOPY *.txt /t/\nADD x /x\nCOPY <<EOF /inline\nhere\nEOF\n"
	files := map[string]string{"a": "1", "b": "2", "c.txt": "3", "d.txt": "4", "x/y/z": "5"}
	h.create(newDockerfileOptions(t, text, files))
	assertEqual(t, "files", fmt.Sprint(h.fake.ListBuilds()[0].Files), "map[EOF:here\n a:1 b:2 c.txt:3 d.txt:4 x/y/z:5]")

	files["b"] = "edited"
	requests := h.recordRequests(func() { h.create(newDockerfileOptions(t, text, files)) })
	assertEqual(t, "archives sent after an edit", strings.Count(requests, "PUT"), 1)
	assertEqual(t, "b", h.fake.ListBuilds()[1].Files["b"], "edited")
}

func TestSourceUploadSendsOnlySignedURLHeaders(t *testing.T) {
	h := newHarness(t)
	h.stubResponse("GET /templates/{t}/files/{hash}", 201, `{"url":"`+h.fake.Store.URL+`/x?sig=secret%2Fsig","headers":{"x-ms-blob-type":"BlockBlob"}}`)
	h.fake.Store.SetAuthorizer(func(r *http.Request, _ []byte) error {
		return fmt.Errorf("%s, type %q, query %s", r.Header.Get("X-Ms-Blob-Type"), r.Header.Get("Content-Type"), r.URL.RawQuery)
	})
	err := h.getCreateError(newDockerfileOptions(t, "FROM debian\nCOPY a /a\n", map[string]string{"a": ""}))
	assertError(t, err, `sending "a": HTTP 403: BlockBlob, type "", query [redacted]`)
	assertEqual(t, "builds", len(h.fake.ListBuilds()), 0)
}

func TestDockerfileEnvAppliesToCommands(t *testing.T) {
	h := newHarness(t)
	opts := newDockerfileOptions(t, `FROM debian
ARG BUILD_ONLY=1
ENV Q="a b" PRICE='$5 $(x)' OVERRIDDEN=$HOME
ENV PATH=/opt/bin:$PATH CACHE="$HOME/it's"
`, nil)
	opts.Env = map[string]string{"OVERRIDDEN": "given"}
	for range 2 { // built, then cached
		sb := h.create(opts)
		h.assertOutput(sb, `echo "${BUILD_ONLY-unset}|$Q|$PRICE|$OVERRIDDEN|${PATH%%:*}|$CACHE"`,
			"unset|a b|$5 $(x)|given|/opt/bin|"+h.fake.GetDir(sb.ID())+"/it's\n")
	}
}
