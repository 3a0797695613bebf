package e2btest

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"time"
)

const sandboxLimitMessage = "you have reached the maximum number of concurrent E2B sandboxes"

var idempotencyKeyPattern = regexp.MustCompile(`^[a-z0-9-]{1,255}$`)

// AdvanceClock moves the fake's time forward, so that TTLs and retention periods elapse.
func (s *Server) AdvanceClock(duration time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clockOffset += duration
	s.expireSandboxes()
}

// SetBusy makes the next requestCount creates, connects, pauses, forks and snapshots fail with 503.
func (s *Server) SetBusy(requestCount int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.busyCount = requestCount
}

// SetSandboxLimit sets the team's maximum number of sandboxes. Zero is no limit.
func (s *Server) SetSandboxLimit(sandboxCount int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sandboxLimit = sandboxCount
}

// SetUnresponsive sets whether a sandbox's envd fails the health check of a pause.
func (s *Server) SetUnresponsive(id string, unresponsive bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sandboxes[id].unresponsive = unresponsive
}

func (s *Server) isAtSandboxLimit() bool {
	return s.sandboxLimit > 0 && len(s.ListMachines()) >= s.sandboxLimit
}

func (s *Server) rejectIfBusy(w http.ResponseWriter, r *http.Request) (rejected bool) {
	switch {
	case s.busyCount > 0:
		s.busyCount--
		if r.Header.Get("Idempotency-Key") != "" {
			w.Header().Set("Should-Retry", "true")
		}
		writeError(w, http.StatusServiceUnavailable, "the node is busy, please retry")
	case strings.HasSuffix(r.URL.Path, "/sandboxes") && s.isAtSandboxLimit():
		writeError(w, http.StatusTooManyRequests, sandboxLimitMessage)
	default:
		return false
	}
	return true
}

// withIdempotency replays the response to a repeated Idempotency-Key, unless it had Should-Retry.
func (s *Server) withIdempotency(handler http.HandlerFunc) http.HandlerFunc {
	responses := map[string]*httptest.ResponseRecorder{}
	return func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("Idempotency-Key")
		if key != "" && !idempotencyKeyPattern.MatchString(key) {
			writeError(w, http.StatusBadRequest, "Invalid Idempotency-Key")
			return
		}
		response := responses[key]
		if key == "" || response == nil || response.Header().Get("Should-Retry") == "true" {
			response = httptest.NewRecorder()
			handler(response, r)
			responses[key] = response
		}
		maps.Copy(w.Header(), response.Header())
		w.WriteHeader(response.Code)
		w.Write(response.Body.Bytes())
	}
}
