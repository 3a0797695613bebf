// Package rest sends HTTP requests with JSON bodies to the forkd controller and
// the cloud platforms. It follows no redirects, limits the size of buffered
// responses, omits secrets and URLs from errors, and never retries a
// non-idempotent request that may have taken effect. It returns *driver.Error.
package rest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

const defaultMaxResponseBytes = 32 << 20

// A Client contains the settings shared by all requests to one service.
type Client struct {
	BaseURL   string
	Header    http.Header       // sent with every request
	Transport http.RoundTripper // nil is http.DefaultTransport
	Timeout   time.Duration     // per attempt of Bytes and JSON, unless Request.NoTimeout; zero is no timeout
	Retries   int               // additional attempts after a retryable failure
	Secrets   []string          // redacted from error messages
	Logger    *slog.Logger      // nil disables logging
}

// A Request is one call. At most one of JSON and Body is set.
type Request struct {
	Method           string
	Path             string // appended to BaseURL, already escaped
	Header           http.Header
	JSON             any
	Body             io.Reader
	Length           int64 // of Body; zero with a Body means chunked
	NoTimeout        bool  // ignore Client.Timeout
	Idempotent       bool  // safe to retry; implied by GET
	MaxResponseBytes int   // for Bytes and JSON; zero is 32 MiB

	// RetryUnavailable means that the service's own 503 has no effect, unlike a gateway's.
	RetryUnavailable bool
	// StopRetries, once closed, prevents further attempts without aborting the current one.
	StopRetries <-chan struct{}
}

// NewTransport returns a transport whose dials and TLS handshakes fail after timeout.
func NewTransport(timeout time.Duration) *http.Transport {
	return &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		DialContext:            (&net.Dialer{Timeout: timeout}).DialContext,
		TLSHandshakeTimeout:    timeout,
		DisableCompression:     true,
		MaxIdleConnsPerHost:    64,
		MaxResponseHeaderBytes: 1 << 20,
		IdleConnTimeout:        30 * time.Second,
	}
}

// ParseBaseURL validates a user-supplied URL. The result has no trailing slash.
func ParseBaseURL(rawURL string) (*url.URL, error) {
	base, err := url.Parse(strings.TrimRight(strings.TrimSpace(rawURL), "/"))
	// rawURL may contain a password, so no error includes it.
	switch {
	case err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "":
		return nil, driver.NewValidationError("the URL must have the form http://host:port or https://host:port")
	case base.User != nil || base.RawQuery != "" || base.ForceQuery || base.Fragment != "":
		return nil, driver.NewValidationError("the URL must not contain a user, password, query or fragment")
	case base.Port() != "" && !wire.IsValidPort(base.Port()):
		return nil, driver.NewValidationError("the URL's port must be from 1 to 65535")
	}
	return base, nil
}

// Do returns a 2xx response, whose body the caller closes. Client.Timeout does not apply.
func (c *Client) Do(ctx context.Context, req Request) (resp *http.Response, err error) {
	err = c.retry(ctx, req, func() error {
		resp, err = c.send(ctx, req)
		return err
	})
	return resp, err
}

// Bytes returns the body and the header of a 2xx response.
func (c *Client) Bytes(ctx context.Context, req Request) (body []byte, header http.Header, err error) {
	err = c.retry(ctx, req, func() error {
		body, header, err = c.fetchBody(ctx, req)
		return err
	})
	return body, header, err
}

// JSON decodes the body of a 2xx response into response, unless that is nil.
func (c *Client) JSON(ctx context.Context, req Request, response any) error {
	body, _, err := c.Bytes(ctx, req)
	if err != nil || response == nil {
		return err
	}
	return Decode(body, response)
}

// CloseIdleConnections closes the idle connections of c.Transport.
func (c *Client) CloseIdleConnections() {
	(&http.Client{Transport: c.Transport}).CloseIdleConnections()
}

func (c *Client) fetchBody(ctx context.Context, req Request) ([]byte, http.Header, error) {
	if c.Timeout > 0 && !req.NoTimeout {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.Timeout)
		defer cancel()
	}
	resp, err := c.send(ctx, req)
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	limit := int64(cmp.Or(req.MaxResponseBytes, defaultMaxResponseBytes))
	body, err := io.ReadAll(io.LimitReader(resp.Body, limit+1))
	if err != nil {
		return nil, nil, c.wrapTransportError(ctx, fmt.Errorf("reading the response: %w", err))
	}
	if int64(len(body)) > limit {
		return nil, nil, driver.NewDecodeError("response exceeds %d bytes", limit)
	}
	return body, resp.Header, nil
}

func (c *Client) send(ctx context.Context, req Request) (*http.Response, error) {
	if err := ctx.Err(); err != nil {
		return nil, driver.MarkNotRun(err)
	}
	// A transport that reports neither trace event may have sent the request.
	var dialing, connected atomic.Bool
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { dialing.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})
	httpReq, err := c.buildRequest(traced, req)
	if err != nil {
		return nil, err
	}
	transport := c.Transport
	if transport == nil {
		transport = http.DefaultTransport
	}
	start := time.Now()
	resp, err := transport.RoundTrip(httpReq)
	if err != nil {
		if err = c.wrapTransportError(ctx, err); dialing.Load() && !connected.Load() {
			err = driver.MarkNotRun(err)
		}
		return nil, err
	}
	if c.Logger != nil {
		c.Logger.DebugContext(ctx, "http request", "method", req.Method, "path", httpReq.URL.Path,
			"status", resp.StatusCode, "duration", time.Since(start))
	}
	if resp.StatusCode/100 != 2 {
		defer resp.Body.Close()
		return nil, c.newStatusError(resp)
	}
	return resp, nil
}

func (c *Client) buildRequest(ctx context.Context, req Request) (*http.Request, error) {
	header := http.Header{}
	body := req.Body
	if req.JSON != nil {
		var encoded bytes.Buffer
		encoder := json.NewEncoder(&encoded)
		encoder.SetEscapeHTML(false) // each escape costs six bytes of the server's body limit
		if err := encoder.Encode(req.JSON); err != nil {
			return nil, driver.NewValidationError("encoding the request: %v", err)
		}
		body = bytes.NewReader(bytes.TrimSuffix(encoded.Bytes(), []byte("\n")))
		header.Set("Content-Type", "application/json")
	}
	httpReq, err := http.NewRequestWithContext(ctx, req.Method, c.BaseURL+req.Path, body)
	if err != nil {
		return nil, driver.NewValidationError("invalid request URL")
	}
	if req.Length > 0 {
		httpReq.ContentLength = req.Length
	}
	maps.Copy(header, c.Header)
	maps.Copy(header, req.Header)
	httpReq.Header = header
	return httpReq, nil
}

// wrapTransportError redacts a transport error. If ctx is done, the result matches ctx.Err.
func (c *Client) wrapTransportError(ctx context.Context, err error) error {
	failure := driver.ClassifyError(driver.WrapIOError(ctx, err))
	failure.Message = driver.RedactSecrets(failure.Message, c.Secrets...)
	return failure
}
