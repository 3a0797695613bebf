package wire

import (
	"cmp"
	"context"
	"io/fs"
	"iter"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// A FileOp is one of the RFB guests' file actions, numbered as ZBRT does.
type FileOp uint8

// The file actions.
const (
	OpLs FileOp = iota + 1
	OpFind
	OpGrep
	OpRead
	OpWrite
)

// A FileRequest is one file action. Each Op reads only the fields that apply to it.
type FileRequest struct {
	Op         FileOp
	Path       string
	Pattern    string
	MaxResults int
	Offset     int64
	MaxBytes   int
	Data       []byte
	Append     bool
	Mode       fs.FileMode
}

// A FileProtocol encodes and decodes file actions. id matches a reply to its request
// in a protocol that has ids.
type FileProtocol interface {
	AppendFileRequest(dst []byte, req *FileRequest) (out []byte, id [16]byte)
	// ReadFileReply fills reply, or returns the guest's error.
	ReadFileReply(c *Conn, id [16]byte, reply *Reply) error
}

// A Step is one request of a pipeline and the handler of its reply.
// remoteErr is the guest's error, if it sent one; reply is valid only during the call.
type Step struct {
	FileRequest
	Handle func(reply *Reply, remoteErr error) error
}

// Exchange runs one step and waits for its reply.
func (c *Conn) Exchange(protocol FileProtocol, step Step) error {
	request, id := protocol.AppendFileRequest(c.Out, &step.FileRequest)
	if err := c.Send(request); err != nil {
		return err
	}
	return c.handleReply(protocol, id, step.Handle)
}

func (c *Conn) handleReply(protocol FileProtocol, id [16]byte, handle func(*Reply, error) error) error {
	var reply Reply
	err := protocol.ReadFileReply(c, id, &reply)
	if err != nil && driver.ClassifyError(err).Class != driver.ClassRemote {
		return err
	}
	return handle(&reply, err)
}

// Pipeline sends steps with at most window in flight, and handles the replies in
// order. timeout bounds the wait for each reply. When ctx ends or a step fails,
// it stops sending and waits for the replies to the steps already sent. steps runs
// on its own goroutine, because a peer stops reading while its writes are
// blocked; it may reuse a step's Data once yield returns.
func (c *Conn) Pipeline(ctx context.Context, protocol FileProtocol, window int, timeout time.Duration, steps iter.Seq2[Step, error]) error {
	type pending struct {
		id     [16]byte
		handle func(*Reply, error) error
	}
	c.eagerAcks = true
	c.socket.SetWriteDeadline(time.Time{})
	sending, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	slots, inFlight := make(chan struct{}, window), make(chan pending, window)
	go func() {
		defer close(inFlight)
		for step, err := range steps {
			if err != nil {
				abort(err)
				return
			}
			if slots <- struct{}{}; sending.Err() != nil {
				return
			}
			request, id := protocol.AppendFileRequest(c.Out, &step.FileRequest)
			inFlight <- pending{id, step.Handle}
			if c.Send(request) != nil {
				return // reading this step's reply reports the failure
			}
		}
	}()
	failed, broken := false, false
	for next := range inFlight {
		if failed {
			next.handle = func(*Reply, error) error { return nil }
		}
		if !broken {
			c.socket.SetReadDeadline(time.Now().Add(timeout))
			if err := c.handleReply(protocol, next.id, next.handle); err != nil {
				abort(err)
				failed, broken = true, driver.ClassifyError(err).Class != driver.ClassRemote
			}
			if broken {
				c.Retire()
				c.Close()
			}
		}
		<-slots
	}
	return cmp.Or(ctx.Err(), context.Cause(sending))
}
