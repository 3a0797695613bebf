package native

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"regexp"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/guest"
	"github.com/rfb/rfb/internal/shell"
	"github.com/rfb/rfb/internal/wire"
)

// Size limits of one exec on the RFB agent, in bytes.
const (
	AgentMaxRequest = wire.MaxLine - 4096
	AgentMaxReply   = 128 << 10
)

// AgentMaxHeldCalls leaves most of the agent's 64 connections for other calls.
const AgentMaxHeldCalls = 16

// agentMaxLiveStdin leaves 8 of them for the input of those commands.
const agentMaxLiveStdin = 56

// An Agent is the RFB agent, dialed directly.
type Agent struct {
	*files
	driver.Jobs
	client   *guest.Client
	commands *commands
}

// NewAgent returns the guest behind client.
func NewAgent(client *guest.Client, background *driver.Background) *Agent {
	a := &Agent{client: client}
	a.files = newFiles(&client.Pool, client, shell.Config{
		Run: NewRunner(a.sendExec), RunWithEnv: newEnvRunner(a.sendExec), Workdir: ".", Background: background,
		MaxRequest: AgentMaxRequest, MaxReply: AgentMaxReply, MaxHeldCalls: AgentMaxHeldCalls,
	}, driver.MaxResults)
	a.Jobs = a.files.shell
	a.commands = &commands{files: a.files, background: background, exec: a.sendExec, stream: a.sendStream, launchScript: launchFromEnv, isAgent: true}
	a.commands.liveStdinSlots = make(chan struct{}, agentMaxLiveStdin)
	return a
}

func (a *Agent) Describe(context.Context) (driver.GuestInfo, error) {
	return driver.GuestInfo{Agent: driver.AgentRFB, Language: "shell", Workdir: driver.Workspace}, nil
}

func (a *Agent) Start(ctx context.Context, cmd driver.Command) (driver.Process, error) {
	return a.commands.start(ctx, cmd, a)
}

func (a *Agent) DialPort(ctx context.Context, port int) (net.Conn, error) {
	return a.shell.DialPortWith(ctx, a.Start, port)
}

func (a *Agent) Stream(ctx context.Context, cmd driver.Command) (driver.Process, error) {
	return a.commands.startStream(ctx, cmd)
}

// loneBuiltin matches shell code that cannot write much to stderr.
var loneBuiltin = regexp.MustCompile(`^(echo|exit|pwd|true|false)( [\w .,-]*)?$`)

func (a *Agent) Exec(ctx context.Context, cmd driver.Command) (*driver.ExecResult, error) {
	if startsBackgroundJob(cmd.Argv) {
		return a.commands.execWithBackgroundJob(ctx, cmd, a)
	}
	return a.commands.runExec(ctx, cmd)
}

// Eval discards stderr in the guest. The agent does not return it, but halves
// stdout without any flag if both together would not fit in a line.
func (a *Agent) Eval(ctx context.Context, code string, cmd driver.Command) (*driver.ExecResult, error) {
	cmd.Argv = []string{shellPath, "-c", code}
	hasBackgroundJob := startsBackgroundJob(cmd.Argv)
	if hasBackgroundJob || a.client.MayHalveReplies() && !loneBuiltin.MatchString(code) {
		switch info, err := a.commands.getShellInfo(ctx); {
		case err != nil:
			return nil, err
		case info.isPOSIX && hasBackgroundJob:
			return a.Exec(ctx, cmd)
		case info.isPOSIX:
			code = "exec 2>/dev/null; " + code
		case info.exists:
			code = shell.Quote(cmd.Argv...) + " 2>/dev/null"
		}
	}
	result, err := a.client.Eval(ctx, code, cmd)
	return a.commands.checkUnaltered(ctx, AddCanceledResult(ctx, result, err), err)
}

func (a *Agent) sendExec(ctx context.Context, cmd driver.Command) (*driver.ExecResult, error) {
	result, err := a.client.Exec(ctx, cmd)
	if errors.Is(err, fs.ErrNotExist) && a.restoreWorkspace(ctx) {
		result, err = a.client.Exec(ctx, cmd)
	}
	return AddCanceledResult(ctx, result, err), err
}

// restoreWorkspace recreates the workspace if a command has removed it, and reports
// whether it did. Without it the agent starts nothing, but its write creates parents.
func (a *Agent) restoreWorkspace(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, diagnosisTimeout)
	defer cancel()
	if !errors.Is(a.commands.checkDirExists(ctx, "."), fs.ErrNotExist) {
		return false
	}
	name := a.acquireTempFile()
	if a.runStep(ctx, newWriteStep(name, nil, driver.WriteOptions{}, new(int64))) != nil {
		return false
	}
	a.client.Exec(ctx, driver.Command{Argv: []string{"rm", name}, Timeout: diagnosisTimeout})
	return true
}

// AddCanceledResult returns result, or an empty one if ctx ended while the command
// ran. The agent sends output only at the exit.
func AddCanceledResult(ctx context.Context, result *driver.ExecResult, err error) *driver.ExecResult {
	if result == nil && ctx.Err() != nil && !driver.ClassifyError(err).NotRun {
		return &driver.ExecResult{ExitCode: -1}
	}
	return result
}

func (a *Agent) sendStream(ctx context.Context, cmd driver.Command) (driver.Process, error) {
	process, err := a.client.Stream(ctx, cmd)
	if err != nil {
		return nil, err
	}
	if !cmd.Interactive {
		return process, nil
	}
	p := &interactiveProcess{Process: process, commands: a.commands}
	p.ctx, p.cancel = context.WithCancel(ctx)
	return p, nil
}

func (a *Agent) startSupervised(ctx context.Context, cmd driver.Command, waitForEOF bool) (driver.Process, error) {
	input, err := a.commands.stageInput(ctx, cmd)
	if err != nil {
		return nil, err
	}
	process, err := a.commands.startSupervised(ctx, cmd, supervisorConfig{
		format: textFormat, stdinPath: input.path, waitForEOF: waitForEOF,
		stream: func(ctx context.Context, cmd driver.Command) (driver.Process, error) {
			return a.client.Stream(ctx, cmd)
		},
		// Few short lines are unread at a time, so the agent drops none. A failure ends the stream.
		sendControl: func(_ context.Context, stream driver.Process, _ int, lines string) error {
			stream.SendInput(lines)
			return nil
		},
	})
	input.release(ctx, err == nil)
	if errors.Is(err, wire.ErrNotStarted) && cmd.Stdin == nil && a.restoreWorkspace(ctx) {
		return a.startSupervised(ctx, cmd, waitForEOF)
	}
	return process, err
}
