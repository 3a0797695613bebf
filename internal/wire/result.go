package wire

import "github.com/rfb/rfb/internal/driver"

// DecodeExecResult decodes the reply to an exec. A missing exit status is -1, never 0.
func (r *Reply) DecodeExecResult() (*driver.ExecResult, error) {
	if r.TimedOut.IsTrue() {
		return driver.NewTimeoutResult(), nil // the agent's "process timeout" is not the command's output
	}
	if err := r.GetError(); err != nil {
		return nil, err
	}
	code, err := r.DecodeExitCode()
	if err != nil {
		return nil, err
	}
	result := &driver.ExecResult{ExitCode: code}
	if result.Stdout, err = r.Output.Or(r.Stdout).Or(r.Out).AppendTo(nil); err != nil {
		return nil, err
	}
	if result.Stderr, err = r.Stderr.Or(r.Err).AppendTo(nil); err != nil {
		return nil, err
	}
	if r.Truncated.IsTrue() {
		err = driver.NewRemoteError(driver.ErrTruncated, "the output is truncated: this guest returns at most 128 KiB of each stream; Command has no such limit")
	}
	return result, err
}

// DecodeExitCode returns the reply's exit status, or -1 if it has none or reports a signal.
func (r *Reply) DecodeExitCode() (int, error) {
	status := r.ExitCode
	if r.Status != nil && !r.Status.IsString() {
		status = r.Status
	}
	code, err := status.DecodeInt(-1)
	if err == nil && code != int64(int32(code)) {
		err = driver.NewDecodeError("exit status %d is out of range", code)
	}
	return max(int(code), -1), err
}
