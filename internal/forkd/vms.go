package forkd

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

// A VM is the controller's record of one VM.
type VM struct {
	ID                   string `json:"id"`
	SnapshotTag          string `json:"snapshot_tag"`
	GuestAddr            string `json:"guest_addr"`
	Netns                string `json:"netns"`
	CreatedAtUnix        int64  `json:"created_at_unix"`
	PID                  int    `json:"pid"`
	MemoryLimitMiB       int    `json:"memory_limit_mib"`
	HasBranched          bool   `json:"has_branched"`
	BranchCount          int    `json:"branch_count"`
	LastBranchMemoryPath string `json:"last_branch_memory_path"`
}

// A createRequest requests N sandboxes. Every key is sent, as the Python SDK does.
type createRequest struct {
	SnapshotTag    string `json:"snapshot_tag"`
	N              int    `json:"n"`
	PerChildNetns  bool   `json:"per_child_netns"`
	MemoryLimitMiB *int   `json:"memory_limit_mib"`
	Prewarm        bool   `json:"prewarm"`
	LiveFork       bool   `json:"live_fork"`
	Hugepages      bool   `json:"hugepages"`
}

var validID = driver.NewNamePattern(`^[A-Za-z0-9_-]+$`, 128)

// checkID rejects a sandbox ID that could name another route.
func checkID(id string) error {
	if !validID.MatchString(id) {
		return driver.NewValidationError("sandbox id %.140q must be 1 to 128 letters, digits, '_' or '-'", id)
	}
	return nil
}

// createVMs sends its request under workCtx, unless ctx ends while it waits for the lock.
func (c *Client) createVMs(ctx, detached context.Context, req createRequest) (created []VM, err error) {
	defer c.requestLocks.lockStart(req.PerChildNetns)()
	if err := ctx.Err(); err != nil {
		return nil, driver.MarkNotRun(err)
	}
	if err := c.call(detached, newPostRequest(req, "sandboxes"), &created); err != nil {
		return nil, addNetworkHint(err)
	}
	created = slices.DeleteFunc(created, func(s VM) bool { return checkID(s.ID) != nil })
	if len(created) != req.N {
		err := driver.NewDecodeError("the controller returned %d valid sandboxes, expected %d", len(created), req.N)
		return nil, errors.Join(err, c.rollBackVMs(detached, created))
	}
	return created, nil
}

func addNetworkHint(err error) error {
	switch {
	case !isNetworkUnavailable(err):
		return err
	case strings.Contains(err.Error(), "never appeared"):
		return fmt.Errorf("%w (PerChildNetns needs a free network namespace for each sandbox; forkd's scripts/netns-setup.sh creates them)", err)
	}
	return fmt.Errorf("%w (a host runs one sandbox at a time unless each has CreateOptions.PerChildNetns and a free namespace)", err)
}

// rollBackVMs deletes VMs that the caller will not receive, and names each that remains.
func (c *Client) rollBackVMs(ctx context.Context, vms []VM) error {
	ctx = context.WithoutCancel(ctx)
	failures := driver.RunConcurrently(len(vms), func(index int) error { return c.deleteVM(ctx, vms[index].ID) })
	c.deleteUnusedForkSnapshots(ctx, vms, failures)
	for i, err := range failures {
		if err != nil {
			failures[i] = driver.NewLeakError(err, "sandbox "+vms[i].ID+" is still running")
		}
	}
	return errors.Join(failures...)
}

// ListVMs lists the sandboxes.
func (c *Client) ListVMs(ctx context.Context) (sandboxes []VM, err error) {
	if err := c.getCollection(ctx, "sandboxes", &sandboxes); err != nil {
		return nil, err
	}
	if sandboxes == nil || slices.ContainsFunc(sandboxes, func(s VM) bool { return checkID(s.ID) != nil }) {
		return nil, driver.MarkNotRun(driver.NewDecodeError("the reply is not a list of sandboxes with valid ids"))
	}
	return sandboxes, nil
}

// FindVM searches the list for id.
func (c *Client) FindVM(ctx context.Context, id string) (VM, error) {
	sandboxes, err := c.ListVMs(ctx)
	if err != nil {
		return VM{}, err
	}
	for _, sandbox := range sandboxes {
		if sandbox.ID == id {
			return sandbox, nil
		}
	}
	return VM{}, errNoSandbox
}

// GetVM looks up one sandbox. Only the list proves that it is missing, since a
// proxy or an older server may lack the shorter route.
func (c *Client) GetVM(ctx context.Context, id string) (sandbox VM, err error) {
	err = c.call(ctx, newGetRequest("sandboxes", id), &sandbox)
	if err == nil && sandbox.ID == id || err != nil && driver.ClassifyError(err).Class == driver.ClassTransport {
		return sandbox, err
	}
	return c.FindVM(ctx, id)
}

func (c *Client) deleteVM(ctx context.Context, id string) error {
	err := c.sendDelete(ctx, newDeleteRequest("sandboxes", id))
	if rest.GetStatus(err) == http.StatusNotFound { // not the controller's own 404
		if _, listErr := c.FindVM(ctx, id); errors.Is(listErr, driver.ErrNotFound) {
			return nil
		}
	}
	return err
}
