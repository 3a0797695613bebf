//go:build unix

package blackbox

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/rfb/rfb"
)

func (s *session) connectSDK() *rfb.Sandbox {
	client, _ := s.newSDKClient()
	sb, err := client.Connect(s.Context(), s.id, rfb.TransportAuto)
	s.assertNoError(err)
	return sb
}

func (s *session) getCapabilities() rfb.Capabilities {
	capabilities, err := s.connectSDK().GetCapabilities(s.Context())
	s.assertNoError(err)
	return capabilities
}

func TestRunStreamsInputAndAllocatesTerminal(t *testing.T) {
	runOnSandboxes(t, allTargets, func(s *session) {
		s.newSandboxCommand("shell").withInput(strings.NewReader("test -t 0 || echo piped\nexit 7\n")).assertExitCode(7).assertStdout("piped\n")
		capabilities := s.getCapabilities()
		if capabilities.LiveStdin {
			reader, writer := s.newPipe()
			p := s.newSandboxCommand("run", "-i", "read a; echo got $a; read b; echo got $b").withInput(reader).start()
			writer.WriteString("first\n")
			p.waitForStdout("got first\n")
			writer.WriteString("second\n")
			p.assertExitCode(0).assertStdout("got first\ngot second\n") // although the input is still open
		}
		p := s.newSandboxCommand("run", "-t", "--json", `stty size >&2; echo "[$(cat)]"`).withInput(strings.NewReader("typed\n"))
		if !capabilities.Terminal {
			p.assertExitCode(3).assertJSONError("PLATFORM_ERROR", "does not support terminals")
			return
		}
		p.assertContains(p.assertExitCode(0).decodeDocument().Stdout, []string{"24 80\r\n", "[typed]\r\n"})
	})
}

func TestJobsListsAndKillStopsBackgroundCommands(t *testing.T) {
	runOnSandboxes(t, allTargets, func(s *session) {
		s.newSandboxCommand("jobs", "--json").assertExitCode(0).assertStdout("[]\n")
		failed := s.newSandboxCommand("run", "--background", "exit 5").assertExitCode(0).getLine()
		s.newSandboxCommand("result", "--wait", failed).assertExitCode(5)
		running := s.newSandboxCommand("run", "--background", "sleep 600").assertExitCode(0).getLine()
		var rows []document
		p := s.newSandboxCommand("jobs", "--json").assertExitCode(0)
		if p.decode(&rows); len(rows) != 2 || rows[0].CommandID != failed || *rows[0].ExitCode != 5 || rows[1].CommandID != running || rows[1].Status != "running" {
			p.failTest("expected %s with exit code 5, then %s running", failed, running)
		}
		s.newSandboxCommand("kill", running).assertExitCode(0).assertStdout("killed: " + running + "\n")
		s.newSandboxCommand("kill", failed, "--json").assertExitCode(0).assertStdoutContains(`"killed": true`)
		s.newSandboxCommand("kill", "aaaaaaaaaaaaaaaa", "--json").assertExitCode(3).assertJSONError("PLATFORM_ERROR", "aaaaaaaaaaaaaaaa")
		p = s.newSandboxCommand("jobs").assertExitCode(0)
		if got := strings.Join(strings.Fields(p.stdout.String()), " "); !strings.Contains(got, failed+" failed 5 "+running+" failed") {
			p.failTest("expected both commands to have failed")
		}
	})
}

// echoServer replies only after EOF, so it needs a half-close.
const echoServer = `
import socketserver
class Handler(socketserver.StreamRequestHandler):
    def handle(self): self.wfile.write(self.rfile.read())
server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
print(server.server_address[1], flush=True)
server.serve_forever()`

func exchangeData(address, request string) (string, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, request); err != nil {
		return "", err
	}
	conn.(*net.TCPConn).CloseWrite()
	response, err := io.ReadAll(conn)
	return string(response), err
}

func TestForwardRelaysConnections(t *testing.T) {
	runOnSandboxes(t, allTargets, func(s *session) {
		if s.getCapabilities().DialPort {
			checkForwarding(s)
		} else {
			s.newSandboxCommand("forward", "0:3000", "--json").assertExitCode(3).assertJSONError("PLATFORM_ERROR", "does not support port forwarding")
		}
	})
}

func checkForwarding(s *session) {
	s.requirePrograms("python3")
	job := s.newSandboxCommand("run", "--background", "--", "python3", "-c", echoServer).assertExitCode(0).getLine()
	var port string
	s.waitUntil("the server's port", func() bool {
		port = s.newSandboxCommand("result", job).assertExitCode(0).getLine()
		return port != ""
	})
	p := s.newSandboxCommand("forward", "0:"+port, "--json")
	var doc struct{ LocalAddress string }
	p.start().waitForStdout("}\n").assertStdoutContains(`"localAddress": "127.0.0.1:`, `"remotePort": `+port).decode(&doc)
	var clients sync.WaitGroup
	for _, size := range []int{0, 1, 1000, 1 << 20} {
		clients.Go(func() {
			request := generateRandomData(size)
			if got, err := exchangeData(doc.LocalAddress, request); err != nil || got != request {
				s.Errorf("got %d bytes, %v, expected the %d that were sent", len(got), err, size)
			}
		})
	}
	clients.Wait()
	_, localPort, _ := strings.Cut(doc.LocalAddress, ":")
	s.newSandboxCommand("forward", localPort+":"+port).assertExitCode(2).assertStderrContains("already in use", "0:"+port)
	p.sendSignal(os.Interrupt).assertExitCode(130).decode(&doc)
	s.newSandboxCommand("kill", job).assertExitCode(0)
}

func TestForwardSurvivesClosedPortAndEndsWithSandbox(t *testing.T) {
	runOnSandboxes(t, []target{localTarget}, func(s *session) {
		p := s.newSandboxCommand("forward", "0:3000").start().waitForStdout("\n")
		conn, err := net.Dial("tcp", p.getLine())
		if err == nil {
			defer conn.Close()
			_, err = io.ReadAll(conn)
		}
		if !errors.Is(err, syscall.ECONNRESET) {
			s.Errorf("got %v from a closed port, expected a reset", err)
		}
		s.newSandboxCommand("destroy", "--yes").assertExitCode(0)
		exchangeData(p.getLine(), "")
		p.assertExitCode(3).assertStderrContains("warning: cannot connect to port 3000", "[sbx] cannot connect to port 3000")
	})
}

func TestForkCreatesIndependentSandboxes(t *testing.T) {
	runOnTargets(t, allTargets, func(s *session) {
		s = s.createSandbox("--env", "A=inherited")
		s.newSandboxCommand("run", "echo parent >file").assertExitCode(0)
		p := s.newSandboxCommand("fork", "-n", "2", "--json")
		if !s.getCapabilities().Fork {
			p.assertExitCode(3).assertJSONError("PLATFORM_ERROR", "cannot fork")
			return
		}
		var forks []document
		p.assertExitCode(0).decode(&forks)
		s.assertSandboxCount(3)
		first, second := s.withSandboxID(forks[0].SandboxID), s.withSandboxID(forks[1].SandboxID)
		first.newSandboxCommand("run", "echo first >>file; cat file; echo $A").assertExitCode(0).assertStdout("parent\nfirst\ninherited\n")
		s.newSandboxCommand("destroy", "--yes", "-s", first.id).assertExitCode(0)
		second.newSandboxCommand("stop").assertExitCode(0)
		second.newSandboxCommand("run", "cat file").assertExitCode(0).assertStdout("parent\n")

		reader, writer := s.newPipe()
		reader.Close()
		p = second.newSandboxCommand("fork")
		p.cmd.Stdout = writer
		p.assertExitCode(3).assertStderrContains("they were deleted")
		s.assertSandboxCount(1)
	})
}

func TestTransfersOmitExcludedFiles(t *testing.T) {
	runOnSandboxes(t, allTargets, func(s *session) {
		s.runHostScript("mkdir -p src/build && cd src && echo build/ >.gitignore && touch a.c a.log keep.log build/out")
		const listFiles = "find . -type f | LC_ALL=C sort | xargs"
		s.newSandboxCommand("upload", "src", "some", "--gitignore", "--exclude", "*.log", "--exclude", "!keep.log").assertExitCode(0)
		s.newSandboxCommand("run", "--cwd", "some", listFiles).assertExitCode(0).assertStdout("./.gitignore ./a.c ./keep.log\n")
		s.newSandboxCommand("upload", "src", "all").assertExitCode(0)
		s.newSandboxCommand("download", "all", "back", "--gitignore", "--exclude", "a.*").assertExitCode(0)
		s.runHostScript(`cd back; got=$(` + listFiles + `); echo $got; test "$got" = "./.gitignore ./keep.log"`)
		s.newSandboxCommand("download", "all/a.c", "file", "--exclude", "a.c").assertExitCode(3).assertStderrContains("ot a directory")
	})
}

func TestInteractiveCommandsRejectInvalidInput(t *testing.T) {
	runOnSandboxes(t, []target{forkdAgent}, func(s *session) {
		s.writeFile("file", "")
		for line, expected := range map[string]string{
			"run -t --background true":    "--tty and --background are mutually exclusive",
			"forward 0":                   "Invalid ports: 0",
			"forward 65536:80":            "Invalid ports",
			"forward 0.0.0.0:80:80":       "Invalid ports",
			"fork -n 0":                   "Invalid --count value: 0",
			"fork -n 1001":                "expected 1 to 1000",
			"upload file x --gitignore":   "file is not one",
			"download x file --gitignore": "file is not one",
			"upload . x --exclude [":      `"[" is not a valid pattern`,
			"diff file":                   "not a directory",
			"apply missing":               "no such file",
		} {
			words := strings.Fields(line + " --json")
			s.newSandboxCommand(words[0], words[1:]...).assertExitCode(2).assertJSONError("CLI_USAGE", expected)
		}
	})
}

func TestCompletionOffersCommandsFlagsAndPlatforms(t *testing.T) {
	u := newUser(t)
	u.newCommand("completion", "csh").assertExitCode(2).assertStderrContains("bash, zsh, fish")
	u.requirePrograms("bash")
	script := u.newCommand("completion", "bash").assertExitCode(0).stdout.String()
	for line, expected := range map[string]string{
		"for": "forward fork", "--envfile list up": "", "--envfile f upload --ex": "--exclude", "ps -p lo": "local", "help sh": "shell", "completion z": "zsh",
	} {
		call := fmt.Sprintf(`COMP_WORDS=(sbx %s) COMP_CWORD=%d; _sbx; printf %%s "${COMPREPLY[*]}"`, line, len(strings.Fields(line)))
		if got, err := exec.Command("bash", "-c", script+call).CombinedOutput(); err != nil || string(got) != expected {
			t.Errorf("%s: got %q, %v, expected %q", line, got, err, expected)
		}
	}
}
