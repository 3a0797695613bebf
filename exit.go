package rfb

import "fmt"

// A Signal is a Linux signal's name without "SIG". It is the same on every client OS.
type Signal string

// Common signals. A guest may report any other, such as "BUS".
const (
	SignalHangup    Signal = "HUP"
	SignalInterrupt Signal = "INT"
	SignalQuit      Signal = "QUIT"
	SignalAbort     Signal = "ABRT"
	SignalKill      Signal = "KILL"
	SignalUser1     Signal = "USR1"
	SignalSegfault  Signal = "SEGV"
	SignalUser2     Signal = "USR2"
	SignalPipe      Signal = "PIPE"
	SignalTerminate Signal = "TERM"
)

// An ExitError reports a program that ran and did not exit with 0. It matches
// [ErrTruncated] if part of the program's output was lost.
type ExitError struct {
	// Stderr contains the last 64 KiB of standard error, if [Cmd.Output] collected it.
	Stderr []byte
	// Signal is the signal that killed the program, where the guest reports one.
	Signal Signal

	op, sandbox string
	code        int
	timedOut    bool
	outputErr   error
}

func (e *ExitError) Unwrap() error { return e.outputErr }

// ExitCode returns the program's exit code, or -1 if it has none.
func (e *ExitError) ExitCode() int { return e.code }

// TimedOut reports whether the program was killed because its Timeout had passed.
func (e *ExitError) TimedOut() bool { return e.timedOut }

func (e *ExitError) Error() string { return formatMessage(e.op, e.sandbox, e.describeStatus()) }

func (e *ExitError) describeStatus() string {
	message := fmt.Sprintf("exit status %d", e.code)
	switch {
	case e.timedOut:
		message = "killed after its timeout"
	case e.Signal != "":
		message = "killed by SIG" + string(e.Signal)
	case e.code == -1:
		message = "no exit status: it was killed, or could not start"
	}
	return message
}
