package zbrt

import (
	"context"
	"fmt"
	"regexp"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

// ClientName identifies this SDK in Hello.
const ClientName = "rfb-sdk-go"

var (
	hello = Hello{Name: ClientName, Capabilities: []string{"execute", "stream", "deadline", "health", "cancel", "filesystem"}}

	vsockAccepted = regexp.MustCompile(`^OK \d+\r?$`)
)

// A Client is connected to one ZBRT guest.
type Client struct {
	wire.Pool
	vsockPort      uint32
	blocksOnOutput driver.Lazy[bool]
}

// New returns a client. With a vsockPort, each connection is Firecracker's
// vsock socket, on which it first requests that port.
func New(endpoint wire.Endpoint, vsockPort uint32) *Client {
	c := &Client{vsockPort: vsockPort}
	c.Pool = wire.Pool{Endpoint: endpoint, Handshake: c.performHandshake, HealthCheck: checkHealth}
	return c
}

// Ping succeeds if the guest reports that it is healthy.
func (c *Client) Ping(ctx context.Context) error {
	return c.Do(ctx, wire.Call{Timeout: c.Timeout, Idempotent: true}, checkHealth)
}

func (c *Client) performHandshake(conn *wire.Conn) error {
	if err := c.connectVsock(conn); err != nil {
		return err
	}
	payload, err := roundTrip(conn, KindHello, hello.Append, KindHelloAck)
	if err == nil {
		err = new(Hello).Decode(payload)
	}
	if err != nil {
		return driver.NewTransportError(fmt.Errorf("ZBRT handshake: %w", driver.WrapIOError(context.Background(), err)))
	}
	return nil
}

func (c *Client) connectVsock(conn *wire.Conn) error {
	if c.vsockPort == 0 {
		return nil
	}
	if err := requestVsockPort(conn, c.vsockPort); err != nil {
		return driver.NewTransportError(fmt.Errorf("vsock port %d: %w", c.vsockPort, err))
	}
	return nil
}

func requestVsockPort(conn *wire.Conn, port uint32) error {
	if err := conn.Send(fmt.Appendf(conn.Out, "CONNECT %d\n", port)); err != nil {
		return err
	}
	line, err := conn.In.ReadLine(256)
	if err != nil {
		return driver.WrapIOError(context.Background(), err)
	}
	if !vsockAccepted.Match(line) {
		return fmt.Errorf("unexpected reply %s", wire.FormatExcerpt(line))
	}
	return nil
}

func checkHealth(conn *wire.Conn) error {
	payload, err := roundTrip(conn, KindHealth, Health{Healthy: true}.Append, KindHealthAck)
	if err != nil {
		return err
	}
	var health Health
	if err := health.Decode(payload); err != nil || health.Healthy {
		return err
	}
	return driver.NewRemoteError(nil, "the guest reports that it is not healthy: %.200q", health.Message)
}

func roundTrip(conn *wire.Conn, kind Kind, appendPayload func([]byte) []byte, expected Kind) ([]byte, error) {
	id := newID()
	if err := conn.Send(AppendFrame(conn.Out, kind, id, appendPayload)); err != nil {
		return nil, err
	}
	return readExpectedReply(&conn.In, id, expected)
}

func readExpectedReply(in *wire.Reader, id ID, expected Kind) ([]byte, error) {
	switch frame, err := readRaw(in); {
	case err != nil:
		return nil, err
	case *frame.getID() != id:
		return nil, newIDMismatchError(frame, id)
	case frame.getKind() != expected:
		return nil, newUnexpectedFrameError(frame)
	default:
		return frame.getPayload(), nil
	}
}

func newIDMismatchError(frame rawFrame, expected ID) error {
	return driver.NewDecodeError("a reply has request id %x, expected %x", *frame.getID(), expected)
}

// newUnexpectedFrameError reports a frame of an unexpected kind: the guest's error, or a protocol violation.
func newUnexpectedFrameError(frame rawFrame) error {
	if frame.getKind() != KindError {
		return driver.NewDecodeError("unexpected reply of frame kind %d", frame.getKind())
	}
	var failure Failure
	if err := failure.Decode(frame.getPayload()); err != nil {
		return err
	}
	return wire.NewGuestError(failure.Message)
}
