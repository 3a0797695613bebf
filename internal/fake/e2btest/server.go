// Package e2btest is a fake E2B on loopback: the control plane, the template
// builder, and envd behind its proxy. Commands are real processes on this host.
//
// Unlike E2B, it kills a sandbox's processes on a pause, runs every user's commands
// as the caller, copies only files in a fork or snapshot, does not enforce network
// rules, and records build steps without running them.
package e2btest

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rfb/rfb/internal/fake/cloud"
)

// Domain is the sandbox domain that GetEnv sets. It does not resolve.
const Domain = "sandbox.invalid"

var _ cloud.Fake = (*Server)(nil)

// A Server is a fake E2B.
type Server struct {
	*cloud.Server
	EnvdURL string // the sandbox proxy, on a port of its own

	t testing.TB

	mu                      sync.Mutex
	envdVersion             string
	clockOffset             time.Duration
	busyCount, sandboxLimit int
	sandboxes               map[string]*sandbox
	templates               map[string]*template // by name
	builds                  map[string]*build    // by id
}

// NewServer starts a fake with one template, "base". It closes when the test ends.
func NewServer(t testing.TB) *Server {
	t.Helper()
	secret := make([]byte, 20)
	rand.Read(secret)
	s := &Server{
		Server:      cloud.NewServer(t, fmt.Sprintf("e2b_%x", secret)),
		t:           t,
		envdVersion: "0.6.13",
		sandboxes:   map[string]*sandbox{},
		templates: map[string]*template{"base": {
			id: newID(), name: "base", ready: true, cpuCount: 2, memoryMiB: 512, maxCPUCount: 4, maxMemoryMiB: 2048,
		}},
		builds: map[string]*build{},
	}
	s.routeSandboxes()
	s.routeLifecycle()
	s.routeSnapshots()
	s.routeTemplates()
	s.Mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		writeError(w, http.StatusNotFound, "validation error: no matching operation was found")
	})
	s.EnvdURL = s.Listen(s.newEnvdHandler())
	return s
}

// GetEnv returns the variables that point a client, or E2B's own SDK, at the fake.
func (s *Server) GetEnv() []string {
	return []string{"E2B_API_KEY=" + s.Key, "E2B_API_URL=" + s.URL, "E2B_SANDBOX_URL=" + s.EnvdURL, "E2B_DOMAIN=" + Domain}
}

// SetEnvdVersion sets the envd version of later sandboxes. Below 0.5.7 it accepts only
// multipart uploads, below 0.5.2 it cannot close stdin, below 0.4.0 it has no default user,
// and below 0.3.0 it leaves stdin open.
func (s *Server) SetEnvdVersion(version string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.envdVersion = version
}

// addRoutes adds control-plane routes, whose handler runs under the server's lock.
func (s *Server) addRoutes(handler http.HandlerFunc, patterns ...string) {
	for _, pattern := range patterns {
		s.Mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("X-API-Key") != s.Key {
				writeError(w, http.StatusUnauthorized, "Invalid API key")
				return
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			s.expireSandboxes()
			w.Header().Set("Date", s.getTime().UTC().Format(http.TimeFormat))
			handler(w, r)
		})
	}
}

type object = map[string]any

// writeError responds as the control plane, the proxy and /files do: with a numeric code.
func writeError(w http.ResponseWriter, status int, format string, args ...any) {
	cloud.WriteJSON(w, status, object{"code": status, "message": fmt.Sprintf(format, args...)})
}

// decodeRequest reads a request's body, or rejects the request.
func decodeRequest(w http.ResponseWriter, r *http.Request, v any) bool {
	err := cloud.ReadJSON(r, v)
	if err != nil {
		writeError(w, http.StatusBadRequest, "Invalid request body: %v", err)
	}
	return err == nil
}

func newID() string { return "i" + strings.ToLower(rand.Text()[:20]) }
