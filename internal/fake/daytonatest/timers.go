package daytonatest

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"time"
)

// Timers contains a sandbox's idle timeouts in minutes. An AutoStop of 0 and a negative AutoDelete are disabled.
type Timers struct {
	AutoStop   int `json:"autoStopInterval"`
	AutoDelete int `json:"autoDeleteInterval"`
}

// GetTimers returns a sandbox's idle timeouts.
func (s *Server) GetTimers(id string) Timers {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.findSandbox(id).Timers
}

// SetMaxTTL caps every TTL, as an organization's maximum lifespan does.
func (s *Server) SetMaxTTL(minutes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.maxTTLMinutes = minutes
}

// SimulateIdle stops and deletes the sandboxes that Daytona would after that
// long without a request. Nothing else fires a timer, and calls do not accumulate.
func (s *Server) SimulateIdle(duration time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, box := range slices.Clone(s.listVisible()) {
		if box.DesiredState == "destroyed" {
			continue
		}
		stoppedFor := duration
		if idleTimeout := time.Duration(box.AutoStop) * time.Minute; box.State == "started" && idleTimeout > 0 && idleTimeout <= duration {
			s.GetMachine(box.ID).Stop()
			box.setStates("stopped")
			box.DesiredState = "stopped"
			stoppedFor -= idleTimeout
		}
		isAutoDeleted := box.State == "stopped" && box.AutoDelete >= 0 && time.Duration(box.AutoDelete)*time.Minute <= stoppedFor
		isExpired := !box.AutoDestroyAt.IsZero() && time.Until(box.AutoDestroyAt) <= duration
		if isAutoDeleted || isExpired {
			s.RemoveMachine(box.ID)
		}
	}
}

// applyTTL counts minutes from the sandbox's last update. Zero disables the TTL, unless there is a maximum.
func (s *Server) applyTTL(box *sandbox, minutes int) {
	if s.maxTTLMinutes > 0 {
		minutes = min(cmp.Or(minutes, s.maxTTLMinutes), s.maxTTLMinutes)
	}
	box.AutoDestroyAt = time.Time{}
	if minutes > 0 {
		box.AutoDestroyAt = box.UpdatedAt.Add(time.Duration(minutes) * time.Minute)
	}
	s.GetMachine(box.ID).SetExpiry(box.AutoDestroyAt)
}

// setTimer serves the routes /autostop, /autodelete and /ttl.
func (s *Server) setTimer(box *sandbox, r *http.Request) any {
	timer := r.PathValue("timer")
	minutes, err := strconv.Atoi(r.PathValue("minutes"))
	if err != nil || minutes < 0 && timer != "autodelete" {
		return newAPIError(http.StatusBadRequest, "The interval must be non-negative")
	}
	box.UpdatedAt = time.Now().UTC().Truncate(time.Millisecond)
	switch {
	case timer == "autostop":
		box.AutoStop = minutes
	case timer == "autodelete":
		box.AutoDelete = minutes
	case timer != "ttl" || s.isOpenSource.Load():
		return newAPIError(http.StatusNotFound, "Cannot POST %s", r.URL.Path)
	case box.DesiredState != "destroyed":
		s.applyTTL(box, minutes)
	}
	return box
}
