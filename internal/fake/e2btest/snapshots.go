package e2btest

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/rfb/rfb/internal/fake/cloud"
)

const (
	teamPrefix   = "team/"
	maxForkCount = 100
)

func (s *Server) routeSnapshots() {
	s.addRoutes(s.withIdempotency(s.withSandbox(s.forkSandbox)), "POST /sandboxes/{id}/fork")
	s.addRoutes(s.withIdempotency(s.withSandbox(s.createSnapshot)), "POST /sandboxes/{id}/snapshots")
	s.addRoutes(s.listSnapshots, "GET /snapshots")
	s.addRoutes(s.deleteTemplate, "DELETE /templates/{template}")
}

func (s *Server) checkCanCheckpoint(w http.ResponseWriter, r *http.Request, b *sandbox) bool {
	if b.isOlderThan("0.5.0") {
		writeError(w, http.StatusBadRequest, "envd version %s is too old for snapshots", b.envdVersion)
		return false
	}
	return !s.rejectIfBusy(w, r)
}

func (s *Server) forkSandbox(w http.ResponseWriter, r *http.Request, b *sandbox) {
	req := struct{ Count, Timeout int }{1, getDefaultTimeout(r)}
	switch {
	case !decodeRequest(w, r, &req) || !checkTimeout(w, req.Timeout) || !s.checkCanCheckpoint(w, r, b):
	case req.Count < 1 || req.Count > maxForkCount:
		writeError(w, http.StatusBadRequest, "Count must be from 1 to %d", maxForkCount)
	case !b.IsRunning():
		writeError(w, http.StatusConflict, "Sandbox '%s' is paused and cannot be forked; resume it first", b.ID)
	default:
		image, results := s.saveCheckpoint(b), make([]object, req.Count)
		for i := range results {
			if s.isAtSandboxLimit() {
				results[i] = object{"error": object{"code": http.StatusTooManyRequests, "message": sandboxLimitMessage}}
			} else {
				results[i] = object{"sandbox": s.addSandbox(b.settings, image, req.Timeout).getConnection()}
			}
		}
		cloud.WriteJSON(w, http.StatusCreated, results)
	}
}

// createSnapshot overwrites a template of the same name.
func (s *Server) createSnapshot(w http.ResponseWriter, r *http.Request, b *sandbox) {
	var req struct{ Name string }
	if !decodeRequest(w, r, &req) || !s.checkCanCheckpoint(w, r, b) {
		return
	}
	id := newID()
	switch name := cmp.Or(strings.ToLower(req.Name), id); {
	case !validName.MatchString(name):
		writeError(w, http.StatusBadRequest, "Invalid name: %s", req.Name)
	case !b.IsRunning():
		writeSandboxNotFound(w, b.ID)
	default:
		s.templates[name] = &template{
			id: id, name: name, ready: true, image: s.saveCheckpoint(b), env: b.env, cpuCount: b.cpuCount, memoryMiB: b.memoryMiB,
		}
		cloud.WriteJSON(w, http.StatusCreated, s.templates[name].getSnapshotInfo())
	}
}

func (t *template) getSnapshotInfo() object {
	if t.name == t.id {
		return object{"snapshotID": t.id + ":default", "names": []string{}}
	}
	return object{"snapshotID": teamPrefix + t.name + ":default", "names": []string{teamPrefix + t.name}}
}

func (s *Server) listSnapshots(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	var entries []object
	for _, name := range slices.Sorted(maps.Keys(s.templates)) {
		if t := s.templates[name]; t.image != "" && (!query.Has("name") || t == s.findTemplate(query.Get("name"))) {
			entries = append(entries, t.getSnapshotInfo())
		}
	}
	writePage(w, query, entries)
}

func (s *Server) deleteTemplate(w http.ResponseWriter, r *http.Request) {
	t := s.findTemplate(r.PathValue("template"))
	if t == nil {
		writeError(w, http.StatusNotFound, "template '%s' not found", r.PathValue("template"))
		return
	}
	for _, machine := range s.ListMachines() {
		if b := s.sandboxes[machine.ID]; b.template == t {
			writeError(w, http.StatusBadRequest, "cannot delete template '%s' because there are %s sandboxes using it", t.id, b.getState())
			return
		}
	}
	delete(s.templates, t.name)
	w.WriteHeader(http.StatusNoContent)
}
