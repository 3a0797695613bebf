package rfb

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/forkd"
)

const (
	defaultSnapshotWait = 60 * time.Second
	maxBootWait         = 60 * time.Second
)

// A Snapshot is a saved sandbox or a template, from which sandboxes start. A
// field that the platform does not report is zero.
type Snapshot struct {
	Tag               string
	Dir               string // on the forkd controller's host
	Status            string // "writing", "ready" or "failed"; "ready" from controllers that report none
	Bootable          bool   // sandboxes can be created from it now
	CreatedAt         time.Time
	BranchedFrom      string // a sandbox's ID
	PauseTime         time.Duration
	DiffTime          time.Duration
	DiffPhysicalBytes int64
	DiffLogicalBytes  int64
	Warning           string
	Digest            string
	Provenance        json.RawMessage
}

// A BranchMode is how [Sandbox.Branch] saves memory on forkd.
type BranchMode string

// The branch modes. Each gives a complete snapshot; they differ in how long the sandbox pauses.
const (
	BranchFull BranchMode = "full" // the default: pauses while all memory is written
	BranchDiff BranchMode = "diff" // pauses only for the pages changed since the last branch
	BranchLive BranchMode = "live" // pauses very briefly; needs CreateOptions.LiveFork
)

// BranchOptions configures [Sandbox.Branch].
type BranchOptions struct {
	Tag    string // default: a generated one
	Mode   BranchMode
	NoWait bool // BranchLive only: return while the snapshot is still being written
}

// CreateSnapshotOptions configures [RfbClient.CreateSnapshot].
type CreateSnapshotOptions struct {
	Writable bool          // mount the root file system read-write
	Tap      string        // the host's tap device; without one the agent is unreachable
	BootWait time.Duration // before the VM is saved; default: 10 s, at most 60 s
}

// DeleteSnapshotOptions applies to snapshots that depend on the deleted one. With
// neither field set, [RfbClient.DeleteSnapshot] fails if there are any.
type DeleteSnapshotOptions struct {
	Cascade bool // delete them too
	Force   bool // leave them unusable
}

// ListSnapshots lists the platform's snapshots, each once. Released forkd
// controllers omit those that the forkd CLI built; Snapshot finds them.
func (c *RfbClient) ListSnapshots(ctx context.Context) ([]Snapshot, error) {
	records, err := c.platform.ListSnapshots(ctx)
	snapshots := convertSlice(records, func(record driver.Snapshot) Snapshot { return Snapshot(record) })
	return snapshots, c.wrapPublicError("list snapshots", "", driver.MarkNotRun(err))
}

// Snapshot looks up one snapshot. An unknown tag matches [ErrNotFound].
func (c *RfbClient) Snapshot(ctx context.Context, tag string) (*Snapshot, error) {
	return c.requestSnapshot("look up snapshot "+quotePath(tag), "", checkTag(tag), func() (driver.Snapshot, error) {
		return c.platform.GetSnapshot(ctx, tag)
	})
}

// WaitSnapshot waits until sandboxes can be created from tag, for 60 s unless ctx
// has a deadline. A snapshot that has failed is a [*RemoteError] with the reason.
func (c *RfbClient) WaitSnapshot(ctx context.Context, tag string) (*Snapshot, error) {
	if _, hasDeadline := ctx.Deadline(); !hasDeadline {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, defaultSnapshotWait)
		defer cancel()
	}
	return c.requestSnapshot("wait for snapshot "+quotePath(tag), "", checkTag(tag), func() (driver.Snapshot, error) {
		return c.platform.WaitSnapshot(ctx, tag)
	})
}

// CreateSnapshot boots kernel with rootfs, both paths on the forkd controller's host,
// and saves the VM as tag. If ctx ends first, the snapshot is deleted in the background.
func (c *RfbClient) CreateSnapshot(ctx context.Context, tag, kernel, rootfs string, opts *CreateSnapshotOptions) (*Snapshot, error) {
	o := derefOrZero(opts)
	req := forkd.SnapshotRequest{Tag: tag, Kernel: kernel, Rootfs: rootfs, RW: o.Writable, Tap: o.Tap}
	platform, invalid := c.requireForkd("CreateSnapshot")
	invalid = cmp.Or(invalid, checkTag(tag), checkSizedText("kernel", kernel, driver.MaxPath), checkSizedText("rootfs", rootfs, driver.MaxPath))
	if o.BootWait < 0 || o.BootWait > maxBootWait {
		invalid = driver.NewValidationError("BootWait is %v, expected 0 to %v", o.BootWait, maxBootWait)
	} else if o.BootWait > 0 {
		req.BootWaitSecs = driver.CeilSeconds(o.BootWait)
	}
	return c.requestSnapshot("create snapshot "+quotePath(tag), "", invalid, func() (driver.Snapshot, error) {
		return platform.CreateSnapshot(ctx, req)
	})
}

// DeleteSnapshot deletes a snapshot, and succeeds if it does not exist. Like
// [Sandbox.Delete], it works after ctx has ended. Sandboxes created from it keep running;
// E2B returns an error while one does.
func (c *RfbClient) DeleteSnapshot(ctx context.Context, tag string, opts *DeleteSnapshotOptions) error {
	o, err := derefOrZero(opts), checkTag(tag)
	if o.Cascade && o.Force {
		err = driver.NewValidationError("Cascade and Force are mutually exclusive")
	}
	if err == nil {
		err = c.platform.DeleteSnapshot(context.WithoutCancel(ctx), tag, driver.DeleteSnapshotOptions(o))
	}
	return c.wrapPublicError("delete snapshot "+quotePath(tag), "", err)
}

// Branch saves the running sandbox, memory and files, as a snapshot. The sandbox
// pauses meanwhile. If ctx ends first, the snapshot is deleted in the background.
// A [BranchDiff] whose base snapshot has been deleted becomes a full branch.
func (s *Sandbox) Branch(ctx context.Context, opts *BranchOptions) (*Snapshot, error) {
	o := derefOrZero(opts)
	invalid := cmp.Or(checkBranch(o), s.checkManaged("Branch", s.client.platform.GetCapabilities().Fork))
	return s.client.requestSnapshot("branch", s.String(), invalid, func() (driver.Snapshot, error) {
		return s.sandbox.Branch(ctx, driver.BranchRequest{Tag: o.Tag, Mode: string(o.Mode), NoWait: o.NoWait})
	})
}

func checkBranch(o BranchOptions) error {
	switch {
	case o.Mode != "" && o.Mode != BranchFull && o.Mode != BranchDiff && o.Mode != BranchLive:
		return driver.NewValidationError(`unknown branch mode %q; use "full", "diff" or "live"`, o.Mode)
	case o.NoWait && o.Mode != BranchLive:
		return driver.NewValidationError("NoWait needs BranchLive")
	case o.Tag != "":
		return checkTag(o.Tag)
	}
	return nil
}

func (c *RfbClient) requestSnapshot(op, sandbox string, invalid error, request func() (driver.Snapshot, error)) (*Snapshot, error) {
	if invalid != nil {
		return nil, c.wrapPublicError(op, sandbox, invalid)
	}
	record, err := request()
	if err != nil {
		return nil, c.wrapPublicError(op, sandbox, err)
	}
	return new(Snapshot(record)), nil
}
