//go:build unix

package blackbox

import (
	"bytes"
	"crypto/rand"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const unreadWarning = "piped input went unread"

func (p *process) assertStderrOmits(text string) *process {
	p.user.Helper()
	if strings.Contains(p.stderr.String(), text) {
		p.failTest("expected stderr without %q", text)
	}
	return p
}

func (u *user) newPipe() (reader, writer *os.File) {
	reader, writer, err := os.Pipe()
	u.assertNoError(err)
	u.Cleanup(func() {
		reader.Close()
		writer.Close()
	})
	return reader, writer
}

func TestInteractiveRunDeliversStdin(t *testing.T) { runOnSandboxes(t, allTargets, checkStdinDelivery) }

func checkStdinDelivery(s *session) {
	for _, input := range []string{"", strings.Repeat(allBytes, 1200)} {
		s.newSandboxCommand("run", "-i", "cat").withInput(strings.NewReader(input)).assertExitCode(0).assertStdout(input).assertStderrOmits(unreadWarning)
	}
}

func TestRunReportsUnreadInputWithoutConsumingIt(t *testing.T) {
	runOnSandboxes(t, []target{forkdAgent}, func(s *session) {
		reader, writer := s.newPipe()
		s.newSandboxCommand("run", "true").withInput(reader).assertExitCode(0).assertStderrOmits(unreadWarning)
		writer.WriteString("patch")
		s.newSandboxCommand("run", "true", "--json").withInput(reader).assertExitCode(0).assertStderrContains(unreadWarning)
		s.newSandboxCommand("run", "true", "--background").withInput(reader).assertExitCode(0).assertStderrContains(unreadWarning)
		writer.Close()
		if got, err := io.ReadAll(reader); string(got) != "patch" {
			s.Errorf("got remaining input %q, %v, expected all of it", got, err)
		}
		s.newSandboxCommand("run", "true").withInput(reader).assertExitCode(0).assertStderrOmits(unreadWarning)
		s.writeFile("input", "patch")
		s.newSandboxCommand("run", "true").wrapInShell(`exec "$@" <input`).assertExitCode(0).assertStderrContains(unreadWarning + "; add -i to send it to the command\nexit code: 0\n")
	})
}

func TestWordsAfterDoubleDashRunAsArgv(t *testing.T) { runOnSandboxes(t, allTargets, checkArgv) }

func checkArgv(s *session) {
	s.newSandboxCommand("run", "--", "printf", "[%s]", "-V", "--json", "a b", "", "$HOME;*").assertExitCode(0).assertStdout("[-V][--json][a b][][$HOME;*]")
	job := s.newSandboxCommand("run", "--background", "--", "ls", "-d", ".").assertExitCode(0).getLine()
	s.newSandboxCommand("result", "--wait", job).assertExitCode(0).assertStdout(".\n")
}

func TestEnvByNameKeepsValueOutOfArgumentLists(t *testing.T) {
	runOnTargets(t, targets, func(s *session) {
		stored, passed := rand.Text(), rand.Text()
		s.env = append(s.env, "STORED="+stored, "PASSED="+passed)
		s = s.createSandbox("--env", "STORED")
		wait, release := s.newBarrier()
		p := s.newSandboxCommand("run", "--env", "PASSED", `echo "$STORED $PASSED"; `+wait).start().waitForStdout(stored + " " + passed + "\n")
		paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
		for _, path := range paths {
			if args, _ := os.ReadFile(path); bytes.Contains(args, []byte(stored)) || bytes.Contains(args, []byte(passed)) {
				s.Errorf("an argument list contains a value: %.200q", args)
			}
		}
		release()
		p.assertExitCode(0)
	})
}
