package cloud

import (
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rfb/rfb/internal/fake/vm"
)

// A Machine is one fake sandbox: a vm.Machine whose commands start in $HOME.
type Machine struct {
	*vm.Machine
	Dir     string // $HOME; Machine.Dir is its parent
	TempDir string // $TMPDIR
	Created time.Time

	env    map[string]string
	expiry atomic.Value // time.Time
}

// ResolvePath resolves a path as the machine's commands would. They see the host's
// file system, so an absolute path stays as it is.
func (m *Machine) ResolvePath(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return filepath.Join(m.Dir, path[1:])
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(m.Dir, path)
}

// NewCommand is vm.Machine.NewCommand in Dir. env, which may be nil, overrides the machine's variables.
func (m *Machine) NewCommand(env map[string]string, name string, args ...string) *exec.Cmd {
	return m.Machine.NewCommand(m.Dir, slices.Concat(formatEnv(m.env), formatEnv(env)), name, args...)
}

func formatEnv(env map[string]string) []string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		pairs = append(pairs, name+"="+env[name])
	}
	return pairs
}

// SetExpiry records when the platform would delete the machine. Nothing happens at that time.
func (m *Machine) SetExpiry(expiry time.Time) { m.expiry.Store(expiry) }

// GetExpiry returns the time passed to SetExpiry, or zero.
func (m *Machine) GetExpiry() time.Time {
	expiry, _ := m.expiry.Load().(time.Time)
	return expiry
}

// KillGroup kills a started Machine.NewCommand and the rest of its process group.
func KillGroup(cmd *exec.Cmd) error { return cmd.Cancel() }

// GetExitCode returns a finished command's status as a shell reports it: 128+n after signal n.
func GetExitCode(cmd *exec.Cmd) int {
	if cmd.ProcessState == nil {
		return -1
	}
	code := vm.GetExitCode(cmd.ProcessState)
	if code < 0 {
		return 128 - code
	}
	return code
}
