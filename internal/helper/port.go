package helper

import (
	"context"
	"errors"
	"net"
	"syscall"

	"github.com/rfb/rfb/internal/driver"
)

// portWindow is smaller than outputWindow, since a client may leave many connections unread.
const portWindow = 2 << 20

// DialPort implements [driver.Guest].
func (g *Guest) DialPort(ctx context.Context, port int) (net.Conn, error) {
	c, f, err := g.startCall(ctx, request{Op: "dial", Port: port, Credit: portWindow}, callTimeout)
	if isNotInstalled(err) {
		return g.Shell.DialPort(ctx, port)
	} else if err != nil {
		return nil, err
	}
	if _, err = decodeResponse(f, kindStart); err == nil {
		receive := func() (Frame, error) { return c.receive(context.Background(), 0) }
		return driver.NewConn(&portStream{dataReader{receive: receive}, c}, port, g.config.Shell.Background), nil
	}
	if c.cancel(); errors.Is(err, syscall.ECONNREFUSED) {
		err = driver.NewRefusedError(port)
	}
	return nil, err
}

// A portStream implements [driver.Duplex].
type portStream struct {
	dataReader
	channel *channel
}

func (s *portStream) Write(data []byte) (int, error) {
	return s.channel.sendInput(context.Background(), data)
}

func (s *portStream) CloseWrite() error {
	return s.channel.sendFrame(context.Background(), Frame{Kind: kindEnd})
}

// Close lets the helper deliver what has been written.
func (s *portStream) Close() error {
	s.channel.abort()
	return nil
}
