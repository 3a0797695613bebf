package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb"
)

// shellMetacharacterTexts each have a side effect or expand if a shell evaluates them.
var shellMetacharacterTexts = []string{`it's "quoted"`, "$(touch pwned) `touch pwned` $HOME $?", "two\nlines\n", "-n", "* ? [a] ~ #x ; & | < >", "é文 %s"}

func requirePython(t *testing.T) {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("the fake stock agent needs python3 for eval")
	}
}

var _ = registerBehaviors(commandBehaviors...)

var commandBehaviors = []behavior{
	{"Ping succeeds repeatedly", nil, func(t *testing.T, s *testSandbox) {
		for range 20 {
			requireNoError(t, s.Ping(t.Context()))
		}
	}},
	{"Exec returns stdout, stderr and the exit code", nil, func(t *testing.T, s *testSandbox) {
		result := must(s.Exec(t.Context(), []string{"sh", "-c", "echo out; echo err 1>&2; exit 3"}, nil))(t)
		assertEqual(t, "result", result, &rfb.ExecResult{ExitCode: 3, Stdout: []byte("out\n"), Stderr: []byte("err\n")})
	}},
	{"Exec starts in the workspace or in Dir", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		must(s.Exec(t.Context(), []string{"sh", "-c", "echo a >" + s.joinPath("a")}, nil))(t)
		s.runScript(t, "echo b >b")
		assertEqual(t, "a", string(must(s.ReadFile(t.Context(), s.joinPath("a")))(t)), "a\n")
		assertEqual(t, "b", string(must(s.ReadFile(t.Context(), s.joinPath("b")))(t)), "b\n")
	}},
	{"Exec distinguishes a signal from an exit status", []string{"utilities"}, func(t *testing.T, s *testSandbox) {
		assertEqual(t, "after a signal", s.runScript(t, "kill -9 $$").ExitCode, -1)
		assertEqual(t, "after exit 137", s.runScript(t, "exit 137").ExitCode, 137)
	}},
	{"Exec reports a timeout in the result", nil, func(t *testing.T, s *testSandbox) {
		result := must(s.Exec(t.Context(), []string{"sh", "-c", "echo partial; sleep 60"}, &rfb.ExecOptions{Timeout: 2 * time.Second}))(t)
		expected := &rfb.ExecResult{ExitCode: -1, TimedOut: true, Stdout: []byte("partial\n")}
		if s.isDirectAgent(rfb.AgentRFB) || s.getTableColumn() == "RFB agent, proxied, minimal" {
			expected.Stdout = nil // the agent drops it
		}
		assertEqual(t, "result", result, expected)
		assertEqual(t, "next result", must(s.Exec(t.Context(), []string{"sh", "-c", "exit 1"}, nil))(t).ExitCode, 1)
	}},
	{"Exec enforces a subsecond timeout", nil, func(t *testing.T, s *testSandbox) {
		result := must(s.Exec(t.Context(), []string{"sleep", "0.9"}, &rfb.ExecOptions{Timeout: 100 * time.Millisecond}))(t)
		assertEqual(t, "result", result, &rfb.ExecResult{ExitCode: -1, TimedOut: true})
	}},
	{"Exec reports a context deadline as an error", nil, func(t *testing.T, s *testSandbox) {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		err := getError(s.Exec(ctx, []string{"sleep", "60"}, nil))
		requireErrorAs[*rfb.TransportError](t, err)
		assertErrorIs(t, err, context.DeadlineExceeded)
	}},
	{"Exec preserves binary output", []string{"utilities", "current"}, func(t *testing.T, s *testSandbox) {
		requireNoError(t, s.WriteFile(t.Context(), s.joinPath("bytes"), getAllByteValues(), nil))
		assertEqual(t, "result", s.runScript(t, "cat bytes; cat bytes >&2"), &rfb.ExecResult{Stdout: getAllByteValues(), Stderr: getAllByteValues()})
	}},
	{"Exec sends EOF after Stdin", []string{"utilities", "Stdin"}, func(t *testing.T, s *testSandbox) {
		for _, input := range []string{"", "hello"} {
			result := must(s.Exec(t.Context(), []string{"cat"}, &rfb.ExecOptions{Stdin: []byte(input), Dir: s.dir}))(t)
			assertEqual(t, "output", result.StdoutText(), input)
		}
	}},
	{"Exec delivers large binary Stdin", []string{"utilities", "Stdin"}, func(t *testing.T, s *testSandbox) {
		input := must(io.ReadAll(newRandomReader(2 << 20)))(t)
		must(s.Exec(t.Context(), []string{"sh", "-c", "cat >copy"}, &rfb.ExecOptions{Stdin: input, Dir: s.dir}))(t)
		assertEqual(t, "same bytes", bytes.Equal(must(s.ReadFile(t.Context(), s.joinPath("copy")))(t), input), true)
	}},
	{"Exec output beyond MaxOutput returns ErrTruncated", []string{"utilities", "current"}, func(t *testing.T, s *testSandbox) {
		result, err := s.Exec(t.Context(), []string{"sh", "-c", "yes 123456789 | head -c 300000; exit 7"}, &rfb.ExecOptions{MaxOutput: 1000})
		assertErrorIs(t, err, rfb.ErrTruncated)
		assertEqual(t, "result", result, &rfb.ExecResult{ExitCode: 7, Stdout: bytes.Repeat([]byte("123456789\n"), 100)})
	}},
	{"large Exec output is complete or ErrTruncated", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		// Few writes, since the ZBRT guest drops what overflows its queue of 64.
		result, err := s.Exec(t.Context(), []string{"sh", "-c", strings.Repeat("echo "+strings.Repeat("x", 5999)+"\n", 20)}, nil)
		requireNoError(t, err)
		assertEqual(t, "length", len(result.Stdout), 20*6000)
		if s.minimalImage || s.old {
			return
		}
		result, err = s.Exec(t.Context(), []string{"head", "-c", "400000", "/dev/zero"}, nil)
		if s.isDirectAgent(rfb.AgentRFB) {
			assertErrorIs(t, err, rfb.ErrTruncated)
		} else {
			assertEqual(t, "length", len(must(result, err)(t).Stdout), 400000)
		}
	}},
	{"arguments preserve shell metacharacters", []string{"utilities"}, func(t *testing.T, s *testSandbox) {
		argv := append([]string{"printf", "[%s]", "", `back\slash\n`}, shellMetacharacterTexts...)
		expected := "[" + strings.Join(argv[2:], "][") + "]"
		assertEqual(t, "Exec", must(s.Exec(t.Context(), argv, nil))(t).StdoutText(), expected)
		assertEqual(t, "Exec with Stdin", must(s.Exec(t.Context(), argv, &rfb.ExecOptions{Stdin: []byte("x")}))(t).StdoutText(), expected)
		assertEqual(t, "Command", string(must(s.Command(t.Context(), argv[0], argv[1:]...).Output())(t)), expected)
	}},
	{"arguments preserve metacharacters in any shell", nil, func(t *testing.T, s *testSandbox) {
		for _, text := range shellMetacharacterTexts {
			argv := []string{"echo", "<" + text + ">"}
			assertEqual(t, "Exec", must(s.Exec(t.Context(), argv, nil))(t).StdoutText(), argv[1]+"\n")
			if s.hasFeature(t, "Stream") && !s.minimalImage {
				assertEqual(t, "Command", string(must(s.Command(t.Context(), argv[0], argv[1]).Output())(t)), argv[1]+"\n")
			}
		}
	}},
	{"Env preserves shell metacharacters", []string{"utilities", "Env"}, func(t *testing.T, s *testSandbox) {
		for _, text := range append(shellMetacharacterTexts, "") {
			result := must(s.Exec(t.Context(), []string{"printenv", "K"}, &rfb.ExecOptions{Env: map[string]string{"K": text}}))(t)
			assertEqual(t, "value", result.StdoutText(), text+"\n")
		}
	}},
	{"Env PATH is used for program lookup", []string{"utilities", "Env"}, func(t *testing.T, s *testSandbox) {
		requireNoError(t, s.WriteFile(t.Context(), s.joinPath("bin/custom-tool"), []byte("#!/bin/sh\necho found\n"), &rfb.WriteOptions{Mode: 0o755}))
		bin := strings.TrimSpace(s.runScript(t, "pwd").StdoutText()) + "/bin"
		for _, stdin := range [][]byte{nil, []byte("x")} {
			result := must(s.Exec(t.Context(), []string{"custom-tool"}, &rfb.ExecOptions{Env: map[string]string{"PATH": bin}, Stdin: stdin}))(t)
			assertEqual(t, "output", result.StdoutText(), "found\n")
		}
	}},
	{"Eval reports failure", nil, func(t *testing.T, s *testSandbox) {
		if s.guest.EvalLanguage == "shell" {
			assertEqual(t, "exit code", must(s.Eval(t.Context(), "exit 4", nil))(t).ExitCode, 4)
			result := must(s.Eval(t.Context(), "sleep 60", &rfb.EvalOptions{Timeout: time.Second}))(t)
			assertEqual(t, "result", result, &rfb.ExecResult{ExitCode: -1, TimedOut: true})
			return
		}
		requirePython(t)
		result := must(s.Eval(t.Context(), "1/0", nil))(t)
		assertEqual(t, "exit code", result.ExitCode, 1)
		assertEqual(t, "stderr contains the cause", strings.Contains(result.StderrText(), "ZeroDivisionError"), true)
		assertErrorIs(t, getError(s.Eval(t.Context(), "1", &rfb.EvalOptions{Dir: "."})), errors.ErrUnsupported)
	}},
	{"concurrent calls return their own output", nil, func(t *testing.T, s *testSandbox) {
		same := rfb.Group{s.Sandbox, s.Sandbox, s.Sandbox, s.Sandbox, s.Sandbox, s.Sandbox, s.Sandbox, s.Sandbox, s.Sandbox, s.Sandbox}
		requireNoError(t, same.Each(t.Context(), func(ctx context.Context, i int, sb *rfb.Sandbox) error {
			result, err := sb.Exec(ctx, []string{"sh", "-c", fmt.Sprint("echo ", i)}, nil)
			if err == nil {
				assertEqual(t, "output", result.StdoutText(), fmt.Sprintln(i))
			}
			return err
		}))
	}},
}
