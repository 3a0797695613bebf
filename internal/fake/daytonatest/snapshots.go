package daytonatest

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/rfb/rfb/internal/fake/cloud"
)

const defaultSnapshot = "daytona-small"

var snapshotName = regexp.MustCompile(`^[\w.:-]+$`)

type snapshot struct {
	lifecycle
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	General   bool      `json:"general"`
	CPU       int       `json:"cpu"`
	Memory    int       `json:"mem"`
	CreatedAt time.Time `json:"createdAt"`

	image *image
}

// AddSnapshot creates a snapshot in the first state, and queues the remaining states.
// It no longer exists once it reaches "removed".
func (s *Server) AddSnapshot(name string, states ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.addSnapshot(name).setStates(states...)
}

func (s *Server) addSnapshot(name string) *snapshot {
	snap := &snapshot{State: "active", ID: s.newID(), Name: name, CPU: 1, Memory: 1, CreatedAt: time.Now().UTC(), image: &image{}}
	s.snapshots = append(s.snapshots, snap)
	return snap
}

func (s *Server) addBuiltinSnapshots() {
	s.addSnapshot(defaultSnapshot).General = true
	medium := s.addSnapshot("daytona-medium")
	medium.General, medium.CPU, medium.Memory = true, 2, 4
}

func (s *Server) listSnapshots(r *http.Request) any {
	page, _ := strconv.Atoi(cmp.Or(r.URL.Query().Get("page"), "1"))
	limit, _ := strconv.Atoi(cmp.Or(r.URL.Query().Get("limit"), "100"))
	if page < 1 || limit < 1 || limit > 200 {
		return newAPIError(http.StatusBadRequest, "page must be at least 1, and limit from 1 to 200")
	}
	s.snapshots = slices.DeleteFunc(s.snapshots, func(snap *snapshot) bool { return snap.State == "removed" })
	total := len(s.snapshots)
	items := s.snapshots[min((page-1)*limit, total):min(page*limit, total)]
	return map[string]any{"items": items, "total": total, "page": page, "totalPages": (total + limit - 1) / limit}
}

func (s *Server) findSnapshot(idOrName string) *snapshot {
	i := slices.IndexFunc(s.snapshots, func(snap *snapshot) bool {
		return snap.State != "removed" && (snap.ID == idOrName || snap.Name == idOrName)
	})
	if i < 0 {
		return nil
	}
	return s.snapshots[i]
}

var errSnapshotNotFound = apiError{http.StatusNotFound, "Snapshot not found"}

func (s *Server) getSnapshot(r *http.Request) any {
	snap := s.findSnapshot(r.PathValue("id"))
	if snap == nil {
		return errSnapshotNotFound
	}
	if snap.advance(); snap.State == "removed" {
		return errSnapshotNotFound
	}
	return snap
}

func (s *Server) createSnapshot(r *http.Request) any {
	var req struct {
		Name      string
		BuildInfo buildInfo
	}
	if err := cloud.ReadJSON(r, &req); err != nil {
		return newAPIError(http.StatusBadRequest, "%v", err)
	}
	if !snapshotName.MatchString(req.Name) {
		return newAPIError(http.StatusBadRequest, "Invalid snapshot name format")
	}
	if s.findSnapshot(req.Name) != nil {
		return newAPIError(http.StatusConflict, "Snapshot with name %q already exists", req.Name)
	}
	snap := s.addSnapshot(req.Name)
	snap.image = s.build(snap.ID, snap.Name, req.BuildInfo)
	snap.setStates("pending", "building", "active")
	if snap.ErrorReason = snap.image.failure; snap.ErrorReason != "" {
		snap.setStates("pending", "building", "build_failed")
	}
	return snap
}

// findSnapshotByID looks up a snapshot for the routes that accept only an ID.
func (s *Server) findSnapshotByID(r *http.Request) *snapshot {
	if snap := s.findSnapshot(r.PathValue("id")); snap != nil && snap.ID == r.PathValue("id") {
		return snap
	}
	return nil
}

func (s *Server) deleteSnapshot(r *http.Request) any {
	snap := s.findSnapshotByID(r)
	if snap == nil {
		return errSnapshotNotFound
	}
	if snap.General {
		return newAPIError(http.StatusForbidden, "You cannot delete a general snapshot")
	}
	snap.setStates("removing", "removing", "removed")
	return nil
}

func (s *Server) activateSnapshot(r *http.Request) any {
	snap := s.findSnapshotByID(r)
	if snap == nil {
		return errSnapshotNotFound
	}
	if snap.State != "inactive" {
		return newAPIError(http.StatusBadRequest, "Snapshot %s is %s", snap.ID, snap.State)
	}
	snap.setStates("pending", "pulling", "active")
	return snap
}
