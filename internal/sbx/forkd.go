package sbx

import (
	"context"
	"strings"

	"github.com/rfb/rfb"
)

const forkdBuildCommand = "forkd from-image IMAGE --tag TAG"

var forkdProvider = &provider{
	name: "forkd", displayName: "forkd", requiredEnv: "FORKD_URL", keyEnv: "FORKD_TOKEN",
	hasMinimalImages: true, showsAge: true,
	unsupportedFlags: []*flag{flagAllowHost, flagMemory, flagCPUs, flagOverlayDir, flagNoToolchains},
	newPlatform:      func(*app, *createRequest) (rfb.Platform, error) { return nil, nil },
	prepareCreate:    (*app).prepareForkdCreate,
	describeSource:   func(req *createRequest, _ rfb.SandboxInfo) string { return "snapshot: " + req.template },
}

func (a *app) prepareForkdCreate(ctx context.Context, req *createRequest) (err error) {
	switch {
	case req.Build != nil || a.hasFlag(flagForceRebuild):
		return newUsageError("sbx cannot build on forkd. Run `%s` on its host, then pass --template TAG", forkdBuildCommand)
	case req.TTL != 0:
		return newUsageError("forkd has no TTL: a sandbox exists until sbx destroy, and sbx ps shows its age. Omit --ttl")
	case req.template == "":
		req.template, err = findDefaultSnapshot(ctx, a.client)
	}
	req.Suspendable = true
	return err
}

// findDefaultSnapshot returns the only bootable snapshot that is not the state of a suspend or a fork.
func findDefaultSnapshot(ctx context.Context, client *rfb.RfbClient) (string, error) {
	snapshots, err := client.ListSnapshots(ctx)
	if err != nil {
		return "", err
	}
	var tags []string
	for _, s := range snapshots {
		isSuspendState := strings.HasPrefix(s.Tag, "ws-") && strings.HasSuffix(s.Tag, "-state")
		if s.Bootable && !isSuspendState && !strings.HasPrefix(s.Tag, "rfb-fork-") {
			tags = append(tags, s.Tag)
		}
	}
	switch len(tags) {
	case 0:
		return "", newUsageError("forkd lists no snapshot. Name one with --template (releases up to 0.5.3 do not list them all), or build one with `%s`", forkdBuildCommand)
	case 1:
		return tags[0], nil
	}
	return "", newUsageError("forkd has several snapshots; choose one with --template: %s", strings.Join(tags, ", "))
}
