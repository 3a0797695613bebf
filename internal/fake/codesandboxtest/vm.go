package codesandboxtest

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/fake/cloud"
)

// The kinds of boot.
const (
	bootRunning = "RUNNING"
	bootFork    = "FORK"
	bootResume  = "RESUME"
	bootClean   = "CLEAN"
)

const defaultIdleSeconds = 300

// A vm is a sandbox. Unlike the real one, it loses its processes when it hibernates.
type vm struct {
	*cloud.Machine
	title    string
	tags     []string
	nextBoot string
	template *template         // the one that it is part of, if any
	imageEnv map[string]string // what its image's ENV instructions set
	setup    setup
	shells   map[string]*shell
	clients  []*session

	privacy        int
	privatePreview bool
	previewTokens  map[string]*time.Time // each token's expiry; nil is never
}

func (s *Server) withVM(handleRequest func(*vm, body) (int, any)) handler {
	return func(r *http.Request, b body) (int, any) {
		if id := r.PathValue("id"); s.GetMachine(id) != nil {
			return handleRequest(s.vms[id], b)
		}
		return http.StatusNotFound, "Not found"
	}
}

// addVM creates a stopped copy of the sandbox source, or returns nil if that does not exist.
func (s *Server) addVM(source string, b body) *vm {
	parent := s.vms[source]
	if t := s.templates[source]; t != nil {
		parent = t.vms[0]
	}
	if source != universalTemplate && (parent == nil || s.GetMachine(parent.ID) == nil) {
		return nil
	}
	s.lastID++
	v := &vm{
		Machine: s.AddMachine(fmt.Sprintf("fk%04d", s.lastID), nil),
		title:   b.Title, tags: b.Tags, nextBoot: bootFork, shells: map[string]*shell{},
		privatePreview: b.PrivatePreview, previewTokens: map[string]*time.Time{},
	}
	v.Stop()
	if parent != nil {
		v.imageEnv, v.privacy = parent.imageEnv, parent.privacy
		os.CopyFS(v.Dir, os.DirFS(parent.Dir)) // a file that cannot be copied, such as a socket, is omitted
	}
	if b.Privacy != nil {
		v.privacy = *b.Privacy
	}
	s.vms[v.ID] = v
	return v
}

func (s *Server) forkVM(r *http.Request, b body) (int, any) {
	v := s.addVM(r.PathValue("template"), b)
	if v == nil {
		return http.StatusNotFound, "Not found"
	}
	return http.StatusCreated, object{"id": v.ID, "alias": "sandbox-" + v.ID, "title": v.title}
}

func (s *Server) startVM(v *vm, b body) (int, any) {
	kind := bootRunning
	if !v.IsRunning() {
		kind = v.nextBoot
		v.Resume()
	}
	if kind == bootClean {
		os.RemoveAll(v.TempDir) // only the workspace survives a cold boot
		os.Mkdir(v.TempDir, 0o700)
		s.runSetup(v)
	}
	setIdleTimeout(v, b)
	token := rand.Text()
	s.tokens[token] = v
	return http.StatusOK, object{
		"id": v.ID, "bootup_type": kind, "cluster": "fc-eu-0",
		"pitcher_url": s.agentURL + "/" + v.ID, "pitcher_token": token, "reconnect_token": nil, "use_pint": false,
		"pitcher_version": "0.367.10", "latest_pitcher_version": "0.367.10", "pitcher_manager_version": "1.0.0",
		"user_workspace_path": v.Dir, "workspace_path": "/project/sandbox",
	}
}

// setIdleTimeout sets Expiry to the time when an unused sandbox would hibernate.
func setIdleTimeout(v *vm, b body) (int, any) {
	if !v.IsRunning() {
		return http.StatusNotFound, "Not found"
	}
	seconds := defaultIdleSeconds
	if b.IdleSeconds != nil {
		seconds = *b.IdleSeconds
	}
	v.SetExpiry(v.Created.Add(time.Duration(seconds) * time.Second))
	return http.StatusOK, object{"id": v.ID, "hibernation_timeout_seconds": seconds}
}

func newStopHandler(nextBoot string) func(*vm, body) (int, any) {
	return func(v *vm, _ body) (int, any) {
		if !v.IsRunning() {
			return http.StatusNotFound, "Not found"
		}
		for _, client := range v.clients {
			if nextBoot == bootResume {
				client.sendNotification("system/hibernate", nil)
			}
		}
		v.nextBoot = nextBoot
		v.Stop()
		return http.StatusOK, object{}
	}
}

func (s *Server) deleteVM(v *vm, _ body) (int, any) {
	s.RemoveMachine(v.ID)
	return http.StatusOK, object{}
}

func (s *Server) getVM(v *vm, _ body) (int, any) { return http.StatusOK, v.describe() }

func (v *vm) describe() object {
	created := v.Created.UTC().Format(time.RFC3339)
	return object{
		"id": v.ID, "title": v.title, "description": nil, "tags": append([]string{}, v.tags...), "privacy": v.privacy,
		"is_frozen": false, "settings": object{"use_pint": false}, "created_at": created, "updated_at": created,
	}
}

func (s *Server) listVMs(r *http.Request, _ body) (int, any) {
	query := r.URL.Query()
	page, _ := strconv.Atoi(cmp.Or(query.Get("page"), "1"))
	size, _ := strconv.Atoi(cmp.Or(query.Get("page_size"), "20"))
	if page < 1 || size < 1 || size > 50 {
		return http.StatusUnprocessableEntity, "The page or its size is out of range"
	}
	requiredTags := strings.FieldsFunc(query.Get("tags"), func(r rune) bool { return r == ',' })
	matches := []object{}
	for _, m := range s.ListMachines() {
		v := s.vms[m.ID]
		isMissing := func(tag string) bool { return !slices.Contains(v.tags, tag) }
		if !slices.ContainsFunc(requiredTags, isMissing) && (query.Get("status") != "running" || v.IsRunning()) {
			matches = append(matches, v.describe())
		}
	}
	if query.Get("direction") != "asc" {
		slices.Reverse(matches)
	}
	pagination := object{"current_page": page, "next_page": nil, "total_records": len(matches)}
	if page*size < len(matches) {
		pagination["next_page"] = page + 1
	}
	pageItems := matches[min((page-1)*size, len(matches)):min(page*size, len(matches))]
	return http.StatusOK, object{"sandboxes": pageItems, "pagination": pagination}
}
