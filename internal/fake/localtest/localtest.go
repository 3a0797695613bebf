// Package localtest gives the programs that a test starts their own stores of local sandboxes.
package localtest

import (
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/platform/local"
)

// A Store is a temporary pair of the local platform's default directories.
type Store struct{ cacheHome, stateHome string }

// NewStore skips the test if this machine cannot run local sandboxes. The test's cleanup deletes those that remain.
func NewStore(t testing.TB) *Store {
	t.Helper()
	s := &Store{t.TempDir(), t.TempDir()}
	for _, home := range []string{s.cacheHome, s.stateHome} {
		platform, err := local.New(&local.Options{StateDir: getStateDir(home)})
		if errors.Is(err, errors.ErrUnsupported) {
			t.Skip(err)
		} else if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			if err := deleteSandboxes(platform); err != nil {
				t.Error(err)
			}
		})
	}
	return s
}

func getStateDir(home string) string { return filepath.Join(home, "rfb", "local") }

func deleteSandboxes(platform rfb.Platform) error {
	client, err := rfb.NewClient(&rfb.Options{Platform: platform})
	if err != nil {
		return err
	}
	sandboxes, err := client.ListSandboxes(context.Background())
	return errors.Join(err, rfb.Group(sandboxes).Delete(context.Background()), client.Close())
}

// GetEnv returns the variables that select the store.
func (s *Store) GetEnv() []string {
	return []string{"XDG_CACHE_HOME=" + s.cacheHome, "XDG_STATE_HOME=" + s.stateHome}
}

// GetPersistentDir returns the StateDir of the persistent sandboxes.
func (s *Store) GetPersistentDir() string { return getStateDir(s.stateHome) }

// ListSandboxIDs reads the directories, because a client would first remove leaked sandboxes.
func (s *Store) ListSandboxIDs() (ids []string) {
	for _, home := range []string{s.cacheHome, s.stateHome} {
		dirs, _ := filepath.Glob(filepath.Join(getStateDir(home), "data", "sandboxes", "*"))
		for _, dir := range dirs {
			ids = append(ids, filepath.Base(dir))
		}
	}
	return ids
}

// GetDir returns where the host stores a persistent sandbox's /workspace.
func (s *Store) GetDir(id string) string {
	return filepath.Join(s.GetPersistentDir(), "data", "sandboxes", id, "0", "workspace")
}

// ForbidNamespaces makes cmd run as on a machine that forbids a kind of namespace, such as "user" or "net":
// in a user namespace of its own, with a limit of 0. If that fails, this machine already forbids them.
func ForbidNamespaces(t testing.TB, cmd *exec.Cmd, kind string) {
	t.Helper()
	unshare, err := exec.LookPath("unshare")
	if err != nil {
		t.Skip(err)
	}
	prefix := []string{"--map-root-user", "/bin/sh", "-c", `echo 0 >"$0" && exec "$@"`, "/proc/sys/user/max_" + kind + "_namespaces"}
	if exec.Command(unshare, append(prefix, "true")...).Run() == nil {
		cmd.Path, cmd.Args = unshare, append(append([]string{unshare}, prefix...), cmd.Args...)
	}
}
