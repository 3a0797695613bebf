package forkd

import (
	"context"
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
	"github.com/rfb/rfb/internal/wire"
)

const (
	// MaxBody is the largest request body that the controller accepts.
	MaxBody = 2 << 20
	// maxEvalReplySize bounds an expression's value, which the controller does not.
	maxEvalReplySize = 256 << 20
	// proxyGracePeriod is the controller's own allowance for dialing the agent and receiving its reply.
	proxyGracePeriod = 10 * time.Second
)

var agentDialError = regexp.MustCompile(`^(ping|exec|eval): connect `)

// Ping returns the agent's own reply to a ping.
func (c *Client) Ping(ctx context.Context, id string) (json.RawMessage, error) {
	req := newPostRequest(nil, "sandboxes", id, "ping")
	req.NoTimeout = false
	var reply json.RawMessage
	err := c.call(ctx, req, &reply)
	return reply, driver.MarkNotRun(err)
}

// Exec proxies a command. The controller drops the agent's errors and flags, so
// exit codes 0 and 1 may mean that nothing ran.
func (c *Client) Exec(ctx context.Context, id string, argv []string, timeout time.Duration) (*driver.ExecResult, error) {
	body := struct {
		Args        []string `json:"args"`
		TimeoutSecs int64    `json:"timeout_secs"`
	}{argv, driver.CeilSeconds(timeout)}
	var reply wire.Reply
	err := c.callProxyRoute(ctx, newPostRequest(body, "sandboxes", id, "exec"), timeout+time.Second+proxyGracePeriod, &reply)
	if err != nil && !parseQuotedReply(err, &reply) {
		return nil, err
	}
	return reply.DecodeExecResult()
}

// Eval proxies an expression, and waits at most timeout for the reply.
func (c *Client) Eval(ctx context.Context, id, code string, timeout time.Duration, reply *wire.Reply) error {
	req := newPostRequest(map[string]string{"code": code}, "sandboxes", id, "eval")
	req.MaxResponseBytes = maxEvalReplySize
	return c.callProxyRoute(ctx, req, timeout, reply)
}

func (c *Client) callProxyRoute(ctx context.Context, req rest.Request, timeout time.Duration, reply *wire.Reply) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer c.closeIdleIfClosed()
	body, _, err := c.api.Bytes(ctx, req)
	if failure := rest.AsFailure(err); failure != nil && agentDialError.MatchString(failure.Text) {
		return driver.MarkNotRun(err)
	}
	if err != nil {
		return classifyResponse(err)
	}
	return reply.Parse(body)
}

// parseQuotedReply recovers an agent's reply from the 500 in which the controller
// quotes one that it could not read: a timeout, a signal, or output that is not text.
func parseQuotedReply(err error, reply *wire.Reply) bool {
	failure := rest.AsFailure(err)
	if failure == nil || failure.Status != http.StatusInternalServerError {
		return false
	}
	quoted, found := strings.CutPrefix(failure.Text, "exec: parse response: ")
	var object json.RawMessage
	return found && json.NewDecoder(strings.NewReader(quoted)).Decode(&object) == nil && reply.Parse(object) == nil
}
