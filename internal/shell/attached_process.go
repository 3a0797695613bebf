package shell

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// An attachedProcess is the client's side of attach.sh. Input and output use its
// Channel, and everything else is a call of attach_control.sh.
type attachedProcess struct {
	shell                  *Shell
	channel                Channel
	cmd                    driver.Command
	tag, process           string
	monitorPID, wrapperPID string
	callerCtx              context.Context
	ctx                    context.Context // its cause is the error of Next
	cancel                 context.CancelCauseFunc
	hasExited              atomic.Bool

	writeMu    sync.Mutex
	isLineOpen bool // the last input did not end a line

	killMu   sync.Mutex
	timedOut bool

	closeOnce sync.Once
	closeErr  error

	// Only Next uses these.
	reads          chan channelRead
	stdout, stderr *markerScanner
	events         []driver.Event
	exit           driver.Event
	markerCount    int // exit markers so far
	drainWait      time.Duration
	finalErr       error // follows the events
}

// control reports whether the command was running.
func (p *attachedProcess) control(ctx context.Context, mode, argument string) (isRunning bool, err error) {
	reply, err := p.shell.call(ctx, attachControlScript, cleanupTimeout, p.process, mode, argument, p.wrapperPID)
	return err == nil && reply.hasSection("running"), err
}

// startTimers renews the lease, and enforces the timeout and the caller's context, until Close.
func (p *attachedProcess) startTimers() {
	var timeout <-chan time.Time
	if p.cmd.Timeout > 0 {
		timeout = time.After(p.cmd.Timeout)
	}
	unwatch := context.AfterFunc(p.callerCtx, func() { p.Close() })
	go func() {
		defer unwatch()
		for renewal := time.Tick(p.shell.leaseTimeout / 4); ; {
			select {
			case <-renewal:
				go p.control(p.ctx, "renew", p.monitorPID) // the next renewal makes up for a failure
			case <-timeout:
				if err := p.kill("timeout"); err != nil {
					p.cancel(fmt.Errorf("the command timed out, and killing it failed: %w", err))
				}
			case <-p.ctx.Done():
				return
			}
		}
	}()
}

// kill returns once the command and its descendants have exited. A command whose sandbox no longer exists has been killed.
func (p *attachedProcess) kill(mode string) (err error) {
	p.killMu.Lock()
	defer p.killMu.Unlock()
	if p.hasExited.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(p.ctx), cleanupTimeout)
	defer cancel()
	retryCtx, cancelRetries := context.WithTimeout(ctx, stopRetryTimeout)
	defer cancelRetries()
	p.shell.retry(retryCtx, func() error {
		var wasRunning bool
		wasRunning, err = p.control(ctx, mode, p.tag)
		// A call whose response was lost may have killed it.
		p.timedOut = p.timedOut || mode == "timeout" && (wasRunning || err != nil && !driver.ClassifyError(err).NotRun)
		return err
	})
	if errors.Is(err, driver.ErrNotFound) {
		return nil
	}
	return driver.MarkMayHaveRun(err)
}

func (p *attachedProcess) Stop() error { return p.kill("kill") }

func (p *attachedProcess) Close() error {
	p.closeOnce.Do(func() {
		if err := p.callerCtx.Err(); err != nil {
			p.cancel(driver.NewTransportError(err))
		}
		p.cancel(driver.ErrStreamClosed)
		p.closeErr = p.Stop() // first, so that the program sees no hangup
		if p.channel != nil {
			p.channel.Close()
		}
	})
	return p.closeErr
}

func (p *attachedProcess) SendSignal(name string) error {
	if p.hasExited.Load() || p.ctx.Err() != nil {
		return driver.ErrExited
	}
	isRunning, err := p.control(p.callerCtx, "signal", formatInt(driver.GetSignalNumber(name)))
	if err == nil && !isRunning {
		return driver.ErrExited
	}
	return err
}

func (p *attachedProcess) ResizeTerminal(size driver.TerminalSize) error {
	return p.useChannel(func() error { return p.channel.Resize(size) })
}

// useChannel reports the command's end in preference to the failure that this causes.
func (p *attachedProcess) useChannel(use func() error) error {
	hasEnded := func() bool { return p.hasExited.Load() || p.ctx.Err() != nil }
	if hasEnded() {
		return driver.ErrExited
	}
	err := use()
	if err != nil && hasEnded() {
		return driver.MarkMayHaveRun(driver.ErrExited)
	}
	return err
}

func (p *attachedProcess) SendInput(text string) error {
	_, err := p.WriteStdin([]byte(text))
	return err
}

func (p *attachedProcess) WriteStdin(data []byte) (int, error) {
	if !p.cmd.OpenStdin {
		return 0, driver.ErrFixedStdin
	}
	if err := p.writeInput(data); err != nil {
		return 0, err
	}
	return len(data), nil
}

func (p *attachedProcess) writeInput(data []byte) error {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	if len(data) == 0 {
		return nil
	}
	p.isLineOpen = data[len(data)-1] != '\n' && data[len(data)-1] != '\r'
	return p.useChannel(func() error { return p.channel.Write(data) })
}

// CloseStdin types Ctrl-D on a terminal, where the first one only ends an open line.
func (p *attachedProcess) CloseStdin() error {
	if p.cmd.Terminal == nil {
		return p.useChannel(p.channel.CloseWrite)
	}
	if p.isLineOpen {
		return p.writeInput([]byte("\x04\x04"))
	}
	return p.writeInput([]byte("\x04"))
}

// writeAllInput sends Command.Stdin, which the program need not read.
func (p *attachedProcess) writeAllInput(data []byte) {
	err := p.writeInput(data)
	if err == nil {
		err = p.CloseStdin()
	}
	if err != nil && !driver.IsStdinClosed(err) {
		p.cancel(driver.MarkMayHaveRun(err))
	}
}
