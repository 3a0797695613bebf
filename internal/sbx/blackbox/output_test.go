//go:build unix

package blackbox

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rfb/rfb/internal/fake/codesandboxtest"
)

func TestSharedOutputFileKeepsOrder(t *testing.T) { runOnSandboxes(t, allTargets, checkOutputOrder) }

func checkOutputOrder(s *session) {
	s.newSandboxCommand("run", "for i in 1 2 3; do echo o$i; echo e$i >&2; done").wrapInShell(`exec "$@" 2>&1`).
		assertExitCode(0).assertStdout("o1\ne1\no2\ne2\no3\ne3\nexit code: 0\n")
}

func TestSignalIsNamed(t *testing.T) { runOnSandboxes(t, allTargets, checkSignalNames) }

func checkSignalNames(s *session) {
	s.newSandboxCommand("run", "ulimit -c 0; kill -SEGV $$").assertExitCode(255).assertStderrContains("killed by SIGSEGV\nexit code: -1\n")
	s.newSandboxCommand("run", "exit 137").assertExitCode(137).assertStderrOmits("killed")
	job := s.newSandboxCommand("run", "--background", "kill -KILL $$").assertExitCode(0).getLine()
	for _, p := range []*process{
		s.newSandboxCommand("run", "--json", "kill -KILL $$"), s.newSandboxCommand("result", "--json", "--wait", job), s.newSandboxCommand("result", "--json", job),
	} {
		p.assertExitCode(255).assertStdoutContains("\"exitCode\": -1,\n  \"status\": \"failed\",\n  \"signal\": \"SIGKILL\"\n")
	}
}

func TestTimeoutSendsSIGTERMFirst(t *testing.T) {
	runOnSandboxes(t, allTargets, func(s *session) {
		s.newSandboxCommand("run", "--timeout", "3", "trap 'echo cleaned >state; exit' TERM; sleep 600 & wait").assertExitCode(3).assertStderrContains("timed out")
		s.assertFileContent(s.getRemotePath("state"), "cleaned\n")
	})
}

func TestRunSurvivesRemovedDirectories(t *testing.T) {
	runOnSandboxes(t, targets, func(s *session) {
		s.assertNoError(os.RemoveAll(s.getRemoteTempDir()))
		s.newSandboxCommand("run", "echo ok").assertExitCode(0).assertStdout("ok\n")

		startDir := s.fake.GetDir(s.id)
		s.assertNoError(os.RemoveAll(startDir))
		p := s.newSandboxCommand("run", "echo ok").start()
		if p.cmd.Wait() == nil {
			p.assertStdout("ok\n")
		} else { // the platform's daemon cannot start a process without it
			p.assertExitCode(3).assertStderrContains(filepath.Base(startDir)).assertStderrOmits("stopped")
		}
	})
}

// getRemoteTempDir returns the sandbox's $TMPDIR, after checking that it is private to the fake.
func (s *session) getRemoteTempDir() string {
	s.Helper()
	dir := s.newSandboxCommand("run", `echo "$TMPDIR"`).assertExitCode(0).getLine()
	startDir := s.fake.GetDir(s.id)
	if parent := filepath.Dir(startDir); dir != parent && filepath.Dir(dir) != parent || dir == filepath.Clean(os.TempDir()) {
		s.Fatalf("got TMPDIR %q, expected the parent or a sibling of %s", dir, startDir)
	}
	return dir
}

func TestResultReportsDroppedOutput(t *testing.T) {
	runOnSandboxes(t, []target{e2bCloud}, func(s *session) {
		job := s.newSandboxCommand("run", "--background", "echo oldest; head -c 100000000 /dev/zero; echo newest; : >done; exit 5").assertExitCode(0).getLine()
		s.waitUntil("the job to exit", func() bool {
			_, err := os.Stat(s.getRemotePath("done"))
			return err == nil
		})
		for _, p := range []*process{s.newSandboxCommand("result", job, "--wait"), s.newSandboxCommand("result", job)} {
			stdout := p.assertExitCode(5).stdout.String()
			p.assertStderrContains("dropped", fmt.Sprintf(" %d bytes", 100_000_014-len(stdout)))
			if !strings.HasSuffix(stdout, "newest\n") || strings.HasPrefix(stdout, "oldest") {
				p.failTest("expected only the newest output")
			}
		}
	})
}

func TestBackgroundIDGoesToStderrIfStdoutIsClosed(t *testing.T) {
	runOnSandboxes(t, []target{forkdAgent}, func(s *session) {
		reader, writer := s.newPipe()
		reader.Close()
		p := s.newSandboxCommand("run", "--background", "echo ran")
		p.cmd.Stdout = writer
		p.assertExitCode(3).assertStderrContains("[sbx] command ", " was started")
		s.newSandboxCommand("result", "--wait", strings.Fields(p.stderr.String())[2]).assertExitCode(0).assertStdout("ran\n")
	})
}

func (s *session) resetConnections() {
	s.fake.ResetConnections()
	if fake, ok := s.fake.(*codesandboxtest.Server); ok {
		fake.DropConnections()
	}
}

func TestRunAndResultResumeAfterConnectionReset(t *testing.T) {
	runOnSandboxes(t, targets, func(s *session) {
		wait, release := s.newBarrier()
		script := "echo a; " + wait + "; echo b; exit 4"
		job := s.newSandboxCommand("run", "--background", script).assertExitCode(0).getLine()
		running := s.newSandboxCommand("run", script).start().waitForStdout("a\n")
		waiting := s.newSandboxCommand("result", "--wait", job).start().waitForStdout("a\n")
		s.resetConnections()
		release()
		running.assertExitCode(4).assertStdout("a\nb\n")
		waiting.assertExitCode(4).assertStdout("a\nb\n")
	})
}

func TestDownloadResumesAfterConnectionReset(t *testing.T) {
	runOnSandboxes(t, targets, func(s *session) {
		content := generateRandomData(24 << 20) // more than the sockets buffer
		s.writeFile("big", content)
		s.newSandboxCommand("run", "--", "cp", s.getLocalPath("big"), "big").assertExitCode(0)
		p := s.newSandboxCommand("download", "big", "/dev/stdout")
		stdout := p.readOneByte()
		s.resetConnections()
		rest, err := io.ReadAll(stdout)
		if p.assertExitCode(0); err != nil || string(rest) != content[1:] {
			s.Errorf("got %d bytes, %v, expected the %d of the file", len(rest)+1, err, len(content))
		}
	})
}
