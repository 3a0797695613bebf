package codesandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

const (
	universalTemplate = "pcz35m"
	privacyPrivate    = 2
)

// errNoTemplate is a cause of the error for a template that does not exist.
var errNoTemplate = errors.New("no such template")

func (p *platform) Create(ctx context.Context, req driver.CreateRequest) ([]driver.Sandbox, error) {
	switch {
	case req.CPUCount != 0 || req.MemoryLimitMiB != 0:
		return nil, driver.NewUnsupportedError("CPUCount and MemoryLimitMiB are unsupported on CodeSandbox, where the template determines a VM's size")
	case req.Build != nil:
		return p.createFromBuild(ctx, req)
	}
	return p.createFromTemplate(ctx, cmp.Or(req.Tag, universalTemplate), req)
}

func (p *platform) createFromTemplate(ctx context.Context, template string, req driver.CreateRequest) ([]driver.Sandbox, error) {
	return p.config.Background.CreateAll(ctx, p, req.Count, func(detached context.Context) (driver.Sandbox, error) {
		record, err := p.forkTemplate(detached, ctx.Done(), template, p.newTags(req))
		if err != nil {
			return nil, err
		}
		s := p.newSandbox(record, stateRunning)
		s.info.SnapshotTag, s.info.CreatedAt = template, time.Now()
		if err := s.connection.initSandbox(ctx, req.Env); err != nil {
			s.connection.disconnect(driver.ErrClosed)
			return s, fmt.Errorf("starting sandbox %s: %w", record.ID, err)
		}
		return s, nil
	})
}

func (p *platform) newTags(req driver.CreateRequest) []string {
	tags := []string{sdkTag, fmt.Sprint(idleTagPrefix, driver.CeilSeconds(p.options.IdleTimeout))}
	if len(req.Env) > 0 {
		tags = append(tags, envKeyTagPrefix+rand.Text())
	}
	if !p.options.PublicPorts {
		tags = append(tags, privatePortsTag)
	}
	return tags
}

// forkTemplate creates a private sandbox and does not start it.
func (p *platform) forkTemplate(detached context.Context, stopRetries <-chan struct{}, template string, tags []string) (sandboxRecord, error) {
	var response struct{ ID string }
	err := p.sendCreateRequest(detached, createRequest{
		path:        "/sandbox/" + strings.ReplaceAll(url.PathEscape(template), "@", "%40") + "/fork",
		body:        map[string]any{"privacy": privacyPrivate, "private_preview": !p.options.PublicPorts, "path": "/SDK"},
		tags:        tags,
		stopRetries: stopRetries,
		response:    &response,
		isValid:     func() bool { return idPattern.MatchString(response.ID) },
	})
	if errors.Is(err, driver.ErrNotFound) {
		err = driver.AddCause(err, errNoTemplate)
	}
	if err != nil {
		return sandboxRecord{}, fmt.Errorf("forking template %q: %w", template, err)
	}
	return sandboxRecord{ID: response.ID, Tags: tags}, nil
}

// A createRequest is a request that creates sandboxes. It is not idempotent.
type createRequest struct {
	path        string
	body        map[string]any
	tags        []string
	stopRetries <-chan struct{}
	response    any
	isValid     func() bool // checks the IDs in response
}

// sendCreateRequest adds a unique tag to req. If the request may have had an effect
// but no valid response arrives, it deletes the sandboxes that have that tag.
func (p *platform) sendCreateRequest(detached context.Context, req createRequest) error {
	requestTag := "sbx-" + newNonce()
	req.body["tags"] = append(slices.Clip(req.tags), requestTag)
	err := p.callAPI(detached, rest.Request{Method: http.MethodPost, Path: req.path, JSON: req.body, StopRetries: req.stopRetries}, req.response)
	if err == nil && !req.isValid() {
		err = driver.NewDecodeError("the response has no valid sandbox ID")
	}
	if err == nil || driver.ClassifyError(err).NotRun {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(detached), deleteTimeout)
	defer cancel()
	records, listErr := p.listRecords(ctx, url.Values{"tags": {requestTag}})
	if listErr != nil {
		return driver.NewLeakError(err, "a sandbox with the tag "+requestTag+" may exist")
	}
	// The result is deleted, so do not rely on the server's filter.
	records = slices.DeleteFunc(records, func(r sandboxRecord) bool { return !slices.Contains(r.Tags, requestTag) })
	return p.rollBack(ctx, err, records...)
}

func newNonce() string { return strings.ToLower(rand.Text()[:12]) }

// initSandbox starts a new sandbox, waits until it runs commands and stores its environment.
func (c *connection) initSandbox(ctx context.Context, env map[string]string) error {
	c.isCreating.Store(true)
	defer c.isCreating.Store(false)
	if err := c.waitUntilReady(ctx); err != nil {
		return err
	}
	if len(env) > 0 {
		return c.storeEnv(ctx, env)
	}
	return nil
}
