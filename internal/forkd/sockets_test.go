package forkd

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rfb/rfb/internal/driver"
)

// A socketHost allocates sockets as the real controller does, which rfbtest, with no VM processes, does not.
type socketHost struct {
	*Client
	t            *testing.T
	mu           sync.Mutex
	serial       int
	sandboxes    []VM
	workspaces   map[string]Workspace
	paths        map[string]string // by sandbox id
	listeners    map[string]string // sandbox ids by path
	saved        map[string]string // by tag, the id of the sandbox that is in the snapshot
	duringBranch func()
}

func newSocketHost(t *testing.T) *socketHost {
	h := &socketHost{t: t, workspaces: map[string]Workspace{}, paths: map[string]string{}, listeners: map[string]string{}, saved: map[string]string{}}
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	var err error
	h.Client, err = NewClient(server.URL, "", driver.Config{Timeout: slowDeleteTimeout, Background: new(driver.Background)})
	h.requireNoError(err)
	t.Cleanup(func() { h.requireNoError(h.background.Close()); h.Close() })
	return h
}

func (h *socketHost) requireNoError(err error) {
	if h.t.Helper(); err != nil {
		h.t.Fatal(err)
	}
}

func (h *socketHost) startVM(kind, tag string, ownNetns bool) VM {
	h.serial++
	s, slot := VM{ID: fmt.Sprintf("sb-1-%04x", 0xfffe+h.serial), SnapshotTag: tag, PID: h.serial}, 1
	for ; ownNetns; slot++ {
		if s.Netns = fmt.Sprint("forkd-child-", slot); !slices.ContainsFunc(h.sandboxes, func(o VM) bool { return o.Netns == s.Netns }) {
			break
		}
	}
	path := fmt.Sprint(kind, "/", tag, "/", slot)
	h.sandboxes, h.paths[s.ID], h.listeners[path] = append(h.sandboxes, s), path, s.ID
	return s
}

func (h *socketHost) killVM(id string) {
	delete(h.listeners, h.paths[id])
	h.sandboxes = slices.DeleteFunc(h.sandboxes, func(s VM) bool { return s.ID == id })
}

func (h *socketHost) addWorkspace(req workspaceRequest) Workspace {
	h.workspaces[req.Name] = Workspace{Name: req.Name, Status: stateRunning, LiveSandboxID: h.startVM("workspace", req.SnapshotTag, req.PerChildNetns).ID}
	return h.workspaces[req.Name]
}

func (h *socketHost) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var req struct {
		workspaceRequest
		Tag string
	}
	json.NewDecoder(r.Body).Decode(&req)
	path := append(strings.Split(r.URL.Path, "/")[2:], "", "")
	name := path[1]
	save := func(id, tag string) any {
		if h.listeners[h.paths[id]] == "" {
			w.WriteHeader(http.StatusInternalServerError)
			return map[string]string{"error": path[2] + ": connect child-1.sock: No such file or directory (os error 2)"}
		}
		h.saved[tag] = h.listeners[h.paths[id]]
		return Snapshot{Tag: tag}
	}
	var reply any
	switch r.Method + " " + cmp.Or(path[2], path[0]) {
	case "GET sandboxes":
		reply = append([]VM{}, h.sandboxes...)
	case "POST sandboxes":
		reply = []VM{h.startVM("plain", req.SnapshotTag, req.PerChildNetns)}
	case "DELETE sandboxes":
		h.killVM(name)
	case "DELETE snapshots":
		delete(h.saved, name)
	case "GET workspaces":
		if reply = h.workspaces[name]; name == "" {
			reply = slices.Collect(maps.Values(h.workspaces))
		}
	case "POST workspaces":
		reply = h.addWorkspace(req.workspaceRequest)
	case "POST branch":
		if h.duringBranch != nil {
			h.duringBranch()
		}
		reply = save(name, req.Tag)
	case "POST suspend":
		reply = save(h.workspaces[name].LiveSandboxID, name)
		h.killVM(h.workspaces[name].LiveSandboxID)
	}
	json.NewEncoder(w).Encode(reply)
}

func (h *socketHost) assertSaved(err error, expected map[string]string) {
	h.t.Helper()
	if h.requireNoError(err); !maps.Equal(h.saved, expected) {
		h.t.Errorf("got snapshots %v, expected %v", h.saved, expected)
	}
}

func (h *socketHost) assertRejected(err error, id, text string) {
	h.t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) || !driver.ClassifyError(err).NotRun {
		h.t.Errorf("got %v, expected a rejection with %q", err, text)
	}
	if len(h.saved) > 0 || !slices.ContainsFunc(h.sandboxes, func(s VM) bool { return s.ID == id }) {
		h.t.Errorf("got snapshots %v and sandboxes %v; expected no snapshot, and %s", h.saved, h.sandboxes, id)
	}
}

func (h *socketHost) branchVM(s VM) error {
	_, err := h.Branch(h.t.Context(), s.ID, branchRequest{Tag: "copy", Wait: true})
	return err
}

func TestBranchNeverSavesAnotherSandbox(t *testing.T) {
	for _, olderHasNetns := range []bool{false, true} {
		h := newSocketHost(t)
		older, newer := h.startVM("plain", "base", olderHasNetns), h.startVM("plain", "base", !olderHasNetns)
		h.assertRejected(h.branchVM(older), older.ID, "would save sandbox "+newer.ID)
		h.assertSaved(h.branchVM(newer), map[string]string{"copy": newer.ID})

		h = newSocketHost(t)
		older = h.startVM("plain", "base", olderHasNetns)
		h.duringBranch = func() { h.startVM("plain", "base", !olderHasNetns) }
		h.assertRejected(h.branchVM(older), older.ID, "would save sandbox")
	}
}

func TestBranchSucceedsWithoutSocketConflict(t *testing.T) {
	for _, startOthers := range []func(*socketHost){
		func(h *socketHost) { h.startVM("plain", "other", true); h.startVM("plain", "base", true) },
		func(h *socketHost) {
			h.addWorkspace(workspaceRequest{Name: "w", SnapshotTag: "base", PerChildNetns: true})
		},
	} {
		h := newSocketHost(t)
		source := h.startVM("plain", "base", false)
		startOthers(h)
		h.assertSaved(h.branchVM(source), map[string]string{"copy": source.ID})
	}
}

func TestSuspendPreservesVMThatCannotBeSaved(t *testing.T) {
	h := newSocketHost(t)
	older, newer := h.addWorkspace(workspaceRequest{Name: "older", SnapshotTag: "base", PerChildNetns: false}), h.addWorkspace(workspaceRequest{Name: "newer", SnapshotTag: "base", PerChildNetns: true})
	_, err := h.Suspend(t.Context(), "older")
	h.assertRejected(err, older.LiveSandboxID, "would save sandbox "+newer.LiveSandboxID)
	h.killVM(newer.LiveSandboxID)
	_, err = h.Suspend(t.Context(), "older")
	h.assertRejected(err, older.LiveSandboxID, "removed its socket")
}

func TestCreateWorkspacePreservesOtherSockets(t *testing.T) {
	for _, netns := range [][]bool{{false, true, true}, {true, false, true}} {
		h, expected := newSocketHost(t), map[string]string{}
		for i, own := range netns {
			workspace, err := h.createWorkspace(t.Context(), workspaceRequest{Name: fmt.Sprint("w", i), SnapshotTag: "base", PerChildNetns: own})
			h.requireNoError(err)
			expected[workspace.Name] = workspace.LiveSandboxID
		}
		for name := range expected {
			_, err := h.Suspend(t.Context(), name)
			h.requireNoError(err)
		}
		if h.assertSaved(nil, expected); len(h.sandboxes) > 0 {
			t.Errorf("got running sandboxes %v, expected none", h.sandboxes)
		}
	}
}
