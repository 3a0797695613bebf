package forkd

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
	"github.com/rfb/rfb/internal/wire"
)

// A Client sends requests to one controller.
type Client struct {
	api           rest.Client
	isLoopback    bool // the URL names this machine, but may still be a tunnel
	ownsTransport bool
	background    *driver.Background
	requestLocks  requestLocks
	closed        atomic.Bool

	incomplete sync.Map // from a snapshot's tag to whether it was last seen being written
}

// NewClient validates its arguments and returns a client. It sends no request.
func NewClient(baseURL, token string, config driver.Config) (*Client, error) {
	base, err := rest.ParseBaseURL(baseURL)
	if err != nil {
		return nil, err
	}
	if strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }) {
		return nil, driver.NewValidationError("the token contains a character that is invalid in an HTTP header")
	}
	c := &Client{isLoopback: wire.IsLoopback(base.Hostname()), background: config.Background, api: rest.Client{
		BaseURL: base.String(), Header: http.Header{"Accept": {"application/json"}, "User-Agent": {config.UserAgent}},
		Transport: config.HTTPTransport, Timeout: config.Timeout, Secrets: []string{token}, Logger: config.Logger,
	}}
	if token != "" {
		c.api.Header.Set("Authorization", "Bearer "+token)
	}
	if config.HTTPTransport == nil {
		c.api.Transport, c.ownsTransport = rest.NewTransport(config.Timeout), true
	}
	return c, nil
}

// Close closes the idle connections. Later requests work, but keep no connection.
func (c *Client) Close() {
	c.closed.Store(true)
	c.closeIdleIfClosed()
}

func (c *Client) closeIdleIfClosed() {
	if c.closed.Load() && c.ownsTransport {
		c.api.CloseIdleConnections()
	}
}

// call sends one request. The controller's own 404 matches driver.ErrNotFound;
// any other may be a wrong URL.
func (c *Client) call(ctx context.Context, req rest.Request, reply any) error {
	defer c.closeIdleIfClosed()
	err := classifyResponse(c.api.JSON(ctx, req, reply))
	if req.Method == http.MethodGet {
		return driver.MarkNotRun(err)
	}
	return err
}

// getCollection gets a collection. Its 404 is a wrong URL, and says nothing of any item.
func (c *Client) getCollection(ctx context.Context, collection string, reply any) error {
	defer c.closeIdleIfClosed()
	return driver.MarkNotRun(addHint(c.api.JSON(ctx, newGetRequest(collection), reply)))
}

func classifyResponse(err error) error {
	failure := rest.AsFailure(err)
	if failure == nil || !isControllerError(failure) {
		return addHint(err)
	}
	switch failure.Status {
	case http.StatusNotFound:
		return driver.AddCause(err, driver.ErrNotFound)
	case http.StatusServiceUnavailable: // rejected before any effect
		return driver.MarkNotRun(err)
	}
	return addHint(err)
}

// isControllerError distinguishes the controller's errors from those of a gateway or another
// service, whose JSON has no "error" or only repeats the status there.
func isControllerError(failure *rest.Failure) bool {
	var body struct{ Error string }
	return json.Unmarshal(failure.Body, &body) == nil && body.Error != "" && body.Error != http.StatusText(failure.Status)
}

func newGetRequest(path ...string) rest.Request {
	return rest.Request{Method: http.MethodGet, Path: buildPath(path)}
}

// newPostRequest is a request that may take minutes.
func newPostRequest(body any, path ...string) rest.Request {
	return rest.Request{Method: http.MethodPost, Path: buildPath(path), JSON: body, NoTimeout: true}
}

func newDeleteRequest(path ...string) rest.Request {
	return rest.Request{Method: http.MethodDelete, Path: buildPath(path)}
}

func buildPath(segments []string) string {
	var path strings.Builder
	path.WriteString("/v1")
	for _, segment := range segments {
		path.WriteString("/" + url.PathEscape(segment))
	}
	return path.String()
}

// addHint appends the usual fix for a status error.
func addHint(err error) error {
	failure, hint := rest.AsFailure(err), ""
	switch {
	case failure == nil:
	case failure.Status == http.StatusUnauthorized:
		hint = "set FORKD_TOKEN or Options.Token to the controller's token"
	case failure.Status/100 == 3:
		hint = "redirects are not followed; use the final URL"
	case failure.Status == http.StatusNotFound && !errors.Is(err, driver.ErrNotFound):
		hint = "check FORKD_URL or Options.BaseURL"
	}
	if hint == "" {
		return err
	}
	return fmt.Errorf("%w (%s)", err, hint)
}

// newRandomName returns up to 26 characters that are valid in a tag.
func newRandomName(length int) string { return strings.ToLower(rand.Text()[:length]) }
