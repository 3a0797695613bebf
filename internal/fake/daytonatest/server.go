// Package daytonatest is a loopback Daytona whose commands are real processes.
//
// It has the API, the toolbox proxy and the object store, each on its own port.
// Sandboxes and snapshots pass through Daytona's intermediate states, advancing
// by one on each request. Command sessions, which the driver does not use, are absent.
package daytonatest

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rfb/rfb/internal/fake/cloud"
)

// A Server is a fake Daytona.
type Server struct {
	*cloud.Server
	ProxyURL string // serves /toolbox/<id>/ and build logs

	t                  testing.TB
	isOpenSource       atomic.Bool
	badGatewayInterval atomic.Int64
	executeCount       atomic.Int64
	terminalShell      atomic.Pointer[string]
	terminals          sync.Map // by "SANDBOX/SESSION"

	mu        sync.Mutex // held throughout each API request
	serial    int
	sandboxes []*sandbox
	snapshots []*snapshot
	logs      map[string]string // by the id of what was built
	images    map[string]*image // by Dockerfile and context hashes
	failStart bool

	maxTTLMinutes       int
	isNetworkRestricted bool
}

var _ cloud.Fake = (*Server)(nil)

// NewServer starts a fake that lasts until the test ends. It has the snapshots "daytona-small" and "daytona-medium".
func NewServer(t testing.TB) *Server {
	t.Helper()
	s := &Server{
		Server: cloud.NewServer(t, "dtn_fake0123456789abcdef0123456789"),
		t:      t,
		logs:   map[string]string{},
		images: map[string]*image{},
	}
	s.addBuiltinSnapshots()
	s.ProxyURL = s.Listen(s.requireKey(s.newProxyHandler()))
	s.serveStorage()
	for pattern, handle := range map[string]apiHandler{
		"POST /api/sandbox":                                     s.createSandbox,
		"GET /api/sandbox":                                      s.listSandboxes,
		"GET /api/sandbox/{id}":                                 s.withSandbox(s.getSandbox),
		"DELETE /api/sandbox/{id}":                              s.withSandbox(s.deleteSandbox),
		"POST /api/sandbox/{id}/start":                          s.withSandbox(s.startSandbox),
		"POST /api/sandbox/{id}/stop":                           s.withSandbox(s.stopSandbox),
		"POST /api/sandbox/{id}/{timer}/{minutes}":              s.withSandbox(s.setTimer),
		"POST /api/sandbox/{id}/recover":                        s.withSandbox(s.recoverSandbox),
		"POST /api/sandbox/{id}/network-settings":               s.withSandbox(s.updateNetwork),
		"GET /api/sandbox/{id}/toolbox-proxy-url":               s.withSandbox(s.getToolboxURL),
		"GET /api/sandbox/{id}/ports/{port}/signed-preview-url": s.withSandbox(s.getPreviewURL),
		"GET /api/sandbox/{id}/build-logs-url":                  s.getLogsURL,
		"POST /api/snapshots":                                   s.createSnapshot,
		"GET /api/snapshots":                                    s.listSnapshots,
		"GET /api/snapshots/{id}":                               s.getSnapshot,
		"DELETE /api/snapshots/{id}":                            s.deleteSnapshot,
		"POST /api/snapshots/{id}/activate":                     s.activateSnapshot,
		"GET /api/snapshots/{id}/build-logs-url":                s.getLogsURL,
		"GET /api/object-storage/push-access":                   s.getPushAccess,
	} {
		s.Mux.Handle(pattern, s.requireKey(s.newAPIHandler(handle)))
	}
	return s
}

// GetEnv returns the variables that point this module, or Daytona's SDK, at the fake.
func (s *Server) GetEnv() []string {
	return []string{"DAYTONA_API_KEY=" + s.Key, "DAYTONA_API_URL=" + s.URL + "/api"}
}

// EmulateOpenSource switches from the hosted service to the last public server, 0.190.0,
// which silently ignores ttlMinutes, has no kvm field, and sends file errors without a body.
func (s *Server) EmulateOpenSource() { s.isOpenSource.Store(true) }

// An apiHandler returns the reply's JSON value, or an apiError.
type apiHandler func(r *http.Request) any

type apiError struct {
	status  int
	message string
}

func newAPIError(status int, format string, args ...any) apiError {
	return apiError{status, fmt.Sprintf(format, args...)}
}

func (f apiError) write(w http.ResponseWriter, r *http.Request) {
	cloud.WriteJSON(w, f.status, map[string]any{
		"path": r.URL.Path, "timestamp": time.Now().UTC(),
		"statusCode": f.status, "error": http.StatusText(f.status), "message": f.message,
	})
}

func (s *Server) newAPIHandler(handle apiHandler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		switch reply := handle(r).(type) {
		case nil:
		case apiError:
			reply.write(w, r)
		default:
			cloud.WriteJSON(w, http.StatusOK, reply)
		}
	})
}

func (s *Server) requireKey(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+s.Key {
			newAPIError(http.StatusUnauthorized, "Invalid credentials").write(w, r)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (s *Server) newID() string {
	s.serial++
	return fmt.Sprintf("%08x-7a27-4dc8-9b28-371c9cd8423a", s.serial)
}

// A lifecycle is a state and those that will follow it.
type lifecycle struct {
	State       string `json:"state"`
	ErrorReason string `json:"errorReason,omitempty"`

	next []string
}

func (l *lifecycle) setStates(states ...string) { l.State, l.next = states[0], states[1:] }

func (l *lifecycle) advance() {
	if len(l.next) > 0 {
		l.setStates(l.next...)
	}
}
