//go:build unix

package blackbox

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/rfb/rfb/internal/shell"
)

var allBytes = func() string {
	data := make([]byte, 256)
	for i := range data {
		data[i] = byte(i)
	}
	return string(data)
}()

// newBarrier returns a command that waits until open is called. The fakes' commands see this machine's files.
func (u *user) newBarrier() (wait string, open func()) {
	return "until [ -e " + shell.Quote(u.getLocalPath("gate")) + " ]; do sleep 0.05; done", func() { u.writeFile("gate", "") }
}

// newLivenessPipe returns a command that makes its shell and later children hold a
// pipe, and a function that waits until all of them have exited.
func (u *user) newLivenessPipe() (hold string, waitForExit func()) {
	path := u.getLocalPath("lifeline")
	u.assertNoError(syscall.Mkfifo(path, 0o600))
	pipe, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	u.assertNoError(err)
	u.Cleanup(func() { syscall.Close(pipe) })
	return "exec 7>" + shell.Quote(path), func() {
		u.Helper()
		u.waitUntil("the command's processes to die", func() bool {
			n, err := syscall.Read(pipe, make([]byte, 1))
			return n == 0 && err == nil
		})
	}
}

func TestRunReturnsExitCodeAndExactOutput(t *testing.T) {
	runOnSandboxes(t, allTargets, checkExitCodesAndOutput)
}

func checkExitCodesAndOutput(s *session) {
	s.newSandboxCommand("run", "echo bye; printf oops >&2; exit 42").assertExitCode(42).assertStdout("bye\n").assertStderrContains("oops\nexit code: 42\n")
	s.newSandboxCommand("run", "set -e; false; echo no").assertExitCode(1).assertStdout("")
	s.newSandboxCommand("run", "--json", "echo '<é&>'; echo err >&2; exit 2").assertExitCode(2).assertStdout(`{
  "commandId": "sync",
  "stdout": "<é&>\n",
  "stderr": "err\n",
  "exitCode": 2,
  "status": "failed"
}
`)
	s.newSandboxCommand("run", "--", "-no-such-tool").assertExitCode(127).assertStderrContains("-no-such-tool")
	s.newSandboxCommand("run", "kill -9 $$").assertExitCode(255).assertStderrContains("exit code: -1")

	s.writeFile("bytes", strings.Repeat(allBytes, 1200))
	s.newSandboxCommand("upload", "bytes", "bytes").assertExitCode(0)
	s.newSandboxCommand("run", "cat bytes").assertExitCode(0).assertStdout(strings.Repeat(allBytes, 1200))
	if doc := s.newSandboxCommand("run", "--json", "yes 你好 | head -n 50000").assertExitCode(0).decodeDocument(); doc.Stdout != strings.Repeat("你好\n", 50000) || doc.Status != "finished" {
		s.Errorf("got %d bytes and the status %s", len(doc.Stdout), doc.Status)
	}
}

func TestRunPreservesShellMetacharacters(t *testing.T) {
	runOnSandboxes(t, allTargets, checkShellMetacharacters)
}

func checkShellMetacharacters(s *session) {
	s.newSandboxCommand("run", "cat; echo done").withInput(strings.NewReader("unseen")).assertExitCode(0).assertStdout("done\n")
	const text = "it's \"quoted\" $HOME `x` \\n\n"
	s.newSandboxCommand("run", "cat <<'EOF'\n"+text+"EOF\n# the end").assertExitCode(0).assertStdout(text)

	const dir = `-a 'b' $(c)`
	s.newSandboxCommand("run", "mkdir ./"+shell.Quote(dir)+"; cd /; export LEFT=over").assertExitCode(0)
	s.newSandboxCommand("run", "--cwd", dir, "--env", "V="+text, `printf %s "$V" & wait; echo "${PWD##*/}$LEFT"`).assertExitCode(0).assertStdout(text + dir + "\n")
	s.newSandboxCommand("run", "--cwd", "~", `[[ $PWD -ef $HOME ]] && echo "${V-unset}"`).assertExitCode(0).assertStdout("unset\n")
	s.newSandboxCommand("run", "--env", "PATH=/nowhere", "echo $PATH").assertExitCode(0).assertStdout("/nowhere\n")
	s.newSandboxCommand("run", "--cwd", "nowhere", "echo ran").assertExitCode(3).assertStdout("").assertStderrContains("nowhere")
}

func TestBackgroundJobResultIsRepeatable(t *testing.T) { runOnSandboxes(t, targets, checkBackground) }

func checkBackground(s *session) {
	wait, open := s.newBarrier()
	started := s.newSandboxCommand("run", "--background", "--json", "echo a; "+wait+"; echo b; echo c >&2; exit 4").assertExitCode(0)
	job := started.decodeDocument().CommandID
	const running = "{\n  \"commandId\": %q,\n  \"stdout\": %q,\n  \"stderr\": \"\",\n  \"exitCode\": null,\n  \"status\": \"running\"\n}\n"
	started.assertStdout(fmt.Sprintf(running, job, ""))

	s.newSandboxCommand("result", job, "--wait").start().waitForStdout("a\n").sendSignal(os.Interrupt).assertExitCode(130).assertStderrContains("left running")
	s.newSandboxCommand("result", job).assertExitCode(0).assertStdout("a\n").assertStderrContains("exit code: null\n")
	s.newSandboxCommand("result", job, "--json").assertExitCode(0).assertStdout(fmt.Sprintf(running, job, "a\n"))
	waiting := s.newSandboxCommand("result", job, "--wait").start().waitForStdout("a\n")
	open() // the last output and the exit come together
	waiting.assertExitCode(4).assertStdout("a\nb\n").assertStderrContains("c\nexit code: 4\n")
	s.newSandboxCommand("result", job).assertExitCode(4).assertStdout("a\nb\n")
	s.newSandboxCommand("result", "../"+job, "--json").assertExitCode(3).assertJSONError("PLATFORM_ERROR", "no command")

	limited := s.newSandboxCommand("run", "--background", "--timeout", "0.2", "sleep 600").assertExitCode(0)
	limited.assertStderrContains("poll with: sbx result -p " + s.platform + " -s " + s.id + " " + limited.getLine() + "\n")
	s.newSandboxCommand("result", limited.getLine(), "--wait").assertExitCode(3).assertStderrContains("timed out")
}

func TestDetachedChildSurvivesRun(t *testing.T) {
	runOnSandboxes(t, targets, checkDetachedChildSurvives)
}

func checkDetachedChildSurvives(s *session) {
	wait, open := s.newBarrier()
	s.newSandboxCommand("run", "nohup sh -c "+shell.Quote(wait+"; echo noise; : >"+shell.Quote(s.getLocalPath("alive")))+" &").assertExitCode(0)
	open()
	s.waitUntil("the child", func() bool {
		_, err := os.Stat(s.getLocalPath("alive"))
		return err == nil
	})
}

func TestTerminationKillsDescendants(t *testing.T) {
	runOnSandboxes(t, targets, checkTerminationKillsDescendants)
}

func checkTerminationKillsDescendants(s *session) {
	hold, waitForExit := s.newLivenessPipe()
	script := hold + "; (sleep 600; touch late) & echo partial; wait"

	s.newSandboxCommand("run", script).start().waitForStdout("partial\n").sendSignal(os.Interrupt).assertExitCode(130).assertStderrContains("Ctrl-C", "killed")
	waitForExit()

	timedOut := s.newSandboxCommand("run", script, "--timeout", "3", "--json").assertExitCode(3)
	if doc := timedOut.assertJSONError("PLATFORM_ERROR", "timed out"); doc.Stdout != "partial\n" || doc.Status != "timeout" || doc.ExitCode != nil {
		timedOut.failTest("expected the output so far and the status timeout")
	}
	waitForExit()

	piped := s.newSandboxCommand("run", hold+"; while echo y; do sleep 0.05; done")
	piped.readOneByte().Close()
	piped.assertExitCode(141)
	waitForExit()
}

func TestRunFailsIfSandboxStops(t *testing.T) {
	runOnSandboxes(t, targets, func(s *session) {
		script := "echo ran >>" + shell.Quote(s.getLocalPath("runs")) + "; echo partial; sleep 600"
		for _, end := range []*process{s.newSandboxCommand("stop"), s.newSandboxCommand("destroy", "--yes")} {
			running := s.newSandboxCommand("run", script).start().waitForStdout("partial\n")
			end.assertExitCode(0)
			running.assertExitCode(3).assertStdout("partial\n").assertStderrContains("stopped or destroyed")
		}
		s.assertFileContent(s.getLocalPath("runs"), "ran\nran\n")
	})
}

func TestSignalCancelsRunWithBlockedStdout(t *testing.T) {
	runOnSandboxes(t, []target{forkdRemote}, func(s *session) {
		hold, waitForExit := s.newLivenessPipe()
		p := s.newSandboxCommand("run", hold+"; head -c 1000000 /dev/zero; sleep 600")
		p.readOneByte()
		p.sendSignal(syscall.SIGTERM).assertExitCode(143).assertStderrContains("SIGTERM")
		waitForExit()
	})
}

// readOneByte starts p with a pipe for its stdout, and reads no more of it than that.
func (p *process) readOneByte() io.ReadCloser {
	p.cmd.Stdout = nil
	stdout, err := p.cmd.StdoutPipe()
	p.user.assertNoError(err)
	p.start()
	_, err = io.ReadFull(stdout, make([]byte, 1))
	p.user.assertNoError(err)
	return stdout
}

func TestJSONOutputIsBounded(t *testing.T) {
	runOnSandboxes(t, []target{e2bCloud}, func(s *session) {
		p := s.newSandboxCommand("run", "--json", "head -c 33554433 /dev/zero | tr '\\0' x; exit 7").assertExitCode(3)
		if doc := p.assertJSONError("PLATFORM_ERROR", "32 MiB"); len(doc.Stdout) != 32<<20 || doc.ExitCode == nil || *doc.ExitCode != 7 {
			p.failTest("expected the first 32 MiB and the exit code")
		}
	})
}
