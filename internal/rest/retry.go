package rest

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

const (
	firstBackoff  = 200 * time.Millisecond
	maxRetryAfter = 60 // seconds; a longer delay is returned to the caller as an error
)

func (c *Client) retry(ctx context.Context, req Request, attempt func() error) error {
	for retryCount := 0; ; retryCount++ {
		err := attempt()
		if err == nil || retryCount >= c.Retries || req.Body != nil {
			return err
		}
		delay, retryable := getRetryDelay(req, err, firstBackoff<<retryCount)
		if !retryable {
			return err
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return err
		case <-req.StopRetries:
			return err
		}
	}
}

func getRetryDelay(req Request, err error, backoff time.Duration) (delay time.Duration, retryable bool) {
	idempotent := req.Idempotent || req.Method == http.MethodGet
	response := AsFailure(err)
	if response == nil {
		failure := driver.ClassifyError(err)
		return backoff, failure.Class == driver.ClassTransport && (failure.NotRun || idempotent)
	}
	delay, hasDelay := parseRetryAfter(response.Header)
	if !hasDelay {
		delay = backoff
	}
	// E2B sets Should-Retry to true only if the request had no effect.
	if shouldRetry, err := strconv.ParseBool(response.Header.Get("Should-Retry")); err == nil {
		return delay, shouldRetry
	}
	switch response.Status {
	case http.StatusTooManyRequests:
		return delay, hasDelay
	case http.StatusServiceUnavailable:
		return delay, idempotent || req.RetryUnavailable && response.IsJSON
	case http.StatusBadGateway, http.StatusGatewayTimeout:
		return delay, idempotent
	}
	return 0, false
}

// parseRetryAfter reads Retry-After, or one of Daytona's Retry-After-<limit> headers.
// A 429 with neither reports an exceeded quota and is not retryable.
func parseRetryAfter(header http.Header) (time.Duration, bool) {
	for name := range header {
		if strings.HasPrefix(name, "Retry-After") {
			seconds, err := strconv.Atoi(header.Get(name))
			return time.Duration(seconds) * time.Second, err == nil && seconds >= 0 && seconds <= maxRetryAfter
		}
	}
	return 0, false
}
