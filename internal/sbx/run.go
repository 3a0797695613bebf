package sbx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/rfb/rfb"
)

const (
	defaultTimeout  = 120 * time.Second
	maxCommandBytes = 128<<10 - 2 // Linux's limit for one argument, minus a space and the NUL
	foregroundID    = "sync"
	// maxExecTimeout replaces "no timeout" in Exec, which always has one.
	maxExecTimeout = 24 * 24 * time.Hour
)

// launcher passes its arguments to bash, even if --env has removed it from PATH, or else to sh.
const launcher = `command -v bash >/dev/null && exec bash "$@"; [ -x /bin/bash ] && exec /bin/bash "$@"; exec /bin/sh "$@"`

// fullCapabilities contains those that only a minimal image lacks.
var fullCapabilities = rfb.Capabilities{Files: true, Jobs: true}

func (a *app) runCommand(ctx context.Context) error {
	timeout := defaultTimeout
	if a.hasFlag(flagBackground) || a.hasFlag(flagTerminal) {
		timeout = 0
	}
	opts, err := a.parseRunOptions(timeout)
	if err != nil {
		return err
	}
	sb, dir, err := a.openSandbox(ctx, a.getValue(flagCwd))
	if err != nil {
		return err
	}
	opts.Dir = dir
	capabilities := fullCapabilities
	if a.provider.hasMinimalImages || a.hasFlag(flagTerminal) { // the query costs a round trip
		if capabilities, err = sb.GetCapabilities(ctx); err != nil {
			return err
		}
	}
	if a.hasFlag(flagTerminal) && !capabilities.Terminal {
		return errNoTerminal
	}
	argv := buildArgv(a.args, capabilities)
	if a.hasFlag(flagBackground) {
		return a.startJob(ctx, sb, argv, opts)
	}
	run := a.runStreaming
	if !capabilities.Files {
		run = a.runBuffered
	}
	return a.runForeground(ctx, sb, argv, opts, run, a.newCommandOutput(foregroundID))
}

type runFunc func(context.Context, *rfb.Sandbox, []string, rfb.JobOptions, *commandOutput) (rfb.JobStatus, error)

func (a *app) runForeground(ctx context.Context, sb *rfb.Sandbox, argv []string, opts rfb.JobOptions, run runFunc, output *commandOutput) error {
	status, err := run(ctx, sb, argv, opts, output)
	if hint := a.provider.missingProgramHint; hint != "" && errors.Is(err, fs.ErrNotExist) && strings.Contains(err.Error(), argv[0]) {
		err = fmt.Errorf("%w; %s", err, hint)
	}
	return output.reportStatus(status, a.describeRunError(ctx, err, output))
}

func (a *app) parseRunOptions(timeout time.Duration) (opts rfb.JobOptions, err error) {
	if len(a.args) > 0 && len(a.args[0]) > maxCommandBytes {
		return opts, newUsageError("The command has %d bytes, and the limit is %d; upload it as a script", len(a.args[0]), maxCommandBytes)
	}
	if a.hasFlag(flagInteractive) && a.hasFlag(flagBackground) {
		return opts, newUsageError("Options --interactive and --background are mutually exclusive; upload the input as a file")
	}
	if a.hasFlag(flagTerminal) && a.hasFlag(flagBackground) {
		return opts, newUsageError("Options --tty and --background are mutually exclusive")
	}
	if a.hasFlag(flagTimeout) {
		var ok bool
		if opts.Timeout, ok = parseDuration(a.getValue(flagTimeout), time.Second); !ok {
			return opts, newUsageError("Invalid --timeout value: %s (must be a number of seconds; 0 is no limit)", a.getValue(flagTimeout))
		}
	} else {
		opts.Timeout = timeout
	}
	opts.Env, err = parseEnv(a.values[flagEnv])
	return opts, err
}

// buildArgv passes a single word to a shell. Several words are already an argv, and none is the shell itself.
func buildArgv(words []string, capabilities rfb.Capabilities) []string {
	if len(words) > 1 {
		return words
	}
	shell := []string{"/bin/sh", "-c", launcher, "sh"}
	if !capabilities.Jobs { // a minimal image's sh cannot parse launcher
		shell = shell[:1]
	}
	if len(words) == 0 {
		return shell
	}
	script := words[0]
	if strings.ContainsAny(script[:1], "-+") {
		script = " " + script // or the shell would parse it as options
	}
	return append(shell, "-c", script)
}

func (a *app) runStreaming(ctx context.Context, sb *rfb.Sandbox, argv []string, opts rfb.JobOptions, output *commandOutput) (rfb.JobStatus, error) {
	cmd := sb.Command(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Timeout = opts.Dir, opts.Timeout
	cmd.Stdout, cmd.Stderr = output.getWriters()
	for name, value := range opts.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if a.sendsInput() {
		cmd.Stdin = os.Stdin
	}
	if a.hasFlag(flagTerminal) {
		return output.convertExitError(a.runInTerminal(ctx, cmd))
	}
	return output.convertExitError(cmd.Run())
}

// runBuffered is for a minimal image behind forkd's controller, which supports
// only Exec: the output arrives at the exit, and the command cannot be killed.
func (a *app) runBuffered(ctx context.Context, sb *rfb.Sandbox, argv []string, opts rfb.JobOptions, output *commandOutput) (rfb.JobStatus, error) {
	if a.hasFlag(flagInteractive) {
		return rfb.JobStatus{}, errNoStdin
	}
	result, err := sb.Exec(ctx, argv, &rfb.ExecOptions{Dir: opts.Dir, Env: opts.Env, Timeout: cmp.Or(opts.Timeout, maxExecTimeout)})
	if ctx.Err() != nil && err != nil {
		err = errNotKilled
	}
	if result == nil {
		return rfb.JobStatus{}, err
	}
	output.stdout.Write(result.Stdout) // reportStatus returns a failed write
	output.stderr.Write(result.Stderr)
	return rfb.JobStatus{ExitCode: result.ExitCode, TimedOut: result.TimedOut, Signal: result.Signal}, err
}

var (
	errNotKilled = errors.New("the command may still be running")
	errNoStdin   = errors.New("--interactive is unsupported for a minimal image behind the controller")
)

// describeRunError adds what is known about the command to a failure that has no exit status.
func (a *app) describeRunError(ctx context.Context, err error, output *commandOutput) error {
	switch {
	case err == nil || err == errNotKilled || err == errNoStdin || errors.Is(err, rfb.ErrTruncated):
		return err
	case rfb.SafeToRetry(err):
		return fmt.Errorf("cannot start the command: %w", err)
	case ctx.Err() != nil: // closing the client waits for the kill
		return cmp.Or(a.closeClient(), errors.New("the command was killed"))
	case !output.stdout.hasData.Load() && !output.stderr.hasData.Load() && !errors.Is(err, rfb.ErrNotFound): // it may not have started
		return fmt.Errorf("the command's status is unknown: %w", err)
	}
	return fmt.Errorf("lost the command before it exited; the sandbox may have been stopped or destroyed: %w", err)
}
