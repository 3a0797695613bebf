package codesandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/msgpack"
	"github.com/rfb/rfb/internal/shell"
)

const (
	maxInlineSize = 64 << 10  // in base64, a longer script would approach Linux's limit on an argument
	maxReplySize  = 768 << 10 // several are in memory at once; each fits a terminal's 10,000 rows of scrollback

	scriptTimeout    = 10 * time.Minute
	containerTimeout = time.Minute     // for a container to start after its VM
	drainTimeout     = 2 * time.Second // for output that arrives after its terminal's exit
	cleanupTimeout   = 10 * time.Second
)

var (
	errNoContainer = errors.New("the sandbox's container is not running")
	errTimedOut    = errors.New("timed out")
)

// run is the sandbox's shell.Runner.
func (c *connection) run(ctx context.Context, argv []string, timeout time.Duration) (*driver.ExecResult, error) {
	return c.runWithEnv(ctx, argv, nil, timeout)
}

// runWithEnv takes one round trip. With env or a long argv it takes two: a terminal's
// command is a process argument, so the script is sent as a file that removes itself.
func (c *connection) runWithEnv(ctx context.Context, argv []string, env map[string]string, timeout time.Duration) (result *driver.ExecResult, err error) {
	script := "exec " + shell.Quote(argv...)
	if len(env) > 0 {
		script = "export " + encodeEnv(env) + "\n" + script
	}
	if len(env) > 0 || len(script) > maxInlineSize {
		t := c.newTransfer(ctx)
		defer func() { t.close(err != nil) }()
		file := t.getChunkName(0)
		if _, err := t.startWrite(0, []byte("rm -f "+file+"\n"+sweepScript+script+"\n")).Wait(ctx); err != nil {
			return nil, driver.MarkNotRun(err)
		}
		script = ". ./" + file
	}
	err = retryUntilReady(ctx, func() (retry bool, err error) {
		result, err = c.withAgent(ctx, func(a *agent) (*driver.ExecResult, error) { return c.runInTerminal(ctx, a, script, timeout) })
		return errors.Is(err, errNoContainer), err
	})
	return result, err
}

// retryUntilReady repeats attempt for as long as a container may take to start, and returns its last error.
func retryUntilReady(ctx context.Context, attempt func() (retry bool, err error)) (err error) {
	pollErr := driver.Poll(ctx, containerTimeout, func() (done bool, _ error) {
		var retry bool
		retry, err = attempt()
		return !retry, nil
	})
	if pollErr != nil && ctx.Err() != nil {
		return driver.MarkNotRun(ctx.Err())
	}
	return err
}

func (c *connection) runInTerminal(ctx context.Context, a *agent, script string, timeout time.Duration) (*driver.ExecResult, error) {
	t, err := a.openTerminal(ctx, "shell/create", msgpack.Map{
		"command": buildFramedCommand(script), "cwd": a.workspace, "type": "TERMINAL", "isSystemShell": true,
	})
	if _, isRejected := errors.AsType[*agentError](err); isRejected {
		return nil, fmt.Errorf("starting a shell in %.200q: %w", a.workspace, err) // a command may have removed it
	} else if err != nil {
		return nil, err
	}
	defer a.releaseTerminal(t)
	limited, cancel := context.WithTimeoutCause(ctx, timeout, errTimedOut)
	defer cancel()
	result, err := a.readFrame(limited, t)
	if err != nil && context.Cause(limited) == errTimedOut {
		c.runCleanup(ctx, func(ctx context.Context) { a.call(ctx, "shell/terminate", msgpack.Map{"shellId": t.id}) })
		return driver.NewTimeoutResult(), nil
	}
	return result, err
}

// readFrame returns at the frame's end, which arrives well before the terminal's exit.
func (a *agent) readFrame(ctx context.Context, t *terminal) (*driver.ExecResult, error) {
	var frame frameReader
	for draining := false; ; {
		out, exited := a.drainOutput(t)
		switch {
		case frame.add(out):
			return frame.decodeResult()
		case len(frame.text) > 8*maxReplySize:
			return nil, driver.NewDecodeError("terminal output exceeds %d bytes", 8*maxReplySize)
		case exited && !frame.hasBegun() && isContainerError(frame.text):
			return nil, driver.MarkNotRun(driver.NewRemoteError(errNoContainer, "%v: %q", errNoContainer, bytes.TrimSpace(frame.start)))
		case exited && !draining:
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, drainTimeout, errUnresponsive)
			defer cancel()
			draining = true
		}
		if err := a.waitForOutput(ctx, t); draining && err == errUnresponsive {
			return frame.decodeResult()
		} else if err != nil {
			return nil, err
		}
	}
}

// isContainerError recognizes podman's messages. Statuses 126 and 127 are about the program.
func isContainerError(text []byte) bool {
	has := func(phrase string) bool { return bytes.Contains(text, []byte(phrase)) }
	return has("container is not running") ||
		has("failed to exec in podman container") && !has("exit status 126") && !has("exit status 127")
}

// runCleanup runs cleanup even if ctx has ended. It may finish in the background.
func (c *connection) runCleanup(ctx context.Context, cleanup func(context.Context)) {
	c.platform.config.Background.RunCleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		cleanup(ctx)
	})
}

// runScript runs a shell script in the workspace and returns its output. A non-zero exit is an error.
func (c *connection) runScript(ctx context.Context, script string, args ...string) (string, error) {
	result, err := c.run(ctx, append([]string{"sh", "-c", script, "sh"}, args...), scriptTimeout)
	switch {
	case err != nil:
		return "", err
	case result.TimedOut:
		return "", driver.NewRemoteError(nil, "a script in the sandbox did not finish within %v", scriptTimeout)
	case result.ExitCode != 0:
		return "", driver.NewRemoteError(nil, "exit %d in the sandbox: %.500q", result.ExitCode, bytes.TrimSpace(result.Stdout))
	}
	return string(result.Stdout), nil
}

// waitUntilReady waits until the sandbox runs commands. An agent that has just started
// may also reject a terminal, and only a command without effect can be retried after that.
func (c *connection) waitUntilReady(ctx context.Context) error {
	if err := c.resume(ctx); err != nil {
		return err
	}
	return retryUntilReady(ctx, func() (retry bool, err error) {
		_, err = c.runScript(ctx, ":")
		rejection, isRejected := errors.AsType[*agentError](err)
		return isRejected && rejection.code != codeNoAccess || driver.IsTransient(err), err
	})
}
