package rfb

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// followChunkSize is the most output that FollowOutput requests at a time.
const followChunkSize = 2 << 20

// A Job is a program that runs in the background. It outlives the client, and any
// client can attach to it by ID. Its output and exit status are stored in the
// sandbox, where the oldest output of a very long log is dropped.
type Job struct {
	sandbox *Sandbox
	id      string
}

// JobOptions configures [Sandbox.StartJob].
type JobOptions struct {
	Dir     string            // default: the workspace
	Env     map[string]string // added to the guest's environment
	Timeout time.Duration     // default: none
}

// A JobCursor is a position in a job's output, as byte offsets. The zero value is the start.
type JobCursor struct{ Stdout, Stderr int64 }

// JobOutput is a range of a job's output.
type JobOutput struct {
	Stdout, Stderr   []byte
	Next             JobCursor // where the next read continues
	DroppedByteCount int64     // output after the cursor that the sandbox no longer has
	Done             bool      // the job has exited, and no output follows Next
	ExitCode         int       // -1 unless Done, and after a signal or a timeout
}

// JobStatus contains a job's state and exit status.
type JobStatus struct {
	Running  bool
	ExitCode int // -1 while it runs, and after a signal or a timeout
	TimedOut bool
	Signal   Signal    // the signal that killed it, if any
	End      JobCursor // the end of its output so far
}

// StartJob starts a program, without a shell and with empty input, and returns
// once it is running. ctx bounds only the start.
func (s *Sandbox) StartJob(ctx context.Context, argv []string, opts *JobOptions) (*Job, error) {
	o := derefOrZero(opts)
	cmd := driver.Command{Argv: argv, Dir: o.Dir, Env: o.Env, Timeout: o.Timeout}
	return s.call(ctx, "start job", mayWrite, checkCommand(cmd), func(guest driver.Guest) (*Job, error) {
		id, err := guest.StartJob(ctx, cmd)
		if err != nil {
			return nil, err
		}
		return &Job{s, id}, nil
	})
}

// GetJob returns a running or finished job, or an error that matches [ErrNotFound].
func (s *Sandbox) GetJob(ctx context.Context, id string) (*Job, error) {
	job := &Job{s, id}
	if _, err := job.GetStatus(ctx); err != nil {
		return nil, err
	}
	return job, nil
}

// ListJobs returns the sandbox's running and finished jobs, oldest first.
func (s *Sandbox) ListJobs(ctx context.Context) ([]*Job, error) {
	return s.call(ctx, "list jobs", readOnly, nil, func(guest driver.Guest) ([]*Job, error) {
		ids, err := guest.ListJobs(ctx)
		return convertSlice(ids, func(id string) *Job { return &Job{s, id} }), err
	})
}

// ID returns the job's ID, for [Sandbox.GetJob].
func (j *Job) ID() string { return j.id }

func (j *Job) formatOp(verb string) string { return verb + " job " + quotePath(j.id) }

// GetStatus returns the job's current status.
func (j *Job) GetStatus(ctx context.Context) (JobStatus, error) {
	return j.sandbox.call(ctx, j.formatOp("get"), readOnly, nil, func(guest driver.Guest) (JobStatus, error) {
		output, err := guest.ReadJob(ctx, j.id, driver.JobReadOptions{})
		if err != nil {
			return JobStatus{ExitCode: -1}, err
		}
		status := output.Status
		return JobStatus{status.Running, status.ExitCode, status.TimedOut, Signal(status.Signal), JobCursor(status.End)}, nil
	})
}

// ReadOutput returns up to maxBytes of the output that follows cursor, without
// waiting for more. It may return less than is available. A maxBytes of zero means 2 MiB.
func (j *Job) ReadOutput(ctx context.Context, cursor JobCursor, maxBytes int) (*JobOutput, error) {
	invalid := cmp.Or(checkNotNegative("maxBytes", maxBytes), checkNotNegative("cursor.Stdout", cursor.Stdout), checkNotNegative("cursor.Stderr", cursor.Stderr))
	opts := driver.JobReadOptions{Cursor: driver.JobCursor(cursor), MaxBytes: cmp.Or(maxBytes, followChunkSize)}
	return j.sandbox.call(ctx, j.formatOp("read"), readOnly, invalid, func(guest driver.Guest) (*JobOutput, error) {
		read, err := guest.ReadJob(ctx, j.id, opts)
		if err != nil {
			return nil, err
		}
		output := &JobOutput{read.Stdout, read.Stderr, JobCursor(read.Next), read.DroppedByteCount, read.IsDone(), -1}
		if output.Done {
			output.ExitCode = read.Status.ExitCode
		}
		return output, nil
	})
}

// FollowOutput copies the job's output, from its start until it exits. A nil
// writer discards. A non-zero exit is an [*ExitError]. If output was dropped, the error
// also matches [ErrTruncated]. When ctx ends, the job keeps running.
func (j *Job) FollowOutput(ctx context.Context, stdout, stderr io.Writer) error {
	op, sandbox := j.formatOp("follow"), j.sandbox
	last, err := sandbox.call(ctx, op, mayWrite|mayBlock, nil, func(guest driver.Guest) (*driver.JobOutput, error) {
		return j.copyOutput(ctx, guest, stdout, stderr)
	})
	if err != nil {
		return err
	}
	if last.DroppedByteCount > 0 {
		dropped := driver.NewRemoteError(ErrTruncated, "the sandbox dropped at least %d bytes of the job's output", last.DroppedByteCount)
		err = sandbox.client.wrapPublicError(op, sandbox.String(), dropped)
	}
	if last.Status.ExitCode == 0 {
		return err
	}
	exit := j.newExitError(op, last.Status)
	if err != nil {
		return errors.Join(exit, err)
	}
	return exit
}

func (j *Job) newExitError(op string, status driver.JobStatus) *ExitError {
	return &ExitError{Signal: Signal(status.Signal), op: op, sandbox: j.sandbox.String(), code: status.ExitCode, timedOut: status.TimedOut}
}

// copyOutput returns the job's last read, with the total of dropped bytes.
func (j *Job) copyOutput(ctx context.Context, guest driver.Guest, stdout, stderr io.Writer) (*driver.JobOutput, error) {
	opts := driver.JobReadOptions{MaxBytes: followChunkSize, Wait: true}
	var droppedByteCount int64
	for markError := driver.MarkNotRun; ; markError = driver.MarkMayHaveRun {
		read, err := guest.ReadJob(ctx, j.id, opts)
		if err != nil {
			return nil, markError(err)
		}
		if err := cmp.Or(writeOutput(stdout, read.Stdout), writeOutput(stderr, read.Stderr)); err != nil {
			return nil, err
		}
		droppedByteCount += read.DroppedByteCount
		if read.IsDone() {
			read.DroppedByteCount = droppedByteCount
			return read, nil
		}
		opts.Cursor = read.Next
	}
}

// Kill sends SIGTERM to the job and its descendants, and SIGKILL one second later.
// It returns once they have exited, and succeeds if the job already has. The output remains.
func (j *Job) Kill(ctx context.Context) error {
	return j.sandbox.callWithoutResult(ctx, j.formatOp("kill"), mayWrite, nil, func(guest driver.Guest) error {
		return guest.KillJob(ctx, j.id)
	})
}
