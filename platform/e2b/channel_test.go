package e2b

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/rfb/rfb"
)

// startDialog starts script with live stdin, and returns once it has printed a line.
func startDialog(t *testing.T, sb *rfb.Sandbox, script string) (*rfb.Cmd, io.WriteCloser, *bufio.Reader) {
	cmd := sb.Command(t.Context(), "sh", "-c", script)
	stdin, stdout := must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))
	requireNoError(t, cmd.Start())
	must(stdout.ReadString('\n'))
	return cmd, stdin, stdout
}

func TestLiveStdinTakesOneRequestForEachMessage(t *testing.T) {
	h := newHarness(t)
	sb, _ := h.startSandbox()
	must(sb.GetCapabilities(t.Context()))
	requests := h.recordRequests(func() {
		cmd, stdin, stdout := startDialog(t, sb, "echo; cat /dev/stdin >/dev/stdout")
		must(fmt.Fprintln(stdin, "a"))
		assertEqual(t, "echo", must(stdout.ReadString('\n')), "a\n")
		requireNoError(t, stdin.Close())
		requireNoError(t, cmd.Wait())
	})
	assertEqual(t, "requests", strings.ReplaceAll(requests, "POST /process.Process/", ""), "Start, SendInput, CloseStdin")
}

func TestInteractiveCommandWorksOnOldEnvdAndIgnoresProfileIO(t *testing.T) {
	for _, version := range []string{"0.2.9", "0.5.1", "0.6.13"} {
		t.Run(version, func(t *testing.T) {
			h := newHarness(t)
			h.fake.SetEnvdVersion(version)
			sb, home := h.startSandbox()
			writeFiles(t, home, map[string]string{".profile": "echo welcome; cat; set -u; export FROM_PROFILE=yes"})
			for expected, size := range map[string]*rfb.TerminalSize{"yes a\n": nil, "a\r\nyes a\r\n": {Columns: 80, Rows: 24}} {
				cmd := sb.Command(t.Context(), "sh", "-c", `echo "$FROM_PROFILE $(cat)" >/dev/stderr`)
				cmd.Stdin, cmd.Terminal = io.MultiReader(strings.NewReader("a\n")), size
				assertEqual(t, "output", string(must(cmd.CombinedOutput())), expected)
			}
		})
	}
}

func TestLostInputKillsCommandWithoutEOF(t *testing.T) {
	h := newHarness(t)
	h.interceptEnvd("POST /process.Process/SendInput", dropResponse)
	sb, _ := h.startSandbox()
	cmd, stdin, _ := startDialog(t, sb, "trap '' TERM; echo; cat >input; touch saw-eof")
	must(fmt.Fprintln(stdin, "once"))
	requireNoError(t, stdin.Close())
	if err := cmd.Wait(); err == nil || rfb.SafeToRetry(err) {
		t.Errorf("got %v, expected an error after which the command may have run", err)
	}
	h.assertOutput(sb, "cat input; ls", "once\ninput\n")
}

func TestBrokenStreamKillsInteractiveCommand(t *testing.T) {
	h := newHarness(t)
	sb, _ := h.startSandbox()
	cmd, _, _ := startDialog(t, sb, "echo $$ >pid; echo; exec sleep 600")
	h.fake.ResetConnections()
	assertError(t, cmd.Wait(), "stream ended before the command exited")
	h.assertOutput(sb, `kill -0 "$(cat pid)" 2>/dev/null || echo killed`, "killed\n")

	cmd, _, _ = startDialog(t, sb, "echo; exec sleep 600")
	h.fake.KillSandbox(sb.ID())
	assertErrorIs(t, cmd.Wait(), rfb.ErrNotFound)
}

func TestInteractiveCommandRejectsStreamWithoutStartEvent(t *testing.T) {
	h := newHarness(t)
	h.interceptEnvd(startRoute, func(w http.ResponseWriter, r *http.Request, service http.Handler) {
		if r.Header.Get("Connect-Timeout-Ms") == "" {
			w.Write(encodeEnvelope([]byte(`{"event":{"end":{"exited":true}}}`)))
		} else {
			service.ServeHTTP(w, r)
		}
	})
	sb, _ := h.startSandbox()
	_, err := sb.Stream(t.Context(), []string{"true"}, &rfb.StreamOptions{PTY: true})
	assertError(t, err, "no process ID")
}

func TestSandboxPathWithoutUtilitiesAppliesOnlyToCommands(t *testing.T) {
	h := newHarness(t)
	h.skipUnlessLinux()
	onlyShell := t.TempDir()
	writeFiles(t, onlyShell, map[string]string{"sh": "#!/bin/sh\nexec /bin/sh \"$@\""})
	for _, path := range []string{"/opt/tools", onlyShell} {
		sb := h.create(rfb.CreateOptions{Env: map[string]string{"PATH": path}})
		requireNoError(t, sb.WriteFile(t.Context(), "dir/a", nil, nil))
		for _, size := range []*rfb.TerminalSize{nil, {Columns: 80, Rows: 24}} {
			for _, stdin := range []io.Reader{nil, io.MultiReader()} {
				cmd := sb.Command(t.Context(), "/bin/sh", "-c", `printf %s "$PATH$_rfb_command_path"`)
				cmd.Terminal, cmd.Stdin = size, stdin
				assertEqual(t, "PATH", string(must(cmd.Output())), path)
			}
		}
	}
}

func TestDialPortWorksWithSandboxPathWithoutShell(t *testing.T) {
	h := newHarness(t)
	h.skipUnlessLinux()
	sb := h.create(rfb.CreateOptions{Env: map[string]string{"PATH": "/opt/tools"}})
	conn, err := sb.DialPort(t.Context(), int(netip.MustParseAddrPort(strings.TrimPrefix(h.fake.URL, "http://")).Port()))
	requireNoError(t, err)
	requireNoError(t, conn.Close())
}
