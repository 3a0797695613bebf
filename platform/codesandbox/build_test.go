package codesandbox

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/fake/codesandboxtest"
)

func newImageOptions(image string) *rfb.CreateOptions {
	return &rfb.CreateOptions{Build: &rfb.Build{Image: image}}
}

func newDockerfileOptions(t *testing.T, text string, files map[string]string) *rfb.CreateOptions {
	t.Helper()
	dir, tree := t.TempDir(), fstest.MapFS{"Dockerfile": {Data: []byte(text)}}
	for name, content := range files {
		tree[name] = &fstest.MapFile{Data: []byte(content), Mode: 0o755}
	}
	assertNoError(t, os.CopyFS(dir, tree))
	return &rfb.CreateOptions{Build: &rfb.Build{Dockerfile: filepath.Join(dir, "Dockerfile")}}
}

func (f *fixture) assertBuildCount(expected int) {
	f.Helper()
	if got := len(f.fake.ListBuilds()); got != expected {
		f.Fatalf("got %d builds, expected %d", got, expected)
	}
}

func (f *fixture) assertNoVMs() {
	f.Helper()
	if got := len(f.fake.ListMachines()); got > 0 {
		f.Errorf("got %d VMs, expected none", got)
	}
}

func TestImageBuildIsCachedUnlessForced(t *testing.T) {
	f := newFixture(t)
	const template = "sbx@sbx-python-3-12-slim-1d044754"
	var log bytes.Buffer
	opts := newImageOptions("python:3.12-slim")
	opts.Build.Log = &log
	group, err := f.client.CreateSandboxes(t.Context(), "", 2, opts)
	assertNoError(t, err)
	if got := group[0].Info().SnapshotTag; got != template {
		t.Errorf("got the tag %s, expected %s", got, template)
	}
	if got := strings.Count(log.String(), "STEP: FROM python:3.12-slim\r\n"); got != 1 {
		t.Errorf("got the build's output %d times, expected once: %s", got, &log)
	}
	f.createSandbox(opts)
	_, err = f.client.CreateSandbox(t.Context(), template, nil)
	assertNoError(t, err)
	f.assertBuildCount(1)
	opts.Build.ForceRebuild = true
	f.createSandbox(opts)
	f.assertBuildCount(2)
	if listed, err := f.client.ListSandboxes(t.Context()); err != nil || len(listed) != 5 || len(f.fake.ListSandboxIDs()) != 5 {
		t.Errorf("got %v, %v, and the fake has %q, expected 5 sandboxes", listed, err, f.fake.ListSandboxIDs())
	}
}

func TestBuildUploadsOnlyCopiedFilesToPrivateVMs(t *testing.T) {
	f := newFixture(t)
	copied := map[string]string{"a": string(generateRandomBytes(chunkSize + 1)), "d/docker-compose.yml": "b", "-x.txt": "c"}
	files := maps.Clone(copied)
	files["secret"] = "never sent"
	sb := f.createSandbox(newDockerfileOptions(t, "FROM a\nCOPY a d ./\nADD *.txt /t/\nENV Q=\"a b\"", files))
	if got := f.fake.ListBuilds()[0].Files; !maps.Equal(got, copied) {
		t.Errorf("got the files %q or other contents, expected %q", slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(copied)))
	}
	if got := f.runScript(sb, `test -x .devcontainer/context/a && echo "$Q"`); got != "a b\n" {
		t.Errorf("got %q, expected the value of ENV", got)
	}
	const dir = ".devcontainer/"
	f.assertFiles(sb.ID(), dir+"Dockerfile", dir+"Dockerfile.dockerignore", dir+"context/-x.txt", dir+"context/a", dir+"context/d/docker-compose.yml", dir+"devcontainer.json")
	for _, vm := range f.fake.ListMachines() {
		if !f.fake.IsPrivate(vm.ID) {
			t.Errorf("sandbox %s is public", vm.ID)
		}
	}
}

func TestBuildUploadsNothingToPublicVMs(t *testing.T) {
	f := newFixture(t)
	f.fake.Mux.HandleFunc("POST /sandbox/"+universalTemplate+"/fork", func(w http.ResponseWriter, r *http.Request) {
		io.WriteString(w, `{"success":true,"data":{"id":"`+universalTemplate+`"}}`) // which is public
	})
	_, err := f.client.CreateSandbox(t.Context(), "", newImageOptions("alpine"))
	if assertError(t, err, "has privacy 0, expected 2"); len(f.fake.ListCalls()) > 0 {
		t.Errorf("got the agent calls %q, expected none", f.fake.ListCalls())
	}
	f.assertNoVMs()
}

func TestBuildWarnsAboutInstructionsWithoutEffect(t *testing.T) {
	f := newFixture(t)
	lines := []string{
		"COPY .npmrc* /root/", `CMD ["bash"]`, "ENTRYPOINT serve", "HEALTHCHECK CMD true", "STOPSIGNAL SIGINT", "EXPOSE 80",
	}
	const accepted = "\nWORKDIR /t\nRUN --mount=type=cache,target=/c true"
	f.createSandbox(newDockerfileOptions(t, "FROM --platform=linux/x86_64 a\n"+strings.Join(lines, "\n")+accepted, nil))
	expected := []string{"line 8: on CodeSandbox, WORKDIR"}
	for i, line := range lines {
		expected = append(expected, fmt.Sprintf("line %d: %s has no effect", i+2, strings.Fields(line)[0]))
	}
	for _, note := range expected {
		if !strings.Contains(f.warnings.String(), note) {
			t.Errorf("got the warnings %q, expected %q", &f.warnings, note)
		}
	}
}

func TestFailedBuildWritesLogAndIsNotCached(t *testing.T) {
	f := newFixture(t)
	var log bytes.Buffer
	opts := newImageOptions("alpine")
	opts.Build.Log = &log
	f.fake.FailNextBuild()
	_, err := f.client.CreateSandbox(t.Context(), "", opts)
	if assertError(t, err, `"Starting container" failed`); !strings.Contains(log.String(), "Error: building the image") {
		t.Errorf("got the log %q, expected the builder's error", &log)
	}
	f.assertNoVMs()
	f.createSandbox(opts)
	f.assertBuildCount(2)
}

func TestBuildSurvivesDroppedWebSocket(t *testing.T) {
	f := newFixture(t)
	f.fake.Inject("setup/get", codesandboxtest.LoseReply)
	f.assertSandboxIDs(f.createSandbox(newImageOptions("alpine")).ID())
}

func TestCanceledBuildDeletesVMs(t *testing.T) {
	f := newFixture(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	opts := newImageOptions("alpine")
	opts.Build.Log = ioHook(func() {
		if len(f.fake.ListBuilds()) > 0 {
			cancel()
		}
	})
	_, err := f.client.CreateSandbox(ctx, "", opts)
	assertErrorIs(t, err, context.Canceled)
	assertNoError(t, f.client.Close())
	f.assertNoVMs()
}

func TestFailedTemplateLookupStartsNoBuild(t *testing.T) {
	f := newFixture(t)
	f.fake.Inject("/fork", codesandboxtest.Reject)
	_, err := f.client.CreateSandbox(t.Context(), "", newImageOptions("alpine"))
	assertError(t, err, "502")
	f.assertBuildCount(0)
}

func TestLongImageNameProducesValidAlias(t *testing.T) {
	f := newFixture(t)
	opts := newImageOptions("ghcr.io/" + strings.Repeat("a", 80))
	f.assertSandboxIDs(f.createSandbox(opts).ID(), f.createSandbox(opts).ID())
	f.assertBuildCount(1)
	if got := f.fake.ListBuilds()[0].Dockerfile; !strings.Contains(got, installZsh) {
		t.Errorf("got the Dockerfile %q, expected it to install zsh", got)
	}
}
