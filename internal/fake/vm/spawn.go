package vm

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// NewCommand prepares a process in a new session, with env added to the machine's environment.
// Its Cancel kills the process group, as stopping the machine does. On a stopped machine it fails to start.
func (m *Machine) NewCommand(dir string, env []string, name string, args ...string) *exec.Cmd {
	m.spawned.Store(true)
	cmd := exec.CommandContext(m.Context(), name, args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = dir, append(m.GetEnv(), env...), newSessionAttr()
	cmd.Cancel = func() error {
		killGroup(cmd.Process.Pid)
		return cmd.Process.Kill()
	}
	return cmd
}

// spawnProcess starts a real process, and watches its group until that is empty.
func (m *Machine) spawnProcess(p *Process, c *Command, pipes pipeEnds) error {
	program, err := lookPath(c.Argv[0], c.Dir, append(m.GetEnv(), c.Env...))
	if err != nil {
		return err
	}
	cmd := m.NewCommand(c.Dir, c.Env, program)
	cmd.Args, cmd.Stdin, cmd.Stdout, cmd.Stderr = c.Argv, pipes[0], pipes[1], pipes[2]
	if err := cmd.Start(); err != nil {
		return err
	}
	pipes.close()
	var groupExited atomic.Bool // after that the kernel may reuse the group's ID
	p.PID = cmd.Process.Pid
	p.kill = func(children bool) {
		if children && !groupExited.Load() {
			killGroup(p.PID)
		}
		cmd.Process.Kill()
	}
	m.tasks.Go(func() {
		cmd.Wait()
		p.code = GetExitCode(cmd.ProcessState)
		close(p.exited)
		m.watchGroup(p.PID)
		groupExited.Store(true)
	})
	return nil
}

// watchGroup returns when the group is empty, or kills it when the machine stops.
func (m *Machine) watchGroup(id int) {
	for isGroupAlive(id) {
		select {
		case <-m.Context().Done():
			killGroup(id)
			return
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// GetExitCode returns a process's exit code, or -N after signal N.
func GetExitCode(state *os.ProcessState) int {
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		return -int(status.Signal())
	}
	return state.ExitCode()
}

// lookPath searches the command's own PATH, whereas exec.LookPath searches this process's.
func lookPath(name, dir string, env []string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	var path string
	for _, pair := range env {
		if value, ok := strings.CutPrefix(pair, "PATH="); ok {
			path = value
		}
	}
	failure := syscall.ENOENT
	for _, entry := range filepath.SplitList(path) {
		if !filepath.IsAbs(entry) {
			entry = filepath.Join(dir, entry)
		}
		program, err := exec.LookPath(filepath.Join(entry, name))
		if err == nil {
			return program, nil
		}
		if errors.Is(err, fs.ErrPermission) {
			failure = syscall.EACCES
		}
	}
	return "", failure
}
