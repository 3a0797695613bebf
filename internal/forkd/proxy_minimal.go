package forkd

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/native"
	"github.com/rfb/rfb/internal/shell"
)

// A minimalProxiedAgent is the RFB agent of a minimal image, behind the
// controller. Its only means is one exec of RFB's minimal sh.
type minimalProxiedAgent struct {
	proxiedAgent   // whose every call fails with unsupportedErr
	run            shell.Runner
	unsupportedErr error
}

func (a minimalProxiedAgent) Eval(ctx context.Context, code string, cmd driver.Command) (*driver.ExecResult, error) {
	cmd.Argv = []string{"/bin/sh", "-c", code}
	return a.Exec(ctx, cmd)
}

func (a minimalProxiedAgent) Exec(ctx context.Context, cmd driver.Command) (*driver.ExecResult, error) {
	marker := rand.Text()
	script, err := a.buildScript(cmd, marker)
	if err != nil {
		return nil, err
	}
	return a.runScript(ctx, cmd, script, marker)
}

// buildScript puts markers around the output. They show that the command started,
// its exit status, and that nothing was truncated.
func (a minimalProxiedAgent) buildScript(cmd driver.Command, marker string) (string, error) {
	command := shell.Quote(cmd.Argv...)
	if cmd.MergeOutput {
		command += " 2>&1"
	}
	script := fmt.Sprintf("cd %[2]s && echo start%[1]s && %[3]s; echo %[1]s$? 1>&2; echo %[1]s", marker, shell.Quote(native.FormatDirOperand(cmd.Dir)), command)
	switch {
	case len(cmd.Env) > 0 || cmd.Stdin != nil || !utf8.ValidString(script):
		return "", a.unsupportedErr
	case len(script) > native.MaxArgument:
		return "", driver.NewValidationError("the quoted arguments have %d bytes, over this image's limit of %d", len(script), native.MaxArgument)
	}
	return script, nil
}

func (a minimalProxiedAgent) runScript(ctx context.Context, cmd driver.Command, script, marker string) (*driver.ExecResult, error) {
	callCtx := ctx
	if cmd.Timeout%time.Second != 0 { // the agent counts whole seconds
		var cancel context.CancelFunc
		callCtx, cancel = context.WithTimeout(ctx, cmd.Timeout)
		defer cancel()
	}
	result, err := a.run(callCtx, []string{"/bin/sh", "-c", script}, cmd.Timeout)
	if callCtx.Err() != nil && driver.IsRequestTimeout(ctx, err) {
		return driver.NewTimeoutResult(), nil
	}
	if result == nil || result.TimedOut {
		return native.AddCanceledResult(ctx, result, err), err
	}
	return parseMarkedResult(cmd, result, marker)
}

func parseMarkedResult(cmd driver.Command, marked *driver.ExecResult, marker string) (*driver.ExecResult, error) {
	stdout, started := bytes.CutPrefix(marked.Stdout, []byte("start"+marker+"\n"))
	stdout, isComplete := bytes.CutSuffix(stdout, []byte(marker+"\n"))
	stderr, status, _ := bytes.Cut(marked.Stderr, []byte(marker))
	result := &driver.ExecResult{ExitCode: -1, Stdout: append([]byte(nil), stdout...), Stderr: append([]byte(nil), stderr...)}
	digits, hasStatus := bytes.CutSuffix(status, []byte("\n"))
	if code, err := strconv.Atoi(string(digits)); hasStatus && err == nil {
		result.ExitCode = code
	}
	argvErr := native.CheckMinimalShellArgv(cmd.Argv)
	switch {
	case !started && isComplete:
		return nil, driver.MarkNotRun(driver.NewRemoteError(fs.ErrNotExist, "cannot enter Dir %q: %s", cmd.Dir, bytes.TrimSpace(stderr)))
	case !started:
		return nil, driver.NewRemoteError(nil, "the command did not start, and the controller does not report why")
	case !hasStatus && argvErr != nil && string(stderr) == "sh: syntax error: expected a word\n":
		return nil, argvErr
	case result.ExitCode == 127 && isNotFoundMessage(append(stdout, stderr...), cmd.Argv[0]):
		return nil, native.NewMissingProgramError(cmd.Argv[0])
	case isComplete && hasStatus:
		return result, nil
	case max(len(marked.Stdout), len(marked.Stderr)) < native.AgentMaxReply/8: // the shell itself exited, as when the command is "exit"
		return result, nil
	}
	return result, driver.NewRemoteError(driver.ErrTruncated, "the output is truncated: through the controller this guest returns at most 128 KiB of each stream")
}

// isNotFoundMessage reports whether output is nothing but the shell's message about a missing program.
func isNotFoundMessage(output []byte, program string) bool {
	prefix, found := bytes.CutSuffix(output, []byte(": "+program+": not found\n"))
	return found && !bytes.Contains(prefix, []byte("\n"))
}

// Start delivers the output at the exit. Nothing but the guest's timeout can kill
// the command, so that is set to ctx's deadline if it is earlier.
func (a minimalProxiedAgent) Start(ctx context.Context, cmd driver.Command) (driver.Process, error) {
	marker := rand.Text()
	script, err := a.buildScript(cmd, marker)
	if err != nil {
		return nil, err
	}
	const noTimeout = 24 * 24 * time.Hour
	cmd.Timeout = cmp.Or(cmd.Timeout, noTimeout)
	if deadline, ok := ctx.Deadline(); ok {
		cmd.Timeout = min(cmd.Timeout, time.Duration(driver.CeilSeconds(max(time.Until(deadline), 1)))*time.Second)
	}
	p := &bufferedProcess{done: make(chan struct{})}
	p.ctx, p.cancel = context.WithCancelCause(ctx)
	go func() {
		defer close(p.done)
		p.result, p.err = a.runScript(p.ctx, cmd, script, marker)
		p.mayBeRunning = p.ctx.Err() != nil && p.err != nil && !driver.ClassifyError(p.err).NotRun
	}()
	return p, nil
}

var errCannotKill = driver.NewRemoteError(nil, "through the controller a minimal image cannot kill a command before its timeout")

// A bufferedProcess replays the result of one exec as events.
type bufferedProcess struct {
	driver.NotInteractive
	ctx    context.Context
	cancel context.CancelCauseFunc

	done         chan struct{}
	result       *driver.ExecResult // valid, like the next two, once done is closed
	err          error
	mayBeRunning bool

	eventCount int // only Next uses this
}

func (p *bufferedProcess) Next() (driver.Event, error) {
	if p.eventCount++; p.eventCount == 1 {
		return driver.Event{Kind: driver.Started}, nil
	}
	<-p.done
	if p.ctx.Err() != nil {
		return driver.Event{}, driver.ClassifyError(context.Cause(p.ctx))
	}
	var events []driver.Event
	if r := p.result; r != nil {
		events = slices.DeleteFunc([]driver.Event{{Kind: driver.Stdout, Data: r.Stdout}, {Kind: driver.Stderr, Data: r.Stderr}}, func(e driver.Event) bool { return len(e.Data) == 0 })
	}
	if p.err == nil {
		events = append(events, driver.Event{Kind: driver.Exit, Code: p.result.ExitCode, TimedOut: p.result.TimedOut})
	}
	if index := p.eventCount - 2; index < len(events) {
		return events[index], nil
	}
	return driver.Event{}, cmp.Or(p.err, io.EOF)
}

func (p *bufferedProcess) SendInput(string) error {
	return driver.NewValidationError("the command has no stdin")
}

func (p *bufferedProcess) Stop() error { return errCannotKill }

func (p *bufferedProcess) Close() error {
	p.cancel(driver.ErrStreamClosed)
	<-p.done
	if p.mayBeRunning {
		return errCannotKill
	}
	return nil
}
