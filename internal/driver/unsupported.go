package driver

import (
	"context"
	"time"
)

// UnsupportedPlatform supplies a [Platform]'s optional methods.
type UnsupportedPlatform struct{}

var errNoSnapshots = NewUnsupportedError("this platform has no snapshots")

func (UnsupportedPlatform) ListSnapshots(context.Context) ([]Snapshot, error) {
	return nil, errNoSnapshots
}

func (UnsupportedPlatform) GetSnapshot(context.Context, string) (Snapshot, error) {
	return Snapshot{}, errNoSnapshots
}

func (UnsupportedPlatform) WaitSnapshot(context.Context, string) (Snapshot, error) {
	return Snapshot{}, errNoSnapshots
}

func (UnsupportedPlatform) DeleteSnapshot(context.Context, string, DeleteSnapshotOptions) error {
	return errNoSnapshots
}

// UnsupportedSandbox supplies a [Sandbox]'s optional methods.
type UnsupportedSandbox struct{}

func (UnsupportedSandbox) Suspend(context.Context) error {
	return NewUnsupportedError("this sandbox cannot be suspended")
}

// Restore has nothing to do on a platform that never reports ErrStateLost.
func (UnsupportedSandbox) Restore(context.Context) error { return nil }

func (UnsupportedSandbox) SetTTL(context.Context, time.Duration) error {
	return NewUnsupportedError("this platform has no TTL")
}

func (UnsupportedSandbox) SetNetwork(context.Context, Network) error {
	return NewUnsupportedError("this platform cannot restrict a sandbox's network")
}

func (UnsupportedSandbox) GetPreview(context.Context, int) (Preview, error) {
	return Preview{}, NewUnsupportedError("this sandbox has no preview URLs")
}

func (UnsupportedSandbox) Branch(context.Context, BranchRequest) (Snapshot, error) {
	return Snapshot{}, NewUnsupportedError("this sandbox cannot be branched")
}

func (UnsupportedSandbox) Fork(context.Context, CreateRequest) ([]Sandbox, error) {
	return nil, NewUnsupportedError("this sandbox cannot be forked")
}
