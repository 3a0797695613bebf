//go:build unix && !linux

package terminal

import "syscall"

const getAttributes, setAttributes = syscall.TIOCGETA, syscall.TIOCSETA
