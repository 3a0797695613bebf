// Package daytona runs sandboxes on [Daytona], through its v0 API.
//
// A tag names a Daytona snapshot, and "" is daytona-small. Without a TTL, Daytona
// stops a sandbox that has received no call for 15 minutes. Stopping kills its
// processes and keeps its files, and the next call starts it again.
//
// [Daytona]: https://www.daytona.io
package daytona

import (
	"cmp"
	"fmt"
	"log/slog"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/rest"
)

const (
	defaultBaseURL = "https://app.daytona.io/api"
	keyVariable    = "DAYTONA_API_KEY"
)

// Options configures the platform. An empty field is read from the environment.
type Options struct {
	APIKey  string // default: $DAYTONA_API_KEY
	BaseURL string // includes /api; default: $DAYTONA_API_URL, $DAYTONA_SERVER_URL or https://app.daytona.io/api
	Region  string // default: $DAYTONA_TARGET, else the organization's default region
}

// String omits APIKey, and BaseURL, which could contain a password.
func (o Options) String() string { return fmt.Sprintf("daytona.Options{Region: %q}", o.Region) }

// GoString is [Options.String].
func (o Options) GoString() string { return o.String() }

// LogValue is [Options.String].
func (o Options) LogValue() slog.Value { return slog.StringValue(o.String()) }

// A connector contains resolved Options.
type connector struct{ Options }

// New returns the platform, for [rfb.Options]. It sends no request. opts may be nil.
func New(opts *Options) (rfb.Platform, error) {
	o := *cmp.Or(opts, new(Options))
	key, keyErr := rest.ResolveKey("Options.APIKey", o.APIKey, keyVariable)
	baseURL, urlErr := rest.ResolveBaseURL("Options.BaseURL", o.BaseURL, "DAYTONA_API_URL", "DAYTONA_SERVER_URL")
	if err := cmp.Or(keyErr, urlErr); err != nil {
		return nil, fmt.Errorf("daytona: %w", err)
	}
	region, _ := rest.ResolveSetting("Options.Region", o.Region, "DAYTONA_TARGET")
	return connector{Options{APIKey: key, BaseURL: cmp.Or(baseURL, defaultBaseURL), Region: region}}, nil
}
