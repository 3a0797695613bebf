package codesandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"

	"github.com/rfb/rfb/internal/dockerfile"
	"github.com/rfb/rfb/internal/driver"
)

const (
	aliasNamespace  = "sbx"
	maxAliasLength  = 64
	maxClusterCount = 16
	buildTier       = "Micro"
	templateTag     = "sdk-template"
)

// The agent opens its terminals with zsh, which slim images lack. This step
// precedes the user's, while the image's user is most likely root. It must not
// fail, since a later step may install zsh.
const installZsh = "RUN command -v zsh || apk add --no-cache zsh || " +
	"(apt-get update && apt-get install -y --no-install-recommends zsh) || " +
	"dnf install -y zsh || microdnf install -y zsh || yum install -y zsh || " +
	"zypper -n install zsh || pacman -Sy --noconfirm zsh || echo sbx could not install zsh"

// No route takes an image: a VM builds the Dockerfile in its workspace when it
// boots. The path that the vendor's CLI uses has no documented build context, so a
// Dockerfile that copies files is installed as a dev container, which can name one.
const (
	plainLayoutScript = `rm -rf .devcontainer && mkdir -p .codesandbox && mv "$1" .codesandbox/Dockerfile`
	// The context is already filtered, so an empty ignore file overrides any inside it.
	contextLayoutScript = `rm -rf .devcontainer .codesandbox/Dockerfile && mkdir -p .devcontainer/context &&
mv "$1" .devcontainer/Dockerfile && tar -xpof "$2" -C .devcontainer/context && rm "$2" &&
: >.devcontainer/Dockerfile.dockerignore &&
echo '{"build": {"dockerfile": "Dockerfile", "context": "context"}}' >.devcontainer/devcontainer.json`
)

// createFromBuild builds the template unless it exists. No route reads an alias, so
// the fork is also the lookup.
func (p *platform) createFromBuild(ctx context.Context, req driver.CreateRequest) ([]driver.Sandbox, error) {
	build, err := dockerfile.LoadRequest(req.Build)
	if err != nil {
		return nil, err
	}
	p.logBuildNotes(build)
	b := &builder{platform: p, build: build, alias: build.TruncateName(maxAliasLength), log: req.Build.Log}
	template := aliasNamespace + "@" + b.alias
	if !req.Build.ForceRebuild {
		if sandboxes, err := p.createFromTemplate(ctx, template, req); !errors.Is(err, errNoTemplate) {
			return sandboxes, err
		}
	}
	_, err = p.config.Background.Detach(ctx, func(detached context.Context) (struct{}, error) {
		return struct{}{}, b.buildTemplate(ctx, detached)
	}, nil)
	if err != nil {
		return nil, fmt.Errorf("building template %s: %w", build.Name, err)
	}
	return p.createFromTemplate(ctx, template, req)
}

func (p *platform) logBuildNotes(build *dockerfile.Build) {
	for _, note := range build.ListNotes("CodeSandbox", "CMD", "ENTRYPOINT", "HEALTHCHECK", "EXPOSE", "VOLUME", "STOPSIGNAL") {
		p.config.Logger.Warn(note)
	}
	for _, in := range build.Instructions {
		if in.Name == "WORKDIR" {
			p.config.Logger.Warn(fmt.Sprintf("Dockerfile line %d: on CodeSandbox, WORKDIR applies only to the build; commands start in the workspace", in.Line))
		}
	}
}

// A builder builds a template, which is one hibernated sandbox in each cluster.
type builder struct {
	*platform
	build *dockerfile.Build
	alias string
	log   io.Writer
}

// buildTemplate sets the alias last, so that only a finished build is ever found.
// Requests that create something use detached; the others stop when ctx ends.
func (b *builder) buildTemplate(ctx, detached context.Context) error {
	// The templates route has no privacy field: its sandboxes inherit their source's,
	// and the universal template is public.
	source, err := b.forkTemplate(detached, ctx.Done(), universalTemplate, []string{templateTag})
	if err != nil {
		return err
	}
	tag, vms, err := b.createTemplate(detached, ctx.Done(), source.ID)
	if err != nil {
		return b.rollBack(ctx, err, source)
	}
	fmt.Fprintf(b.log, "building template %s on %d VMs\n", b.build.Name, len(vms))
	if err = b.buildOnAll(ctx, vms); err == nil {
		path := "/vm/alias/" + aliasNamespace + "/" + b.alias
		err = b.callAPI(detached, newIdempotentRequest(http.MethodPut, path, map[string]string{"tag_id": tag}), nil)
	}
	if err != nil {
		return b.rollBack(ctx, err, append(vms, source)...)
	}
	return b.rollBack(ctx, nil, source)
}

func (b *builder) createTemplate(detached context.Context, stopRetries <-chan struct{}, sourceID string) (tag string, vms []sandboxRecord, err error) {
	var response struct {
		Tag       string
		Sandboxes []sandboxRecord
	}
	err = b.sendCreateRequest(detached, createRequest{
		path:        "/templates",
		body:        map[string]any{"forkOf": sourceID, "title": b.alias},
		tags:        []string{templateTag},
		stopRetries: stopRetries,
		response:    &response,
		isValid: func() bool {
			count := len(response.Sandboxes)
			return response.Tag != "" && count > 0 && count <= maxClusterCount && !slices.ContainsFunc(response.Sandboxes, sandboxRecord.hasInvalidID)
		},
	})
	return response.Tag, response.Sandboxes, err
}

// buildOnAll builds on every VM concurrently, and stops at the first failure. Their
// logs are the same, so only the first is streamed.
func (b *builder) buildOnAll(ctx context.Context, vms []sandboxRecord) error {
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	var firstErr error
	var recordError sync.Once
	driver.RunConcurrently(len(vms), func(index int) error {
		if err := b.buildOnVM(ctx, vms[index].ID, index == 0); err != nil {
			recordError.Do(func() { firstErr = driver.MarkMayHaveRun(err) })
			abort()
		}
		return nil
	})
	return firstErr
}

func (b *builder) buildOnVM(ctx context.Context, id string, streamLog bool) error {
	record, err := b.getRecord(ctx, id)
	if err != nil {
		return err
	}
	if record.Privacy != privacyPrivate {
		return driver.NewRemoteError(nil, "template sandbox %s has privacy %d, expected %d (private), so no file was uploaded", id, record.Privacy, privacyPrivate)
	}
	if err := b.uploadFiles(ctx, id); err != nil {
		return err
	}
	if err := b.rebootVM(ctx, id, streamLog); err != nil {
		return err
	}
	// Forks inherit the VM's memory, which should be that of a plain boot and not of a build.
	if err := b.rebootVM(ctx, id, false); err != nil {
		return err
	}
	return b.stopVM(ctx, id, "hibernate")
}

func (b *builder) uploadFiles(ctx context.Context, id string) error {
	const textFile, contextFile = ".sbx-dockerfile", ".sbx-context.tar"
	c := b.newConnection(id, startOptions{})
	defer c.disconnect(driver.ErrClosed)
	if err := c.writeFile(ctx, textFile, []byte(b.build.InsertAfterFrom(installZsh))); err != nil {
		return err
	}
	if len(b.build.Context) == 0 {
		_, err := c.runScript(ctx, plainLayoutScript, textFile)
		return err
	}
	archive, err := b.build.Context.Tar()
	if err != nil {
		return err
	}
	content := archive.Open()
	defer content.Close()
	if _, err := c.newShell(nil).Upload(ctx, contextFile, content, driver.WriteOptions{}); err != nil {
		return err
	}
	_, err = c.runScript(ctx, contextLayoutScript, textFile, contextFile)
	return err
}

// rebootVM cold-boots a VM, which builds its image, and checks that it then runs commands.
func (b *builder) rebootVM(ctx context.Context, id string, streamLog bool) error {
	if err := b.stopVM(ctx, id, "shutdown"); err != nil {
		return err
	}
	c := b.newConnection(id, startOptions{Tier: buildTier})
	defer c.disconnect(driver.ErrClosed)
	c.waitForBoot = func(a *agent, ctx context.Context) error {
		if a.bootType == bootResume {
			return driver.NewRemoteError(nil, "the VM resumed instead of booting, so it built nothing")
		}
		return a.waitForSetup(ctx, b.log, streamLog)
	}
	if err := driver.Retry(ctx, func() error { return c.resume(ctx) }); err != nil {
		return err
	}
	if err := c.waitUntilReady(ctx); err != nil {
		return fmt.Errorf("the image cannot run commands, for which it needs zsh, sh and base64: %w", err)
	}
	return nil
}
