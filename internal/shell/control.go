package shell

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/rfb/rfb/internal/driver"
)

var errStdinClosed = driver.NewRemoteError(syscall.EPIPE, "the command has exited or closed its stdin")

// A Control sends input and signals to a supervised command, through separate
// calls. It implements [driver.Interactive], without a terminal.
type Control struct {
	driver.NotInteractive
	ctx      context.Context
	shell    *Shell
	target   string
	stdinDir string

	sentSignals atomic.Uint32 // bit N is signal N

	mu         sync.Mutex // orders the chunks
	chunkCount int
	stdinErr   error
}

// NewControl returns the Control of the process that target names for signal.sh.
// stdinDir is the base name of its feeder's directory, or empty if it has none.
// ctx must end when the command is closed.
func (s *Shell) NewControl(ctx context.Context, target, stdinDir string) *Control {
	c := &Control{ctx: ctx, shell: s, target: target, stdinDir: stdinDir}
	if stdinDir == "" {
		c.stdinErr = driver.ErrFixedStdin
	}
	return c
}

// WriteStdin returns once the guest has stored data, with at most two chunks unread.
func (c *Control) WriteStdin(data []byte) (size int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	chunkSize := max(1, c.shell.getInputCapacity(writeScript, c.stdinDir))
	for chunk := range slices.Chunk(data, chunkSize) {
		if err := c.sendChunk("data", chunk); err != nil {
			return size, err
		}
		size += len(chunk)
	}
	return size, c.stdinErr
}

func (c *Control) CloseStdin() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.sendChunk("eof", nil); err != nil {
		return err
	}
	c.stdinErr = errStdinClosed
	return nil
}

// sendChunk fails permanently after any failure, so that the input has no gap.
func (c *Control) sendChunk(action string, chunk []byte) error {
	if c.stdinErr != nil {
		return c.stdinErr
	}
	err := driver.Poll(c.ctx, 0, func() (isReady bool, err error) {
		args := append([]string{c.stdinDir, formatInt(c.chunkCount), action}, encodeArguments(chunk)...)
		reply, err := c.shell.callWithRetry(c.ctx, writeScript, callTimeout, args...)
		if err != nil {
			return false, driver.MarkMayHaveRun(fmt.Errorf("writing to the command's stdin: %w", err))
		}
		action, chunk = "wait", nil
		switch state := reply.sections["stdin"].fields; {
		case slices.Contains(state, "closed"):
			return false, errStdinClosed
		case slices.Contains(state, "full"):
			return false, nil
		case !slices.Contains(state, "ready"):
			return false, driver.NewDecodeError("invalid state of stdin: %q", state)
		}
		return true, nil
	})
	if err != nil && c.ctx.Err() != nil {
		err = errStdinClosed
	}
	c.chunkCount, c.stdinErr = c.chunkCount+1, err
	return err
}

// SendInput implements [driver.Process].
func (c *Control) SendInput(text string) error {
	if c.ctx.Err() != nil {
		return driver.ErrExited
	}
	_, err := c.WriteStdin([]byte(text))
	return err
}

func (c *Control) SendSignal(name string) error {
	if c.ctx.Err() != nil {
		return driver.ErrExited
	}
	number := driver.GetSignalNumber(name)
	previous := c.sentSignals.Or(1 << number) // first, since the exit may arrive before the reply
	reply, err := c.shell.call(context.WithoutCancel(c.ctx), signalScript, cleanupTimeout, c.target, formatInt(number))
	if err == nil && reply.hasSection("exited") {
		c.sentSignals.And(previous | ^uint32(1<<number))
		return driver.ErrExited
	}
	return err
}

// AddSignal completes an Exit event. A shell reports death by SIGINT or SIGPIPE
// like "exit 130" or "exit 141", so that status means the signal if SendSignal sent it.
func (c *Control) AddSignal(exit driver.Event) driver.Event {
	for _, name := range []string{"INT", "PIPE"} {
		if number := driver.GetSignalNumber(name); exit.Code == 128+number && c.sentSignals.Load()&(1<<number) != 0 {
			exit.Code, exit.Signal = -1, name
		}
	}
	return exit
}
