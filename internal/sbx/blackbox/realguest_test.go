//go:build unix

package blackbox

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rfb/rfb/internal/fake/cloud"
)

// TestRealGuest drives the guest at $RFB_TEST_GUEST, which must be a process of
// this machine. $RFB_TEST_BARE says that it has only the stock RFB image's programs.
func TestRealGuest(t *testing.T) {
	address := os.Getenv("RFB_TEST_GUEST")
	if address == "" {
		t.Skip("RFB_TEST_GUEST is not set")
	}
	if os.Getenv("RFB_TEST_TRANSPORT") == "zbrt" && !strings.HasPrefix(address, "uds:") {
		t.Skip("no controller reports a ZBRT guest on TCP")
	}
	url := startStubController(t, address)
	checks := []func(*session){
		checkGuest, checkExitCodesAndOutput, checkShellMetacharacters, checkBackground,
		checkDetachedChildSurvives, checkTerminationKillsDescendants, checkNamedPipe,
		checkStdinDelivery, checkArgv, checkOutputOrder, checkSignalNames, checkForwarding,
		func(s *session) {
			s.uploadProject("--exclude", "secret")
			checkReturnedChanges(s)
		},
	}
	if os.Getenv("RFB_TEST_BARE") != "" {
		checks = []func(*session){checkMinimalImage, checkDiffIsUnsupported}
	}
	for _, check := range checks {
		u := newUser(t, "SBX_DEFAULT_PLATFORM=forkd", "FORKD_URL="+url, "FORKD_AGENT_TOKEN="+os.Getenv("FORKD_AGENT_TOKEN"))
		check((&session{user: u, platform: "forkd"}).createSandbox())
	}
}

// startStubController starts a minimal controller whose every workspace is the guest at address.
func startStubController(t *testing.T, address string) (url string) {
	type object = map[string]any
	var name atomic.Value
	vm := object{"id": "sb-real", "guest_addr": address}
	workspace := func() object { return object{"name": name.Load(), "status": "running", "live_sandbox_id": "sb-real"} }
	mux := http.NewServeMux()
	for route, reply := range map[string]func(request object) any{
		"GET /v1/snapshots":         func(object) any { return []object{{"tag": "base"}} },
		"GET /v1/sandboxes":         func(object) any { return []object{vm} },
		"GET /v1/sandboxes/sb-real": func(object) any { return vm },
		"GET /v1/workspaces":        func(object) any { return []object{workspace()} },
		"POST /v1/workspaces": func(request object) any {
			name.Store(request["name"])
			return workspace()
		},
		"POST /v1/sandboxes/sb-real/exec": func(request object) any {
			return proxyToGuest(t, address, object{"action": "exec", "args": request["args"], "timeout": request["timeout_secs"]})
		},
	} {
		mux.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) {
			var request object
			cloud.ReadJSON(r, &request)
			cloud.WriteJSON(w, http.StatusOK, reply(request))
		})
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func proxyToGuest(t *testing.T, address string, request any) (reply json.RawMessage) {
	conn, err := net.Dial("tcp", address)
	if err == nil {
		defer conn.Close()
		json.NewEncoder(conn).Encode(request)
		reply, err = io.ReadAll(conn)
	}
	if err != nil {
		t.Error(err)
	}
	return reply
}
