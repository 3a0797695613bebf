package sbx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rfb/rfb"
)

const defaultPlatformEnv = "SBX_DEFAULT_PLATFORM"

// A provider is a platform that -p can name, with sbx's defaults for it.
type provider struct {
	name, displayName string
	requiredEnv       string // the platform is configured if this is set; empty if it needs nothing
	keyEnv            string
	hasMinimalImages  bool // an image may lack POSIX utilities
	showsAge          bool // in ps, because its sandboxes never expire

	unsupportedFlags   []*flag // of create
	missingProgramHint string

	// newPlatform reads the environment. req is nil unless a sandbox will be created.
	newPlatform func(a *app, req *createRequest) (rfb.Platform, error)
	// prepareCreate completes or rejects req.
	prepareCreate  func(a *app, ctx context.Context, req *createRequest) error
	describeSource func(req *createRequest, created rfb.SandboxInfo) string
}

var providers = []*provider{daytonaProvider, e2bProvider, codesandboxProvider, forkdProvider, localProvider}

func joinPlatformNames() string {
	var names []string
	for _, s := range providers {
		names = append(names, s.name)
	}
	return strings.Join(names, ", ")
}

// getenv trims the whitespace that pasting, or sourcing a CRLF file, adds to a value.
func getenv(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// selectProvider sets a.provider if the command needs one.
func (a *app) selectProvider() error {
	if !slices.Contains(a.command.flags, flagPlatform) {
		return nil
	}
	name := cmp.Or(a.getValue(flagPlatform), getenv(defaultPlatformEnv), a.command.defaultPlatform)
	i := slices.IndexFunc(providers, func(s *provider) bool { return s.name == name })
	switch {
	case name == "":
		return newUsageError("--platform is required (or set %s)", defaultPlatformEnv)
	case i < 0:
		return newUsageError("Unknown platform %q. Valid values: %s", name, joinPlatformNames())
	case providers[i].requiredEnv != "" && getenv(providers[i].requiredEnv) == "":
		return newUserError(codeMissingKey, "Environment variable %s is not set", providers[i].requiredEnv)
	}
	a.provider = providers[i]
	return nil
}

// openClient sets a.client. It sends no request.
func (a *app) openClient(req *createRequest) error {
	platform, err := a.provider.newPlatform(a, req)
	if req != nil {
		for _, warning := range req.warnings {
			a.printWarning("%s", warning)
		}
	}
	if err == nil {
		a.client, err = rfb.NewClient(&rfb.Options{Platform: platform, UserAgent: "sbx/" + a.version, Logger: slog.New(warningHandler{a.log})})
	}
	if err != nil && !hasType[userError](err) && !errors.Is(err, errors.ErrUnsupported) {
		err = newUsageError("Invalid %s configuration: %w", a.provider.displayName, err)
	}
	return err
}

// closeClient waits for the SDK's cleanup after a cancellation, and returns what it leaked.
func (a *app) closeClient() error {
	client := a.client
	if client == nil {
		return nil
	}
	a.client = nil
	defer time.AfterFunc(time.Second, func() {
		a.printNote("waiting for %s to finish cleanup", a.provider.displayName)
	}).Stop()
	return client.Close()
}

func (a *app) listPlatforms(context.Context) error {
	type entry struct {
		Platform   string `json:"platform"`
		Configured bool   `json:"configured"`
		EnvName    string `json:"apiKeyEnvName"`
	}
	const row = "%-14s %-21s %s\n"
	entries := []entry{}
	text := fmt.Sprintf(row, "PLATFORM", "KEY (masked)", "STATUS")
	for _, s := range providers {
		if getenv(s.requiredEnv) != "" {
			entries = append(entries, entry{s.name, true, s.requiredEnv})
			text += fmt.Sprintf(row, s.name, maskKey(getenv(s.keyEnv)), "ready")
		}
	}
	if len(entries) == 0 {
		text = formatSetupHint()
	}
	return a.printResult(entries, text)
}

func formatSetupHint() string {
	var text strings.Builder
	text.WriteString("No platforms configured. Set one of the following environment variables:\n")
	for _, s := range providers {
		if s.requiredEnv == "" {
			continue
		}
		value := "<your-key>"
		if s.requiredEnv != s.keyEnv {
			value = "<your-url>"
		}
		text.WriteString(fmt.Sprintf("  export %s=%s    # %s\n", s.requiredEnv, value, s.displayName))
	}
	return text.String() + "On Linux, sbx try and -p local need none.\n"
}

// redactKeys redacts from text the keys that a platform may have echoed.
func redactKeys(text string) string {
	const minKeyLength = 6 // a shorter one occurs in ordinary words
	for _, s := range providers {
		if key := getenv(s.keyEnv); len(key) >= minKeyLength {
			text = strings.ReplaceAll(text, key, "[redacted]")
		}
	}
	return text
}

// maskKey shows enough of a key to recognize it, and at most half.
func maskKey(key string) string {
	switch runes := []rune(key); {
	case key == "":
		return "(none)"
	case len(runes) < 20:
		return "****"
	default:
		return escapeControls(string(runes[:6]) + "…" + string(runes[len(runes)-4:]))
	}
}
