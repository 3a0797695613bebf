package sbx

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/sbx/terminal"
)

// maxBufferedBytes bounds each of stdout and stderr under --json.
const maxBufferedBytes = 32 << 20

// exitProgramNotFound is a shell's exit code for a missing program.
const exitProgramNotFound = 127

// A commandDocument is what run and result print under --json.
type commandDocument struct {
	ID     string      `json:"commandId"`
	Stdout largeString `json:"stdout"`
	Stderr largeString `json:"stderr"`
	statusDocument
	Truncated bool `json:"truncated,omitzero"`
	*changesDocument
}

type statusDocument struct {
	ExitCode *int   `json:"exitCode"`
	Status   string `json:"status,omitzero"` // empty if the command's state is unknown
	Signal   string `json:"signal,omitzero"`
}

func newStatusDocument(status rfb.JobStatus) statusDocument {
	switch {
	case status.TimedOut:
		return statusDocument{Status: "timeout"}
	case status.Running:
		return statusDocument{Status: "running"}
	case status.ExitCode == 0:
		return statusDocument{Status: "finished", ExitCode: new(0)}
	case status.Signal != "":
		return statusDocument{Status: "failed", ExitCode: &status.ExitCode, Signal: "SIG" + string(status.Signal)}
	}
	return statusDocument{Status: "failed", ExitCode: &status.ExitCode}
}

// A commandError is a failure that comes with a command's output so far.
type commandError struct {
	error
	document *commandDocument
}

func (e *commandError) Unwrap() error { return e.error }

// A commandOutput streams a command's output, or buffers it for --json.
type commandOutput struct {
	app            *app
	id             string
	stdout, stderr outputStream
	lossErr        error // describes output that the sandbox did not keep

	onExit func(*commandDocument) error // if set, called once the command has an exit code
}

type outputStream struct {
	hasData atomic.Bool

	mu       sync.Mutex // a canceled call can return before its last Write
	live     io.Writer  // nil under --json
	midLine  bool
	buffer   []byte
	overflow bool
	writeErr error
}

func (s *outputStream) Write(data []byte) (int, error) {
	s.hasData.Store(true)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.live == nil {
		s.appendToBuffer(data)
	} else if len(data) > 0 {
		s.midLine = data[len(data)-1] != '\n'
		if n, err := s.live.Write(data); err != nil {
			s.writeErr = outputError{err}
			return n, s.writeErr
		}
	}
	return len(data), nil
}

func (s *outputStream) appendToBuffer(data []byte) {
	const smallBufferBytes = 1 << 20
	if len(s.buffer)+len(data) > smallBufferBytes && cap(s.buffer) < maxBufferedBytes {
		// Regrowing would keep two copies resident, whereas unused capacity is never paged in.
		s.buffer = append(make([]byte, 0, maxBufferedBytes), s.buffer...)
		debug.SetGCPercent(largeHeapGCPercent)
	}
	count := min(len(data), maxBufferedBytes-len(s.buffer))
	s.buffer = append(s.buffer, data[:count]...)
	s.overflow = s.overflow || count < len(data)
}

func (a *app) newCommandOutput(id string) *commandOutput {
	o := &commandOutput{app: a, id: id}
	if !a.json {
		o.stdout.live, o.stderr.live = a.stdout, a.stderr
	}
	return o
}

// getWriters returns one writer twice if sbx's stdout and stderr are the same
// file, as on a terminal or after 2>&1, so that the output keeps its order.
func (o *commandOutput) getWriters() (stdout, stderr io.Writer) {
	if info, err := os.Stderr.Stat(); err == nil && isStdout(info) && !o.app.json {
		return &o.stderr, &o.stderr
	}
	return &o.stdout, &o.stderr
}

// convertExitError returns the status that err, the result of waiting for a
// command, reports. If err reports none, it is returned.
func (o *commandOutput) convertExitError(err error) (rfb.JobStatus, error) {
	exit, ok := errors.AsType[*rfb.ExitError](err)
	if !ok {
		return rfb.JobStatus{}, err
	}
	if sdkErr, ok := errors.AsType[rfb.RfbError](err); ok && errors.Is(err, rfb.ErrTruncated) {
		o.lossErr = sdkErr
	}
	return rfb.JobStatus{ExitCode: exit.ExitCode(), TimedOut: exit.TimedOut(), Signal: exit.Signal}, nil
}

// reportStatus prints how the command ended, or returns err if its status is unknown.
func (o *commandOutput) reportStatus(status rfb.JobStatus, err error) error {
	o.stdout.mu.Lock()
	defer o.stdout.mu.Unlock()
	o.stderr.mu.Lock()
	defer o.stderr.mu.Unlock()
	a, exitCode := o.app, "null"
	if o.stderr.midLine || o.stdout.midLine && terminal.IsTerminal(os.Stdout) {
		a.printNote("")
	}
	if o.lossErr != nil {
		a.printWarning("%s", formatError(o.lossErr))
	}
	a.warnOfUnreadInput()
	overflow := o.stdout.overflow || o.stderr.overflow
	doc := &commandDocument{ID: o.id, Stdout: o.stdout.buffer, Stderr: o.stderr.buffer, Truncated: overflow || o.lossErr != nil}
	if err = cmp.Or(o.stdout.writeErr, o.stderr.writeErr, err); err == nil {
		doc.statusDocument = newStatusDocument(status)
	}
	if doc.Status == "timeout" {
		err = errors.New("command timed out and was killed; --timeout sets the limit")
	} else if doc.ExitCode != nil {
		exitCode, a.exitCode = fmt.Sprint(status.ExitCode), status.ExitCode&0xff
		if doc.Signal != "" {
			a.printHumanNote("killed by %s", escapeControls(doc.Signal))
		} else if hint := a.provider.missingProgramHint; hint != "" && status.ExitCode == exitProgramNotFound {
			a.printNote("note: %s", hint)
		}
	}
	if err == nil && overflow {
		err = fmt.Errorf("output truncated at %d MiB, the limit of --json; without --json there is no limit", maxBufferedBytes>>20)
	}
	if err == nil && o.onExit != nil {
		err = o.onExit(doc)
	}
	if err != nil {
		return &commandError{err, doc}
	}
	a.printHumanNote("exit code: %s", exitCode)
	return a.printResult(doc, "")
}
