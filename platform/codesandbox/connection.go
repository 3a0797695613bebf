package codesandbox

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/msgpack"
	"github.com/rfb/rfb/internal/shell"
)

// agentIdleTimeout is how long an unused WebSocket stays open. It keeps its VM from hibernating.
const agentIdleTimeout = 30 * time.Second

var (
	errIdle      = errors.New("the idle connection to the sandbox was closed")
	errSuspended = driver.NewRemoteError(nil, "the sandbox was suspended while in use")
)

// A connection implements driver.Connection. It opens a WebSocket to the VM's
// agent on demand, and replaces one that was dropped or closed when idle.
//
// Connecting also resumes a VM. Only a new API call may do that, so that the polls
// of a running command do not undo another client's Suspend.
type connection struct {
	platform   *platform
	id         string
	start      startOptions
	envKey     string
	isCreating atomic.Bool // the sandbox has no state to lose yet
	// waitForBoot runs on each new WebSocket, before any other use.
	waitForBoot func(*agent, context.Context) error

	shell    driver.Lazy[*shell.Shell]
	dialLock chan struct{} // a mutex whose waiters observe their contexts

	mu            sync.Mutex
	agent         *agent // the latest; it may have failed
	suspended     bool   // by this handle
	userCount     int
	idleTimer     *time.Timer
	closeWhenIdle bool
}

func (p *platform) newConnection(id string, start startOptions) *connection {
	return &connection{platform: p, id: id, start: start, waitForBoot: (*agent).waitForContainer, dialLock: make(chan struct{}, 1)}
}

// GetGuest starts every API call, so it resumes the VM if necessary.
func (c *connection) GetGuest(ctx context.Context) (driver.Guest, error) { return c.getShell(ctx) }

func (c *connection) getShell(ctx context.Context) (*shell.Shell, error) {
	if err := c.resume(ctx); err != nil {
		return nil, err
	}
	return c.shell.Get(ctx, func(ctx context.Context) (*shell.Shell, error) {
		env, err := c.loadEnv(ctx)
		return c.newShell(env), err
	})
}

func (c *connection) newShell(env map[string]string) *shell.Shell {
	return shell.New(shell.Config{
		Run: c.run, RunWithEnv: c.runWithEnv, PutFile: c.putFile, GetFile: c.getFile, Env: env,
		Workdir: ".", MaxReply: maxReplySize, Background: c.platform.config.Background,
	})
}

func (c *connection) Ping(ctx context.Context) error {
	guest, err := c.getShell(ctx)
	if err != nil {
		return err
	}
	return shell.Connection{Shell: guest}.Ping(ctx)
}

func (c *connection) GetTransport() string { return "" }

// CloseIdleConnections closes the WebSocket as soon as no request is using it.
func (c *connection) CloseIdleConnections() {
	c.addUsers(1)
	defer c.addUsers(-1)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closeWhenIdle = true
}

// disconnect closes the WebSocket, and fails its requests with cause.
func (c *connection) disconnect(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.suspended = cause == errSuspended
	if c.agent != nil {
		c.agent.close(cause)
	}
}

// addUsers changes the number of requests in progress, and starts the idle timer at zero.
func (c *connection) addUsers(delta int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idleTimer != nil {
		c.idleTimer.Stop()
	}
	switch c.userCount += delta; {
	case c.userCount > 0:
	case c.agent == nil:
		c.closeWhenIdle = false
	case c.closeWhenIdle:
		c.agent.close(errIdle)
		c.closeWhenIdle = false
	default:
		c.idleTimer = time.AfterFunc(agentIdleTimeout, c.CloseIdleConnections)
	}
}

// resume connects to the agent, and starts the VM if it is not running.
func (c *connection) resume(ctx context.Context) error {
	c.addUsers(1)
	defer c.addUsers(-1)
	_, err := c.getAgent(ctx, true)
	return driver.MarkNotRun(err)
}

// withAgent runs use, after reconnecting if necessary. It repeats use only after the agent
// has rejected it for a missing workspace.
func (c *connection) withAgent[T any](ctx context.Context, use func(*agent) (T, error)) (result T, err error) {
	c.addUsers(1)
	defer c.addUsers(-1)
	a, err := c.getAgent(ctx, false)
	if err != nil {
		return result, driver.MarkNotRun(err)
	}
	result, err = use(a)
	if _, isRejected := errors.AsType[*agentError](err); isRejected && a.recreateWorkspace(ctx) {
		return use(a)
	}
	return result, err
}

// callOnFile sends a request for the file name in the workspace.
func (c *connection) callOnFile(ctx context.Context, method, name string, params msgpack.Map) (msgpack.Map, error) {
	return c.withAgent(ctx, func(a *agent) (msgpack.Map, error) {
		params["path"] = a.workspace + "/" + name
		return a.call(ctx, method, params)
	})
}

func (c *connection) getAgent(ctx context.Context, mayResume bool) (*agent, error) {
	select {
	case c.dialLock <- struct{}{}:
		defer func() { <-c.dialLock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	c.mu.Lock()
	previous, suspended := c.agent, c.suspended
	c.mu.Unlock()
	if previous != nil {
		switch cause := context.Cause(previous.lifetime); {
		case cause == nil:
			return previous, nil
		case cause == driver.ErrClosed:
			return nil, cause
		case mayResume:
		case suspended || cause == errSuspended:
			return nil, errSuspended
		case cause != errIdle:
			if err := c.checkRunning(ctx); err != nil {
				return nil, err
			}
		}
	}
	return c.connect(ctx)
}

func (c *connection) connect(ctx context.Context) (*agent, error) {
	a, err := c.platform.startVM(ctx, c.id, c.start)
	if errors.Is(err, driver.ErrNotFound) {
		if _, getErr := c.platform.getRecord(ctx, c.id); getErr != nil {
			err = getErr
		}
	}
	if err != nil {
		return nil, err
	}
	if err := c.waitForBoot(a, ctx); err != nil {
		a.close(err)
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.agent, c.suspended = a, false
	return a, nil
}

// checkRunning fails if the VM has stopped. Setting its idle timeout is the only
// request that reports its current state and does not resume it. That is not
// possible on another program's sandbox, whose timeout is unknown.
func (c *connection) checkRunning(ctx context.Context) error {
	if c.start.IdleSeconds == 0 {
		return nil
	}
	request := newIdempotentRequest(http.MethodPut, "/vm/"+c.id+"/hibernation_timeout", startOptions{IdleSeconds: c.start.IdleSeconds})
	err := c.platform.callAPI(ctx, request, nil)
	if errors.Is(err, driver.ErrNotFound) {
		if _, err = c.platform.getRecord(ctx, c.id); err == nil {
			return errSuspended
		}
	}
	return err
}
