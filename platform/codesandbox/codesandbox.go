// Package codesandbox runs sandboxes on CodeSandbox:
//
//	platform, err := codesandbox.New(nil)
//	if err != nil {
//		return err
//	}
//	client, err := rfb.NewClient(&rfb.Options{Platform: platform})
//
// A tag is a sandbox ID, a template's "pt_" tag or "namespace@alias"; "" is the
// universal template. A sandbox is never deleted automatically, and has
// unrestricted outbound access. Labels, TTL, Network, CPUCount, MemoryLimitMiB,
// Fork and snapshots are unsupported.
//
// The service's owner, Together AI, has deprecated the SDK whose API this package uses.
package codesandbox

import (
	"cmp"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

const (
	keyEnv = "CODESANDBOX_API_KEY"
	urlEnv = "CODESANDBOX_API_URL"

	defaultIdleTimeout = 15 * time.Minute
	maxIdleTimeout     = 24 * time.Hour
)

// Options configures the platform. Printing or logging it omits APIKey.
type Options struct {
	// APIKey defaults to $CODESANDBOX_API_KEY.
	APIKey string
	// BaseURL defaults to $CODESANDBOX_API_URL, and then to the API that issued the
	// key: CodeSandbox's if it starts with "csb_", and otherwise Together AI's.
	BaseURL string
	// IdleTimeout is how long a new sandbox runs without a client before it
	// hibernates, jobs included. The next call resumes it. Zero is 15 minutes, and
	// the maximum is 24 hours.
	IdleTimeout time.Duration
	// PublicPorts lets anyone open the preview URLs of new sandboxes. By default a
	// request needs the preview's Header, which is valid for 24 hours.
	PublicPorts bool
}

// String omits APIKey, and BaseURL, which could contain a password.
func (o Options) String() string {
	return fmt.Sprintf("codesandbox.Options{IdleTimeout: %v, PublicPorts: %t}", o.IdleTimeout, o.PublicPorts)
}

// GoString is String, for the %#v verb.
func (o Options) GoString() string { return o.String() }

// LogValue is String, for package slog.
func (o Options) LogValue() slog.Value { return slog.StringValue(o.String()) }

// New returns the platform. It sends no request. opts may be nil.
func New(opts *Options) (rfb.Platform, error) {
	o, err := resolveOptions(*cmp.Or(opts, new(Options)))
	if err != nil {
		return nil, fmt.Errorf("codesandbox: %w", err)
	}
	return connector(func(config driver.Config) driver.Platform { return newPlatform(o, config) }), nil
}

// A connector is a function so that no format verb can print the key that it captures.
type connector func(driver.Config) driver.Platform

func (c connector) Connect(config driver.Config) (driver.Platform, error) { return c(config), nil }

func resolveOptions(o Options) (_ Options, err error) {
	if o.IdleTimeout < 0 || o.IdleTimeout > maxIdleTimeout {
		return o, fmt.Errorf("IdleTimeout is %v, expected 0 to %v", o.IdleTimeout, maxIdleTimeout)
	}
	if o.APIKey, err = rest.ResolveKey("Options.APIKey", o.APIKey, keyEnv); err != nil {
		return o, err
	}
	o.BaseURL, err = rest.ResolveBaseURL("Options.BaseURL", o.BaseURL, urlEnv)
	o.BaseURL = cmp.Or(o.BaseURL, getDefaultURL(o.APIKey))
	o.IdleTimeout = cmp.Or(o.IdleTimeout, defaultIdleTimeout)
	return o, err
}

func getDefaultURL(key string) string {
	if strings.HasPrefix(key, "csb_") {
		return "https://api.codesandbox.io"
	}
	return "https://api.together.ai/csb/sdk"
}
