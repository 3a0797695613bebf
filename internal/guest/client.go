// Package guest is the NDJSON client (one JSON object per line) of the RFB agent
// and of the stock agent, which is forkd's Python agent.
package guest

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"

	"github.com/rfb/rfb/internal/wire"
)

// A Client is connected to one agent.
type Client struct {
	wire.Pool
	token         string
	lacksAuth     atomic.Bool
	stock         atomic.Bool
	halvesReplies atomic.Bool
}

// New returns a client that authenticates with token, unless that is empty.
func New(endpoint wire.Endpoint, token string) *Client {
	c := &Client{token: token}
	c.Pool = wire.Pool{Endpoint: endpoint, Handshake: c.authenticate, HealthCheck: func(conn *wire.Conn) error {
		return c.ping(conn, new(Agent))
	}}
	c.MayQueue = func() bool { return !c.stock.Load() }
	return c
}

// An Agent describes the server that replied to a ping.
type Agent struct {
	Alive    bool   // pong was true
	Stock    bool   // forkd's Python agent and not RFB's
	Language string // what the stock agent evaluates: "python" or "node"
}

// Identify decodes a reply to ping. A peer without the stock agent's fields counts as the RFB agent.
func Identify(reply *wire.Reply) Agent {
	language := reply.AgentLang.DecodeText()
	agent := Agent{Alive: reply.Pong.IsTrue()}
	switch {
	case language == "node":
		agent.Stock, agent.Language = true, language
	case language == "python" || language != "rust" && reply.Numpy.IsPresent():
		agent.Stock, agent.Language = true, "python"
	}
	return agent
}

// Ping identifies the agent.
func (c *Client) Ping(ctx context.Context) (agent Agent, err error) {
	err = c.Do(ctx, wire.Call{Timeout: c.Timeout, Idempotent: true}, func(conn *wire.Conn) error {
		return c.ping(conn, &agent)
	})
	return agent, err
}

func (c *Client) ping(conn *wire.Conn, agent *Agent) error {
	var reply wire.Reply
	if err := c.roundTrip(conn, newRequest(conn.Out, "ping").finish(), &reply, wire.MaxLine); err != nil {
		return err
	}
	if *agent = Identify(&reply); agent.Stock {
		c.stock.Store(true)
		conn.Retire()
	}
	c.halvesReplies.Store(reply.ProtocolVersion.IsPresent())
	return reply.GetError()
}

// MayHalveReplies reports whether the last ping came from an agent that may
// halve a command's output until the reply fits in a line. Older ones fail instead.
func (c *Client) MayHalveReplies() bool { return c.halvesReplies.Load() }

func (c *Client) authenticate(conn *wire.Conn) error {
	if c.token == "" || c.lacksAuth.Load() {
		return nil
	}
	var reply wire.Reply
	if err := c.roundTrip(conn, newRequest(conn.Out, "auth").addString("token", c.token).finish(), &reply, wire.MaxLine); err != nil {
		return err
	}
	err := reply.GetError()
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		// This agent does not support authentication, and the stock one has closed the connection.
		c.lacksAuth.Store(true)
		return wire.ErrRedial
	case err == nil && !reply.OK.IsTrue():
		return wire.NewGuestError("authentication failed")
	}
	return err
}

func (c *Client) roundTrip(conn *wire.Conn, request []byte, reply *wire.Reply, replyLimit int) error {
	if c.stock.Load() {
		conn.Retire() // it serves one request per connection
	}
	if err := conn.Send(request); err != nil {
		return err
	}
	return readReply(&conn.In, reply, replyLimit)
}

func readReply(in *wire.Reader, reply *wire.Reply, limit int) error {
	line, err := readNonBlankLine(in, limit)
	if err != nil {
		return err
	}
	return reply.Parse(line)
}

// readNonBlankLine returns the next line that is not blank.
func readNonBlankLine(in *wire.Reader, limit int) ([]byte, error) {
	for {
		if line, err := in.ReadLine(limit); err != nil || len(bytes.TrimSpace(line)) > 0 {
			return line, err
		}
	}
}
