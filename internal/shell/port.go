package shell

import (
	"bytes"
	"context"
	_ "embed"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/rfb/rfb/internal/driver"
)

var (
	//go:embed scripts/relay.pl
	perlRelay string
	//go:embed scripts/relay.py
	pythonRelay string
)

// maxRelayMessageSize bounds the relay's first line, and what is kept of its stderr.
const maxRelayMessageSize = 1024

// A StartFunc is [driver.Guest.Start].
type StartFunc = func(context.Context, driver.Command) (driver.Process, error)

// DialPort implements [driver.Guest].
func (s *Shell) DialPort(ctx context.Context, port int) (net.Conn, error) {
	return s.DialPortWith(ctx, s.Start, port)
}

// DialPortWith connects to port through relay.sh. start must honor OpenStdin, and keep stdout and stderr apart.
func (s *Shell) DialPortWith(ctx context.Context, start StartFunc, port int) (net.Conn, error) {
	if err := s.Check(ctx); err != nil {
		return nil, err
	}
	processCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stopWatching := context.AfterFunc(ctx, cancel)
	r := &relay{port: port, cancel: cancel, eofOffset: -1, connected: make(chan error, 1), sent: make(chan struct{}), done: make(chan struct{})}
	r.output, r.outputWriter = io.Pipe()
	var err error
	r.process, err = start(processCtx, driver.Command{
		Argv: []string{"/bin/sh", "-c", relayScript(), "rfb-relay", formatInt(port), perlRelay, pythonRelay}, OpenStdin: true, ReuseBuffers: true,
	})
	if err == nil {
		go r.readEvents()
		err = <-r.connected
	}
	if !stopWatching() {
		err = driver.NewTransportError(ctx.Err())
	}
	if err != nil {
		if r.process != nil {
			r.output.Close()
			s.runCleanup(r.process.Close)
		}
		cancel()
		return nil, driver.MarkNotRun(err)
	}
	conn := driver.NewConn(r, port, s.config.Background)
	if !r.canShutdown {
		conn = noShutdownConn{conn}
	}
	return conn, nil
}

type noShutdownConn struct{ net.Conn }

func (noShutdownConn) CloseWrite() error {
	return driver.NewUnsupportedError("CloseWrite needs perl, python3, socat or nc in the image, which has only bash")
}

// A relay is a [driver.Duplex] over a process that runs relay.sh.
type relay struct {
	process driver.Process
	port    int
	cancel  context.CancelFunc

	output       *io.PipeReader
	outputWriter *io.PipeWriter
	connected    chan error    // receives the result of the dial
	sent         chan struct{} // closed when the relay has sent all of its input, or has exited
	done         chan struct{} // closed when its events have ended
	closeSent    sync.Once
	hasWritten   atomic.Bool

	// Only readEvents writes these.
	isConnected, canShutdown bool
	firstLine, stderrLine    []byte
	lastMessage              string
	offset, eofOffset        int64
}

func (r *relay) readEvents() {
	defer close(r.done)
	defer r.markSent()
	for {
		event, err := r.process.Next()
		switch event.Kind {
		case driver.Stdout:
			err = r.handleStdout(event.Data)
		case driver.Stderr:
			r.handleStderr(event.Data)
		case driver.Exit:
			err = r.getExitError(event)
		}
		if r.offset == r.eofOffset {
			r.outputWriter.Close()
		}
		if err != nil {
			if !r.isConnected {
				r.connected <- err
			}
			r.outputWriter.CloseWithError(err)
			return
		}
	}
}

func (r *relay) markSent() { r.closeSent.Do(func() { close(r.sent) }) }

func (r *relay) handleStdout(data []byte) error {
	if !r.isConnected {
		line, rest, isComplete := bytes.Cut(data, []byte("\n"))
		r.firstLine, data = append(r.firstLine, line...), rest
		switch status := string(r.firstLine); {
		case !isComplete && len(status) < maxRelayMessageSize:
			return nil
		case status == "refused" || status == "missing":
			return nil // the exit follows
		case status != "open" && status != "open-no-shutdown":
			return driver.NewDecodeError("the relay for port %d sent %.100q, expected its status", r.port, status)
		default:
			r.isConnected, r.canShutdown = true, status == "open"
			r.connected <- nil
		}
	}
	if r.offset += int64(len(data)); len(data) > 0 {
		r.outputWriter.Write(data) // after Close the output is discarded
	}
	return nil
}

func (r *relay) handleStderr(data []byte) {
	for line := range bytes.Lines(data) {
		r.stderrLine = append(r.stderrLine, line[:min(len(line), maxRelayMessageSize-len(r.stderrLine))]...)
		if line[len(line)-1] != '\n' {
			return
		}
		message := strings.TrimSpace(string(r.stderrLine))
		r.stderrLine = r.stderrLine[:0]
		if count, isEOF := strings.CutPrefix(message, "rfb-eof "); isEOF {
			if offset, err := strconv.ParseInt(count, 10, 64); err == nil {
				r.eofOffset = offset
			}
		} else if message == "rfb-sent" {
			r.markSent()
		} else {
			r.lastMessage = message
		}
	}
}

func (r *relay) getExitError(exit driver.Event) error {
	switch status := string(r.firstLine); {
	case status == "refused":
		return driver.NewRefusedError(r.port)
	case status == "missing":
		return driver.NewUnsupportedError("connecting to a port needs perl, python3, socat, nc or bash in the image")
	case exit.Code == 0 && !exit.Altered && r.isConnected:
		return io.EOF
	}
	var cause error
	if strings.Contains(strings.ToLower(r.lastMessage), "reset by peer") {
		cause = syscall.ECONNRESET
	}
	return driver.NewRemoteError(cause, "the relay for port %d ended (exit code %d, signal %q, timed out: %t): %s",
		r.port, exit.Code, exit.Signal, exit.TimedOut, SanitizeMessage(r.lastMessage))
}

func (r *relay) Read(data []byte) (int, error) { return r.output.Read(data) }

func (r *relay) Write(data []byte) (int, error) {
	r.hasWritten.Store(true)
	size, err := r.process.WriteStdin(data)
	return size, r.checkWriteError(err)
}

func (r *relay) CloseWrite() error {
	if err := r.process.CloseStdin(); !driver.IsStdinClosed(err) {
		return r.checkWriteError(err)
	}
	return nil
}

// checkWriteError also fails Read, whose caller may be waiting for a response to lost input.
func (r *relay) checkWriteError(err error) error {
	if err != nil && !driver.IsStdinClosed(err) {
		r.outputWriter.CloseWithError(err)
		r.markSent()
	}
	return err
}

// Close lets the relay send what it was given, and then kills it.
func (r *relay) Close() error {
	defer r.cancel()
	r.output.Close()
	if r.hasWritten.Load() && !driver.IsClosed(r.sent) {
		go r.CloseWrite()
		driver.WaitForClose(r.sent, driver.LingerTimeout)
	}
	// A signal is much cheaper than Close, which scans all processes for descendants.
	if !driver.IsClosed(r.done) {
		if err := r.process.SendSignal("TERM"); err == nil || driver.IsStdinClosed(err) {
			driver.WaitForClose(r.done, driver.GracePeriod)
		}
	}
	return r.process.Close()
}
