package e2b

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

// templateNamePattern excludes upper case, which E2B would convert.
var templateNamePattern = driver.NewNamePattern(`^[a-z0-9_-]+$`, 128)

// parseSnapshotTag shortens "TEAM/NAME:default" to NAME, which refers to the same template.
func parseSnapshotTag(snapshotID string) string {
	if snapshotID == "" {
		return ""
	}
	return path.Base(strings.TrimSuffix(snapshotID, ":default"))
}

// newSnapshot returns a ready snapshot, since E2B reports no others.
func newSnapshot(tag string) driver.Snapshot {
	return driver.Snapshot{Tag: tag, Status: "ready", Bootable: true}
}

func (p *platform) listSnapshots(ctx context.Context, query url.Values) (snapshots []driver.Snapshot, err error) {
	type entry struct{ SnapshotID string }
	entries, err := p.listAll(ctx, "/snapshots", query, func(e entry) string { return e.SnapshotID })
	for _, e := range entries {
		snapshots = append(snapshots, newSnapshot(parseSnapshotTag(e.SnapshotID)))
	}
	return snapshots, err
}

func (p *platform) ListSnapshots(ctx context.Context) ([]driver.Snapshot, error) {
	return p.listSnapshots(ctx, url.Values{})
}

// GetSnapshot also finds the team's built templates.
func (p *platform) GetSnapshot(ctx context.Context, tag string) (driver.Snapshot, error) {
	found, err := p.hasTemplate(ctx, tag)
	if err == nil && !found { // an unnamed snapshot has no alias
		var snapshots []driver.Snapshot
		snapshots, err = p.listSnapshots(ctx, url.Values{"name": {tag}})
		found = slices.ContainsFunc(snapshots, func(s driver.Snapshot) bool { return s.Tag == tag })
	}
	if err == nil && !found {
		err = driver.NewRemoteError(driver.ErrNotFound, "snapshot %q not found", tag)
	}
	return newSnapshot(tag), driver.MarkNotRun(err)
}

func (p *platform) WaitSnapshot(ctx context.Context, tag string) (driver.Snapshot, error) {
	return driver.PollSnapshot(ctx, p, tag)
}

// DeleteSnapshot needs no options, because no E2B snapshot depends on another.
func (p *platform) DeleteSnapshot(ctx context.Context, tag string, _ driver.DeleteSnapshotOptions) error {
	if name, _, hasVersion := strings.Cut(strings.TrimSuffix(tag, ":default"), ":"); hasVersion {
		return driver.NewUnsupportedError("E2B cannot delete only the version %q; delete %q to delete all versions", tag, name)
	}
	err := p.slowAPI.JSON(ctx, rest.Request{Method: http.MethodDelete, Path: "/templates/" + url.PathEscape(tag), Idempotent: true}, nil)
	if isNotFound(err) {
		return nil
	}
	return wrapAPIError(err)
}

func (s *sandbox) Branch(ctx context.Context, req driver.BranchRequest) (driver.Snapshot, error) {
	p, tag := s.platform, cmp.Or(req.Tag, "branch-"+newRequestID())
	if err := p.checkBranchRequest(ctx, req); err != nil {
		return driver.Snapshot{}, driver.MarkNotRun(err)
	}
	if _, err := s.ensureRunning(ctx); err != nil {
		return driver.Snapshot{}, err
	}
	return p.config.Background.Detach(ctx, func(detached context.Context) (driver.Snapshot, error) {
		snapshot := newSnapshot(tag)
		snapshot.BranchedFrom, snapshot.CreatedAt = s.id, time.Now()
		return snapshot, s.saveSnapshot(ctx, detached, tag)
	}, func(ctx context.Context, _ driver.Snapshot) error { return p.rollBackSnapshot(ctx, tag) })
}

func (p *platform) checkBranchRequest(ctx context.Context, req driver.BranchRequest) error {
	switch {
	case req.Mode != "" && req.Mode != "full":
		return driver.NewUnsupportedError(`Mode is %q, but E2B has only "full"`, req.Mode)
	case req.Tag == "":
		return nil
	case !templateNamePattern.MatchString(req.Tag):
		return driver.NewValidationError("Tag is %.200q, expected at most 128 lower-case letters, digits, '-' and '_' on E2B", req.Tag)
	}
	// E2B would overwrite the template.
	exists, err := p.hasTemplate(ctx, req.Tag)
	if exists {
		return driver.NewRemoteError(fs.ErrExist, "a snapshot or template named %s already exists", req.Tag)
	}
	return err
}

// saveSnapshot waits for the response under detached, and stops retrying when ctx ends.
func (s *sandbox) saveSnapshot(ctx, detached context.Context, tag string) error {
	err := s.platform.slowAPI.JSON(detached, newCreationRequest(ctx, s.getPath("snapshots"), newRequestID(), object{"name": tag}), nil)
	if err = wrapCheckpointError(err); err != nil && !driver.ClassifyError(err).NotRun {
		return joinRollbackError(err, s.platform.rollBackSnapshot(context.WithoutCancel(ctx), tag))
	}
	return err
}

// wrapCheckpointError is wrapLimitError for a fork or snapshot, which an old server or template lacks.
func wrapCheckpointError(err error) error {
	if isUnknownRoute(err) || hasResponse(err, http.StatusBadRequest, "envd") {
		return driver.AddCause(err, errors.ErrUnsupported)
	}
	return wrapLimitError(err)
}

func (p *platform) rollBackSnapshot(ctx context.Context, tag string) error {
	if err := p.DeleteSnapshot(ctx, tag, driver.DeleteSnapshotOptions{}); err != nil {
		return driver.NewLeakError(err, "snapshot "+tag+" may still exist")
	}
	return nil
}
