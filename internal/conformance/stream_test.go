package conformance

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/rfb/rfb"
)

// A transcript contains the remaining output and exit status of a stream.
type transcript struct {
	stdout, stderr string
	code           int
	timedOut       bool
}

func drainStream(stream *rfb.GuestStream) (got transcript, err error) {
	defer stream.Close()
	for event, err := range stream.Events() {
		switch event.Kind {
		case rfb.EventStdout:
			got.stdout += string(event.Data)
		case rfb.EventStderr:
			got.stderr += string(event.Data)
		case rfb.EventExit:
			got.code, got.timedOut = event.Code, event.TimedOut
		}
		if err != nil {
			return got, err
		}
	}
	return got, nil
}

// startAndRead starts argv and returns once it has printed expected.
func (s *testSandbox) startAndRead(t *testing.T, expected string, argv ...string) *rfb.GuestStream {
	stream := must(s.Stream(t.Context(), argv, nil))(t)
	t.Cleanup(func() { stream.Close() })
	assertEqual(t, "first event", must(stream.Next())(t).Kind, rfb.EventStarted)
	for got := ""; got != expected; {
		got += string(must(stream.Next())(t).Data)
	}
	return stream
}

var _ = registerBehaviors(streamBehaviors...)

var streamBehaviors = []behavior{
	{"Stream emits start, output and exit events", []string{"Stream"}, func(t *testing.T, s *testSandbox) {
		stream := s.startAndRead(t, "", "sh", "-c", "echo out; echo err 1>&2; exit 3")
		assertEqual(t, "events", must(drainStream(stream))(t), transcript{stdout: "out\n", stderr: "err\n", code: 3})
		assertEqual(t, "after the exit", getError(stream.Next()), io.EOF)
		requireErrorAs[*rfb.RemoteError](t, stream.SendInput("late"))
		requireNoError(t, stream.Stop())
	}},
	{"Stream output is live and Stop kills the command", []string{"Stream"}, func(t *testing.T, s *testSandbox) {
		stream := s.startAndRead(t, "first\n", "sh", "-c", "echo first; sleep 600")
		requireNoError(t, stream.Stop())
		requireNoError(t, stream.Stop())
		assertEqual(t, "events", must(drainStream(stream))(t), transcript{code: -1})
	}},
	{"closed Stream returns net.ErrClosed", []string{"Stream"}, func(t *testing.T, s *testSandbox) {
		stream := s.startAndRead(t, "first\n", "sh", "-c", "echo first; sleep 600")
		requireNoError(t, stream.Close())
		err := getError(stream.Next())
		assertErrorIs(t, err, net.ErrClosed)
		assertEqual(t, "matches context.Canceled", errors.Is(err, context.Canceled), false)
	}},
	{"Stream timeout preserves output", []string{"Stream"}, func(t *testing.T, s *testSandbox) {
		stream := must(s.Stream(t.Context(), []string{"sh", "-c", "echo partial; sleep 600"}, &rfb.StreamOptions{Timeout: 1500 * time.Millisecond}))(t)
		assertEqual(t, "events", must(drainStream(stream))(t), transcript{stdout: "partial\n", code: -1, timedOut: true})
	}},
	{"SendInput reaches the program", []string{"utilities", "SendInput", "current"}, func(t *testing.T, s *testSandbox) {
		text := strings.Repeat("文\"x", 900) + "\n"
		stream := s.startAndRead(t, "", "head", "-n", "1")
		requireNoError(t, stream.SendInput(text))
		assertEqual(t, "echo", must(drainStream(stream))(t), transcript{stdout: text})
	}},
	{"Command preserves a character split across chunks", []string{"utilities", "Stream", "current"}, func(t *testing.T, s *testSandbox) {
		output := must(s.Command(t.Context(), "sh", "-c", `printf '\344\275'; sleep 0.2; printf '\240'`).Output())(t)
		assertEqual(t, "output", string(output), "你")
	}},
	{"Command fails as os/exec does", []string{"Stream"}, func(t *testing.T, s *testSandbox) {
		output, err := s.Command(t.Context(), "sh", "-c", "echo out; echo why 1>&2; exit 3").Output()
		exit := requireErrorAs[*rfb.ExitError](t, err)
		assertEqual(t, "outcome", []any{string(output), string(exit.Stderr), exit.ExitCode()}, []any{"out\n", "why\n", 3})
		assertEqual(t, "SafeToRetry", rfb.SafeToRetry(err), false)
	}},
	{"Command sends EOF after Stdin", []string{"utilities", "Stream"}, func(t *testing.T, s *testSandbox) {
		assertEqual(t, "no stdin", string(must(s.Command(t.Context(), "cat").CombinedOutput())(t)), "")
		var output bytes.Buffer
		input, pipeWriter := io.Pipe()
		cmd := s.Command(t.Context(), "cat")
		cmd.Stdin, cmd.Stdout, cmd.Dir = input, &output, s.dir
		requireNoError(t, cmd.Start())
		must(io.WriteString(pipeWriter, "hello"))(t)
		pipeWriter.Close()
		requireNoError(t, cmd.Wait())
		assertEqual(t, "output", output.String(), "hello")
	}},
	{"Command with a failing Stdin does not run", []string{"Stream"}, func(t *testing.T, s *testSandbox) {
		if s.hasFeature(t, "LiveStdin") {
			t.Skip("the program starts before its input is read")
		}
		cmd := s.Command(t.Context(), "sh", "-c", "echo >ran")
		cmd.Stdin, cmd.Dir = io.MultiReader(strings.NewReader("part"), iotest.ErrReader(io.ErrNoProgress)), s.dir
		err := cmd.Run()
		assertErrorIs(t, err, io.ErrNoProgress)
		assertEqual(t, "SafeToRetry with consumed input", rfb.SafeToRetry(err), false)
		assertErrorIs(t, getError(s.ReadFile(t.Context(), s.joinPath("ran"))), fs.ErrNotExist)
	}},
	{"Command applies Env and Dir", []string{"utilities", "Stream", "Env"}, func(t *testing.T, s *testSandbox) {
		cmd := s.Command(t.Context(), "sh", "-c", `echo "$K"; ls -A`)
		cmd.Env, cmd.Dir = []string{"K=first", "K=a=b"}, s.dir
		assertEqual(t, "output", string(must(cmd.Output())(t)), "a=b\n.keep\n")
	}},
	{"cancellation kills child processes", []string{"utilities", "Stream"}, func(t *testing.T, s *testSandbox) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		cmd := s.Command(ctx, "sh", "-c", "sleep 600 & echo $!; wait")
		stdout := must(cmd.StdoutPipe())(t)
		requireNoError(t, cmd.Start())
		child := strings.TrimSpace(must(bufio.NewReader(stdout).ReadString('\n'))(t))
		isAlive := func() bool { return s.runScript(t, "grep -q '^State:.[^Z]' /proc/"+child+"/status").ExitCode == 0 }
		assertEqual(t, "the child is running", isAlive(), true)
		cancel()
		assertErrorIs(t, cmd.Wait(), context.Canceled)
		waitUntil(t, "the child has exited", func() bool { return !isAlive() })
	}},
	{"a failing writer kills the command", []string{"Stream"}, func(t *testing.T, s *testSandbox) {
		cmd := s.Command(t.Context(), "sh", "-c", "echo x; sleep 600")
		closed, writer := io.Pipe()
		closed.Close()
		cmd.Stdout = writer
		assertErrorIs(t, cmd.Run(), io.ErrClosedPipe)
	}},
	{"a slow reader receives all output", []string{"utilities", "Stream"}, func(t *testing.T, s *testSandbox) {
		script := "for i in 1 2 3 4 5 6 7 8 9 10 11 12; do yes 1234567 | head -c 400000 >part; cat part; sleep 0.1; done; touch done"
		stream := must(s.Stream(t.Context(), []string{"sh", "-c", script}, &rfb.StreamOptions{Dir: s.dir}))(t)
		if s.name == "local" { // it blocks the writer instead of buffering
			time.Sleep(500 * time.Millisecond)
		} else {
			waitUntil(t, "the command has finished writing", func() bool { return getError(s.Read(t.Context(), s.joinPath("done"), nil)) == nil })
		}
		got := must(drainStream(stream))(t)
		assertEqual(t, "length", len(got.stdout), 12*400000)
		assertEqual(t, "lines", strings.Count(got.stdout, "1234567\n"), 12*50000)
	}},
}

var _ = registerBehaviors(behavior{"a cancellation during Next is the context's error, not an exit", []string{"Stream"}, func(t *testing.T, s *testSandbox) {
	ctx, cancel := context.WithCancel(t.Context())
	stream := must(s.Stream(ctx, []string{"sleep", "600"}, nil))(t)
	defer stream.Close()
	defer time.AfterFunc(100*time.Millisecond, cancel).Stop()
	assertErrorIs(t, getError(drainStream(stream)), context.Canceled)
}})
