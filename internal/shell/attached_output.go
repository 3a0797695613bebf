package shell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

const (
	maxPreambleSize = 1 << 20
	// After the exit, the output of background processes is read until it pauses, as for a job.
	drainIdleTimeout = 200 * time.Millisecond
	drainTimeout     = 5 * time.Second
	// markerTimeout is how long output that resembles the start of a marker waits for the rest.
	markerTimeout = 20 * time.Millisecond
)

var (
	startMarkerPattern = regexp.MustCompile(`^start (\d+-\d+) (\d+) (\d+)$`)

	errStartTimeout = driver.NewTransportError(fmt.Errorf("the command did not start within %v: %w", callTimeout, context.DeadlineExceeded))
	errNoExitStatus = driver.NewRemoteError(nil, "the command ended without an exit status: the shell that waited for it was killed")
)

type channelRead struct {
	event driver.Event
	err   error
}

func (p *attachedProcess) readChannel() {
	for {
		event, err := p.channel.Read()
		select {
		case p.reads <- channelRead{event, err}:
		case <-p.ctx.Done():
			return
		}
		if err != nil {
			return
		}
	}
}

// receive adds one chunk to a scanner, unless timeout fires first. After the last chunk it returns io.EOF.
func (p *attachedProcess) receive(timeout <-chan time.Time) (isReceived bool, err error) {
	select {
	case read := <-p.reads:
		if read.event.Kind == driver.Stderr {
			p.stderr.add(read.event.Data)
		} else {
			p.stdout.add(read.event.Data)
		}
		return read.err == nil, read.err
	case <-timeout:
		return false, nil
	case <-p.ctx.Done():
		return false, context.Cause(p.ctx)
	}
}

// waitForStart reads the reply of attach.sh, up to its first marker.
func (p *attachedProcess) waitForStart() error {
	var preamble []byte
	for len(preamble)+len(p.stderr.pending) <= maxPreambleSize {
		_, err := p.receive(nil)
		output, fields := p.stdout.scan()
		preamble = append(preamble, output...)
		if match := startMarkerPattern.FindStringSubmatch(strings.Join(fields, " ")); match != nil {
			p.process, p.monitorPID, p.wrapperPID = match[1], match[2], match[3]
			p.events = []driver.Event{{Kind: driver.Started}}
			return p.scanOutput()
		} else if err != nil && err != io.EOF {
			return driver.MarkMayHaveRun(err)
		} else if fields != nil || err != nil {
			_, err := parseReply(&driver.ExecResult{ExitCode: -1, Stdout: preamble, Stderr: p.stderr.pending})
			return cmp.Or(err, errNoExitStatus)
		}
	}
	return driver.NewDecodeError("the output before the command's start exceeds %d bytes", maxPreambleSize)
}

func (p *attachedProcess) Next() (driver.Event, error) {
	for len(p.events) == 0 && p.finalErr == nil {
		p.finalErr = p.readEvents()
	}
	if p.ctx.Err() != nil && (len(p.events) > 0 || p.finalErr != io.EOF) {
		p.events, p.finalErr = nil, context.Cause(p.ctx)
	}
	if len(p.events) == 0 {
		return driver.Event{}, p.finalErr
	}
	event := p.events[0]
	p.events[0], p.events = driver.Event{}, p.events[1:]
	return event, nil
}

// readEvents queues the events of one chunk. With the exit, it returns io.EOF.
func (p *attachedProcess) readEvents() error {
	isComplete := p.markerCount >= 2 || p.markerCount == 1 && p.cmd.Terminal != nil
	var timeout <-chan time.Time
	switch {
	case isComplete && (p.cmd.Terminal != nil || p.drainWait > drainTimeout):
		return p.queueExit()
	case isComplete:
		timeout = time.After(drainIdleTimeout)
		defer func(start time.Time) { p.drainWait += time.Since(start) }(time.Now())
	case p.markerCount == 0 && len(p.stdout.pending)+len(p.stderr.pending) > 0:
		timeout = time.After(markerTimeout)
	}
	switch isReceived, err := p.receive(timeout); {
	case isReceived:
		return p.scanOutput()
	case isComplete && (err == nil || err == io.EOF):
		return p.queueExit()
	case err == io.EOF:
		return errNoExitStatus
	case err != nil:
		if _, queryErr := p.control(p.ctx, "query", ""); errors.Is(queryErr, driver.ErrNotFound) {
			err = queryErr // the sandbox was deleted or suspended
		}
		return driver.MarkMayHaveRun(err)
	}
	// A command that is still running has been followed by no marker.
	if isRunning, _ := p.control(p.ctx, "query", ""); isRunning {
		p.queuePending()
	}
	return nil
}

func (p *attachedProcess) scanOutput() error {
	for _, kind := range [...]driver.EventKind{driver.Stdout, driver.Stderr} {
		for {
			output, fields := p.getScanner(kind).scan()
			if p.queueOutput(kind, output); fields == nil {
				break
			}
			if err := p.parseExitMarker(fields); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *attachedProcess) getScanner(kind driver.EventKind) *markerScanner {
	if kind == driver.Stderr {
		return p.stderr
	}
	return p.stdout
}

func (p *attachedProcess) parseExitMarker(fields []string) error {
	digits, isSignal := strings.CutPrefix(fields[len(fields)-1], "signal-")
	number, err := strconv.ParseUint(digits, 10, 8)
	if err != nil || fields[0] != "exit" {
		return driver.NewDecodeError("invalid exit marker %q", fields)
	}
	p.exit = driver.Event{Kind: driver.Exit, Code: int(number)}
	if isSignal {
		p.exit.Code, p.exit.Signal = -1, driver.GetSignalName(int(number))
	}
	p.markerCount++
	p.hasExited.Store(true)
	return nil
}

func (p *attachedProcess) queueOutput(kind driver.EventKind, data []byte) {
	if len(data) > 0 {
		p.events = append(p.events, driver.Event{Kind: kind, Data: data})
	}
}

func (p *attachedProcess) queuePending() {
	p.queueOutput(driver.Stdout, p.stdout.take(len(p.stdout.pending)))
	p.queueOutput(driver.Stderr, p.stderr.take(len(p.stderr.pending)))
}

func (p *attachedProcess) queueExit() error {
	p.queuePending()
	p.killMu.Lock() // a kill in progress decides whether the command timed out
	defer p.killMu.Unlock()
	if p.timedOut {
		p.exit = driver.Event{Kind: driver.Exit, Code: -1, TimedOut: true}
	}
	p.events = append(p.events, p.exit)
	return io.EOF
}
