//go:build linux && (amd64 || arm64)

package local

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// A platform implements [driver.Platform]. All of its state is in the stores.
type platform struct {
	*connector
	config    driver.Config
	firstCall sync.Once
}

func (p *platform) String() string       { return "the local platform" }
func (p *platform) GetSecrets() []string { return nil }
func (p *platform) Close()               {}

func (p *platform) GetCapabilities() driver.PlatformCapabilities {
	return driver.PlatformCapabilities{Fork: true, Labels: true, TTL: true, Network: true, Suspend: true}
}

// validName matches an ID or a tag, each of which is a file name in the store.
var validName = driver.NewNamePattern(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`, 128)

func checkName(kind, name string) error {
	if !validName.MatchString(name) {
		return driver.NewValidationError("the %s %.140q must have 1 to 128 letters, digits, '_', '.' or '-', and start with none of the last two", kind, name)
	}
	return nil
}

func (p *platform) CheckID(id string) error { return checkName("sandbox ID", id) }

// listStores returns the platform's own store first.
func (p *platform) listStores() []store {
	if p.otherDir != "" {
		if other, err := openStore(p.otherDir); err == nil {
			return []store{p.store, other}
		}
	}
	return []store{p.store}
}

func (p *platform) Create(ctx context.Context, req driver.CreateRequest) ([]driver.Sandbox, error) {
	p.firstCall.Do(func() { p.Find(ctx, nil) }) // removes what earlier processes left
	base, s := record{SnapshotTag: req.Tag, MaxProcesses: p.options.MaxProcesses, image: image{hostView: p.view}}, p.store
	if req.Tag != "" {
		var err error
		if s, _, err = p.findSnapshot(req.Tag); err != nil {
			return nil, err
		}
	}
	return p.createSandboxes(ctx, s, req, func() (record, error) {
		if req.Tag != "" { // read again, now that its layers cannot be collected
			_, snapshot, err := p.findSnapshot(req.Tag)
			if base.image = snapshot.image; err != nil {
				return base, err
			}
		}
		base.SearchPath = base.getSearchPath()
		return base, nil
	})
}

// createSandboxes creates all of the sandboxes or none, from the record that getBase returns.
func (p *platform) createSandboxes(ctx context.Context, s store, req driver.CreateRequest, getBase func() (record, error)) ([]driver.Sandbox, error) {
	rollBack := func(ctx context.Context, sandboxes []driver.Sandbox) error { return driver.RollBack(ctx, p, sandboxes) }
	return p.config.Background.Detach(ctx, func(detached context.Context) ([]driver.Sandbox, error) {
		release, err := s.preventCollection()
		if err != nil {
			return nil, s.wrapError(err)
		}
		var sandboxes []driver.Sandbox
		base, err := getBase()
		if err == nil {
			sandboxes, err = p.startSandboxes(ctx, s, applyRequest(base, req, p.options.Persistent), req.Count)
		}
		release()
		if err == nil {
			return sandboxes, nil
		}
		if leakErr := cmp.Or(rollBack(detached, sandboxes), s.collectGarbage(0)); leakErr != nil {
			return nil, driver.JoinErrors(false, s.wrapError(err), leakErr)
		}
		return nil, driver.MarkNotRun(s.wrapError(err))
	}, rollBack)
}

// startSandboxes returns, even with an error, every sandbox that has a directory.
func (p *platform) startSandboxes(ctx context.Context, s store, r record, count int) (sandboxes []driver.Sandbox, err error) {
	ctx, cancel := context.WithCancelCause(ctx) // the first failure stops the others
	defer cancel(nil)
	sandboxes = make([]driver.Sandbox, count)
	driver.RunConcurrently(count, func(index int) (err error) {
		if ctx.Err() == nil {
			created := p.newSandbox(s, "local-"+generateName())
			if sandboxes[index], err = created, created.create(r); err != nil {
				cancel(err)
			}
		}
		return err
	})
	return slices.DeleteFunc(sandboxes, func(s driver.Sandbox) bool { return s == nil }), context.Cause(ctx)
}

func applyRequest(r record, req driver.CreateRequest, persistent bool) record {
	r.CreatedAt, r.Persistent, r.Cgroups = time.Now(), persistent, nil
	r.Env, r.Labels = mergeMaps(r.Env, req.Env), mergeMaps(r.Labels, req.Labels)
	r.MemoryLimitMiB, r.CPUCount = cmp.Or(req.MemoryLimitMiB, r.MemoryLimitMiB), cmp.Or(req.CPUCount, r.CPUCount)
	if req.TTL != 0 {
		r.ExpiresAt = r.CreatedAt.Add(req.TTL)
	}
	if req.Network != nil {
		r.AllowedHosts = req.Network.AllowedHosts
	}
	return r
}

// mergeMaps returns a new map, or nil if it would be empty. The last value of a name applies.
func mergeMaps(sources ...map[string]string) map[string]string {
	merged := map[string]string{}
	for _, source := range sources {
		maps.Copy(merged, source)
	}
	if len(merged) == 0 {
		return nil
	}
	return merged
}

func (p *platform) List(ctx context.Context) ([]driver.Sandbox, error) { return p.Find(ctx, nil) }

// Find also removes the sandboxes that have ended.
func (p *platform) Find(ctx context.Context, labels map[string]string) (found []driver.Sandbox, err error) {
	for _, s := range p.listStores() {
		ids, err := s.listNames(sandboxesDir)
		if err != nil {
			return nil, s.wrapError(err)
		}
		for _, id := range ids {
			sandbox := p.newSandbox(s, id)
			switch _, err := sandbox.Refresh(ctx); {
			case errors.Is(err, driver.ErrNotFound):
			case err != nil:
				return nil, err
			case hasLabels(sandbox.GetInfo().Labels, labels):
				found = append(found, sandbox)
			}
		}
		s.collectGarbage(syscall.LOCK_NB) // a failure is repeated by the next call
	}
	slices.SortStableFunc(found, func(a, b driver.Sandbox) int { return a.GetInfo().CreatedAt.Compare(b.GetInfo().CreatedAt) })
	return found, nil
}

func hasLabels(actual, required map[string]string) bool {
	for name, value := range required {
		if actualValue, isSet := actual[name]; !isSet || actualValue != value {
			return false
		}
	}
	return true
}

func (p *platform) Get(ctx context.Context, id, _ string) (driver.Sandbox, error) {
	sandbox := p.locateSandbox(id)
	_, err := sandbox.Refresh(ctx)
	return sandbox, err
}

func (p *platform) locateSandbox(id string) *sandbox {
	for _, s := range p.listStores() {
		if _, err := os.Stat(s.join(sandboxesDir, id)); err == nil {
			return p.newSandbox(s, id)
		}
	}
	return p.newSandbox(p.store, id)
}

func (p *platform) Delete(_ context.Context, sandboxes []driver.SandboxInfo) []error {
	var storesWithLayers sync.Map
	failures := driver.DeleteEach(sandboxes, func(index int, info driver.SandboxInfo) error {
		sandbox := p.locateSandbox(info.ID)
		hadLayers, err := sandbox.remove(func(*record) bool { return true })
		if hadLayers {
			storesWithLayers.Store(sandbox.store, index)
		}
		return sandbox.store.wrapError(err)
	})
	for s, index := range storesWithLayers.Range {
		failures[index.(int)] = cmp.Or(failures[index.(int)], s.(store).wrapError(s.(store).collectGarbage(0)))
	}
	return failures
}

var errNoSnapshot = driver.MarkNotRun(driver.NewRemoteError(driver.ErrNotFound, "there is no such snapshot; the local platform's default is the empty tag"))

func (p *platform) findSnapshot(tag string) (store, snapshotRecord, error) {
	if err := checkName("snapshot tag", tag); err != nil {
		return "", snapshotRecord{}, err
	}
	for _, s := range p.listStores() {
		if snapshot, err := readJSON[snapshotRecord](s.join(snapshotsDir, tag)); !errors.Is(err, fs.ErrNotExist) {
			return s, snapshot, s.wrapError(err)
		}
	}
	return "", snapshotRecord{}, errNoSnapshot
}

func (r snapshotRecord) convert(tag string) driver.Snapshot {
	return driver.Snapshot{Tag: tag, Status: "ready", Bootable: true, CreatedAt: r.CreatedAt, BranchedFrom: r.BranchedFrom}
}

func (p *platform) GetSnapshot(_ context.Context, tag string) (driver.Snapshot, error) {
	_, snapshot, err := p.findSnapshot(tag)
	return snapshot.convert(tag), err
}

func (p *platform) WaitSnapshot(ctx context.Context, tag string) (driver.Snapshot, error) {
	return driver.PollSnapshot(ctx, p, tag)
}

func (p *platform) ListSnapshots(context.Context) (snapshots []driver.Snapshot, err error) {
	for _, s := range p.listStores() {
		tags, err := s.listNames(snapshotsDir)
		for _, tag := range tags {
			if snapshot, readErr := readJSON[snapshotRecord](s.join(snapshotsDir, tag)); !errors.Is(readErr, fs.ErrNotExist) {
				snapshots, err = append(snapshots, snapshot.convert(tag)), cmp.Or(err, readErr)
			}
		}
		if err != nil {
			return nil, s.wrapError(err)
		}
	}
	return snapshots, nil
}

// DeleteSnapshot needs no options, since no snapshot depends on another's record.
func (p *platform) DeleteSnapshot(_ context.Context, tag string, _ driver.DeleteSnapshotOptions) error {
	s, _, err := p.findSnapshot(tag)
	if s == "" {
		if errors.Is(err, driver.ErrNotFound) {
			return nil
		}
		return err
	}
	return s.wrapError(cmp.Or(s.removeTree(snapshotsDir, tag), s.collectGarbage(0)))
}
