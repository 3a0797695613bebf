package e2b

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

const (
	slowRequestTimeout = 75 * time.Second // the control plane's own timeout is 70 s
	slowRequestRetries = 5                // about 6 s, for a node that is busy
)

// filterTextPattern matches text that is unchanged by the repeated unescaping of E2B's metadata filter.
var filterTextPattern = regexp.MustCompile(`^[\w.-]+$`)

// A platform calls two services: the control plane, with the API key, and envd,
// the daemon in each sandbox, with that sandbox's token.
type platform struct {
	options Options
	config  driver.Config

	api     *rest.Client
	slowAPI *rest.Client // for requests that start, save or stop a VM
	keyless *rest.Client // for envd and storage, which must not receive the API key
}

func newPlatform(options Options, config driver.Config) *platform {
	newClient := func() *rest.Client {
		return rest.NewPlatformClient(config, options.BaseURL, "X-Api-Key", "", options.APIKey, config.Timeout)
	}
	p := &platform{options: options, config: config, api: newClient(), keyless: newClient()}
	p.keyless.Header.Del("X-Api-Key")
	p.slowAPI = new(*p.api)
	p.slowAPI.Timeout, p.slowAPI.Retries = max(config.Timeout, slowRequestTimeout), slowRequestRetries
	return p
}

func (p *platform) newKeylessClient(baseURL string, secrets ...string) *rest.Client {
	client := *p.keyless
	client.BaseURL, client.Secrets, client.Header = baseURL, secrets, client.Header.Clone()
	return &client
}

func (p *platform) String() string       { return "E2B" }
func (p *platform) GetSecrets() []string { return []string{p.options.APIKey} }

func (p *platform) GetCapabilities() driver.PlatformCapabilities {
	return driver.PlatformCapabilities{Fork: true, ForkKeepsProcesses: true, Labels: true, TTL: true, Network: true, Suspend: true, Build: true}
}

func (p *platform) Close() {
	p.api.CloseIdleConnections()
	p.keyless.CloseIdleConnections()
}

func (p *platform) CheckID(id string) error {
	if !identifierPattern.MatchString(id) {
		return driver.NewValidationError("invalid sandbox ID %.80q: an E2B ID consists of letters and digits", id)
	}
	return nil
}

func (p *platform) Get(ctx context.Context, id, _ string) (driver.Sandbox, error) {
	rec, err := p.getRecord(ctx, id)
	if err != nil {
		return nil, err
	}
	return p.newSandbox(rec), nil
}

// getRecord has no side effects, whereas a connect request extends a short TTL.
func (p *platform) getRecord(ctx context.Context, id string) (*record, error) {
	body, header, err := p.api.Bytes(ctx, rest.Request{Method: http.MethodGet, Path: "/sandboxes/" + id})
	rec := &record{serverTime: time.Now()}
	if err == nil {
		err = rest.Decode(body, rec)
	}
	if date, err := http.ParseTime(header.Get("Date")); err == nil {
		rec.serverTime = date
	}
	// Old IDs end in "-NODE", which the control plane removes.
	shortID, _, _ := strings.Cut(id, "-")
	switch {
	case isNotFound(err) || err == nil && rec.isExpired():
		err = driver.NewRemoteError(driver.ErrNotFound, "sandbox %s not found: it was deleted, its TTL expired, or it never existed", id)
	case err == nil && rec.SandboxID != id && rec.SandboxID != shortID:
		err = driver.NewDecodeError("response has sandboxID %.80q, expected %s", rec.SandboxID, id)
	}
	return rec, driver.MarkNotRun(wrapAPIError(err))
}

func (p *platform) List(ctx context.Context) ([]driver.Sandbox, error) { return p.Find(ctx, nil) }

func (p *platform) Find(ctx context.Context, labels map[string]string) ([]driver.Sandbox, error) {
	var filters []string
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		if filterTextPattern.MatchString(name) && filterTextPattern.MatchString(labels[name]) {
			filters = append(filters, name+"="+labels[name])
		}
	}
	query := url.Values{}
	if filters != nil {
		query.Set("metadata", strings.Join(filters, "&"))
	}
	records, err := p.listAll(ctx, "/v2/sandboxes", query, func(rec record) string { return rec.SandboxID })
	var sandboxes []driver.Sandbox
	for _, rec := range records {
		if !identifierPattern.MatchString(rec.SandboxID) {
			return nil, driver.NewDecodeError("the list contains the invalid sandboxID %.80q", rec.SandboxID)
		}
		if hasLabels(rec.Metadata, labels) && !rec.isExpired() {
			rec.isListEntry = true
			sandboxes = append(sandboxes, p.newSandbox(&rec))
		}
	}
	return sandboxes, err
}

func hasLabels(metadata, labels map[string]string) bool {
	for name, expected := range labels {
		if value, ok := metadata[name]; !ok || value != expected {
			return false
		}
	}
	return true
}

func (p *platform) Delete(ctx context.Context, sandboxes []driver.SandboxInfo) []error {
	failures := driver.DeleteEach(sandboxes, func(_ int, info driver.SandboxInfo) error {
		return wrapAPIError(p.slowAPI.JSON(ctx, rest.Request{Method: http.MethodDelete, Path: "/sandboxes/" + info.ID, Idempotent: true}, nil))
	})
	p.releaseForkSnapshots(ctx, sandboxes)
	return failures
}
