package codesandbox

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

// callAPI sends a REST request and decodes the data of the response's envelope into data, which may be nil.
func (p *platform) callAPI(ctx context.Context, req rest.Request, data any) error {
	body, _, err := p.api.Bytes(ctx, req)
	if err != nil {
		return explainStatus(err)
	}
	return p.decodeEnvelope(body, data)
}

func (p *platform) decodeEnvelope(body []byte, data any) error {
	envelope := struct {
		Success *bool
		Errors  []any
		Data    any
	}{Data: data}
	switch err := rest.Decode(body, &envelope); {
	case err != nil:
		return err
	case envelope.Success != nil && !*envelope.Success:
		return driver.NewRemoteError(nil, "CodeSandbox reports a failure: %.500q", driver.RedactSecrets(fmt.Sprint(envelope.Errors...), p.GetSecrets()...))
	case envelope.Success == nil && envelope.Data == nil:
		return driver.NewDecodeError("the response has no CodeSandbox envelope; check %s", urlEnv)
	}
	return nil
}

func newIdempotentRequest(method, path string, body any) rest.Request {
	return rest.Request{Method: method, Path: path, JSON: body, Idempotent: true}
}

var quotas = []struct{ header, name string }{
	{"X-Csb-Sandbox-Hourly-Remaining", "new sandboxes per hour"},
	{"X-Csb-Rate-Hourly-Remaining", "requests per hour"},
	{"X-Csb-Vms-Remaining", "running VMs; suspend or delete one"},
}

// explainStatus adds the usual cause to an HTTP error. Only CodeSandbox's own
// 404 matches driver.ErrNotFound, and not that of a wrong URL.
func explainStatus(err error) error {
	switch failure := rest.AsFailure(err); rest.GetStatus(err) {
	case http.StatusUnauthorized, http.StatusForbidden:
		return fmt.Errorf("%w (check %s and its scopes)", err, keyEnv)
	case http.StatusNotFound:
		if failure.IsJSON || strings.Contains(string(failure.Body), `"success"`) {
			return driver.AddCause(err, driver.ErrNotFound)
		}
		return fmt.Errorf("%w (check %s)", err, urlEnv)
	case http.StatusTooManyRequests:
		for _, quota := range quotas {
			if remaining := failure.Header.Get(quota.header); remaining == "0" || strings.HasPrefix(remaining, "-") {
				return fmt.Errorf("%w (the workspace is at its limit of %s)", err, quota.name)
			}
		}
	}
	return err
}
