package sbx

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/sbx/terminal"
)

var errNoTerminal = errors.New("this sandbox does not support terminals; use sbx run -i for input without one")

// runShell is run without a command. As ssh does, it requests a terminal only if stdin is one.
func (a *app) runShell(ctx context.Context) error {
	a.values[flagInteractive] = []string{""}
	if !a.hasFlag(flagTimeout) {
		a.values[flagTimeout] = []string{"0"}
	}
	if terminal.IsTerminal(os.Stdin) {
		a.values[flagTerminal] = []string{""}
	}
	return a.runCommand(ctx)
}

func (a *app) sendsInput() bool { return a.hasFlag(flagInteractive) || a.hasFlag(flagTerminal) }

// runInTerminal runs cmd with a PTY. If stdin is a terminal, it is in raw mode meanwhile.
func (a *app) runInTerminal(ctx context.Context, cmd *rfb.Cmd) error {
	size := terminal.GetSize()
	cmd.Terminal = new(rfb.TerminalSize(size))
	if isShell := len(a.args) == 0; isShell { // its prompt must differ from the host's
		cmd.Env = append([]string{"PS1=sbx:$PWD$ "}, cmd.Env...)
	}
	if terminal.IsTerminal(os.Stdin) && !a.json {
		a.interruptOn(syscall.SIGQUIT) // by default it exits without running deferred calls
		input, restore, err := terminal.EnterRawMode()
		if err != nil {
			return fmt.Errorf("cannot put the terminal in raw mode: %w", err)
		}
		defer restore()
		a.log.setRawMode(true)
		defer a.log.setRawMode(false)
		cmd.Stdin = &escapeReader{input: input, onEscape: func() { a.interrupt(escapeInterruption) }}
	}
	if screen := a.findScreen(); screen != nil {
		var modes terminal.ModeTracker
		cmd.Stdout = io.MultiWriter(&modes, cmd.Stdout)
		defer func() { io.WriteString(screen, modes.FormatReset()) }()
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	watchCtx, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	go terminal.WatchSize(watchCtx, size, func(size terminal.Size) {
		// Start can return before the program has started, which is a ValidationError here.
		for hasType[*rfb.ValidationError](cmd.ResizeTerminal(rfb.TerminalSize(size))) && watchCtx.Err() == nil {
			time.Sleep(50 * time.Millisecond)
		}
	})
	return cmd.Wait()
}

// findScreen returns the terminal that may display a command's output, or nil.
func (a *app) findScreen() io.Writer {
	switch {
	case a.json:
	case terminal.IsTerminal(os.Stderr): // stdout may reach it through a pipe
		return a.stderr
	case terminal.IsTerminal(os.Stdout):
		return a.stdout
	}
	return nil
}

// An escapeReader detects Ctrl-] pressed three times within a second. In raw mode,
// Ctrl-C goes to the command and cannot end an unresponsive session.
type escapeReader struct {
	input      io.Reader
	onEscape   func()
	pressTimes [3]time.Time // of the latest consecutive presses, oldest first
}

func (r *escapeReader) Read(buffer []byte) (int, error) {
	const escapeKey = 0x1d
	count, err := r.input.Read(buffer)
	for _, key := range buffer[:count] {
		if key != escapeKey {
			clear(r.pressTimes[:])
			continue
		}
		r.pressTimes = [3]time.Time{r.pressTimes[1], r.pressTimes[2], time.Now()}
		if time.Since(r.pressTimes[0]) < time.Second {
			r.onEscape()
		}
	}
	return count, err
}
