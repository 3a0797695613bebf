package codesandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

const (
	requestTimeout = 2 * time.Minute // a cold start can take one minute
	deleteTimeout  = time.Minute
	pageSize       = 50
)

// An ID becomes part of a path and of a host name.
var idPattern = driver.NewNamePattern(`^[A-Za-z0-9_-]+$`, 100)

// A platform manages VMs through the REST API, which takes the API key. Commands
// and files go to an agent in each VM, which takes a token of its own.
type platform struct {
	driver.UnsupportedPlatform
	options Options
	config  driver.Config
	api     *rest.Client

	lifetime context.Context // the parent of every agent's
	cancel   context.CancelCauseFunc
	agents   driver.Background
}

func newPlatform(options Options, config driver.Config) *platform {
	p := &platform{options: options, config: config}
	p.api = rest.NewPlatformClient(config, options.BaseURL, "Authorization", "Bearer ", options.APIKey, requestTimeout)
	p.api.Retries = 2 // an attempt can take minutes
	p.lifetime, p.cancel = context.WithCancelCause(context.Background())
	return p
}

func (p *platform) String() string { return "CodeSandbox" }

func (p *platform) GetCapabilities() driver.PlatformCapabilities {
	return driver.PlatformCapabilities{Suspend: true, Build: true}
}

func (p *platform) GetSecrets() []string { return p.api.Secrets }

func (p *platform) CheckID(id string) error {
	if !idPattern.MatchString(id) {
		return driver.NewValidationError("%q is not a CodeSandbox sandbox ID", id)
	}
	return nil
}

func (p *platform) Close() {
	p.cancel(driver.ErrClosed)
	p.agents.Close()
	p.api.CloseIdleConnections()
}

func (p *platform) List(ctx context.Context) ([]driver.Sandbox, error) {
	return p.loadSandboxes(ctx, func() ([]sandboxRecord, error) {
		return p.listRecords(ctx, url.Values{"tags": {sdkTag}})
	})
}

// Find receives no labels, because the platform lacks that capability.
func (p *platform) Find(ctx context.Context, _ map[string]string) ([]driver.Sandbox, error) {
	return p.List(ctx)
}

func (p *platform) Get(ctx context.Context, id, _ string) (driver.Sandbox, error) {
	sandboxes, err := p.loadSandboxes(ctx, func() ([]sandboxRecord, error) {
		record, err := p.getRecord(ctx, id)
		return []sandboxRecord{record}, err
	})
	if err != nil {
		return nil, err
	}
	return sandboxes[0], nil
}

// loadSandboxes returns a handle for each record that fetch returns. A record has
// no state, so it lists the running VMs at the same time.
func (p *platform) loadSandboxes(ctx context.Context, fetch func() ([]sandboxRecord, error)) ([]driver.Sandbox, error) {
	var running []sandboxRecord
	var runningErr error
	var request sync.WaitGroup
	request.Go(func() { running, runningErr = p.listRecords(ctx, url.Values{"status": {"running"}}) })
	records, err := fetch()
	request.Wait()
	if err := cmp.Or(err, runningErr); err != nil {
		return nil, err
	}
	states := map[string]string{}
	for _, record := range running {
		states[record.ID] = stateRunning
	}
	sandboxes := make([]driver.Sandbox, len(records))
	for i, record := range records {
		sandboxes[i] = p.newSandbox(record, cmp.Or(states[record.ID], stateStopped))
	}
	return sandboxes, nil
}

// listRecords returns the oldest first: in that order a new sandbox shifts no other between pages.
func (p *platform) listRecords(ctx context.Context, query url.Values) ([]sandboxRecord, error) {
	query.Set("order_by", "inserted_at")
	query.Set("direction", "asc")
	query.Set("page_size", strconv.Itoa(pageSize))
	getID := func(record sandboxRecord) string { return record.ID }
	return rest.ListAllPages(getID, func(cursor string) (page rest.Page[sandboxRecord], err error) {
		query.Set("page", cmp.Or(cursor, "1"))
		body, _, err := p.api.Bytes(ctx, rest.Request{Method: http.MethodGet, Path: "/sandbox?" + query.Encode(), MaxResponseBytes: 1 << 20})
		if err != nil {
			return page, explainStatus(err)
		}
		var response struct {
			Sandboxes  []sandboxRecord
			Pagination struct {
				Next int `json:"next_page"`
			}
		}
		if err := p.decodeEnvelope(body, &response); err != nil {
			return page, err
		}
		if response.Sandboxes == nil || slices.ContainsFunc(response.Sandboxes, sandboxRecord.hasInvalidID) {
			return page, driver.NewDecodeError("the response has no list of valid sandbox IDs; check %s", urlEnv)
		}
		page.Items, page.ByteCount = response.Sandboxes, len(body)
		if response.Pagination.Next != 0 {
			page.Next = strconv.Itoa(response.Pagination.Next)
		}
		return page, nil
	})
}

func (p *platform) getRecord(ctx context.Context, id string) (record sandboxRecord, err error) {
	err = p.callAPI(ctx, rest.Request{Method: http.MethodGet, Path: "/sandbox/" + id}, &record)
	switch {
	case errors.Is(err, driver.ErrNotFound):
		err = fmt.Errorf("the sandbox does not exist: %w", err)
	case err == nil && record.ID != id:
		err = driver.NewDecodeError("the response has the sandbox ID %.100q, expected %q; check %s", record.ID, id, urlEnv)
	}
	return record, err
}

// stopVM performs action: "hibernate", which keeps the VM's memory, or "shutdown".
func (p *platform) stopVM(ctx context.Context, id, action string) error {
	err := p.callAPI(ctx, newIdempotentRequest(http.MethodPost, "/vm/"+id+"/"+action, nil), nil)
	if errors.Is(err, driver.ErrNotFound) { // either unknown or not running
		_, err = p.getRecord(ctx, id)
	}
	return err
}

func (p *platform) Delete(ctx context.Context, sandboxes []driver.SandboxInfo) []error {
	return driver.DeleteEach(sandboxes, func(_ int, info driver.SandboxInfo) error { return p.deleteVM(ctx, info.ID) })
}

func (p *platform) deleteVM(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, deleteTimeout)
	defer cancel()
	request := newIdempotentRequest(http.MethodDelete, "/vm/"+id, nil)
	err := p.callAPI(ctx, request, nil)
	// The vendor's own tests shut a VM down first. That is slow, so it is the fallback.
	switch rest.GetStatus(err) {
	case http.StatusBadRequest, http.StatusConflict, http.StatusUnprocessableEntity, http.StatusInternalServerError:
		if p.stopVM(ctx, id, "shutdown") == nil {
			err = p.callAPI(ctx, request, nil)
		}
	}
	if errors.Is(err, driver.ErrNotFound) {
		if _, err = p.getRecord(ctx, id); err == nil {
			return driver.NewRemoteError(nil, "CodeSandbox lists the sandbox, but has no VM to delete")
		}
	}
	return err
}

// rollBack deletes sandboxes that no caller will receive, even if ctx has ended.
// It returns cause, which may be nil, together with an error for each that remains.
func (p *platform) rollBack(ctx context.Context, cause error, records ...sandboxRecord) error {
	sandboxes := make([]driver.Sandbox, len(records))
	for i, record := range records {
		sandboxes[i] = p.newSandbox(record, "")
	}
	leaks := driver.RollBack(context.WithoutCancel(ctx), p, sandboxes)
	if cause == nil || leaks == nil {
		return cmp.Or(cause, leaks)
	}
	return driver.JoinErrors(false, cause, leaks)
}
