package guest

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

// execOutputLimit is the size at which the RFB agent truncates each stream of an exec or an eval.
const execOutputLimit = 128 << 10

// Exec runs cmd, ignoring its Stdin. The stock agent also ignores Dir and Env.
func (c *Client) Exec(ctx context.Context, cmd driver.Command) (*driver.ExecResult, error) {
	line := newRequest(make([]byte, 0, 256), "exec").addString("cwd", cmd.Dir).addArgs(cmd.Argv).addEnv(cmd.Env).addTimeout(cmd).finish()
	return c.runCode(ctx, line, wire.MaxExecReply, cmd.Timeout, cmd.Timeout%time.Second == 0, func(reply *wire.Reply) (*driver.ExecResult, error) {
		// The stock agent's message quotes every argument, secrets included.
		if strings.HasPrefix(reply.Error.DecodeText(), "TimeoutExpired:") {
			return driver.NewTimeoutResult(), nil
		}
		result, err := reply.DecodeExecResult()
		if errors.Is(err, fs.ErrNotExist) { // the program or the directory
			err = driver.MarkNotRun(err)
		}
		return result, err
	})
}

// Eval runs shell code on the RFB agent, and an expression on the stock agent.
func (c *Client) Eval(ctx context.Context, code string, cmd driver.Command) (*driver.ExecResult, error) {
	line := newRequest(nil, "eval").addString("code", code).addString("cwd", cmd.Dir).addEnv(cmd.Env).addTimeout(cmd).finish()
	if c.stock.Load() {
		return c.runCode(ctx, line, wire.MaxEvalReply, cmd.Timeout, false, DecodeExpressionResult)
	}
	return c.runCode(ctx, line, wire.MaxLine, cmd.Timeout, cmd.Timeout%time.Second == 0, decodeShellEvalResult)
}

// runCode sends a request that runs code. Unless agentEnforcesTimeout is set, the client
// stops waiting at the timeout and reports a timeout result.
func (c *Client) runCode(ctx context.Context, line []byte, replyLimit int, timeout time.Duration, agentEnforcesTimeout bool,
	decode func(*wire.Reply) (*driver.ExecResult, error)) (result *driver.ExecResult, err error) {
	if !c.stock.Load() {
		replyLimit = wire.MaxLine
		if err := checkLength(line); err != nil {
			return nil, err
		}
	}
	call := wire.Call{Timeout: timeout, QueueTimeout: wire.GetQueueTimeout(timeout)}
	if agentEnforcesTimeout {
		call.Timeout += driver.GracePeriod
	}
	err = c.Do(ctx, call, func(conn *wire.Conn) (err error) {
		var reply wire.Reply
		if err = c.roundTrip(conn, append(conn.Out, line...), &reply, replyLimit); err == nil {
			result, err = decode(&reply)
		}
		return err
	})
	if !agentEnforcesTimeout && driver.IsRequestTimeout(ctx, err) {
		return driver.NewTimeoutResult(), nil
	}
	return result, err
}

// decodeShellEvalResult infers what the RFB agent does not report: whether it
// truncated the output, at its limit or by halving it until two copies fit in a line.
func decodeShellEvalResult(reply *wire.Reply) (*driver.ExecResult, error) {
	if reply.Result.Or(reply.ResultJSON).IsPresent() {
		return DecodeExpressionResult(reply)
	}
	result, err := reply.DecodeExecResult()
	if err != nil || len(result.Stdout) < execOutputLimit/8 {
		return result, err
	}
	if len(result.Stdout) == execOutputLimit || 4*len(appendData(nil, result.Stdout)) > wire.MaxLine-1024 {
		err = driver.NewRemoteError(driver.ErrTruncated, "the output reached the guest's limit for eval and may be truncated; Command has no such limit")
	}
	return result, err
}

// DecodeExpressionResult decodes the stock agent's reply to eval. An exception is a
// result with exit code 1, as it would be from the interpreter.
func DecodeExpressionResult(reply *wire.Reply) (*driver.ExecResult, error) {
	if strings.HasPrefix(reply.Error.DecodeText(), "warmup not ready") {
		return nil, reply.GetError()
	}
	if reply.Error.IsString() {
		return &driver.ExecResult{ExitCode: 1, Stderr: []byte(reply.Traceback.Or(reply.Error).DecodeText())}, nil
	}
	value := reply.Result.Or(reply.ResultJSON)
	if !value.IsString() {
		return nil, driver.NewDecodeError("the reply to eval has neither result nor result_json")
	}
	text, err := value.AppendTo(nil)
	if err != nil {
		return nil, err
	}
	return &driver.ExecResult{Stdout: text}, nil
}
