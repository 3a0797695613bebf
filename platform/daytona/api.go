package daytona

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

const pageSize = "200" // the API's maximum

// send sends an API request and decodes its response into reply, which may be nil.
// Only the API's own 404 matches ErrNotFound: a wrong URL gives one that is not
// JSON or reads "Cannot GET /path".
func (c *client) send(ctx context.Context, req rest.Request, reply any) error {
	return convertAPIError(c.api.JSON(ctx, req, reply))
}

// call is send for a request without a body.
func (c *client) call(ctx context.Context, method, path string, reply any) error {
	return c.send(ctx, rest.Request{Method: method, Path: path}, reply)
}

func convertAPIError(err error) error {
	switch failure := rest.AsFailure(err); {
	case failure == nil:
	case failure.Status == http.StatusUnauthorized:
		return fmt.Errorf("%w (check %s; service-account keys and keys outside the default project work only with Daytona's v2 API, which is not supported)", err, keyVariable)
	case failure.Status != http.StatusNotFound:
	case failure.IsJSON && !strings.HasPrefix(failure.Text, "Cannot "):
		return driver.AddCause(err, driver.ErrNotFound)
	default:
		return driver.MarkNotRun(driver.NewRemoteError(errUnknownRoute, "%v (check DAYTONA_API_URL, which usually ends in /api)", err))
	}
	return err
}

var errUnknownRoute = errors.New("unknown route")

// isConflict reports whether the API did nothing because a state change is in progress.
func isConflict(err error) bool { return rest.GetStatus(err) == http.StatusConflict }

// fetchURL reads a response of the form {"url": "…"}.
func (c *client) fetchURL(ctx context.Context, path string) (string, error) {
	var reply struct{ URL string }
	if err := c.call(ctx, http.MethodGet, path, &reply); err != nil {
		return "", err
	}
	if reply.URL == "" {
		return "", driver.NewDecodeError("the response contains no url")
	}
	return reply.URL, nil
}

// fetchPage reads one page of a list. Sandboxes have cursors, and snapshots have page numbers.
func (c *client) fetchPage[T any](ctx context.Context, path string, query url.Values) (rest.Page[T], error) {
	query.Set("limit", pageSize)
	var reply struct {
		Items            []T
		NextCursor       string
		Page, TotalPages int
	}
	body, _, err := c.api.Bytes(ctx, rest.Request{Method: http.MethodGet, Path: path + "?" + query.Encode()})
	if err == nil {
		err = rest.Decode(body, &reply)
	}
	if err == nil && reply.Items == nil {
		err = driver.NewDecodeError("the response contains no items")
	}
	if reply.Page < reply.TotalPages {
		reply.NextCursor = strconv.Itoa(reply.Page + 1)
	}
	return rest.Page[T]{Items: reply.Items, Next: reply.NextCursor, ByteCount: len(body)}, convertAPIError(err)
}

// newAuthorizedClient returns a client that sends the API key to address, which the API returned.
func (c *client) newAuthorizedClient(address string) (*rest.Client, error) {
	target, err := url.Parse(address)
	if err != nil || target.Host == "" || target.Scheme != "https" && target.Scheme != "http" {
		return nil, driver.NewDecodeError("the API returned an address that is not an HTTP URL")
	}
	if target.Scheme == "http" && strings.HasPrefix(c.api.BaseURL, "https:") {
		return nil, driver.NewDecodeError("the API returned a plain HTTP address at %q, which would expose the key", target.Host)
	}
	other := *c.api
	other.BaseURL = address
	return &other, nil
}
