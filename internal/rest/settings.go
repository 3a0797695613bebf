package rest

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/rfb/rfb/internal/driver"
)

// ResolveSetting returns a platform option's value, or else that of the first of
// envNames that is set. source is field or that variable's name, for error messages.
func ResolveSetting(field, optionValue string, envNames ...string) (value, source string) {
	if optionValue == "" {
		for _, name := range envNames {
			if value := os.Getenv(name); value != "" {
				return value, name
			}
		}
	}
	return optionValue, field
}

// ResolveKey is [ResolveSetting] for a required API key. No error contains the key.
func ResolveKey(field, optionValue, envName string) (string, error) {
	key, source := ResolveSetting(field, optionValue, envName)
	switch {
	case key == "":
		return "", fmt.Errorf("no API key: set %s or %s", envName, field)
	case strings.ContainsFunc(key, unicode.IsControl):
		return "", fmt.Errorf("%s contains a line break or another control character", source)
	}
	return key, nil
}

// ResolveBaseURL is [ResolveSetting] for a base URL. It returns "" if none is set.
func ResolveBaseURL(field, optionValue string, envNames ...string) (string, error) {
	rawURL, source := ResolveSetting(field, optionValue, envNames...)
	if rawURL == "" {
		return "", nil
	}
	base, err := ParseBaseURL(rawURL)
	if err != nil {
		return "", fmt.Errorf("invalid %s: %v", source, err)
	}
	return base.String(), nil
}

// NewPlatformClient returns a client for a hosted platform's API, which receives
// key, after keyPrefix, in the header keyHeader. timeout bounds each attempt.
func NewPlatformClient(config driver.Config, baseURL, keyHeader, keyPrefix, key string, timeout time.Duration) *Client {
	// The wrapper hides CloseIdleConnections, because the user's transport may be shared.
	var transport http.RoundTripper = struct{ http.RoundTripper }{config.HTTPTransport}
	if config.HTTPTransport == nil {
		transport = NewTransport(config.Timeout)
	}
	return &Client{
		BaseURL:   baseURL,
		Header:    http.Header{keyHeader: {keyPrefix + key}, "User-Agent": {config.UserAgent}},
		Transport: transport,
		Timeout:   timeout,
		Retries:   3,
		Secrets:   []string{key},
		Logger:    config.Logger,
	}
}
