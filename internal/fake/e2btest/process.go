package e2btest

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"time"
)

type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

// A process broadcasts its output to the current listeners, and buffers none.
type process struct {
	config  processConfig
	cmd     *exec.Cmd
	machine context.Context
	done    chan struct{} // closed once it has exited and its pipes are closed

	terminal *os.File // the master, or nil
	stdinMu  sync.Mutex
	stdin    io.WriteCloser // nil if it is disabled or closed

	mu        sync.Mutex
	listeners []listener
}

type listener struct {
	output       chan object
	disconnected <-chan struct{}
}

func (p *process) listen(ctx context.Context) <-chan object {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := listener{make(chan object), ctx.Done()}
	p.listeners = append(p.listeners, l)
	return l.output
}

// A pipe is a process's stdout or stderr. A listener that stops reading stalls it.
type pipe struct {
	*process
	name string
}

func (p pipe) Write(data []byte) (int, error) {
	p.mu.Lock()
	listeners := p.listeners
	p.mu.Unlock()
	for _, l := range listeners {
		select {
		case l.output <- object{p.name: bytes.Clone(data)}:
		case <-l.disconnected:
		}
	}
	return len(data), nil
}

// getEndEvent omits zero values, as protobuf's JSON does.
func (p *process) getEndEvent() object {
	state := p.cmd.ProcessState
	event := object{"status": state.String()}
	if state.Exited() {
		event["exited"] = true
	}
	if !state.Success() {
		event["exitCode"], event["error"] = state.ExitCode(), state.String()
	}
	return event
}

func (p *process) isRunning() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

func startProcess(s stream, b *sandbox, c call) *rpcError {
	config := c.Process.processConfig
	user, _, _ := s.r.BasicAuth()
	env := map[string]string{"USER": cmp.Or(user, "user"), "LOGNAME": cmp.Or(user, "user")}
	maps.Copy(env, config.Envs)
	// Through a shell, as in envd, so that a missing program is exit 127.
	wrapper := `exec "$@"`
	if c.PTY == nil && c.Stdin != nil && *c.Stdin { // real pipes belong to root, so the process cannot reopen them
		wrapper = `command -p chmod 0 /proc/$$/fd/[012]; ` + wrapper
	}
	cmd := b.NewCommand(env, "/bin/sh", append([]string{"-c", wrapper, "--", config.Cmd}, config.Args...)...)
	cmd.Dir = b.ResolvePath(config.Cwd)
	if _, err := os.Stat(cmd.Dir); err != nil {
		return newRPCError("invalid_argument", "cwd '%s' does not exist", cmd.Dir)
	}
	p := &process{config: config, cmd: cmd, machine: b.Context(), done: make(chan struct{})}
	output := p.listen(s.r.Context())
	if err := p.start(b, c); err != nil {
		p.abortIfStopped()
		return newRPCError("invalid_argument", "error starting process: %v", err)
	}
	b.processes.Store(cmd.Process.Pid, p)
	timeout, hasTimeout := s.getDurationHeader("Connect-Timeout-Ms", time.Millisecond)
	if hasTimeout && timeout == 0 {
		return errDeadline // the command still runs
	}
	deadline := s.getDeadline()
	if hasTimeout {
		// Only this one process, and even if the client has disconnected.
		time.AfterFunc(timeout, func() { cmd.Process.Kill() })
	}
	return p.forwardEvents(s, output, deadline)
}

var errDeadline = newRPCError("deadline_exceeded", "context deadline exceeded")

func (s stream) getDurationHeader(name string, unit time.Duration) (d time.Duration, ok bool) {
	n, err := strconv.ParseInt(s.r.Header.Get(name), 10, 64)
	return time.Duration(n) * unit, err == nil
}

func (s stream) getDeadline() time.Time {
	timeout, hasTimeout := s.getDurationHeader("Connect-Timeout-Ms", time.Millisecond)
	if !hasTimeout {
		timeout = 24 * time.Hour
	}
	return time.Now().Add(timeout)
}

// abortIfStopped closes the connection without an end-of-stream envelope if the sandbox was killed or paused.
func (p *process) abortIfStopped() {
	if p.machine.Err() != nil {
		panic(http.ErrAbortHandler)
	}
}

func (p *process) forwardEvents(s stream, output <-chan object, deadline time.Time) *rpcError {
	s.sendEvent("start", object{"pid": p.cmd.Process.Pid})
	keepaliveInterval, _ := s.getDurationHeader("Keepalive-Ping-Interval", time.Second)
	for {
		select {
		case data := <-output:
			s.sendEvent("data", data)
		case <-time.After(cmp.Or(keepaliveInterval, 90*time.Second)):
			s.sendEvent("keepalive", object{})
		case <-time.After(time.Until(deadline)):
			return errDeadline
		case <-s.r.Context().Done():
			return nil
		case <-p.machine.Done():
			p.abortIfStopped()
		case <-p.done:
			p.abortIfStopped()
			if time.Now().After(deadline) {
				return errDeadline
			}
			s.sendEvent("end", p.getEndEvent())
			return nil
		}
	}
}

func (b *sandbox) findProcess(pid int) (*process, *rpcError) {
	if p, ok := b.processes.Load(pid); ok {
		return p.(*process), nil
	}
	return nil, newProcessNotFoundError(pid)
}

func newProcessNotFoundError(pid int) *rpcError {
	return newRPCError("not_found", "process with pid %d not found", pid)
}

func connectProcess(s stream, b *sandbox, c call) *rpcError {
	p, failure := b.findProcess(c.Process.PID)
	if failure != nil {
		return failure
	}
	return p.forwardEvents(s, p.listen(s.r.Context()), s.getDeadline())
}

func listProcesses(b *sandbox, _ call) (object, *rpcError) {
	var list []object
	for pid, value := range b.processes.Range {
		if p := value.(*process); p.isRunning() {
			list = append(list, object{"pid": pid, "config": p.config})
		}
	}
	if list == nil {
		return object{}, nil
	}
	return object{"processes": list}, nil
}

func sendSignal(b *sandbox, c call) (object, *rpcError) {
	signal, known := map[string]os.Signal{"SIGNAL_SIGKILL": os.Kill, "SIGNAL_SIGTERM": syscall.SIGTERM}[c.Signal]
	if !known {
		return nil, newRPCError("invalid_argument", "invalid signal: %s", c.Signal)
	}
	if p, _ := b.findProcess(c.Process.PID); p == nil || p.cmd.Process.Signal(signal) != nil {
		return nil, newProcessNotFoundError(c.Process.PID)
	}
	return object{}, nil
}
