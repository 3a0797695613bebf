//go:build linux && (amd64 || arm64)

package local

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/fake/unprivileged"
)

// sharedDir contains the store that most tests share, since a new one first copies /etc.
// It also contains "probe", this test binary, which every sandbox can see.
var sharedDir string

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == "probe" {
		if err := runProbe(os.Args[2], os.Args[3:]); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		return
	}
	sharedDir, _ = os.MkdirTemp("", "rfb-local-")
	defer os.RemoveAll(sharedDir)
	if err := errors.Join(os.Chmod(sharedDir, 0o755), os.Mkdir(sharedDir+"/bin", 0o755), exec.Command("cp", os.Args[0], getProbePath()).Run()); err != nil {
		panic(err)
	}
	m.Run()
}

func TestAsOrdinaryUser(t *testing.T) { unprivileged.RerunTests(t) }

func getProbePath() string { return sharedDir + "/bin/probe" }

// runProbe attempts one harmless action, and returns nil if nothing prevented it.
func runProbe(name string, args []string) error {
	switch name {
	case "dial":
		_, err := net.Dial(args[0], args[1])
		return err
	case "syscall": // its arguments are invalid or have no effect, so only the errno differs
		numbers := make([]uintptr, 6)
		for i, arg := range args {
			number, _ := strconv.ParseUint(arg, 0, 64)
			numbers[i] = uintptr(number)
		}
		if _, _, errno := syscall.Syscall6(numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5], 0); errno == syscall.EPERM || errno == syscall.ENOSYS {
			return errno
		}
		return nil
	case "own": // creates a sandbox, prints its ID and waits to be killed
		platform, err := New(&Options{StateDir: args[0], Persistent: args[1] == "persistent", disabledSteps: args[2:]})
		if err != nil {
			return err
		}
		client, _ := rfb.NewClient(&rfb.Options{Platform: platform})
		sb, err := client.CreateSandbox(context.Background(), "", &rfb.CreateOptions{Network: &rfb.Network{AllowedHosts: []string{"127.0.0.2"}}})
		if err != nil {
			return err
		}
		fmt.Println(sb.ID())
		time.Sleep(time.Minute)
	}
	return fmt.Errorf("probe %s on %s did not finish", name, runtime.GOARCH)
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		requireNoError(t, err)
		return value
	}
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertEqual[T comparable](t testing.TB, description string, got, expected T) {
	t.Helper()
	if got != expected {
		t.Errorf("%s: got %#v, expected %#v", description, got, expected)
	}
}

func assertError(t testing.TB, err, cause error, text string) {
	t.Helper()
	if err == nil || cause != nil && !errors.Is(err, cause) || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, expected one that matches %v and contains %q", err, cause, text)
	}
}

func waitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", description)
		}
	}
}

// createPublicDir returns a directory that the sandboxes' host user could read, unlike t.TempDir.
func createPublicDir(t testing.TB) string {
	dir := must(os.MkdirTemp(sharedDir, "dir-"))(t)
	requireNoError(t, os.Chmod(dir, 0o755))
	return dir
}

func getSharedStateDir() string { return filepath.Join(sharedDir, "state") }

// newClient deletes the store's sandboxes and snapshots when the test ends, so tests are not parallel.
func newClient(t testing.TB, options Options) *rfb.RfbClient {
	t.Helper()
	if options.StateDir == "" {
		options.StateDir = getSharedStateDir()
	}
	options.OverlayDirs = append(options.OverlayDirs, sharedDir+"/bin")
	platform, err := New(&options)
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	}
	client := must(rfb.NewClient(&rfb.Options{Platform: must(platform, err)(t)}))(t)
	t.Cleanup(func() {
		ctx := context.Background()
		requireNoError(t, errors.Join(client.Close(), rfb.Group(must(client.ListSandboxes(ctx))(t)).Delete(ctx)))
		for _, snapshot := range must(client.ListSnapshots(ctx))(t) {
			requireNoError(t, client.DeleteSnapshot(ctx, snapshot.Tag, nil))
		}
		assertStoreIsEmpty(t, options.StateDir)
	})
	return client
}

func assertStoreIsEmpty(t testing.TB, stateDir string) {
	t.Helper()
	for _, dir := range []string{sandboxesDir, layersDir, snapshotsDir, trashDir} {
		assertEqual(t, "entries in "+dir, len(must(os.ReadDir(filepath.Join(stateDir, "data", dir)))(t)), 0)
	}
}

func newTestSandbox(t testing.TB, options Options, createOptions *rfb.CreateOptions) *rfb.Sandbox {
	t.Helper()
	return must(newClient(t, options).CreateSandbox(t.Context(), "", createOptions))(t)
}

func runScript(t testing.TB, sb *rfb.Sandbox, script string, args ...string) string {
	t.Helper()
	output, err := sb.Command(t.Context(), "sh", append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return string(output)
}

// countHostProcesses counts the processes whose command line contains marker.
func countHostProcesses(marker string) (count int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if commandLine, _ := os.ReadFile(path); strings.Contains(string(commandLine), marker) {
			count++
		}
	}
	return count
}
