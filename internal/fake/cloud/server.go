package cloud

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rfb/rfb/internal/fake/vm"
)

// A Server is the part of a fake platform that does not depend on its protocol.
// Its methods are safe for concurrent use.
type Server struct {
	URL   string         // http://127.0.0.1:port
	Key   string         // the API key, which the fake's handlers must check
	Mux   *http.ServeMux // the fake adds its routes here
	Store *Store         // object storage, on a port of its own

	t            testing.TB
	dir          string // contains the machines and images
	dirCount     atomic.Int64
	delay        atomic.Int64
	truncateNext atomic.Bool
	failBuild    atomic.Bool

	mu        sync.Mutex
	requests  []Request
	machines  []*Machine
	builds    []Build
	listeners []*httptest.Server
}

// A Request is one entry of a Server's log.
type Request struct {
	Method string
	Path   string
	Query  string // still encoded
	Header http.Header
}

func (r Request) String() string { return r.Method + " " + r.Path }

// NewServer starts a server with no routes. When the test ends, the server
// closes and its machines are destroyed.
func NewServer(t testing.TB, key string) *Server {
	t.Helper()
	dir, err := vm.CreateRootDir("cloud")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { vm.RemoveTree(dir) })
	s := &Server{Key: key, Mux: http.NewServeMux(), t: t, dir: dir}
	s.Store = newStore(s)
	s.URL = s.Listen(s.Mux)
	return s
}

// Listen serves h on another loopback port, with the same log, delay and
// lifetime as the server, and returns its URL.
func (s *Server) Listen(h http.Handler) string {
	srv := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.requests = append(s.requests, Request{r.Method, r.URL.Path, r.URL.RawQuery, r.Header.Clone()})
		s.mu.Unlock()
		time.Sleep(s.GetDelay())
		h.ServeHTTP(w, r)
	}))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(s.listeners, srv)
	s.t.Cleanup(func() {
		// Close waits for handlers, and those may be waiting for processes.
		srv.CloseClientConnections()
		s.removeAllMachines()
		srv.Close()
		s.removeAllMachines()
	})
	return srv.URL
}

// ResetConnections closes every HTTP connection, including those with a request in progress.
func (s *Server) ResetConnections() {
	s.mu.Lock()
	listeners := s.listeners
	s.mu.Unlock()
	for _, srv := range listeners {
		srv.CloseClientConnections()
	}
}

// ListRequests lists the HTTP requests so far, the Store's among them.
func (s *Server) ListRequests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// SetDelay delays every request by d.
func (s *Server) SetDelay(d time.Duration) { s.delay.Store(int64(d)) }

// GetDelay returns the delay, for a fake to apply to round trips that are not HTTP requests.
func (s *Server) GetDelay() time.Duration { return time.Duration(s.delay.Load()) }

// FailNextBuild makes the next RecordBuild report a failure.
func (s *Server) FailNextBuild() { s.failBuild.Store(true) }

// RecordBuild adds b to Builds and reports whether it is to succeed.
func (s *Server) RecordBuild(b Build) (ok bool) {
	b.Failed = s.failBuild.Swap(false) || b.Failed
	s.mu.Lock()
	defer s.mu.Unlock()
	s.builds = append(s.builds, b)
	return !b.Failed
}

// ListBuilds lists the recorded builds, oldest first.
func (s *Server) ListBuilds() []Build {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.builds)
}

// WriteJSON replies with v.
func WriteJSON(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	json.NewEncoder(w).Encode(v)
}

// ReadJSON decodes a request's body into v. An empty body leaves v as it is.
func ReadJSON(r *http.Request, v any) error {
	if err := json.NewDecoder(r.Body).Decode(v); err != io.EOF {
		return err
	}
	return nil
}
