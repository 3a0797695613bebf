package sbx

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rfb/rfb"
)

// A createRequest contains the arguments of CreateSandbox.
type createRequest struct {
	rfb.CreateOptions
	template  string
	baseImage string // of the Dockerfile, once it is loaded
	note      string // printed after the sandbox is created

	warnings    []string // from newPlatform
	isTemporary bool     // it is deleted before this process exits
}

func (a *app) createSandbox(ctx context.Context) error {
	req, err := a.parseCreateRequest()
	if err != nil {
		return err
	}
	if err := a.openClient(req); err != nil {
		return err
	}
	if err := a.provider.prepareCreate(a, ctx, req); err != nil {
		return err
	}
	sb, err := a.client.CreateSandbox(ctx, req.template, &req.CreateOptions)
	a.log.flush()
	if errors.Is(err, rfb.ErrDockerfile) {
		if req.Build.Dockerfile == "" || errors.Is(err, fs.ErrNotExist) {
			return userError{err, codeUsage}
		}
		return userError{err, codeDockerfile}
	} else if err != nil {
		return fmt.Errorf("cannot create a sandbox: %w", err)
	}
	if req.note != "" {
		a.printNote("note: %s", req.note)
	}
	source := a.provider.describeSource(req, sb.Info())
	err = a.printResult(struct {
		ID       string `json:"sandboxId"`
		Platform string `json:"platform"`
		Source   string `json:"sourceDescription"`
	}{sb.ID(), a.provider.name, source}, escapeControls(sb.ID())+"\n")
	if err != nil { // not wrapped: an EPIPE would suppress the message
		return fmt.Errorf("sandbox %s was created, but its id could not be printed: %v", sb.ID(), err)
	}
	a.printHumanNote("platform: %s\nsource:   %s", a.provider.name, escapeControls(source))
	return nil
}

func (a *app) parseCreateRequest() (req *createRequest, err error) {
	if i := slices.IndexFunc(a.provider.unsupportedFlags, a.hasFlag); i >= 0 {
		return nil, newUsageError("--%s is unsupported on %s", a.provider.unsupportedFlags[i].name, a.provider.displayName)
	}
	var sources []string
	for _, f := range []*flag{flagTemplate, flagDockerfile, flagImage} {
		if a.getValue(f) != "" {
			sources = append(sources, "--"+f.name)
		}
	}
	if len(sources) > 1 {
		return nil, newUsageError("Options %s are mutually exclusive", strings.Join(sources, " and "))
	}
	req = &createRequest{template: a.getValue(flagTemplate)}
	if a.hasFlag(flagTTL) {
		if req.TTL, _ = parseDuration(a.getValue(flagTTL), time.Minute); req.TTL == 0 {
			return nil, newUsageError("Invalid --ttl value: %s (must be a positive integer of minutes)", a.getValue(flagTTL))
		}
	}
	if err := a.parseLimits(req); err != nil {
		return nil, err
	}
	if req.Env, err = parseEnv(a.values[flagEnv]); err != nil {
		return nil, err
	}
	for name, value := range req.Env {
		if !utf8.ValidString(value) { // JSON would alter it
			return nil, newUsageError("The value of --env %s is not UTF-8", name)
		}
	}
	image, dockerfile := a.getValue(flagImage), a.getValue(flagDockerfile)
	if _, err := os.Stat(dockerfile); dockerfile != "" && errors.Is(err, fs.ErrNotExist) {
		return nil, newUsageError("Dockerfile not found: %s", dockerfile)
	}
	if image != "" || dockerfile != "" {
		req.Build = &rfb.Build{Image: image, Dockerfile: dockerfile, ForceRebuild: a.hasFlag(flagForceRebuild), Log: a.log}
		req.Build.OnLoad = func(baseImage string) { req.baseImage = baseImage }
	}
	return req, nil
}
