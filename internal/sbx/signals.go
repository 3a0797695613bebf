package sbx

import (
	"context"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

// An interruption is the signal or key that canceled sbx.
type interruption struct {
	signal syscall.Signal
	name   string
}

var (
	signalNames        = map[os.Signal]string{syscall.SIGINT: "Ctrl-C", syscall.SIGTERM: "SIGTERM", syscall.SIGHUP: "SIGHUP", syscall.SIGQUIT: "SIGQUIT"}
	escapeInterruption = interruption{syscall.SIGINT, "Ctrl-]"}
)

func (i interruption) Error() string { return "Interrupted by " + i.name }

// Is lets code that passes on context.Cause still match context.Canceled.
func (interruption) Is(target error) bool { return target == context.Canceled }

// getExitCode returns what a shell reports for a process that the signal ended.
func (i interruption) getExitCode() int { return 128 + int(i.signal) }

// formatMessage keeps the details of message other than the cancellation, such as a sandbox's ID.
func (i interruption) formatMessage(message string) string {
	message = strings.NewReplacer("context canceled", "canceled", i.Error(), "canceled").Replace(message)
	if message == "canceled" {
		return i.Error()
	}
	return i.Error() + ": " + message
}

// newSignalContext returns a context that the first signal cancels. Later ones
// are ignored: cleanup must finish, or a sandbox is lost or leaked.
func (a *app) newSignalContext() context.Context {
	// A closed pipe must be an error, so that the remote command is killed too.
	signal.Ignore(syscall.SIGPIPE)

	ctx, cancel := context.WithCancelCause(context.Background())
	a.interrupt = cancel
	a.interruptOn(os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		a.interruptOn(syscall.SIGHUP)
	}
	return ctx
}

// interruptOn makes each of signals cancel sbx's context.
func (a *app) interruptOn(signals ...os.Signal) {
	received := make(chan os.Signal, 1)
	signal.Notify(received, signals...)
	go func() {
		first := <-received
		a.interrupt(interruption{first.(syscall.Signal), signalNames[first]})
	}()
}

// runCancelable waits for a call that cannot be canceled, such as a read of a
// terminal, and returns early when ctx is done.
func runCancelable[T any](ctx context.Context, call func() (T, error)) (T, error) {
	var result, zero T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = call()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return zero, ctx.Err()
	}
}

// A cancelableWriter returns from a blocked Write 2 s after ctx is canceled.
type cancelableWriter struct {
	ctx context.Context
	io.Writer
}

func (w cancelableWriter) Write(data []byte) (int, error) {
	graceCtx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(w.ctx, func() { time.AfterFunc(2*time.Second, cancel) })()
	return runCancelable(graceCtx, func() (int, error) { return w.Writer.Write(data) })
}
