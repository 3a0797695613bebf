package rfbtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"strings"
	"testing"
	"time"
)

// TestMain fails the run if any test's server leaks a goroutine.
func TestMain(m *testing.M) {
	before, code := runtime.NumGoroutine(), m.Run()
	for deadline := time.Now().Add(testTimeout); code == 0 && runtime.NumGoroutine() > before; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			pprof.Lookup("goroutine").WriteTo(os.Stderr, 1)
			code = 1
		}
	}
	os.Exit(code)
}

func TestStartRejectsInvalidOptions(t *testing.T) {
	tmp := t.TempDir()
	t.Setenv("TMPDIR", tmp)
	handler := func(context.Context, *Command) int { return 0 }
	for expected, options := range map[string]*Options{
		"unknown Guest":        {Guest: 9},
		"unknown Controller":   {Controller: -1},
		"cannot be Remote":     {Guest: ZBRTGuest, Remote: true},
		"require a real shell": {Guest: StockAgent, Handler: handler},
		`"../x": tag must`:     {Snapshots: []string{"../x"}},
		"copy Files":           {Files: os.DirFS(filepath.Join(tmp, "missing"))},
	} {
		if _, err := Start(options); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %s", err, expected)
		}
	}
	if remaining, _ := os.ReadDir(tmp); len(remaining) > 0 {
		t.Errorf("got %v remaining, expected none", remaining)
	}
}

func TestCommandsGetCleanEnvAndPrivateTmp(t *testing.T) {
	t.Setenv("FORKD_TOKEN", "secret")
	t.Setenv("CLOUD_KEY", "secret")
	for _, guest := range []Guest{RFBAgent, StockAgent} {
		s := NewServer(t, &Options{Guest: guest})
		first, second := createSandbox(t, s), createSandbox(t, s)
		env := runScript(t, s, first, `env; touch "$TMPDIR/f" "$HOME/f"`)
		if strings.Contains(env, "secret") || strings.Contains(env, "FORKD") || !strings.Contains(env, "PATH=") {
			t.Errorf("the environment is\n%s", env)
		}
		runScript(t, s, second, `test ! -e "$TMPDIR/f" && test ! -e "$HOME/f"`)
	}
}

func TestAgentRejectsUnauthenticatedClients(t *testing.T) {
	t.Parallel()
	s := NewServer(t, nil)
	address := s.controller.GetGuest(createSandbox(t, s)).Addr
	for request, expected := range map[string]string{
		`{"action":"ping"}`:             "authentication required",
		`{"action":"auth","token":"x"}`: "authentication failed",
		`{"action":"auth"}`:             "authentication failed",
	} {
		conn := dialAddress(t, address, "")
		assertReplyLine(t, conn, request, expected)
		assertClosed(t, conn)
	}
	if info, err := os.Stat(s.dir); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the sockets' directory is %v, %v", info.Mode(), err)
	}
	if other := NewServer(t, nil); other.Token == s.Token || other.AgentToken == s.AgentToken {
		t.Error("two servers share a token")
	}
}

func assertClosed(t *testing.T, conn net.Conn) {
	t.Helper()
	if rest, err := io.ReadAll(conn); len(rest) > 0 || os.IsTimeout(err) {
		t.Errorf("read %q, %v; expected a closed connection", rest, err)
	}
}

func TestBareImageRestrictsPath(t *testing.T) {
	t.Parallel()
	s := NewServer(t, &Options{BareImage: true})
	script := `for p in sh bash sleep cat env; do command -v $p >/dev/null && printf '%s ' $p; done; true`
	if got := runScript(t, s, createSandbox(t, s), script); got != "sh bash sleep " {
		t.Errorf("found %q", got)
	}
}

func TestDeleteAndCloseLeakNoProcessesOrFiles(t *testing.T) {
	t.Parallel()
	pipeHolders := []string{"sleep 600", "env -i sleep 600"}
	if _, err := exec.LookPath("setsid"); err == nil && runtime.GOOS == "linux" {
		pipeHolders = append(pipeHolders, "setsid sleep 600")
	}
	for name, terminate := range map[string]func(*Server, string){
		"delete": func(s *Server, id string) { assertResponse(t, s, "DELETE /v1/sandboxes/"+id, "", 204, "") },
		"close":  func(s *Server, _ string) { s.Close() },
	} {
		s := NewServer(t, nil)
		id := createSandbox(t, s)
		dir := s.Dir(id)
		// Every process keeps this pipe open, so EOF shows that all have exited.
		runScript(t, s, id, "mkfifo pipe")
		conn := dialGuest(t, s, id)
		script := fmt.Sprintf("exec 3> pipe; %s & sleep 0.1; mkdir -p ro/d; chmod 500 ro", strings.Join(pipeHolders, " & "))
		io.WriteString(conn, toJSON(object{"action": "exec", "args": []string{"sh", "-c", "exec >/dev/null 2>&1; " + script}})+"\n")
		pipe, err := os.Open(filepath.Join(dir, "pipe"))
		if err != nil {
			t.Fatal(err)
		}
		defer pipe.Close()
		assertReplyLine(t, conn, "", `"exit_code":0`)
		assertReplyLine(t, conn, `{"action":"stream","args":["sh","-c","sleep 600 3> pipe"]}`, "started")

		terminate(s, id)
		pipe.SetReadDeadline(time.Now().Add(testTimeout))
		if _, err := io.ReadAll(pipe); err != nil {
			t.Errorf("%s: a process is still running: %v", name, err)
		}
		assertClosed(t, conn)
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || s.Dir(id) != "" {
			t.Errorf("%s: the workspace still exists: %v", name, err)
		}
	}
}

func TestServerCreatesThousandSandboxes(t *testing.T) {
	t.Parallel()
	s := NewServer(t, nil)
	assertResponse(t, s, "POST /v1/sandboxes", `{"snapshot_tag":"base","n":1000}`, 201, "")
	ids := s.SandboxIDs()
	if len(ids) != 1000 {
		t.Fatalf("%d sandboxes", len(ids))
	}
	assertReplyLine(t, dialGuest(t, s, ids[999]), `{"action":"ping"}`, `"pong":true`)
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(s.dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the server's directory still exists: %v", err)
	}
}

func TestAgentServes64Connections(t *testing.T) {
	t.Parallel()
	s := NewServer(t, nil)
	id := createSandbox(t, s)
	var last net.Conn
	for range 64 {
		last = dialGuest(t, s, id)
	}
	extra := dialAddress(t, s.controller.GetGuest(id).Addr, "")
	io.WriteString(extra, `{"action":"ping"}`)
	extra.(*net.TCPConn).CloseWrite()
	extra.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
	if _, err := extra.Read(make([]byte, 1)); !os.IsTimeout(err) {
		t.Fatalf("the 65th connection was served: %v", err)
	}
	last.Close()
	extra.SetReadDeadline(time.Now().Add(testTimeout))
	if reply, _ := io.ReadAll(extra); !strings.Contains(string(reply), "authentication required") {
		t.Errorf("after a connection closed: got %q, expected a reply", reply)
	}
}

// The transcripts were recorded from forkd's own agent, running in "/".
func TestStockAgentTranscripts(t *testing.T) {
	t.Parallel()
	data, err := os.ReadFile("../testdata/transcripts/stock-agent.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	if _, noPython := exec.LookPath("python3"); noPython != nil || runtime.GOOS != "linux" {
		t.Skip("needs python3 and Linux")
	}
	s := NewServer(t, &Options{Guest: StockAgent})
	id := createSandbox(t, s)
	for line := range strings.Lines(string(data)) {
		pair := decodeJSON[object](t, line)
		if strings.Contains(pair["name"].(string), "node") {
			continue
		}
		var expected string
		if pair["reply"] != nil {
			expected = canonicalizeReply(t, []byte(toJSON(pair["reply"])))
		}
		got := strings.Join(exchangeLines(t, dialGuest(t, s, id), []string{toJSON(pair["request"])}), "\n")
		if got = strings.ReplaceAll(got, s.controller.GetGuest(id).Dir, "/"); got != expected {
			t.Errorf("%s:\n got %s\nexpected %s", pair["name"], got, expected)
		}
	}
}

func TestStockEvalWithoutPython(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	s := NewServer(t, &Options{Guest: StockAgent})
	assertResponse(t, s, "POST /v1/sandboxes/"+createSandbox(t, s)+"/eval", `{"code":"1"}`, 200, "needs python3")
}
