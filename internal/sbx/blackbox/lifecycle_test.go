//go:build unix

package blackbox

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb/internal/fake/daytonatest"
	"github.com/rfb/rfb/internal/fake/e2btest"
)

func (s *session) listSandboxes() (rows []document) {
	s.Helper()
	s.newCommand("ps", "--json").assertExitCode(0).decode(&rows)
	return rows
}

func TestLifecyclePreservesFilesAndEnv(t *testing.T) {
	runOnTargets(t, allTargets, func(s *session) {
		s.newCommand("ps", "--json").assertExitCode(0).assertStdout("[]\n")
		const value = "it's \"$(x)\"\n-é"
		created := s.newCommand("create", "--json", "--env", "A="+value, "B=old", "--env", "EMPTY=").assertExitCode(0)
		doc := created.decodeDocument()
		created.assertStdout(fmt.Sprintf("{\n  \"sandboxId\": %q,\n  \"platform\": %q,\n  \"sourceDescription\": %q\n}\n", doc.SandboxID, s.platform, doc.SourceDescription))
		s = s.withSandboxID(doc.SandboxID)
		s.newCommand("ps").assertExitCode(0).assertStdoutContains("SANDBOX ID                          STATE", "\n"+s.id+" ")
		s.newSandboxCommand("run", "--env", "B=new", `printf %s "$A,$B,${EMPTY-unset}" | tee kept`).assertExitCode(0).assertStdout(value + ",new,")

		running := s.listSandboxes()
		s.newSandboxCommand("stop").assertExitCode(0).assertStdout("stopped: " + s.id + "\n")
		s.newSandboxCommand("stop", "--json").assertExitCode(0).assertStdout(fmt.Sprintf("{\n  \"stopped\": true,\n  \"sandboxId\": %q\n}\n", s.id))
		if stopped := s.listSandboxes(); len(stopped) != 1 || stopped[0].SandboxID != s.id || stopped[0].State == running[0].State {
			s.Fatalf("ps went from %+v to %+v", running, stopped)
		}
		job := s.newSandboxCommand("run", "--background", `cat kept; echo "$B"`).assertExitCode(0).getLine()
		s.newSandboxCommand("result", "--wait", job).assertExitCode(0).assertStdout(value + ",new,old\n")

		s.newSandboxCommand("destroy", "--json").assertExitCode(0).assertStdout(fmt.Sprintf("{\n  \"destroyed\": true,\n  \"sandboxId\": %q\n}\n", s.id))
		s.assertSandboxCount(0)
		s.newSandboxCommand("destroy", "--yes").assertExitCode(0).assertStdout("").assertStderrContains("no such sandbox existed: " + s.id)
		s.newSandboxCommand("run", "true", "--json").assertExitCode(3).assertJSONError("PLATFORM_ERROR", s.id)
		s.newSandboxCommand("stop").assertExitCode(3).assertStderrContains(s.id)
	})
}

func TestDestroyRequiresConfirmation(t *testing.T) {
	runOnSandboxes(t, []target{forkdAgent}, func(s *session) {
		question := "Destroy sandbox " + s.id + " on forkd? [y/N] "
		for _, answer := range []string{"", "\n", "no\n", "yes please\n"} {
			s.newSandboxCommand("destroy").withInput(strings.NewReader(answer)).assertExitCode(2).assertStdout(question).assertStderrContains("aborted")
		}
		idleStdin, open, err := os.Pipe()
		s.assertNoError(err)
		defer idleStdin.Close()
		defer open.Close()
		s.newSandboxCommand("destroy").withInput(idleStdin).start().waitForStdout(question).sendSignal(os.Interrupt).assertExitCode(2).assertStderrContains("aborted")
		s.assertSandboxCount(1)
		s.newSandboxCommand("destroy").withInput(strings.NewReader("YES\r\n")).assertExitCode(0).assertStdout(question + "destroyed: " + s.id + "\n")
		s.assertSandboxCount(0)
	})
}

func TestPreviewPrintsURL(t *testing.T) {
	runOnSandboxes(t, append([]target{forkdAgent}, clouds...), func(s *session) {
		url := s.newSandboxCommand("preview", "--port", "3000").assertExitCode(0).assertStdoutContains("http", "3000").getLine()
		doc := s.newSandboxCommand("preview", "--port=3000", "--json").assertExitCode(0).assertStdoutContains("{\n  \"url\": \"http", "\",\n  \"port\": 3000\n}\n").decodeDocument()
		if strings.ContainsAny(url+doc.URL, " \n") {
			s.Errorf("the URLs are %q and %q", url, doc.URL)
		}
	})
}

func TestRunDoesNotChangeExpiry(t *testing.T) {
	runOnTargets(t, clouds, func(s *session) {
		before := time.Now()
		s = s.createSandbox("--ttl", "30")
		expiry := s.getCloudFake().GetExpiry(s.id)
		if expiry.Before(before.Add(30*time.Minute-time.Second)) || expiry.After(time.Now().Add(30*time.Minute+time.Second)) {
			s.Fatalf("created at %v, it expires at %v", before, expiry)
		}
		s.newSandboxCommand("run", "true").assertExitCode(0)
		if now := s.getCloudFake().GetExpiry(s.id); !now.Equal(expiry) {
			s.Fatalf("the expiry moved from %v to %v", expiry, now)
		}
	})
}

func TestInvalidInputSendsNoRequest(t *testing.T) {
	runOnTargets(t, targets, func(s *session) {
		s.writeFile("file", "x")
		for line, expected := range map[string]string{
			"create --image a --template b":   "Options --template and --image are mutually exclusive",
			"create --ttl 0":                  "Invalid --ttl value: 0 (must be a positive integer of minutes)",
			"create --env A=1 hunter2":        "Invalid --env entry number 2 (expected KEY=VALUE)",
			"create --env hunter2+/==":        "Invalid --env entry number 1",
			"create --env A=hunter2\xff":      "--env A is not UTF-8",
			"create --dockerfile none":        "Dockerfile not found: none",
			"run -s x true --env A-B=hunter2": "Invalid environment variable name: A-B",
			"run -s x true --timeout soon":    "Invalid --timeout value: soon",
			"preview -s x --port 65536":       "Invalid --port value: 65536",
			"upload -s x none there":          "none: no such file or directory",
			"run -s x cat -i --background":    "mutually exclusive",
			"run -s x python3 -V":             `"python3 -V"`,
			"run -s x pytest -h":              `"pytest -h"`,
			"download -s x there file/below":  "not a directory",
		} {
			p := s.newCommand(append(strings.Fields(line), "--json")...).assertExitCode(2)
			if doc := p.assertJSONError("CLI_USAGE", expected); strings.Contains(doc.Error.Message, "hunter2") {
				p.failTest("the message contains a secret")
			}
		}
		if n := s.countRequests(); n != 0 {
			s.Errorf("%d requests were sent", n)
		}
	})
}

func TestPlatformErrorsExitWithCode3(t *testing.T) {
	runOnTargets(t, targets, func(s *session) {
		s.newCommand("create", "--template", "no-such-one", "--json").assertExitCode(3).assertJSONError("PLATFORM_ERROR", "no-such-one")
		s.assertSandboxCount(0)
		for i, pair := range s.env {
			if name, _, _ := strings.Cut(pair, "="); strings.HasSuffix(name, "_API_KEY") || name == "FORKD_TOKEN" {
				s.env[i] += "0"
			}
		}
		s.newCommand("ps", "--json").assertExitCode(3).assertJSONError("PLATFORM_ERROR")
	})
}

func TestCreateWithClosedStdoutReportsIDOnStderr(t *testing.T) {
	runOnTargets(t, allTargets, func(s *session) {
		closed, stdout, err := os.Pipe()
		s.assertNoError(err)
		defer stdout.Close()
		closed.Close()
		p := s.newCommand("create")
		p.cmd.Stdout = stdout
		p.assertExitCode(3)
		p.assertStderrContains("was created", s.listSandboxes()[0].SandboxID)
	})
}

func TestStopAndDestroyTakeSeveralSandboxes(t *testing.T) {
	runOnTargets(t, append([]target{forkdAgent, localTarget}, clouds...), func(s *session) {
		first, second := s.createSandbox().id, s.createSandbox().id
		s.newCommand("stop", "-s", "missing", "-s", first).assertExitCode(3).assertStdout("stopped: " + first + "\n").assertStderrContains("missing")
		var documents []document
		s.newCommand("destroy", "--json", "-s", first, "-s", "missing", "-s", second).assertExitCode(0).decode(&documents)
		expected := []document{{SandboxID: first}, {SandboxID: "missing", NotFound: true}, {SandboxID: second}}
		if !reflect.DeepEqual(documents, expected) {
			s.Errorf("got %+v, expected %+v", documents, expected)
		}
		s.assertSandboxCount(0)
	})
}

func TestDaytonaStopKeepsDisk(t *testing.T) {
	runOnSandboxes(t, []target{daytonaCloud}, func(s *session) {
		s.newSandboxCommand("run", "echo kept >file").assertExitCode(0)
		s.newSandboxCommand("stop").assertExitCode(0)
		s.fake.(*daytonatest.Server).SimulateIdle(time.Hour)
		s.newSandboxCommand("run", "cat file").assertExitCode(0).assertStdout("kept\n")
	})
}

func TestOlderStateIsUsedOnlyWithRestore(t *testing.T) {
	runOnSandboxes(t, []target{forkdAgent, daytonaCloud, e2bCloud}, func(s *session) {
		s.newSandboxCommand("stop").assertExitCode(0)
		s.newSandboxCommand("run", "--restore", "touch newer").assertExitCode(0).assertStderrOmits("restored")
		switch fake := s.fake.(type) {
		case *forkdFake:
			s.assertNoError(fake.Restart())
		case *daytonatest.Server:
			fake.SetRecoverableError(s.id, "timeout while starting the sandbox")
		case *e2btest.Server: // an expired sandbox has no state to restore
			fake.AdvanceClock(time.Hour)
			s.newSandboxCommand("run", "echo ran").assertExitCode(3).assertStdout("")
			return
		}
		s.newSandboxCommand("run", "echo ran").assertExitCode(3).assertStdout("").assertStderrContains("--restore")
		s.newSandboxCommand("run", "--restore", "test ! -e newer").assertExitCode(0).assertStderrContains("restored from an older state")
	})
}
