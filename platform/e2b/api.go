package e2b

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

// An object is a JSON object.
type object = map[string]any

// wrapAPIError adds a hint or a cause to a control-plane error. It returns nil for nil.
func wrapAPIError(err error) error {
	switch {
	case rest.GetStatus(err) == http.StatusUnauthorized:
		return fmt.Errorf("%w (check %s)", err, keyEnv)
	case isNotFound(err):
		return driver.AddCause(err, driver.ErrNotFound)
	}
	return err
}

// isNotFound distinguishes E2B's not-found error from the 404 of an incorrect URL.
func isNotFound(err error) bool {
	return rest.GetStatus(err) == http.StatusNotFound && !isUnknownRoute(err)
}

// isUnknownRoute reports whether the server is too old or too new for a route.
func isUnknownRoute(err error) bool {
	failure := rest.AsFailure(err)
	if failure == nil {
		return false
	}
	return failure.Status == http.StatusGone || failure.Status == http.StatusMethodNotAllowed ||
		failure.Status == http.StatusNotFound && !failure.IsJSON ||
		failure.Status/100 == 4 && strings.Contains(failure.Text, "no matching operation")
}

// isServiceResponse reports whether err is E2B's own response, and not a gateway's.
func isServiceResponse(err error) bool { return rest.GetStatus(err) != 0 && rest.AsFailure(err).IsJSON }

// hasResponse reports whether err is a response with that status whose body contains text.
func hasResponse(err error, status int, text string) bool {
	return rest.GetStatus(err) == status && strings.Contains(string(rest.AsFailure(err).Body), text)
}

// newRequestID returns an ID that is valid as an idempotency key and in a template name.
func newRequestID() string { return strings.ToLower(rand.Text()) }

// newCreationRequest returns a POST that is repeated only if E2B reports that it
// had no effect, and only until ctx ends.
func newCreationRequest(ctx context.Context, path, requestID string, body object) rest.Request {
	return rest.Request{
		Method: http.MethodPost, Path: path, JSON: body, RetryUnavailable: true, StopRetries: ctx.Done(),
		// With the canonical spelling, net/http resends the request after a connection
		// failure, which creates a duplicate where E2B has not enabled idempotency.
		Header: http.Header{"idempotency-key": {requestID}},
	}
}

// listAll returns the items of every page of a list route.
func (p *platform) listAll[T any](ctx context.Context, path string, query url.Values, getID func(T) string) ([]T, error) {
	query.Set("limit", "100")
	return rest.ListAllPages(getID, func(cursor string) (rest.Page[T], error) {
		if cursor != "" {
			query.Set("nextToken", cursor)
		}
		body, header, err := p.api.Bytes(ctx, rest.Request{Method: http.MethodGet, Path: path + "?" + query.Encode()})
		page := rest.Page[T]{Next: header.Get("X-Next-Token"), ByteCount: len(body)}
		if err == nil {
			err = rest.Decode(body, &page.Items)
		}
		return page, wrapAPIError(err)
	})
}
