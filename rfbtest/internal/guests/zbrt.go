package guests

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/zbrt"
)

const (
	maxTurn       = 1800 * time.Second
	rememberedIDs = 64
)

var helloAck = zbrt.Hello{
	Name:         "rfb-zeroboot-guest",
	Capabilities: []string{"execute", "stream", "deadline", "health", "cancel", "filesystem"},
}

type zbrtConn struct {
	*conn
	clientName string // empty before the handshake
	turns      sync.WaitGroup

	mu         sync.Mutex         // held while a frame is answered or a turn ends, so that those keep their order
	ids        []zbrt.ID          // of recent turns, the active one last
	cancelTurn context.CancelFunc // nil unless a turn is active
	queue      *outputQueue       // of the active turn
	sessionErr error              // the old guest runs no more commands after a turn that failed
}

// ServeZBRT serves one connection to Firecracker's vsock socket, with RFB's ZBRT guest behind it.
func (s *Sandbox) ServeZBRT(socket net.Conn) {
	c := &zbrtConn{conn: s.accept(socket)}
	if preamble, _ := c.in.ReadLine(256); string(preamble) != "CONNECT 5000" {
		return
	}
	c.write([]byte("OK 1073741824\n"))
	for {
		frame, err := zbrt.ReadFrame(c.in)
		if err != nil || !c.serve(frame) {
			break
		}
	}
	socket.Close()
	c.mu.Lock()
	c.cancel(nil)
	c.mu.Unlock()
	c.turns.Wait()
}

// frames encodes the replies to one request.
type frames zbrt.ID

func (id frames) encodeFrame(kind zbrt.Kind, appendPayload func([]byte) []byte) []byte {
	return zbrt.AppendFrame(nil, kind, id, appendPayload)
}

func (id frames) encodeRawFrame(kind zbrt.Kind, payload []byte) []byte {
	return zbrt.Frame{Kind: kind, ID: id, Payload: payload}.Append(nil)
}

func (id frames) encodeFailure(message string) []byte {
	return id.encodeFrame(zbrt.KindError, zbrt.Failure{Code: 1, Message: message}.Append)
}

func (id frames) encodeHealthAck() []byte {
	return id.encodeFrame(zbrt.KindHealthAck, zbrt.Health{Healthy: true, Message: "ready"}.Append)
}

func (id frames) encodeExit(code int) []byte {
	return id.encodeFrame(zbrt.KindExit, zbrt.Exit{Code: int32(max(code, -1))}.Append)
}

var (
	kindOps = map[zbrt.Kind]string{
		zbrt.KindHello: "hello", zbrt.KindExecute: "exec", zbrt.KindCancel: "stop", zbrt.KindHealth: "ping",
	}
	fsOps = map[uint8]string{1: "ls", 2: "find", 3: "grep", 4: "read", 5: "write"}
)

// serve answers a frame and reports whether another may follow.
func (c *zbrtConn) serve(frame zbrt.Frame) bool {
	frame.Payload = bytes.Clone(frame.Payload) // a turn outlives the reader's buffer
	id, op := frames(frame.ID), kindOps[frame.Kind]
	var fs zbrt.Fs
	if frame.Kind == zbrt.KindFs && fs.Decode(frame.Payload) == nil {
		op = fsOps[fs.Op]
	}
	if frame.Kind == zbrt.KindHealth && c.answerLossCheck(frame.ID) {
		return true
	}
	r := c.beginRequest(op, fs.Path, frame.Payload, id.encodeFailure)
	if r == nil {
		return true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	response, err := c.handleFrame(frame, r)
	if err != nil {
		response = id.encodeFailure(formatRustError(err))
	}
	if response == nil {
		return true
	}
	r.finish(response)
	return !r.reset
}

// answerLossCheck answers a Health request that belongs to the latest turn. It is
// not reported as a ping, since it depends on how the output was split into frames.
func (c *zbrtConn) answerLossCheck(id zbrt.ID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.ids) == 0 || id != zbrt.GetHealthID(c.ids[len(c.ids)-1]) {
		return false
	}
	if ack := frames(id).encodeHealthAck(); c.queue == nil || !c.queue.offerAck(ack) {
		c.write(ack)
	}
	return true
}

// handleFrame returns the reply to frame, or nil if a turn has begun that will send it.
func (c *zbrtConn) handleFrame(frame zbrt.Frame, r *reply) ([]byte, error) {
	id := frames(frame.ID)
	if c.clientName == "" && frame.Kind != zbrt.KindHello && !c.Old {
		return nil, errors.New("protocol handshake required")
	}
	switch frame.Kind {
	case zbrt.KindHello:
		return id.encodeFrame(zbrt.KindHelloAck, helloAck.Append), c.handleHello(frame.Payload)
	case zbrt.KindHealth:
		if new(zbrt.Health).Decode(frame.Payload) != nil {
			return nil, newPayloadError("Health")
		}
		return id.encodeHealthAck(), nil
	case zbrt.KindExecute:
		return nil, c.startTurn(frame, r)
	case zbrt.KindCancel:
		var cancel zbrt.Cancel
		if cancel.Decode(frame.Payload) != nil {
			return nil, newPayloadError("Cancel")
		}
		return id.encodeRawFrame(zbrt.KindCancelAck, nil), c.cancel(cancel.Target)
	case zbrt.KindFs:
		result, err := c.handleFs(frame.Payload)
		return id.encodeRawFrame(zbrt.KindFsResult, result), err
	}
	return nil, errors.New("unsupported request kind")
}

func newPayloadError(kind string) error { return errors.New("invalid " + kind + " payload") }

func (c *zbrtConn) handleHello(payload []byte) error {
	var hello zbrt.Hello
	if hello.Decode(payload) != nil {
		return newPayloadError("Hello")
	}
	if strings.TrimSpace(hello.Name) == "" {
		return errors.New("client is required")
	}
	c.clientName = hello.Name
	return nil
}

func (c *zbrtConn) cancel(target *zbrt.ID) error {
	switch {
	case c.cancelTurn == nil:
	case target == nil || *target == c.ids[len(c.ids)-1]:
		c.cancelTurn()
	case !slices.Contains(c.ids, *target):
		return errors.New("cancel target does not match active request")
	}
	return nil
}

func (c *zbrtConn) startTurn(frame zbrt.Frame, r *reply) error {
	var exec zbrt.Execute
	switch {
	case exec.Decode(frame.Payload) != nil:
		return newPayloadError("Execute")
	case len(exec.Argv) == 0:
		return errors.New("argv is empty")
	case c.cancelTurn != nil:
		return errors.New("a turn is already active")
	case slices.Contains(c.ids, frame.ID):
		return errors.New("duplicate request id")
	case c.sessionErr != nil:
		return c.sessionErr
	}
	ctx, cancel := c.withTimeout(min(cmp.Or(time.Duration(exec.TimeoutMillis)*time.Millisecond, maxTurn), maxTurn))
	c.ids, c.cancelTurn = append(c.ids[max(0, len(c.ids)-rememberedIDs):], frame.ID), cancel
	queue := startOutputQueue(ctx, r.send, c.LossyIO && !c.Old, c.clientName == zbrt.ClientName && !c.Old)
	c.queue = queue
	c.turns.Go(func() {
		defer cancel()
		id := frames(frame.ID)
		code, err := c.runTurn(ctx, exec, id, queue)
		queue.close()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.cancelTurn, c.queue = nil, nil
		defer c.write(queue.takeAck())
		if err == nil {
			r.finish(id.encodeExit(code))
			return
		}
		if c.Old {
			c.sessionErr = fmt.Errorf("session already has an active request: %x", frame.ID)
		}
		r.finish(id.encodeFailure(err.Error()))
	})
	return nil
}

// runTurn sends the output and returns the exit code.
func (c *zbrtConn) runTurn(ctx context.Context, exec zbrt.Execute, id frames, queue *outputQueue) (int, error) {
	output := func(stderr bool) writerFunc {
		return func(data []byte) {
			if c.Old {
				data = replaceInvalidUTF8(data)
			}
			if len(data) > 0 {
				queue.addFrame(id.encodeFrame(zbrt.KindOutput, zbrt.Output{Stderr: stderr, Data: data}.Append))
			}
		}
	}
	dir, err := c.resolve(exec.Dir)
	if err != nil {
		return 0, err
	}
	if stdout, code, ok := c.runBuiltin(exec.Argv); ok {
		output(false)([]byte(stdout))
		return code, nil
	}
	process, err := c.StartProcess(exec.Argv, dir, nil)
	if err != nil {
		return -1, nil // the reason is never sent
	}
	process.DrainTimeout, process.KillAfterDrainTimeout = 5*time.Second, true
	process.SendInput(exec.Stdin)
	code, err := process.Wait(ctx, output(false), output(true))
	switch err {
	case nil:
		return code, nil
	case context.DeadlineExceeded:
		return 0, errors.New("command timed out")
	}
	return -1, nil
}
