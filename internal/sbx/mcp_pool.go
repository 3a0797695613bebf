package sbx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/agenttools"
	"github.com/rfb/rfb/changeset"
)

const (
	defaultSandboxName = "main"
	maxPoolSize        = 32
	// A hosted sandbox's TTL is renewed while the server runs, so that it also ends after a kill -9.
	poolTTL           = 15 * time.Minute
	poolRenewInterval = poolTTL / 5
	// mcpScriptTimeout is below the 60 s after which clients abandon a call, so that the model gets the output.
	mcpScriptTimeout = 50 * time.Second
)

var sandboxNamePattern = regexp.MustCompile(`^[\w.-]{1,64}$`)

// A sandboxPool contains the sandboxes of sbx mcp. A model addresses them by name, and so reaches no others.
type sandboxPool struct {
	app                 *app
	request             *createRequest
	allowedHosts        []string
	localDir, remoteDir string // empty without --dir

	ctx     context.Context
	cancel  context.CancelFunc
	tasks   sync.WaitGroup
	applyMu sync.Mutex

	mu      sync.Mutex
	entries map[string]*poolEntry
	created rfb.Group // not yet deleted, including those whose setup failed
}

// A poolEntry is a sandbox. Its other fields are set once ready is closed.
type poolEntry struct {
	ready    chan struct{}
	err      error
	sandbox  *rfb.Sandbox
	tools    []agenttools.Tool
	baseline atomic.Pointer[changeset.Baseline]
}

// close deletes every sandbox, concurrently.
func (p *sandboxPool) close() error {
	p.cancel()
	p.tasks.Wait()
	return p.created.Delete(p.ctx)
}

func (p *sandboxPool) getToolOptions(capabilities rfb.Capabilities) *agenttools.Options {
	return &agenttools.Options{Dir: p.remoteDir, Timeout: mcpScriptTimeout, Capabilities: &capabilities}
}

// getEntry waits until the named sandbox is ready. It creates the default one if needed.
func (p *sandboxPool) getEntry(ctx context.Context, name string) (*poolEntry, error) {
	name = cmp.Or(name, defaultSandboxName)
	p.mu.Lock()
	var err error
	if p.entries[name] == nil && name == defaultSandboxName {
		_, err = p.startEntries([]string{name}, nil)
	}
	entry := p.entries[name]
	p.mu.Unlock()
	if entry == nil {
		return nil, cmp.Or(err, p.newUnknownNameError(name))
	}
	return entry, entry.waitUntilReady(ctx)
}

func (p *sandboxPool) newUnknownNameError(name string) error {
	return fmt.Errorf("there is no sandbox %.80q; the sandboxes are %q", name, slices.Sorted(maps.Keys(p.copyEntries())))
}

func (p *sandboxPool) copyEntries() map[string]*poolEntry {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.entries)
}

func (e *poolEntry) waitUntilReady(ctx context.Context) error {
	select {
	case <-e.ready:
		return e.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// addEntries creates sandboxes or, with a parent, forks: all or none.
func (p *sandboxPool) addEntries(ctx context.Context, names []string, parent *poolEntry) error {
	p.mu.Lock()
	entries, err := p.startEntries(names, parent)
	p.mu.Unlock()
	for _, entry := range entries {
		err = cmp.Or(err, entry.waitUntilReady(ctx))
	}
	return err
}

// startEntries needs p.mu. The work outlives the call that started it, so that a
// build or an upload that takes longer than the client's timeout still completes.
func (p *sandboxPool) startEntries(names []string, parent *poolEntry) ([]*poolEntry, error) {
	if len(names) == 0 || len(p.entries)+len(names) > maxPoolSize {
		return nil, fmt.Errorf("cannot add %d sandboxes to %d: the count must be at least 1, and the total at most %d", len(names), len(p.entries), maxPoolSize)
	}
	for i, name := range names {
		if !sandboxNamePattern.MatchString(name) {
			return nil, fmt.Errorf("the name is %.80q, expected 1 to 64 letters, digits, '_', '.' or '-'", name)
		}
		if p.entries[name] != nil || slices.Contains(names[:i], name) {
			return nil, fmt.Errorf("the name %q is in use; choose another, or delete that sandbox", name)
		}
	}
	entries, ready := make([]*poolEntry, len(names)), make(chan struct{})
	for i, name := range names {
		entries[i] = &poolEntry{ready: ready}
		p.entries[name] = entries[i]
	}
	p.tasks.Go(func() {
		defer close(ready)
		if err := p.fillEntries(entries, parent); err != nil {
			p.mu.Lock()
			defer p.mu.Unlock()
			for i, name := range names {
				entries[i].err = fmt.Errorf("cannot create a sandbox: %w", err)
				delete(p.entries, name)
			}
		}
	})
	return entries, nil
}

func (p *sandboxPool) fillEntries(entries []*poolEntry, parent *poolEntry) (err error) {
	var group rfb.Group
	var baseline *changeset.Baseline
	if parent == nil {
		group, err = p.app.client.CreateSandboxes(p.ctx, p.request.template, len(entries), &p.request.CreateOptions)
	} else {
		baseline = parent.baseline.Load()
		group, err = parent.sandbox.Fork(p.ctx, len(entries), nil)
	}
	if err != nil {
		return err
	}
	p.mu.Lock()
	p.created = append(p.created, group...)
	p.mu.Unlock()
	failures := make([]error, len(group))
	group.Each(p.ctx, func(_ context.Context, i int, sb *rfb.Sandbox) error {
		entries[i].sandbox = sb
		entries[i].baseline.Store(baseline)
		failures[i] = p.prepareEntry(entries[i], parent == nil)
		return nil
	})
	if err = cmp.Or(failures...); err != nil {
		p.deleteSandboxes(group) // close repeats it after a failure, and reports that
	}
	return err
}

func (p *sandboxPool) prepareEntry(entry *poolEntry, needsProject bool) error {
	sb := entry.sandbox
	capabilities, err := sb.GetCapabilities(p.ctx)
	if err != nil {
		return err
	}
	if capabilities.TTL && p.app.provider != localProvider {
		if err := sb.SetTTL(p.ctx, poolTTL); err != nil {
			return err
		}
		p.tasks.Go(func() { p.renewTTL(sb) })
	}
	if needsProject && p.localDir != "" {
		baseline, err := p.app.copyProject(p.ctx, sb, p.localDir, p.remoteDir, true)
		if err != nil {
			return fmt.Errorf("cannot copy the project: %w", err)
		}
		entry.baseline.Store(baseline)
	}
	entry.tools = agenttools.NewTools(sb, p.getToolOptions(capabilities))
	return nil
}

func (p *sandboxPool) renewTTL(sb *rfb.Sandbox) {
	for {
		select {
		case <-p.ctx.Done():
			return
		case <-time.After(poolRenewInterval):
		}
		if err := sb.SetTTL(p.ctx, poolTTL); errors.Is(err, rfb.ErrNotFound) || p.ctx.Err() != nil {
			return
		} else if err != nil {
			p.app.printWarning("cannot renew the TTL of sandbox %s: %s", sb.ID(), formatError(err))
		}
	}
}

func (p *sandboxPool) deleteSandboxes(group rfb.Group) error {
	if err := group.Delete(p.ctx); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.created = slices.DeleteFunc(p.created, func(sb *rfb.Sandbox) bool { return slices.Contains(group, sb) })
	return nil
}

func (p *sandboxPool) deleteEntry(ctx context.Context, name string) error {
	entry := p.copyEntries()[name]
	if entry == nil {
		return p.newUnknownNameError(name)
	}
	if err := entry.waitUntilReady(ctx); err != nil {
		return err
	}
	if err := p.deleteSandboxes(rfb.Group{entry.sandbox}); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.entries[name] == entry {
		delete(p.entries, name)
	}
	return nil
}
