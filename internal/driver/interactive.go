package driver

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Interactive controls a running Process. Embed [NotInteractive] where the guest cannot.
type Interactive interface {
	// WriteStdin blocks while the program does not read. It and CloseStdin need Command.OpenStdin.
	// Unless their error satisfies IsStdinClosed, the input is incomplete and the caller kills the program.
	WriteStdin(data []byte) (int, error)
	CloseStdin() error
	// SendSignal signals the program alone. name is one that GetSignalNumber accepts.
	SendSignal(name string) error
	// ResizeTerminal needs Command.Terminal.
	ResizeTerminal(TerminalSize) error
}

// ErrExited is the error of controlling a program after its exit.
var ErrExited = MarkNotRun(NewRemoteError(os.ErrProcessDone, "the command has exited"))

// ErrFixedStdin is the error of sending input to a command whose stdin is not open.
var ErrFixedStdin = NewValidationError("the command reads the Stdin that it was started with")

// IsStdinClosed reports whether err means that the program has closed its stdin or exited.
func IsStdinClosed(err error) bool {
	return errors.Is(err, syscall.EPIPE) || errors.Is(err, io.ErrClosedPipe) || errors.Is(err, os.ErrProcessDone)
}

// A TerminalSize is measured in characters. It converts to rfb.TerminalSize.
type TerminalSize struct{ Columns, Rows int }

// NotInteractive implements [Interactive] for a guest without LiveStdin and Terminal.
type NotInteractive struct{}

var errNotInteractive = NewUnsupportedError("this guest cannot interact with a running command")

func (NotInteractive) WriteStdin([]byte) (int, error)    { return 0, errNotInteractive }
func (NotInteractive) CloseStdin() error                 { return errNotInteractive }
func (NotInteractive) SendSignal(string) error           { return errNotInteractive }
func (NotInteractive) ResizeTerminal(TerminalSize) error { return errNotInteractive }

// NoPorts supplies DialPort for a guest without that capability.
type NoPorts struct{}

func (NoPorts) DialPort(context.Context, int) (net.Conn, error) {
	return nil, NewUnsupportedError("this guest cannot connect to its ports")
}

// signalNames lists Linux's signals from number 1.
var signalNames = strings.Fields(`HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT
	CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS`)

// GetSignalName returns a Linux signal's name without "SIG", or its number if it has no name.
func GetSignalName(number int) string {
	if number < 1 || number > len(signalNames) {
		return strconv.Itoa(number)
	}
	return signalNames[number-1]
}

// GetSignalNumber returns the number of a Linux signal, or zero if name is unknown.
func GetSignalNumber(name string) int { return slices.Index(signalNames, name) + 1 }
