package daytona

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

const (
	requestTimeout    = time.Minute      // create and start block for up to 30 s
	auxRequestTimeout = 5 * time.Second  // of a request that only diagnoses an error
	startTimeout      = 10 * time.Minute // an archived disk is restored from object storage
	transitionTimeout = 2 * time.Minute
	buildDeleteDelay  = 5 * time.Second // how long Delete waits for an image build to end
)

// A client implements driver.Platform on Daytona's API.
type client struct {
	api        *rest.Client
	region     string
	logger     *slog.Logger
	background *driver.Background
}

func (c connector) Connect(config driver.Config) (driver.Platform, error) {
	api := rest.NewPlatformClient(config, c.BaseURL, "Authorization", "Bearer ", c.APIKey, max(config.Timeout, requestTimeout))
	// No X-Daytona-SDK-Version: Daytona would treat ours as that of an old SDK.
	api.Header.Set("X-Daytona-Source", "sbx")
	return &client{api: api, region: c.Region, logger: config.Logger, background: config.Background}, nil
}

func (c *client) String() string       { return "Daytona" }
func (c *client) GetSecrets() []string { return c.api.Secrets }
func (c *client) Close()               { c.api.CloseIdleConnections() }

func (c *client) GetCapabilities() driver.PlatformCapabilities {
	return driver.PlatformCapabilities{Labels: true, TTL: true, Network: true, Suspend: true, Build: true}
}

func (c *client) warnf(format string, args ...any) { c.logger.Warn(fmt.Sprintf(format, args...)) }

// CheckID rejects an ID that would address another route.
func (c *client) CheckID(id string) error {
	if strings.Trim(id, ".") == "" {
		return driver.NewValidationError("invalid sandbox ID %q", id)
	}
	return nil
}

func (c *client) Get(ctx context.Context, id, _ string) (driver.Sandbox, error) {
	record, err := c.getRecord(ctx, id)
	if err != nil {
		return nil, err
	}
	return c.newSandbox(record), nil
}

func (c *client) List(ctx context.Context) ([]driver.Sandbox, error) { return c.Find(ctx, nil) }

func (c *client) Find(ctx context.Context, labels map[string]string) ([]driver.Sandbox, error) {
	query := url.Values{}
	if len(labels) > 0 {
		filter, _ := json.Marshal(labels) // strings always encode
		query.Set("labels", string(filter))
	}
	getID := func(record sandboxRecord) string { return record.ID }
	records, err := rest.ListAllPages(getID, func(cursor string) (rest.Page[sandboxRecord], error) {
		if cursor != "" {
			query.Set("cursor", cursor)
		}
		return c.fetchPage[sandboxRecord](ctx, "/sandbox", query)
	})
	var sandboxes []driver.Sandbox
	for _, record := range records {
		// Callers delete what they find, so the result must not depend on the server's filter alone.
		if record.hasLabels(labels) && !record.isDestroyed() {
			sandboxes = append(sandboxes, c.newSandbox(&record))
		}
	}
	return sandboxes, err
}

func (c *client) Delete(ctx context.Context, sandboxes []driver.SandboxInfo) []error {
	return driver.DeleteEach(sandboxes, func(_ int, info driver.SandboxInfo) error { return c.deleteSandbox(ctx, info.ID) })
}

// deleteSandbox returns once Daytona has accepted the deletion. An image build
// rejects it for many minutes, so such a sandbox gets the shortest TTL instead.
func (c *client) deleteSandbox(ctx context.Context, id string) error {
	start := time.Now()
	return driver.Poll(ctx, transitionTimeout, func() (bool, error) {
		err := c.send(ctx, rest.Request{Method: http.MethodDelete, Path: getSandboxPath(id), Idempotent: true}, nil)
		if !isConflict(err) {
			return true, err
		}
		record, err := c.getRecord(ctx, id)
		if err != nil || record.State != stateBuilding || time.Since(start) < buildDeleteDelay {
			return false, err
		}
		if record, err = c.updateRecord(ctx, id, "/ttl/1", nil); err != nil || record.AutoDestroyAt == "" {
			return false, nil
		}
		c.warnf("sandbox %s cannot be deleted while its image builds; Daytona will delete it at %.40s", id, record.AutoDestroyAt)
		return true, nil
	})
}
