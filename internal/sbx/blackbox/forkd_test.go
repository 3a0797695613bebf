//go:build unix

package blackbox

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

func (s *session) getForkdFake() *forkdFake { return s.fake.(*forkdFake) }

func newForkdSession(t *testing.T, options rfbtest.Options) *session {
	t.Parallel()
	return newForkdTarget("", options).newSession(t)
}

func TestForkdRunAndTransferOnEveryGuest(t *testing.T) {
	runOnTargets(t, []target{
		newForkdTarget("zbrt", rfbtest.Options{Guest: rfbtest.ZBRTGuest}),
		newForkdTarget("old-zbrt", rfbtest.Options{Guest: rfbtest.OldZBRTGuest}),
		newForkdTarget("old-agent", rfbtest.Options{Guest: rfbtest.OldRFBAgent}),
		newForkdTarget("remote-agent", rfbtest.Options{Remote: true}),
	}, checkGuest)
}

func checkGuest(s *session) {
	s = s.createSandbox("--env", "A=stored")
	s.writeTree("tree")
	s.writeFile("tree/large", generateRandomData(300_000))
	s.newSandboxCommand("upload", "tree", "there").assertExitCode(0)
	s.newSandboxCommand("run", "--cwd", "there", "cat large; echo $A >&2; exit 5").assertExitCode(5).assertStdout(generateRandomData(300_000)).assertStderrContains("stored\n")
	s.newSandboxCommand("result", "--wait", s.newSandboxCommand("run", "--background", "echo $A").assertExitCode(0).getLine()).assertExitCode(0).assertStdout("stored\n")
	s.newSandboxCommand("download", "there", "back").assertExitCode(0)
	s.assertTree(s.getLocalPath("back"), s.describeTree(s.getLocalPath("tree")))

	// The guests' own file actions stay inside the workspace.
	s.newSandboxCommand("upload", "tree/large", s.getLocalPath("outside")).assertExitCode(0)
	s.newSandboxCommand("download", s.getLocalPath("outside"), "again").assertExitCode(0)
	s.assertFileContent(s.getLocalPath("again"), generateRandomData(300_000))
}

func TestForkdMinimalImageRunsAndTransfers(t *testing.T) {
	runOnSandboxes(t, []target{
		newForkdTarget("agent", rfbtest.Options{BareImage: true}),
		newForkdTarget("zbrt", rfbtest.Options{BareImage: true, Guest: rfbtest.ZBRTGuest}),
	}, checkMinimalImage)
}

func checkMinimalImage(s *session) {
	s.writeFile("tree/deep/file", generateRandomData(120_000))
	s.newSandboxCommand("upload", "tree", "there").assertExitCode(0)
	s.newSandboxCommand("download", "there", "back").assertExitCode(0)
	s.assertTree(s.getLocalPath("back"), s.describeTree(s.getLocalPath("tree")))
	s.assertNoError(os.WriteFile(s.getLocalPath("script"), []byte("#!/bin/cat\n"), 0o755))
	s.newSandboxCommand("upload", "script", "script").assertExitCode(0)
	s.newSandboxCommand("run", "./script").assertExitCode(0).assertStdout("#!/bin/cat\n") // the minimal sh cannot run a file

	s.newSandboxCommand("run", "--cwd", "there", "echo hi >made; echo bye; exit 42").assertExitCode(42).assertStdout("bye\n")
	s.newSandboxCommand("download", "there/made", "made").assertExitCode(0)
	s.assertFileContent(s.getLocalPath("made"), "hi\n")
	s.newSandboxCommand("run", "--timeout", "1", "sleep 600").assertExitCode(3).assertStderrContains("timed out")
	s.newSandboxCommand("run", "echo a; sleep 600").start().waitForStdout("a\n").sendSignal(os.Interrupt).assertExitCode(130).assertStderrContains("killed")
	s.newSandboxCommand("run", "--background", "true").assertExitCode(3).assertStderrContains("the image")
}

func TestForkdMinimalImageStoresEnvOrFails(t *testing.T) {
	s := newForkdSession(t, rfbtest.Options{BareImage: true})
	s = s.createSandbox("--env", "A=stored")
	s.newSandboxCommand("run", "echo $A").assertExitCode(0).assertStdout("stored\n")
	s.newSandboxCommand("download", ".", "back").assertExitCode(0)
	s.assertTree(s.getLocalPath("back"), map[string]string{"": "directory"})

	s = newForkdTarget("", rfbtest.Options{BareImage: true, Guest: rfbtest.ZBRTGuest}).newSession(t)
	s.newCommand("create", "--env", "A=1").assertExitCode(3).assertStderrContains("storing Env", "deleted again")
	s.assertSandboxCount(0)
}

func TestForkdRemoteMinimalImageSupportsOnlyRun(t *testing.T) {
	s := newForkdSession(t, rfbtest.Options{BareImage: true, Remote: true}).createSandbox()
	s.newSandboxCommand("run", "echo bye; exit 42").assertExitCode(42).assertStdout("bye\n")
	s.newSandboxCommand("download", "a", "b").assertExitCode(3).assertStderrContains("POSIX utilities")
	s.newSandboxCommand("preview", "--port", "80").assertExitCode(3).assertStderrContains("forwards no ports")
}

func TestForkdRunFailsIfEnvFileIsDeleted(t *testing.T) {
	s := newForkdSession(t, rfbtest.Options{}).createSandbox("--env", "A=1")
	s.newSandboxCommand("run", `ls -A; cat "$TMPDIR/.`+s.id+`.json"; rm "$TMPDIR/.`+s.id+`.json"`).assertExitCode(0).assertStdout(`{"A":"1"}`)
	s.newSandboxCommand("run", "echo ran").assertExitCode(3).assertStdout("").assertStderrContains("."+s.id+".json", "removed")
}

func TestForkdCreateRejectsUnsupportedFlags(t *testing.T) {
	s := newForkdSession(t, rfbtest.Options{Snapshots: []string{"go", "py"}})
	s.newCommand("create", "--ttl", "15").assertExitCode(2).assertStderrContains("no TTL")
	s.newCommand("create", "--image", "python").assertExitCode(2).assertStderrContains("forkd from-image")
	s.newCommand("create").assertExitCode(2).assertStderrContains("--template: go, py")
	s.assertSandboxCount(0)
	s.newCommand("create", "--template", "py").assertExitCode(0).assertStderrContains("platform: forkd\nsource:   snapshot: py\n")

	s = newForkdTarget("", rfbtest.Options{Controller: rfbtest.ReleasedController}).newSession(t)
	s.newCommand("create").assertExitCode(2).assertStderrContains("--template")
	s.createSandbox("--template", "base").newSandboxCommand("run", "true").assertExitCode(0)
}

func TestForkdSandboxesOnOneHostStaySeparate(t *testing.T) {
	s := newForkdSession(t, rfbtest.Options{SharedTap: true})
	first := s.createSandbox()
	first.newSandboxCommand("stop").assertExitCode(0)
	second, third := s.createSandbox(), s.createSandbox() // the saved state is not a second snapshot, and keeps its claim on the tap
	for _, one := range []*session{first, second, third} {
		one.newSandboxCommand("run", "echo "+one.id+" >>name; cat name").assertExitCode(0).assertStdout(one.id + "\n")
	}
}

func TestForkdWithoutNamespacesReportsNetworkConflicts(t *testing.T) {
	s := newForkdSession(t, rfbtest.Options{SharedTap: true, Fault: func(r rfbtest.Request) (fault rfbtest.Fault) {
		if bytes.Contains(r.Body, []byte(`"per_child_netns":true`)) {
			fault.Error = "socket never appeared within 5s"
		}
		return fault
	}})
	first := s.createSandbox()
	s.newCommand("create").assertExitCode(3).assertStderrContains("netns-setup.sh")
	first.newSandboxCommand("stop").assertExitCode(0)
	second := s.withSandboxID(s.newCommand("create").assertExitCode(0).assertStderrContains("warning", first.id).getLine())
	first.newSandboxCommand("run", "true").assertExitCode(3).assertStderrContains("stop or destroy " + second.id)
	second.newSandboxCommand("stop").assertExitCode(0)
	first.newSandboxCommand("run", "true").assertExitCode(0)
}

func TestForkdStopFailsIfResumeIsImpossible(t *testing.T) {
	var listing atomic.Pointer[string]
	s := newForkdSession(t, rfbtest.Options{Fault: func(r rfbtest.Request) (fault rfbtest.Fault) {
		if list := listing.Load(); list != nil && r.Op == "GET /v1/sandboxes" {
			fault = rfbtest.Fault{Status: 200, Reply: []byte(*list)}
		}
		return fault
	}}).createSandbox()
	live := s.fake.ListSandboxIDs()[0]
	s.withSandboxID(live).newSandboxCommand("stop").assertExitCode(2).assertStderrContains("use " + s.id)
	occupied, empty := fmt.Sprintf(`[{"id":%q,"netns":"forkd-child-1"},{"id":"sb-other","netns":null}]`, live), "[]"
	listing.Store(&occupied)
	s.newSandboxCommand("stop").assertExitCode(3).assertStderrContains("sb-other holds")
	listing.Store(&empty)
	s.newSandboxCommand("stop").assertExitCode(3).assertStderrContains("is gone")
	s.newCommand("ps").assertExitCode(0).assertStdoutContains("lost")
	s.assertSandboxCount(1)
}

func TestForkdAcceptsSDKSandboxID(t *testing.T) {
	s := newForkdSession(t, rfbtest.Options{})
	server := s.getForkdFake()
	client, err := rfb.NewClient(&rfb.Options{BaseURL: server.URL, Token: server.Token, AgentToken: server.AgentToken})
	s.assertNoError(err)
	defer client.Close()
	created, err := client.CreateSandbox(t.Context(), "base", nil)
	s.assertNoError(err)
	s.assertNoError(created.WriteFile(t.Context(), "note", []byte("hello"), nil))

	s = s.withSandboxID(created.ID())
	s.newSandboxCommand("run", "cat note").assertExitCode(0).assertStdout("hello")
	if p := s.newCommand("ps").assertExitCode(0); !regexp.MustCompile(` AGE\n` + s.id + ` +running +\d+[sm]\n$`).MatchString(p.stdout.String()) {
		p.failTest("expected one row with its age")
	}
	s.newSandboxCommand("stop").assertExitCode(2).assertStderrContains("could not be resumed")
	s.newSandboxCommand("destroy", "--yes").assertExitCode(0)
	s.assertSandboxCount(0)
}

// The fake, like forkd, kills the VM of a client that closes the connection.
func TestForkdInterruptPreservesVM(t *testing.T) {
	var holding atomic.Bool
	arrived, release := make(chan struct{}), make(chan struct{})
	s := newForkdSession(t, rfbtest.Options{Fault: func(r rfbtest.Request) rfbtest.Fault {
		if strings.HasPrefix(r.Op, "POST /v1/workspaces") && holding.Swap(false) {
			arrived <- struct{}{}
			select {
			case <-release:
			case <-t.Context().Done():
			}
		}
		return rfbtest.Fault{}
	}})
	interrupt := func(p *process) {
		holding.Store(true)
		p.start()
		<-arrived
		p.sendSignal(os.Interrupt)
		s.waitUntil("the waiting notice", func() bool { return strings.Contains(p.stderr.String(), "waiting for forkd") })
		p.sendSignal(os.Interrupt)
		release <- struct{}{}
		p.assertExitCode(130)
	}
	interrupt(s.newCommand("create"))
	s.newCommand("ps", "--json").assertExitCode(0).assertStdout("[]\n")

	s = s.createSandbox()
	s.newSandboxCommand("run", "echo kept >file").assertExitCode(0)
	interrupt(s.newSandboxCommand("stop"))
	interrupt(s.newSandboxCommand("run", "echo ran >file"))
	s.newSandboxCommand("run", "cat file").assertExitCode(0).assertStdout("kept\n")
}

func TestForkdCreateWaitsForAgent(t *testing.T) {
	var pings atomic.Int32
	s := newForkdSession(t, rfbtest.Options{Remote: true, Fault: func(r rfbtest.Request) (fault rfbtest.Fault) {
		if strings.HasSuffix(r.Op, "/ping") && pings.Add(1) <= 3 {
			fault.Error = "ping: connect: Connection refused"
		}
		return fault
	}})
	s.createSandbox().newSandboxCommand("run", "true").assertExitCode(0)
}

func TestForkdCreateAdoptsSandboxAfterLostResponse(t *testing.T) {
	s := newForkdSession(t, rfbtest.Options{Fault: func(r rfbtest.Request) rfbtest.Fault {
		return rfbtest.Fault{Reset: r.Op == "POST /v1/workspaces"}
	}})
	s.createSandbox().newSandboxCommand("run", "true").assertExitCode(0)
	s.assertSandboxCount(1)
}
