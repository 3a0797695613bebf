// Package e2b runs sandboxes on E2B (https://e2b.dev).
//
//	platform, err := e2b.New(nil) // reads E2B_API_KEY
//	...
//	client, err := rfb.NewClient(&rfb.Options{Platform: platform})
//
// A tag names a template or a snapshot, and defaults to "base". The TTL defaults
// to 15 minutes. A suspended sandbox does not expire, and a resume restarts its TTL.
package e2b

import (
	"cmp"
	"fmt"
	"log/slog"
	"regexp"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

const (
	keyEnv        = "E2B_API_KEY"
	defaultDomain = "e2b.app"
)

var hostNamePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9.-]*(:\d{1,5})?$`)

// Options configures the platform. An empty field takes its default.
type Options struct {
	APIKey     string // default: $E2B_API_KEY
	Domain     string // default: $E2B_DOMAIN, else e2b.app
	BaseURL    string // default: $E2B_API_URL, else https://api.DOMAIN
	SandboxURL string // replaces the host of every sandbox's daemon; default: $E2B_SANDBOX_URL

	// PublicPorts lets anyone who has a preview URL reach the ports of new sandboxes.
	// Otherwise a request needs the header that [rfb.Sandbox.GetPreview] returns.
	PublicPorts bool
}

// String omits the key, and the URLs, which could contain a password.
func (o Options) String() string {
	return fmt.Sprintf("e2b.Options{Domain: %q, PublicPorts: %v}", o.Domain, o.PublicPorts)
}

// GoString equals String.
func (o Options) GoString() string { return o.String() }

// LogValue equals String.
func (o Options) LogValue() slog.Value { return slog.StringValue(o.String()) }

// New returns the E2B platform, for [rfb.Options]. opts may be nil. It sends no request.
func New(opts *Options) (rfb.Platform, error) {
	c := &connector{*cmp.Or(opts, new(Options))}
	if err := c.resolveOptions(); err != nil {
		return nil, fmt.Errorf("e2b: %w", err)
	}
	return c, nil
}

type connector struct{ Options }

func (c *connector) resolveOptions() error {
	domain, source := rest.ResolveSetting("Options.Domain", c.Domain, "E2B_DOMAIN")
	c.Domain = cmp.Or(domain, defaultDomain)
	if !hostNamePattern.MatchString(c.Domain) {
		return fmt.Errorf("%s must be a domain name such as %s, with no scheme or path", source, defaultDomain)
	}
	var keyErr, apiErr, sandboxErr error
	c.APIKey, keyErr = rest.ResolveKey("Options.APIKey", c.APIKey, keyEnv)
	c.BaseURL, apiErr = rest.ResolveBaseURL("Options.BaseURL", c.BaseURL, "E2B_API_URL")
	c.SandboxURL, sandboxErr = rest.ResolveBaseURL("Options.SandboxURL", c.SandboxURL, "E2B_SANDBOX_URL")
	c.BaseURL = cmp.Or(c.BaseURL, "https://api."+c.Domain)
	return cmp.Or(keyErr, apiErr, sandboxErr)
}

func (c *connector) Connect(config driver.Config) (driver.Platform, error) {
	return newPlatform(c.Options, config), nil
}
