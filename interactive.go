package rfb

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"

	"github.com/rfb/rfb/internal/driver"
)

// A TerminalSize is the size of a terminal, in characters.
type TerminalSize struct{ Columns, Rows int }

func (size TerminalSize) check() error {
	if min(size.Columns, size.Rows) < 1 || max(size.Columns, size.Rows) > math.MaxUint16 {
		return driver.NewValidationError("the terminal has %d Columns and %d Rows, expected 1 to %d of each", size.Columns, size.Rows, math.MaxUint16)
	}
	return nil
}

// StdinPipe returns a pipe to the program's standard input. Closing it sends EOF,
// and Wait closes it. It needs [Capabilities].LiveStdin.
func (c *Cmd) StdinPipe() (io.WriteCloser, error) {
	if c.Stdin != nil || c.done != nil {
		return nil, c.newUsageError("StdinPipe must be called before Start, and instead of setting Stdin")
	}
	capabilities, err := c.sandbox.GetCapabilities(c.ctx)
	if err != nil {
		return nil, err
	}
	if !capabilities.LiveStdin {
		return nil, c.wrapError(driver.NewUnsupportedError("this guest cannot send input to a running command; set Stdin instead"))
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, c.wrapError(driver.MarkNotRun(err))
	}
	c.Stdin, c.stdinPipe, c.pipeReaders = r, r, append(c.pipeReaders, r, w)
	return w, nil
}

// applyInteractiveOptions moves Stdin out of cmd where the guest can stream it.
func (c *Cmd) applyInteractiveOptions(cmd *driver.Command) error {
	if c.Terminal == nil && (c.Stdin == nil || isSmallBuffer(c.Stdin)) {
		return nil
	}
	if c.Terminal != nil {
		if err := c.Terminal.check(); err != nil {
			return c.wrapError(err)
		}
		cmd.Terminal = new(driver.TerminalSize(*c.Terminal))
	}
	capabilities, err := c.sandbox.GetCapabilities(c.ctx)
	if err == nil && c.Terminal != nil && !capabilities.Terminal {
		err = c.wrapError(driver.NewUnsupportedError("this guest cannot give a command a Terminal"))
	}
	if capabilities.LiveStdin && c.Stdin != nil {
		cmd.Stdin, cmd.OpenStdin = nil, true
	}
	return err
}

// isSmallBuffer reports whether src is in memory, and faster to send with the command than to stream.
func isSmallBuffer(src io.Reader) bool {
	const maxSize = 8 << 20 // half of what a ZBRT request carries
	buffer, hasLength := src.(interface{ Len() int })
	return hasLength && isNonBlocking(src) && buffer.Len() <= maxSize
}

// feedStdin copies Stdin in the background. If the input cannot be read or delivered it
// kills the program, which must not see EOF. finish adds that failure to the stream's result.
func (c *Cmd) feedStdin(stream *GuestStream) (finish func(streamErr error) error) {
	readErr, writeErr, done := make(chan error, 1), make(chan error, 1), make(chan struct{})
	handleWriteError := func(err error) {
		c.stdinPipe.Close()             // so that writes fail once the program has closed its input
		if !driver.IsStdinClosed(err) { // a program need not read all of its input
			writeErr <- c.sandbox.wrapGuestError(c.ctx, opCommand, driver.MarkMayHaveRun(err))
			stream.Close()
		}
	}
	go func() {
		defer close(done)
		stdin := driver.NewBatchWriter(stdinWriter{stream.process}, handleWriteError)
		_, err := io.Copy(stdin, c.Stdin)
		if err != nil && !stdin.HasFailed() {
			readErr <- c.wrapError(driver.NewTransportError(cmp.Or(c.ctx.Err(), fmt.Errorf("reading Stdin: %w", err))))
			stream.Close()
		} else if stdin.Flush() == nil {
			if err := stream.process.CloseStdin(); err != nil {
				handleWriteError(err)
			}
		}
	}()
	return func(streamErr error) error {
		if isNonBlocking(c.Stdin) { // any other reader may never return
			<-done
		}
		switch {
		case len(readErr) > 0:
			return <-readErr
		case len(writeErr) > 0 && errors.Is(streamErr, net.ErrClosed):
			return <-writeErr
		}
		return streamErr
	}
}

type stdinWriter struct{ process driver.Process }

func (w stdinWriter) Write(data []byte) (int, error) { return w.process.WriteStdin(data) }

// SendSignal sends signal to the program, but not to its descendants. After the
// program's exit the error matches [os.ErrProcessDone]. It needs [Capabilities].LiveStdin.
func (c *Cmd) SendSignal(signal Signal) error {
	if driver.GetSignalNumber(string(signal)) == 0 {
		return c.newUsageError(fmt.Sprintf(`unknown signal %.20q; use a name without "SIG", such as "INT"`, signal))
	}
	return c.controlProcess("send signal", func(process driver.Process) error { return process.SendSignal(string(signal)) })
}

// ResizeTerminal changes the size of the command's Terminal.
func (c *Cmd) ResizeTerminal(size TerminalSize) error {
	if c.Terminal == nil {
		return c.newUsageError("ResizeTerminal needs Terminal to be set")
	}
	if err := size.check(); err != nil {
		return c.wrapError(err)
	}
	return c.controlProcess("resize terminal", func(process driver.Process) error { return process.ResizeTerminal(driver.TerminalSize(size)) })
}

func (c *Cmd) controlProcess(op string, control func(driver.Process) error) error {
	stream := c.stream.Load()
	if stream == nil {
		return c.newUsageError("the program has not started")
	}
	return c.sandbox.wrapGuestError(c.ctx, op, control(stream.process))
}
