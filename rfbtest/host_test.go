package rfbtest

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestFailPersistReportsErrorAfterChange(t *testing.T) {
	t.Parallel()
	s := NewServer(t, &Options{Fault: func(Request) Fault { return Fault{FailPersist: true} }})
	id := createSandbox(t, s) // forkd only logs this failure
	assertResponse(t, s, "POST /v1/sandboxes/"+id+"/branch", `{"tag":"a"}`, 500, "persist snapshot: rename")
	assertResponse(t, s, "POST /v1/snapshots/a/compact", `{"to":"b"}`, 500, "register compacted snapshot")
	assertResponse(t, s, "GET /v1/snapshots/b/info", "", 200, "")
	assertResponse(t, s, "DELETE /v1/snapshots/a", "", 500, "registry remove")
	assertResponse(t, s, "DELETE /v1/snapshots/a", "", 204, "") // the first one left the files
	assertResponse(t, s, "DELETE /v1/sandboxes/"+id, "", 500, "registry remove")
	assertResponse(t, s, "DELETE /v1/sandboxes/"+id, "", 404, "")

	assertResponse(t, s, "POST /v1/workspaces", `{"name":"w","snapshot_tag":"base"}`, 500, "persist workspace")
	assertResponse(t, s, "POST /v1/workspaces/w/suspend", "{}", 500, "persist suspend snapshot")
	assertResponse(t, s, "GET /v1/workspaces/w", "", 200, `"running"`)
	assertResponse(t, s, "GET /v1/sandboxes", "", 200, "[]")
	assertResponse(t, s, "GET /v1/snapshots/ws-w-state/info", "", 200, "")

	must(0, s.Restart())
	assertResponse(t, s, "GET /v1/workspaces/w", "", 200, `"stale"`)
	assertResponse(t, s, "POST /v1/workspaces/w/resume", "", 500, "update workspace")
	assertResponse(t, s, "GET /v1/workspaces/w", "", 200, `"running"`)
}

func TestFailSavePausesSourceUntilNextBranch(t *testing.T) {
	t.Parallel()
	s := NewServer(t, &Options{Fault: func(r Request) Fault {
		return Fault{FailSave: strings.Contains(string(r.Body), "fails")}
	}})
	id := createSandbox(t, s)
	assertResponse(t, s, "POST /v1/sandboxes/"+id+"/branch", `{"tag":"fails"}`, 500, "No space left")
	statuses := startRequests(t, s, "POST /v1/sandboxes/"+id+"/exec", `{"args":["true"]}`, 1)
	select {
	case status := <-statuses:
		t.Fatalf("the paused sandbox replied with status %d", status)
	case <-time.After(100 * time.Millisecond):
	}
	assertResponse(t, s, "POST /v1/sandboxes/"+id+"/branch", `{}`, 201, "")
	if status := <-statuses; status != 200 {
		t.Errorf("got status %d after the sandbox resumed, expected 200", status)
	}
}

// startRequests sends count copies of a request concurrently, and returns their statuses.
func startRequests(t *testing.T, s *Server, route, body string, count int) <-chan int {
	statuses := make(chan int, count)
	for range count {
		go func() {
			status, _, _ := sendRequest(newRequest(t, s, route, body))
			statuses <- status
		}()
	}
	return statuses
}

func TestFifthConcurrentBranchGets503(t *testing.T) {
	t.Parallel()
	var workTime atomic.Int64
	s := NewServer(t, &Options{Fault: func(Request) Fault { return Fault{WorkTime: time.Duration(workTime.Load())} }})
	assertResponse(t, s, "POST /v1/sandboxes", `{"snapshot_tag":"base","n":5}`, 201, "")
	workTime.Store(int64(time.Hour))
	statuses := make(chan int, 5)
	for _, id := range s.SandboxIDs() {
		go func() { statuses <- <-startRequests(t, s, "POST /v1/sandboxes/"+id+"/branch", "{}", 1) }()
	}
	if status := <-statuses; status != 503 {
		t.Errorf("got status %d, expected 503", status)
	}
}

func TestCreateDuringBranchReusesNamespace(t *testing.T) {
	t.Parallel()
	const create = `{"snapshot_tag":"base","per_child_netns":true}`
	s := NewServer(t, &Options{Remote: true, Fault: func(r Request) Fault {
		if strings.Contains(string(r.Body), "slow") {
			return Fault{WorkTime: time.Hour}
		}
		return Fault{}
	}})
	branch := "POST /v1/sandboxes/" + createSandboxWithBody(t, s, create) + "/branch"
	assertResponse(t, s, "POST /v1/sandboxes", create, 201, "rfbtest-child-2")
	<-startRequests(t, s, branch, `{"tag":"slow"}`, 2) // the 409 shows that the other is in progress
	assertResponse(t, s, "POST /v1/sandboxes", create, 201, "rfbtest-child-1")
}
