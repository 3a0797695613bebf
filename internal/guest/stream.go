package guest

import (
	"bytes"
	"context"
	"iter"
	"time"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

// inputChunkSize keeps an input line within one packet: the agent loses the start
// of a line that arrives in several packets while the command writes output.
const inputChunkSize = 1024

// streamExitDelay is what remains, after the grace period, of the 10 s for which
// the agent waits if a background child keeps the output open.
const streamExitDelay = 6 * time.Second

// A Process is a command on the RFB agent.
type Process struct {
	driver.Process
	firstLine []byte
	started   chan struct{} // closed when firstLine is complete
	isStarted bool
}

// WaitForPID returns the command's process ID, or 0 if the agent reports none.
// It does not depend on calls to Next.
func (p *Process) WaitForPID() int {
	<-p.started
	var reply wire.Reply
	reply.Parse(p.firstLine) // Next reports an invalid line
	pid, _ := reply.PID.DecodeInt(0)
	return int(pid)
}

func (p *Process) saveFirstLine(received []byte) (request []byte) {
	const maxLength = 256
	if !p.isStarted {
		line, _, isComplete := bytes.Cut(received[:min(len(received), maxLength)], []byte("\n"))
		p.firstLine = append(p.firstLine, line...)
		if isComplete || len(received) == 0 || len(p.firstLine) >= maxLength {
			p.isStarted = true
			close(p.started)
		}
	}
	return nil
}

// Stream starts cmd on the RFB agent, ignoring its Stdin. Only an Interactive
// command supports SendInput. Output that is not UTF-8 arrives as U+FFFD.
func (c *Client) Stream(ctx context.Context, cmd driver.Command) (_ *Process, err error) {
	line := newRequest(nil, "stream").addArgs(cmd.Argv).addString("cwd", cmd.Dir).addFlag("pty", cmd.PTY).addEnv(cmd.Env).addTimeout(cmd).finish()
	if err := checkLength(line); err != nil {
		return nil, err
	}
	p := &Process{started: make(chan struct{})}
	spec := wire.StreamSpec{
		Observe: p.saveFirstLine, ExitDelay: streamExitDelay, StopBeforeClose: true,
		Start: line, Stop: newRequest(nil, "stop").finish(), ReadEvent: new(eventReader).readEvent, Input: encodeInputLines,
		Timeout: cmd.Timeout, ClientEnforcesTimeout: cmd.Timeout%time.Second != 0, HasBackpressure: true, ReuseBuffers: cmd.ReuseBuffers,
	}
	if !cmd.Interactive {
		spec.Input = func(string) ([][]byte, error) {
			return nil, driver.NewValidationError("the command reads the Stdin that it was started with")
		}
	}
	if p.Process, err = c.OpenStream(ctx, spec); err != nil {
		return nil, err
	}
	return p, nil
}

// An eventReader converts a stream's lines to events. One line can contain several.
type eventReader struct {
	started        bool
	stdout, stderr wire.Value
	exit           *driver.Event

	buffer []byte
}

func (r *eventReader) readEvent(in *wire.Reader, event *driver.Event) (err error) {
	for err == nil && event.Kind == "" {
		switch {
		case r.started:
			event.Kind, r.started = driver.Started, false
		case r.stdout != nil:
			err, r.stdout = r.decodeOutput(event, driver.Stdout, r.stdout), nil
		case r.stderr != nil:
			err, r.stderr = r.decodeOutput(event, driver.Stderr, r.stderr), nil
		case r.exit != nil:
			*event, r.exit = *r.exit, nil
		default:
			err = r.readLine(in)
		}
	}
	return err
}

func (r *eventReader) readLine(in *wire.Reader) error {
	raw, err := readNonBlankLine(in, wire.MaxLine)
	if err != nil {
		return err
	}
	if text, ok := wire.CutSoleString(raw, `{"out":`); ok { // nearly every line
		r.stdout = text
		return nil
	}
	var line wire.Reply
	if err := line.Parse(raw); err != nil {
		return err
	}
	if line.Error.IsString() && !line.TimedOut.IsTrue() && line.Error.DecodeText() != "stream input EOF" {
		return line.GetError()
	}
	r.started = string(line.Stream.Or(line.Event)) == `"started"` || line.Started.IsTrue()
	r.stdout, r.stderr = line.Stdout.Or(line.Out), line.Stderr.Or(line.Err)
	if line.ExitCode == nil {
		return nil
	}
	code, err := line.DecodeExitCode()
	r.exit = &driver.Event{Kind: driver.Exit, Code: code, TimedOut: line.TimedOut.IsTrue()}
	return err
}

// decodeOutput fills event, unless value is empty.
func (r *eventReader) decodeOutput(event *driver.Event, kind driver.EventKind, value wire.Value) (err error) {
	if r.buffer, err = value.AppendTo(r.buffer[:0]); err != nil || len(r.buffer) == 0 {
		return err
	}
	event.Kind, event.Data = kind, r.buffer
	return nil
}

func encodeInputLines(text string) (lines [][]byte, err error) {
	if !utf8.ValidString(text) {
		return nil, driver.NewValidationError("input must be valid UTF-8; pass other bytes as Stdin")
	}
	for chunk := range SplitText(text, inputChunkSize) {
		lines = append(lines, request(wire.AppendString([]byte(`{"in":`), chunk)).finish())
	}
	return lines, nil
}

// SplitText yields valid UTF-8 in chunks of at most size bytes that end on character boundaries.
func SplitText(text string, size int) iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := text; rest != ""; {
			end := min(len(rest), size)
			for end < len(rest) && !utf8.RuneStart(rest[end]) {
				end--
			}
			if !yield(rest[:end]) {
				return
			}
			rest = rest[end:]
		}
	}
}
