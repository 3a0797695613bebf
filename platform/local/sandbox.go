//go:build linux && (amd64 || arm64)

package local

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/platform/local/internal/pid1"
)

const recordFile = "sandbox.json"

// A sandbox implements [driver.Sandbox] for a directory of the store.
type sandbox struct {
	driver.UnsupportedSandbox
	platform *platform
	store    store
	id       string
	info     atomic.Pointer[driver.SandboxInfo]
}

var errNoSandbox = driver.MarkNotRun(driver.NewRemoteError(driver.ErrNotFound, "the sandbox does not exist"))

func (p *platform) newSandbox(s store, id string) *sandbox {
	created := &sandbox{platform: p, store: s, id: id}
	created.info.Store(&driver.SandboxInfo{ID: id})
	return created
}

func (s *sandbox) join(elements ...string) string {
	return s.store.join(append([]string{sandboxesDir, s.id}, elements...)...)
}

func (s *sandbox) GetInfo() driver.SandboxInfo { return *s.info.Load() }

func (s *sandbox) setInfo(r *record, isRunning bool) {
	info := &driver.SandboxInfo{
		ID: s.id, SnapshotTag: r.SnapshotTag, State: "stopped", CreatedAt: r.CreatedAt, ExpiresAt: r.ExpiresAt,
		Labels: r.Labels, MemoryLimitMiB: r.MemoryLimitMiB, CPUCount: r.CPUCount,
	}
	if isRunning {
		info.State = "running"
	}
	s.info.Store(info)
}

func (s *sandbox) writeRecord(r *record) error { return writeJSON(s.join(recordFile), r, r.Persistent) }

func (s *sandbox) hasEnded(r *record) bool {
	return r.isExpired() || !r.Persistent && s.hasOwnerExited()
}

// readRecord returns errNoSandbox for a sandbox that has ended, even if its files remain.
func (s *sandbox) readRecord() (*record, error) {
	r, err := readJSON[*record](s.join(recordFile))
	if errors.Is(err, fs.ErrNotExist) || err == nil && s.hasEnded(r) {
		return nil, errNoSandbox
	}
	return r, s.store.wrapError(err)
}

// runLocked passes the current record to run, while no other client can start, stop or change the sandbox.
func (s *sandbox) runLocked(run func(*record) error) error {
	unlock, err := lockPath(s.join(), syscall.LOCK_EX)
	if errors.Is(err, fs.ErrNotExist) {
		return errNoSandbox
	} else if err != nil {
		return s.store.wrapError(err)
	}
	defer unlock()
	r, err := s.readRecord()
	if err != nil {
		return err
	}
	return s.store.wrapError(run(r))
}

// update is runLocked for a caller that returns when ctx ends. It also prevents collection, which must come first.
func (s *sandbox) update(ctx context.Context, run func(*record) error) error {
	_, err := s.platform.config.Background.Detach(ctx, func(context.Context) (none struct{}, err error) {
		release, err := s.store.preventCollection()
		if err != nil {
			return none, s.store.wrapError(err)
		}
		defer release()
		return none, s.runLocked(func(r *record) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return run(r)
		})
	}, nil)
	return err
}

func (s *sandbox) create(r record) error {
	if err := createOwnedDir(s.join(), 0o700); err != nil {
		return err
	}
	unlock, err := lockPath(s.join(), syscall.LOCK_EX)
	if err != nil {
		return err
	}
	defer unlock()
	if !r.Persistent {
		err = s.takeOwnership()
	}
	if err == nil {
		err = s.start(&r)
	}
	s.setInfo(&r, true)
	return err
}

// remove deletes the sandbox if shouldRemove accepts its record, or if that is unreadable.
func (s *sandbox) remove(shouldRemove func(*record) bool) (hadLayers bool, err error) {
	unlock, err := lockPath(s.join(), syscall.LOCK_EX)
	if errors.Is(err, fs.ErrNotExist) {
		s.releaseOwnership()
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer unlock()
	r, _ := readJSON[record](s.join(recordFile))
	if !shouldRemove(&r) {
		return false, nil
	}
	if err := s.stop(&r); err != nil {
		return false, err
	}
	s.releaseOwnership()
	os.Remove(s.join(recordFile)) // from here on it is garbage, even if this process is killed
	return len(r.Layers) > 0, s.store.removeTree(sandboxesDir, s.id)
}

// removeIfEnded ignores a failure, which the next listing retries.
func (s *sandbox) removeIfEnded() {
	s.remove(func(r *record) bool { return !r.CreatedAt.IsZero() && s.hasEnded(r) })
	if _, err := os.Stat(s.join()); errors.Is(err, fs.ErrNotExist) { // another process may have deleted it
		s.releaseOwnership()
	}
}

func (s *sandbox) isRunning() bool {
	c, err := s.dial(context.Background())
	if err == nil {
		c.close()
	}
	return !errors.Is(err, errNotRunning)
}

func (s *sandbox) Refresh(context.Context) (stale bool, err error) {
	r, err := s.readRecord()
	if err == errNoSandbox {
		s.removeIfEnded()
	}
	if err != nil {
		return false, err
	}
	isRunning := s.isRunning()
	s.setInfo(r, isRunning)
	return !isRunning, nil
}

// Open starts a sandbox that was suspended, or whose processes were lost in a reboot.
func (s *sandbox) Open(ctx context.Context) (driver.Connection, error) {
	r, err := s.readRecord()
	if err == nil && s.GetInfo().State != "running" {
		err = s.update(ctx, func(r *record) (err error) {
			if !s.isRunning() {
				err = s.start(r)
			}
			s.setInfo(r, err == nil)
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	return newGuest(s, r), nil
}

func (s *sandbox) Suspend(ctx context.Context) error {
	return s.update(ctx, func(r *record) error {
		s.setInfo(r, false)
		return s.stop(r)
	})
}

func (s *sandbox) SetTTL(ctx context.Context, remaining time.Duration) error {
	return s.update(ctx, func(r *record) error {
		r.ExpiresAt = time.Now().Add(remaining)
		if err := s.writeRecord(r); err != nil {
			return err
		}
		response, err := s.callOnce(context.WithoutCancel(ctx), pid1.OpSetExpiry, formatExpiry(r))
		response.CloseFDs()
		return ignoreNotRunning(err)
	})
}

func (s *sandbox) SetNetwork(ctx context.Context, network driver.Network) error {
	return s.update(ctx, func(r *record) error {
		r.AllowedHosts = network.AllowedHosts
		if err := s.writeRecord(r); err != nil {
			return err
		}
		if err := s.stopProxy(ctx); err != nil {
			return ignoreNotRunning(err)
		}
		return s.startProxy(r)
	})
}

func (s *sandbox) GetPreview(context.Context, int) (driver.Preview, error) {
	return driver.Preview{}, driver.NewUnsupportedError("a local sandbox has its own network, so its ports have no URL; use DialPort")
}

// freeze stops the sandbox's processes until resume is called.
func (s *sandbox) freeze(ctx context.Context) (resume func(), err error) {
	c, err := s.dial(context.WithoutCancel(ctx))
	if err != nil {
		return func() {}, ignoreNotRunning(err)
	}
	if _, err = c.call(pid1.OpFreeze); err != nil {
		c.close()
	}
	return c.close, err
}

func (s *sandbox) Fork(ctx context.Context, req driver.CreateRequest) ([]driver.Sandbox, error) {
	return s.platform.createSandboxes(ctx, s.store, req, func() (base record, err error) {
		err = s.runLocked(func(r *record) (err error) {
			base = *r
			base.image, err = s.createLayer(ctx, r, s.platform.options.Persistent)
			return err
		})
		return base, err
	})
}

func (s *sandbox) Branch(ctx context.Context, req driver.BranchRequest) (driver.Snapshot, error) {
	p, tag := s.platform, cmp.Or(req.Tag, "branch-"+generateName())
	if req.Mode != "" && req.Mode != "full" {
		return driver.Snapshot{}, driver.NewUnsupportedError("the branch mode %q exists only on forkd: a local branch saves files, not memory", req.Mode)
	}
	switch _, _, err := p.findSnapshot(tag); {
	case err == nil:
		return driver.Snapshot{}, driver.AddCause(driver.NewValidationError("the snapshot %q exists; delete it first", tag), fs.ErrExist)
	case err != errNoSnapshot:
		return driver.Snapshot{}, err
	}
	return p.config.Background.Detach(ctx, func(context.Context) (driver.Snapshot, error) {
		snapshot := snapshotRecord{CreatedAt: time.Now(), BranchedFrom: s.id}
		release, err := s.store.preventCollection()
		if err != nil {
			return driver.Snapshot{}, s.store.wrapError(err)
		}
		defer release()
		err = s.runLocked(func(r *record) (err error) {
			if snapshot.image, err = s.createLayer(ctx, r, r.Persistent); err != nil {
				return err
			}
			return writeJSON(s.store.join(snapshotsDir, tag), snapshot, r.Persistent)
		})
		return snapshot.convert(tag), err
	}, func(ctx context.Context, _ driver.Snapshot) error {
		return p.DeleteSnapshot(ctx, tag, driver.DeleteSnapshotOptions{})
	})
}
