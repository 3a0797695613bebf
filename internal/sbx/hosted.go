package sbx

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/platform/codesandbox"
	"github.com/rfb/rfb/platform/daytona"
	"github.com/rfb/rfb/platform/e2b"
)

// Unlike the SDK's defaults, sbx's hosted sandboxes have outbound access and public previews.

var daytonaProvider = &provider{
	name: "daytona", displayName: "Daytona", requiredEnv: "DAYTONA_API_KEY", keyEnv: "DAYTONA_API_KEY",
	unsupportedFlags: []*flag{flagOverlayDir, flagNoToolchains},
	newPlatform:      func(*app, *createRequest) (rfb.Platform, error) { return daytona.New(nil) },
	prepareCreate:    allowAllHostsByDefault,
	describeSource: func(req *createRequest, created rfb.SandboxInfo) string {
		if req.Build != nil && req.Build.Image != "" {
			return "image: " + req.Build.Image
		}
		return req.describeSource("daytona-small (default snapshot)", "snapshot", created.SnapshotTag)
	},
}

var e2bProvider = &provider{
	name: "e2b", displayName: "E2B", requiredEnv: "E2B_API_KEY", keyEnv: "E2B_API_KEY",
	unsupportedFlags: []*flag{flagOverlayDir, flagNoToolchains},
	newPlatform: func(_ *app, req *createRequest) (rfb.Platform, error) {
		return e2b.New(&e2b.Options{PublicPorts: hasPublicPorts(req)})
	},
	prepareCreate: allowAllHostsByDefault,
	describeSource: func(req *createRequest, created rfb.SandboxInfo) string {
		return req.describeSource("base (default template)", "template", created.SnapshotTag)
	},
}

var codesandboxProvider = &provider{
	name: "codesandbox", displayName: "CodeSandbox", requiredEnv: "CODESANDBOX_API_KEY", keyEnv: "CODESANDBOX_API_KEY",
	unsupportedFlags: []*flag{flagAllowHost, flagMemory, flagCPUs, flagOverlayDir, flagNoToolchains},
	newPlatform: func(_ *app, req *createRequest) (rfb.Platform, error) {
		const maxIdleTimeout = 24 * time.Hour
		ttl := cmp.Or(req, new(createRequest)).TTL
		if ttl > maxIdleTimeout {
			return nil, newUsageError("--ttl on CodeSandbox is at most %v minutes", maxIdleTimeout.Minutes())
		}
		return codesandbox.New(&codesandbox.Options{IdleTimeout: ttl, PublicPorts: hasPublicPorts(req)})
	},
	prepareCreate: func(_ *app, _ context.Context, req *createRequest) error {
		req.note = fmt.Sprintf("CodeSandbox never destroys a sandbox by itself: after %v without a client (--ttl) "+
			"this one hibernates, background jobs included, until it is used again", cmp.Or(req.TTL, 15*time.Minute))
		req.TTL = 0 // newPlatform has applied it
		return nil
	},
	describeSource: func(req *createRequest, created rfb.SandboxInfo) string {
		source := req.describeSource("universal (default template)", "template sandbox", strings.TrimPrefix(created.SnapshotTag, "sbx@"))
		if req.Build != nil {
			source += " (template sandbox: " + created.SnapshotTag + ")"
		}
		return source
	},
}

// hasPublicPorts is false for a temporary sandbox, whose user requested no preview.
func hasPublicPorts(req *createRequest) bool { return req == nil || !req.isTemporary }

func allowAllHostsByDefault(_ *app, _ context.Context, req *createRequest) error {
	req.Network = cmp.Or(req.Network, &rfb.Network{AllowedHosts: []string{"*"}})
	return nil
}

// describeSource returns sourceDescription. templateKind is the platform's term for a template.
func (r *createRequest) describeSource(defaultSource, templateKind, builtTemplate string) string {
	switch {
	case r.template != "":
		return templateKind + ": " + r.template
	case r.Build == nil:
		return defaultSource
	case r.Build.Image != "":
		return fmt.Sprintf("image %s → template %q", r.Build.Image, builtTemplate)
	}
	return fmt.Sprintf("dockerfile %s (base: %s) → template %q", r.Build.Dockerfile, r.baseImage, builtTemplate)
}
