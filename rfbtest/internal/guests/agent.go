package guests

import (
	"bytes"
	"crypto/subtle"
	"errors"
	"io"
	"net"

	"github.com/rfb/rfb/internal/wire"
)

const maxAgentConns = 64

// An Agent is RFB's NDJSON agent.
type Agent struct {
	sandbox *Sandbox
	slots   chan struct{}
}

// NewAgent returns the agent of s.
func NewAgent(s *Sandbox) *Agent { return &Agent{s, make(chan struct{}, maxAgentConns)} }

// Serve serves one connection, which must first present token unless that is empty.
func (a *Agent) Serve(socket net.Conn, token string) {
	if !a.sandbox.Old {
		select {
		case a.slots <- struct{}{}:
			defer func() { <-a.slots }()
		case <-a.sandbox.Context().Done():
			return
		}
	}
	c := agentConn{a.sandbox.accept(socket)}
	if token != "" && !c.authenticate(token) {
		return
	}
	for c.serveOne() {
	}
}

type agentConn struct{ *conn }

var errLineTooLarge = errors.New("line too large")

// readLine returns the next line, which the end of the input may end too.
func (c agentConn) readLine() ([]byte, error) {
	const limit = wire.MaxLine - 1
	line, err := c.in.ReadLine(limit)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return c.in.Take(c.in.Buffered())
	}
	if err == nil || c.in.Buffered() <= limit {
		return bytes.TrimRight(line, "\r"), err
	}
	for err != nil && c.in.Buffered() > limit {
		c.in.Take(limit)
		_, err = c.in.ReadLine(limit)
	}
	return nil, errLineTooLarge
}

func encodeLine(value object) []byte { return append(marshal(value), '\n') }

func encodeAgentError(message string) []byte {
	return encodeLine(object{"error": message, "exit_code": 1})
}

func (c agentConn) beginRequest(req request, line []byte) *reply {
	return c.conn.beginRequest(req.getText("action", ""), req.getText("path", ""), line, encodeAgentError)
}

func (c agentConn) authenticate(token string) bool {
	line, err := c.readLine()
	if err != nil || len(line) == 0 {
		return false
	}
	req, _ := parseRequest(line)
	r := c.beginRequest(req, line)
	switch {
	case r == nil:
	case req.getText("action", "") != "auth":
		r.finish(encodeLine(object{"error": "authentication required"}))
	case subtle.ConstantTimeCompare([]byte(req.getText("token", "")), []byte(token)) != 1:
		r.finish(encodeLine(object{"action": "auth", "ok": false, "error": "authentication failed"}))
	default:
		r.finish(encodeLine(object{"action": "auth", "ok": true}))
		return !r.reset
	}
	return false
}

// serveOne serves a request and reports whether another may follow.
func (c agentConn) serveOne() bool {
	line, err := c.readLine()
	if err == errLineTooLarge {
		c.write(encodeLine(object{"error": err.Error()}))
	}
	if err != nil || len(line) == 0 {
		return err == nil
	}
	req, err := parseRequest(line)
	if err != nil {
		c.write(encodeLine(object{"error": "invalid JSON: " + err.Error()}))
		return true
	}
	action, r := req.getText("action", ""), c.beginRequest(req, line)
	if r == nil {
		return action != "stream"
	}
	if action == "stream" {
		c.stream(req, r)
		return false
	}
	switch result, err := c.runAction(action, req); {
	case err != nil:
		r.finish(encodeAgentError(formatRustError(err)))
	case len(result) > wire.MaxLine:
		r.finish(encodeLine(object{"error": "response too large"}))
	default:
		r.finish(append(result, '\n'))
	}
	return !r.reset
}

func (c agentConn) runAction(action string, req request) ([]byte, error) {
	switch action {
	case "ping":
		return marshal(c.buildPong()), nil
	case "exec":
		return encodeResult(c.exec(req))
	case "eval":
		return encodeResult(c.eval(req))
	case "ls", "find", "grep", "read", "write":
		return c.runFileAction(action, req)
	}
	return nil, errors.New("unknown action: " + action)
}

func (c agentConn) buildPong() object {
	pong := object{
		"pong": true, "agent_lang": "rust", "pid": 1, "numpy_version": "not-installed", "warmup_ready": false,
		"path": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
	}
	if !c.Old {
		pong["protocol_version"] = 1
	}
	return pong
}
