package conformance

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/helper"
	"github.com/rfb/rfb/rfbtest"
)

// stockWithoutHelper names the stock agent on which shell emulation serves. It has no PTY.
const stockWithoutHelper = "stock-shell"

func rejectHelper(r rfbtest.Request) rfbtest.Fault {
	if r.Op == "eval" && bytes.Contains(r.Body, []byte(helper.ModulePrefix)) {
		return rfbtest.Fault{Error: "ModuleNotFoundError: No module named 'termios'"}
	}
	return rfbtest.Fault{}
}

func evalPython(t *testing.T, sb *rfb.Sandbox, code string) string {
	t.Helper()
	result := must(sb.Eval(t.Context(), code, nil))(t)
	assertEqual(t, "stderr", result.StderrText(), "")
	return result.StdoutText()
}

func TestHelperReapsOnlyItsOwnOrphansBesideAnotherCopy(t *testing.T) {
	t.Parallel()
	requirePython(t)
	runOnConfigs(t, mainConfigs[2:4], nil, func(t *testing.T, server *rfbtest.Server) {
		sb := newSandbox(t, server.Client())
		const setChildSubreaper = 36 // the real agent adopts orphans as process 1
		assertEqual(t, "prctl", evalPython(t, sb, fmt.Sprintf(`__import__("ctypes").CDLL(None).prctl(%d, 1, 0, 0, 0)`, setChildSubreaper)), "0")
		evalPython(t, sb, `setattr(__import__("sys"), "child", __import__("subprocess").Popen(["sh", "-c", "exit 7"], start_new_session=True))`)

		first := sb.Command(t.Context(), "sh", "-c", "read -r line; exit 5")
		stdin := must(first.StdinPipe())(t)
		requireNoError(t, first.Start())
		handles := []*rfb.Sandbox{sb}
		if must(sb.Guest(t.Context()))(t).Transport != rfb.TransportController {
			// With its name removed, the next handle loads a second helper, as another version would.
			const removeName = `(lambda modules: [modules.pop(name) and 1 for name in list(modules) if name.startswith(%q)])(__import__("sys").modules)`
			assertEqual(t, "removed modules", evalPython(t, sb, fmt.Sprintf(removeName, helper.ModulePrefix)), "[1]")
			handles = append(handles, must(server.Client().Connect(t.Context(), sb.ID(), rfb.TransportAuto))(t))
		}
		for _, handle := range handles {
			pid := strings.TrimSpace(string(must(handle.Command(t.Context(), "sh", "-c", "setsid sleep 0.05 & echo $!").Output())(t)))
			waitUntil(t, "the orphan is reaped", func() bool { return os.IsNotExist(getError(os.Stat("/proc/" + pid))) })
		}
		must(io.WriteString(stdin, "\n"))(t)
		assertEqual(t, "exit code of the first command", requireErrorAs[*rfb.ExitError](t, first.Wait()).ExitCode(), 5)
		assertEqual(t, "exit code of the agent's own child", evalPython(t, sb, `__import__("sys").child.wait()`), "7")
	})
}

func TestHelperIsRelayedIfItCannotTakeOverTheConnection(t *testing.T) {
	t.Parallel()
	requirePython(t)
	hideSocket := func(r rfbtest.Request) (fault rfbtest.Fault) {
		if bytes.Contains(r.Body, []byte(".take_over_connection(")) {
			fault.Reply = []byte(`{"result": "'unavailable'", "exit_code": 0}` + "\n")
		}
		return fault
	}
	runOnConfigs(t, mainConfigs[2:3], hideSocket, func(t *testing.T, server *rfbtest.Server) {
		cmd := newSandbox(t, server.Client()).Command(t.Context(), "stty", "size")
		cmd.Terminal = &rfb.TerminalSize{Columns: 90, Rows: 20}
		assertEqual(t, "output", string(must(cmd.Output())(t)), "20 90\r\n")
	})
}

func TestSmallCallsTakeOneRequestThroughTheController(t *testing.T) {
	t.Parallel()
	requirePython(t)
	runOnConfigs(t, mainConfigs[3:4], nil, func(t *testing.T, server *rfbtest.Server) {
		const evalRoute = "POST /v1/sandboxes/{id}/eval"
		sb := newSandbox(t, server.Client())
		requireNoError(t, sb.WriteFile(t.Context(), "f", nil, nil))
		before := countRequests(server, evalRoute)
		requireNoError(t, sb.WriteFile(t.Context(), "f", []byte("x"), nil))
		must(sb.Stat(t.Context(), "f"))(t)
		assertEqual(t, "content", string(must(sb.ReadFile(t.Context(), "f"))(t)), "x")
		assertEqual(t, "requests", countRequests(server, evalRoute)-before, 3)
	})
}

// A breakingConn closes its connection once it has read a number of bytes, usually inside a frame.
type breakingConn struct {
	net.Conn
	limited io.Reader
}

func (c breakingConn) Read(buffer []byte) (int, error) {
	size, err := c.limited.Read(buffer)
	if err != nil {
		c.Close()
	}
	return size, err
}

func assertCommandSurvivesResets(t *testing.T, options *rfb.Options, connect func(*rfb.RfbClient) *rfb.Sandbox) {
	var dialCount atomic.Int64
	dial := options.DialGuest
	options.DialGuest = func(ctx context.Context, info rfb.SandboxInfo) (net.Conn, error) {
		dialCount.Add(1)
		conn, err := dial(ctx, info)
		return breakingConn{conn, io.LimitReader(conn, 1_300_000)}, err
	}
	const size = 12 << 20
	sb := connect(newClient(t, options))
	cmd := sb.Command(t.Context(), "sh", "-c", "echo ran >>resets; cat; cat resets; rm resets")
	cmd.Stdin = newRandomReader(size)
	assertSameBytes(t, "output", string(must(cmd.Output())(t)), string(must(io.ReadAll(newRandomReader(size)))(t))+"ran\n")
	assertEqual(t, "it reconnected repeatedly", dialCount.Load() > 9, true)
}

func TestDirectCommandSurvivesConnectionResets(t *testing.T) {
	t.Parallel()
	requirePython(t)
	runOnConfigs(t, mainConfigs[2:3], nil, func(t *testing.T, server *rfbtest.Server) {
		assertCommandSurvivesResets(t, server.ClientOptions(), func(client *rfb.RfbClient) *rfb.Sandbox { return newSandbox(t, client) })
	})
}

func TestRealGuestCommandSurvivesConnectionResets(t *testing.T) {
	addr := os.Getenv("RFB_TEST_GUEST")
	if addr == "" || os.Getenv("RFB_TEST_STOCK") == "" {
		t.Skip("RFB_TEST_GUEST or RFB_TEST_STOCK is not set")
	}
	dial := func(context.Context, rfb.SandboxInfo) (net.Conn, error) { return net.Dial("tcp", addr) }
	assertCommandSurvivesResets(t, &rfb.Options{DialGuest: dial}, func(client *rfb.RfbClient) *rfb.Sandbox {
		return must(client.Attach(addr, rfb.TransportAuto))(t)
	})
}

func TestClosingTheClientKillsADirectExecBeforeItsLeaseEnds(t *testing.T) {
	t.Parallel()
	requirePython(t)
	runOnConfigs(t, mainConfigs[2:3], nil, func(t *testing.T, server *rfbtest.Server) {
		client := newClient(t, server.ClientOptions())
		sb, execErr := newSandbox(t, client), make(chan error)
		go func() {
			execErr <- getError(sb.Exec(t.Context(), []string{"sh", "-c", "echo $$ >pid; exec sleep 600"}, nil))
		}()
		var pid []byte
		waitUntil(t, "the command has started", func() bool {
			pid, _ = os.ReadFile(server.Dir(sb.ID()) + "/pid")
			return len(pid) > 0
		})
		requireNoError(t, client.Close())
		requireErrorAs[*rfb.TransportError](t, <-execErr)
		waitUntil(t, "the command has exited", func() bool { return os.IsNotExist(getError(os.Stat("/proc/" + strings.TrimSpace(string(pid))))) })
	})
}
