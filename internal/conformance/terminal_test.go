package conformance

import (
	"bufio"
	"io"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb"
)

// A terminalDialog is a script that runs on a terminal.
type terminalDialog struct {
	*rfb.Cmd
	t      *testing.T
	input  io.Writer
	output *bufio.Reader
}

// startTerminalDialog returns once script has printed "ready".
func (s *testSandbox) startTerminalDialog(t *testing.T, script string) terminalDialog {
	cmd := s.newScriptCmd(t, script)
	cmd.Terminal = &rfb.TerminalSize{Columns: 80, Rows: 24}
	d := terminalDialog{cmd, t, must(cmd.StdinPipe())(t), bufio.NewReader(must(cmd.StdoutPipe())(t))}
	requireNoError(t, cmd.Start())
	d.sendAndExpect("", "ready")
	return d
}

// sendAndExpect types input, and reads up to the end of a line that contains expected.
func (d terminalDialog) sendAndExpect(input, expected string) {
	d.t.Helper()
	must(io.WriteString(d.input, input))(d.t)
	for !strings.Contains(must(d.output.ReadString('\n'))(d.t), expected) {
	}
}

func (d terminalDialog) assertExit(code int, signal rfb.Signal) {
	d.t.Helper()
	must(io.Copy(io.Discard, d.output))(d.t)
	exit := requireErrorAs[*rfb.ExitError](d.t, d.Wait())
	assertEqual(d.t, "status", []any{exit.ExitCode(), exit.Signal}, []any{code, signal})
}

var _ = registerBehaviors([]behavior{
	{"a Terminal reports the status of a program that handles Ctrl-C", []string{"PTY"}, func(t *testing.T, s *testSandbox) {
		d := s.startTerminalDialog(t, `trap 'echo handled; exit 130' INT; echo ready; while :; do sleep 0.05; done`)
		d.sendAndExpect("\x03", "handled")
		d.assertExit(130, "")
	}},
	{"a shell on a Terminal has job control", []string{"PTY"}, func(t *testing.T, s *testSandbox) {
		if _, err := exec.LookPath("bash"); err != nil {
			t.Skip("needs bash")
		}
		d := s.startTerminalDialog(t, `echo ready; HISTFILE= exec bash --norc -i`)
		d.sendAndExpect("sh -c 'echo $((6 * 7)); exec sleep 600'\n", "42")
		d.sendAndExpect("\x1a", "Stopped")
		d.sendAndExpect("kill -KILL %1; echo $((7 * 7)); exec sh -c 'exit 5'\n", "49")
		d.assertExit(5, "")
	}},
	{"a stopped program on a Terminal can be continued", []string{"PTY"}, func(t *testing.T, s *testSandbox) {
		d := s.startTerminalDialog(t, `echo $$ >pid; echo ready; kill -STOP 0; kill -TERM $$`)
		waitUntil(t, "the program has stopped", func() bool { return s.runScript(t, `grep -q '^State:.T' "/proc/$(cat pid)/status"`).ExitCode == 0 })
		requireNoError(t, d.SendSignal("CONT"))
		d.assertExit(-1, rfb.SignalTerminate)
	}},
	{"a PTY Stream delivers its last output, and times out after Ctrl-S", []string{"PTY"}, func(t *testing.T, s *testSandbox) {
		options := &rfb.StreamOptions{PTY: true, Stdin: []byte("a\n")}
		stream := must(s.Stream(t.Context(), []string{"sh", "-c", `cat >/dev/null; printf '%60000s\365' "$TERM" >/dev/stderr; exit 3`}, options))(t)
		got := must(drainStream(stream))(t)
		assertEqual(t, "events", got, transcript{stdout: "a\r\n" + strings.Repeat(" ", 60000-len("xterm-256color")) + "xterm-256color\xf5", code: 3})

		stream = must(s.Stream(t.Context(), []string{"sleep", "600"}, &rfb.StreamOptions{PTY: true, Timeout: time.Second}))(t)
		stream.SendInput("\x13") // fails only if the timeout came first
		assertEqual(t, "events", must(drainStream(stream))(t), transcript{code: -1, timedOut: true})
	}},
}...)
