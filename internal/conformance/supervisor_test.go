package conformance

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

// newScriptCommand returns a Cmd that runs a script in the case's directory.
func (s *testSandbox) newScriptCommand(ctx context.Context, script string) *rfb.Cmd {
	cmd := s.Command(ctx, "sh", "-c", script)
	cmd.Dir = s.dir
	return cmd
}

// startAndReadLines starts cmd and returns its first lineCount lines.
func startAndReadLines(t *testing.T, cmd *rfb.Cmd, lineCount int) (lines []string) {
	t.Helper()
	stdout := bufio.NewReader(must(cmd.StdoutPipe())(t))
	requireNoError(t, cmd.Start())
	for range lineCount {
		lines = append(lines, strings.TrimSpace(must(stdout.ReadString('\n'))(t)))
	}
	return lines
}

func (s *testSandbox) isAnyRunning(t *testing.T, pids ...string) bool {
	return len(s.runScript(t, "for pid in "+strings.Join(pids, " ")+"; do grep -s '^State:.[^Z]' /proc/$pid/status; done").Stdout) > 0
}

// escapingChildren prints the PIDs of a daemon, of a child that ignores SIGTERM, and of one in another process group.
const escapingChildren = `(env -i setsid /bin/sh -c 'echo $$; exec /bin/sleep 600' &)
	sh -c 'trap "" TERM; echo $$; exec sleep 600' &
	timeout 600 sh -c 'echo $$; sleep 600; touch late'; touch late`

var exactCommand = []string{"utilities", "Stream", "current"}

var _ = registerBehaviors([]behavior{
	{"cancellation kills descendants in other groups and sessions", exactCommand, func(t *testing.T, s *testSandbox) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		cmd := s.newScriptCommand(ctx, escapingChildren)
		pids := startAndReadLines(t, cmd, 3)
		cancel()
		assertErrorIs(t, cmd.Wait(), context.Canceled)
		waitUntil(t, "all descendants have exited", func() bool { return !s.isAnyRunning(t, pids...) })
		assertEqual(t, "files", s.runScript(t, "ls").StdoutText(), "")
	}},
	{"Kill ends a job's descendants in other groups and sessions", []string{"Jobs"}, func(t *testing.T, s *testSandbox) {
		job := s.startScriptJob(t, escapingChildren)
		var pids []string
		waitUntil(t, "all descendants have started", func() bool {
			pids = strings.Fields(string(must(job.ReadOutput(t.Context(), rfb.JobCursor{}, 0))(t).Stdout))
			return len(pids) == 3
		})
		requireNoError(t, job.Kill(t.Context()))
		assertEqual(t, "a descendant is running", s.isAnyRunning(t, pids...), false)
		assertEqual(t, "signal", must(job.GetStatus(t.Context()))(t).Signal, rfb.SignalTerminate)
	}},
	{"a timeout sends SIGTERM first", exactCommand, func(t *testing.T, s *testSandbox) {
		cmd := s.newScriptCommand(t.Context(), `trap 'echo cleaned; exit 0' TERM; sleep 600 & wait`)
		cmd.Timeout = 3 * time.Second
		output, err := cmd.Output()
		assertEqual(t, "TimedOut", requireErrorAs[*rfb.ExitError](t, err).TimedOut(), true)
		assertEqual(t, "output", string(output), "cleaned\n")
	}},
	{"output that follows the exit is read while it keeps coming", exactCommand, func(t *testing.T, s *testSandbox) {
		output := must(s.newScriptCommand(t.Context(), `for i in $(seq 30); do echo x; sleep 0.02; done &`).Output())(t)
		assertEqual(t, "output", string(output), strings.Repeat("x\n", 30))
		output = must(s.Command(t.Context(), "bash", "-c", `exec > >(while read line; do echo "$(echo x)"; done); seq 30`).Output())(t)
		assertEqual(t, "filtered output", string(output), strings.Repeat("x\n", 30))
	}},
	{"a background child neither delays the exit nor causes a timeout", exactCommand, func(t *testing.T, s *testSandbox) {
		cmd := s.newScriptCommand(t.Context(), `nohup sleep 60 & echo $!`)
		cmd.Timeout = 20 * time.Second
		pid := strings.TrimSpace(string(must(cmd.Output())(t)))
		assertEqual(t, "the child is running", s.isAnyRunning(t, pid), true)
		s.runScript(t, "kill "+pid)
	}},
	{"CombinedOutput keeps the program's order", exactCommand, func(t *testing.T, s *testSandbox) {
		output := must(s.newScriptCommand(t.Context(), `for i in 1 2 3; do echo o$i; echo e$i >&2; done`).CombinedOutput())(t)
		assertEqual(t, "output", string(output), "o1\ne1\no2\ne2\no3\ne3\n")
	}},
	{"ExitError names the signal", exactCommand, func(t *testing.T, s *testSandbox) {
		for script, expected := range map[string]rfb.Signal{"kill -KILL $$": rfb.SignalKill, "ulimit -c 0; kill -SEGV $$": rfb.SignalSegfault, "exit 137": ""} {
			exit := requireErrorAs[*rfb.ExitError](t, s.newScriptCommand(t.Context(), script).Run())
			assertEqual(t, script, exit.Signal, expected)
			assertEqual(t, "has no exit code", exit.ExitCode() == -1, expected != "")
		}
	}},
	{"concurrent canceled commands all return context.Canceled", []string{"Stream"}, func(t *testing.T, s *testSandbox) {
		ctx, cancel := context.WithCancel(t.Context())
		defer time.AfterFunc(300*time.Millisecond, cancel).Stop()
		var commands sync.WaitGroup
		for range 8 {
			commands.Go(func() { assertErrorIs(t, s.Command(ctx, "sleep", "48").Run(), context.Canceled) })
		}
		commands.Wait()
	}},
}...)

func TestCommandRunsAfterTemporaryDirectoryIsRemoved(t *testing.T) {
	t.Parallel()
	runOnTargets(t, func(t *testing.T, target target, host testHost) {
		if target.minimalImage || target.old {
			t.Skip("requires utilities and a current guest")
		}
		sb := must(newClient(t, host.options).CreateSandbox(t.Context(), target.tag, nil))(t)
		if target.name == "local" { // an isolated sandbox has its own
			requireNoError(t, errors.Join(sb.RemoveAll(t.Context(), "/tmp"), sb.RemoveAll(t.Context(), "/workspace")))
		} else if tmp := string(must(sb.Command(t.Context(), "sh", "-c", `printf %s "$TMPDIR"`).Output())(t)); strings.HasPrefix(tmp, os.TempDir()+"/") {
			waitUntil(t, "TMPDIR is removed", func() bool { return os.RemoveAll(tmp) == nil })
		} else {
			t.Fatalf("the fake's TMPDIR is %q, expected a private directory", tmp)
		}
		assertEqual(t, "output", string(must(sb.Command(t.Context(), "sh", "-c", "echo ok").Output())(t)), "ok\n")
	})
}

func TestDeletedSandboxEndsItsCommandBeforeRetryTimeout(t *testing.T) {
	t.Parallel()
	runOnTargets(t, func(t *testing.T, target target, host testHost) {
		if target.minimalImage {
			t.Skip("requires utilities")
		}
		ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
		defer cancel()
		sb := must(newClient(t, host.options).CreateSandbox(ctx, target.tag, nil))(t)
		cmd := sb.Command(ctx, "sh", "-c", "echo a; sleep 600")
		startAndReadLines(t, cmd, 1)
		requireNoError(t, newClient(t, host.options).DeleteSandbox(ctx, sb.ID()))
		if err := cmd.Wait(); err == nil || errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, expected a prompt failure", err)
		}
	})
}

func TestFollowOutputResumesAfterConnectionResets(t *testing.T) {
	t.Parallel()
	runConcurrentlyOnConfigs(t, mainConfigs, func(t *testing.T, options rfbtest.Options) {
		var isFaulty atomic.Bool
		var requestCount atomic.Int64
		options.Fault = func(r rfbtest.Request) rfbtest.Fault {
			return rfbtest.Fault{Reset: r.Op == "exec" && isFaulty.Load() && requestCount.Add(1)%2 == 1}
		}
		sb := newSandbox(t, rfbtest.NewServer(t, &options).Client())
		job := must(sb.StartJob(t.Context(), []string{"sh", "-c", "echo a; sleep 0.5; echo b"}, nil))(t)
		isFaulty.Store(true)
		var stdout bytes.Buffer
		requireNoError(t, job.FollowOutput(t.Context(), &stdout, io.Discard))
		assertEqual(t, "output", stdout.String(), "a\nb\n")
	})
}
