package rfb

import (
	"bytes"
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

const (
	defaultCommandTimeout = 60 * time.Second
	defaultMaxOutput      = 16 << 20
	// maxCommandTimeout keeps a timeout within the stock agent's 32-bit milliseconds.
	maxCommandTimeout = 24 * 24 * time.Hour
)

// ExecOptions configures [Sandbox.Exec].
type ExecOptions struct {
	Dir       string            // default: the workspace
	Env       map[string]string // added to the guest's environment
	Stdin     []byte
	Timeout   time.Duration // default: the context's deadline, else 60 s
	MaxOutput int           // bytes of stdout and stderr together; default: 16 MiB

	// KeepBothEnds keeps the start and the end of output that exceeds MaxOutput, and
	// omits the middle. The program runs as a [Cmd] does, without the guest's limits.
	KeepBothEnds bool
}

// EvalOptions configures [Sandbox.Eval]. The defaults are those of [ExecOptions].
type EvalOptions struct {
	Dir     string
	Timeout time.Duration
}

// An ExecResult contains a command's output and exit status.
type ExecResult struct {
	ExitCode       int // -1 if there is no exit status, as after a signal or a timeout
	Stdout, Stderr []byte
	TimedOut       bool
	Signal         Signal // the signal that killed it, where the guest reports one

	// StdoutGap and StderrGap locate what ExecOptions.KeepBothEnds omitted.
	StdoutGap, StderrGap Gap
}

// A Gap is ByteCount bytes that were omitted at Offset of the output.
type Gap struct {
	Offset    int
	ByteCount int64
}

// StdoutText returns Stdout with invalid UTF-8 replaced by U+FFFD.
func (r *ExecResult) StdoutText() string { return strings.ToValidUTF8(string(r.Stdout), "\uFFFD") }

// StderrText returns Stderr with invalid UTF-8 replaced by U+FFFD.
func (r *ExecResult) StderrText() string { return strings.ToValidUTF8(string(r.Stderr), "\uFFFD") }

// Exec runs a program, without a shell, and returns its output when it exits. A
// non-zero exit or a timeout is a result, not an error. Output over MaxOutput or
// the guest's own limit gives the first part together with [ErrTruncated]. If ctx
// ends, the output so far comes with the context's error.
//
// Exec has Python parity, so it has the guest's limits: on the RFB agent, 128 KiB
// per stream, no output after a timeout or a cancellation, and a program that
// continues after ctx has ended. [Sandbox.Command] has none of them.
func (s *Sandbox) Exec(ctx context.Context, argv []string, opts *ExecOptions) (*ExecResult, error) {
	o := derefOrZero(opts)
	cmd := driver.Command{
		Argv: argv, Dir: o.Dir, Env: o.Env,
		Timeout: getCommandTimeout(ctx, o.Timeout), MaxOutput: cmp.Or(o.MaxOutput, defaultMaxOutput),
	}
	effects := mayWrite
	if len(o.Stdin) > 0 || o.KeepBothEnds {
		effects |= mayBlock
	}
	return s.call(ctx, "exec", effects, checkParityCommand(cmd), func(guest driver.Guest) (*ExecResult, error) {
		cmd := cmd
		if len(o.Stdin) > 0 {
			cmd.Stdin = bytes.NewReader(o.Stdin)
		}
		if o.KeepBothEnds {
			return execKeepingBothEnds(ctx, guest, cmd)
		}
		result, err := guest.Exec(ctx, cmd)
		return finalizeExecResult(ctx, result, cmd.MaxOutput, err)
	})
}

// Eval runs code in the guest's language, which [Sandbox.Guest] names. The stock
// agent evaluates one Python or Node expression: Stdout is its value, and an exception
// is exit code 1 with its text in Stderr. Every other guest runs shell code.
// Eval has Python parity, and the limits of [Sandbox.Exec].
func (s *Sandbox) Eval(ctx context.Context, code string, opts *EvalOptions) (*ExecResult, error) {
	o := derefOrZero(opts)
	cmd := driver.Command{
		Dir: o.Dir, Timeout: getCommandTimeout(ctx, o.Timeout), ImplicitTimeout: o.Timeout == 0, MaxOutput: defaultMaxOutput,
	}
	invalid := cmp.Or(checkCode(code), checkDirAndTimeout(cmd, checkParityPath))
	return s.call(ctx, "eval", mayWrite, invalid, func(guest driver.Guest) (*ExecResult, error) {
		result, err := guest.Eval(ctx, code, cmd)
		return finalizeExecResult(ctx, result, cmd.MaxOutput, err)
	})
}

// getCommandTimeout rounds a context's deadline up, so that the context ends first
// and the guest still kills the command soon after.
func getCommandTimeout(ctx context.Context, requested time.Duration) time.Duration {
	if requested != 0 {
		return min(requested, maxCommandTimeout)
	}
	if deadline, ok := ctx.Deadline(); ok {
		return time.Duration(driver.CeilSeconds(min(max(time.Until(deadline), 1), maxCommandTimeout))) * time.Second
	}
	return defaultCommandTimeout
}

// finalizeExecResult applies the same limits to every guest's result. A timeout that
// the guest reports at the context's deadline is the context's, whichever timer fired first.
func finalizeExecResult(ctx context.Context, result *driver.ExecResult, maxOutput int, err error) (*ExecResult, error) {
	if result == nil {
		return nil, err
	}
	if deadline, ok := ctx.Deadline(); ok && result.TimedOut && !time.Now().Before(deadline) {
		err = driver.NewTransportError(context.DeadlineExceeded)
	}
	err = cmp.Or(err, result.Truncate(maxOutput))
	return &ExecResult{
		ExitCode: result.ExitCode, Stdout: result.Stdout, Stderr: result.Stderr, TimedOut: result.TimedOut, Signal: Signal(result.Signal),
	}, err
}

func execKeepingBothEnds(ctx context.Context, guest driver.Guest, cmd driver.Command) (*ExecResult, error) {
	limit := cmd.MaxOutput
	cmd.MaxOutput, cmd.ReuseBuffers = 0, true
	process, err := guest.Start(ctx, cmd)
	if err != nil {
		return nil, err
	}
	defer process.Close()
	stdout, stderr := newEndsBuffer(limit), newEndsBuffer(limit)
	exit, err := copyOutput(process.Next, stdout, stderr)
	result, err := finalizeExecResult(ctx, &driver.ExecResult{ExitCode: exit.Code, TimedOut: exit.TimedOut, Signal: exit.Signal}, limit, driver.MarkMayHaveRun(err))
	stdoutSize, stderrSize := driver.SplitOutputLimit(limit, stdout.totalSize, stderr.totalSize)
	result.Stdout, result.StdoutGap = stdout.getEnds(stdoutSize)
	result.Stderr, result.StderrGap = stderr.getEnds(stderrSize)
	if err == nil && stdout.totalSize+stderr.totalSize > int64(limit) {
		err = driver.NewMaxOutputError(limit)
	}
	return result, err
}
