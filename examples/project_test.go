//go:build linux

package examples_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/rfb/rfb/internal/fake/cloud"
	"github.com/rfb/rfb/internal/fake/codesandboxtest"
	"github.com/rfb/rfb/internal/fake/daytonatest"
	"github.com/rfb/rfb/internal/fake/e2btest"
	"github.com/rfb/rfb/internal/fake/localtest"
	"github.com/rfb/rfb/rfbtest"
)

var hostedFakes = map[string]func(testing.TB) cloud.Fake{
	"e2b":         func(t testing.TB) cloud.Fake { return e2btest.NewServer(t) },
	"daytona":     func(t testing.TB) cloud.Fake { return daytonatest.NewServer(t) },
	"codesandbox": func(t testing.TB) cloud.Fake { return codesandboxtest.NewServer(t) },
}

// smallProject's test fails if the ignored file was uploaded, and otherwise exits with its argument.
var smallProject = fstest.MapFS{
	".gitignore":     {Data: []byte("*.log\n")},
	"debug.log":      {},
	"data/input.txt": {Data: []byte("b\na\n")},
	"test.sh": {Mode: 0o755, Data: []byte(`#!/bin/sh -e
test ! -e debug.log
sort data/input.txt >results/sorted.txt
echo "2 tests ran"
echo "1 warning" >&2
exit "$1"
`)},
}

func TestProjectRunsOnEveryPlatform(t *testing.T) {
	t.Run("local", func(t *testing.T) {
		t.Parallel()
		store := localtest.NewStore(t)
		testSmallProject(t, store.GetEnv(), "-platform", "local")
		assertNoSandboxes(t, store.ListSandboxIDs())
	})
	for name, options := range map[string]rfbtest.Options{
		"agent": {}, "zbrt": {Guest: rfbtest.ZBRTGuest}, "remote stock agent": {Guest: rfbtest.StockAgent, Remote: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := rfbtest.NewServer(t, &options)
			testSmallProject(t, server.Env(), "-platform", "forkd", "-template", "base")
			assertNoLeaks(t, server)
		})
	}
	for name, startFake := range hostedFakes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fake := startFake(t)
			testSmallProject(t, fake.GetEnv(), "-platform", name)
			assertNoSandboxes(t, fake.ListSandboxIDs())
		})
	}
}

func testSmallProject(t *testing.T, env []string, flags ...string) {
	project := t.TempDir()
	if err := os.CopyFS(project, smallProject); err != nil {
		t.Fatal(err)
	}
	for exitCode, expectSuccess := range map[string]bool{"0": true, "3": false} {
		results := t.TempDir()
		cmd := newCommand(t, "project", env, append(flags, "-out", results, project, "./test.sh", exitCode)...)
		var stderr strings.Builder
		cmd.Stderr = &stderr
		stdout, err := cmd.Output()
		if (err == nil) != expectSuccess || string(stdout) != "2 tests ran\n" || !strings.Contains(stderr.String(), "1 warning\n") {
			t.Errorf("tests that exit with %s: got %v, stdout %q and stderr %q", exitCode, err, stdout, &stderr)
		}
		if got, err := os.ReadFile(filepath.Join(results, "sorted.txt")); string(got) != "a\nb\n" {
			t.Errorf("tests that exit with %s: got the result %q, %v; expected the sorted input", exitCode, got, err)
		}
	}
}
