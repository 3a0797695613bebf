package zbrt

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

const (
	// maxRuntime is when the guest kills a command, whatever its timeout.
	maxRuntime = 1800 * time.Second
	// exitDelay is added to the grace period, all of which the guest spends
	// waiting if a background child keeps the output open.
	exitDelay = time.Second
)

// Exec runs cmd. The guest enforces the timeout, unless cmd.ImplicitTimeout is
// set. If ctx ends, the output so far comes with the error.
func (c *Client) Exec(ctx context.Context, cmd driver.Command) (*driver.ExecResult, error) {
	call := wire.Call{Timeout: min(cmd.Timeout, maxRuntime)}
	if cmd.ImplicitTimeout {
		cmd.Timeout = 0
	} else {
		call.Timeout += driver.GracePeriod + exitDelay
	}
	execute, err := newExecute(cmd)
	if err != nil {
		return nil, err
	}
	output := capture{limit: cmd.MaxOutput}
	var exit driver.Event
	err = c.Do(ctx, call, func(conn *wire.Conn) (err error) {
		exit, err = runExecute(conn, execute, &output)
		return err
	})
	switch {
	case cmd.ImplicitTimeout && driver.IsRequestTimeout(ctx, err): // closing the connection killed the command
		exit, err = driver.Event{Code: -1, TimedOut: true}, nil
	case err != nil && ctx.Err() != nil && !driver.ClassifyError(err).NotRun:
		exit = driver.Event{Code: -1}
	case err != nil:
		return nil, err
	}
	result := &driver.ExecResult{ExitCode: exit.Code, Stdout: output.stdout.join(), Stderr: output.stderr.join(), TimedOut: exit.TimedOut}
	if sizes := output.verifiedSizes; sizes != nil && c.MayDropOutput(ctx) {
		result.Stdout, result.Stderr, err = result.Stdout[:sizes[0]], result.Stderr[:sizes[1]], cmp.Or(err, errOutputDropped)
	}
	if err = cmp.Or(err, result.Truncate(cmd.MaxOutput)); err == nil && output.overflowed {
		err = driver.NewMaxOutputError(cmd.MaxOutput)
	}
	return result, err
}

// runExecute sends execute, collects its output and returns its Exit event.
func runExecute(conn *wire.Conn, execute Execute, output *capture) (event driver.Event, err error) {
	replies := replyReader{id: newID()}
	err = conn.Send(AppendFrame(conn.Out, KindExecute, replies.id, execute.Append))
	for err == nil {
		if err = replies.readEvent(&conn.In, &event); err != nil || event.Kind == driver.Exit {
			break
		}
		output.add(&event)
		switch {
		case replies.frameCount == healthRequestFrameCount:
			conn.Send(newHealthRequest(replies.id)) // a failure also ends the next read
		case replies.frameCount == OutputQueueLength && output.verifiedSizes == nil:
			output.verifiedSizes = &[2]int{output.stdout.size, output.stderr.size}
		}
	}
	// After a timeout an older guest runs nothing more on the connection.
	if err != nil || event.TimedOut || replies.frameCount >= healthRequestFrameCount && !readLateHealthAck(conn, replies.id) {
		conn.Retire()
	}
	return event, err
}

// readLateHealthAck reports whether the HealthAck followed the exit at once, which saves a new connection.
func readLateHealthAck(conn *wire.Conn, executeID ID) bool {
	conn.SetReadTimeout(5 * time.Millisecond)
	frame, err := readRaw(&conn.In)
	return err == nil && frame.getKind() == KindHealthAck && *frame.getID() == GetHealthID(executeID)
}

func newExecute(cmd driver.Command) (execute Execute, err error) {
	switch {
	case len(cmd.Env) > 0:
		return execute, driver.NewUnsupportedError("ZBRT has no field for Env, and the image lacks the POSIX utilities that would set it")
	case cmd.PTY:
		return execute, driver.NewUnsupportedError("ZBRT has no PTY")
	case len(cmd.Argv) > maxList:
		return execute, driver.NewValidationError("ZBRT supports at most %d arguments, got %d", maxList, len(cmd.Argv))
	}
	millis := (cmd.Timeout + time.Millisecond - 1) / time.Millisecond
	execute = Execute{Argv: cmd.Argv, Dir: cmd.Dir, TimeoutMillis: uint32(min(millis, math.MaxUint32))}
	stdinCapacity := maxPayload - execute.estimateSize()
	if cmd.Stdin != nil && stdinCapacity >= 0 {
		stdin, err := BufferStdin(cmd.Stdin)
		if err != nil {
			return execute, err
		}
		execute.Stdin = stdin.Bytes()
	}
	if len(execute.Stdin) > stdinCapacity {
		return execute, driver.NewValidationError("the arguments and Stdin exceed ZBRT's limit of 16 MiB per frame; upload the data as a file")
	}
	return execute, nil
}

// BufferStdin reads stdin to its end, or until it exceeds what a frame can carry.
func BufferStdin(stdin io.Reader) (*bytes.Buffer, error) {
	data, err := io.ReadAll(io.LimitReader(stdin, maxPayload+1))
	if err != nil {
		return nil, driver.MarkNotRun(fmt.Errorf("reading Stdin: %w", err))
	}
	return bytes.NewBuffer(data), nil
}

// A replyReader reads the replies to an Execute: any Output, then one Exit or Error.
type replyReader struct {
	id         ID
	frameCount int // of Output frames since the last HealthAck
}

func (r *replyReader) readEvent(in *wire.Reader, event *driver.Event) error {
	for {
		frame, err := readRaw(in)
		if err != nil {
			return err
		}
		switch kind := frame.getKind(); {
		case *frame.getID() != r.id && *frame.getID() != GetHealthID(r.id):
			return newIDMismatchError(frame, r.id)
		case kind == KindHealthAck:
			r.frameCount = 0
		case *frame.getID() != r.id, kind == KindCancelAck && len(frame.getPayload()) == 0:
		case kind == KindOutput:
			r.frameCount++
			return decodeOutputEvent(frame, event)
		default:
			*event, err = decodeExitEvent(frame)
			return err
		}
	}
}

func decodeOutputEvent(frame rawFrame, event *driver.Event) error {
	var output Output
	err := output.Decode(frame.getPayload())
	event.Kind, event.Data = driver.Stdout, output.Data
	if output.Stderr {
		event.Kind = driver.Stderr
	}
	return err
}

func decodeExitEvent(frame rawFrame) (driver.Event, error) {
	if frame.getKind() == KindExit {
		var exit Exit
		err := exit.Decode(frame.getPayload())
		if exit.Signal != 0 {
			exit.Code = -1
		}
		return driver.Event{Kind: driver.Exit, Code: int(exit.Code)}, err
	}
	err := newUnexpectedFrameError(frame)
	switch err.Error() {
	case "command timed out":
		return driver.Event{Kind: driver.Exit, Code: -1, TimedOut: true}, nil
	case "request cancelled":
		return driver.Event{Kind: driver.Exit, Code: -1}, nil
	}
	return driver.Event{}, err
}

// A capture keeps up to limit bytes of each stream.
type capture struct {
	stdout, stderr chunkBuffer
	limit          int
	overflowed     bool
	verifiedSizes  *[2]int // of stdout and stderr, when the guest may first have dropped output
}

func (c *capture) add(event *driver.Event) {
	stream := &c.stdout
	if event.Kind == driver.Stderr {
		stream = &c.stderr
	}
	kept := min(len(event.Data), c.limit-stream.size)
	c.overflowed = c.overflowed || kept < len(event.Data)
	stream.add(event.Data[:kept])
}
