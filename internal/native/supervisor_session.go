package native

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

// After the exit, the output of background children is read until it has been
// idle for lingerIdleTimeout, or for at most maxLingerTime.
const (
	lingerIdleTimeout = 200 * time.Millisecond
	maxLingerTime     = 5 * time.Second
)

var errShellExited = driver.NewRemoteError(nil, "the shell exited before it started the command")

var errUnresponsive = driver.NewTransportError(fmt.Errorf("the guest did not respond to the kill within %v: %w", killTimeout, context.DeadlineExceeded))

// A supervisorSession is the client's half of scripts/supervise.sh. It does no
// I/O. Its times count from the start of the command.
type supervisorSession struct {
	cmd                      driver.Command
	waitForEOF, awaitsClient bool
	readers                  []*segmentReader // of stdout and, unless merged, stderr
	controlLines             []byte           // not yet sent

	pid       int    // of the supervisor; 0 until the command has started
	programID string // PID-TICKS of the command
	startTime time.Time
	exit      *driver.Event

	exitTime, outputTime, readTime, killTime         time.Duration // outputTime and readTime are the latest
	hasBegun, sentKill, sentDetach, timedOut, closed bool
	isCallerBusy                                     bool // the stream is not being read
}

func newSupervisorSession(cmd driver.Command, config supervisorConfig, token string) *supervisorSession {
	s := &supervisorSession{cmd: cmd, waitForEOF: config.waitForEOF, awaitsClient: config.hasControlOnStdin()}
	for i := range countStreams(cmd) {
		s.readers = append(s.readers, newSegmentReader(config.format, i, token))
	}
	return s
}

func (s *supervisorSession) queueControl(words ...any) {
	s.controlLines = fmt.Appendln(s.controlLines, words...)
}

func (s *supervisorSession) takeControlLines() string {
	lines := string(s.controlLines)
	s.controlLines = s.controlLines[:0]
	return lines
}

// handleOutput appends to buffer the command's output in an event of the guest's stream.
func (s *supervisorSession) handleOutput(event driver.Event, buffer []byte) ([]byte, error) {
	index := 0
	if event.Kind == driver.Stderr {
		index = 1
	}
	if index == len(s.readers) || s.sentDetach {
		return nil, nil
	}
	r := s.readers[index]
	r.output = buffer
	err := r.messages.scan(event.Data, r.decodeData, func(message string) error { return s.handleMessage(index, message) })
	if s.awaitsClient && s.isComplete() {
		s.awaitsClient = false
		s.queueControl("finish")
	}
	s.readTime, s.isCallerBusy = time.Since(s.startTime), len(r.output) > 0
	if len(r.output) > 0 {
		s.outputTime = s.readTime
	}
	return r.output, err
}

func (s *supervisorSession) resumeReading() {
	s.readTime, s.isCallerBusy = time.Since(s.startTime), false
}

func (s *supervisorSession) handleMessage(index int, message string) (err error) {
	r := s.readers[index]
	switch verb, text, _ := strings.Cut(message, " "); verb {
	case "invalid-dir":
		return newStartError("Dir", s.cmd.Dir, text)
	case "invalid-program":
		return newStartError("program", s.cmd.Argv[0], text)
	case "invalid-stdin":
		return driver.MarkNotRun(driver.NewRemoteError(nil, "opening the command's stdin: %s", wire.FormatExcerpt([]byte(text))))
	case "start":
		if s.pid == 0 {
			pid, programID, _ := strings.Cut(text, " ")
			s.pid, _ = strconv.Atoi(pid)
			s.programID = programID
			s.startTime = time.Now()
		}
		r.isStarted = s.pid > 0
	case "more":
		readCount, isBulk := r.startNextSegment(s.exit != nil)
		s.queueControl("pull", index+1, readCount, isBulk)
	case "eof":
		r.handleEOF()
	case "failed":
		return driver.NewRemoteError(driver.ErrTruncated, "the output is truncated: the guest's dd or base64 failed or was killed")
	case "exit":
		err = s.handleExit(text)
	}
	if err != nil || !r.isStarted {
		return driver.NewDecodeError("unexpected message from the command's supervisor: %s", wire.FormatExcerpt([]byte(message)))
	}
	return nil
}

func (s *supervisorSession) handleExit(text string) error {
	var status uint8
	var signaled, killed bool
	if _, err := fmt.Sscan(text, &status, &signaled, &killed); err != nil {
		return err
	}
	s.exit, s.exitTime = &driver.Event{Kind: driver.Exit, Code: int(status), TimedOut: killed && s.timedOut}, time.Since(s.startTime)
	if status > 128 && (signaled || killed) {
		s.exit.Code, s.exit.Signal = -1, driver.GetSignalName(int(status-128))
	}
	if s.exit.TimedOut {
		s.exit.Code = -1
	}
	return nil
}

// isComplete reports whether the exit and all output have arrived.
func (s *supervisorSession) isComplete() bool {
	return s.exit != nil && (s.sentDetach || s.readers[0].isEOF && s.readers[len(s.readers)-1].isEOF)
}

// getExit returns the command's exit, given the supervisor's.
func (s *supervisorSession) getExit(supervisorExit driver.Event) (driver.Event, error) {
	switch {
	case s.pid == 0:
		return driver.Event{}, fmt.Errorf("%w (status %d)", errShellExited, supervisorExit.Code)
	case s.isComplete():
		return *s.exit, nil
	case s.exit == nil && supervisorExit.TimedOut:
		return supervisorExit, nil
	}
	return driver.Event{}, driver.NewRemoteError(driver.ErrTruncated, "the output is truncated: the command's supervisor was killed, as by SIGKILL to its process group")
}

func (s *supervisorSession) requestKill() {
	if !s.sentKill {
		s.sentKill, s.killTime = true, time.Since(s.startTime)
		s.queueControl("kill")
	}
}

// abandon ends the session as soon as possible.
func (s *supervisorSession) abandon() {
	s.closed = true
	s.requestKill()
}

func (s *supervisorSession) handleTick() error {
	now := time.Since(s.startTime)
	if !s.hasBegun {
		s.hasBegun = true
		s.queueControl("begin")
	}
	if s.cmd.Timeout > 0 && now >= s.cmd.Timeout && !s.sentKill {
		s.timedOut = true
		s.requestKill()
	}
	if s.sentKill && !s.isCallerBusy && now > max(s.killTime, s.readTime)+killTimeout {
		return errUnresponsive
	}
	if !s.sentDetach {
		s.flushOutput(now)
	}
	return nil
}

// flushOutput requests the output that the guest is withholding. Once the linger
// time has been flushed, it detaches from the streams that are still open.
func (s *supervisorSession) flushOutput(now time.Duration) {
	hasExited, lingerEnd := s.exit != nil, s.getLingerEnd()
	canDetach, openCount := hasExited, 0
	for index, r := range s.readers {
		if r.isEOF {
			continue
		}
		needsFlush := !r.isActive && r.mayWithholdOutput(hasExited) || hasExited && now > lingerEnd
		if needsFlush && r.flushedTime == r.flushRequestTime {
			r.flushRequestTime = now
			s.queueControl("flush", index+1, formatMilliseconds(now))
		}
		r.isActive, canDetach, openCount = false, canDetach && r.flushedTime > lingerEnd, openCount+1
	}
	if canDetach && openCount > 0 {
		s.sentDetach = true
		s.queueControl("detach")
	}
}

func (s *supervisorSession) getLingerEnd() time.Duration {
	switch {
	case s.closed:
		return s.exitTime
	case s.waitForEOF:
		return max(s.exitTime, s.cmd.Timeout)
	}
	return min(max(s.exitTime, s.outputTime)+lingerIdleTimeout, s.exitTime+maxLingerTime)
}
