package sbx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/rfb/rfb"
)

func (a *app) startJob(ctx context.Context, sb *rfb.Sandbox, argv []string, opts rfb.JobOptions) error {
	job, err := sb.StartJob(ctx, argv, &opts)
	if err != nil {
		return fmt.Errorf("cannot start the command: %w", err)
	}
	id := escapeControls(job.ID())
	if err := a.printResult(commandDocument{ID: job.ID(), Status: "running"}, id+"\n"); err != nil {
		// Not wrapped: an EPIPE would suppress the message.
		return fmt.Errorf("command %s was started, but its id could not be printed: %v", id, err)
	}
	a.warnOfUnreadInput()
	a.printHumanNote("poll with: sbx result -p %s -s %s %s", a.provider.name, escapeControls(a.getValue(flagSandbox)), id)
	return nil
}

func (a *app) printJobResult(ctx context.Context) error {
	sb, _, err := a.openSandbox(ctx, "")
	if err != nil {
		return err
	}
	id := a.args[0]
	output := a.newCommandOutput(id)
	var status rfb.JobStatus
	job, err := sb.GetJob(ctx, id)
	switch {
	case errors.Is(err, rfb.ErrNotFound):
		err = fmt.Errorf("found no command: %w", err)
	case err != nil:
	case a.hasFlag(flagWait):
		status, err = followJob(ctx, job, output)
	default:
		status, err = copyJobOutput(ctx, job, output)
	}
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = errors.New("the command is left running")
	case hasType[*rfb.TransportError](err):
		err = fmt.Errorf("cannot read command %s, which may still be running; repeat sbx result: %w", id, err)
	}
	return output.reportStatus(status, err)
}

// followJob copies the job's output until it exits.
func followJob(ctx context.Context, job *rfb.Job, output *commandOutput) (rfb.JobStatus, error) {
	status, err := output.convertExitError(job.FollowOutput(ctx, &output.stdout, &output.stderr))
	if errors.Is(err, rfb.ErrTruncated) {
		output.lossErr = err
		return job.GetStatus(ctx)
	}
	return status, err
}

// copyJobOutput copies the output that the job has written so far.
func copyJobOutput(ctx context.Context, job *rfb.Job, output *commandOutput) (rfb.JobStatus, error) {
	status, err := job.GetStatus(ctx)
	var cursor rfb.JobCursor
	var droppedByteCount int64
	for err == nil && (cursor.Stdout < status.End.Stdout || cursor.Stderr < status.End.Stderr) {
		var chunk *rfb.JobOutput
		if chunk, err = job.ReadOutput(ctx, cursor, 0); err != nil {
			break
		}
		_, stdoutErr := output.stdout.Write(chunk.Stdout)
		_, stderrErr := output.stderr.Write(chunk.Stderr)
		cursor, droppedByteCount, err = chunk.Next, droppedByteCount+chunk.DroppedByteCount, errors.Join(stdoutErr, stderrErr)
	}
	if droppedByteCount > 0 {
		output.lossErr = fmt.Errorf("the sandbox dropped at least %d bytes of the job's output", droppedByteCount)
	}
	return status, err
}

func (a *app) listJobs(ctx context.Context) error {
	const maxInFlight = 16
	type entry struct {
		ID string `json:"commandId"`
		statusDocument
	}
	sb, _, err := a.openSandbox(ctx, "")
	if err != nil {
		return err
	}
	jobs, err := sb.ListJobs(ctx)
	if err != nil {
		return fmt.Errorf("cannot list the background commands: %w", err)
	}
	const row = "%-20s %-10s %s\n"
	var table strings.Builder
	fmt.Fprintf(&table, row, "COMMAND ID", "STATUS", "EXIT CODE")
	entries := []entry{}
	for batch := range slices.Chunk(jobs, maxInFlight) {
		statuses, failures := make([]rfb.JobStatus, len(batch)), make([]error, len(batch))
		var requests sync.WaitGroup
		for i, job := range batch {
			requests.Go(func() { statuses[i], failures[i] = job.GetStatus(ctx) })
		}
		requests.Wait()
		if err := cmp.Or(failures...); err != nil {
			return fmt.Errorf("cannot list the background commands: %w", err)
		}
		for i, job := range batch {
			doc, exitCode := newStatusDocument(statuses[i]), "-"
			if doc.ExitCode != nil {
				exitCode = cmp.Or(escapeControls(doc.Signal), strconv.Itoa(*doc.ExitCode))
			}
			entries = append(entries, entry{job.ID(), doc})
			fmt.Fprintf(&table, row, escapeControls(job.ID()), doc.Status, exitCode)
		}
	}
	return a.printResult(entries, table.String())
}

func (a *app) killJob(ctx context.Context) error {
	sb, _, err := a.openSandbox(ctx, "")
	if err != nil {
		return err
	}
	id := a.args[0]
	job, err := sb.GetJob(ctx, id)
	if err == nil {
		err = job.Kill(ctx)
	}
	if err != nil {
		return fmt.Errorf("cannot kill command %s: %w", id, err)
	}
	return a.printResult(struct {
		Killed bool   `json:"killed"`
		ID     string `json:"commandId"`
	}{true, id}, "killed: "+escapeControls(id)+"\n")
}
