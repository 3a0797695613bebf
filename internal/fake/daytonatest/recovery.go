package daytonatest

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

// SetRecoverableError puts a sandbox in the error state. As on Daytona, recovery
// from a timeout restores a backup, here an empty one; any other keeps the disk.
func (s *Server) SetRecoverableError(id, reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	box := s.findSandbox(id)
	box.setStates("error")
	box.ErrorReason, box.Recoverable = reason, true
	s.GetMachine(id).Stop()
}

// recoverSandbox responds while the state is still error, as Daytona does for its newer runners.
func (s *Server) recoverSandbox(box *sandbox, _ *http.Request) any {
	switch {
	case len(box.next) > 0:
		return errStateChanging
	case !box.Recoverable || box.State != "error":
		return newAPIError(http.StatusBadRequest, "Sandbox is not in a recoverable state")
	}
	machine := s.GetMachine(box.ID)
	if strings.Contains(box.ErrorReason, "timeout while") {
		entries, _ := os.ReadDir(machine.Dir)
		for _, entry := range entries {
			os.RemoveAll(filepath.Join(machine.Dir, entry.Name()))
		}
	}
	machine.Resume()
	box.DesiredState = "started"
	box.setStates("error", "error", "starting", "started")
	return box
}
