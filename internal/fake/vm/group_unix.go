//go:build unix

package vm

import "syscall"

// newSessionAttr also detaches the process from the terminal, which a guest does not have.
func newSessionAttr() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

func isGroupAlive(id int) bool { return syscall.Kill(-id, 0) == nil }

func killGroup(id int) { syscall.Kill(-id, syscall.SIGKILL) }
