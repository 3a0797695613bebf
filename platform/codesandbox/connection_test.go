package codesandbox

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/fake/cloud"
)

// startBlockedCommand starts a command that prints "a", waits for the file "go" and
// prints "b". It returns after the first line. wait returns all of the output.
func (f *fixture) startBlockedCommand(sb *rfb.Sandbox) (wait func() (string, error)) {
	f.Helper()
	var stdout cloud.SyncBuffer
	cmd := sb.Command(f.Context(), "sh", "-c", "printf x >>runs; echo a; until [ -e go ]; do sleep 0.02; done; echo b")
	cmd.Stdout = &stdout
	assertNoError(f.T, cmd.Start())
	waitUntil(f.T, "the command has started", func() bool { return stdout.String() != "" })
	return func() (string, error) {
		err := cmd.Wait()
		return stdout.String(), err
	}
}

func (f *fixture) waitForConnectionCount(expected int) {
	f.Helper()
	waitUntil(f.T, fmt.Sprint(expected, " WebSockets are open"), func() bool { return f.fake.CountConnections() == expected })
}

func TestCommandSurvivesDroppedWebSocket(t *testing.T) {
	f := newFixture(t)
	sb := f.createSandbox(nil)
	wait := f.startBlockedCommand(sb)
	for range 2 {
		joinCount := f.countRequests("client/join")
		f.fake.DropConnections()
		waitUntil(t, "the client has reconnected", func() bool { return f.countRequests("client/join") > joinCount })
	}
	assertNoError(t, os.WriteFile(f.getLocalPath(sb.ID(), "go"), nil, 0o600))
	if output, err := wait(); output != "a\nb\n" || err != nil {
		t.Errorf("got %q, %v, expected both lines", output, err)
	}
	if runs := f.runScript(sb, "cat runs"); runs != "x" {
		t.Errorf("the command ran %d times, expected 1", len(runs))
	}
}

func TestConcurrentCallsShareOneReconnection(t *testing.T) {
	f := newFixture(t)
	sb := f.createSandbox(nil)
	assertNoError(t, sb.Ping(t.Context()))
	sb.CloseIdleConnections()
	f.waitForConnectionCount(0)
	var calls sync.WaitGroup
	for range 8 {
		calls.Go(func() {
			if err := sb.Ping(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	calls.Wait()
	if got := f.countRequests("client/join"); got != 2 {
		t.Errorf("got %d WebSockets, expected one for the create and one for the calls", got)
	}
	assertNoError(t, f.client.Close())
	f.waitForConnectionCount(0)
}

func TestCloseIdleConnectionsDoesNotAffectLaterWebSocket(t *testing.T) {
	f := newFixture(t)
	open := f.newConnection()
	c := open.platform.newConnection(open.id, startOptions{})
	c.CloseIdleConnections()
	assertNoError(t, c.Ping(t.Context()))
	if got := f.countRequests("client/join"); got != 2 {
		t.Errorf("got %d WebSockets, expected one for the create and one for the ping", got)
	}
}

func TestStopDuringCommandFailsItAndOnlyNextCallResumes(t *testing.T) {
	// Only a hibernation is announced on the WebSocket.
	for _, action := range []string{"hibernate", "shutdown"} {
		t.Run(action, func(t *testing.T) {
			f := newFixture(t)
			sb := f.createSandbox(nil)
			wait := f.startBlockedCommand(sb)
			f.stopVM(sb.ID(), action)
			output, err := wait()
			if assertError(t, err, "suspended while in use"); output != "a\n" || rfb.SafeToRetry(err) {
				t.Errorf("got %q, %#v, expected the first line and an error that is not safe to retry", output, err)
			}
			if f.fake.GetMachine(sb.ID()).IsRunning() {
				t.Error("the command's polls resumed the sandbox")
			}
			if runs := f.runScript(sb, "cat runs"); runs != "x" {
				t.Errorf("the command ran %d times, expected 1", len(runs))
			}
			if got, expected := strings.Contains(f.warnings.String(), "cold boot"), action == "shutdown"; got != expected {
				t.Errorf("got the warnings %q, expected one about a cold boot: %t", &f.warnings, expected)
			}
		})
	}
}

func TestDeleteDuringCommandReturnsNotFound(t *testing.T) {
	f := newFixture(t)
	sb := f.createSandbox(nil)
	wait := f.startBlockedCommand(sb)
	f.fake.KillSandbox(sb.ID())
	_, err := wait()
	assertErrorIs(t, err, rfb.ErrNotFound)
	assertErrorIs(t, sb.Ping(t.Context()), rfb.ErrNotFound)
}

// stopVM acts as another client.
func (f *fixture) stopVM(id, action string) {
	f.Helper()
	p := newTestPlatform(f.T, Options{APIKey: f.fake.Key, BaseURL: f.fake.URL}, nil)
	assertNoError(f.T, p.stopVM(f.Context(), id, action))
}
