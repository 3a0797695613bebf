package codesandbox

import (
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/msgpack"
	"github.com/rfb/rfb/internal/websocket"
)

// newScriptedConnection returns a connection whose agent passes every call after the join to respond.
func newScriptedConnection(t *testing.T, respond func(id any, send func(msgpack.Map) error)) *connection {
	opts := startAPI(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/agent/" {
			fmt.Fprintf(w, `{"success":true,"data":{"pitcher_url":"ws://%s/agent","user_workspace_path":"/w"}}`, r.Host)
			return
		}
		conn, err := websocket.Accept(w, r)
		if err != nil {
			return
		}
		defer conn.Close()
		send := func(m msgpack.Map) error { return conn.Write(websocket.Binary, msgpack.Encode(m)) }
		for _, data, err := conn.Read(); err == nil; _, data, err = conn.Read() {
			conn.Write(websocket.Text, nil)
			if request, _ := msgpack.Decode(data); request.GetString("method") == "client/join" {
				send(msgpack.Map{"id": request["id"], "status": 0})
			} else {
				respond(request["id"], send)
			}
		}
	})
	return newTestPlatform(t, opts, nil).newConnection("a", startOptions{})
}

func TestRunReportsMisbehavingAgent(t *testing.T) {
	type sender = func(msgpack.Map) error
	newShellReply := func(id any, status string) msgpack.Map {
		return msgpack.Map{"id": id, "status": 0, "result": msgpack.Map{"shellId": "s", "status": status}}
	}
	newOutput := func(text string) msgpack.Map {
		return msgpack.Map{"method": "shell/out", "params": msgpack.Map{"shellId": "s", "out": text}}
	}
	sendEndlessOutput := func(send sender) {
		for chunk := newOutput(strings.Repeat("x", 1<<20)); send(chunk) == nil; {
		}
	}
	for name, c := range map[string]struct {
		expected string
		respond  func(id any, send sender)
	}{
		"output after the exit": {"exit 7", func(id any, send sender) {
			send(newShellReply(id, "FINISHED"))
			send(newOutput("{sbx:ICA3:4:sbx}"))
		}},
		"no output at all":               {"did not run sh", func(id any, send sender) { send(newShellReply(id, "ERROR")) }},
		"no shell ID":                    {"no shellId", func(id any, send sender) { send(msgpack.Map{"id": id, "status": 0}) }},
		"no status":                      {"rejected", func(id any, send sender) { send(msgpack.Map{"id": id}) }},
		"excess output before the reply": {"output exceeds", func(_ any, send sender) { sendEndlessOutput(send) }},
		"excess output after the reply": {"output exceeds", func(id any, send sender) {
			send(newShellReply(id, "RUNNING"))
			sendEndlessOutput(send)
		}},
		"a read-only token": {"sandbox:edit_code", func(id any, send sender) {
			send(msgpack.Map{"id": id, "status": 1, "error": msgpack.Map{"code": codeNoAccess, "message": "\x1b[2J"}})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, err := newScriptedConnection(t, c.respond).runScript(t.Context(), ":")
			if assertError(t, err, c.expected); strings.Contains(fmt.Sprint(err), "\x1b") {
				t.Errorf("got %q, expected no control character", err)
			}
		})
	}
}

func TestUnreachableAgentErrorOmitsToken(t *testing.T) {
	t.Parallel()
	opts := startAPI(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"success":true,"data":{"pitcher_url":"ws://%s","pitcher_token":"agent-secret","user_workspace_path":"/w","vm_agent_type":"pint"}}`, r.Host)
	})
	_, err := newTestPlatform(t, opts, nil).startVM(t.Context(), "a", startOptions{})
	if assertError(t, err, "Pint"); strings.Contains(fmt.Sprint(err), "agent-secret") {
		t.Errorf("got %v, expected no token", err)
	}
}

// A pipeListener accepts one connection. A test with a fake clock cannot use sockets.
type pipeListener struct {
	net.Listener
	conn net.Conn
}

func (l *pipeListener) Close() error { return nil }

func (l *pipeListener) Accept() (conn net.Conn, err error) {
	if conn, l.conn = l.conn, nil; conn == nil {
		err = net.ErrClosed
	}
	return conn, err
}

// newPipeConnection returns a connection whose agent replies to the first replyCount
// calls on each WebSocket. It sends a WebSocket's methods to closed when that closes.
func newPipeConnection(t *testing.T, replyCount int, closed chan<- []string) *connection {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			io.WriteString(w, `{"success":true,"data":{"pitcher_url":"ws://pipe","user_workspace_path":"/w"}}`)
			return
		}
		conn, _ := websocket.Accept(w, r)
		var methods []string
		for _, data, err := conn.Read(); err == nil; _, data, err = conn.Read() {
			request, _ := msgpack.Decode(data)
			if methods = append(methods, request.GetString("method")); len(methods) <= replyCount {
				conn.Write(websocket.Binary, msgpack.Encode(msgpack.Map{"id": request["id"], "status": 0}))
			}
		}
		closed <- methods
	})
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		local, remote := net.Pipe()
		go http.Serve(&pipeListener{conn: remote}, handler)
		return local, nil
	}}
	t.Cleanup(transport.CloseIdleConnections)
	return newTestPlatform(t, Options{BaseURL: "http://pipe"}, transport).newConnection("a", startOptions{})
}

func TestKeepaliveDetectsDeadConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		closed, start := make(chan []string, 1), time.Now()
		_, err := newPipeConnection(t, 2, closed).withAgent(t.Context(), func(a *agent) (any, error) {
			return nil, a.waitForOutput(t.Context(), &terminal{})
		})
		if expected := 2*keepaliveInterval + callTimeout; !driver.IsTransient(err) || time.Since(start) != expected {
			t.Errorf("got %v after %v, expected a transient error after %v", err, time.Since(start), expected)
		}
		if got, expected := (<-closed)[:3], []string{"client/join", "system/update", "system/update"}; !slices.Equal(got, expected) {
			t.Errorf("got %q, expected %q", got, expected)
		}
	})
}

func TestIdleWebSocketIsClosedAndReopenedOnDemand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		closed := make(chan []string, 1)
		c := newPipeConnection(t, math.MaxInt, closed)
		for range 2 {
			assertNoError(t, c.writeFile(t.Context(), "a", nil))
			time.Sleep(agentIdleTimeout - time.Second)
			assertNoError(t, c.writeFile(t.Context(), "a", nil))
			lastUse := time.Now()
			if <-closed; time.Since(lastUse) != agentIdleTimeout {
				t.Errorf("closed %v after its last use, expected %v", time.Since(lastUse), agentIdleTimeout)
			}
		}
	})
}

// FuzzDispatchMessage checks that a terminal receives only text that the agent sent.
func FuzzDispatchMessage(f *testing.F) {
	f.Add(
		msgpack.Encode(msgpack.Map{"method": "shell/out", "params": msgpack.Map{"shellId": "s", "out": "a"}}),
		msgpack.Encode(msgpack.Map{"id": 0, "status": 0, "result": msgpack.Map{"shellId": "s", "buffer": []any{"b", 1}}}),
	)
	f.Fuzz(func(t *testing.T, first, second []byte) {
		a, term := &agent{pending: map[int64]func(msgpack.Map){}}, new(terminal)
		a.terminals.openingCount = 1
		a.registerCall(func(reply msgpack.Map) {
			result, _ := parseReply("shell/create", reply)
			a.terminals.registerTerminal(term, result)
		})
		for _, data := range [][]byte{first, second} {
			if message, err := msgpack.Decode(data); err == nil {
				a.dispatchMessage(message)
			}
		}
		if len(term.unread) > len(first)+len(second) || term.id == "" && len(term.unread) > 0 {
			t.Errorf("terminal %q got %q", term.id, term.unread)
		}
	})
}
