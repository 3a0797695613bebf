package e2b

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

const (
	defaultTemplate = "base"
	defaultTTL      = 15 * time.Minute
)

// limitErrorPattern matches E2B's rejection of a TTL or a size that exceeds the plan or the template.
var limitErrorPattern = regexp.MustCompile(`(?i)timeout cannot be greater|max instance length|cpu|memory|resizable`)

// A sandboxSpec is a create request in E2B's terms.
type sandboxSpec struct {
	driver.CreateRequest
	network     object
	updateHosts bool // apply Network to /etc/hosts
}

// addSize adds the requested CPU count and memory to a request's body, and returns it.
func (spec sandboxSpec) addSize(body object) object {
	if spec.CPUCount != 0 {
		body["cpuCount"] = spec.CPUCount
	}
	if spec.MemoryLimitMiB != 0 {
		body["memoryMB"] = spec.MemoryLimitMiB
	}
	return body
}

func (p *platform) Create(ctx context.Context, req driver.CreateRequest) ([]driver.Sandbox, error) {
	req.Network, req.TTL = cmp.Or(req.Network, new(driver.Network)), cmp.Or(req.TTL, defaultTTL)
	if err := checkCreateRequest(req); err != nil {
		return nil, err
	}
	spec := sandboxSpec{CreateRequest: req, network: newEgressRules(*req.Network)}
	spec.network["allowPublicTraffic"] = p.options.PublicPorts // the default depends on the project
	// A snapshot can contain its source's entries, which would override DNS.
	spec.updateHosts = len(listStaticHosts(*req.Network)) > 0 || req.Tag != "" && allowsDNS(*req.Network)
	p.warnAboutWildcards(*req.Network)
	if req.Build != nil {
		return p.createFromBuild(ctx, spec)
	}
	spec.Tag, spec.Env = cmp.Or(req.Tag, defaultTemplate), buildSandboxEnv(nil, req.Env)
	return p.createAll(ctx, spec)
}

func checkCreateRequest(req driver.CreateRequest) error {
	for _, name := range []string{metadataTTL, metadataRequest} {
		if _, isSet := req.Labels[name]; isSet {
			return driver.NewValidationError("the label %s is reserved", name)
		}
	}
	return cmp.Or(checkTTL(req.TTL), checkNetwork(*cmp.Or(req.Network, new(driver.Network))))
}

func checkTTL(ttl time.Duration) error {
	if ttl.Seconds() > math.MaxInt32 {
		return driver.NewUnsupportedError("TTL is %v, expected at most %d seconds on E2B", ttl, math.MaxInt32)
	}
	return nil
}

// wrapLimitError is wrapAPIError for a request with a TTL or a size.
func wrapLimitError(err error) error {
	if rest.GetStatus(err) == http.StatusBadRequest && limitErrorPattern.MatchString(rest.AsFailure(err).Text) {
		return driver.AddCause(err, errors.ErrUnsupported)
	}
	return wrapAPIError(err)
}

func (p *platform) createAll(ctx context.Context, spec sandboxSpec) ([]driver.Sandbox, error) {
	return p.config.Background.CreateAll(ctx, p, spec.Count, func(detached context.Context) (driver.Sandbox, error) {
		requestID := newRequestID()
		rec, err := p.sendCreate(ctx, detached, requestID, spec)
		if err != nil {
			return nil, p.rollBackRequest(context.WithoutCancel(ctx), requestID, err)
		}
		s := p.newSandbox(rec)
		if err = s.checkSize(detached, spec); err == nil && spec.updateHosts && ctx.Err() == nil {
			s.updateHostsFile(detached, *spec.Network)
		}
		return s, err
	})
}

// sendCreate waits for the response under detached, and stops retrying when ctx ends.
func (p *platform) sendCreate(ctx, detached context.Context, requestID string, spec sandboxSpec) (*record, error) {
	seconds := driver.CeilSeconds(spec.TTL)
	metadata := map[string]string{metadataTTL: strconv.FormatInt(seconds, 10), metadataRequest: requestID}
	maps.Copy(metadata, spec.Labels)
	body := spec.addSize(object{"templateID": spec.Tag, "timeout": seconds, "envVars": spec.Env, "metadata": metadata, "network": spec.network})
	v2Body := maps.Clone(body)
	v2Body["autoPause"], v2Body["pausedRetentionSeconds"] = true, expiredRetentionSeconds
	rec := new(record)
	err := p.slowAPI.JSON(detached, newCreationRequest(ctx, "/v2/sandboxes", requestID, v2Body), rec)
	if isUnknownRoute(err) {
		// An older server has no retention periods, and without "secure" anyone who has the ID can run commands.
		body["secure"] = true
		err = p.slowAPI.JSON(detached, newCreationRequest(ctx, "/sandboxes", requestID, body), rec)
	}
	if err == nil && !identifierPattern.MatchString(rec.SandboxID) {
		err = driver.NewDecodeError("create response has no valid sandboxID")
	}
	rec.Alias, rec.Metadata = spec.Tag, metadata
	rec.markStarted(spec.TTL)
	return rec, wrapLimitError(err)
}

// rollBackRequest deletes the sandbox that a failed create request may have created, and returns cause.
func (p *platform) rollBackRequest(ctx context.Context, requestID string, cause error) error {
	if driver.ClassifyError(cause).NotRun {
		return cause
	}
	created, err := p.Find(ctx, map[string]string{metadataRequest: requestID})
	if err != nil {
		return driver.NewLeakError(cause, "a sandbox may have been created, and runs until its TTL expires")
	}
	return joinRollbackError(cause, driver.RollBack(ctx, p, created))
}

func joinRollbackError(cause, rollbackErr error) error {
	if rollbackErr != nil {
		return driver.JoinErrors(false, cause, rollbackErr)
	}
	return cause
}

// checkSize fails if E2B has ignored the requested size, as an older server does.
func (s *sandbox) checkSize(ctx context.Context, spec sandboxSpec) error {
	hasSize := func(rec *record) bool {
		return rec.CPUCount == cmp.Or(spec.CPUCount, rec.CPUCount) && rec.MemoryMB == cmp.Or(spec.MemoryLimitMiB, rec.MemoryMB)
	}
	if hasSize(s.record.Load()) {
		return nil
	}
	rec, err := s.reloadRecord(ctx) // an older create response has no size
	if err == nil && !hasSize(rec) {
		err = driver.NewUnsupportedError("template %s has CPUCount %d and MemoryLimitMiB %d, which E2B did not change; use Build to choose a size",
			spec.Tag, rec.CPUCount, rec.MemoryMB)
	}
	return err
}
