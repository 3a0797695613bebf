//go:build interop

package rfbtest

import (
	"bufio"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb"
)

func newPythonCommand(t *testing.T, s *Server, args ...string) *exec.Cmd {
	interpreter := os.Getenv("RFB_TEST_PYTHON")
	if interpreter == "" {
		t.Skip("RFB_TEST_PYTHON is not set; see testdata/interop/python/run")
	}
	cmd := exec.CommandContext(t.Context(), interpreter, append([]string{"../testdata/interop/python/driver.py"}, args...)...)
	cmd.Env = append(s.Env(), "PYTHONUTF8=1")
	return cmd
}

func TestPythonQuickStart(t *testing.T) {
	for _, c := range []struct {
		guest          Guest
		args, expected []string
	}{
		// As published it has two errors. It passes cwd="/", which the real agent rejects too,
		// and it expects a write of six bytes to report seven.
		{RFBAgent, []string{"1"}, []string{"RemoteError: invalid guest path"}},
		{
			RFBAgent, []string{"1", `cwd="/"`, `cwd="/workspace"`, "== 7", "== 6"},
			[]string{"0 hello", "b'hi rfb'", "name='notes.txt'", "line=1", "True", "result: hello"},
		},
		{ZBRTGuest, []string{"2"}, []string{"result: hello"}},
	} {
		output, _ := newPythonCommand(t, NewServer(t, &Options{Guest: c.guest}), append([]string{"quickstart"}, c.args...)...).CombinedOutput()
		if i := slices.IndexFunc(c.expected, func(expected string) bool { return !strings.Contains(string(output), expected) }); i >= 0 {
			t.Errorf("quickstart %q lacks %q:\n%s", c.args, c.expected[i], output)
		}
	}
}

// A pairedCall is one call in both languages.
type pairedCall struct {
	python string
	ours   func() error
}

func getError[T any](_ T, err error) error { return err }

func listPairedCalls(t *testing.T, client *rfb.RfbClient, transport rfb.Transport) []pairedCall {
	ctx := t.Context()
	var sb *rfb.Sandbox
	stream := func(argv []string, options *rfb.StreamOptions, act func(*rfb.GuestStream) error) error {
		events, err := sb.Stream(ctx, argv, options)
		if err != nil {
			return err
		}
		defer events.Close()
		failure := act(events)
		for _, err := range events.Events() {
			failure = cmp.Or(failure, err)
		}
		return failure
	}
	doNothing := func(*rfb.GuestStream) error { return nil }
	return []pairedCall{
		{`client.list_snapshots()`, func() error { return getError(client.ListSnapshots(ctx)) }},
		{`client.snapshot("base")`, func() error { return getError(client.Snapshot(ctx, "base")) }},
		{`client.wait_snapshot("base")`, func() error { return getError(client.WaitSnapshot(ctx, "base")) }},
		{`(sb := client.create_sandbox("base", transport=transport)[0])`, func() (err error) {
			sb, err = client.CreateSandbox(ctx, "base", &rfb.CreateOptions{Transport: transport})
			return err
		}},
		{`client.create_sandbox("base", 1, True, 256, True, True, True, transport)`, func() error {
			return getError(client.CreateSandbox(ctx, "base", &rfb.CreateOptions{
				PerChildNetns: true, MemoryLimitMiB: 256, Prewarm: true, LiveFork: true, Hugepages: true, Transport: transport,
			}))
		}},
		{`client.create_sandbox("base", n=2, transport=transport)`, func() error {
			return getError(client.CreateSandboxes(ctx, "base", 2, &rfb.CreateOptions{Transport: transport}))
		}},
		{`client.list_sandboxes()`, func() error { return getError(client.ListSandboxes(ctx)) }},
		{`client.connect(sb.id, transport)`, func() error { return getError(client.Connect(ctx, sb.ID(), transport)) }},
		{`client.ping_sandbox(sb.id)`, func() error { return getError(client.PingSandbox(ctx, sb.ID())) }},
		{`sb.ping()`, func() error { return sb.Ping(ctx) }},
		{`sb.write("d/f", b"\x00\xff")`, func() error { return getError(sb.Write(ctx, "d/f", []byte{0, 255}, nil)) }},
		{`sb.write("d/f", "hi")`, func() error { return getError(sb.Write(ctx, "d/f", []byte("hi"), nil)) }},
		{`sb.write("d/t", "x" * 300)`, func() error { return getError(sb.Write(ctx, "d/t", []byte(strings.Repeat("x", 300)), nil)) }},
		{`sb.write("d/f", b"\xff", append=True)`, func() error {
			return getError(sb.Write(ctx, "d/f", []byte{255}, &rfb.WriteOptions{Append: true}))
		}},
		{`sb.write("d/g", b"\xff", mode=0o600)`, func() error {
			return getError(sb.Write(ctx, "d/g", []byte{255}, &rfb.WriteOptions{Mode: 0o600}))
		}},
		{`sb.read("d/f")`, func() error { return getError(sb.Read(ctx, "d/f", nil)) }},
		{`sb.read("/workspace/d/f", 1, 2)`, func() error {
			return getError(sb.Read(ctx, "/workspace/d/f", &rfb.ReadOptions{Offset: 1, MaxBytes: 2}))
		}},
		{`sb.ls()`, func() error { return getError(sb.Ls(ctx, ".")) }},
		{`sb.find("d", pattern="f*")`, func() error { return getError(sb.Find(ctx, "d", "f*")) }},
		{`sb.grep(pattern="hi")`, func() error { return getError(sb.Grep(ctx, ".", "hi")) }},
		{`sb.exec(["echo", "hi"])`, func() error { return getError(sb.Exec(ctx, []string{"echo", "hi"}, nil)) }},
		{`sb.exec(["echo", "<a&b>\n"], "d", 2)`, func() error {
			return getError(sb.Exec(ctx, []string{"echo", "<a&b>\n"}, &rfb.ExecOptions{Dir: "d", Timeout: 2 * time.Second}))
		}},
		{`sb.exec(["echo", "é"], "d", 1.5)`, func() error {
			return getError(sb.Exec(ctx, []string{"echo", "é"}, &rfb.ExecOptions{Dir: "d", Timeout: 1500 * time.Millisecond}))
		}},
		{`sb.exec(["cat"], "d", stdin=b"in")`, func() error {
			return getError(sb.Exec(ctx, []string{"cat"}, &rfb.ExecOptions{Dir: "d", Stdin: []byte("in")}))
		}},
		{`sb.eval("true")`, func() error { return getError(sb.Eval(ctx, "true", nil)) }},
		{`sb.eval("true", "d", 2)`, func() error {
			return getError(sb.Eval(ctx, "true", &rfb.EvalOptions{Dir: "d", Timeout: 2 * time.Second}))
		}},
		{`drain_events(sb.stream(["ls"]))`, func() error { return stream([]string{"ls"}, nil, doNothing) }},
		{`drain_events(sb.stream(["ls"], "d", False, {"K": "v"}))`, func() error {
			return stream([]string{"ls"}, &rfb.StreamOptions{Dir: "d", Env: map[string]string{"K": "v"}}, doNothing)
		}},
		{`send_and_drain(sb.stream(["head", "-n1"], pty=False), "a\n")`, func() error {
			return stream([]string{"head", "-n1"}, nil, func(s *rfb.GuestStream) error { return s.SendInput("a\n") })
		}},
		{`stop_and_drain(sb.stream(["sleep", "9"], pty=False))`, func() error { return stream([]string{"sleep", "9"}, nil, (*rfb.GuestStream).Stop) }},
		{`client.delete_sandbox("gone")`, func() error { return client.DeleteSandbox(ctx, "gone") }},
		{`sb.delete()`, func() error { return sb.Delete(ctx) }},
	}
}

func TestPythonSendsTheSameRequests(t *testing.T) {
	for transport, guest := range map[rfb.Transport]Guest{rfb.TransportNDJSON: RFBAgent, rfb.TransportZBRT: ZBRTGuest} {
		t.Run(string(transport), func(t *testing.T) {
			theirs, ours := &observer{Server: NewServer(t, &Options{Guest: guest})}, &observer{Server: NewServer(t, &Options{Guest: guest})}
			driver := newPythonCommand(t, theirs.Server, "calls", string(transport))
			driver.Stderr = os.Stderr
			input, output := must(driver.StdinPipe()), bufio.NewScanner(must(driver.StdoutPipe()))
			must(0, driver.Start())
			defer driver.Wait()
			defer input.Close()

			for _, call := range listPairedCalls(t, ours.Client(), transport) {
				if fmt.Fprintln(input, call.python); !output.Scan() {
					t.Fatal("the driver ended")
				}
				checkDifference(t, transport, call.python, theirs.describeNewRequests(output.Text()), ours.describeNewRequests(getErrorClass(call.ours())))
			}
			if got, expected := slices.Compact(ours.handshakes), slices.Compact(theirs.handshakes); len(got) != 1 ||
				!slices.Equal(expected, []string{strings.Replace(got[0], `\nrfb-sdk-go`, `\x0erfb-sdk-python`, 1)}) {
				t.Errorf("our connections open with %s, Python's with %s", got, expected)
			}
		})
	}
}
