package daytona

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"sync"
	"sync/atomic"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

const previewSeconds = 3600

// diskFullReason matches the errors that Daytona recovers from in place, by
// enlarging the disk. Recovery from any other may restore an older backup.
var diskFullReason = regexp.MustCompile(`(?i)no space left on device|storage limit|disk quota exceeded`)

// A sandbox implements driver.Sandbox.
type sandbox struct {
	driver.UnsupportedSandbox
	client *client
	id     string
	latest atomic.Pointer[sandboxRecord]
}

func (c *client) newSandbox(record *sandboxRecord) *sandbox {
	s := &sandbox{client: c, id: record.ID}
	s.latest.Store(record)
	return s
}

func (s *sandbox) GetInfo() driver.SandboxInfo { return s.latest.Load().getInfo() }

func (s *sandbox) reload(ctx context.Context) (*sandboxRecord, error) {
	return s.saveRecord(s.client.getRecord(ctx, s.id))
}

func (s *sandbox) update(ctx context.Context, route string, body any) (*sandboxRecord, error) {
	return s.saveRecord(s.client.updateRecord(ctx, s.id, route, body))
}

func (s *sandbox) saveRecord(record *sandboxRecord, err error) (*sandboxRecord, error) {
	if err == nil {
		s.latest.Store(record)
	}
	return record, err
}

func (s *sandbox) Refresh(ctx context.Context) (stale bool, err error) {
	record, err := s.reload(ctx)
	return err == nil && !record.isRunning(), err
}

func (s *sandbox) Open(ctx context.Context) (driver.Connection, error) {
	record, err := s.latest.Load(), error(nil)
	if !record.isRunning() || record.Env == nil {
		if record, err = s.resume(ctx, false); err != nil {
			return nil, driver.MarkNotRun(err)
		}
	}
	// Daytona also stops a sandbox when it is idle.
	if err := s.disableLegacyAutoDelete(ctx, record); err != nil {
		s.client.warnf("Daytona deletes sandbox %s %d minutes after it stops, and disabling that failed: %v", s.id, *record.AutoDeleteInterval, err)
	}
	toolbox, err := s.openToolbox(ctx, record)
	if err != nil {
		return nil, driver.MarkNotRun(err)
	}
	return toolbox.newConnection(), nil
}

func (s *sandbox) Restore(ctx context.Context) error {
	_, err := s.resume(ctx, true)
	return err
}

// resume returns the record once the sandbox runs. It requests at most one start and one recovery.
func (s *sandbox) resume(ctx context.Context, acceptBackup bool) (record *sandboxRecord, err error) {
	requested := map[string]bool{}
	err = driver.Poll(ctx, startTimeout, func() (bool, error) {
		if record, err = s.reload(ctx); err != nil {
			return false, err
		}
		route, err := record.chooseResumeRoute(acceptBackup)
		if route == "" || requested[route] {
			return record.isRunning(), err
		}
		if record, err = s.update(ctx, route, nil); isConflict(err) {
			return false, nil
		}
		requested[route] = true
		return err == nil && record.isRunning(), err
	})
	if errors.Is(err, driver.ErrPollTimeout) && record != nil && record.isFailed() {
		err = record.newStateError()
	}
	return record, err
}

// chooseResumeRoute returns "" if the sandbox runs, is in transition or cannot be resumed.
func (r *sandboxRecord) chooseResumeRoute(acceptBackup bool) (string, error) {
	switch {
	case r.isStopped() || r.State == "paused":
		return "/start", nil
	case !r.isFailed():
		return "", nil
	case !r.Recoverable:
		return "", r.newStateError()
	case acceptBackup || diskFullReason.MatchString(r.ErrorReason):
		return "/recover", nil
	}
	return "", driver.NewRemoteError(driver.ErrStateLost, "%s; Daytona can recover it, possibly from an older backup", r.describeState())
}

func (s *sandbox) Suspend(ctx context.Context) error {
	requested := false
	return driver.Poll(ctx, transitionTimeout, func() (bool, error) {
		record, err := s.reload(ctx)
		if err != nil {
			return false, err
		}
		if record.isFailed() {
			return false, record.newStateError()
		}
		isStopped := record.isStopped() && record.DesiredState != "started"
		if requested {
			return isStopped, nil
		}
		if err := s.protectDisk(ctx, record); err != nil || isStopped {
			return true, err
		}
		_, err = s.update(ctx, "/stop", nil)
		requested = err == nil
		if isConflict(err) || s.isStoppedAfter(ctx, err) {
			return false, nil
		}
		return false, err
	})
}

// isStoppedAfter reports whether Daytona rejected a stop because another one had just finished.
func (s *sandbox) isStoppedAfter(ctx context.Context, rejection error) bool {
	if rest.GetStatus(rejection) != http.StatusBadRequest {
		return false
	}
	record, err := s.reload(ctx)
	return err == nil && record.isStopped()
}

func (s *sandbox) GetPreview(ctx context.Context, port int) (driver.Preview, error) {
	// Daytona signs a URL in any state, so the two requests can be concurrent.
	var preview driver.Preview
	var signErr error
	var signing sync.WaitGroup
	signing.Go(func() {
		path := fmt.Sprintf("%s/ports/%d/signed-preview-url?expiresInSeconds=%d", getSandboxPath(s.id), port, previewSeconds)
		preview.URL, signErr = s.client.fetchURL(ctx, path)
	})
	_, err := s.resume(ctx, false)
	signing.Wait()
	if err = cmp.Or(err, signErr); err != nil {
		return driver.Preview{}, driver.MarkNotRun(err)
	}
	return preview, nil
}
