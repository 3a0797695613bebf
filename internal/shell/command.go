package shell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

const (
	// killGracePeriod is how long past its timeout a command may run before the
	// client kills it. The guest's monitor is a process, which the command can kill.
	killGracePeriod = 2 * time.Second
	// startPollTimeout is how long one poll waits for a job to appear.
	startPollTimeout = time.Second
	// stopRetryTimeout bounds the retries of a kill, which the lease backs up.
	stopRetryTimeout = time.Second
	// removalWait is how long a result waits for the removal of its job: long
	// enough for a nearby guest, whose sandbox may be deleted next.
	removalWait = 10 * time.Millisecond
	// removalTimeout bounds that removal, which a later sweep backs up.
	removalTimeout = 3 * time.Second
)

var errJobRemoved = driver.NewRemoteError(nil, "the command's files were removed from the guest's temporary directory ($TMPDIR, else /tmp)")

type commandOptions struct {
	isBackground bool
	pollDelay    time.Duration // lets a short command finish within its start call
}

// A command is the client's side of a job that it started. The start call stays
// open to reap the supervisor, and reports at the exit. Polls run beside it, so
// losing either call loses nothing. Only one goroutine may call read.
type command struct {
	commandOptions
	shell    *Shell
	id       string
	scope    *cleanupScope
	capacity int // of one report
	cursor   offsets

	timeout     time.Duration
	startTime   time.Time // when the start call was sent, then when the job was first seen
	killTime    time.Time // when the client enforced the timeout
	isStarted   bool
	startErr    error
	finishStart func() // signals the cleanup that the start call can create nothing more
	pollTimer   <-chan time.Time
	startResult chan reportResult // nil once received
	pollResult  chan reportResult // nil if no poll is in flight
	isRejected  atomic.Bool       // the start call had no effect
	isFinished  atomic.Bool       // the client has the exit status and all output
	removeOnce  func() error
}

type reportResult struct {
	report       *report
	err          error
	isAfterStart bool // the start call had returned before this poll was sent
}

// startCommand sends the start call. The caller must follow it with read, and then finish or abort.
func (s *Shell) startCommand(ctx context.Context, cmd driver.Command, opts commandOptions) (*command, error) {
	if cmd.PTY {
		return nil, driver.NewUnsupportedError("this guest cannot give a command a terminal")
	}
	c := &command{commandOptions: opts, shell: s, id: newID(), timeout: cmd.Timeout}
	if !opts.isBackground {
		c.capacity = s.getOutputCapacity()
	}
	c.scope = s.newCleanupScope(ctx, c.remove)
	c.scope.keepAlive(c.id)
	req, err := c.buildStartRequest(ctx, cmd)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		c.scope.finish(true)
		return nil, driver.MarkNotRun(err)
	}
	startResult := make(chan reportResult, 1)
	c.startResult, c.startTime, c.pollTimer = startResult, time.Now(), time.After(opts.pollDelay)
	c.scope.calls.Add(1)
	c.finishStart = sync.OnceFunc(c.scope.calls.Done)
	c.removeOnce = sync.OnceValue(c.scope.cleanUpUntilIdle)
	go func() {
		defer c.finishStart()
		var result reportResult
		var reply *reply
		if reply, result.err = s.send(c.scope.ctx, req); result.err == nil {
			result.report, result.err = parseReport(reply)
		}
		startResult <- result
	}()
	return c, nil
}

// read returns the command's next output or change of state. The first call returns once it has started.
func (c *command) read(ctx context.Context) (*driver.JobOutput, error) {
	for {
		if c.pollResult == nil && c.pollTimer == nil {
			c.startPoll()
		}
		var r *report
		var err error
		select {
		case <-c.pollTimer:
			c.pollTimer = nil
		case result := <-c.startResult:
			c.startResult, c.pollTimer = nil, nil
			r, err = c.checkStartResult(result)
		case result := <-c.pollResult:
			c.pollResult = nil
			r, err = c.checkPollResult(result)
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return nil, driver.NewTransportError(ctx.Err())
		} else if err != nil {
			return nil, err
		} else if r != nil {
			return c.advance(r)
		}
	}
}

func (c *command) startPoll() {
	timeout := callTimeout
	if c.timeout > 0 {
		timeout = min(timeout, max(0, c.timeout-time.Since(c.startTime))+killGracePeriod)
	}
	request := pollRequest{id: c.id, cursor: c.cursor, capacity: c.capacity, event: "output", wait: min(timeout, longPollTimeout), isConsumer: true}
	if !c.isStarted {
		request.event, request.wait = "start", startPollTimeout
	}
	pollResult, isAfterStart := make(chan reportResult, 1), c.startResult == nil
	c.pollResult = pollResult
	go func() {
		ctx, cancel := context.WithTimeout(c.scope.ctx, timeout+driver.GracePeriod) // bounds the retries too
		defer cancel()
		r, err := c.shell.pollJob(ctx, request, min(callTimeout, timeout+driver.GracePeriod))
		pollResult <- reportResult{r, err, isAfterStart}
	}()
}

// checkStartResult returns the start call's report, or neither value if polls must continue.
func (c *command) checkStartResult(result reportResult) (*report, error) {
	c.startErr = result.err
	switch {
	case result.err != nil && driver.ClassifyError(result.err).NotRun && !c.isStarted:
		c.isRejected.Store(true)
		return nil, result.err
	case result.err != nil || result.report.hasGap(c.cursor):
		return nil, nil
	case result.report.isUnknown:
		return nil, errJobRemoved
	}
	return result.report, nil
}

// checkPollResult returns a poll's report, or neither value if the job may yet start.
func (c *command) checkPollResult(result reportResult) (*report, error) {
	switch {
	case result.err != nil && c.isStarted:
		return nil, driver.MarkMayHaveRun(fmt.Errorf("lost contact with job %s, which had started and is killed within a minute: %w", c.id, result.err))
	case errors.Is(result.err, errors.ErrUnsupported): // the start call needs everything that a poll does
		return nil, result.err
	case result.err != nil && c.startResult != nil && driver.ClassifyError(result.err).Class == driver.ClassRemote:
		c.pollTimer = time.After(startPollTimeout) // the start call may yet succeed, or explain the failure
	case result.err != nil:
		return nil, driver.MarkMayHaveRun(fmt.Errorf("job %s may have started: %w", c.id, cmp.Or(c.startErr, result.err)))
	case !result.report.isUnknown:
		return result.report, nil
	case c.isStarted:
		return nil, errJobRemoved
	case result.isAfterStart:
		return nil, cmp.Or(c.startErr, errJobRemoved)
	}
	if limit := min(callTimeout, cmp.Or(c.timeout, callTimeout)) + driver.GracePeriod; time.Since(c.startTime) > limit {
		return nil, driver.NewTransportError(fmt.Errorf("the command did not start within %v: %w", limit, context.DeadlineExceeded))
	}
	return nil, nil
}

// advance moves the cursor past r, and enforces the timeout.
func (c *command) advance(r *report) (*driver.JobOutput, error) {
	if !c.isStarted {
		c.isStarted, c.startTime = true, time.Now() // counted from here, the timeout cannot be early
		c.finishStart()
	}
	read, err := r.readFrom(c.cursor)
	if err != nil {
		return nil, err
	}
	c.cursor = convertCursor(read.Next)
	c.isFinished.Store(read.IsDone())
	switch {
	case !r.status.Running || c.timeout == 0 || time.Since(c.startTime)-killGracePeriod < c.timeout:
	case c.killTime.IsZero():
		c.killTime = time.Now()
		err = c.stop(c.scope.ctx, stopTimeout)
	case time.Since(c.killTime) > driver.GracePeriod:
		err = driver.NewTransportError(fmt.Errorf("the command timed out, and killing it did not end it: %w", context.DeadlineExceeded))
	}
	return read, err
}

// stop kills the command. A command whose sandbox no longer exists has been killed.
func (c *command) stop(ctx context.Context, mode stopMode) (err error) {
	retryCtx, cancel := context.WithTimeout(ctx, stopRetryTimeout)
	defer cancel()
	c.shell.retry(retryCtx, func() error {
		_, err = c.shell.call(ctx, stopScript, cleanupTimeout, c.id, string(mode))
		return err
	})
	if errors.Is(err, driver.ErrNotFound) {
		return nil
	}
	return driver.MarkMayHaveRun(err)
}

// remove is the cleanup of the command's scope.
func (c *command) remove(ctx context.Context) error {
	switch {
	case c.isRejected.Load() && !c.scope.used: // nor was any input staged
		return nil
	case !c.isFinished.Load():
		return c.stop(ctx, stopRemove)
	}
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	c.shell.call(ctx, releaseScript, removalTimeout, c.id)
	return nil
}

// finish removes the files of a finished command, without delaying its result.
func (c *command) finish() {
	done := make(chan struct{})
	if c.shell.config.Background.Go(func() { defer close(done); c.removeOnce() }) {
		driver.WaitForClose(done, removalWait)
	} else {
		c.removeOnce()
	}
}

// abort kills the command and removes its files. If that fails after ctx has
// ended, the caller's error cannot say so, and the client's Close reports it.
func (c *command) abort(ctx context.Context) {
	background := c.shell.config.Background
	isReported := ctx.Err() != nil && (c.isStarted || c.isBackground) // otherwise it has a lease, if it exists
	background.RunCleanup(func() {
		if err := c.removeOnce(); err != nil && isReported {
			background.RecordError(driver.NewLeakError(err, "job "+c.id+" may still be running"))
		}
	})
}
