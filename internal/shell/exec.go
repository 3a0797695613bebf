package shell

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

const (
	// defaultMaxOutput applies to a command that sets no MaxOutput.
	defaultMaxOutput = 16 << 20
	execPollDelay    = 250 * time.Millisecond
	// finalReadTimeout bounds the read of a canceled command's latest output.
	finalReadTimeout = 100 * time.Millisecond
	// skipOffset is a cursor past any output, with which the guest discards a stream.
	skipOffset = 1 << 62
)

// Exec implements [driver.RPC]. The command is killed if ctx ends.
func (s *Shell) Exec(ctx context.Context, cmd driver.Command) (*driver.ExecResult, error) {
	return s.exec(ctx, s.addDefaultEnv(cmd))
}

func (s *Shell) exec(ctx context.Context, cmd driver.Command) (*driver.ExecResult, error) {
	c, err := s.startCommand(ctx, cmd, commandOptions{pollDelay: execPollDelay})
	if err != nil {
		return nil, err
	}
	collector := outputCollector{limit: cmp.Or(cmd.MaxOutput, defaultMaxOutput), result: driver.ExecResult{ExitCode: -1}}
	for {
		read, err := c.read(ctx)
		if err != nil {
			if ctx.Err() != nil {
				collector.addLatest(c)
			}
			if c.abort(ctx); !c.isStarted && ctx.Err() == nil {
				return nil, err
			}
			return &collector.result, err
		}
		collector.add(c, read)
		if read.IsDone() {
			c.finish()
			return collector.getResult(read.Status)
		}
	}
}

// An outputCollector accumulates a command's output up to a limit.
type outputCollector struct {
	limit    int
	result   driver.ExecResult
	hasDrops bool
}

// add appends read, and skips a stream once it exceeds what ExecResult.Truncate would keep.
func (o *outputCollector) add(c *command, read *driver.JobOutput) {
	o.hasDrops = o.hasDrops || read.DroppedByteCount > 0
	streams, end := [2]*[]byte{&o.result.Stdout, &o.result.Stderr}, convertCursor(read.Status.End)
	for i, data := range [2][]byte{read.Stdout, read.Stderr} {
		if len(data) > 0 {
			pending := int(min(end[i], int64(o.limit), defaultMaxOutput)) - len(*streams[i])
			*streams[i] = append(slices.Grow(*streams[i], max(0, pending)), data...)
		}
	}
	for i, stream := range streams {
		if len(*stream) > max(o.limit-o.limit/2, o.limit-len(*streams[1-i])) {
			c.cursor[i] = skipOffset
		}
	}
}

// addLatest adds the output that no poll has returned yet, if the guest responds quickly.
func (o *outputCollector) addLatest(c *command) {
	ctx, cancel := context.WithTimeout(c.scope.ctx, finalReadTimeout)
	defer cancel()
	r, err := c.shell.pollJob(ctx, pollRequest{id: c.id, cursor: c.cursor, capacity: c.capacity, event: "output"}, callTimeout)
	if err == nil && !r.hasGap(c.cursor) {
		if read, err := r.readFrom(c.cursor); err == nil {
			o.add(c, read)
		}
	}
}

func (o *outputCollector) getResult(status driver.JobStatus) (*driver.ExecResult, error) {
	o.result.ExitCode, o.result.TimedOut, o.result.Signal = status.ExitCode, status.TimedOut, status.Signal
	err := o.result.Truncate(o.limit)
	if o.hasDrops {
		err = newTruncatedError("the guest could not store all of the command's output: its temporary directory is probably full")
	}
	return &o.result, err
}
