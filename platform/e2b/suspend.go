package e2b

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

// maxPauseDuration bounds how long after the time of a pause E2B may still record metrics.
const maxPauseDuration = 30 * time.Second

func (s *sandbox) Suspend(ctx context.Context) error {
	rec, err := s.reloadRecord(ctx)
	if err != nil || rec.State == statePaused {
		return err
	}
	// Detached, so that a cancellation cannot separate the pause from its retention period.
	_, err = s.platform.config.Background.Detach(ctx, func(detached context.Context) (struct{}, error) {
		if err := s.setRetention(detached, rec, rec.getSuspendedRetention()); err != nil {
			return struct{}{}, err
		}
		return struct{}{}, s.pause(ctx, detached, rec)
	}, nil)
	return err
}

// pause waits for the response under detached, and stops retrying when ctx ends.
func (s *sandbox) pause(ctx, detached context.Context, rec *record) error {
	err := s.platform.slowAPI.JSON(detached, rest.Request{
		Method: http.MethodPost, Path: s.getPath("pause"), Idempotent: true, StopRetries: ctx.Done(),
		JSON: object{"requireHealthyGuest": true}, // otherwise only a reboot could resume it
	}, nil)
	if err != nil {
		// E2B returns 409 both for a paused sandbox and during a state transition.
		switch latest, reloadErr := s.reloadRecord(detached); {
		case reloadErr != nil:
			return wrapAPIError(err)
		case latest.State != statePaused:
			return joinRollbackError(wrapAPIError(err), s.setRetention(detached, rec, new(expiredRetentionSeconds)))
		}
	}
	paused := *rec
	paused.State = statePaused
	s.record.Store(&paused)
	// Again, because a resume by another client may have set it since.
	return s.setRetention(detached, rec, rec.getSuspendedRetention())
}

// setRetention sets how long E2B keeps the sandbox once it is paused. Nil is indefinitely.
func (s *sandbox) setRetention(ctx context.Context, rec *record, seconds *int64) error {
	if !rec.managesRetention() {
		return nil
	}
	err := s.platform.api.JSON(ctx, rest.Request{
		Method: http.MethodPut, Path: s.getPath("paused-retention"), JSON: object{"pausedRetentionSeconds": seconds}, Idempotent: true,
	}, nil)
	if isUnknownRoute(err) {
		return nil
	}
	return wrapAPIError(err)
}

// ensureRunning rereads the record, and resumes the sandbox if it is paused in its latest state.
func (s *sandbox) ensureRunning(ctx context.Context) (*record, error) {
	rec, err := s.reloadRecord(ctx)
	if err == nil && rec.State == statePaused {
		if err = s.checkPauseIsLatest(ctx, rec); err == nil {
			rec, err = s.resume(ctx, rec)
		}
	}
	return rec, driver.MarkNotRun(err)
}

func (s *sandbox) Restore(ctx context.Context) error {
	rec, err := s.reloadRecord(ctx)
	if err == nil && rec.State == statePaused {
		_, err = s.resume(ctx, rec)
	}
	return err
}

// checkPauseIsLatest detects a sandbox that ran after its last pause and was then
// killed at expiry. Only its metrics show that. It applies to the sandboxes of
// earlier releases and other clients, which do not pause at expiry.
func (s *sandbox) checkPauseIsLatest(ctx context.Context, rec *record) error {
	if rec.pausesAtExpiry() {
		return nil
	}
	var samples []struct{ TimestampUnix int64 }
	start := rec.EndAt.Add(maxPauseDuration).Unix()
	err := s.platform.api.JSON(ctx, rest.Request{Method: http.MethodGet, Path: s.getPath(fmt.Sprint("metrics?start=", start))}, &samples)
	if isUnknownRoute(err) || rest.GetStatus(err) == http.StatusBadRequest || isNotFound(err) { // there are no metrics in that range
		return nil
	}
	for _, sample := range samples {
		if sample.TimestampUnix >= start {
			return driver.NewRemoteError(driver.ErrStateLost, "the TTL of sandbox %s expired, and E2B kept only its older state of %s",
				s.id, rec.EndAt.Format(time.RFC3339))
		}
	}
	return wrapAPIError(err)
}

func (s *sandbox) resume(ctx context.Context, paused *record) (*record, error) {
	logger := s.platform.config.Logger
	return s.platform.config.Background.Detach(ctx, func(detached context.Context) (*record, error) {
		body := object{"timeout": driver.CeilSeconds(paused.getResumeTTL())}
		rec, err := s.connect(detached, paused, body)
		if hasResponse(err, http.StatusConflict, "sandbox_snapshot_guest_agent_unresponsive") {
			logger.Warn(fmt.Sprintf("sandbox %s was paused while unresponsive, so it reboots from its disk: its memory and processes are lost", s.id))
			body["memory"] = false
			rec, err = s.connect(detached, paused, body)
		}
		if err != nil {
			return nil, err
		}
		if err := s.setRetention(detached, rec, new(expiredRetentionSeconds)); err != nil {
			logger.Warn(fmt.Sprintf("sandbox %s will be suspended instead of deleted when its TTL expires: %v", s.id, err))
		}
		return rec, nil
	}, nil)
}

// connect resumes the sandbox if it is paused, and stores and returns previous with the response's fields.
func (s *sandbox) connect(ctx context.Context, previous *record, body object) (*record, error) {
	var response record
	post := func(path string, body object) error {
		return s.platform.slowAPI.JSON(ctx, rest.Request{Method: http.MethodPost, Path: path, JSON: body, Idempotent: true}, &response)
	}
	var err error
	needsAutoPause := previous.State == statePaused && !previous.pausesAtExpiry()
	if needsAutoPause { // only this deprecated route can enable it
		resumeBody := maps.Clone(body)
		resumeBody["autoPause"] = true
		err = post(s.getPath("resume"), resumeBody)
	}
	if !needsAutoPause || isUnknownRoute(err) || hasResponse(err, http.StatusConflict, "already running") {
		if err = post("/v2"+s.getPath("connect"), body); isUnknownRoute(err) {
			err = post(s.getPath("connect"), body)
		}
	}
	if err != nil {
		return nil, wrapAPIError(err)
	}
	rec := *previous
	rec.Domain, rec.TrafficAccessToken = response.Domain, response.TrafficAccessToken
	rec.EnvdAccessToken, rec.EnvdVersion = cmp.Or(response.EnvdAccessToken, rec.EnvdAccessToken), cmp.Or(response.EnvdVersion, rec.EnvdVersion)
	if rec.State == statePaused {
		rec.markStarted(rec.getResumeTTL())
		rec.serverTime = rec.StartedAt
	}
	s.record.Store(&rec)
	return &rec, nil
}
