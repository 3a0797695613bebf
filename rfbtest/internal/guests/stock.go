package guests

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/fake/vm"
)

// ServeStock serves one connection as forkd's stock agent does: one request, then close.
func (s *Sandbox) ServeStock(socket net.Conn) {
	const maxRequest = 64 << 20 // the real agent has no limit
	c := s.accept(socket)
	line, err := c.in.ReadLine(maxRequest)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		line, err = c.in.Take(c.in.Buffered())
	}
	if err != nil {
		return
	}
	req, err := parseRequest(line)
	if err != nil {
		c.write(encodeASCIILine(buildExceptionReply("JSONDecodeError: " + err.Error())))
		return
	}
	op, path, body := req.getText("action", ""), req.getText("path", ""), line
	isEval := op == "eval" && req["code"] != nil
	if isEval {
		line = bytes.Clone(line) // a delay reads from c.in
		if call := s.findRelayedCall(req.getText("code", "")); call != nil {
			op, path = describeHelperCall(call)
			body = call
		}
	}
	switch r := c.beginRequest(op, path, body, encodeAgentError); {
	case r == nil:
	case isEval:
		c.serveStockEval(line, r)
	default:
		r.finish(encodeASCIILine(s.runStockAction(req)))
	}
}

func (s *Sandbox) runStockAction(req request) object {
	action := req.getText("action", "None")
	switch action {
	case "ping":
		return object{"pong": true, "numpy_version": "not-installed", "pid": 1, "agent_lang": "python", "warmup_ready": false}
	case "exec":
		return s.runStockExec(req)
	case "eval":
		return buildExceptionReply("KeyError: 'code'")
	}
	return object{"error": "unknown action: " + action, "exit_code": 1}
}

func buildExceptionReply(message string) object {
	return object{"error": message, "traceback": "Traceback (most recent call last):\n" + message + "\n", "exit_code": 1}
}

// encodeASCIILine escapes as Python does, which makes lines up to three times as long.
func encodeASCIILine(value object) (line []byte) {
	for _, r := range string(encodeLine(value)) {
		if r < utf8.RuneSelf {
			line = append(line, byte(r))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			line = fmt.Appendf(line, `\u%04x`, unit)
		}
	}
	return line
}

// runStockExec ignores cwd, env and stdin. The machine's directory stands for the guest's "/".
func (s *Sandbox) runStockExec(req request) object {
	var argv []string
	seconds := 30.0
	switch {
	case req["args"] == nil:
		return buildExceptionReply("KeyError: 'args'")
	case json.Unmarshal(req["args"], &argv) != nil, req["timeout"] != nil && json.Unmarshal(req["timeout"], &seconds) != nil:
		return buildExceptionReply("TypeError: expected a list of strings and a number of seconds")
	case len(argv) == 0:
		return buildExceptionReply("IndexError: list index out of range")
	case strings.Contains(strings.Join(argv, ""), "\x00"):
		return buildExceptionReply("ValueError: embedded null byte")
	case seconds > 2147483:
		return buildExceptionReply("OverflowError: timeout is too large")
	}
	process, err := s.StartProcess(argv, s.Dir, nil)
	if known, ok := findOSError(err); ok {
		return buildExceptionReply(fmt.Sprintf("%s: [Errno %d] %s: '%s'", known.python, known.number, known.text, argv[0]))
	} else if err != nil {
		return buildExceptionReply("OSError: " + err.Error())
	}
	timeout := time.Duration(max(seconds, 0) * float64(time.Second))
	if string(req["timeout"]) == "null" {
		timeout = noTimeout
	}
	stdout, stderr, code, err := s.collect(process, nil, timeout)
	if err != nil {
		return buildExceptionReply(fmt.Sprintf("TimeoutExpired: Command '['%s']' timed out after %v seconds", strings.Join(argv, "', '"), seconds))
	}
	return object{"stdout": stdout, "stderr": stderr, "exit_code": code}
}

func (s *Sandbox) collect(process *vm.Process, stdin []byte, timeout time.Duration) (stdout, stderr string, code int, err error) {
	ctx, cancel := s.withTimeout(timeout)
	defer cancel()
	var out, errOut bytes.Buffer
	process.PreserveChildren = true
	process.SendInput(stdin)
	code, err = process.Wait(ctx, &out, &errOut)
	return out.String(), errOut.String(), code, err
}
