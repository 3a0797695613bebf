package daytonatest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/fake/cloud"
)

// cursorPrefix makes a cursor invalid unless the client URL-encodes it.
const cursorPrefix = "a+b/c="

type sandbox struct {
	lifecycle
	Timers
	Network
	ID              string            `json:"id"`
	Name            string            `json:"name"`
	OrganizationID  string            `json:"organizationId"`
	DesiredState    string            `json:"desiredState"`
	Recoverable     bool              `json:"recoverable"`
	Snapshot        string            `json:"snapshot,omitempty"`
	Target          string            `json:"target"`
	Env             map[string]string `json:"env,omitzero"`
	Labels          map[string]string `json:"labels"`
	CPU             int               `json:"cpu"`
	Memory          int               `json:"memory"`
	KVM             *bool             `json:"kvm,omitempty"`
	CreatedAt       time.Time         `json:"createdAt"`
	UpdatedAt       time.Time         `json:"updatedAt"`
	AutoDestroyAt   time.Time         `json:"autoDestroyAt,omitzero"`
	ToolboxProxyURL string            `json:"toolboxProxyUrl"`
}

// AddSandbox creates a started sandbox, as another client would, and returns its ID.
func (s *Server) AddSandbox(name string, timers Timers) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	box := s.addSandbox(s.newID(), createRequest{Name: name, Timers: timers, Snapshot: defaultSnapshot}, &image{})
	box.setStates("started")
	return box.ID
}

// FailNextStart makes the next create from a snapshot leave a sandbox in
// the error state and answer 400 without its id, as Daytona does.
func (s *Server) FailNextStart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failStart = true
}

// SetStates puts a sandbox in the first state, and queues the remaining states.
func (s *Server) SetStates(id string, states ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	box := s.findSandbox(id)
	box.setStates(states...)
	box.DesiredState = states[len(states)-1]
	if box.DesiredState != "started" {
		s.GetMachine(id).Stop()
	}
}

// listVisible excludes sandboxes that were destroyed or removed by Kill.
func (s *Server) listVisible() []*sandbox {
	s.sandboxes = slices.DeleteFunc(s.sandboxes, func(box *sandbox) bool {
		return s.GetMachine(box.ID) == nil && (box.DesiredState != "destroyed" || box.State == "destroyed")
	})
	return s.sandboxes
}

func (s *Server) findSandbox(idOrName string) *sandbox {
	for _, box := range s.listVisible() {
		if box.ID == idOrName || box.Name == idOrName {
			return box
		}
	}
	return nil
}

func (s *Server) withSandbox(handle func(*sandbox, *http.Request) any) apiHandler {
	return func(r *http.Request) any {
		id := r.PathValue("id")
		if box := s.findSandbox(id); box != nil {
			box.advance()
		}
		box := s.findSandbox(id)
		if box == nil {
			return newAPIError(http.StatusNotFound, "Sandbox with ID or name %s not found", id)
		}
		return handle(box, r)
	}
}

type createRequest struct {
	Timers
	Network
	CPU, Memory            int
	Name, Snapshot, Target string
	BuildInfo              *buildInfo
	Env, Labels            map[string]string
	TTLMinutes             int
}

func (s *Server) createSandbox(r *http.Request) any {
	req := createRequest{AutoStop: 15, AutoDelete: -1, Labels: map[string]string{}}
	if err := cloud.ReadJSON(r, &req); err != nil {
		return newAPIError(http.StatusBadRequest, "%v", err)
	}
	if s.findSandbox(req.Name) != nil {
		return newAPIError(http.StatusConflict, "Sandbox with name %s already exists", req.Name)
	}
	if rejection := s.checkNetwork(req.Network); rejection != nil {
		return *rejection
	}
	if req.BuildInfo != nil {
		return s.createFromBuild(req)
	}
	if req.CPU != 0 || req.Memory != 0 {
		return newAPIError(http.StatusBadRequest, "Cannot specify Sandbox resources when using a snapshot")
	}
	req.Snapshot = cmp.Or(req.Snapshot, defaultSnapshot)
	snap := s.findSnapshot(req.Snapshot)
	if snap == nil {
		return newAPIError(http.StatusBadRequest, "Snapshot %s not found", req.Snapshot)
	}
	if snap.State != "active" {
		return newAPIError(http.StatusBadRequest, "Snapshot %s is %s", req.Snapshot, snap.State)
	}
	req.CPU, req.Memory = snap.CPU, snap.Memory
	box := s.addSandbox(s.newID(), req, snap.image)
	if s.failStart {
		s.failStart = false
		box.setStates("error")
		return newAPIError(http.StatusBadRequest, "Sandbox failed to start: no runner")
	}
	box.setStates("creating", "started")
	return box
}

func (s *Server) createFromBuild(req createRequest) any {
	if req.Snapshot != "" {
		return newAPIError(http.StatusBadRequest, "Cannot specify a snapshot when using a build info entry")
	}
	id := s.newID()
	built := s.build(id, "", *req.BuildInfo)
	box := s.addSandbox(id, req, built)
	box.setStates("pending_build", "building_snapshot", "started")
	if built.failure != "" {
		box.setStates("pending_build", "building_snapshot", "build_failed")
		box.ErrorReason = built.failure
	}
	return box
}

func (s *Server) addSandbox(id string, req createRequest, from *image) *sandbox {
	if req.Env == nil {
		req.Env = map[string]string{}
	}
	env := map[string]string{}
	maps.Copy(env, from.env)
	maps.Copy(env, req.Env)
	machine := s.AddMachine(id, env)
	box := &sandbox{
		Timers: req.Timers, ID: id, Name: cmp.Or(req.Name, id), OrganizationID: organization,
		DesiredState: "started", Snapshot: req.Snapshot, Target: cmp.Or(req.Target, "us"), Labels: req.Labels,
		CreatedAt: machine.Created.UTC().Truncate(time.Millisecond), ToolboxProxyURL: s.ProxyURL + "/toolbox",
		Network: req.Network, Env: req.Env, CPU: cmp.Or(req.CPU, 1), Memory: cmp.Or(req.Memory, 1),
	}
	box.UpdatedAt = box.CreatedAt
	if !s.isOpenSource.Load() {
		box.KVM = new(false)
		s.applyTTL(box, req.TTLMinutes)
	}
	s.sandboxes = append(s.sandboxes, box)
	return box
}

func (s *Server) getSandbox(box *sandbox, _ *http.Request) any { return box }

func (s *Server) listSandboxes(r *http.Request) any {
	query := r.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), "100"))
	if err != nil || limit < 1 || limit > 200 {
		return newAPIError(http.StatusBadRequest, "limit must be from 1 to 200")
	}
	after, ok := strings.CutPrefix(cmp.Or(query.Get("cursor"), cursorPrefix), cursorPrefix)
	if !ok {
		return newAPIError(http.StatusBadRequest, "Invalid cursor")
	}
	var labels map[string]string
	if err := json.Unmarshal([]byte(cmp.Or(query.Get("labels"), "{}")), &labels); err != nil {
		return newAPIError(http.StatusBadRequest, "Invalid labels JSON format")
	}
	items := []*sandbox{}
	for _, box := range s.listVisible() {
		if box.ID <= after || box.DesiredState == "destroyed" || !box.hasLabels(labels) {
			continue
		}
		if len(items) == limit {
			return map[string]any{"items": items, "nextCursor": cursorPrefix + items[limit-1].ID}
		}
		item := *box
		item.Env, item.KVM = nil, nil
		items = append(items, &item)
	}
	return map[string]any{"items": items, "nextCursor": nil}
}

func (box *sandbox) hasLabels(labels map[string]string) bool {
	for name, value := range labels {
		if actual, ok := box.Labels[name]; !ok || actual != value {
			return false
		}
	}
	return true
}

var errStateChanging = apiError{http.StatusConflict, "Sandbox state change in progress"}

func (s *Server) startSandbox(box *sandbox, _ *http.Request) any {
	switch {
	case len(box.next) > 0:
		return errStateChanging
	case box.State == "started":
		return box
	case !slices.Contains([]string{"stopped", "archived", "paused"}, box.State):
		return newAPIError(http.StatusBadRequest, "Sandbox is in an errored state")
	}
	s.GetMachine(box.ID).Resume()
	box.DesiredState = "started"
	box.setStates("starting", "started")
	return box
}

func (s *Server) stopSandbox(box *sandbox, r *http.Request) any {
	switch {
	case len(box.next) > 0:
		return errStateChanging
	case box.State != "started" && box.State != "paused":
		return newAPIError(http.StatusBadRequest, "Sandbox is not in a stoppable state")
	case box.AutoDelete == 0:
		return s.deleteSandbox(box, r)
	}
	s.GetMachine(box.ID).Stop()
	box.DesiredState = "stopped"
	box.setStates(box.State, "stopping", "stopped")
	return box
}

func (s *Server) deleteSandbox(box *sandbox, _ *http.Request) any {
	if len(box.next) > 0 && box.State != "pending_build" {
		return errStateChanging
	}
	s.RemoveMachine(box.ID)
	box.Name = fmt.Sprintf("DESTROYED_%s_%d", box.Name, time.Now().UnixMilli())
	box.DesiredState = "destroyed"
	box.setStates(box.State, "destroying", "destroying", "destroyed")
	return box
}

func (s *Server) getToolboxURL(box *sandbox, _ *http.Request) any {
	return map[string]string{"url": box.ToolboxProxyURL}
}

// getPreviewURL puts the lifetime in the token, where a test can read it.
func (s *Server) getPreviewURL(box *sandbox, r *http.Request) any {
	port, err := strconv.ParseUint(r.PathValue("port"), 10, 16)
	if err != nil || port == 0 {
		return newAPIError(http.StatusBadRequest, "Invalid port")
	}
	token := "valid" + cmp.Or(r.URL.Query().Get("expiresInSeconds"), "60") + "s"
	return map[string]any{"sandboxId": box.ID, "port": port, "token": token, "url": fmt.Sprintf("https://%d-%s.proxy.example", port, token)}
}
