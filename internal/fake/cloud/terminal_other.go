//go:build !linux

package cloud

import (
	"errors"
	"os"
	"os/exec"
)

// StartInTerminal needs Linux.
func StartInTerminal(*exec.Cmd, os.FileMode, int, int) (*os.File, error) {
	return nil, errors.ErrUnsupported
}

// ResizeTerminal needs Linux.
func ResizeTerminal(*os.File, int, int) error { return errors.ErrUnsupported }
