//go:build linux && (amd64 || arm64)

package local

import (
	"sync"
	"syscall"

	"github.com/rfb/rfb/internal/driver"
)

// A sandbox that is not persistent has a named pipe, which its creator holds open.
// The kernel closes that however the creator ends, and then process 1 exits.
const ownerPipe = "owner"

// ownedPipes maps the ID of each sandbox that this process owns to its descriptor.
var ownedPipes sync.Map

func (s *sandbox) takeOwnership() error {
	if err := syscall.Mkfifo(s.join(ownerPipe), 0o600); err != nil {
		return err
	}
	fd, err := syscall.Open(s.join(ownerPipe), syscall.O_RDWR|syscall.O_CLOEXEC, 0)
	if err == nil {
		ownedPipes.Store(s.id, fd)
	}
	return err
}

func (s *sandbox) releaseOwnership() {
	if fd, isOwned := ownedPipes.LoadAndDelete(s.id); isOwned {
		syscall.Close(fd.(int))
	}
}

func (s *sandbox) isOwnedByThisProcess() bool {
	_, isOwned := ownedPipes.Load(s.id)
	return isOwned
}

var errOwnerExited = driver.MarkNotRun(driver.NewRemoteError(driver.ErrNotFound, "the sandbox ended with the process that created it"))

// openOwnerPipe returns the pipe's read end, or errOwnerExited.
func (s *sandbox) openOwnerPipe() (int, error) {
	fd, err := syscall.Open(s.join(ownerPipe), syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if _, err := syscall.Read(fd, make([]byte, 1)); err == nil { // EOF: it has no writer
		syscall.Close(fd)
		return -1, errOwnerExited
	}
	return fd, nil
}

func (s *sandbox) hasOwnerExited() bool {
	fd, err := s.openOwnerPipe()
	if err == nil {
		syscall.Close(fd)
	}
	return err == errOwnerExited
}
