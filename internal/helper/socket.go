package helper

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

const (
	// ackInterval is how many bytes a socket receives between acknowledgments, so that small calls need none.
	ackInterval = 1 << 20
	// maxUnackedSize bounds what is kept for a helper that acknowledges nothing. It exceeds any socket's buffers.
	maxUnackedSize = 32 << 20
	// maxResumeCount bounds consecutive connections that deliver no frame.
	maxResumeCount = 8
	goodbyeTimeout = 100 * time.Millisecond
)

// NewSocketDial takes over a connection to the stock agent. If the helper cannot
// find that connection in the agent, its session is relayed through eval.
func NewSocketDial(endpoint wire.Endpoint, eval EvalFunc) DialFunc {
	return func(ctx context.Context) (Stream, error) {
		s := &socketStream{endpoint: endpoint, name: rand.Text()}
		s.ctx, s.cancel = context.WithCancel(context.Background())
		err := s.connect(ctx, -1, false)
		if err == errSessionLost {
			err = s.connect(ctx, -1, true)
		}
		if err == nil {
			return s, nil
		}
		if s.cancel(); err == errSessionLost {
			return NewEvalDial(eval)(ctx)
		}
		return nil, err
	}
}

// A socketStream outlives its connection. Each side keeps what it has sent until
// the other acknowledges it, and repeats the rest on the next connection.
type socketStream struct {
	endpoint wire.Endpoint
	name     string
	ctx      context.Context // ends at Close
	cancel   context.CancelFunc
	in       io.Reader // only the session's reader uses it
	writing  sync.Mutex

	mu          sync.Mutex
	conn        net.Conn
	unacked     []byte
	ackedOffset int64 // of unacked
	sentOffset  int64 // on conn
}

// connect continues the helper's output at outputOffset, or starts a session if
// that is negative. It returns errSessionLost if the agent replies instead of the helper.
func (s *socketStream) connect(ctx context.Context, outputOffset int64, mayInstall bool) error {
	dialCtx, cancel := context.WithTimeout(ctx, s.endpoint.Timeout)
	defer cancel()
	conn, err := s.endpoint.Dial(dialCtx)
	if err != nil {
		return driver.WrapIOError(dialCtx, err)
	}
	code := fmt.Sprintf("%s.take_over_connection('%s', %d)", getModuleExpression(mayInstall), s.name, outputOffset)
	greeting, reply, err := runHandshake(ctx, conn, append(wire.AppendString([]byte(`{"action":"eval","code":`), code), "}\n"...))
	if greeting == nil {
		if err == nil {
			if err = new(wire.Reply).Parse(reply); err == nil {
				err = errSessionLost
			}
		}
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil || greeting.inputOffset < s.ackedOffset || greeting.inputOffset > s.ackedOffset+int64(len(s.unacked)) {
		conn.Close()
		return driver.NewDecodeError("cannot resume the helper's input at offset %d", greeting.inputOffset)
	}
	s.conn, s.in, s.sentOffset = conn, greeting.rest, greeting.inputOffset
	return nil
}

// resume replaces a broken connection. outputOffset is the end of the last complete frame received.
func (s *socketStream) resume(outputOffset int64) error {
	s.mu.Lock()
	s.conn.Close()
	s.mu.Unlock()
	var err error
	driver.Retry(s.ctx, func() error {
		if err = s.ctx.Err(); err == nil {
			err = s.connect(s.ctx, outputOffset, false)
		}
		if errors.Is(err, errSessionLost) {
			return nil
		}
		return err
	})
	if err == nil {
		go s.Write(nil) // the helper may not read until its own backlog has been read
	}
	return err
}

func (s *socketStream) Read(buffer []byte) (int, error) { return s.in.Read(buffer) }

// Write never fails: it closes a broken connection, so that Read does. data must be whole frames.
func (s *socketStream) Write(data []byte) (int, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	s.unacked = append(s.unacked, data...)
	conn, unsent := s.conn, s.unacked[s.sentOffset-s.ackedOffset:]
	s.sentOffset += int64(len(unsent))
	end := s.sentOffset
	s.mu.Unlock()
	if _, err := conn.Write(unsent); err != nil {
		conn.Close()
	} else {
		s.acknowledge(end - maxUnackedSize)
	}
	return len(data), nil
}

func (s *socketStream) acknowledge(offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if offset = min(offset, s.sentOffset); offset > s.ackedOffset {
		s.unacked, s.ackedOffset = s.unacked[offset-s.ackedOffset:], offset
	}
}

// Close cancels the session in the helper. If a write is in progress, the session's lease does.
func (s *socketStream) Close() error {
	s.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writing.TryLock() {
		defer s.writing.Unlock()
		s.conn.SetWriteDeadline(time.Now().Add(goodbyeTimeout))
		s.conn.Write(Frame{Kind: kindCancel}.Append(nil))
	}
	return s.conn.Close()
}
