package e2btest

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/fake/cloud"
)

const logPage = 100 // entries in one status response

var (
	validName = regexp.MustCompile(`^[a-z0-9_-]{1,128}$`)
	validHash = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

type template struct {
	id, name                  string
	ready                     bool // some build of it has succeeded
	cpuCount, memoryMiB       int
	maxCPUCount, maxMemoryMiB int // zero unless it is resizable

	// Only a snapshot has these.
	image string
	env   map[string]string
}

// findTemplate returns the template that reference names, or nil.
func (s *Server) findTemplate(reference string) *template {
	return s.templates[strings.TrimPrefix(strings.TrimSuffix(reference, ":default"), teamPrefix)]
}

type build struct {
	name    string
	status  string
	failure string // the error that the build will report, if any
	logs    []string
}

type step struct {
	Type, FilesHash string
	Args            []string
}

func (s *Server) routeTemplates() {
	s.addRoutes(s.getAlias, "GET /templates/aliases/{name}")
	s.addRoutes(s.requestBuild, "POST /v3/templates")
	s.addRoutes(s.getUploadURL, "GET /templates/{template}/files/{hash}")
	s.addRoutes(s.withBuild(s.startBuild), "POST /v2/templates/{template}/builds/{build}")
	s.addRoutes(s.withBuild(s.getBuildStatus), "GET /templates/{template}/builds/{build}/status")
}

// getAlias finds an untagged name as soon as a build of it is requested.
func (s *Server) getAlias(w http.ResponseWriter, r *http.Request) {
	name, tagged := strings.CutSuffix(r.PathValue("name"), ":default")
	if tpl := s.templates[name]; tpl != nil && (tpl.ready || !tagged) {
		cloud.WriteJSON(w, http.StatusOK, object{"templateID": tpl.id, "public": false})
		return
	}
	writeError(w, http.StatusNotFound, "template '%s' not found", name)
}

func (s *Server) requestBuild(w http.ResponseWriter, r *http.Request) {
	req := struct {
		Name               string
		CPUCount, MemoryMB int
	}{CPUCount: 2, MemoryMB: 1024}
	if !decodeRequest(w, r, &req) {
		return
	}
	name := strings.ToLower(req.Name)
	if !validName.MatchString(name) {
		writeError(w, http.StatusBadRequest, "Invalid name: %s", req.Name)
		return
	}
	if s.templates[name] == nil {
		s.templates[name] = &template{id: newID(), name: name}
	}
	s.templates[name].cpuCount, s.templates[name].memoryMiB = req.CPUCount, req.MemoryMB
	id := fmt.Sprintf("00000000-0000-4000-8000-%012d", len(s.builds)+1)
	s.builds[id] = &build{name: name, status: "waiting"}
	cloud.WriteJSON(w, http.StatusAccepted, object{
		"templateID": s.templates[name].id, "buildID": id, "public": false,
		"names": []string{teamPrefix + name}, "tags": []string{"default"}, "aliases": []string{name},
	})
}

func getArchivePath(hash string) string { return "/layers/" + hash }

func (s *Server) getUploadURL(w http.ResponseWriter, r *http.Request) {
	hash := r.PathValue("hash")
	if !validHash.MatchString(hash) {
		writeError(w, http.StatusBadRequest, "Invalid files hash")
		return
	}
	_, present := s.Store.GetObject(getArchivePath(hash))
	cloud.WriteJSON(w, http.StatusCreated, object{"present": present, "url": s.Store.URL + getArchivePath(hash) + "?signature=a%2Fb"})
}

func (s *Server) withBuild(handler func(http.ResponseWriter, *http.Request, *build)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		b := s.builds[r.PathValue("build")]
		if b == nil || s.templates[b.name].id != r.PathValue("template") {
			writeError(w, http.StatusBadRequest, "Build '%s' not found", r.PathValue("build"))
			return
		}
		handler(w, r, b)
	}
}

func (s *Server) startBuild(w http.ResponseWriter, r *http.Request, b *build) {
	var req struct {
		FromImage, StartCmd string
		Steps               []step
	}
	if !decodeRequest(w, r, &req) {
		return
	}
	if b.status != "waiting" {
		writeError(w, http.StatusBadRequest, "build is not in waiting state")
		return
	}
	record := cloud.Build{Name: b.name, Files: map[string]string{}, Env: map[string]string{}}
	b.status, b.logs = "building", []string{"FROM " + req.FromImage}
	for i, st := range req.Steps {
		record.Steps = append(record.Steps, append([]string{st.Type}, st.Args...))
		b.logs = append(b.logs, fmt.Sprintf("[%d/%d] %s %s", i+1, len(req.Steps), st.Type, strings.Join(st.Args, " ")))
		if err := s.applyStep(&record, st); err != nil && !record.Failed {
			record.Failed, b.failure = true, fmt.Sprintf("step %d: %v", i+1, err)
		}
	}
	if !s.RecordBuild(record) && b.failure == "" {
		b.failure = "failed to run command: exit status 1"
	}
	w.WriteHeader(http.StatusAccepted)
}

func (s *Server) applyStep(record *cloud.Build, st step) error {
	switch {
	case (st.Type == "RUN" || st.Type == "USER" || st.Type == "WORKDIR") && len(st.Args) > 0:
	case (st.Type == "ENV" || st.Type == "ARG") && len(st.Args) > 0 && len(st.Args)%2 == 0:
		for i := 0; i < len(st.Args); i += 2 {
			record.Env[st.Args[i]] = st.Args[i+1]
		}
	case (st.Type == "COPY" || st.Type == "ADD") && len(st.Args) >= 2:
		stored, _ := s.Store.GetObject(getArchivePath(st.FilesHash))
		archive, err := gzip.NewReader(bytes.NewReader(stored))
		if err != nil {
			return fmt.Errorf("no gzipped archive is stored under %q", st.FilesHash)
		}
		return cloud.ReadTar(record.Files, archive)
	default:
		return fmt.Errorf("the builder cannot run %s %q", st.Type, st.Args)
	}
	return nil
}

// getBuildStatus returns one log line of a running build, then finishes the build with the other lines unread.
func (s *Server) getBuildStatus(w http.ResponseWriter, r *http.Request, b *build) {
	reply := object{"templateID": r.PathValue("template"), "buildID": r.PathValue("build"), "status": b.status, "logs": []string{}}
	logs := b.logs
	switch {
	case b.status == "error":
		reply["reason"] = object{"message": b.failure}
	case b.status == "building" && b.failure != "":
		logs, b.status = logs[:1], "error"
	case b.status == "building":
		logs, b.status = logs[:1], "ready"
		s.templates[b.name].ready = true
	}
	offset, _ := strconv.Atoi(r.URL.Query().Get("logsOffset"))
	entries := []object{}
	for i := max(offset, 0); i < len(logs) && len(entries) < logPage; i++ {
		entries = append(entries, object{"timestamp": time.Now().UTC(), "level": "info", "message": logs[i]})
	}
	reply["logEntries"] = entries
	cloud.WriteJSON(w, http.StatusOK, reply)
}
