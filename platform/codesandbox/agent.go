package codesandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/msgpack"
	"github.com/rfb/rfb/internal/websocket"
)

const (
	protocolVersion   = "0.367.10"
	callTimeout       = 90 * time.Second
	keepaliveInterval = 10 * time.Second
)

var errUnresponsive = fmt.Errorf("the sandbox did not respond within %v: %w", callTimeout, context.DeadlineExceeded)

// An agent is one WebSocket to the program that serves a VM's files and terminals,
// in MessagePack. Calls may overlap, and the program may run them in any order.
type agent struct {
	conn      *websocket.Conn
	workspace string
	bootType  string
	lifetime  context.Context // its cause is why the connection ended
	close     context.CancelCauseFunc
	outbox    chan []byte // so that no caller blocks in a write

	mu        sync.Mutex
	nextID    int64
	pending   map[int64]func(reply msgpack.Map) // called with mu held
	terminals terminals
}

func newAgent(parent context.Context, conn *websocket.Conn, vm startResponse) *agent {
	a := &agent{conn: conn, workspace: vm.Workspace, bootType: vm.BootType, outbox: make(chan []byte), pending: map[int64]func(msgpack.Map){}}
	a.lifetime, a.close = context.WithCancelCause(parent)
	return a
}

// serve runs the connection until its lifetime ends, and then closes it.
func (a *agent) serve() {
	var workers sync.WaitGroup
	workers.Go(func() { a.close(a.readLoop()) })
	workers.Go(func() { a.close(a.writeLoop()) })
	a.sendKeepalives()
	a.conn.Close()
	workers.Wait()
}

// join must be the first call. Without asyncProgress the agent replies only once it is
// ready, which after a cold boot can take an entire image build.
func (a *agent) join(ctx context.Context) error {
	_, err := a.call(ctx, "client/join", msgpack.Map{
		"clientInfo":    msgpack.Map{"protocolVersion": protocolVersion, "appId": "sdk"},
		"asyncProgress": a.bootType == bootCold,
		"subscriptions": msgpack.Map{"shell": msgpack.Map{"status": true}},
	})
	return err
}

// sendKeepalives prevents hibernation and detects a dead connection.
func (a *agent) sendKeepalives() {
	for ticks := time.Tick(keepaliveInterval); ; {
		select {
		case <-a.lifetime.Done():
			return
		case <-ticks:
			if _, err := a.call(a.lifetime, "system/update", nil); errors.Is(err, errUnresponsive) {
				a.close(newDisconnectError(err))
			}
		}
	}
}

// newDisconnectError does not wrap err: an io.EOF in the chain could be mistaken for the end of a file.
func newDisconnectError(err error) error {
	return driver.NewTransportError(fmt.Errorf("lost the connection to the sandbox: %v", err))
}

// getContextError returns nil if ctx is active. A cause that the caller attached to its
// context is replaced by ctx.Err, which errors must match.
func getContextError(ctx context.Context) error {
	if context.Cause(ctx) == errUnresponsive {
		return errUnresponsive
	}
	return ctx.Err()
}

func (a *agent) writeLoop() error {
	for {
		select {
		case <-a.lifetime.Done():
			return nil
		case message := <-a.outbox:
			if err := a.conn.Write(websocket.Binary, message); err != nil {
				return newDisconnectError(err)
			}
		}
	}
}

func (a *agent) readLoop() error {
	for {
		kind, data, err := a.conn.Read()
		if err != nil {
			return newDisconnectError(err)
		}
		if kind == websocket.Text {
			continue // a heartbeat
		}
		message, err := msgpack.Decode(data)
		if err != nil {
			return driver.NewDecodeError("the sandbox's agent sent an invalid message: %v", err)
		}
		if err := a.dispatchMessage(message); err != nil {
			return err
		}
	}
}

func (a *agent) dispatchMessage(message msgpack.Map) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	id, isReply := message.GetInt("id")
	switch {
	case isReply:
		if deliver := a.pending[id]; deliver != nil {
			delete(a.pending, id)
			deliver(message)
		}
		return nil
	case message.GetString("method") == "system/hibernate":
		return errSuspended
	default:
		return a.terminals.handleNotification(message)
	}
}

// call sends one request, once, and returns its result.
func (a *agent) call(ctx context.Context, method string, params msgpack.Map) (msgpack.Map, error) {
	return a.callWithObserver(ctx, method, params, func(msgpack.Map) {})
}

// callWithObserver is call, and passes the result to observe, with mu held, before any
// later message is dispatched.
func (a *agent) callWithObserver(ctx context.Context, method string, params msgpack.Map, observe func(result msgpack.Map)) (msgpack.Map, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, errUnresponsive)
	defer cancel()
	if err := cmp.Or(ctx.Err(), context.Cause(a.lifetime)); err != nil {
		return nil, driver.MarkNotRun(err)
	}
	replies := make(chan msgpack.Map, 1)
	id, unregister := a.registerCall(func(reply msgpack.Map) {
		observe(reply.GetMap("result"))
		replies <- reply
	})
	defer unregister()
	outbox, request := a.outbox, msgpack.Encode(msgpack.Map{"method": method, "params": params, "id": id})
	for {
		var err error
		select {
		case outbox <- request:
			outbox, request = nil, nil
		case reply := <-replies:
			return parseReply(method, reply)
		case <-ctx.Done():
			err = getContextError(ctx)
		case <-a.lifetime.Done():
			if len(replies) == 0 {
				err = context.Cause(a.lifetime)
			}
		}
		if err != nil && request != nil {
			return nil, driver.MarkNotRun(err)
		} else if err != nil {
			return nil, driver.MarkMayHaveRun(err)
		}
	}
}

func (a *agent) registerCall(deliver func(reply msgpack.Map)) (id int64, unregister func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	id = a.nextID
	a.nextID++
	a.pending[id] = deliver
	return id, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.pending, id)
	}
}

// recreateWorkspace reports whether the workspace was missing and exists again.
// Every terminal starts there, so none can be created without it.
func (a *agent) recreateWorkspace(ctx context.Context) bool {
	_, err := a.call(ctx, "fs/stat", msgpack.Map{"path": a.workspace})
	if rejection, ok := errors.AsType[*agentError](err); !ok || rejection.code != codeFileError {
		return false
	}
	_, err = a.call(ctx, "fs/mkdir", msgpack.Map{"path": a.workspace, "recursive": true})
	return err == nil
}

// An agentError is the agent's error reply to a call.
type agentError struct {
	method, message string
	code            int64
}

const (
	codeNoAccess  = 2
	codeFileError = 102
)

func (r *agentError) Error() string {
	text := fmt.Sprintf("the sandbox rejected %s: %.500q", r.method, r.message)
	if r.code == codeNoAccess {
		text += " (the API key needs the scope sandbox:edit_code)"
	}
	return text
}

func parseReply(method string, reply msgpack.Map) (msgpack.Map, error) {
	if status, ok := reply.GetInt("status"); ok && status == 0 {
		return reply.GetMap("result"), nil
	}
	failure := reply.GetMap("error")
	code, _ := failure.GetInt("code")
	rejection := &agentError{method: method, message: failure.GetString("message"), code: code}
	return nil, driver.NewRemoteError(rejection, "%v", rejection)
}
