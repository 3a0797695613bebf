package rfbtest

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestRequestsAreLoggedInOrder(t *testing.T) {
	t.Parallel()
	s := NewServer(t, nil)
	id := createSandbox(t, s)
	assertResponse(t, s, "POST /v1/sandboxes/"+id+"/ping?x", "", 200, "pong")
	assertReplyLine(t, dialGuest(t, s, id), `{"action":"ls","path":"."}`, "entries")
	var got []string
	for _, r := range s.Requests() {
		line := strings.Join([]string{r.Sandbox, r.Op, r.Path, string(r.Body)}, "|")
		got = append(got, strings.NewReplacer(id, "ID", s.AgentToken, "T").Replace(line))
	}
	expected := []string{
		`|POST /v1/sandboxes|/v1/sandboxes|{"snapshot_tag":"base"}`,
		`ID|POST /v1/sandboxes/{id}/ping|/v1/sandboxes/ID/ping?x|`,
		`ID|ping||{"action":"ping"}`,
		`ID|auth||{"action":"auth","token":"T"}`,
		`ID|ls|.|{"action":"ls","path":"."}`,
	}
	if !slices.Equal(got, expected) {
		t.Errorf("got\n%s", strings.Join(got, "\n"))
	}
}

func TestRequestsAreBounded(t *testing.T) {
	t.Parallel()
	for _, size := range []int{10, 100_000} {
		var s Server
		body := make([]byte, size)
		for i := range 2 * maxLoggedRequests {
			s.log.add(Request{Op: strconv.Itoa(i), Body: body})
		}
		kept, total := s.Requests(), 0
		for _, r := range kept {
			total += len(r.Body)
		}
		if len(kept) != maxLoggedRequests || kept[0].Op != strconv.Itoa(maxLoggedRequests) || total != min(size*maxLoggedRequests, maxBodyBytes) {
			t.Errorf("size %d: kept %d from %s, with %d bytes", size, len(kept), kept[0].Op, total)
		}
	}
}

func newFaultyServer(t *testing.T, guest Guest, op string, fault Fault) *Server {
	return NewServer(t, &Options{Guest: guest, Fault: func(r Request) Fault {
		if r.Op == op {
			return fault
		}
		return Fault{}
	}})
}

func TestControllerAppliesFaults(t *testing.T) {
	t.Parallel()
	const wait = 50 * time.Millisecond
	for _, c := range []struct {
		fault        Fault
		status       int // 0 is no HTTP reply
		body         string
		sandboxCount int
	}{
		{Fault{Delay: wait}, 201, "guest_addr", 1},
		{Fault{Hold: wait}, 201, "guest_addr", 1},
		{Fault{Reset: true}, 0, "", 1},
		{Fault{Drop: true}, 0, "", 0},
		{Fault{Reply: []byte("garbage\n")}, 0, "", 0},
		{Fault{Status: 503}, 503, `{"error":"service unavailable"}`, 0},
		{Fault{Error: "full"}, 500, `{"error":"full"}`, 0},
		{Fault{Status: 200, Reply: []byte("<html>")}, 200, "<html>", 0},
	} {
		s, start := newFaultyServer(t, RFBAgent, "POST /v1/sandboxes", c.fault), time.Now()
		status, body, _ := sendRequest(newRequest(t, s, "POST /v1/sandboxes", `{"snapshot_tag":"base"}`))
		if status != c.status || !strings.Contains(body, c.body) || len(s.SandboxIDs()) != c.sandboxCount || time.Since(start) < c.fault.Delay+c.fault.Hold {
			t.Errorf("%+v: got %d %s and %v after %v", c, status, body, s.SandboxIDs(), time.Since(start))
		}
	}
}

func TestGuestsApplyFaults(t *testing.T) {
	t.Parallel()
	const wait = 50 * time.Millisecond
	for _, guest := range []Guest{RFBAgent, StockAgent, ZBRTGuest} {
		for _, c := range []struct {
			fault         Fault
			replies, runs bool
		}{
			{Fault{Delay: wait}, true, true},
			{Fault{Hold: wait}, true, true},
			{Fault{Reset: true}, false, true},
			{Fault{Drop: true}, false, false},
			{Fault{Error: "injected"}, true, false},
		} {
			s, marker := newFaultyServer(t, guest, "exec", c.fault), filepath.Join(t.TempDir(), "ran")
			conn, start := dialGuest(t, s, createSandbox(t, s)), time.Now()
			request, exchange := toJSON(object{"action": "exec", "args": []string{"touch", marker}}), exchangeLines
			if guest == ZBRTGuest {
				request, exchange = toJSON(object{"argv": []string{"touch", marker}}), exchangeFrames
			}
			reply := strings.TrimPrefix(strings.Join(exchange(t, conn, []string{request}), ""), "closed")
			_, err := os.Stat(marker)
			if (reply != "") != c.replies || !strings.Contains(reply, c.fault.Error) || (err == nil) != c.runs || time.Since(start) < c.fault.Hold {
				t.Errorf("guest %d, %+v: reply %q, marker %v", guest, c, reply, err)
			}
		}
	}
}

func TestRawReplyFaultDiscardsPipelinedRequests(t *testing.T) {
	t.Parallel()
	s := newFaultyServer(t, OldRFBAgent, "ping", Fault{Delay: time.Millisecond, Reply: []byte("garbage")})
	id := createSandbox(t, s)
	conn := dialGuest(t, s, id)
	io.WriteString(conn, `{"action":"ping"}`+"\n"+`{"action":"write","path":"f","data":""}`+"\n")
	if got, _ := io.ReadAll(conn); string(got) != "garbage" {
		t.Errorf("read %q", got)
	}
	if s.Close(); s.Requests()[len(s.Requests())-1].Op != "ping" {
		t.Errorf("served %q", s.Requests())
	}
}

func TestCloseInterruptsFaultDelays(t *testing.T) {
	t.Parallel()
	for _, fault := range []Fault{{Delay: time.Hour}, {Hold: time.Hour}} {
		s := newFaultyServer(t, RFBAgent, "ping", fault)
		conn := dialGuest(t, s, createSandbox(t, s))
		io.WriteString(conn, `{"action":"ping"}`+"\n")
		waitUntil(t, "the ping arrives", func() bool { return len(s.Requests()) == 3 })
		s.Close()
		assertClosed(t, conn)
	}
}
