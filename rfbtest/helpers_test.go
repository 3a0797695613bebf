package rfbtest

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb/internal/wire"
)

const testTimeout = time.Minute

// must panics on err. It is for setup steps that are not under test.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func readFile(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %v waiting until %s", testTimeout, description)
		}
	}
}

// newRequest takes a route such as "GET /version". Its connection is not reused.
func newRequest(t *testing.T, s *Server, route, body string) *http.Request {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(t.Context(), method, s.URL+path, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	request.Close = true
	request.Header.Set("Authorization", "Bearer "+s.Token)
	request.Header.Set("Content-Type", "application/json")
	return request
}

func sendRequest(request *http.Request) (status int, body string, err error) {
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, string(data), err
}

// assertResponse sends a request, checks the status and a substring of the body, and returns the body.
func assertResponse(t *testing.T, s *Server, route, body string, expectedStatus int, expectedSubstring string) string {
	t.Helper()
	status, reply, err := sendRequest(newRequest(t, s, route, body))
	if err != nil || status != expectedStatus || !strings.Contains(reply, expectedSubstring) {
		t.Fatalf("%s %.200s = %d %.500s, %v; expected %d with %s", route, body, status, reply, err, expectedStatus, expectedSubstring)
	}
	return reply
}

func decodeJSON[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %.200q", err, text)
	}
	return value
}

type object = map[string]any

func createSandbox(t *testing.T, s *Server) (id string) {
	t.Helper()
	return createSandboxWithBody(t, s, `{"snapshot_tag":"base"}`)
}

func createSandboxWithBody(t *testing.T, s *Server, body string) (id string) {
	t.Helper()
	return decodeJSON[[]object](t, assertResponse(t, s, "POST /v1/sandboxes", body, 201, ""))[0]["id"].(string)
}

// runScript runs a script through the controller, and returns its output.
func runScript(t *testing.T, s *Server, id, script string) string {
	t.Helper()
	body := toJSON(object{"args": []string{"sh", "-c", script}})
	return decodeJSON[object](t, assertResponse(t, s, "POST /v1/sandboxes/"+id+"/exec", body, 200, `"exit_code":0`))["stdout"].(string)
}

// dialGuest returns a connection that is ready for the first request.
func dialGuest(t *testing.T, s *Server, id string) net.Conn {
	t.Helper()
	if guest := s.controller.GetGuest(id); guest.Netns == "" {
		return dialAddress(t, guest.Addr, s.AgentToken)
	}
	conn, err := s.dialPrivateSocket(t.Context(), id)
	return prepareConn(t, conn, err)
}

func dialAddress(t *testing.T, text, token string) net.Conn {
	t.Helper()
	address, err := wire.ParseAddress(text)
	if err != nil {
		t.Fatal(err)
	}
	conn, err := net.Dial(address.Network, address.Target)
	prepareConn(t, conn, err)
	if address.Network == "unix" {
		assertReplyLine(t, conn, "CONNECT 5000", "OK ")
	} else if token != "" {
		assertReplyLine(t, conn, toJSON(object{"action": "auth", "token": token}), `"ok":true`)
	}
	return conn
}

func prepareConn(t *testing.T, conn net.Conn, err error) net.Conn {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	conn.SetDeadline(time.Now().Add(testTimeout))
	return conn
}

// assertReplyLine sends a line and checks a substring of the one-line reply.
func assertReplyLine(t *testing.T, conn net.Conn, request, expectedSubstring string) {
	t.Helper()
	io.WriteString(conn, request+"\n")
	if line, err := wire.NewReader(conn).ReadLine(wire.MaxLine); err != nil || !strings.Contains(string(line), expectedSubstring) {
		t.Fatalf("%s = %s, %v; expected %s", request, line, err, expectedSubstring)
	}
}
