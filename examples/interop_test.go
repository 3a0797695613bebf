//go:build linux && interop

package examples_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestThirdPartyProjectOnHostedFakes(t *testing.T) {
	for name, startFake := range hostedFakes {
		t.Run(name, func(t *testing.T) {
			fake := startFake(t)
			testThirdPartyProject(t, fake.GetEnv(), "-platform", name)
			assertNoSandboxes(t, fake.ListSandboxIDs())
		})
	}
}

func TestThirdPartyProjectOnRealGuest(t *testing.T) {
	address := os.Getenv("RFB_TEST_GUEST")
	if address == "" {
		t.Skip("RFB_TEST_GUEST is not set; see testdata/interop/project/run")
	}
	// A minimal controller, whose only sandbox is the guest at address.
	record := fmt.Sprintf(`{"id":"sb-real","snapshot_tag":"base","guest_addr":%q}`, address)
	mux := http.NewServeMux()
	for route, body := range map[string]string{"POST /v1/sandboxes": "[" + record + "]", "/v1/sandboxes/sb-real": record} {
		mux.HandleFunc(route, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) })
	}
	controller := httptest.NewServer(mux)
	defer controller.Close()
	testThirdPartyProject(t, []string{"FORKD_URL=" + controller.URL}, "-platform", "forkd", "-template", "base")
}

func testThirdPartyProject(t *testing.T, env []string, flags ...string) {
	module := os.Getenv("RFB_TEST_PROJECT")
	if module == "" {
		t.Skip("RFB_TEST_PROJECT is not set; see testdata/interop/project/run")
	}
	project, results := t.TempDir(), t.TempDir()
	if err := os.CopyFS(project, os.DirFS(module)); err != nil { // the module cache is read-only
		t.Fatal(err)
	}
	// The sandboxes are processes of this machine, so they can share its Go toolchain and build cache.
	cache, err := exec.Command("go", "env", "GOCACHE").Output()
	if err != nil {
		t.Fatal(err)
	}
	args := append(flags, "-out", results, project,
		"env", "PATH="+os.Getenv("PATH"), "GOCACHE="+strings.TrimSpace(string(cache)), "GOPROXY=off", "GOTOOLCHAIN=local",
		"go", "test", "-v", "-vet=off", "-trimpath", "-count=1", "-coverprofile=results/cover.out", ".")
	output, err := newCommand(t, "project", env, args...).CombinedOutput()
	// The module's conformance test has one subtest for each of its hundreds of data files.
	if passCount := strings.Count(string(output), "--- PASS"); err != nil || passCount < 500 {
		t.Fatalf("got %v and %d passed tests, expected success and at least 500:\n%s", err, passCount, output[max(0, len(output)-4000):])
	}
	if profile, err := os.ReadFile(filepath.Join(results, "cover.out")); !strings.HasPrefix(string(profile), "mode: set\n") {
		t.Errorf("got the coverage profile %.40q, %v", profile, err)
	}
}
