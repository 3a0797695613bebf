package daytona

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/rfb/rfb/internal/dockerfile"
	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

type buildInfo struct {
	Dockerfile    string   `json:"dockerfileContent"`
	ContextHashes []string `json:"contextHashes,omitempty"`
}

// prepareBuild sets the source of body. A Dockerfile becomes a named snapshot, unless
// body sets a size: only a sandbox that is built with its create request can have one.
func (c *client) prepareBuild(ctx context.Context, body *createRequest, req *driver.BuildRequest) error {
	build, err := dockerfile.LoadRequest(req)
	if err != nil {
		return err
	}
	if err := c.checkContext(build); err != nil {
		return err
	}
	for _, note := range build.ListNotes(c.String(), "CMD", "HEALTHCHECK") {
		c.logger.Warn(note)
	}
	if req.Image != "" || body.CPU != 0 || body.MemoryGiB != 0 {
		body.BuildInfo, err = c.uploadBuild(ctx, build, req.ForceRebuild)
		return err
	}
	body.Snapshot = build.Name
	if err := c.ensureSnapshot(ctx, build, req); err != nil {
		return fmt.Errorf("cannot build template %q: %w", build.Name, err)
	}
	return nil
}

func (c *client) uploadBuild(ctx context.Context, build *dockerfile.Build, force bool) (*buildInfo, error) {
	hashes, err := c.uploadContext(ctx, getContextFiles(build, force))
	if err != nil {
		return nil, fmt.Errorf("uploading the build context: %w", err)
	}
	return &buildInfo{getDockerfileText(build, force), hashes}, nil
}

// ensureSnapshot returns once build.Name is an active snapshot.
func (c *client) ensureSnapshot(ctx context.Context, build *dockerfile.Build, req *driver.BuildRequest) error {
	existing, err := c.getSnapshot(ctx, build.Name)
	isMissing, output := errors.Is(err, driver.ErrNotFound), req.Log
	switch {
	case err != nil && !isMissing:
		return fmt.Errorf("looking it up: %w", err)
	case req.ForceRebuild || isMissing || existing.State == "removing" || existing.isFailed():
		fmt.Fprintf(output, "building template %s\n", build.Name)
		err = c.startBuild(ctx, build, existing, req.ForceRebuild)
	case existing.State == "active":
		return nil
	case existing.State == "inactive":
		fmt.Fprintf(output, "activating template %s\n", build.Name)
		err, output = c.activateSnapshot(ctx, existing.ID), nil
	default:
		fmt.Fprintf(output, "waiting for template %s, which is already being built\n", build.Name)
	}
	if err != nil {
		return err
	}
	return c.waitForBuild(ctx, build.Name, output)
}

// startBuild replaces existing, unless that is zero. It uploads first, so that a failed upload preserves it.
func (c *client) startBuild(ctx context.Context, build *dockerfile.Build, existing snapshotRecord, force bool) error {
	info, err := c.uploadBuild(ctx, build, force)
	if err != nil {
		return err
	}
	if existing.ID != "" {
		if err := c.deleteSnapshotAndWait(ctx, existing); err != nil {
			return fmt.Errorf("deleting the previous snapshot: %w", err)
		}
	}
	err = c.send(ctx, rest.Request{Method: http.MethodPost, Path: "/snapshots", JSON: struct {
		Name      string     `json:"name"`
		BuildInfo *buildInfo `json:"buildInfo"`
		Region    string     `json:"regionId,omitempty"`
	}{build.Name, info, c.region}}, nil)
	if isConflict(err) { // another client has started the same build
		return nil
	}
	return err
}

// deleteSnapshotAndWait polls the ID, since another client may reuse the name at once.
func (c *client) deleteSnapshotAndWait(ctx context.Context, record snapshotRecord) error {
	err := c.requestSnapshotDeletion(ctx, record)
	if err == nil {
		err = driver.Poll(ctx, startTimeout, func() (bool, error) {
			_, err := c.getSnapshot(ctx, record.ID)
			return false, err
		})
	}
	if errors.Is(err, driver.ErrNotFound) {
		return nil
	}
	return err
}

// waitForBuild copies the build's log to output, unless that is nil.
func (c *client) waitForBuild(ctx context.Context, name string, output io.Writer) error {
	log := &buildLog{client: c, output: output}
	defer log.finish()
	return driver.Poll(ctx, 0, func() (bool, error) {
		record, err := c.getSnapshot(ctx, name)
		if errors.Is(err, driver.ErrNotFound) || record.State == "removing" {
			return false, driver.NewRemoteError(nil, "it was deleted before it was ready")
		}
		if err != nil {
			return false, err
		}
		if record.State != "pending" { // a pending build has no runner, hence no log
			log.follow(ctx, getSnapshotPath(record.ID))
		}
		if record.isFailed() {
			return false, record.newStateError()
		}
		return record.State == "active", nil
	})
}
