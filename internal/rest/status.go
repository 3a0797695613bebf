package rest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/rfb/rfb/internal/driver"
)

const (
	maxErrorBody = 2 << 20 // forkd quotes a complete agent response in some errors
	maxPlainText = 1024    // characters
)

// A Failure is a response outside 2xx. It is the cause of the error that a Client returns.
type Failure struct {
	Status int
	Header http.Header
	Body   []byte
	Text   string // the body's JSON error text, else its first 1,024 characters
	IsJSON bool   // Text came from a JSON field, so the response is from the service and not a proxy
}

func (f *Failure) Error() string { return fmt.Sprintf("HTTP %d: %s", f.Status, f.Text) }

// AsFailure returns the response that caused err, or nil if there was none.
func AsFailure(err error) *Failure {
	var failure *Failure
	errors.As(err, &failure)
	return failure
}

// GetStatus returns the HTTP status that caused err, or zero.
func GetStatus(err error) int {
	if failure := AsFailure(err); failure != nil {
		return failure.Status
	}
	return 0
}

func (c *Client) newStatusError(resp *http.Response) error {
	// Ignore a read error: the caller needs the status, and a truncated body only shortens the message.
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBody))
	text := extractErrorMessage(body)
	failure := &Failure{Status: resp.StatusCode, Header: resp.Header, Body: body, IsJSON: text != ""}
	if failure.IsJSON {
		failure.Text = driver.RedactSecrets(text, c.Secrets...)
	} else {
		plain := fmt.Sprintf("%.*s", maxPlainText, driver.RedactSecrets(string(body), c.Secrets...))
		failure.Text = cmp.Or(strings.TrimSpace(plain), http.StatusText(resp.StatusCode))
	}
	return &driver.Error{
		Class: driver.ClassStatus, Status: resp.StatusCode, Message: failure.Error(), Cause: failure,
		NotRun: resp.StatusCode/100 == 4,
	}
}

// extractErrorMessage extracts the message from the error bodies of forkd, E2B, Daytona and CodeSandbox.
func extractErrorMessage(body []byte) string {
	var fields map[string]any
	if Decode(body, &fields) != nil {
		return ""
	}
	if list, _ := fields["errors"].([]any); len(list) > 0 {
		fields["errors"] = list[0]
		if nested, ok := list[0].(map[string]any); ok {
			fields["errors"] = nested["message"]
		}
	}
	keys := []string{"error", "message", "errors"}
	if fields["statusCode"] != nil { // then "error" only repeats the status
		keys = []string{"message", "error", "errors"}
	}
	for _, key := range keys {
		if text, _ := fields[key].(string); text != "" {
			return text
		}
	}
	return ""
}
