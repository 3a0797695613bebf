package rfbtest

import (
	"context"
	"fmt"
	"net"

	"github.com/rfb/rfb"
)

// Client returns a client of the server, the same one each time. Close closes it.
func (s *Server) Client() *rfb.RfbClient { return s.client }

// ClientOptions returns new options that point a client at the server, for a test
// that changes some or whose code creates its own client.
func (s *Server) ClientOptions() *rfb.Options {
	options := &rfb.Options{BaseURL: s.URL, Token: s.Token, AgentToken: s.AgentToken}
	if (s.options.Guest == StockAgent || s.options.Guest == OldRFBAgent) && !s.options.Remote {
		options.DialGuest = func(ctx context.Context, info rfb.SandboxInfo) (net.Conn, error) {
			return s.dialPrivateSocket(ctx, info.ID)
		}
	}
	return options
}

// dialPrivateSocket connects to an NDJSON agent that takes no token, and so is on a private socket.
func (s *Server) dialPrivateSocket(ctx context.Context, id string) (net.Conn, error) {
	guest := s.controller.GetGuest(id)
	if guest == nil {
		return nil, fmt.Errorf("sandbox %s: %w", id, rfb.ErrNotFound)
	}
	return new(net.Dialer).DialContext(ctx, "unix", getSocketPath(guest.Machine))
}

// Env returns the KEY=value lines that point a client in another process at the server.
func (s *Server) Env() []string {
	return []string{"FORKD_URL=" + s.URL, "FORKD_TOKEN=" + s.Token, "FORKD_AGENT_TOKEN=" + s.AgentToken}
}
