package e2btest

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/fake/cloud"
)

func (s *Server) routeLifecycle() {
	s.addRoutes(s.withSandbox(s.connectSandbox), "POST /sandboxes/{id}/connect", "POST /v2/sandboxes/{id}/connect", "POST /sandboxes/{id}/resume")
	s.addRoutes(s.withSandbox(s.pauseSandbox), "POST /sandboxes/{id}/pause")
	s.addRoutes(s.withSandbox(s.setTimeout), "POST /sandboxes/{id}/timeout")
	s.addRoutes(s.withSandbox(s.setRetention), "PUT /sandboxes/{id}/paused-retention")
	s.addRoutes(s.withSandbox(s.getMetrics), "GET /sandboxes/{id}/metrics")
}

func checkTimeout(w http.ResponseWriter, seconds int) bool {
	switch {
	case seconds <= 0:
		writeError(w, http.StatusBadRequest, "Timeout must be greater than 0")
	case float64(seconds) > maxRunTime.Seconds():
		writeError(w, http.StatusBadRequest, "Timeout cannot be greater than %v hours", maxRunTime.Hours())
	default:
		return true
	}
	return false
}

func checkRetention(w http.ResponseWriter, seconds *int) bool {
	valid := seconds == nil || *seconds >= 3600
	if !valid {
		writeError(w, http.StatusBadRequest, "pausedRetentionSeconds must be at least 3600")
	}
	return valid
}

// clampExpiry returns the time in seconds from now, silently reduced to the team's limit.
func (s *Server) clampExpiry(b *sandbox, seconds int) time.Time {
	now := s.getTime()
	return now.Add(min(time.Duration(seconds)*time.Second, maxRunTime-now.Sub(b.startedAt)))
}

// connectSandbox extends a running sandbox's TTL, and resumes a paused one with a new TTL.
func (s *Server) connectSandbox(w http.ResponseWriter, r *http.Request, b *sandbox) {
	req := struct {
		Timeout           int
		Memory, AutoPause bool
	}{getDefaultTimeout(r), true, b.autoPause}
	if !decodeRequest(w, r, &req) || !checkTimeout(w, req.Timeout) || s.rejectIfBusy(w, r) {
		return
	}
	isResumeRoute := strings.HasSuffix(r.URL.Path, "/resume")
	switch {
	case b.IsRunning() && isResumeRoute:
		writeError(w, http.StatusConflict, "Sandbox %s is already running", b.ID)
	case b.IsRunning():
		if expiry := s.clampExpiry(b, req.Timeout); expiry.After(b.GetExpiry()) {
			b.SetExpiry(expiry)
		}
		cloud.WriteJSON(w, http.StatusOK, b.getConnection())
	case b.unresponsiveAtPause && req.Memory:
		cloud.WriteJSON(w, http.StatusConflict, object{
			"code": http.StatusConflict, "error_code": "sandbox_snapshot_guest_agent_unresponsive", "message": "resume with memory: false",
		})
	default:
		if isResumeRoute {
			b.autoPause = req.AutoPause
		}
		if !b.autoPause {
			b.checkpointImage = s.SaveImage(b.Machine)
		}
		b.unresponsive = false
		b.Resume()
		s.startRun(b, req.Timeout)
		cloud.WriteJSON(w, http.StatusCreated, b.getConnection())
	}
}

func (s *Server) pauseSandbox(w http.ResponseWriter, r *http.Request, b *sandbox) {
	var req struct{ RequireHealthyGuest bool }
	switch {
	case !decodeRequest(w, r, &req) || s.rejectIfBusy(w, r):
	case !b.IsRunning():
		writeError(w, http.StatusConflict, "Error pausing sandbox - sandbox '%s' is already paused", b.ID)
	case b.unresponsive && req.RequireHealthyGuest:
		writeError(w, http.StatusServiceUnavailable, "the sandbox guest agent is not responding")
	default:
		b.pause(s.getTime())
		w.WriteHeader(http.StatusNoContent)
	}
}

func (s *Server) setTimeout(w http.ResponseWriter, r *http.Request, b *sandbox) {
	var req struct{ Timeout int32 }
	switch {
	case !decodeRequest(w, r, &req):
	case !b.IsRunning():
		writeSandboxNotFound(w, b.ID)
	default:
		b.SetExpiry(s.clampExpiry(b, int(req.Timeout)))
		w.WriteHeader(http.StatusNoContent)
	}
}

func (s *Server) setRetention(w http.ResponseWriter, r *http.Request, b *sandbox) {
	var req struct{ PausedRetentionSeconds *int }
	if decodeRequest(w, r, &req) && checkRetention(w, req.PausedRetentionSeconds) {
		b.retentionSeconds = req.PausedRetentionSeconds
		w.WriteHeader(http.StatusNoContent)
	}
}

// getMetrics returns only the newest sample, from the last moment that the sandbox ran.
func (s *Server) getMetrics(w http.ResponseWriter, r *http.Request, b *sandbox) {
	sampledAt, samples := b.stoppedAt, []object{}
	if b.IsRunning() {
		sampledAt = s.getTime()
	}
	if start, _ := strconv.ParseInt(r.URL.Query().Get("start"), 10, 64); sampledAt.Unix() >= start {
		samples = append(samples, object{"timestamp": sampledAt.UTC(), "timestampUnix": sampledAt.Unix(), "cpuCount": b.cpuCount})
	}
	cloud.WriteJSON(w, http.StatusOK, samples)
}
