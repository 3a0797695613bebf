package shell

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

const (
	// longPollTimeout is how long one poll waits in the guest.
	longPollTimeout = 10 * time.Second
	// shortPollTimeout replaces it where many polls would occupy all of a guest's connections.
	shortPollTimeout = 100 * time.Millisecond
)

var validJobID = driver.NewNamePattern(`^[a-z0-9]+$`, 64)

func newUnknownJobError(id string) error {
	return driver.NewRemoteError(driver.ErrNotFound, "the sandbox has no job with the ID %.100q", id)
}

// StartJob implements [driver.Jobs].
func (s *Shell) StartJob(ctx context.Context, cmd driver.Command) (id string, err error) {
	c, err := s.startCommand(ctx, s.addDefaultEnv(cmd), commandOptions{isBackground: true})
	if err != nil {
		return "", err
	}
	if _, err := c.read(ctx); err != nil {
		c.abort(ctx)
		return "", err
	}
	c.scope.finish(false)
	return c.id, nil
}

// ListJobs implements [driver.Jobs].
func (s *Shell) ListJobs(ctx context.Context) ([]string, error) {
	text, err := s.collectOutput(ctx, jobsScript, callTimeout, MaxListingBytes, "/")
	if err != nil {
		return nil, err
	}
	type entry struct {
		id                  string
		seconds, ticks, pid int64
	}
	var entries []entry
	for line := range strings.Lines(text) {
		var e entry
		_, err := fmt.Sscan(strings.NewReplacer("/owner.", " ", "-", " ").Replace(line), &e.seconds, new(string), new(string), &e.id, &e.pid, &e.ticks)
		if err == nil && validJobID.MatchString(e.id) { // a sandbox can create any name in its temporary directory
			entries = append(entries, e)
		}
	}
	// BusyBox's stat has no fractions of a second, and ticks restart with the guest.
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.seconds, b.seconds), cmp.Compare(a.ticks, b.ticks), cmp.Compare(a.pid, b.pid))
	})
	ids := make([]string, len(entries))
	for i, e := range entries {
		ids[i] = e.id
	}
	return ids, nil
}

// ReadJob implements [driver.Jobs].
func (s *Shell) ReadJob(ctx context.Context, id string, opts driver.JobReadOptions) (*driver.JobOutput, error) {
	if !validJobID.MatchString(id) {
		return nil, newUnknownJobError(id)
	}
	request := pollRequest{id: id, cursor: convertCursor(opts.Cursor), capacity: min(opts.MaxBytes, s.getOutputCapacity()), event: "output"}
	if opts.Wait {
		request.wait = longPollTimeout
	}
	r, err := s.pollJob(ctx, request, callTimeout)
	switch {
	case driver.IsTransient(err) && ctx.Err() == nil:
		return nil, fmt.Errorf("job %s may still be running: %w", id, err)
	case err != nil:
		return nil, err
	case r.isUnknown:
		return nil, newUnknownJobError(id)
	case opts.MaxBytes == 0:
		return &driver.JobOutput{Status: r.status, Next: opts.Cursor}, nil
	}
	return r.readFrom(request.cursor)
}

// KillJob implements [driver.Jobs].
func (s *Shell) KillJob(ctx context.Context, id string) error {
	if !validJobID.MatchString(id) {
		return newUnknownJobError(id)
	}
	reply, err := s.callWithRetry(ctx, stopScript, callTimeout, id, string(stopAll))
	if err == nil && slices.Contains(reply.sections["job"].fields, "unknown") {
		return driver.MarkNotRun(newUnknownJobError(id))
	}
	return err
}

// A stopMode is the MODE of stop.sh.
type stopMode string

const (
	stopSignal  stopMode = "signal"
	stopTimeout stopMode = "timeout"
	stopAll     stopMode = "all"
	stopRemove  stopMode = "remove"
)

// A pollRequest contains the arguments of poll.sh.
type pollRequest struct {
	id         string
	cursor     offsets
	capacity   int
	event      string // "start" or "output"
	wait       time.Duration
	isConsumer bool
}

// pollJob reports on a job. It changes nothing that a retry needs.
func (s *Shell) pollJob(ctx context.Context, request pollRequest, timeout time.Duration) (*report, error) {
	defer s.pollCount.Add(-1)
	if pollCount, limit := s.pollCount.Add(1), int64(s.config.MaxHeldCalls); limit > 0 && pollCount > 2*limit {
		request.wait = min(request.wait, shortPollTimeout)
	}
	reply, err := s.callWithRetry(ctx, pollScript, timeout,
		request.id, formatInt(request.cursor[0]), formatInt(request.cursor[1]), formatInt(request.capacity),
		request.event, formatCentiseconds(s.limitWait(request.wait)), strconv.FormatBool(request.isConsumer))
	if err != nil {
		return nil, err
	}
	r, err := parseReport(reply)
	if err != nil || r.isUnknown {
		return r, err
	}
	size, isPending := len(r.output[0])+len(r.output[1]), r.start[0] < r.end[0] || r.start[1] < r.end[1]
	if size > request.capacity || size == 0 && isPending && request.capacity > 0 || r.start[0] < request.cursor[0] || r.start[1] < request.cursor[1] {
		return nil, driver.NewDecodeError("invalid job report: requested %d bytes at offsets %d, received %d at %d", request.capacity, request.cursor, size, r.start)
	}
	return r, nil
}

// formatCentiseconds rounds up to the resolution of /proc/uptime.
func formatCentiseconds(d time.Duration) string {
	const unit = 10 * time.Millisecond
	return formatInt(int64(d/unit + min(d%unit, 1)))
}
