package controller

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"time"
)

func (c *Controller) pingSandbox(call *call) reply {
	sb := c.sandboxes[call.name]
	if sb == nil {
		return newNotFound("sandbox", call.name)
	}
	var pong json.RawMessage
	if _, err := c.proxyRequest(call, sb, object{"action": "ping"}, 3*time.Second, &pong); err != nil {
		return newServerError("ping", err)
	}
	return newJSONReply(http.StatusOK, pong)
}

// execCommand forwards three fields of the agent's reply, and so hides its errors.
func (c *Controller) execCommand(call *call) reply {
	var args []string
	seconds := uint64(30)
	if rejection, ok := call.decodeBody(object{"args": &args, "timeout_secs": &seconds}, "args"); !ok {
		return rejection
	}
	sb := c.sandboxes[call.name]
	if sb == nil {
		return newNotFound("sandbox", call.name)
	}
	if len(args) == 0 {
		return newBadRequest("args must contain at least one element")
	}
	result := struct {
		Stdout   string `json:"stdout"`
		Stderr   string `json:"stderr"`
		ExitCode *int32 `json:"exit_code"`
	}{ExitCode: new(int32)}
	timeout := time.Duration(min(seconds, 1<<32)+5) * time.Second
	line, err := c.proxyRequest(call, sb, object{"action": "exec", "args": args, "timeout": seconds}, timeout, &result)
	if err == nil && result.ExitCode == nil {
		err = fmt.Errorf("parse response: %s: invalid type: null, expected i32", line)
	}
	if err != nil {
		return newServerError("exec", err)
	}
	return newJSONReply(http.StatusOK, result)
}

func (c *Controller) evalCode(call *call) reply {
	var code string
	if rejection, ok := call.decodeBody(object{"code": &code}, "code"); !ok {
		return rejection
	}
	sb := c.sandboxes[call.name]
	if sb == nil {
		return newNotFound("sandbox", call.name)
	}
	var result struct {
		Result   *string `json:"result"`
		Error    *string `json:"error"`
		ExitCode int64   `json:"exit_code"`
	}
	if _, err := c.proxyRequest(call, sb, object{"action": "eval", "code": code}, 30*time.Second, &result); err != nil {
		return newServerError("eval", err)
	}
	return newJSONReply(http.StatusOK, result)
}

// proxyRequest sends one request to the agent and decodes its reply into result. It releases c.mu while it waits.
func (c *Controller) proxyRequest(call *call, sb *sandbox, request object, timeout time.Duration, result any) (line []byte, err error) {
	if sb.dead {
		return nil, fmt.Errorf("connect %s: No route to host (os error 113)", sb.GuestAddr)
	}
	c.mu.Unlock()
	defer c.mu.Lock()
	conn, agent := net.Pipe()
	defer conn.Close()
	defer context.AfterFunc(call.Context(), func() { conn.Close() })()
	sb.guest.ServeConn(agent, sb.guest.ServeProxied)
	// A pipe's own deadline would retain its memory until it expired.
	defer time.AfterFunc(timeout, func() { conn.SetDeadline(time.Unix(1, 0)) }).Stop()

	encoder := json.NewEncoder(conn)
	encoder.SetEscapeHTML(false)
	go encoder.Encode(request) // an agent may reply before it has read the complete request
	if line, err = bufio.NewReader(conn).ReadBytes('\n'); len(line) == 0 {
		return nil, fmt.Errorf("read response: %w", err)
	}
	if err := json.Unmarshal(line, result); err != nil {
		return nil, fmt.Errorf("parse response: %s: %w", line, err)
	}
	return line, nil
}
