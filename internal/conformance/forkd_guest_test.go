package conformance

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/wire"
	"github.com/rfb/rfb/rfbtest"
)

func TestOutputIsExactOnLossyGuests(t *testing.T) {
	configs := []guestConfig{
		{"agent", rfbtest.Options{LossyIO: true}},
		{"zbrt", rfbtest.Options{Guest: rfbtest.ZBRTGuest, LossyIO: true}},
		{"zbrt-minimal", rfbtest.Options{Guest: rfbtest.ZBRTGuest, LossyIO: true, BareImage: true}},
	}
	runOnConfigs(t, configs, nil, func(t *testing.T, server *rfbtest.Server) {
		client := server.Client()
		runBehaviors(t, exactOutputBehaviors, target{minimalImage: strings.HasSuffix(t.Name(), "minimal")}, client, newSandbox(t, client))
	})
}

func TestZBRTReportsDroppedOutputOnlyIfGuestIsLossy(t *testing.T) {
	writeLines := func(_ context.Context, cmd *rfbtest.Command) int {
		for range 200 {
			cmd.Stdout.Write(make([]byte, 32<<10))
		}
		return 0
	}
	for _, options := range []rfbtest.Options{{Guest: rfbtest.ZBRTGuest}, {Guest: rfbtest.OldZBRTGuest}, {Guest: rfbtest.ZBRTGuest, LossyIO: true}} {
		options.Handler = writeLines
		result, err := newSandbox(t, rfbtest.NewServer(t, &options).Client()).Exec(t.Context(), []string{"flood"}, nil)
		if err == nil || !options.LossyIO {
			assertEqual(t, "output size", len(must(result, err)(t).Stdout), 200*32<<10)
		} else {
			assertErrorIs(t, err, rfb.ErrTruncated)
		}
	}
}

func TestAgentConnectionLimit(t *testing.T) {
	skipUnlessLinux(t)
	t.Parallel()
	client := rfbtest.NewServer(t, &rfbtest.Options{Guest: rfbtest.RFBAgent}).Client()
	id := newSandbox(t, client).ID()
	testConnectionLimit(t, func() *rfb.Sandbox { return must(client.Connect(t.Context(), id, rfb.TransportAuto))(t) })
}

func TestRealGuestConnectionLimit(t *testing.T) {
	addr := os.Getenv("RFB_TEST_GUEST")
	if os.Getenv("RFB_TEST_TRANSPORT") != string(rfb.TransportNDJSON) || addr == "" || os.Getenv("RFB_TEST_OLD") != "" {
		t.Skip("requires a current RFB agent at $RFB_TEST_GUEST")
	}
	client := newClient(t, &rfb.Options{AgentToken: realAgentToken})
	testConnectionLimit(t, func() *rfb.Sandbox { return must(client.Attach(addr, rfb.TransportNDJSON))(t) })
}

func testConnectionLimit(t *testing.T, newHandle func() *rfb.Sandbox) {
	const connectionLimit, maxIdle = 64, 8
	for range connectionLimit / maxIdle { // these handles' idle connections must give way
		group := rfb.Group(slices.Repeat([]*rfb.Sandbox{newHandle()}, maxIdle))
		requireNoError(t, group.Each(t.Context(), func(ctx context.Context, _ int, sb *rfb.Sandbox) error {
			return getError(sb.Exec(ctx, []string{"sleep", "0.1"}, nil))
		}))
	}
	sb := newHandle()
	ctx, freeSlots := context.WithTimeout(t.Context(), 25*time.Second) // less than the idle timeout
	defer freeSlots()
	for range connectionLimit {
		must(must(sb.Stream(ctx, []string{"sleep", "600"}, nil))(t).Next())(t)
	}
	var queued sync.WaitGroup
	for i := range 4 {
		queued.Go(func() {
			if output, err := sb.Command(t.Context(), "sh", "-c", fmt.Sprint("echo ", i)).Output(); string(output) != fmt.Sprintln(i) || err != nil {
				t.Errorf("queued command: got %q and %v, expected %d", output, err, i)
			}
		})
	}
	err := getError(sb.Exec(t.Context(), []string{"sh", "-c", "echo >abandoned"}, &rfb.ExecOptions{Timeout: 1500 * time.Millisecond}))
	assertErrorIs(t, err, context.DeadlineExceeded)
	assertEqual(t, "SafeToRetry", rfb.SafeToRetry(err), true)
	freeSlots()
	queued.Wait()
	assertErrorIs(t, getError(sb.Read(t.Context(), "abandoned", nil)), fs.ErrNotExist)
}

func TestCommandWithoutBackgroundChildEndsAtEOF(t *testing.T) {
	runOnConfigs(t, mainConfigs[:2], nil, func(t *testing.T, server *rfbtest.Server) {
		requireNoError(t, newSandbox(t, server.Client()).Command(t.Context(), "sh", "-c", "echo a; sleep 0.1; echo b").Run())
		for _, request := range server.Requests() {
			if body := string(request.Body); strings.Contains(body, `"detach\n`) || strings.Contains(body, "detach\n\x00") {
				t.Errorf("got the request %q, expected no detach", body)
			}
		}
	})
}

func TestHandlerReceivesUnwrappedCommand(t *testing.T) {
	for _, guest := range []rfbtest.Guest{rfbtest.RFBAgent, rfbtest.ZBRTGuest} {
		server := rfbtest.NewServer(t, &rfbtest.Options{Guest: guest, Handler: func(_ context.Context, cmd *rfbtest.Command) int {
			stdin, _ := io.ReadAll(cmd.Stdin)
			fmt.Fprintf(cmd.Stdout, "%q %s %q %s", cmd.Argv, filepath.Base(cmd.Dir), cmd.Env, stdin)
			return 0
		}})
		cmd := newSandbox(t, server.Client()).Command(t.Context(), "/x/echo", "", "a b")
		cmd.Dir, cmd.Stdin = "sub", strings.NewReader("input")
		if guest == rfbtest.RFBAgent {
			cmd.Env = []string{"K=v"}
		}
		assertEqual(t, "command", string(must(cmd.Output())(t)), fmt.Sprintf(`["/x/echo" "" "a b"] sub %q input`, cmd.Env))
	}
}

func TestSandboxEnvReachesEval(t *testing.T) {
	runOnConfigs(t, mainConfigs, nil, func(t *testing.T, server *rfbtest.Server) {
		sb := must(server.Client().CreateSandbox(t.Context(), "base", &rfb.CreateOptions{Env: map[string]string{"K": "a\"b\n😀"}}))(t)
		code := `[ "$K" = "$(printf 'a"b\n😀')" ] && printf True`
		if must(sb.Guest(t.Context()))(t).EvalLanguage == "python" {
			requirePython(t)
			code = `__import__("os").environ["K"] == "a\"b\n😀"`
		}
		assertEqual(t, "result", must(sb.Eval(t.Context(), code, nil))(t), &rfb.ExecResult{Stdout: []byte("True")})
	})
}

func TestEvalBeforeNodeWarmupIsSafeToRetry(t *testing.T) {
	sb := attachScriptedGuest(t, rfb.TransportNDJSON, func(guest *scriptedPeer) {
		if strings.Contains(guest.readRequest(), `"ping"`) {
			guest.Write([]byte(`{"pong":true,"agent_lang":"node","warmup_ready":false}` + "\n"))
		} else {
			guest.Write([]byte(`{"error":"warmup not ready","exit_code":1}` + "\n"))
		}
	})
	err := getError(sb.Eval(t.Context(), "return 1", nil))
	requireErrorAs[*rfb.RemoteError](t, err)
	assertEqual(t, "SafeToRetry", rfb.SafeToRetry(err), true)
}

func TestMinimalImageReusesOutputFilesAcrossClients(t *testing.T) {
	skipUnlessLinux(t)
	server := rfbtest.NewServer(t, &rfbtest.Options{BareImage: true})
	id := newSandbox(t, server.Client()).ID()
	const clientCount = 4
	for range 3 {
		var commands sync.WaitGroup
		for i := range clientCount {
			sb := must(newClient(t, server.ClientOptions()).Connect(t.Context(), id, rfb.TransportAuto))(t)
			commands.Go(func() {
				if output, err := sb.Command(t.Context(), "sh", "-c", fmt.Sprint("sleep 0.1; echo ", i)).Output(); string(output) != fmt.Sprintln(i) || err != nil {
					t.Errorf("got %q and %v, expected %d", output, err, i)
				}
			})
		}
		commands.Wait()
	}
	entries := must(os.ReadDir(server.Dir(id)))(t)
	assertEqual(t, "at most three files per concurrent command", len(entries) <= 3*clientCount, true)
	for _, entry := range entries {
		assertEqual(t, "size of "+entry.Name(), must(entry.Info())(t).Size(), 0)
	}
}

func TestMinimalImageReportsReopenedOutputFile(t *testing.T) {
	skipUnlessLinux(t)
	sb := newSandbox(t, rfbtest.NewServer(t, &rfbtest.Options{BareImage: true}).Client())
	assertErrorIs(t, sb.Command(t.Context(), "sh", "-c", "echo first; echo second >/dev/stdout").Run(), rfb.ErrTruncated)
}

func TestCommandIsExactUnderOtherShells(t *testing.T) {
	skipUnlessLinux(t)
	for _, name := range []string{"bash", "busybox"} {
		program, err := exec.LookPath(name)
		if err != nil {
			t.Logf("%s is not installed", name)
			continue
		}
		bin, applets := t.TempDir(), []string{"sh"}
		if name == "busybox" {
			applets = strings.Fields(string(must(exec.Command(program, "--list").Output())(t)))
		}
		for _, applet := range applets {
			requireNoError(t, os.Symlink(program, filepath.Join(bin, applet)))
		}
		t.Run(name, func(t *testing.T) {
			t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
			runOnConfigs(t, mainConfigs[:2], nil, func(t *testing.T, server *rfbtest.Server) {
				client := server.Client()
				runBehaviors(t, exactOutputBehaviors, target{}, client, newSandbox(t, client))
			})
		})
	}
}

func TestLostConnectionKillsDescendantsOutsideProcessGroup(t *testing.T) {
	runOnConfigs(t, mainConfigs[:2], nil, func(t *testing.T, server *rfbtest.Server) {
		connected, disconnect := context.WithCancel(t.Context())
		defer disconnect()
		options := server.ClientOptions()
		options.DialGuest = func(ctx context.Context, info rfb.SandboxInfo) (net.Conn, error) {
			address := must(wire.ParseAddress(info.GuestAddr))(t)
			conn, err := new(net.Dialer).DialContext(ctx, address.Network, address.Target)
			if err == nil {
				context.AfterFunc(connected, func() { conn.Close() })
			}
			return conn, err
		}
		cmd := newSandbox(t, newClient(t, options)).Command(t.Context(), "sh", "-c", "setsid sleep 300 & sleep 1; echo $!; wait")
		stdout := must(cmd.StdoutPipe())(t)
		requireNoError(t, cmd.Start())
		var pid int
		must(fmt.Fscan(stdout, &pid))(t)
		disconnect()
		requireErrorAs[*rfb.TransportError](t, cmd.Wait())
		waitUntil(t, "the descendant has exited", func() bool {
			commandLine, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			return len(commandLine) == 0
		})
	})
}

// A stallingConn stops reading for a while once a stream has started, so that the agent cannot send its last output.
type stallingConn struct {
	net.Conn
	isStallDue bool
}

func (c *stallingConn) Read(buffer []byte) (int, error) {
	if c.isStallDue {
		time.Sleep(time.Second)
	}
	size, err := c.Conn.Read(buffer[:min(len(buffer), 1024)])
	c.isStallDue = bytes.Contains(buffer[:size], []byte("start "))
	return size, err
}

func TestLateControlLineLosesNoOutput(t *testing.T) {
	runOnConfigs(t, mainConfigs[:1], nil, func(t *testing.T, server *rfbtest.Server) {
		options := server.ClientOptions()
		options.DialGuest = func(ctx context.Context, info rfb.SandboxInfo) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", info.GuestAddr)
			if err != nil {
				return nil, err
			}
			return &stallingConn{Conn: conn}, conn.(*net.TCPConn).SetReadBuffer(16 << 10)
		}
		got := must((&testSandbox{Sandbox: newSandbox(t, newClient(t, options))}).runCommand(t.Context(), []string{"sh", "-c", "head -c 60000 /dev/zero; head -c 60000 /dev/zero >&2"}, ""))(t)
		assertEqual(t, "output size", len(got.stdout)+len(got.stderr), 120000)
	})
}
