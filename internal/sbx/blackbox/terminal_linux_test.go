package blackbox

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"github.com/rfb/rfb/internal/fake/cloud"
)

// A pseudoterminal is the user's terminal.
type pseudoterminal struct {
	*user
	master, slave *os.File
	screen        cloud.SyncBuffer
	initialMode   syscall.Termios
}

func (u *user) newTerminal() *pseudoterminal {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		u.Skip(err)
	}
	t := &pseudoterminal{user: u, master: master}
	var number uint32
	t.callIoctl(syscall.TIOCSPTLCK, unsafe.Pointer(new(int32)))
	t.callIoctl(syscall.TIOCGPTN, unsafe.Pointer(&number))
	t.slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	u.assertNoError(err)
	u.Cleanup(func() {
		t.slave.Close()
		master.Close()
	})
	t.setSize(30, 100)
	t.initialMode = t.getMode()
	go io.Copy(&t.screen, master)
	return t
}

func (t *pseudoterminal) callIoctl(request uintptr, argument unsafe.Pointer) {
	if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, t.master.Fd(), request, uintptr(argument)); errno != 0 {
		t.Fatal(errno)
	}
}

func (t *pseudoterminal) setSize(rows, columns uint16) {
	t.callIoctl(syscall.TIOCSWINSZ, unsafe.Pointer(&[4]uint16{rows, columns}))
}

func (t *pseudoterminal) getMode() (mode syscall.Termios) {
	t.callIoctl(syscall.TCGETS, unsafe.Pointer(&mode))
	return mode
}

// startProcess makes t the controlling terminal of p.
func (t *pseudoterminal) startProcess(p *process) *process {
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = t.slave, t.slave, t.slave
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	return p.start()
}

func (t *pseudoterminal) sendKeys(keys string) {
	_, err := t.master.WriteString(keys)
	t.assertNoError(err)
}

func (t *pseudoterminal) waitForText(text string) {
	t.Helper()
	t.waitUntil(fmt.Sprintf("%q on the screen", text), func() bool {
		return strings.Contains(t.screen.String(), text) || strings.Contains(t.screen.String(), "[sbx]")
	})
	if !strings.Contains(t.screen.String(), text) && !strings.HasPrefix(text, "[sbx]") {
		t.Fatalf("got the screen %q, expected %q", t.screen.String(), text)
	}
}

func (t *pseudoterminal) assertInitialMode() {
	t.Helper()
	if got := t.getMode(); got != t.initialMode {
		t.Fatalf("got the terminal mode %+v, expected %+v", got, t.initialMode)
	}
}

func TestShellForwardsKeysAndResizes(t *testing.T) {
	runOnSandboxes(t, allTargets, func(s *session) {
		terminal := s.newTerminal()
		p := terminal.startProcess(s.newSandboxCommand("shell", "--env", "A=set"))
		if !s.getCapabilities().Terminal {
			p.assertExitCode(3)
			terminal.waitForText("does not support terminals")
			terminal.assertInitialMode()
			return
		}
		s.waitUntil("raw mode", func() bool { return terminal.getMode() != terminal.initialMode })
		terminal.sendKeys("echo $A $(stty size) $TERM\r")
		terminal.waitForText("set 30 100 xterm")
		terminal.setSize(41, 123)
		terminal.sendKeys(`until [ "$(stty size)" = "41 123" ]; do sleep 0.05; done; sh -c 'echo resized-$A; exec sleep 600'` + "\r")
		terminal.waitForText("resized-set")
		terminal.sendKeys("\x03")
		terminal.waitForText("^C")
		terminal.sendKeys("exit $(($? - 100))\r")
		p.assertExitCode(30)
		terminal.assertInitialMode()
	})
}

func TestTerminalIsRestoredOnEveryExit(t *testing.T) {
	const enterScreen, leaveScreen = "\x1b[?1049h", "\x1b[?1049l"
	sendSignal := func(signal syscall.Signal) func(*session, *pseudoterminal, *process) {
		return func(_ *session, _ *pseudoterminal, p *process) { p.sendSignal(signal) }
	}
	t.Parallel()
	for name, c := range map[string]struct {
		exitCode int
		timeout  string
		end      func(*session, *pseudoterminal, *process)
	}{
		"SIGTERM": {143, "0", sendSignal(syscall.SIGTERM)},
		"SIGHUP":  {129, "0", sendSignal(syscall.SIGHUP)},
		"SIGQUIT": {131, "0", sendSignal(syscall.SIGQUIT)},
		"timeout": {3, "2", func(*session, *pseudoterminal, *process) {}},
		"Ctrl-C":  {255, "0", func(_ *session, terminal *pseudoterminal, _ *process) { terminal.sendKeys("\x03") }},
		"escape":  {130, "0", func(_ *session, terminal *pseudoterminal, _ *process) { terminal.sendKeys("\x1d\x1d\x1d") }},
		"destroy": {3, "0", func(s *session, _ *pseudoterminal, _ *process) {
			s.newSandboxCommand("destroy", "--yes").assertExitCode(0)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := localTarget.newSession(t).createSandbox()
			terminal := s.newTerminal()
			p := terminal.startProcess(s.newSandboxCommand("run", "-it", "--timeout", c.timeout, "printf '"+enterScreen+"'; exec sleep 600"))
			terminal.waitForText(enterScreen)
			if mode := terminal.getMode(); mode.Lflag&(syscall.ECHO|syscall.ICANON|syscall.ISIG) != 0 && c.timeout == "0" {
				t.Errorf("got the terminal mode %+v, expected raw mode", mode)
			}
			c.end(s, terminal, p)
			p.assertExitCode(c.exitCode)
			terminal.assertInitialMode()
			terminal.waitForText(leaveScreen)
		})
	}
}

func TestDiffEscapesControlCharactersOnTerminal(t *testing.T) {
	s := newTrySession(t)
	terminal := s.newTerminal()
	terminal.startProcess(s.newCommand("try", "--diff", `printf 'é\tshown\033[2K\rhidden\n' >file`)).assertExitCode(0)
	terminal.waitForText("+é\t" + `shown\x1b[2K\rhidden`)
}
