package daytona

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

// A snapshotRecord is the API's description of a snapshot.
type snapshotRecord struct {
	status
	Name, SourceSandboxID string
	CPU, Mem              float64 // cores and GiB
}

func (r snapshotRecord) getInfo() driver.Snapshot {
	info := driver.Snapshot{Tag: r.Name, Status: "writing", CreatedAt: parseTime(r.CreatedAt), BranchedFrom: r.SourceSandboxID}
	switch {
	case r.isFailed():
		info.Status, info.Warning = "failed", r.ErrorReason
	case r.State == "active":
		info.Status, info.Bootable = "ready", true
	case r.State == "inactive":
		info.Status, info.Warning = "ready", "Daytona has deactivated this unused snapshot; WaitSnapshot activates it"
	}
	return info
}

func getSnapshotPath(idOrName string) string { return "/snapshots/" + url.PathEscape(idOrName) }

func (c *client) getSnapshot(ctx context.Context, idOrName string) (record snapshotRecord, err error) {
	err = c.call(ctx, http.MethodGet, getSnapshotPath(idOrName), &record)
	return record, cmp.Or(err, record.validate())
}

func (c *client) GetSnapshot(ctx context.Context, tag string) (driver.Snapshot, error) {
	record, err := c.getSnapshot(ctx, tag)
	if err == nil && record.State == "removing" {
		err = driver.NewRemoteError(driver.ErrNotFound, "the snapshot has been deleted")
	}
	return record.getInfo(), err
}

func (c *client) ListSnapshots(ctx context.Context) ([]driver.Snapshot, error) {
	getID := func(record snapshotRecord) string { return record.ID }
	records, err := rest.ListAllPages(getID, func(page string) (rest.Page[snapshotRecord], error) {
		// The default order, by last use, would move items between pages.
		return c.fetchPage[snapshotRecord](ctx, "/snapshots", url.Values{"page": {cmp.Or(page, "1")}, "sort": {"createdAt"}, "order": {"asc"}})
	})
	var snapshots []driver.Snapshot
	for _, record := range records {
		if record.State != "removing" {
			snapshots = append(snapshots, record.getInfo())
		}
	}
	return snapshots, err
}

func (c *client) WaitSnapshot(ctx context.Context, tag string) (driver.Snapshot, error) {
	if record, err := c.getSnapshot(ctx, tag); err == nil && record.State == "inactive" {
		if err := c.activateSnapshot(ctx, record.ID); err != nil {
			return driver.Snapshot{}, err
		}
	}
	return driver.PollSnapshot(ctx, c, tag)
}

func (c *client) activateSnapshot(ctx context.Context, id string) error {
	rejection := c.call(ctx, http.MethodPost, getSnapshotPath(id)+"/activate", nil)
	if rest.GetStatus(rejection) == http.StatusBadRequest {
		if record, err := c.getSnapshot(ctx, id); err == nil && record.State != "inactive" {
			return nil // another client activated it first
		}
	}
	return rejection
}

// DeleteSnapshot has no use for its options: no Daytona snapshot depends on another.
func (c *client) DeleteSnapshot(ctx context.Context, tag string, _ driver.DeleteSnapshotOptions) error {
	record, err := c.getSnapshot(ctx, tag)
	if err == nil {
		err = c.requestSnapshotDeletion(ctx, record)
	}
	if errors.Is(err, driver.ErrNotFound) {
		return nil
	}
	return err
}

func (c *client) requestSnapshotDeletion(ctx context.Context, record snapshotRecord) error {
	if record.State == "removing" {
		return nil
	}
	return c.send(ctx, rest.Request{Method: http.MethodDelete, Path: getSnapshotPath(record.ID), Idempotent: true}, nil)
}
