package forkd

import (
	"context"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/guest"
	"github.com/rfb/rfb/internal/helper"
	"github.com/rfb/rfb/internal/shell"
	"github.com/rfb/rfb/internal/wire"
)

type evalFunc = helper.EvalFunc

// enforceTimeout stops waiting for run at its timeout. The scripts enforce their own
// timeouts, so by then the guest is unresponsive, and the servers' grace periods would add up.
func enforceTimeout(run shell.Runner) shell.Runner {
	return func(ctx context.Context, argv []string, timeout time.Duration) (*driver.ExecResult, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return run(ctx, argv, timeout)
	}
}

// A stockAgent is forkd's Python agent, which has only ping, exec and eval. The helper supplies the rest.
type stockAgent struct {
	*helper.Guest
	language string
	eval     evalFunc
}

// newStockAgent completes config. endpoint has no Dial if the agent is behind the controller.
func newStockAgent(agent guest.Agent, endpoint wire.Endpoint, config shell.Config, eval evalFunc) driver.Guest {
	config.Run, config.MaxRequest, config.MaxHeldCalls = enforceTimeout(config.Run), MaxBody*3/4, -1
	newAgent := func(dial helper.DialFunc) *stockAgent {
		helperConfig := helper.Config{Dial: dial, Shell: config, Registry: endpoint.Registry, Sandbox: endpoint.Sandbox}
		return &stockAgent{helper.New(helperConfig), agent.Language, eval}
	}
	if agent.Language == "node" {
		shellGuest := shell.New(config)
		return nodeAgent{newAgent(helper.NewExecDial(config.Run, "python3")), shellGuest, shellGuest}
	}
	if config.RunWithEnv = newEnvRunner(config.Run, eval); endpoint.Dial == nil {
		return newAgent(helper.NewEvalDial(eval))
	}
	return newAgent(helper.NewSocketDial(endpoint, eval))
}

// A nodeAgent uses shell emulation for files. Each request to its helper starts Python, which is slower than a script.
type nodeAgent struct {
	*stockAgent
	driver.FileSystem
	parity driver.RPC
}

func (a nodeAgent) Ls(ctx context.Context, dir string) ([]driver.DirEntry, error) {
	return a.parity.Ls(ctx, dir)
}

func (a nodeAgent) Read(ctx context.Context, path string, offset int64, maxBytes int) (*driver.FileRead, error) {
	return a.parity.Read(ctx, path, offset, maxBytes)
}

func (a nodeAgent) Write(ctx context.Context, path string, data []byte, opts driver.WriteOptions) (int64, error) {
	return a.parity.Write(ctx, path, data, opts)
}

func (s *stockAgent) Describe(ctx context.Context) (driver.GuestInfo, error) {
	workdir, err := s.GetWorkdir(ctx)
	return driver.GuestInfo{Agent: driver.AgentStock, Language: s.language, Workdir: workdir}, err
}

func (s *stockAgent) Eval(ctx context.Context, code string, cmd driver.Command) (*driver.ExecResult, error) {
	if cmd.Dir != "" {
		return nil, driver.NewUnsupportedError("the stock agent evaluates inside its own process, so Eval does not support Dir")
	}
	code, cmd.Env = addEvalEnv(s.language, code, cmd.Env), nil
	return s.eval(ctx, code, cmd)
}
