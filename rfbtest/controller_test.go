package rfbtest

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"
)

func TestControllerChecksHeaders(t *testing.T) {
	t.Parallel()
	s := NewServer(t, nil)
	for _, c := range []struct {
		route, header, value string
		status               int
	}{
		{"GET /healthz", "Authorization", "", 200},
		{"GET /version", "Authorization", "", 401},
		{"GET /unknown", "Authorization", "Bearer wrong", 401},
		{"GET /version", "Authorization", "bearer " + s.Token, 401},
		{"GET /version", "Authorization", "Bearer  " + s.Token, 200},
		{"POST /v1/sandboxes", "Content-Type", "text/plain", 415},
	} {
		request := newRequest(t, s, c.route, "{}")
		request.Header.Set(c.header, c.value)
		if status, body, err := sendRequest(request); status != c.status {
			t.Errorf("%+v: got %d %s, %v", c, status, body, err)
		}
	}
}

func TestProxyDropsAgentErrorsLikeRealController(t *testing.T) {
	t.Parallel()
	const emptyFailure = `{"stdout":"","stderr":"","exit_code":1}`
	for _, c := range []struct {
		guest       Guest
		route, body string
		status      int
		reply       string
	}{
		{StockAgent, "exec", `{"args":["no-such-program"]}`, 200, emptyFailure},
		{StockAgent, "exec", `{"args":["sleep","9"],"timeout_secs":0}`, 200, emptyFailure},
		{StockAgent, "exec", `{"args":["sh","-c","kill -9 $$"]}`, 200, `"exit_code":-9`},
		{RFBAgent, "exec", `{"args":["sleep","9"],"timeout_secs":0}`, 500, "invalid type: null"},
		{RFBAgent, "exec", `{"args":["printf","\\377"]}`, 500, "exec: parse response"},
		{RFBAgent, "exec", `{"args":["` + strings.Repeat("x", 1<<20) + `"]}`, 200, `"exit_code":0`},
		{RFBAgent, "eval", `{"code":"echo hi; exit 3"}`, 200, `{"result":null,"error":null,"exit_code":0}`},
	} {
		s := NewServer(t, &Options{Guest: c.guest, Remote: true})
		id := createSandbox(t, s)
		assertResponse(t, s, "GET /v1/sandboxes/"+id, "", 200, `"netns":"rfbtest-1","guest_addr":"127.0.0.1:0"`)
		assertResponse(t, s, "POST /v1/sandboxes/"+id+"/"+c.route, c.body, c.status, c.reply)
	}
}

func listSnapshots(t *testing.T, s *Server) (snapshots []string) {
	for _, snap := range decodeJSON[[]object](t, assertResponse(t, s, "GET /v1/snapshots", "", 200, "")) {
		snapshots = append(snapshots, toJSON([]any{snap["tag"], snap["status"], snap["bootable"]}))
	}
	return snapshots
}

func TestListSnapshotsReportsWritingBranchOnce(t *testing.T) {
	t.Parallel()
	for controller, lists := range map[Controller][2][]string{
		CurrentController: {
			{`["base","ready",true]`, `["new","ready",true]`, `["new","writing",false]`},
			{`["base","ready",true]`, `["new","ready",true]`},
		},
		ReleasedController: {{`["new","writing",null]`}, {`["new","ready",null]`}},
	} {
		s := NewServer(t, &Options{Controller: controller})
		id := createSandboxWithBody(t, s, `{"snapshot_tag":"base","live_fork":true}`)
		assertResponse(t, s, "POST /v1/sandboxes/"+id+"/branch", `{"tag":"new","mode":"live","wait":false}`, 202, `"writing"`)
		for _, expected := range lists {
			if got := listSnapshots(t, s); !slices.Equal(got, expected) {
				t.Errorf("controller %d lists %v, expected %v", controller, got, expected)
			}
		}
		assertResponse(t, s, "GET /v1/snapshots/base/info", "", 200, `"ancestors":[]`)
	}
}

func TestBranchCopiesWorkspaceAndTmp(t *testing.T) {
	t.Parallel()
	s := NewServer(t, &Options{Files: fstest.MapFS{"seed": {Data: []byte("seed ")}}})
	source := createSandbox(t, s)
	runScript(t, s, source, `echo 'echo ran' > run; chmod 700 run; mkdir -m 500 empty; mkfifo pipe
		printf 'tmp ' > "$TMPDIR/f"; ln -s "$TMPDIR/f" link`)
	assertResponse(t, s, "POST /v1/sandboxes/"+source+"/branch", `{"tag":"copy"}`, 201, `"branched_from":"`+source)
	assertResponse(t, s, "GET /v1/sandboxes/"+source, "", 200, `"branch_count":1`)
	runScript(t, s, source, `echo later | tee seed > "$TMPDIR/f"`)
	if got := runScript(t, s, createSandboxWithBody(t, s, `{"snapshot_tag":"copy"}`), "test -d empty && cat seed link && ./run"); got != "seed tmp ran\n" {
		t.Errorf("the copy has %q", got)
	}
}

func TestDiffBranchWithoutPreviousBranchLosesChanges(t *testing.T) {
	t.Parallel()
	s := NewServer(t, nil)
	id := createSandbox(t, s)
	runScript(t, s, id, "touch made")
	diff := func(tag string) (files string) {
		assertResponse(t, s, "POST /v1/sandboxes/"+id+"/branch", `{"mode":"diff","tag":"`+tag+`"}`, 201, "diff_ms")
		return runScript(t, s, createSandboxWithBody(t, s, `{"snapshot_tag":"`+tag+`"}`), "ls")
	}
	if first, second := diff("a"), diff("b"); first != "made\n" || second != first {
		t.Errorf("intact diffs contain %q and %q", first, second)
	}
	assertResponse(t, s, "DELETE /v1/snapshots/b", "", 204, "")
	if files := diff("c"); files != "" {
		t.Errorf("a diff over a deleted branch contains %q, expected no files", files)
	}
	assertResponse(t, s, "DELETE /v1/snapshots/c", "", 204, "")
	assertResponse(t, s, "DELETE /v1/snapshots/base", "", 204, "")
	assertResponse(t, s, "POST /v1/sandboxes/"+id+"/branch", `{"mode":"diff"}`, 500, "os error 2")
}

func TestDeleteChainedSnapshotRequiresForceOrCascade(t *testing.T) {
	t.Parallel()
	s := NewServer(t, &Options{Snapshots: []string{}})
	assertResponse(t, s, "POST /v1/snapshots", `{"tag":"a","kernel":".","rootfs":"."}`, 201, `"ready"`)
	for _, link := range [][2]string{{"a", "b"}, {"b", "c"}, {"c", "d"}} {
		id := createSandboxWithBody(t, s, toJSON(object{"snapshot_tag": link[0]}))
		assertResponse(t, s, "POST /v1/sandboxes/"+id+"/branch", toJSON(object{"mode": "diff", "parent_tag": link[0], "tag": link[1]}), 201, "")
	}
	assertResponse(t, s, "GET /v1/snapshots/c/info", "", 200, `"ancestors":["a","b"]`)
	assertResponse(t, s, "DELETE /v1/snapshots/a", "", 409, "[b]")
	assertResponse(t, s, "DELETE /v1/snapshots/a?force=true", "", 204, "")
	assertResponse(t, s, "POST /v1/sandboxes", `{"snapshot_tag":"c"}`, 500, "resolve chain")
	assertResponse(t, s, "DELETE /v1/snapshots/b?cascade=true", "", 204, "")
	if remaining := listSnapshots(t, s); remaining != nil {
		t.Errorf("got %v remaining, expected none", remaining)
	}
}

func TestSharedTapRejectsSecondSandbox(t *testing.T) {
	t.Parallel()
	s := NewServer(t, &Options{SharedTap: true})
	assertResponse(t, s, "POST /v1/sandboxes", `{"snapshot_tag":"base","n":2}`, 500, "Resource busy")
	first := createSandbox(t, s)
	assertResponse(t, s, "POST /v1/sandboxes", `{"snapshot_tag":"base"}`, 500, "Resource busy")
	assertResponse(t, s, "POST /v1/sandboxes", `{"snapshot_tag":"base","n":2,"per_child_netns":true}`, 201, `"netns":null`)
	assertResponse(t, s, "DELETE /v1/sandboxes/"+first, "", 204, "")
	if createSandbox(t, s); len(s.SandboxIDs()) != 3 {
		t.Errorf("sandboxes are %v, expected 3", s.SandboxIDs())
	}
}

func TestCancelledBranchKillsSource(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	s := NewServer(t, &Options{Fault: func(r Request) (f Fault) {
		if strings.HasSuffix(r.Op, "/branch") {
			cancel()
			f.Delay = time.Hour
		}
		return f
	}})
	id := createSandbox(t, s)
	sendRequest(newRequest(t, s, "POST /v1/sandboxes/"+id+"/branch", "{}").WithContext(ctx))
	waitUntil(t, "the source is dead", func() bool {
		status, body, _ := sendRequest(newRequest(t, s, "POST /v1/sandboxes/"+id+"/ping", ""))
		return status == http.StatusInternalServerError && strings.Contains(body, "ping: connect")
	})
	assertResponse(t, s, "DELETE /v1/sandboxes/"+id, "", 204, "")
}

func TestWorkspaceSuspendAndResumePreserveFiles(t *testing.T) {
	t.Parallel()
	s := NewServer(t, &Options{SharedTap: true})
	getLiveID := func(reply string) string { return decodeJSON[object](t, reply)["live_sandbox_id"].(string) }
	first := getLiveID(assertResponse(t, s, "POST /v1/workspaces", `{"name":"w","snapshot_tag":"base","per_child_netns":true}`, 201, `"running"`))
	assertResponse(t, s, "POST /v1/workspaces", `{"name":"w","snapshot_tag":"base"}`, 409, "already exists")
	assertResponse(t, s, "POST /v1/workspaces/w/resume", "", 400, "already Running")
	if err := os.WriteFile(filepath.Join(s.Dir(first), "f"), []byte("kept"), 0o666); err != nil {
		t.Fatal(err)
	}
	assertResponse(t, s, "POST /v1/workspaces/w/suspend", "{}", 200, `"current_state_tag":"ws-w-state","status":"suspended"`)
	assertResponse(t, s, "POST /v1/workspaces/w/suspend", "{}", 400, "not Running")
	assertResponse(t, s, "GET /v1/sandboxes/"+first, "", 404, "")

	other := createSandbox(t, s)
	assertResponse(t, s, "POST /v1/workspaces/w/resume", "", 500, "Resource busy") // resume drops per_child_netns
	assertResponse(t, s, "DELETE /v1/sandboxes/"+other, "", 204, "")
	second := getLiveID(assertResponse(t, s, "POST /v1/workspaces/w/resume", "", 200, `"running"`))
	if got := runScript(t, s, second, "cat f"); got != "kept" || second == first {
		t.Errorf("sandbox %s, after %s, contains %q", second, first, got)
	}

	assertResponse(t, s, "DELETE /v1/sandboxes/"+second, "", 204, "")
	assertResponse(t, s, "GET /v1/workspaces", "", 200, `"running"`)
	assertResponse(t, s, "POST /v1/workspaces/w/suspend", "{}", 404, "is gone")
	assertResponse(t, s, "DELETE /v1/workspaces/w", "", 204, "")
	assertResponse(t, s, "GET /v1/workspaces/w", "", 404, "workspace w not found")

	long := strings.Repeat("w", 56)
	assertResponse(t, s, "POST /v1/workspaces", `{"name":"`+long+`","snapshot_tag":"base"}`, 201, "")
	assertResponse(t, s, "POST /v1/workspaces/"+long+"/suspend", "{}", 500, "state tag")
}
