package forkd

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/guest"
	"github.com/rfb/rfb/internal/native"
	"github.com/rfb/rfb/internal/shell"
	"github.com/rfb/rfb/internal/wire"
)

// A proxy reaches a guest through the controller's ping, exec and eval routes.
type proxy struct {
	controller *Client
	id         string
	registry   *wire.Registry
}

func newProxyConnection(controller *Client, id string, registry *wire.Registry) *connection {
	p := proxy{controller, id, registry}
	return &connection{transport: Controller, identify: p.identify, closeIdle: func() {}, ping: func(ctx context.Context) error {
		_, err := p.ping(ctx)
		return err
	}}
}

// ping requires a pong, since the controller reports an agent that rejects
// every request as a command that exits 0.
func (p proxy) ping(ctx context.Context) (agent guest.Agent, err error) {
	body, err := p.controller.Ping(ctx, p.id)
	var reply wire.Reply
	if err == nil {
		err = reply.Parse(body)
	}
	if err != nil {
		return agent, driver.MarkNotRun(err)
	}
	if err := reply.GetError(); errors.Is(err, fs.ErrPermission) {
		return agent, driver.MarkNotRun(driver.NewRemoteError(fs.ErrPermission, "the agent requires authentication, which the controller cannot forward; dial the guest directly or with Options.DialGuest"))
	}
	if agent = guest.Identify(&reply); !agent.Alive {
		return agent, driver.MarkNotRun(cmp.Or(reply.GetError(), errNoPong))
	}
	return agent, nil
}

func (p proxy) run(ctx context.Context, argv []string, timeout time.Duration) (*driver.ExecResult, error) {
	return p.controller.Exec(ctx, p.id, argv, timeout)
}

func (p proxy) identify(ctx context.Context) (driver.Guest, error) {
	agent, err := p.ping(ctx)
	// A call occupies one of the controller's threads, even after its client has left.
	config := shell.Config{Run: p.run, MaxCallDuration: 20 * time.Minute, Background: p.controller.background}
	endpoint := wire.Endpoint{Registry: p.registry, Sandbox: p.id}
	switch {
	case err != nil:
		return nil, err
	case agent.Language == "node":
		return newStockAgent(agent, endpoint, config, rejectNodeEval), nil
	case agent.Stock:
		return newStockAgent(agent, endpoint, config, p.evalPython), nil
	}
	config.Run, config.Workdir, config.MaxHeldCalls = enforceTimeout(p.run), ".", native.AgentMaxHeldCalls
	config.MaxRequest, config.MaxReply = native.AgentMaxRequest, native.AgentMaxReply
	config.MapsWorkspace = true
	shellGuest := shell.New(config)
	checkErr := shellGuest.Check(ctx)
	if checkErr == nil {
		return proxiedAgent{shellGuest}, nil
	}
	if !errors.Is(checkErr, errors.ErrUnsupported) {
		return nil, checkErr
	}
	unsupportedErr := driver.NewUnsupportedError("through the controller this requires POSIX utilities in the image: %v", checkErr)
	config.Run = func(context.Context, []string, time.Duration) (*driver.ExecResult, error) { return nil, unsupportedErr }
	return minimalProxiedAgent{proxiedAgent{shell.New(config)}, p.run, unsupportedErr}, nil
}

func rejectNodeEval(context.Context, string, driver.Command) (*driver.ExecResult, error) {
	return nil, driver.NewUnsupportedError("the controller drops the value of a Node expression; dial the guest directly")
}

func (p proxy) evalPython(ctx context.Context, code string, cmd driver.Command) (*driver.ExecResult, error) {
	var reply wire.Reply
	err := p.controller.Eval(ctx, p.id, code, cmd.Timeout, &reply)
	if driver.IsRequestTimeout(ctx, err) {
		return driver.NewTimeoutResult(), nil
	}
	if err != nil {
		return nil, err
	}
	return guest.DecodeExpressionResult(&reply)
}

// A proxiedAgent is the RFB agent behind the controller.
type proxiedAgent struct{ *shell.Shell }

func (proxiedAgent) Describe(context.Context) (driver.GuestInfo, error) {
	return driver.GuestInfo{Agent: driver.AgentRFB, Language: "shell", Workdir: driver.Workspace}, nil
}

func (a proxiedAgent) Eval(ctx context.Context, code string, cmd driver.Command) (*driver.ExecResult, error) {
	cmd.Argv = []string{"/bin/sh", "-c", code}
	return a.Exec(ctx, cmd)
}
