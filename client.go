package rfb

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/forkd"
)

const (
	defaultBaseURL   = "http://127.0.0.1:8889"
	defaultTimeout   = 10 * time.Second
	defaultUserAgent = "rfb-sdk-go"
)

// A Platform is a service that runs sandboxes. The packages under
// rfb/platform create them.
type Platform interface{ driver.Connector }

// Options configures a client.
type Options struct {
	// Platform is where sandboxes run. Nil is the forkd controller at BaseURL.
	Platform Platform

	// Timeout bounds dials and short requests. It does not apply to a create, a
	// command, an idle stream or a large transfer. Default: 10 s.
	Timeout time.Duration

	HTTPTransport http.RoundTripper // for private CAs, proxies and tracing
	UserAgent     string            // default: rfb-sdk-go
	Logger        *slog.Logger      // receives debug records and warnings; nil discards them

	// The remaining fields configure forkd, and must be unset with a Platform.

	BaseURL    string // default: $FORKD_URL, else http://127.0.0.1:8889
	Token      string // the controller's; default: $FORKD_TOKEN
	AgentToken string // the RFB agent's; default: $FORKD_AGENT_TOKEN

	// DialGuest replaces the client's own dial to a guest, as with a tunnel.
	// The connection must lead to exactly that sandbox.
	DialGuest func(context.Context, SandboxInfo) (net.Conn, error)
}

// String omits the tokens, and a URL that could contain one.
func (o Options) String() string {
	if strings.ContainsAny(o.BaseURL, "@?#") {
		o.BaseURL = "[redacted]"
	}
	return fmt.Sprintf("rfb.Options{BaseURL: %q, Timeout: %v}", o.BaseURL, o.Timeout)
}

// GoString omits the tokens.
func (o Options) GoString() string { return o.String() }

// An RfbClient creates and finds sandboxes on one platform.
type RfbClient struct {
	platform   driver.Platform
	timeout    time.Duration
	background driver.Background

	mu      sync.Mutex
	closed  atomic.Bool // set under mu
	streams map[*GuestStream]bool
}

// NewClient returns a client. It sends no request.
func NewClient(opts *Options) (*RfbClient, error) {
	o := derefOrZero(opts)
	c := &RfbClient{timeout: cmp.Or(o.Timeout, defaultTimeout), streams: map[*GuestStream]bool{}}
	connector, err := selectPlatform(o)
	if err = cmp.Or(err, checkNotNegative("Timeout", o.Timeout)); err == nil {
		c.platform, err = connector.Connect(driver.Config{
			Timeout: c.timeout, HTTPTransport: o.HTTPTransport, UserAgent: cmp.Or(o.UserAgent, defaultUserAgent),
			Logger: cmp.Or(o.Logger, slog.New(slog.DiscardHandler)), Background: &c.background,
		})
	}
	if err != nil {
		return nil, newPublicError("new client", "", err, nil)
	}
	return c, nil
}

func selectPlatform(o Options) (driver.Connector, error) {
	if o.Platform != nil {
		if o.BaseURL != "" || o.Token != "" || o.AgentToken != "" || o.DialGuest != nil {
			return nil, driver.NewUnsupportedError("BaseURL, Token, AgentToken and DialGuest apply only to forkd, but Platform is set")
		}
		return o.Platform, nil
	}
	connector := forkd.Connector{
		BaseURL:    cmp.Or(resolveSetting(o.BaseURL, "FORKD_URL"), defaultBaseURL),
		Token:      resolveSetting(o.Token, "FORKD_TOKEN"),
		AgentToken: resolveSetting(o.AgentToken, "FORKD_AGENT_TOKEN"),
	}
	if dial := o.DialGuest; dial != nil {
		connector.DialGuest = func(ctx context.Context, info driver.SandboxInfo) (net.Conn, error) {
			return dial(ctx, SandboxInfo(info))
		}
	}
	return connector, checkText("AgentToken", connector.AgentToken)
}

func resolveSetting(option, variable string) string {
	return strings.TrimSpace(cmp.Or(option, os.Getenv(variable)))
}

func derefOrZero[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}

// String names the platform.
func (c *RfbClient) String() string { return "rfb client of " + c.platform.String() }

// Close closes the client's streams and connections. It waits until canceled
// creates and branches are rolled back and canceled commands are killed, and
// reports any that remain. It deletes no sandbox that the caller holds. Delete
// still works afterwards, and calls to a guest match [net.ErrClosed].
func (c *RfbClient) Close() error {
	c.mu.Lock()
	c.closed.Store(true)
	streams := slices.Collect(maps.Keys(c.streams))
	c.mu.Unlock()
	var closing sync.WaitGroup
	for _, stream := range streams {
		closing.Go(func() { stream.Close() })
	}
	closing.Wait()
	err := c.background.Close()
	c.platform.Close()
	return c.wrapPublicError("close", "", err)
}

// ListSandboxes returns a handle to each of the platform's sandboxes. On forkd
// these are the running VMs, under the controller's IDs and with [TransportAuto].
func (c *RfbClient) ListSandboxes(ctx context.Context) ([]*Sandbox, error) {
	sandboxes, err := c.platform.List(ctx)
	return c.newHandles(sandboxes), c.wrapPublicError("list sandboxes", "", driver.MarkNotRun(err))
}

// FindSandboxes returns the sandboxes, running or suspended, that have all of
// labels. Without labels it returns every sandbox, on any platform.
func (c *RfbClient) FindSandboxes(ctx context.Context, labels map[string]string) ([]*Sandbox, error) {
	var sandboxes []driver.Sandbox
	err := c.checkLabels(labels)
	if err == nil {
		sandboxes, err = c.platform.Find(ctx, labels)
	}
	return c.newHandles(sandboxes), c.wrapPublicError("find sandboxes", "", driver.MarkNotRun(err))
}

// Connect returns a handle to an existing sandbox, or an error that matches
// [ErrNotFound]. Except on forkd, transport must be [TransportAuto].
func (c *RfbClient) Connect(ctx context.Context, id string, transport Transport) (*Sandbox, error) {
	if err := cmp.Or(c.platform.CheckID(id), c.checkTransport(transport)); err != nil {
		return nil, c.wrapPublicError("connect", "", err)
	}
	sandbox, err := c.platform.Get(ctx, id, string(transport))
	if err != nil {
		return nil, c.wrapPublicError("connect", id, driver.MarkNotRun(err))
	}
	return c.newHandle(sandbox), nil
}

// DeleteSandbox is [Sandbox.Delete] by ID.
func (c *RfbClient) DeleteSandbox(ctx context.Context, id string) error {
	if err := c.platform.CheckID(id); err != nil {
		return c.wrapPublicError("delete", "", err)
	}
	return c.deleteSandboxes(ctx, []driver.SandboxInfo{{ID: id}})[0]
}

// deleteSandboxes returns one public error, or nil, per sandbox.
func (c *RfbClient) deleteSandboxes(ctx context.Context, infos []driver.SandboxInfo) []error {
	failures := c.platform.Delete(context.WithoutCancel(ctx), infos)
	if c.closed.Load() {
		c.platform.Close()
	}
	for i, err := range failures {
		failures[i] = c.wrapPublicError("delete", infos[i].ID, err)
	}
	return failures
}

// Attach returns a handle to a forkd guest that has no controller, at host:port
// or uds:path[@port]. It sends no request. The handle cannot branch, fork or delete.
func (c *RfbClient) Attach(addr string, transport Transport) (*Sandbox, error) {
	var sandbox driver.Sandbox
	platform, err := c.requireForkd("Attach")
	if err = cmp.Or(err, c.checkTransport(transport)); err == nil {
		sandbox, err = platform.Attach(addr, string(transport))
	}
	if err != nil {
		return nil, c.wrapPublicError("attach", "", err)
	}
	return c.newHandle(sandbox), nil
}

// PingSandbox pings a guest through the forkd controller, and returns its unparsed response.
func (c *RfbClient) PingSandbox(ctx context.Context, id string) (json.RawMessage, error) {
	platform, err := c.requireForkd("PingSandbox")
	if err = cmp.Or(err, c.platform.CheckID(id)); err != nil {
		return nil, c.wrapPublicError("ping", "", err)
	}
	response, err := platform.Ping(ctx, id)
	return response, c.wrapPublicError("ping", id, err)
}

func (c *RfbClient) requireForkd(feature string) (*forkd.Platform, error) {
	if platform, ok := c.platform.(*forkd.Platform); ok {
		return platform, nil
	}
	return nil, driver.NewUnsupportedError("%s exists only on forkd, not on %s", feature, c.platform)
}

// requireFeature rejects a feature that the platform lacks.
func (c *RfbClient) requireFeature(feature string, supported bool) error {
	if !supported {
		return driver.NewUnsupportedError("%s does not support %s", c.platform, feature)
	}
	return nil
}
