package conformance

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/rfb/rfb"
)

func (s *testSandbox) newScriptCmd(t *testing.T, script string) *rfb.Cmd {
	cmd := s.Command(t.Context(), "sh", "-c", script)
	cmd.Dir = s.dir
	return cmd
}

// scaleDown returns size on a real guest or with -full, and otherwise a tenth of it.
func (s *testSandbox) scaleDown(size int64) int64 {
	if s.isReal || *fullSize {
		return size
	}
	return size / 10
}

// skipRepeatedColumn skips a slow case, without -full, on a fake whose column another fake covers.
func (s *testSandbox) skipRepeatedColumn(t *testing.T) {
	if (s.old || s.name == "stock-shell") && !s.isReal && !*fullSize {
		t.Skip("requires -full")
	}
}

// A countingSource counts the bytes that are read from it.
type countingSource struct {
	io.Reader
	count atomic.Int64
}

func (s *countingSource) Read(data []byte) (int, error) {
	size, err := s.Reader.Read(data)
	s.count.Add(int64(size))
	return size, err
}

// waitUntilIdle returns the count once reading has started and then paused.
func (s *countingSource) waitUntilIdle(t *testing.T) (count int64) {
	waitUntil(t, "reading pauses", func() bool {
		count = s.count.Load()
		time.Sleep(500 * time.Millisecond)
		return count > 0 && count == s.count.Load()
	})
	return count
}

var _ = registerBehaviors([]behavior{
	{"StdinPipe carries a dialog and EOF", []string{"LiveStdin"}, func(t *testing.T, s *testSandbox) {
		cmd := s.newScriptCmd(t, `while read -r line; do echo "<$line>"; done; echo eof`)
		stdin, stdout := must(cmd.StdinPipe())(t), bufio.NewReader(must(cmd.StdoutPipe())(t))
		requireNoError(t, cmd.Start())
		for _, line := range []string{"a", "b"} {
			must(fmt.Fprintln(stdin, line))(t)
			assertEqual(t, "response", must(stdout.ReadString('\n'))(t), "<"+line+">\n")
		}
		requireNoError(t, stdin.Close())
		assertEqual(t, "rest", string(must(io.ReadAll(stdout))(t)), "eof\n")
		requireNoError(t, cmd.Wait())
	}},
	{"Stdin is streamed exactly, and need not be read", []string{"LiveStdin"}, func(t *testing.T, s *testSandbox) {
		cmd := s.Command(t.Context(), "cat")
		cmd.Stdin = newRandomReader(s.scaleDown(5 << 20))
		assertEqual(t, "equal", bytes.Equal(must(cmd.Output())(t), must(io.ReadAll(newRandomReader(s.scaleDown(5<<20))))(t)), true)
		cmd = s.Command(t.Context(), "head", "-c", "3")
		cmd.Stdin = newRandomReader(1 << 50)
		assertEqual(t, "size", len(must(cmd.Output())(t)), 3)
	}},
	{"a failing Stdin kills the program without EOF", []string{"LiveStdin"}, func(t *testing.T, s *testSandbox) {
		cmd, failure := s.newScriptCmd(t, "trap '' TERM; cat >/dev/null; touch saw-eof"), errors.New("disk failure")
		cmd.Stdin = io.MultiReader(strings.NewReader("part"), iotest.ErrReader(failure))
		assertErrorIs(t, cmd.Run(), failure)
		assertErrorIs(t, getError(s.Stat(t.Context(), s.joinPath("saw-eof"))), os.ErrNotExist)
	}},
	{"a failing Stdin gives no EOF to a child that outlives SIGTERM", []string{"LiveStdin"}, func(t *testing.T, s *testSandbox) {
		cmd := s.newScriptCmd(t, `sh -c 'trap "" TERM; echo $$; cat >/dev/null; touch saw-eof'; exit`)
		stdin, stdinWriter := io.Pipe()
		cmd.Stdin = stdin
		pids, failure := startAndReadLines(t, cmd, 1), errors.New("disk failure")
		stdinWriter.CloseWithError(failure)
		assertErrorIs(t, cmd.Wait(), failure)
		waitUntil(t, "the child has exited", func() bool { return !s.isAnyRunning(t, pids...) })
		assertErrorIs(t, getError(s.Stat(t.Context(), s.joinPath("saw-eof"))), os.ErrNotExist)
	}},
	{"Stdin waits for a program that is not reading", []string{"LiveStdin"}, func(t *testing.T, s *testSandbox) {
		s.skipRepeatedColumn(t)
		const maxBufferedSize = 12 << 20
		source, size := &countingSource{Reader: newRandomReader(1 << 50)}, fmt.Sprint(s.scaleDown(20<<20))
		cmd := s.newScriptCmd(t, `until [ -e go ]; do sleep 0.1; done; head -c `+size+` /dev/stdin | wc -c`)
		var stdout strings.Builder
		cmd.Stdin, cmd.Stdout = source, &stdout
		requireNoError(t, cmd.Start())
		if count := source.waitUntilIdle(t); count > maxBufferedSize {
			t.Errorf("read %d bytes of Stdin before the program read any, expected at most %d", count, maxBufferedSize)
		}
		requireNoError(t, s.WriteFile(t.Context(), s.joinPath("go"), nil, nil))
		requireNoError(t, cmd.Wait())
		assertEqual(t, "size", strings.TrimSpace(stdout.String()), size)
	}},
	{"StdinPipe fails once the program has closed its stdin", []string{"LiveStdin"}, func(t *testing.T, s *testSandbox) {
		cmd := s.newScriptCmd(t, `exec <&-; echo closed; exec sleep 600`)
		stdin := must(cmd.StdinPipe())(t)
		startAndReadLines(t, cmd, 1)
		waitUntil(t, "a write fails", func() bool { return getError(io.WriteString(stdin, "x")) != nil })
		requireNoError(t, cmd.SendSignal(rfb.SignalTerminate))
		assertEqual(t, "signal", requireErrorAs[*rfb.ExitError](t, cmd.Wait()).Signal, rfb.SignalTerminate)
	}},
	{"a background child with unread Stdin does not delay the exit", []string{"LiveStdin"}, func(t *testing.T, s *testSandbox) {
		cmd := s.newScriptCmd(t, `exec 3<&0; sleep 600 <&3 >/dev/null 2>&1 & head -c 1 >/dev/null; echo $!`)
		cmd.Stdin = newRandomReader(1 << 50)
		s.runScript(t, "kill "+string(must(cmd.Output())(t)))
	}},
	{"SendSignal reaches the program", []string{"LiveStdin"}, func(t *testing.T, s *testSandbox) {
		cmd := s.newScriptCmd(t, `trap 'echo usr1' USR1; echo ready; while :; do sleep 0.02 & wait; done`)
		stdout := bufio.NewReader(must(cmd.StdoutPipe())(t))
		requireErrorAs[*rfb.ValidationError](t, cmd.SendSignal(rfb.SignalInterrupt))
		requireNoError(t, cmd.Start())
		must(stdout.ReadString('\n'))(t)
		requireErrorAs[*rfb.ValidationError](t, cmd.SendSignal("SIGINT"))
		requireNoError(t, cmd.SendSignal(rfb.SignalUser1))
		assertEqual(t, "handler", must(stdout.ReadString('\n'))(t), "usr1\n")
		requireNoError(t, cmd.SendSignal(rfb.SignalInterrupt))
		assertEqual(t, "signal", requireErrorAs[*rfb.ExitError](t, cmd.Wait()).Signal, rfb.SignalInterrupt)
		assertErrorIs(t, cmd.SendSignal(rfb.SignalKill), os.ErrProcessDone)
	}},
	{"a Terminal has a size, resizes and interprets Ctrl-C", []string{"PTY"}, func(t *testing.T, s *testSandbox) {
		cmd := s.newScriptCmd(t, `stty -echo; stty size; read -r line; stty size </dev/tty >&2; exec cat`)
		cmd.Terminal = &rfb.TerminalSize{Columns: 100, Rows: 30}
		stdin, stdout := must(cmd.StdinPipe())(t), bufio.NewReader(must(cmd.StdoutPipe())(t))
		requireNoError(t, cmd.Start())
		assertEqual(t, "size", must(stdout.ReadString('\n'))(t), "30 100\r\n")
		requireNoError(t, cmd.ResizeTerminal(rfb.TerminalSize{Columns: 70, Rows: 20}))
		must(io.WriteString(stdin, "\nto cat\n"))(t)
		assertEqual(t, "new size", must(stdout.ReadString('\n'))(t), "20 70\r\n")
		assertEqual(t, "echo", must(stdout.ReadString('\n'))(t), "to cat\r\n")
		must(io.WriteString(stdin, "\x03"))(t)
		assertEqual(t, "signal", requireErrorAs[*rfb.ExitError](t, cmd.Wait()).Signal, rfb.SignalInterrupt)

		cmd = s.newScriptCmd(t, "wc -c >count")
		cmd.Terminal, cmd.Stdin = &rfb.TerminalSize{Columns: 80, Rows: 24}, strings.NewReader("open line")
		requireNoError(t, cmd.Run())
		assertEqual(t, "bytes before EOF", strings.TrimSpace(s.runScript(t, "cat count").StdoutText()), "9")
	}},
}...)
