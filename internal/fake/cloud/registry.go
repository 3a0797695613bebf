package cloud

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/rfb/rfb/internal/fake/vm"
)

// AddMachine creates a running sandbox whose commands see env.
func (s *Server) AddMachine(id string, env map[string]string) *Machine {
	return s.AddMachineFromImage(id, env, "")
}

// AddMachineFromImage is AddMachine for a sandbox that starts with the files of image,
// a result of SaveImage.
func (s *Server) AddMachineFromImage(id string, env map[string]string, image string) *Machine {
	machine, err := vm.NewMachine(id, s.allocateDir(), image, vm.Config{Path: os.Getenv("PATH")})
	s.abortOnError(err)
	m := &Machine{Machine: machine, Dir: machine.GetHomeDir(), TempDir: machine.GetTempDir(), Created: time.Now(), env: maps.Clone(env)}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.machines = append(s.machines, m)
	return m
}

// SaveImage copies m's files, and returns a directory that exists until the test ends.
func (s *Server) SaveImage(m *Machine) (image string) {
	image = s.allocateDir()
	s.abortOnError(vm.CopyTree(image, m.Machine.Dir))
	return image
}

// allocateDir returns an unused path in the server's directory.
func (s *Server) allocateDir() string {
	return filepath.Join(s.dir, strconv.FormatInt(s.dirCount.Add(1), 10))
}

// abortOnError replaces t.Fatal, which a handler's goroutine must not call.
func (s *Server) abortOnError(err error) {
	if err != nil {
		s.t.Errorf("cloud: %v", err)
		panic(err)
	}
}

// ListMachines lists the sandboxes, oldest first.
func (s *Server) ListMachines() []*Machine {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.machines)
}

// GetMachine returns the sandbox with that id, or nil.
func (s *Server) GetMachine(id string) *Machine {
	for _, m := range s.ListMachines() {
		if m.ID == id {
			return m
		}
	}
	return nil
}

// RemoveMachine unregisters a sandbox, kills its processes and deletes its files.
// It reports whether there was one.
func (s *Server) RemoveMachine(id string) bool {
	m := s.GetMachine(id)
	if m == nil {
		return false
	}
	s.mu.Lock()
	s.machines = slices.DeleteFunc(s.machines, func(other *Machine) bool { return other == m })
	s.mu.Unlock()
	m.Close()
	return true
}

func (s *Server) removeAllMachines() {
	for _, id := range s.ListSandboxIDs() {
		s.RemoveMachine(id)
	}
}

// ListSandboxIDs lists the sandboxes' ids, oldest first.
func (s *Server) ListSandboxIDs() []string {
	var ids []string
	for _, m := range s.ListMachines() {
		ids = append(ids, m.ID)
	}
	return ids
}

// KillSandbox removes a sandbox. Handlers detect that through the machine's Context.
func (s *Server) KillSandbox(id string) {
	s.t.Helper()
	s.RemoveMachine(s.mustGetMachine(id).ID)
}

// GetDir returns the initial working directory of a sandbox's commands.
func (s *Server) GetDir(id string) string {
	s.t.Helper()
	return s.mustGetMachine(id).Dir
}

// GetExpiry returns the time last passed to the sandbox's SetExpiry.
func (s *Server) GetExpiry(id string) time.Time {
	s.t.Helper()
	return s.mustGetMachine(id).GetExpiry()
}

func (s *Server) mustGetMachine(id string) *Machine {
	s.t.Helper()
	m := s.GetMachine(id)
	if m == nil {
		s.t.Fatalf("cloud: no sandbox %q among %q", id, s.ListSandboxIDs())
	}
	return m
}
