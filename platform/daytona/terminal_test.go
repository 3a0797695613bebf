package daytona

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/websocket"
)

func skipWithoutTerminals(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the fake's terminals need Linux")
	}
}

func startTerminalStream(ctx context.Context, t *testing.T, sb *rfb.Sandbox, script string) *rfb.GuestStream {
	skipWithoutTerminals(t)
	stream, err := sb.Stream(ctx, []string{"sh", "-c", script}, &rfb.StreamOptions{PTY: true})
	requireNoError(t, err)
	return stream
}

func readLine(t *testing.T, stream *rfb.GuestStream) (line string) {
	for !strings.HasSuffix(line, "\n") {
		event, err := stream.Next()
		requireNoError(t, err)
		line += string(event.Data)
	}
	return strings.TrimSpace(line)
}

func newTerminalCmd(t *testing.T, sb *rfb.Sandbox, script string) *rfb.Cmd {
	skipWithoutTerminals(t)
	cmd := sb.Command(t.Context(), "sh", "-c", script)
	cmd.Terminal = &rfb.TerminalSize{Columns: 80, Rows: 24}
	return cmd
}

func assertOutput(t *testing.T, cmd *rfb.Cmd, expected string) {
	t.Helper()
	if got, err := cmd.Output(); err != nil || string(got) != expected {
		t.Errorf("got %.2000q, %v, expected %.2000q", got, err, expected)
	}
}

// assertNoTerminals closes the client, which waits for its cleanups.
func (f *fixture) assertNoTerminals(sb *rfb.Sandbox) {
	f.t.Helper()
	requireNoError(f.t, f.Close())
	files, _ := filepath.Glob(filepath.Join(f.fake.GetMachine(sb.ID()).TempDir, ".rfb-*"))
	if count := f.fake.CountTerminals(); count > 0 || len(files) > 0 {
		f.t.Errorf("leaked %d terminals and the files %q", count, files)
	}
}

func TestTerminalCommandHasEnvironmentOfOtherCommands(t *testing.T) {
	const script = `env | grep -v '^\(TERM\|SHLVL\|_\)=' | sort; pwd; umask; grep '^Sig\(Ign\|Blk\)' /proc/self/status`
	for _, name := range []string{"zsh", "bash", "dash"} {
		t.Run(name, func(t *testing.T) {
			program, err := exec.LookPath(name)
			if err != nil {
				t.Skip("needs ", name)
			}
			f := newFixture(t)
			f.fake.SetTerminalShell(program)
			sb := f.createSandbox(&rfb.CreateOptions{Env: map[string]string{"PATH": "/opt/tools:/usr/bin:/bin", "GIVEN": "a 'b'\n$(c)"}})
			for _, profile := range []string{".profile", ".zshrc"} {
				requireNoError(t, sb.WriteFile(t.Context(), profile, []byte("read -r line; exit"), nil))
			}
			plain, inTerminal := sb.Command(t.Context(), "sh", "-c", script), newTerminalCmd(t, sb, script)
			plain.Env = []string{"LONG=" + strings.Repeat("é'", 20_000)}
			inTerminal.Env = plain.Env
			expected, err := plain.Output()
			requireNoError(t, err)
			assertOutput(t, inTerminal, strings.ReplaceAll(string(expected), "\n", "\r\n"))
			f.assertNoTerminals(sb)
		})
	}
}

func TestTerminalRejectsCommandBeforeAnyEffect(t *testing.T) {
	f := newFixture(t)
	var isUnavailable atomic.Bool
	f.intercept(http.MethodGet, "/connect", func(r *http.Request, forward roundTripper) (*http.Response, error) {
		if isUnavailable.Load() {
			return newResponse(http.StatusBadGateway, "")
		}
		return forward(r)
	})
	sb := f.createSandbox(nil)
	wide, missing := newTerminalCmd(t, sb, "touch ran"), newTerminalCmd(t, sb, "touch ran")
	wide.Terminal.Columns, missing.Dir = maxTerminalSize+1, "missing"
	assertErrorIs(t, wide.Run(), errors.ErrUnsupported, "1001 Columns")
	assertErrorIs(t, missing.Run(), fs.ErrNotExist, "missing")
	isUnavailable.Store(true)
	if err := newTerminalCmd(t, sb, "touch ran").Run(); !rfb.SafeToRetry(err) {
		t.Errorf("got %v, expected an error that is safe to retry", err)
	}
	_, err := sb.Stat(t.Context(), "ran")
	assertErrorIs(t, err, fs.ErrNotExist)
	f.assertNoTerminals(sb)
}

func TestTerminalRunsAfterWorkdirIsRemoved(t *testing.T) {
	f := newFixture(t)
	sb := f.createSandbox(nil)
	requireNoError(t, os.RemoveAll(f.fake.GetDir(sb.ID())))
	assertOutput(t, newTerminalCmd(t, sb, "touch file && echo ok"), "ok\r\n")
}

func TestTerminalAcceptsInputLargerThanOneMessage(t *testing.T) {
	f := newFixture(t)
	sb := f.createSandbox(nil)
	stream := startTerminalStream(t.Context(), t, sb, "stty raw -echo; echo; head -c 200000 | wc -c")
	readLine(t, stream)
	requireNoError(t, stream.SendInput(strings.Repeat("\x00\x03\r\xff", 50_000)))
	if got := readLine(t, stream); got != "200000" {
		t.Errorf("got %q bytes, expected 200000", got)
	}
}

func TestCanceledTerminalCommandIsKilled(t *testing.T) {
	f := newFixture(t)
	sb := f.createSandbox(nil)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stream := startTerminalStream(ctx, t, sb, "trap '' HUP; setsid sleep 600 & echo $!; wait")
	pid := readLine(t, stream)
	cancel()
	_, err := stream.Next()
	assertErrorIs(t, err, context.Canceled)
	f.assertNoTerminals(sb)
	if status, err := os.ReadFile("/proc/" + pid + "/stat"); err == nil && !strings.Contains(string(status), ") Z ") {
		t.Errorf("the command's child is still running: %s", status)
	}
}

func TestDisconnectedSlowConsumerIsTruncatedError(t *testing.T) {
	f := newFixture(t)
	f.intercept(http.MethodGet, "/connect", func(r *http.Request, forward roundTripper) (*http.Response, error) {
		r.URL.Host = strings.TrimPrefix(f.fake.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if conn, err := websocket.Accept(w, r); err == nil {
				conn.Write(websocket.Text, []byte(`{"type":"control","status":"connected"}`))
				conn.Read()
				conn.CloseWithStatus(websocket.CloseStatus{Code: 1008, Reason: "slow consumer"})
			}
		})), "http://")
		return forward(r)
	})
	assertErrorIs(t, newTerminalCmd(t, f.createSandbox(nil), "yes").Run(), rfb.ErrTruncated, "no flow control")
}

func TestUnreadTerminalOutputIsTruncatedError(t *testing.T) {
	f := newFixture(t)
	sb := f.createSandbox(nil)
	cmd := newTerminalCmd(t, sb, "head -c 45000000 /dev/zero; touch done")
	stdout, err := cmd.StdoutPipe()
	requireNoError(t, err)
	requireNoError(t, cmd.Start())
	assertOutput(t, sb.Command(t.Context(), "sh", "-c", "until [ -e done ]; do sleep 0.05; done"), "")
	io.Copy(io.Discard, stdout)
	assertErrorIs(t, cmd.Wait(), rfb.ErrTruncated, "no flow control")
}
