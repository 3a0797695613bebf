package agenttools

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rfb/rfb"
)

const (
	minJobPollInterval = 2 * time.Millisecond
	maxJobPollInterval = 500 * time.Millisecond
	maxListedJobs      = 20
)

type startJobInput struct {
	Script  string `json:"script" help:"The shell code to run. Do not end it with &."`
	Session string `json:"session,omitzero" help:"The session whose directory, variables and functions the job starts with. Default: main."`
}

func (s *toolSet) newStartJobTool() Tool {
	const description = "Start a script in the background, such as a server or a long build, and return its job_id at once. " +
		"It has no timeout, and does not change the session. Get its output with read_job."
	return NewTool("start_job", description, func(ctx context.Context, in startJobInput) (Result, error) {
		argv, env, err := s.buildSessionCommand(ctx, in.Session, in.Script)
		if err != nil {
			return Result{}, err
		}
		job, err := s.sandbox.StartJob(ctx, argv, &rfb.JobOptions{Dir: s.Dir, Env: env})
		if err != nil {
			return Result{}, err
		}
		return Result{Text: "Started job_id " + job.ID()}, nil
	})
}

type readJobInput struct {
	JobID       string  `json:"job_id" help:"The ID from start_job."`
	WaitSeconds float64 `json:"wait_seconds,omitzero" help:"First wait at most this long for the job to exit. Default: 0."`
	FromStart   bool    `json:"from_start,omitzero" help:"Also return the output that earlier calls returned."`
}

func (s *toolSet) newReadJobTool() Tool {
	description := fmt.Sprintf("Return the output that a job has written since the last read_job, then its exit code or that it is still running. "+
		"Output over %d bytes loses its middle.", s.MaxOutput)
	return NewTool("read_job", description, func(ctx context.Context, in readJobInput) (Result, error) {
		timeout, err := convertSeconds("wait_seconds", in.WaitSeconds)
		if err != nil {
			return Result{}, err
		}
		job, err := s.getJob(ctx, in.JobID)
		if err != nil {
			return Result{}, err
		}
		if err := waitForExit(ctx, job, timeout); err != nil {
			return Result{}, err
		}
		text, status, err := s.readNewOutput(ctx, job, in.FromStart)
		return Result{Text: text, IsError: !status.Running && status.ExitCode != 0}, err
	})
}

type killJobInput struct {
	JobID string `json:"job_id" help:"The ID from start_job."`
}

func (s *toolSet) newKillJobTool() Tool {
	const description = "Stop a job and its children, with SIGTERM and one second later SIGKILL. Returns its unread output."
	return NewTool("kill_job", description, func(ctx context.Context, in killJobInput) (Result, error) {
		job, err := s.getJob(ctx, in.JobID)
		if err == nil {
			err = job.Kill(ctx)
		}
		if err != nil {
			return Result{}, err
		}
		text, _, err := s.readNewOutput(ctx, job, false)
		return Result{Text: text}, err
	})
}

// getJob distinguishes a missing job from a missing sandbox, which both match ErrNotFound.
func (s *toolSet) getJob(ctx context.Context, id string) (*rfb.Job, error) {
	job, err := s.sandbox.GetJob(ctx, id)
	if !errors.Is(err, rfb.ErrNotFound) {
		return job, err
	}
	jobs, err := s.sandbox.ListJobs(ctx)
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, job := range jobs[max(0, len(jobs)-maxListedJobs):] {
		ids = append(ids, job.ID())
	}
	return nil, newInputError("the sandbox has no job %.80q; its newest jobs are %q", id, ids)
}

// waitForExit also succeeds when timeout has passed.
func waitForExit(ctx context.Context, job *rfb.Job, timeout time.Duration) error {
	deadline := time.Now().Add(timeout)
	for interval := minJobPollInterval; time.Now().Before(deadline); interval = min(interval*3/2, maxJobPollInterval) {
		if status, err := job.GetStatus(ctx); err != nil || !status.Running {
			return err
		}
		select {
		case <-time.After(min(interval, time.Until(deadline))):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// readNewOutput advances the job's cursor. It does not transfer the output that it omits.
func (s *toolSet) readNewOutput(ctx context.Context, job *rfb.Job, fromStart bool) (text string, status rfb.JobStatus, err error) {
	unlock, err := s.acquireLock(ctx, "job "+job.ID())
	if err != nil {
		return "", status, err
	}
	defer unlock()
	if status, err = job.GetStatus(ctx); err != nil {
		return "", status, err
	}
	var cursor rfb.JobCursor
	if stored, found := s.jobCursors.Load(job.ID()); found && !fromStart {
		cursor = stored.(rfb.JobCursor)
	}
	limit := int64(s.MaxOutput)
	if status.End.Stdout > cursor.Stdout && status.End.Stderr > cursor.Stderr {
		limit /= 2
	}
	var texts [2]string
	for i, offset := range []*int64{&cursor.Stdout, &cursor.Stderr} {
		stream := jobStream{job, status, i == 1}
		if texts[i], *offset, err = stream.readEnds(ctx, *offset, limit); err != nil {
			return "", status, err
		}
	}
	s.jobCursors.Store(job.ID(), cursor)
	state := "still running"
	if !status.Running {
		state = describeExit(status.ExitCode, status.Signal)
	}
	return appendNote(joinStreams(texts[0], texts[1]), "%s", state), status, nil
}

// A jobStream is a job's stdout or stderr, up to its end in status.
type jobStream struct {
	job      *rfb.Job
	status   rfb.JobStatus
	isStderr bool
}

func (j jobStream) selectOffset(cursor *rfb.JobCursor) *int64 {
	if j.isStderr {
		return &cursor.Stderr
	}
	return &cursor.Stdout
}

// readEnds returns at most limit bytes from start on, and the offset of the next read.
func (j jobStream) readEnds(ctx context.Context, start, limit int64) (text string, next int64, err error) {
	end := max(start, *j.selectOffset(&j.status.End))
	headEnd, tailStart := start, start
	if end-start > limit {
		headEnd, tailStart = start+limit/2, end-limit/2
	}
	head, err := j.readRange(ctx, start, headEnd)
	if err != nil {
		return "", 0, err
	}
	tail, err := j.readRange(ctx, tailStart, end)
	if j.status.Running { // the rest of the character is still to come
		complete := trimPartialRune(tail)
		tail, end = complete, end-int64(len(tail)-len(complete))
	}
	return joinEnds(head, tail, end-start-int64(len(head)+len(tail))), end, err
}

// readRange returns the bytes from start to end or, if the log has dropped some, the rest of them.
func (j jobStream) readRange(ctx context.Context, start, end int64) (string, error) {
	var data []byte
	cursor := j.status.End
	offset := j.selectOffset(&cursor)
	for *offset = start; *offset < end; {
		previous := *offset
		output, err := j.job.ReadOutput(ctx, cursor, int(end-previous))
		if err != nil {
			return "", err
		}
		if output.Next == cursor {
			return "", fmt.Errorf("agenttools: the output of job %s ends at byte %d, expected %d", j.job.ID(), previous, end)
		}
		chunk := output.Stdout
		if cursor = output.Next; j.isStderr {
			chunk = output.Stderr
		}
		chunkStart := *offset - int64(len(chunk))
		if chunkStart > previous {
			data = nil
		}
		data = append(data, chunk[:max(0, min(*offset, end)-chunkStart)]...)
	}
	return string(data), nil
}
