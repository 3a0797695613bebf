//go:build !unix

package vm

import "syscall"

// Without process groups, only a command's own process can be killed.

func newSessionAttr() *syscall.SysProcAttr { return nil }

func isGroupAlive(int) bool { return false }

func killGroup(int) {}
