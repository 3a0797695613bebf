//go:build unix

package codesandboxtest

import (
	"os/exec"
	"syscall"
)

// sendSIGHUP signals the remaining processes, as closing a terminal does.
func sendSIGHUP(cmd *exec.Cmd) { syscall.Kill(-cmd.Process.Pid, syscall.SIGHUP) }
