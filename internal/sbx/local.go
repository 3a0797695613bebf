package sbx

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/sbx/toolchain"
	"github.com/rfb/rfb/platform/local"
)

var localProvider = &provider{
	name: "local", displayName: "local", showsAge: true,
	unsupportedFlags:   []*flag{flagImage, flagDockerfile, flagForceRebuild},
	missingProgramHint: "a local sandbox sees only /usr and the toolchains on PATH; to show a program elsewhere, pass --overlay-dir DIR to try or create",
	newPlatform:        (*app).newLocalPlatform,
	prepareCreate: func(a *app, _ context.Context, req *createRequest) error {
		if req.template != "" && a.hasFlag(flagOverlayDir) {
			return newUsageError("Options --template and --overlay-dir are mutually exclusive: a snapshot keeps its own directories")
		}
		return nil
	},
	describeSource: func(req *createRequest, _ rfb.SandboxInfo) string {
		return req.describeSource("this machine's /usr", "snapshot", "")
	},
}

// newLocalPlatform also adds the toolchains' variables to req.
func (a *app) newLocalPlatform(req *createRequest) (rfb.Platform, error) {
	if req == nil { // an existing sandbox has its directories on record
		return local.New(&local.Options{Persistent: true})
	}
	newPlatform := func(dirs ...string) (rfb.Platform, error) {
		return local.New(&local.Options{Persistent: !req.isTemporary, OverlayDirs: dirs})
	}
	if _, err := newPlatform(); err != nil { // so that a later failure is a directory's
		return nil, err
	}
	var dirs []string
	for _, value := range a.values[flagOverlayDir] {
		dir, err := filepath.Abs(value)
		if value == "" {
			err = errors.New("it is empty")
		} else if err == nil {
			_, err = newPlatform(dir)
		}
		if err != nil {
			return nil, newUsageError("Invalid --overlay-dir value: %s", formatError(err))
		}
		dirs = append(dirs, dir)
	}
	if a.hasFlag(flagNoToolchains) {
		return newPlatform(dirs...)
	}
	home, err := os.UserHomeDir()
	if err != nil {
		home = "/"
	}
	workDir, _ := os.Getwd() // create does not need one
	found := toolchain.Find(home, workDir)
	maps.Copy(found.Env, req.Env)
	req.Env = found.Env
	if platform, err := newPlatform(slices.Concat(dirs, found.Dirs)...); err == nil {
		return platform, nil
	}
	for _, dir := range found.Dirs { // one unusable entry of PATH must not prevent every command
		if _, err := newPlatform(dir); err != nil {
			req.warnings = append(req.warnings, "a toolchain is not shown: "+formatError(err))
		} else {
			dirs = append(dirs, dir)
		}
	}
	return newPlatform(dirs...)
}
