package native

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

// A parityRequest is an Exec or a Stream as it is sent. That is the Python SDK's
// request, unless the guest would mishandle it.
type parityRequest struct {
	driver.Command
	input     stagedInput
	isWrapped bool // in a shell
}

// prepareRequest adapts cmd to the guest. needsEOF means that the guest's stdin would not do.
func (c *commands) prepareRequest(ctx context.Context, cmd driver.Command, needsEOF bool) (request parityRequest, err error) {
	request = parityRequest{Command: cmd, isWrapped: true}
	if !c.isAgent && len(cmd.Env) > 0 {
		if err := cmp.Or(checkProgramName(cmd), c.files.requireUtilities(ctx, "set Env")); err != nil {
			return request, err
		}
		request.Command = launchWithEnv(cmd)
		return request, nil
	}
	if !needsEOF {
		if request.isWrapped, err = c.needsBuiltinBypass(ctx, cmd); err != nil || !request.isWrapped {
			return request, err
		}
	}
	request.Command, request.input, err = c.wrapInShell(ctx, cmd)
	return request, err
}

// mayBeStartFailure reports whether a result is how the guest, or the wrapping
// shell, would report a missing program or directory.
func (c *commands) mayBeStartFailure(request parityRequest, exitCode int, hasOutput bool) bool {
	return request.isWrapped && isShellStartFailure(exitCode) || !c.isAgent && exitCode == -1 && !hasOutput
}

// runExec implements Guest.Exec.
func (c *commands) runExec(ctx context.Context, cmd driver.Command) (*driver.ExecResult, error) {
	request, err := c.prepareRequest(ctx, cmd, c.isAgent && cmd.Stdin != nil)
	if err != nil {
		return nil, err
	}
	result, err := c.exec(ctx, request.Command)
	hasExited := result != nil && !result.TimedOut && ctx.Err() == nil
	if hasExited || err != nil && driver.ClassifyError(err).NotRun {
		request.input.release(ctx, hasExited && result.ExitCode != -1)
	} else {
		request.input.abandon(ctx, cmd.Timeout)
	}
	if hasExited && c.mayBeStartFailure(request, result.ExitCode, len(result.Stdout)+len(result.Stderr) > 0) {
		if err := c.explainStartFailure(ctx, cmd, nil); err != nil {
			return nil, err
		}
	}
	return c.checkUnaltered(ctx, result, err)
}

// startStream implements Guest.Stream. The agent gives a stream a pipe that can
// never be closed, so stdin is redirected unless the caller intends to send input.
func (c *commands) startStream(ctx context.Context, cmd driver.Command) (driver.Process, error) {
	request, err := c.prepareRequest(ctx, cmd, c.isAgent && !cmd.Interactive)
	if err != nil {
		return nil, err
	}
	process, err := c.stream(ctx, request.Command)
	if err != nil {
		request.input.release(ctx, false)
		return nil, err
	}
	return &parityProcess{Process: process, ctx: ctx, commands: c, cmd: cmd, request: request}, nil
}

// A parityProcess adds to the guest's stream what the guest leaves unreported.
type parityProcess struct {
	driver.Process
	ctx          context.Context
	commands     *commands
	cmd          driver.Command
	request      parityRequest
	releaseInput sync.Once
	stopped      atomic.Bool

	hasOutput, hasReplacement bool // only Next uses these
}

func (p *parityProcess) Next() (driver.Event, error) {
	c := p.commands
	event, err := p.Process.Next()
	switch {
	case len(event.Data) > 0:
		p.hasOutput, p.hasReplacement = true, p.hasReplacement || bytes.Contains(event.Data, replacementCharacter)
	case errors.Is(err, wire.ErrNotStarted):
		return event, c.explainStartFailure(p.ctx, p.cmd, err)
	case event.Kind == driver.Exit:
		p.releaseInput.Do(func() { p.request.input.release(p.ctx, event.Code != -1) })
		if !event.TimedOut && !p.stopped.Load() && c.mayBeStartFailure(p.request, event.Code, p.hasOutput) {
			if err := c.explainStartFailure(p.ctx, p.cmd, nil); err != nil {
				return driver.Event{}, err
			}
		}
		event.Altered = p.hasReplacement && (c.isAgent || c.mayHaveReplacedBytes(p.ctx))
	}
	return event, err
}

func (p *parityProcess) Stop() error {
	p.stopped.Store(true)
	return p.Process.Stop()
}

func (p *parityProcess) Close() error {
	err := p.Process.Close()
	p.releaseInput.Do(func() { p.request.input.release(p.ctx, false) })
	return err
}
