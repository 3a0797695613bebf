package e2btest

import (
	"errors"
	"io"

	"github.com/rfb/rfb/internal/fake/cloud"
)

type terminalConfig struct {
	Size struct{ Cols, Rows int }
}

// start starts the process, and closes done once it has exited and its output has ended.
func (p *process) start(b *sandbox, c call) (err error) {
	if c.PTY == nil {
		p.cmd.Stdout, p.cmd.Stderr = pipe{p, "stdout"}, pipe{p, "stderr"}
		if c.Stdin == nil || *c.Stdin || b.isOlderThan("0.3.0") {
			p.stdin, _ = p.cmd.StdinPipe() // stays open until the process ends
		}
		err = p.cmd.Start()
	} else {
		// A real one belongs to root, so the process cannot open it by name.
		p.terminal, err = cloud.StartInTerminal(p.cmd, 0, c.PTY.Size.Cols, c.PTY.Size.Rows)
	}
	if err != nil {
		return err
	}
	go func() {
		defer close(p.done)
		if p.terminal != nil {
			defer p.terminal.Close()
			io.Copy(pipe{p, "pty"}, p.terminal) // ends with EIO
		}
		p.cmd.Wait()
	}()
	return nil
}

// withProcess serves a method that acts on a running process, and fails with code.
func withProcess(code string, method func(*process, call) error) sandboxHandler {
	return serveUnary(func(b *sandbox, c call) (object, *rpcError) {
		p, _ := b.findProcess(c.Process.PID)
		if p == nil || !p.isRunning() {
			return nil, newProcessNotFoundError(c.Process.PID)
		}
		if err := method(p, c); err != nil {
			return nil, newRPCError(code, "%v", err)
		}
		return object{}, nil
	})
}

// sendInput blocks while the process does not read.
func sendInput(p *process, c call) (err error) {
	p.stdinMu.Lock()
	defer p.stdinMu.Unlock()
	switch {
	case (c.Input.PTY != nil) != (p.terminal != nil):
		err = errors.New("input should be written to the pty of a process that has one, and otherwise to its stdin")
	case p.terminal != nil:
		_, err = p.terminal.Write(c.Input.PTY)
	case p.stdin == nil:
		err = errors.New("error writing to stdin: stdin not enabled or closed")
	default:
		_, err = p.stdin.Write(c.Input.Stdin)
	}
	return err
}

func closeStdin(p *process, _ call) (err error) {
	if p.terminal != nil {
		return errors.New("error closing stdin: cannot close stdin for PTY process")
	}
	p.stdinMu.Lock()
	defer p.stdinMu.Unlock()
	if p.stdin != nil {
		err, p.stdin = p.stdin.Close(), nil
	}
	return err
}

func updateProcess(p *process, c call) error {
	switch {
	case c.PTY == nil:
		return nil
	case p.terminal == nil:
		return errors.New("error resizing tty: tty not assigned to process")
	}
	return cloud.ResizeTerminal(p.terminal, c.PTY.Size.Cols, c.PTY.Size.Rows)
}
