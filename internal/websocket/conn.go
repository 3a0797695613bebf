// Package websocket is the part of RFC 6455 that CodeSandbox's agent and Daytona's terminals need:
// complete messages of bounded size, with no extensions or subprotocols.
package websocket

import (
	"bufio"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// maxMessageSize is the size in bytes of the largest message that Read accepts.
const maxMessageSize = 16 << 20

// closeTimeout bounds the wait for a peer that has stopped reading.
const closeTimeout = 250 * time.Millisecond

// A Conn is one end of a connection. Read has one caller at a time; Write and
// Close are safe for concurrent use. After any error, only Close may be called.
type Conn struct {
	in     *bufio.Reader
	out    io.WriteCloser
	client bool

	closeStatus CloseStatus

	writeMu     sync.Mutex
	frame       []byte                 // reused by each write
	pendingPing atomic.Pointer[[]byte] // the payload of the last ping, until it is answered
}

func newConn(in io.Reader, out io.WriteCloser, client bool) *Conn {
	return &Conn{in: bufio.NewReader(in), out: out, client: client}
}

// Read returns the next message and answers any pings before it. It returns io.EOF
// once the peer has sent a close frame.
func (c *Conn) Read() (kind Kind, message []byte, err error) {
	for {
		h, err := readHeader(c.in)
		switch {
		case err != nil:
		case (h.key != nil) == c.client:
			err = errors.New("websocket: a client must mask its frames and a server must not")
		case h.kind == closeFrame || h.kind == ping || h.kind == pong:
			err = c.handleControlFrame(h)
		case h.kind > Binary || (h.kind == continuation) == (kind == continuation):
			err = fmt.Errorf("websocket: unexpected frame of kind %d", h.kind)
		case h.length > uint64(maxMessageSize-len(message)):
			err = fmt.Errorf("websocket: message exceeds %d bytes", maxMessageSize)
		default:
			kind = max(kind, h.kind)
			if message, err = c.appendPayload(message, h); err == nil && h.final {
				return kind, message, nil
			}
		}
		if err != nil {
			return 0, nil, err
		}
	}
}

func (c *Conn) appendPayload(b []byte, h header) ([]byte, error) {
	start := len(b)
	b = slices.Grow(b, int(h.length))[:start+int(h.length)]
	err := readFull(c.in, b[start:])
	applyMask(b[start:], h.key)
	return b, err
}

func (c *Conn) handleControlFrame(h header) error {
	if !h.final || h.length > maxShortLength {
		return fmt.Errorf("websocket: control frame is fragmented or exceeds %d bytes", maxShortLength)
	}
	payload, err := c.appendPayload(nil, h)
	switch {
	case err != nil:
		return err
	case h.kind == closeFrame:
		if len(payload) >= 2 {
			c.closeStatus = CloseStatus{binary.BigEndian.Uint16(payload), string(payload[2:])}
		}
		return io.EOF
	case h.kind == ping && c.pendingPing.Swap(&payload) == nil:
		// Reading must continue during a long write, or two peers that both write deadlock.
		go c.sendPong()
	}
	return nil
}

func (c *Conn) sendPong() {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	c.writeFrame(pong, *c.pendingPing.Swap(nil)) // the next Read reports a failure
}

// Write sends one message in one frame.
func (c *Conn) Write(kind Kind, message []byte) error {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	return c.writeFrame(kind, message)
}

func (c *Conn) writeFrame(kind Kind, payload []byte) error {
	h := header{kind: kind, final: true, length: uint64(len(payload))}
	if c.client {
		h.key = make([]byte, 4)
		rand.Read(h.key)
	}
	c.frame = append(h.appendTo(c.frame[:0]), payload...)
	applyMask(c.frame[len(c.frame)-len(payload):], h.key)
	_, err := c.out.Write(c.frame)
	return err
}

// Ping keeps a proxy from closing an idle connection. Read discards the response.
func (c *Conn) Ping() error { return c.Write(ping, nil) }

// A CloseStatus is the payload of a close frame. The zero value is an empty one.
type CloseStatus struct {
	Code   uint16
	Reason string
}

// GetCloseStatus returns what the peer sent, once Read has returned io.EOF.
func (c *Conn) GetCloseStatus() CloseStatus { return c.closeStatus }

// Close sends a close frame if the peer is still reading, and interrupts any Read or Write
// in progress.
func (c *Conn) Close() { c.CloseWithStatus(CloseStatus{}) }

// CloseWithStatus is Close with a payload.
func (c *Conn) CloseWithStatus(status CloseStatus) {
	var payload []byte
	if status.Code != 0 {
		payload = append(binary.BigEndian.AppendUint16(nil, status.Code), status.Reason...)
	}
	abort := time.AfterFunc(closeTimeout, func() { c.out.Close() })
	defer abort.Stop()
	c.Write(closeFrame, payload)
	c.out.Close()
}
