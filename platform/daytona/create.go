package daytona

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

const defaultSnapshot = "daytona-small"

// snapshotNotFound matches the 400 that a create gets for an unknown snapshot.
var snapshotNotFound = regexp.MustCompile(`^Snapshot .* not found`)

// A createRequest has no autoDeleteInterval, with which a stop would lose the disk.
type createRequest struct {
	Name             string            `json:"name"`
	Snapshot         string            `json:"snapshot,omitempty"`
	BuildInfo        *buildInfo        `json:"buildInfo,omitempty"`
	Env              map[string]string `json:"env,omitempty"`
	Labels           map[string]string `json:"labels,omitempty"`
	Target           string            `json:"target,omitempty"`
	CPU              int               `json:"cpu,omitempty"`
	MemoryGiB        int               `json:"memory,omitempty"`
	TTLMinutes       int               `json:"ttlMinutes,omitempty"`
	AutoStopInterval *int              `json:"autoStopInterval,omitempty"`
	// These are omitted when empty, because lower billing tiers reject the lists by name.
	BlockAll bool   `json:"networkBlockAll,omitempty"`
	CIDRs    string `json:"networkAllowList,omitempty"`
	Domains  string `json:"domainAllowList,omitempty"`
}

func generateNonce() string { return strings.ToLower(rand.Text()[:12]) }

func (c *client) Create(ctx context.Context, req driver.CreateRequest) ([]driver.Sandbox, error) {
	body, err := c.newCreateRequest(ctx, req)
	if err != nil {
		return nil, driver.MarkNotRun(err)
	}
	var firstCreate sync.Once
	return c.background.CreateAll(ctx, c, req.Count, func(detached context.Context) (driver.Sandbox, error) {
		var output io.Writer // nil for all but one sandbox, since they share one build
		if body.BuildInfo != nil {
			firstCreate.Do(func() { output = req.Build.Log })
		}
		return c.createSandbox(ctx, detached, body, output)
	})
}

// newCreateRequest checks req, and then builds its snapshot if it needs one.
func (c *client) newCreateRequest(ctx context.Context, req driver.CreateRequest) (createRequest, error) {
	policy, err := newNetworkPolicy(req.Network)
	if err != nil {
		return createRequest{}, err
	}
	if req.MemoryLimitMiB%mibPerGiB != 0 {
		return createRequest{}, driver.NewUnsupportedError("MemoryLimitMiB is %d, but Daytona takes only multiples of %d", req.MemoryLimitMiB, mibPerGiB)
	}
	body := createRequest{
		Snapshot: req.Tag, Env: req.Env, Labels: req.Labels, Target: c.region,
		BlockAll: policy.BlockAll, CIDRs: policy.CIDRs, Domains: policy.Domains,
	}
	if req.TTL > 0 {
		// Auto-stop is disabled, because Daytona counts a sandbox that only runs jobs as idle.
		body.TTLMinutes, body.AutoStopInterval = c.convertToMinutes(req.TTL), new(0)
	}
	switch {
	case req.Build != nil:
		body.CPU, body.MemoryGiB = req.CPUCount, req.MemoryLimitMiB/mibPerGiB
		err = c.prepareBuild(ctx, &body, req.Build)
	case req.CPUCount != 0 || req.MemoryLimitMiB != 0:
		body.Snapshot = cmp.Or(req.Tag, defaultSnapshot)
		err = c.checkSnapshotResources(ctx, body.Snapshot, req)
	}
	return body, err
}

// checkSnapshotResources exists because a snapshot fixes the CPU count and memory of its sandboxes.
func (c *client) checkSnapshotResources(ctx context.Context, tag string, req driver.CreateRequest) error {
	snapshot, err := c.getSnapshot(ctx, tag)
	if err != nil {
		return err
	}
	cpuCount, memoryMiB := int(snapshot.CPU), int(snapshot.Mem*mibPerGiB)
	if cmp.Or(req.CPUCount, cpuCount) == cpuCount && cmp.Or(req.MemoryLimitMiB, memoryMiB) == memoryMiB {
		return nil
	}
	return driver.NewUnsupportedError("snapshot %q fixes CPUCount at %d and MemoryLimitMiB at %d; "+
		"use another snapshot, such as daytona-medium, or Build, which takes any size", tag, cpuCount, memoryMiB)
}

// createSandbox returns a running sandbox. With an error, it returns the sandbox to roll back, if any.
func (c *client) createSandbox(ctx, detached context.Context, body createRequest, buildOutput io.Writer) (driver.Sandbox, error) {
	body.Name = "sbx-" + generateNonce() // identifies the sandbox if no response contains its ID
	record := new(sandboxRecord)
	err := c.send(detached, rest.Request{Method: http.MethodPost, Path: "/sandbox", JSON: body, StopRetries: ctx.Done()}, record)
	if err = cmp.Or(err, record.validate()); err != nil {
		return nil, c.rollBackByName(context.WithoutCancel(ctx), body.Name, err)
	}
	s := c.newSandbox(record)
	if err := s.waitUntilCreated(ctx, body.BuildInfo != nil, buildOutput); err != nil {
		return s, err
	}
	return s, s.latest.Load().checkCreated(body)
}

// rollBackByName handles a create request that failed with cause and returned no ID.
func (c *client) rollBackByName(ctx context.Context, name string, cause error) error {
	cause = convertNetworkError(cause)
	failure, wasRejected := rest.AsFailure(cause), driver.ClassifyError(cause).NotRun
	isBadRequest := rest.GetStatus(cause) == http.StatusBadRequest
	if isBadRequest && snapshotNotFound.MatchString(failure.Text) {
		return driver.AddCause(cause, driver.ErrNotFound)
	}
	// Daytona also responds with 400 when it has created a sandbox that then failed to start.
	if wasRejected && !isBadRequest {
		return cause
	}
	switch err := c.deleteSandbox(ctx, name); {
	case err == nil:
	case !errors.Is(err, driver.ErrNotFound):
		return driver.JoinErrors(false, cause, driver.NewLeakError(err, "sandbox "+name+" may still exist"))
	case !wasRejected:
		return driver.NewLeakError(cause, "delete sandbox "+name+" if Daytona still creates it")
	}
	return cause
}

func (s *sandbox) waitUntilCreated(ctx context.Context, isBuilding bool, buildOutput io.Writer) error {
	if s.latest.Load().isRunning() {
		return nil
	}
	timeout := startTimeout
	if isBuilding {
		timeout = 0
	}
	log := &buildLog{client: s.client, output: buildOutput}
	defer log.finish()
	return driver.Poll(ctx, timeout, func() (bool, error) {
		record, err := s.reload(ctx)
		if err != nil {
			return false, driver.MarkMayHaveRun(err)
		}
		if record.State == stateBuilding || record.State == "build_failed" {
			log.follow(ctx, getSandboxPath(s.id))
		}
		if record.isFailed() {
			return false, record.newStateError()
		}
		return record.isRunning(), nil
	})
}

// checkCreated detects the options that a server has silently ignored.
func (r *sandboxRecord) checkCreated(body createRequest) error {
	err := r.checkNetwork(networkPolicy{body.BlockAll, body.CIDRs, body.Domains})
	if err == nil && body.TTLMinutes > 0 {
		err = r.checkTTL(r.CreatedAt, body.TTLMinutes)
	}
	return err
}
