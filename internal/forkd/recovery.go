package forkd

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

const (
	// saveSlotTimeout bounds the wait for one of the controller's four slots for branches and suspends.
	saveSlotTimeout = 10 * time.Minute
	// retryTimeout bounds the retries of any other failure that is usually temporary.
	retryTimeout = 3 * time.Second
)

// hasErrorPrefix reports whether err is the controller's own 500, with one of prefixes.
func hasErrorPrefix(err error, prefixes ...string) bool {
	failure := rest.AsFailure(err)
	return failure != nil && failure.Status == http.StatusInternalServerError &&
		slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(failure.Text, prefix) })
}

// isPersistError reports whether the controller applied a change, but failed to write
// its state file. Overlapping requests cause that: all rename one temporary file.
func isPersistError(err error) bool {
	return hasErrorPrefix(err, "persist ", "registry remove", "register compacted", "update workspace")
}

// isReplyLost reports whether a request may have succeeded although it returned err.
func isReplyLost(err error) bool {
	if err == nil || driver.ClassifyError(err).NotRun {
		return false
	}
	failure := rest.AsFailure(err)
	return failure == nil || !isControllerError(failure)
}

// callWhenAvailable sends a branch or a suspend under detached. It repeats the
// request after the controller's 503, which precedes any effect, until ctx ends.
func (c *Client) callWhenAvailable(ctx, detached context.Context, req rest.Request, reply any) (err error) {
	if err := ctx.Err(); err != nil {
		return driver.MarkNotRun(err)
	}
	start := time.Now()
	driver.Poll(ctx, saveSlotTimeout, func() (done bool, _ error) {
		err = c.call(detached, req, reply)
		if rest.GetStatus(err) != http.StatusServiceUnavailable || !driver.ClassifyError(err).NotRun {
			return true, nil
		}
		return !strings.Contains(err.Error(), "concurrency cap") && time.Since(start) > retryTimeout, nil
	})
	return err
}

// sendDelete sends a DELETE whether or not ctx has ended, and succeeds if the resource
// is missing. A DELETE is idempotent and a failed one leaks, so it is repeated once after a lost
// request, and after a persist error, which can interrupt it before it removes the files.
func (c *Client) sendDelete(ctx context.Context, req rest.Request) (err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), slowDeleteTimeout)
	defer cancel()
	driver.Poll(ctx, retryTimeout, func() (done bool, _ error) {
		err = c.call(ctx, req, nil)
		if err != nil && driver.ClassifyError(err).Class == driver.ClassTransport && !errors.Is(err, context.DeadlineExceeded) {
			err = c.call(ctx, req, nil)
		}
		return !isPersistError(err), nil
	})
	if errors.Is(err, driver.ErrNotFound) {
		return nil
	}
	return err
}

// addUnclaimedVMs names the VMs that a create whose reply was lost may have started.
// It cannot delete them: nothing distinguishes them from another client's.
func (p *Platform) addUnclaimedVMs(ctx context.Context, err error, tag string, requested time.Time) error {
	const maxClockSkew = time.Minute
	all, _ := p.controller.getInventory(ctx) // if this fails too, err is still the result
	var ids []string
	for _, vm := range all.vms {
		_, isClaimed := p.createdVMs.Load(vm.ID)
		workspace, _ := all.find(vm.ID)
		if !isClaimed && workspace == nil && vm.SnapshotTag == tag && vm.CreatedAtUnix >= requested.Add(-maxClockSkew).Unix() {
			ids = append(ids, vm.ID)
		}
	}
	if len(ids) == 0 {
		return err
	}
	return fmt.Errorf("%w (it may have created %s; another client may have, too)", err, strings.Join(ids, ", "))
}
