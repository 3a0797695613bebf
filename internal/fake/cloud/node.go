package cloud

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

const driverTimeout = 3 * time.Minute

// RunNode runs testdata/interop/<peer>/<driver> with the packages that the peer's
// run script installed, and returns its standard output. The driver starts in an
// empty directory and sees only env and PATH, so no real key or .env file can
// reach a vendor's SDK. The test fails if the driver does, or if the packages
// are missing.
func RunNode(t testing.TB, peer, driver string, env []string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), driverTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "node", append([]string{stageDriver(t, peer, driver)}, args...)...)
	cmd.Dir = t.TempDir()
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + cmd.Dir, "TMPDIR=" + t.TempDir()}, env...)
	cmd.WaitDelay = time.Second
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		t.Fatalf("node %s: %v\n%s%s", driver, cmp.Or(ctx.Err(), err), &stdout, &stderr)
	}
	return stdout.String()
}

// stageDriver copies a peer's drivers next to a symlink to its node_modules,
// because an ES module finds packages only in its ancestor directories.
func stageDriver(t testing.TB, peer, driver string) string {
	t.Helper()
	root := findRepoRoot(t)
	peers := cmp.Or(os.Getenv("PEERS_DIR"), ".peers")
	if !filepath.IsAbs(peers) {
		peers = filepath.Join(root, peers)
	}
	modules := filepath.Join(peers, peer, "node_modules")
	if _, err := os.Stat(modules); err != nil {
		t.Fatalf("%v: run testdata/interop/%s/run, which installs it", err, peer)
	}
	stage := t.TempDir()
	if err := os.CopyFS(stage, os.DirFS(filepath.Join(root, "testdata", "interop", peer))); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(modules, filepath.Join(stage, "node_modules")); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(stage, driver)
}
