package vm

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"
)

// Command has the fields of rfbtest.Command, which documents them.
type Command struct {
	Sandbox        string
	Argv           []string
	Dir            string
	Env            []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// exitCodeKilled is the exit code of a process that was sent SIGKILL.
const exitCodeKilled = -9

// A Process is a started command. Wait must be called once.
type Process struct {
	PID   int
	Stdin io.WriteCloser
	// DrainTimeout is how long Wait lets descendants hold the output open after the exit; zero is no timeout.
	DrainTimeout time.Duration
	// KillAfterDrainTimeout makes Wait kill those descendants after that time.
	KillAfterDrainTimeout bool
	// PreserveChildren makes Wait kill only the process itself when its context ends.
	PreserveChildren bool

	stdout, stderr *os.File
	kill           func(children bool)
	exited         chan struct{}
	code           int
}

// pipeEnds are a process's stdin, stdout and stderr, from one side.
type pipeEnds [3]*os.File

func (e pipeEnds) close() {
	for _, file := range e {
		file.Close()
	}
}

func newPipes() (parentEnds, childEnds pipeEnds, err error) {
	var errs [3]error
	childEnds[0], parentEnds[0], errs[0] = os.Pipe()
	parentEnds[1], childEnds[1], errs[1] = os.Pipe()
	parentEnds[2], childEnds[2], errs[2] = os.Pipe()
	return parentEnds, childEnds, errors.Join(errs[:]...)
}

// StartProcess starts argv in dir, with env added to the machine's environment.
func (m *Machine) StartProcess(argv []string, dir string, env []string) (*Process, error) {
	if !m.beginTask() {
		return nil, context.Canceled
	}
	defer m.tasks.Done()
	parentEnds, childEnds, err := newPipes()
	p := &Process{Stdin: parentEnds[0], stdout: parentEnds[1], stderr: parentEnds[2], exited: make(chan struct{})}
	start := m.spawnProcess
	if m.HasHandler() {
		start = m.startHandler
	}
	if err == nil {
		err = start(p, &Command{Sandbox: m.ID, Argv: argv, Dir: dir, Env: env}, childEnds)
	}
	if err != nil {
		parentEnds.close()
		childEnds.close()
		return nil, err
	}
	return p, nil
}

// startHandler runs Config.Handler in place of a process.
func (m *Machine) startHandler(p *Process, cmd *Command, pipes pipeEnds) error {
	cmd.Stdin, cmd.Stdout, cmd.Stderr = pipes[0], pipes[1], pipes[2]
	ctx, cancel := context.WithCancel(m.Context())
	var once sync.Once
	exit := func(code int) {
		once.Do(func() {
			p.code = code
			cancel()
			pipes.close()
			close(p.exited)
		})
	}
	p.kill = func(bool) { exit(exitCodeKilled) }
	m.tasks.Go(func() {
		defer exit(exitCodeKilled) // the handler may exit through t.Fatal
		exit(m.config.Handler(ctx, cmd))
	})
	return nil
}

// SendInput writes data to the process's stdin, then closes it.
func (p *Process) SendInput(data []byte) {
	if len(data) == 0 {
		p.Stdin.Close()
		return
	}
	go func() {
		p.Stdin.Write(data) // Wait's closing of the pipe ends a blocked write
		p.Stdin.Close()
	}()
}

// Wait copies output until the process has exited and its output is closed, and
// returns the exit code, which is -N after signal N. If ctx ends first, Wait
// kills the process and returns the context's cause.
func (p *Process) Wait(ctx context.Context, stdout, stderr io.Writer) (int, error) {
	defer p.Stdin.Close()
	drained := make(chan struct{})
	go func() {
		var copiers sync.WaitGroup
		copiers.Go(func() { drainPipe(stdout, p.stdout) })
		drainPipe(stderr, p.stderr)
		copiers.Wait()
		close(drained)
	}()
	err := p.waitForExit(ctx, drained)
	if err != nil {
		p.kill(!p.PreserveChildren)
		<-p.exited
	}
	p.stdout.SetReadDeadline(time.Now())
	p.stderr.SetReadDeadline(time.Now())
	<-drained
	return p.code, err
}

func (p *Process) waitForExit(ctx context.Context, drained <-chan struct{}) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	select {
	case <-p.exited:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	var drainTimer <-chan time.Time
	if p.DrainTimeout > 0 {
		drainTimer = time.After(p.DrainTimeout)
	}
	for canceled := ctx.Done(); ; canceled = nil {
		select {
		case <-drained:
			return nil
		case <-drainTimer:
			if p.KillAfterDrainTimeout {
				p.kill(true)
			}
			return nil
		case <-canceled:
			if drainTimer == nil || ctx.Err() != context.DeadlineExceeded { // DrainTimeout replaces the deadline
				return context.Cause(ctx)
			}
		}
	}
}

// KillLeader kills the process, but not its children.
func (p *Process) KillLeader() { p.kill(false) }

// drainPipe copies pipe to w. After the pipe's deadline it still reads the buffered data.
func drainPipe(w io.Writer, pipe *os.File) {
	const pipeCapacity, finalReadTimeout = 1 << 20, 200 * time.Millisecond
	defer pipe.Close()
	if _, err := io.Copy(w, pipe); errors.Is(err, os.ErrDeadlineExceeded) {
		pipe.SetReadDeadline(time.Now().Add(finalReadTimeout))
		rest, _ := io.ReadAll(io.LimitReader(pipe, pipeCapacity))
		w.Write(rest)
	}
}
