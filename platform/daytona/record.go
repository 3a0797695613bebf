package daytona

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

const (
	stateBuilding = "building_snapshot"
	mibPerGiB     = 1024
)

var errDestroyed = driver.MarkNotRun(driver.NewRemoteError(driver.ErrNotFound, "the sandbox does not exist or has been destroyed"))

// A status is the state of a sandbox or snapshot. Daytona keeps adding states,
// so an unknown state is treated as transitional.
type status struct {
	ID, State, ErrorReason string
	CreatedAt              string
}

func (s status) isFailed() bool { return s.State == "error" || s.State == "build_failed" }

func (s status) describeState() string {
	if s.isFailed() {
		return "its state is " + s.State + ": " + cmp.Or(s.ErrorReason, "Daytona reported no reason")
	}
	return "its state is " + s.State
}

func (s status) newStateError() error { return driver.NewRemoteError(nil, "%s", s.describeState()) }

func (s status) validate() error {
	if s.ID == "" || s.State == "" {
		return driver.NewDecodeError("the response contains no id or no state")
	}
	return nil
}

// A sandboxRecord is the API's description of a sandbox.
type sandboxRecord struct {
	status
	networkPolicy
	Name, DesiredState, Snapshot string
	Recoverable                  bool
	Labels                       map[string]string
	Env                          map[string]string // nil in a list
	CPU, Memory                  float64           // cores and GiB
	KVM                          *bool             // absent from the open-source server
	UpdatedAt, AutoDestroyAt     string
	AutoStopInterval             int
	AutoDeleteInterval           *int // minutes after a stop; negative is never
	ToolboxProxyURL              string
}

// isRunning is false as soon as a stop has been requested, although State lags.
func (r *sandboxRecord) isRunning() bool {
	return r.State == "started" && cmp.Or(r.DesiredState, r.State) == r.State
}

func (r *sandboxRecord) isStopped() bool {
	return r.State == "stopped" || r.State == "archiving" || r.State == "archived"
}

func (r *sandboxRecord) isDestroyed() bool {
	return r.State == "destroyed" || r.State == "destroying" || r.DesiredState == "destroyed"
}

func (r *sandboxRecord) hasLabels(labels map[string]string) bool {
	for name, value := range labels {
		if actual, ok := r.Labels[name]; !ok || actual != value {
			return false
		}
	}
	return true
}

func (r *sandboxRecord) getInfo() driver.SandboxInfo {
	return driver.SandboxInfo{
		ID: r.ID, SnapshotTag: r.Snapshot, State: cmp.Or(r.State, "unknown"), Labels: r.Labels,
		CreatedAt: parseTime(r.CreatedAt), ExpiresAt: parseTime(r.AutoDestroyAt),
		CPUCount: int(r.CPU), MemoryLimitMiB: int(r.Memory * mibPerGiB),
	}
}

// parseTime returns zero, which means unknown, for an empty or invalid timestamp.
func parseTime(timestamp string) time.Time {
	parsed, _ := time.Parse(time.RFC3339, timestamp)
	return parsed
}

func getSandboxPath(id string) string { return "/sandbox/" + url.PathEscape(id) }

// requestRecord sends a request whose response is a sandbox. A destroyed one is errDestroyed.
func (c *client) requestRecord(ctx context.Context, req rest.Request) (*sandboxRecord, error) {
	record := new(sandboxRecord)
	err := c.send(ctx, req, record)
	if errors.Is(err, driver.ErrNotFound) || err == nil && record.isDestroyed() {
		return nil, errDestroyed
	}
	if err = cmp.Or(err, record.validate()); err != nil {
		return nil, err
	}
	return record, nil
}

func (c *client) getRecord(ctx context.Context, id string) (*sandboxRecord, error) {
	return c.requestRecord(ctx, rest.Request{Method: http.MethodGet, Path: getSandboxPath(id)})
}

// updateRecord posts to one of a sandbox's routes, all of which are idempotent. body may be nil.
func (c *client) updateRecord(ctx context.Context, id, route string, body any) (*sandboxRecord, error) {
	return c.requestRecord(ctx, rest.Request{Method: http.MethodPost, Path: getSandboxPath(id) + route, JSON: body, Idempotent: true})
}
