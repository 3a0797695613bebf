package e2b

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
	"github.com/rfb/rfb/internal/shell"
)

// ttlTolerance covers the one-second resolution of the Date header, and skew between E2B's servers.
const ttlTolerance = 2 * time.Second

type sandbox struct {
	platform *platform
	id       string
	record   atomic.Pointer[record] // the latest one; never modified
}

func (p *platform) newSandbox(rec *record) *sandbox {
	s := &sandbox{platform: p, id: rec.SandboxID}
	s.record.Store(rec)
	return s
}

func (s *sandbox) GetInfo() driver.SandboxInfo { return s.record.Load().getInfo() }

func (s *sandbox) getPath(route string) string { return "/sandboxes/" + s.id + "/" + route }

func (s *sandbox) reloadRecord(ctx context.Context) (*record, error) {
	rec, err := s.platform.getRecord(ctx, s.id)
	if err == nil {
		rec.TrafficAccessToken = s.record.Load().TrafficAccessToken // constant, and absent from a GET
		s.record.Store(rec)
	}
	return rec, err
}

func (s *sandbox) Refresh(ctx context.Context) (stale bool, err error) {
	rec, err := s.reloadRecord(ctx)
	return err == nil && rec.State == statePaused, err
}

func (s *sandbox) Open(ctx context.Context) (_ driver.Connection, err error) {
	rec := s.record.Load()
	if rec.isListEntry || rec.State == statePaused {
		if rec, err = s.ensureRunning(ctx); err != nil {
			return nil, err
		}
	}
	daemon, err := s.newEnvd(rec)
	if err != nil {
		return nil, err
	}
	return shell.AttachedConnection{
		Connection: shell.Connection{Shell: daemon.newShell(), CloseIdle: daemon.client.CloseIdleConnections},
		Attacher:   shell.Attacher{Open: daemon.openChannel, HasPipes: !daemon.isOlderThan(0, 5, 2)}, // which added CloseStdin
	}, nil
}

func (s *sandbox) SetTTL(ctx context.Context, remaining time.Duration) error {
	if err := checkTTL(remaining); err != nil {
		return err
	}
	previous, err := s.ensureRunning(ctx)
	if err != nil {
		return err
	}
	start := time.Now()
	if err := s.sendTimeout(ctx, remaining); err != nil {
		return err
	}
	// E2B silently reduces the TTL to the plan's limit.
	rec, err := s.reloadRecord(ctx)
	elapsed := time.Since(start)
	switch {
	case elapsed >= remaining && ctx.Err() == nil: // it has already expired
		return nil
	case err != nil || rec.getRemainingTTL() >= remaining-elapsed-ttlTolerance:
		return driver.MarkMayHaveRun(err)
	}
	err = driver.NewUnsupportedError("remaining is %v, but the E2B plan allows only %v more in this run",
		remaining, rec.getRemainingTTL().Round(time.Second))
	return joinRollbackError(err, s.sendTimeout(ctx, max(previous.getRemainingTTL()-elapsed, time.Second)))
}

func (s *sandbox) sendTimeout(ctx context.Context, ttl time.Duration) error {
	req := rest.Request{Method: http.MethodPost, Path: s.getPath("timeout"), JSON: object{"timeout": driver.CeilSeconds(ttl)}, Idempotent: true}
	return wrapLimitError(s.platform.api.JSON(ctx, req, nil))
}

func (s *sandbox) GetPreview(ctx context.Context, port int) (preview driver.Preview, err error) {
	rec, err := s.ensureRunning(ctx)
	if err == nil && rec.TrafficAccessToken == "" && rec.Network["allowPublicTraffic"] == false {
		// Only a connect returns the token. It never shortens the TTL.
		rec, err = s.connect(ctx, rec, object{"timeout": max(int64(rec.getRemainingTTL().Seconds())-1, 1)})
	}
	if err != nil {
		return preview, err
	}
	if rec.TrafficAccessToken != "" {
		preview.Header = http.Header{"E2b-Traffic-Access-Token": {rec.TrafficAccessToken}}
	}
	preview.URL, err = s.getPortURL(rec, port)
	return preview, err
}

func (s *sandbox) getPortURL(rec *record, port int) (string, error) {
	domain := cmp.Or(rec.Domain, s.platform.options.Domain)
	if !hostNamePattern.MatchString(domain) {
		return "", driver.MarkNotRun(driver.NewDecodeError("sandbox %s has invalid domain %.80q", s.id, domain))
	}
	return fmt.Sprintf("https://%d-%s.%s", port, s.id, domain), nil
}
