//go:build linux && (amd64 || arm64)

package local

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/platform/local/internal/pid1"
)

const (
	// killTimeout bounds the wait for killed processes, which may be blocked in the kernel.
	killTimeout = 10 * time.Second
	// maxDrainSize bounds what background processes add to the output after the command's exit.
	maxDrainSize = 64 << 20
)

var readBuffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// A process implements [driver.Process]. The command writes directly to pipes that Next reads.
type process struct {
	guest                                   *guest
	session                                 *session // receives the exit; its closing kills the command
	id                                      string
	stdin                                   *os.File // nil if the input is empty
	isTerminal, isInteractive, reusesBuffer bool
	closed, exited                          atomic.Bool
	closeOnce                               sync.Once
	closeErr                                error
	isLineOpen                              atomic.Bool // the terminal's last input did not end a line

	mu          sync.Mutex // held by Next
	outputs     [2]int     // -1 after EOF
	nextIndex   int        // the output to try first, so that neither starves
	buffer      *[64 << 10]byte
	started     bool
	exit        pid1.Exit
	drainWait   time.Duration
	drainedSize int
	finalErr    error
}

func (p *process) Next() (driver.Event, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.started {
		p.started = true
		return driver.Event{Kind: driver.Started}, nil
	}
	for p.finalErr == nil {
		event, err := p.waitForEvent()
		switch {
		case p.session.ctx.Err() != nil || p.closed.Load():
			p.finalErr = p.getCloseError()
		case err != nil:
			p.finalErr = err
		case event.Kind == driver.Exit:
			p.finalErr = io.EOF
			return event, nil
		case event.Kind != "":
			return event, nil
		}
	}
	return driver.Event{}, p.finalErr
}

// getCloseError prefers the context's error, since the end of the context also closes p.
func (p *process) getCloseError() error {
	if err := p.session.ctx.Err(); err != nil {
		return driver.NewTransportError(err)
	}
	return driver.ErrStreamClosed
}

// waitForEvent may return a zero Event. After the exit it reads on while a background process keeps writing.
func (p *process) waitForEvent() (driver.Event, error) {
	hasExited, timeout := p.exit != 0, int64(-1)
	if hasExited {
		if p.outputs == [2]int{-1, -1} || p.drainWait > pid1.DrainTimeout || p.drainedSize > maxDrainSize {
			return convertExit(p.exit), nil
		}
		timeout = pid1.DrainIdleTimeout
	}
	polled := [...]pid1.PollFD{pid1.NewPollFD(p.outputs[0]), pid1.NewPollFD(p.outputs[1]), pid1.NewPollFD(p.session.fd)}
	start := time.Now()
	if pid1.Poll(polled[:], timeout); hasExited {
		p.drainWait += time.Since(start)
	}
	if polled[2].IsReady() && !hasExited {
		// Output that precedes a disconnect is still delivered.
		if response, err := p.session.receive(); err == nil {
			p.exit = pid1.Exit(response.GetInt(1))
			p.exited.Store(true)
			return driver.Event{}, nil
		} else if !polled[0].IsReady() && !polled[1].IsReady() {
			return driver.Event{}, err
		}
	}
	for range p.outputs {
		index := p.nextIndex
		if p.nextIndex = 1 - index; polled[index].IsReady() {
			return p.readOutput(index), nil
		}
	}
	return convertExit(p.exit), nil
}

func (p *process) readOutput(index int) driver.Event {
	if p.buffer == nil {
		p.buffer = readBuffers.Get().(*[64 << 10]byte)
	}
	size, err := syscall.Read(p.outputs[index], p.buffer[:])
	if size <= 0 {
		if err != syscall.EAGAIN && err != syscall.EINTR { // a terminal reports its end as EIO
			syscall.Close(p.outputs[index])
			p.outputs[index] = -1
		}
		return driver.Event{}
	}
	if p.exit != 0 {
		p.drainedSize += size
	}
	event := driver.Event{Kind: [...]driver.EventKind{driver.Stdout, driver.Stderr}[index], Data: p.buffer[:size]}
	if !p.reusesBuffer {
		event.Data = slices.Clone(event.Data)
	}
	return event
}

var errExited = driver.MarkNotRun(driver.NewRemoteError(os.ErrProcessDone, "the command has ended"))

func (p *process) WriteStdin(data []byte) (int, error) {
	if !p.isInteractive {
		return 0, driver.MarkNotRun(driver.NewRemoteError(nil, "the command was given all of its input at the start"))
	}
	size, err := p.stdin.Write(data)
	if size > 0 {
		p.isLineOpen.Store(data[size-1] != '\n' && data[size-1] != '\r')
	}
	if err != nil {
		err = driver.NewRemoteError(io.ErrClosedPipe, "the command has ended or closed its input")
	}
	return size, err
}

func (p *process) SendInput(text string) error {
	if p.exited.Load() {
		return errExited
	}
	_, err := p.WriteStdin([]byte(text))
	return err
}

// CloseStdin types Ctrl-D on a terminal, where the first one only ends an open line.
func (p *process) CloseStdin() error {
	if !p.isTerminal {
		p.stdin.Close() // fails only if Close came first
		return nil
	}
	eof := "\x04"
	if p.isLineOpen.Swap(false) {
		eof += eof
	}
	p.stdin.WriteString(eof) // fails only if the command has ended
	return nil
}

func (p *process) ResizeTerminal(size driver.TerminalSize) (err error) {
	raw, _ := p.stdin.SyscallConn() // fails only for a nil file
	if raw.Control(func(master uintptr) { err = setTerminalSize(int(master), size) }) != nil {
		return errExited
	}
	return err
}

func (p *process) SendSignal(name string) error {
	if p.closed.Load() { // a restarted sandbox would reuse the ID
		return errExited
	}
	_, err := p.guest.callOnce(p.session.ctx, pid1.OpSignal, p.id, strconv.Itoa(driver.GetSignalNumber(name)))
	if err == syscall.ESRCH {
		return errExited
	}
	return err
}

func (p *process) Stop() error {
	if p.exited.Load() || p.closed.Load() {
		return nil
	}
	return p.guest.killCommand(context.WithoutCancel(p.session.ctx), p.id)
}

// killCommand returns once the command and its descendants have exited.
func (g *guest) killCommand(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	_, err := g.callOnce(ctx, pid1.OpKill, id)
	return ignoreNotRunning(err)
}

func (p *process) Close() error {
	p.closeOnce.Do(func() {
		p.closed.Store(true)
		p.session.shutDown() // ends a blocked Next
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.finalErr == nil {
			p.finalErr = p.getCloseError()
		}
		p.releaseOutputs()
		if !p.exited.Load() && !errors.Is(p.finalErr, errNotRunning) {
			p.closeErr = p.guest.killCommand(context.Background(), p.id)
		}
		p.stdin.Close() // after the kill, so that the program cannot take it for the end of its input
		p.session.close()
	})
	return p.closeErr
}

// releaseOutputs passes open pipes to process 1, so that their writers neither block nor get SIGPIPE.
func (p *process) releaseOutputs() {
	if p.buffer != nil && p.finalErr == io.EOF { // otherwise the caller may still be using the last event
		readBuffers.Put(p.buffer)
	}
	request := pid1.Message{Fields: []string{pid1.OpDrain}, FDs: slices.DeleteFunc(p.outputs[:], func(fd int) bool { return fd < 0 })}
	if len(request.FDs) == 0 {
		return
	}
	defer request.CloseFDs()
	ctx, cancel := context.WithTimeout(context.Background(), killTimeout)
	defer cancel()
	if c, err := p.guest.dial(ctx); err == nil {
		c.send(request) // fails only if the writers have ended with the sandbox
		c.close()
	}
}
