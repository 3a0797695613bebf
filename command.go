package rfb

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
)

const (
	opCommand = "run command"
	// maxStderrSize is how much of stderr an ExitError keeps.
	maxStderrSize = 64 << 10
)

// A Cmd is a program to run in a sandbox, used as [os/exec.Cmd] is. Its output is
// exact, and is copied as it is written, in constant memory. When the context ends,
// the program and its descendants receive SIGTERM, and SIGKILL one second later.
type Cmd struct {
	Args []string // the program and its arguments
	Dir  string   // default: the workspace
	Env  []string // "KEY=value" entries, added to the guest's own; the last of a name applies

	// Stdin is streamed with [Capabilities].LiveStdin; if reading it fails, the program
	// is killed without seeing EOF. Elsewhere it is read to EOF before the program starts,
	// and a failure is [SafeToRetry] only if it could be rewound. Nil is empty.
	Stdin io.Reader

	// One goroutine writes to both; nil discards. If they are the same writer, the
	// program gets one descriptor, so its output keeps its order.
	Stdout, Stderr io.Writer

	// Terminal gives the program a PTY of that size, whose output goes to Stdout.
	Terminal *TerminalSize

	// Timeout kills the program as the context would, but its remaining output is
	// still copied, and Wait returns an [*ExitError]. Zero is none.
	Timeout time.Duration

	// MaxOutput is the most bytes that Output and CombinedOutput keep. More kills
	// the program and is [ErrTruncated]. Default: 1 GiB.
	MaxOutput int

	ctx                      context.Context
	sandbox                  *Sandbox
	pipeReaders, pipeWriters []*os.File
	stdinPipe                *os.File // the read end of StdinPipe
	keepsStderr              bool     // Stderr is only for an ExitError
	stream                   atomic.Pointer[GuestStream]
	done                     chan struct{}
	err                      error
	waited                   bool
}

// Command returns a [Cmd] that runs the named program, without a shell.
func (s *Sandbox) Command(ctx context.Context, name string, arg ...string) *Cmd {
	return &Cmd{Args: append([]string{name}, arg...), ctx: ctx, sandbox: s}
}

// String returns the command, quoted for a shell.
func (c *Cmd) String() string { return shell.Quote(c.Args...) }

// Run starts the program and waits for it.
func (c *Cmd) Run() error {
	if err := c.Start(); err != nil {
		return err
	}
	return c.Wait()
}

// Start starts the program. If it must first read a Stdin that can block, it returns
// at once and Wait reports a failure to start.
func (c *Cmd) Start() error {
	if c.done != nil {
		return c.newUsageError("it has already been started")
	}
	cmd, err := c.buildRequest()
	if err == nil {
		err = c.applyInteractiveOptions(&cmd)
	}
	if err == nil && isNonBlocking(cmd.Stdin) {
		err = c.startStream(cmd)
	}
	if err != nil {
		closeFiles(c.pipeWriters)
		closeFiles(c.pipeReaders)
		return err
	}
	c.done = make(chan struct{})
	go func() {
		defer close(c.done)
		defer closeFiles(c.pipeWriters)
		defer context.AfterFunc(c.ctx, func() { closeFiles(c.pipeWriters) })()
		if c.stream.Load() == nil {
			if c.err = c.startStream(cmd); c.err != nil {
				return
			}
		}
		finishStdin := func(streamErr error) error { return streamErr }
		if cmd.OpenStdin {
			finishStdin = c.feedStdin(c.stream.Load())
		}
		c.err = finishStdin(c.followStream(c.stream.Load()))
	}()
	return nil
}

func (c *Cmd) buildRequest() (driver.Command, error) {
	cmd := driver.Command{
		Argv: c.Args, Dir: c.Dir, Env: map[string]string{}, Stdin: c.Stdin, Timeout: min(c.Timeout, maxCommandTimeout),
		MergeOutput: isSameWriter(c.Stdout, c.Stderr), StderrOnFailure: c.Stderr == nil || c.keepsStderr, ReuseBuffers: true,
	}
	for i, entry := range c.Env {
		name, value, found := strings.Cut(entry, "=")
		if !found {
			return cmd, c.newUsageError(fmt.Sprintf("Env[%d] must have the form KEY=value", i))
		}
		cmd.Env[name] = value
	}
	return cmd, c.wrapError(cmp.Or(checkCommand(cmd), checkNotNegative("MaxOutput", c.MaxOutput)))
}

func isSameWriter(a, b io.Writer) bool {
	defer func() { recover() }() // comparing values of an uncomparable type panics
	return a != nil && a == b
}

func (c *Cmd) startStream(cmd driver.Command) error {
	stream, err := c.sandbox.startStream(c.ctx, opCommand, cmd, nil, driver.Guest.Start)
	c.stream.Store(stream)
	return err
}

func (c *Cmd) followStream(stream *GuestStream) error {
	defer stream.Close()
	exit, err := copyOutput(stream.readEvent, c.Stdout, c.Stderr)
	switch {
	case err != nil && stream.isFailed():
		return err
	case err != nil:
		return c.wrapError(driver.NewTransportError(cmp.Or(c.ctx.Err(), err)))
	case exit.Code != 0:
		exitErr := &ExitError{
			Signal: Signal(exit.Signal), op: fmt.Sprintf("run %q", c.Args[0]), sandbox: c.sandbox.String(), code: exit.Code, timedOut: exit.TimedOut,
		}
		if exit.Altered {
			exitErr.outputErr = c.wrapError(driver.NewRemoteError(ErrTruncated, "the guest lost or replaced part of the command's output"))
		}
		return exitErr
	case exit.Altered && c.Stdout != nil:
		return c.wrapError(errOutputAltered)
	}
	return nil
}

// copyOutput writes a process's output until its Exit event, which it returns.
// After an error the event's Code is -1.
func copyOutput(next func() (driver.Event, error), stdout, stderr io.Writer) (driver.Event, error) {
	for {
		event, err := next()
		switch event.Kind {
		case driver.Exit:
			return event, nil
		case driver.Stdout:
			err = writeOutput(stdout, event.Data)
		case driver.Stderr:
			err = writeOutput(stderr, event.Data)
		}
		if err != nil {
			return driver.Event{Code: -1}, err
		}
	}
}

func writeOutput(w io.Writer, data []byte) error {
	if w == nil || len(data) == 0 {
		return nil
	}
	if _, err := w.Write(data); err != nil {
		return fmt.Errorf("writing its output: %w", err)
	}
	return nil
}

// Wait waits for the program to exit and for its output to be copied. The error
// is an [*ExitError] if it ran and failed. After any other error no exit status is known.
func (c *Cmd) Wait() error {
	if c.done == nil || c.waited {
		return c.newUsageError("Wait must follow Start, once")
	}
	c.waited = true
	defer closeFiles(c.pipeReaders)
	if !c.sandbox.client.waitForCall(c.ctx, c.done) {
		return c.wrapError(driver.NewTransportError(c.ctx.Err()))
	}
	return c.err
}

// Output runs the program and returns its standard output.
func (c *Cmd) Output() ([]byte, error) {
	if c.Stdout != nil {
		return nil, c.newUsageError("Stdout is already set")
	}
	stderr := &endsBuffer{tailLimit: maxStderrSize}
	if c.Stderr == nil {
		c.Stderr, c.keepsStderr = stderr, true
	}
	output, err := c.runCapturing(&c.Stdout)
	if exit, failed := err.(*ExitError); failed {
		exit.Stderr, _ = stderr.getEnds(maxStderrSize)
	}
	return output, err
}

// CombinedOutput runs the program and returns its standard output and error together.
func (c *Cmd) CombinedOutput() ([]byte, error) {
	if c.Stdout != nil || c.Stderr != nil {
		return nil, c.newUsageError("Stdout or Stderr is already set")
	}
	return c.runCapturing(&c.Stdout, &c.Stderr)
}

func (c *Cmd) runCapturing(streams ...*io.Writer) ([]byte, error) {
	buffer := &outputBuffer{limit: cmp.Or(c.MaxOutput, maxInMemory)}
	for _, stream := range streams {
		*stream = buffer
	}
	err := c.Run()
	output, readErr := buffer.takeBytes()
	return output, cmp.Or(c.wrapError(readErr), err)
}

// StdoutPipe returns a pipe from the program's standard output. Read it to EOF
// before calling Wait, which closes it.
func (c *Cmd) StdoutPipe() (io.ReadCloser, error) { return c.openPipe(&c.Stdout) }

// StderrPipe is StdoutPipe for standard error.
func (c *Cmd) StderrPipe() (io.ReadCloser, error) { return c.openPipe(&c.Stderr) }

// openPipe uses an OS pipe, whose buffer lets a caller read one stream after the other.
func (c *Cmd) openPipe(stream *io.Writer) (io.ReadCloser, error) {
	if *stream != nil || c.done != nil {
		return nil, c.newUsageError("a pipe must be requested before Start, and instead of a writer")
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, c.wrapError(driver.MarkNotRun(err))
	}
	*stream, c.pipeReaders, c.pipeWriters = w, append(c.pipeReaders, r), append(c.pipeWriters, w)
	return r, nil
}

func closeFiles(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}

func (c *Cmd) newUsageError(message string) error {
	return c.wrapError(driver.NewValidationError("%s", message))
}

func (c *Cmd) wrapError(err error) error {
	return c.sandbox.client.wrapPublicError(opCommand, c.sandbox.String(), err)
}
