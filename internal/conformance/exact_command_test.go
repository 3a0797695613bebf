package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb"
)

var _ = registerBehaviors(exactOutputBehaviors...)

// A runFunc runs argv through one of the calls that start a program.
type runFunc func(ctx context.Context, argv []string, dir string) (transcript, error)

// listRunFuncs returns the calls that s supports, by name.
func (s *testSandbox) listRunFuncs(t *testing.T) map[string]runFunc {
	exec := func(stdin []byte) runFunc {
		return func(ctx context.Context, argv []string, dir string) (transcript, error) {
			result, err := s.Exec(ctx, argv, &rfb.ExecOptions{Dir: dir, Stdin: stdin})
			if result == nil {
				return transcript{}, err
			}
			return transcript{string(result.Stdout), string(result.Stderr), result.ExitCode, result.TimedOut}, err
		}
	}
	calls := map[string]runFunc{"Exec": exec(nil), "Command": s.runCommand}
	if s.hasFeature(t, "Stdin") {
		calls["Exec with Stdin"] = exec([]byte("x"))
	}
	if s.hasFeature(t, "Stream") {
		calls["Stream"] = func(ctx context.Context, argv []string, dir string) (transcript, error) {
			stream, err := s.Stream(ctx, argv, &rfb.StreamOptions{Dir: dir})
			if err != nil {
				return transcript{}, err
			}
			return drainStream(stream)
		}
	}
	return calls
}

func (s *testSandbox) runCommand(ctx context.Context, argv []string, dir string) (transcript, error) {
	cmd := s.Command(ctx, argv[0], argv[1:]...)
	cmd.Dir = dir
	return captureCommand(cmd)
}

func captureCommand(cmd *rfb.Cmd) (got transcript, err error) {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err = cmd.Run()
	if exit, ok := errors.AsType[*rfb.ExitError](err); ok {
		got.code, got.timedOut, err = exit.ExitCode(), exit.TimedOut(), nil
	}
	got.stdout, got.stderr = stdout.String(), stderr.String()
	return got, err
}

func assertSameBytes(t *testing.T, description, got, expected string) {
	t.Helper()
	if got != expected {
		t.Errorf("%s: got %d bytes, expected %d; they start with %.40q and %.40q", description, len(got), len(expected), got, expected)
	}
}

// newEchoScript returns a script for any shell that makes lineCount writes, and its output.
func newEchoScript(lineCount int) (script, output string) {
	for i := range lineCount {
		script, output = script+fmt.Sprintln("echo", i), output+fmt.Sprintln(i)
	}
	return script, output
}

var exactOutputBehaviors = []behavior{
	{"many small writes are complete in Command, and elsewhere complete or ErrTruncated", nil, func(t *testing.T, s *testSandbox) {
		script, expected := newEchoScript(1000)
		for name, run := range s.listRunFuncs(t) {
			got, err := run(t.Context(), []string{"sh", "-c", script}, "")
			if errors.Is(err, rfb.ErrTruncated) && name != "Command" {
				assertSameBytes(t, name, got.stdout, expected[:len(got.stdout)])
				continue
			}
			assertSameBytes(t, name, must(got, err)(t).stdout, expected)
		}
	}},
	{"Command delivers a flood on both streams", []string{"utilities"}, func(t *testing.T, s *testSandbox) {
		got := must(s.runCommand(t.Context(), []string{"sh", "-c", "yes err | head -c 2000000 >&2 & yes 1234567 | head -c 8000000; wait"}, ""))(t)
		assertSameBytes(t, "stdout", got.stdout, strings.Repeat("1234567\n", 1000000))
		assertSameBytes(t, "stderr", got.stderr, strings.Repeat("err\n", 500000))
	}},
	{"Command preserves binary output and U+FFFD", []string{"utilities"}, func(t *testing.T, s *testSandbox) {
		random := must(io.ReadAll(newRandomReader(300_000)))(t)
		for _, data := range [][]byte{getAllByteValues(), random, []byte("valid \uFFFD"), []byte("\x1e"), []byte("\xe4\xbd\x1f")} {
			requireNoError(t, s.WriteFile(t.Context(), s.joinPath("data"), data, nil))
			got := must(s.runCommand(t.Context(), []string{"sh", "-c", "cat data; cat data >&2"}, s.dir))(t)
			assertSameBytes(t, "stdout", got.stdout, string(data))
			assertSameBytes(t, "stderr", got.stderr, string(data))
		}
	}},
	{"Command preserves U+FFFD in any shell", nil, func(t *testing.T, s *testSandbox) {
		got := must(s.runCommand(t.Context(), []string{"sh", "-c", "echo \uFFFD; echo \uFFFD 1>&2; exit 3"}, ""))(t)
		assertEqual(t, "result", got, transcript{stdout: "\uFFFD\n", stderr: "\uFFFD\n", code: 3})
	}},
	{"replaced bytes are ErrTruncated", []string{"utilities"}, func(t *testing.T, s *testSandbox) {
		for name, run := range s.listRunFuncs(t) {
			if got, err := run(t.Context(), []string{"sh", "-c", `printf '\377' >&2`}, ""); !errors.Is(err, rfb.ErrTruncated) {
				assertEqual(t, name, must(got, err)(t), transcript{stderr: "\xff"})
			}
		}
	}},
	{"Command delivers the end of a burst before the exit", []string{"utilities"}, func(t *testing.T, s *testSandbox) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		cmd := s.Command(ctx, "sh", "-c", "head -c 1000001 /dev/zero; sleep 600")
		stdout := must(cmd.StdoutPipe())(t)
		requireNoError(t, cmd.Start())
		must(io.CopyN(io.Discard, stdout, 1000001))(t)
		cancel()
		assertErrorIs(t, cmd.Wait(), context.Canceled)
	}},
	{"a large SendInput arrives complete", []string{"utilities", "SendInput"}, func(t *testing.T, s *testSandbox) {
		input := "first\n" + strings.Repeat("0123456789'\"文\n", 1<<15)
		stream := must(s.Stream(t.Context(), []string{"sh", "-c", fmt.Sprint("sleep 0.3 </dev/null; head -c ", len(input), " >copy")}, &rfb.StreamOptions{Dir: s.dir, Timeout: time.Minute}))(t)
		requireNoError(t, stream.SendInput(input[:6]))
		requireNoError(t, stream.SendInput(input[6:]))
		assertEqual(t, "events", must(drainStream(stream))(t), transcript{})
		assertSameBytes(t, "input", string(must(s.ReadFile(t.Context(), s.joinPath("copy")))(t)), input)
	}},
}

var _ = registerBehaviors(
	behavior{"a missing program or Dir is ErrNotExist and SafeToRetry", nil, func(t *testing.T, s *testSandbox) {
		for name, run := range s.listRunFuncs(t) {
			for _, missing := range []struct{ program, dir string }{{"no-such-tool", ""}, {"/no/such/true", ""}, {"sh", s.joinPath("missing")}, {"true", s.joinPath("missing")}} {
				got, err := run(t.Context(), []string{missing.program}, missing.dir)
				if _, isRemote := errors.AsType[*rfb.RemoteError](err); !isRemote || !errors.Is(err, fs.ErrNotExist) || !rfb.SafeToRetry(err) {
					t.Errorf("%s of %+v: got %+v and %v, expected a RemoteError that is ErrNotExist and SafeToRetry", name, missing, got, err)
				}
			}
			assertEqual(t, name+" of a script's missing program", must(run(t.Context(), []string{"sh", "-c", "no-such-tool"}, ""))(t).code, 127)
		}
	}},
	behavior{"a program named like a builtin runs", []string{"Mode", "Files"}, func(t *testing.T, s *testSandbox) {
		if s.minimalImage && s.isReal {
			t.Skip("RFB's minimal sh cannot run a script file")
		}
		requireNoError(t, s.WriteFile(t.Context(), s.joinPath("true"), []byte("#!/bin/sh\nexit 7\n"), &rfb.WriteOptions{Mode: 0o755}))
		dir := strings.TrimSpace(s.runScript(t, "pwd").StdoutText())
		for name, run := range s.listRunFuncs(t) {
			assertEqual(t, name, must(run(t.Context(), []string{dir + "/true"}, ""))(t).code, 7)
			if !s.minimalImage {
				assertEqual(t, name+" with an option", must(run(t.Context(), []string{"echo", "-e", `a\tb`}, ""))(t).stdout, "a\tb\n")
			}
		}
		if s.hasFeature(t, "Env") {
			assertEqual(t, "through PATH", must(s.Exec(t.Context(), []string{"true"}, &rfb.ExecOptions{Env: map[string]string{"PATH": dir}}))(t).ExitCode, 7)
		}
	}},
	behavior{"an empty argument is passed or rejected before any effect", nil, func(t *testing.T, s *testSandbox) {
		for name, run := range s.listRunFuncs(t) {
			got, err := run(t.Context(), []string{"sh", "-c", "echo ran", ""}, "")
			if s.minimalImage && errors.Is(err, errors.ErrUnsupported) && rfb.SafeToRetry(err) {
				continue
			}
			assertEqual(t, name, must(got, err)(t), transcript{stdout: "ran\n"})
		}
	}},
	behavior{"oversized arguments are a ValidationError with the limit", nil, func(t *testing.T, s *testSandbox) {
		for name, run := range s.listRunFuncs(t) {
			for _, args := range [][]string{{strings.Repeat("x", 131072)}, slices.Repeat([]string{strings.Repeat("x", 100_000)}, 30)} {
				err := requireErrorAs[*rfb.ValidationError](t, getError(run(t.Context(), append([]string{"sleep"}, args...), "")))
				assertEqual(t, name+" names the limit", strings.Contains(err.Error(), "limit of"), true)
			}
		}
	}},
	behavior{"Command accepts the longest argument, and bytes that are not UTF-8", []string{"utilities"}, func(t *testing.T, s *testSandbox) {
		long := strings.Repeat("'", 131071)
		cmd := s.Command(t.Context(), "sh", "-c", `printf %s "$0$1$K"; cat`, long, "\xff\n")
		cmd.Env, cmd.Stdin = []string{"K=\xfe"}, strings.NewReader("input")
		assertSameBytes(t, "output", string(must(cmd.Output())(t)), long+"\xff\n\xfeinput")
	}},
	behavior{"MaxOutput keeps stderr beside a flood on stdout", []string{"utilities"}, func(t *testing.T, s *testSandbox) {
		result, err := s.Exec(t.Context(), []string{"sh", "-c", "seq 10000; echo why >&2"}, &rfb.ExecOptions{MaxOutput: 1000})
		assertErrorIs(t, err, rfb.ErrTruncated)
		assertEqual(t, "stderr", result.StderrText(), "why\n")
	}},
	behavior{"a canceled Exec returns the output so far", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() {
			for ctx.Err() == nil && getError(s.Read(ctx, s.joinPath("printed"), nil)) != nil {
				time.Sleep(50 * time.Millisecond)
			}
			cancel()
		}()
		result, err := s.Exec(ctx, []string{"sh", "-c", "echo partial; sleep 2; echo >printed; sleep 8"}, &rfb.ExecOptions{Dir: s.dir})
		assertErrorIs(t, err, context.Canceled)
		expected := &rfb.ExecResult{ExitCode: -1, Stdout: []byte("partial\n")}
		if s.isDirectAgent(rfb.AgentRFB) {
			expected.Stdout = nil // its exec sends output only at the exit
		}
		assertEqual(t, "result", result, expected)
	}},
	behavior{"Eval's output is not altered by its stderr", []string{"utilities"}, func(t *testing.T, s *testSandbox) {
		if s.guest.EvalLanguage != "shell" {
			t.Skip("requires shell code")
		}
		if result, err := s.Eval(t.Context(), "echo 0123456789abcdef; head -c 100000 /dev/zero >&2", nil); !errors.Is(err, rfb.ErrTruncated) {
			assertEqual(t, "stdout", must(result, err)(t).StdoutText(), "0123456789abcdef\n")
		}
	}},
	behavior{"a background child causes no timeout", []string{"utilities"}, func(t *testing.T, s *testSandbox) {
		const script, timeout = "sleep 14 & echo ok", 3 * time.Second
		cmd := s.Command(t.Context(), "sh", "-c", script)
		cmd.Timeout = timeout
		assertEqual(t, "Command", must(captureCommand(cmd))(t), transcript{stdout: "ok\n"})
		result := must(s.Exec(t.Context(), []string{"sh", "-c", script}, &rfb.ExecOptions{Timeout: timeout}))(t)
		assertEqual(t, "Exec", result, &rfb.ExecResult{Stdout: []byte("ok\n")})
	}},
	behavior{"a command that signals its process group keeps its output", []string{"utilities"}, func(t *testing.T, s *testSandbox) {
		got := must(s.runCommand(t.Context(), []string{"sh", "-c", "trap '' TERM; echo before; sleep 0.1; kill 0; echo after"}, ""))(t)
		assertEqual(t, "result", got, transcript{stdout: "before\nafter\n"})
	}},
	behavior{"Env values are in no argument list", []string{"utilities", "Env"}, func(t *testing.T, s *testSandbox) {
		if s.hostedName != "" || s.guest.Agent == rfb.AgentRFB && s.guest.Transport == rfb.TransportController {
			t.Skip("this guest's only request is an argument list")
		}
		secret := rand.Text()
		argv := []string{"sh", "-c", `sleep 0.1; cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' '\n' | awk 'index($0, ENVIRON["K"])'; echo "${#K}"`}
		result := must(s.Exec(t.Context(), argv, &rfb.ExecOptions{Env: map[string]string{"K": secret}}))(t)
		assertEqual(t, "Exec", result.StdoutText(), fmt.Sprintln(len(secret)))
		cmd := s.Command(t.Context(), argv[0], argv[1:]...)
		cmd.Env = []string{"K=" + secret}
		assertEqual(t, "Command", string(must(cmd.Output())(t)), fmt.Sprintln(len(secret)))
	}},
	behavior{"canceling a flooding Stream kills its children", []string{"utilities", "Stream"}, func(t *testing.T, s *testSandbox) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		stream := must(s.Stream(ctx, []string{"sh", "-c", "sleep 301 & echo $! >pid; while :; do echo y; sleep 0.01; done"}, &rfb.StreamOptions{Dir: s.dir}))(t)
		for must(stream.Next())(t).Kind != rfb.EventStdout {
		}
		cancel()
		waitUntil(t, "the child has exited", func() bool { return s.runScript(t, `grep -q '^State:.[^Z]' "/proc/$(cat pid)/status"`).ExitCode != 0 })
	}},
)
