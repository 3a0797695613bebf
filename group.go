package rfb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/rfb/rfb/internal/driver"
)

// A Group is several sandboxes that are used together.
type Group []*Sandbox

// Each calls do concurrently for every sandbox, and waits for all calls. A failure
// does not cancel the others. The errors are joined in the group's order, each
// naming its sandbox. The result is never [SafeToRetry], since do may have had effects.
func (g Group) Each(ctx context.Context, do func(ctx context.Context, i int, sb *Sandbox) error) error {
	failures := make([]error, len(g))
	var running sync.WaitGroup
	for i, sb := range g {
		running.Go(func() {
			if err := do(ctx, i, sb); err != nil {
				failures[i] = fmt.Errorf("sandbox %s: %w", sb, err)
			}
		})
	}
	running.Wait()
	if failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil }); len(failures) > 0 {
		return &eachError{failures}
	}
	return nil
}

type eachError struct{ failures []error }

func (e *eachError) Error() string   { return errors.Join(e.failures...).Error() }
func (e *eachError) Unwrap() []error { return e.failures }

// Delete deletes every sandbox, as [Sandbox.Delete] does. A failure does not stop the others.
func (g Group) Delete(ctx context.Context) error {
	byClient := map[*RfbClient]Group{}
	for _, sb := range g {
		byClient[sb.client] = append(byClient[sb.client], sb)
	}
	var failures []error
	for client, group := range byClient {
		failures = append(failures, client.deleteGroup(ctx, group)...)
	}
	return errors.Join(failures...)
}

// deleteGroup returns one error, or nil, per sandbox, in no particular order.
func (c *RfbClient) deleteGroup(ctx context.Context, group Group) (failures []error) {
	var managed Group
	var infos []driver.SandboxInfo
	for _, sb := range group {
		sb.CloseIdleConnections()
		if sb.ID() == "" {
			failures = append(failures, c.wrapPublicError("delete", sb.String(), errAttached))
		} else {
			managed, infos = append(managed, sb), append(infos, sb.info)
		}
	}
	for i, err := range c.deleteSandboxes(ctx, infos) {
		if err == nil {
			managed[i].deleted.Store(true)
		}
		failures = append(failures, err)
	}
	return failures
}
