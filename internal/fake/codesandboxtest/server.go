// Package codesandboxtest is a fake CodeSandbox on loopback: the REST API, and
// an agent for each VM whose commands are real processes. It isolates nothing.
//
// The service's own replies were never recorded. These follow the vendor's API
// description, and its official client accepts them. Where that description
// leaves a choice, the fake uses the stricter behavior.
package codesandboxtest

import (
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/rfb/rfb/internal/fake/cloud"
)

const universalTemplate = "pcz35m"

// A Server is the fake. It implements cloud.Fake.
type Server struct {
	*cloud.Server
	agentURL string

	mu        sync.Mutex // also guards the fields of every vm
	lastID    int
	vms       map[string]*vm
	templates map[string]*template // by tag, and by namespace@alias
	tokens    map[string]*vm       // each is valid for one connection
	calls     []string
	commands  []string
	timing    Timing
	faults    []fault
}

var _ cloud.Fake = (*Server)(nil)

// NewServer starts a fake that lasts until the test ends.
func NewServer(t testing.TB) *Server {
	t.Helper()
	s := &Server{
		Server:    cloud.NewServer(t, "csb_v1_fake0123456789abcdef"),
		vms:       map[string]*vm{},
		templates: map[string]*template{},
		tokens:    map[string]*vm{},
	}
	s.agentURL = "ws" + s.Listen(http.HandlerFunc(s.serveAgent))[len("http"):]
	for pattern, handleRequest := range map[string]handler{
		"POST /sandbox/{template}/fork":    s.forkVM,
		"GET /sandbox":                     s.listVMs,
		"GET /sandbox/{id}":                s.withVM(s.getVM),
		"POST /sandbox/{id}/tokens":        s.withVM(createPreviewToken),
		"POST /vm/{id}/start":              s.withVM(s.startVM),
		"POST /vm/{id}/hibernate":          s.withVM(newStopHandler(bootResume)),
		"POST /vm/{id}/shutdown":           s.withVM(newStopHandler(bootClean)),
		"PUT /vm/{id}/hibernation_timeout": s.withVM(setIdleTimeout),
		"DELETE /vm/{id}":                  s.withVM(s.deleteVM),
		"POST /templates":                  s.newTemplate,
		"PUT /vm/alias/{space}/{alias}":    s.setAlias,
	} {
		s.Mux.HandleFunc(pattern, s.serve(handleRequest))
	}
	return s
}

// GetEnv returns the variables that point sbx at the fake.
func (s *Server) GetEnv() []string {
	return []string{"CODESANDBOX_API_KEY=" + s.Key, "CODESANDBOX_API_URL=" + s.URL}
}

// ListSandboxIDs omits the hibernated sandboxes that a finished template consists of.
func (s *Server) ListSandboxIDs() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(s.Server.ListSandboxIDs(), func(id string) bool {
		v := s.vms[id]
		return v.template != nil && v.template.hasAlias && !v.IsRunning()
	})
}

// ListCalls returns the methods that the agents have received.
func (s *Server) ListCalls() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}

// ListCommands returns the command line of every terminal so far.
func (s *Server) ListCommands() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.commands)
}

// A handler runs with mu held. It returns a status, and the reply's data or its error.
type handler func(r *http.Request, b body) (status int, data any)

type object = map[string]any

// A body has the fields of every request.
type body struct {
	Title, Tier, ForkOf string
	Tags                []string
	Privacy             *int
	PrivatePreview      bool       `json:"private_preview"`
	ExpiresAt           *time.Time `json:"expires_at"`
	TagID               string     `json:"tag_id"`
	IdleSeconds         *int       `json:"hibernation_timeout_seconds"`
}

func (s *Server) serve(handleRequest handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		fault := s.takeFault(r.Method + " " + r.URL.Path)
		if fault == Reject {
			http.Error(w, "<html>Bad Gateway</html>", http.StatusBadGateway)
			return
		}
		status, data := s.buildReply(r, handleRequest)
		switch {
		case fault == LoseReply:
			panic(http.ErrAbortHandler)
		case status >= http.StatusBadRequest:
			cloud.WriteJSON(w, status, object{"success": false, "errors": []any{data}})
		default:
			cloud.WriteJSON(w, status, object{"success": true, "errors": []any{}, "data": data})
		}
	}
}

func (s *Server) buildReply(r *http.Request, handleRequest handler) (int, any) {
	if r.Header.Get("Authorization") != "Bearer "+s.Key {
		return http.StatusForbidden, object{"message": "Invalid token"}
	}
	var b body
	switch err := cloud.ReadJSON(r, &b); {
	case err != nil:
		return http.StatusBadRequest, err.Error()
	case len(b.Tags) > 10, len(b.Title) > 255, b.IdleSeconds != nil && (*b.IdleSeconds < 1 || *b.IdleSeconds > 86400):
		return http.StatusUnprocessableEntity, "A value is out of range"
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return handleRequest(r, b)
}
