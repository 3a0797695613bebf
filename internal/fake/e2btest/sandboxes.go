package e2btest

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rfb/rfb/internal/fake/cloud"
)

var idPattern = regexp.MustCompile(`^[a-z0-9]+(-[a-z0-9]+)?$`)

func (s *Server) routeSandboxes() {
	s.addRoutes(s.createSandbox, "POST /sandboxes")
	s.addRoutes(s.withIdempotency(s.createSandbox), "POST /v2/sandboxes")
	s.addRoutes(s.listSandboxes, "GET /v2/sandboxes")
	s.addRoutes(s.withSandbox(func(w http.ResponseWriter, _ *http.Request, b *sandbox) {
		cloud.WriteJSON(w, http.StatusOK, b.getDetail())
	}), "GET /sandboxes/{id}")
	s.addRoutes(s.withSandbox(func(w http.ResponseWriter, _ *http.Request, b *sandbox) {
		s.RemoveMachine(b.ID)
		w.WriteHeader(http.StatusNoContent)
	}), "DELETE /sandboxes/{id}")
	s.addRoutes(s.withSandbox(updateNetwork), "PUT /sandboxes/{id}/network")
}

// findSandbox returns a sandbox that still exists, or nil. The caller holds the lock.
func (s *Server) findSandbox(id string) *sandbox {
	if s.GetMachine(id) == nil {
		return nil
	}
	return s.sandboxes[id]
}

type sandboxHandler func(http.ResponseWriter, *http.Request, *sandbox)

func (s *Server) withSandbox(handler sandboxHandler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		id := r.PathValue("id")
		shortID, _, _ := strings.Cut(id, "-")
		if b := s.findSandbox(shortID); !idPattern.MatchString(id) {
			writeError(w, http.StatusBadRequest, "Invalid sandbox ID")
		} else if b == nil {
			writeSandboxNotFound(w, id)
		} else {
			handler(w, r, b)
		}
	}
}

func writeSandboxNotFound(w http.ResponseWriter, id string) {
	writeError(w, http.StatusNotFound, "sandbox %q doesn't exist or you don't have access to it", id)
}

func isV2(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/v2/") }

func getDefaultTimeout(r *http.Request) (seconds int) {
	if isV2(r) {
		return 300
	}
	return 15
}

func (s *Server) createSandbox(w http.ResponseWriter, r *http.Request) {
	req := struct {
		networkUpdate
		TemplateID                  string
		Timeout, CPUCount, MemoryMB int
		Secure, AutoPause           bool
		PausedRetentionSeconds      *int
		EnvVars, Metadata           map[string]string
		Network                     network
	}{Timeout: getDefaultTimeout(r)}
	if !decodeRequest(w, r, &req) || !checkTimeout(w, req.Timeout) || !checkRetention(w, req.PausedRetentionSeconds) {
		return
	}
	if !isV2(r) { // the older route ignores these fields
		req.CPUCount, req.MemoryMB, req.PausedRetentionSeconds = 0, 0, nil
	}
	if !checkEgress(w, &req.Network.egress, req.AllowInternetAccess) || s.rejectIfBusy(w, r) {
		return
	}
	source := s.findTemplate(req.TemplateID)
	if source == nil {
		writeError(w, http.StatusNotFound, "template '%s' not found", req.TemplateID)
		return
	}
	config := settings{
		template: source, envdVersion: s.envdVersion, secure: req.Secure || isV2(r), autoPause: req.AutoPause,
		env: req.EnvVars, metadata: req.Metadata, network: req.Network,
		cpuCount: cmp.Or(req.CPUCount, source.cpuCount), memoryMiB: cmp.Or(req.MemoryMB, source.memoryMiB),
	}
	if len(config.env) == 0 { // otherwise envd replaces all of a snapshot's variables
		config.env = source.env
	}
	switch {
	case !source.ready:
		writeError(w, http.StatusNotFound, "tag 'default' does not exist for template '%s'", req.TemplateID)
	case config.cpuCount > max(source.cpuCount, source.maxCPUCount):
		writeError(w, http.StatusBadRequest, "cpuCount %d exceeds the template's maximum", config.cpuCount)
	case config.memoryMiB < source.memoryMiB || config.memoryMiB > max(source.memoryMiB, source.maxMemoryMiB):
		writeError(w, http.StatusBadRequest, "memoryMB %d is outside the template's range", config.memoryMiB)
	default:
		b := s.addSandbox(config, source.image, req.Timeout)
		b.retentionSeconds = req.PausedRetentionSeconds
		cloud.WriteJSON(w, http.StatusCreated, b.getConnection())
	}
}

func (s *Server) listSandboxes(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	// E2B unescapes the filter, and then each key and value.
	unescaped, _ := url.QueryUnescape(query.Get("metadata"))
	filter, _ := url.ParseQuery(unescaped)
	var entries []object
	for _, machine := range slices.Backward(s.ListMachines()) {
		b := s.sandboxes[machine.ID]
		matches := !query.Has("state") || strings.Contains(query.Get("state"), b.getState())
		for key := range filter {
			value, ok := b.metadata[key]
			matches = matches && ok && value == filter.Get(key)
		}
		if matches {
			entries = append(entries, b.getListEntry())
		}
	}
	writePage(w, query, entries)
}

func writePage(w http.ResponseWriter, query url.Values, entries []object) {
	limit, _ := strconv.Atoi(cmp.Or(query.Get("limit"), "100"))
	token, err := base64.StdEncoding.DecodeString(query.Get("nextToken"))
	if limit < 1 || limit > 100 || err != nil {
		writeError(w, http.StatusBadRequest, "Invalid limit or next token")
		return
	}
	offset, _ := strconv.Atoi(string(token))
	page := entries[min(max(offset, 0), len(entries)):]
	if len(page) > limit {
		// The token can end in "=", which a client must escape.
		w.Header().Set("X-Next-Token", base64.StdEncoding.EncodeToString([]byte(strconv.Itoa(offset+limit))))
		page = page[:limit]
	}
	cloud.WriteJSON(w, http.StatusOK, append([]object{}, page...))
}
