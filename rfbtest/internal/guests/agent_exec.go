package guests

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/wire"
)

const (
	maxExecOutput  = 128 << 10
	timeoutMessage = "process timeout"
)

type command struct {
	argv, env []string
	dir       string
}

func (c agentConn) parseCommand(req request) (cmd command, err error) {
	var args []any
	if json.Unmarshal(req["args"], &args) != nil || args == nil {
		return cmd, errors.New("args must be an array")
	}
	for _, arg := range args {
		text, ok := arg.(string)
		if !ok {
			return cmd, errors.New("args must be strings")
		}
		cmd.argv = append(cmd.argv, text)
	}
	if len(args) == 0 {
		return cmd, errors.New("args must not be empty")
	}
	if cmd.dir, err = c.resolve(req, "cwd"); err != nil || req["env"] == nil {
		return cmd, err
	}
	env, _ := parseRequest(req["env"])
	if env == nil {
		return cmd, errors.New("env must be an object")
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if !env.getValue(name).IsString() {
			return cmd, errors.New("env values must be strings")
		}
		cmd.env = append(cmd.env, name+"="+env.getText(name, ""))
	}
	return cmd, nil
}

func (r request) getTimeout(absent time.Duration) time.Duration {
	seconds := r.getNumber("timeout", int64(absent/time.Second))
	return time.Duration(min(seconds, int64(noTimeout/time.Second))) * time.Second
}

// encodeExitCode is null after a signal.
func encodeExitCode(code int) any {
	if code < 0 {
		return nil
	}
	return code
}

func buildExecReply(stdout, stderr, code any) object {
	return object{"out": stdout, "stdout": stdout, "err": stderr, "stderr": stderr, "exit_code": code, "error": nil, "timed_out": false}
}

func (c agentConn) exec(req request) (object, error) {
	cmd, err := c.parseCommand(req)
	if err != nil {
		return nil, err
	}
	if stdout, code, ok := c.runBuiltin(cmd.argv); ok {
		return buildExecReply(stdout, "", code), nil
	}
	process, err := c.StartProcess(cmd.argv, cmd.dir, cmd.env)
	if err != nil {
		return nil, err
	}
	process.SendInput(nil)
	timeout, limit := 30*time.Second, maxExecOutput
	if c.Old {
		timeout, limit = noTimeout, wire.MaxLine // the reply is refused before that
	}
	ctx, cancel := c.withTimeout(req.getTimeout(timeout))
	defer cancel()
	stdout, stderr := capture{limit: limit}, capture{limit: limit}
	code, err := process.Wait(ctx, &stdout, &stderr)
	switch {
	case err != nil:
		return c.buildTimeoutReply(), nil
	case c.Old:
		return buildExecReply(string(stdout.data), string(stderr.data), encodeExitCode(code)), nil
	}
	return buildFittingReply(stdout, stderr, encodeExitCode(code)), nil
}

func (c agentConn) buildTimeoutReply() object {
	result := buildExecReply("", timeoutMessage, nil)
	result["timed_out"], result["error"] = true, timeoutMessage
	if !c.Old {
		result["truncated"] = false
		delete(result, "error")
	}
	return result
}

// A capture keeps the first bytes of an output.
type capture struct {
	data      []byte
	limit     int
	truncated bool
}

func (c *capture) Write(data []byte) (int, error) {
	keptCount := min(len(data), c.limit-len(c.data))
	c.data, c.truncated = append(c.data, data[:keptCount]...), c.truncated || keptCount < len(data)
	return len(data), nil
}

// buildFittingReply halves both outputs until the reply fits a line.
func buildFittingReply(stdout, stderr capture, code any) object {
	out, err, truncated := encodeOutput(stdout.data), encodeOutput(stderr.data), stdout.truncated || stderr.truncated
	for {
		result := buildExecReply(out, err, code)
		if result["truncated"] = truncated; len(marshal(result)) <= wire.MaxLine-256 {
			return result
		}
		out, err, truncated = halveOutput(out), halveOutput(err), true
	}
}

func encodeOutput(data []byte) any {
	if utf8.Valid(data) {
		return string(data)
	}
	return wire.Bytes(data)
}

func halveOutput(output any) any {
	if data, ok := output.(wire.Bytes); ok {
		return data[:len(data)/2]
	}
	text := output.(string)
	return strings.ToValidUTF8(text[:len(text)/2], "")
}

// eval is an exec of the shell that drops stderr and the truncated flag.
func (c agentConn) eval(req request) (object, error) {
	code := req.getText("code", "")
	if !req.getValue("code").IsString() {
		return nil, errors.New("code must be a string")
	}
	if strings.TrimSpace(code) == "" {
		return nil, errors.New("invalid eval code")
	}
	req["args"] = marshal([]string{"/bin/sh", "-c", code})
	result, err := c.exec(req)
	if err != nil {
		return nil, err
	}
	output := result["out"]
	if text, ok := output.(string); ok {
		output = wire.Bytes(replaceInvalidUTF8([]byte(text)))
	}
	return object{"output": output, "status": result["exit_code"], "timed_out": result["timed_out"]}, nil
}
