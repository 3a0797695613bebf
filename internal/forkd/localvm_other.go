//go:build !linux

package forkd

import (
	"errors"
)

// Firecracker runs only on Linux, so no VM is ever local here.
type localVM struct{}

var errNotLinux = errors.New("its VM is not a process on this host")

func findLocalVM(VM) (*localVM, error)           { return nil, errNotLinux }
func (*localVM) checkRunning() error             { return errNotLinux }
func (*localVM) wrapDial(dial dialFunc) dialFunc { return dial }
