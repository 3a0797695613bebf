package rest

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// newStubClient returns a client whose every request gets one response; status 0 simulates a lost response.
func newStubClient(status int, header http.Header, body string, attempts *int) *Client {
	return &Client{BaseURL: "http://service.invalid", Retries: 2, Secrets: []string{"hunter22"}, Transport: roundTripper(func(*http.Request) (*http.Response, error) {
		if *attempts++; status == 0 {
			return nil, errors.New("connection reset")
		}
		return &http.Response{StatusCode: status, Header: header, Body: io.NopCloser(strings.NewReader(body))}, nil
	})}
}

func TestFailureExtractsErrorMessage(t *testing.T) {
	for body, expected := range map[string]string{
		`{"error":"no","message":"other"}`:                       "no",
		`{"code":404,"message":"gone"}`:                          "gone",
		`{"statusCode":400,"error":"Bad","message":"the cause"}`: "the cause",
		`{"errors":[{"message":"first"},"second"]}`:              "first",
		`{"error":7}`:             `{"error":7}`,
		"":                        "Bad Request",
		"bad key hunter22":        "bad key [redacted]",
		strings.Repeat("文", 2000): strings.Repeat("文", 1024),
	} {
		err := newStubClient(400, nil, body, new(int)).JSON(t.Context(), Request{Method: "GET"}, nil)
		if got := AsFailure(err).Text; got != expected {
			t.Errorf("%.40q: got %.40q, expected %.40q", body, got, expected)
		}
	}
}

func TestClientRetriesOnlySafeRequests(t *testing.T) {
	for _, c := range []struct {
		method           string
		status           int
		retryAfter       string
		expectedAttempts int
	}{
		{"GET", 0, "", 3}, {"GET", 503, "", 3}, {"GET", 500, "", 1}, {"POST", 0, "", 1}, {"POST", 502, "", 1},
		{"POST", 429, "1", 3}, {"POST", 429, "", 1}, {"POST", 429, "3600", 1}, {"GET", 302, "", 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			attempts := 0
			header := http.Header{"Retry-After": {c.retryAfter}, "Location": {"/elsewhere"}}
			err := newStubClient(c.status, header, "", &attempts).JSON(t.Context(), Request{Method: c.method}, nil)
			if GetStatus(err) != c.status || attempts != c.expectedAttempts {
				t.Errorf("%+v: %d attempts, %v", c, attempts, err)
			}
		})
	}
}

func TestClientRetriesFailuresDeclaredRetryable(t *testing.T) {
	stopped := make(chan struct{})
	close(stopped)
	for _, c := range []struct {
		request           Request
		shouldRetry, body string
		expectedAttempts  int
	}{
		{Request{Method: "POST"}, "true", "", 3},
		{Request{Method: "GET"}, "false", "", 1},
		{Request{Method: "POST"}, "", `{"message":"busy"}`, 1},
		{Request{Method: "POST", RetryUnavailable: true}, "", `{"message":"busy"}`, 3},
		{Request{Method: "POST", RetryUnavailable: true}, "", "gateway error", 1},
		{Request{Method: "POST", StopRetries: stopped}, "true", "", 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			attempts := 0
			newStubClient(503, http.Header{"Should-Retry": {c.shouldRetry}}, c.body, &attempts).JSON(t.Context(), c.request, nil)
			if attempts != c.expectedAttempts {
				t.Errorf("%+v: got %d attempts, expected %d", c, attempts, c.expectedAttempts)
			}
		})
	}
}

func TestBytesRejectsOversizedResponse(t *testing.T) {
	_, _, err := newStubClient(200, nil, "12345", new(int)).Bytes(t.Context(), Request{Method: "GET", MaxResponseBytes: 4})
	if err == nil || driver.ClassifyError(err).Class != driver.ClassDecode {
		t.Errorf("got %v, expected a decoding error", err)
	}
}

func TestDecodeLimitIgnoresStringContents(t *testing.T) {
	var v any
	if err := Decode([]byte(`"\"`+strings.Repeat("[{,", maxValues)+`"`), &v); err != nil {
		t.Error(err)
	}
	if err := Decode([]byte(`["\\"`+strings.Repeat(",0", maxValues)+"]"), &v); err == nil {
		t.Error("Decode accepted an array with more than maxValues items")
	}
}

func countItems(v any) (n int) {
	switch v := v.(type) {
	case []any:
		for _, item := range v {
			n += 1 + countItems(item)
		}
	case map[string]any:
		for _, item := range v {
			n += 1 + countItems(item)
		}
	}
	return n
}

func FuzzResponse(f *testing.F) {
	f.Add(`{"errors":[{"message":"a \"hunter22\\"},[1,2]]}`, "1")
	f.Add("hunter22", "-9999999999999")
	f.Fuzz(func(t *testing.T, body, wait string) {
		var v any
		if Decode([]byte(body), &v) == nil && countValues([]byte(body)) < countItems(v) {
			t.Errorf("counted %d of %d values", countValues([]byte(body)), countItems(v))
		}
		err := newStubClient(400, nil, body, new(int)).JSON(t.Context(), Request{}, nil)
		if GetStatus(err) != 400 || strings.Contains(err.Error(), "hunter22") {
			t.Errorf("got %v, expected HTTP 400 with the secret redacted", err)
		}
		if delay, retryable := parseRetryAfter(http.Header{"Retry-After": {wait}}); retryable && (delay < 0 || delay > time.Minute) {
			t.Errorf("got delay %v, expected 0 to 1m", delay)
		}
	})
}

func FuzzParseBaseURL(f *testing.F) {
	f.Add(" https://[::1]:8/a%2Fb/ ")
	f.Add("http://host#")
	f.Fuzz(func(t *testing.T, rawURL string) {
		base, err := ParseBaseURL(rawURL)
		if err != nil {
			return
		}
		if route, err := url.Parse(base.String() + "/route"); err == nil && (route.Host != base.Host || !strings.HasSuffix(route.Path, "/route")) {
			t.Errorf("base URL %q resolves to %q", rawURL, route)
		}
	})
}
