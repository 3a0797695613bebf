//go:build !unix

package codesandboxtest

import "os/exec"

func sendSIGHUP(*exec.Cmd) {}
