package native

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
	"github.com/rfb/rfb/internal/zbrt"
)

const (
	// zerobootMaxReply stays within the guest's queue of output, which drops what overflows it.
	zerobootMaxReply = 128 << 10
	// zerobootListLimit keeps a listing within one frame; the guest has no limit of its own.
	zerobootListLimit = 50_000
)

// A ZeroBoot is the ZBRT guest.
type ZeroBoot struct {
	*files
	driver.Jobs
	client    *zbrt.Client
	commands  *commands
	lacksEval atomic.Bool
}

// NewZeroBoot returns the guest behind client.
func NewZeroBoot(client *zbrt.Client, background *driver.Background) *ZeroBoot {
	runWithEnv := newEnvRunner(func(ctx context.Context, cmd driver.Command) (*driver.ExecResult, error) {
		return client.Exec(ctx, launchWithEnv(cmd))
	})
	files := newFiles(&client.Pool, client, shell.Config{
		Run: NewRunner(client.Exec), RunWithEnv: runWithEnv, Workdir: ".", Background: background,
		MaxRequest: AgentMaxRequest, MaxReply: zerobootMaxReply,
	}, zerobootListLimit)
	files.probeVersion = client.IsCurrentVersion
	commands := &commands{files: files, background: background, exec: client.Exec, stream: client.Stream, launchScript: launchFromStdin}
	return &ZeroBoot{files: files, Jobs: files.shell, client: client, commands: commands}
}

func (z *ZeroBoot) Describe(context.Context) (driver.GuestInfo, error) {
	return driver.GuestInfo{Agent: driver.AgentZeroBoot, Language: "shell", Workdir: driver.Workspace}, nil
}

func (z *ZeroBoot) Start(ctx context.Context, cmd driver.Command) (driver.Process, error) {
	return z.commands.start(ctx, cmd, z)
}

func (z *ZeroBoot) DialPort(ctx context.Context, port int) (net.Conn, error) {
	return z.shell.DialPortWith(ctx, z.Start, port)
}

func (z *ZeroBoot) Stream(ctx context.Context, cmd driver.Command) (driver.Process, error) {
	return z.commands.startStream(ctx, cmd)
}

func (z *ZeroBoot) Exec(ctx context.Context, cmd driver.Command) (*driver.ExecResult, error) {
	if startsBackgroundJob(cmd.Argv) && !z.client.MayDropOutput(ctx) { // rfb-runtime 0.0.1
		return z.commands.execWithBackgroundJob(ctx, cmd, z)
	}
	return z.commands.runExec(ctx, cmd)
}

// Eval runs the image's eval program. Stock images have none, and the guest
// reports that like a kill. So before the code is sent to /bin/sh, a no-op command
// confirms that the program is missing and the code cannot have run.
func (z *ZeroBoot) Eval(ctx context.Context, code string, cmd driver.Command) (*driver.ExecResult, error) {
	if len(code) > MaxArgument {
		return nil, driver.NewValidationError("the code has %d bytes, over this guest's limit of %d", len(code), MaxArgument)
	}
	cmd.Argv = []string{"eval", code}
	if len(cmd.Env) == 0 && !z.lacksEval.Load() {
		result, err := z.client.Exec(ctx, cmd)
		if err != nil || !isStartFailure(result) {
			return z.commands.checkUnaltered(ctx, result, err)
		}
		if hasEval, err := z.probeEval(ctx); err != nil {
			return nil, driver.MarkMayHaveRun(err)
		} else if hasEval {
			return result, z.commands.checkDir(ctx, cmd.Dir)
		}
	}
	if hasEval, err := z.probeEval(ctx); err != nil {
		return nil, driver.MarkNotRun(err)
	} else if !hasEval {
		cmd.Argv = []string{shellPath, "-c", code}
	}
	return z.Exec(ctx, cmd)
}

func (z *ZeroBoot) probeEval(ctx context.Context) (hasEval bool, err error) {
	if !z.lacksEval.Load() {
		probe, err := z.run(ctx, []string{"eval", ":"}, z.client.Timeout)
		if err != nil {
			return false, err
		}
		z.lacksEval.Store(isStartFailure(probe))
	}
	return !z.lacksEval.Load(), nil
}

func isStartFailure(result *driver.ExecResult) bool {
	return result.ExitCode == -1 && !result.TimedOut && len(result.Stdout)+len(result.Stderr) == 0
}

func (z *ZeroBoot) startSupervised(ctx context.Context, cmd driver.Command, waitForEOF bool) (driver.Process, error) {
	replacesBytes, err := z.commands.probeByteReplacement(ctx)
	if err != nil {
		return nil, err
	}
	config := supervisorConfig{format: binaryFormat, stream: z.client.StreamPaced, sendControl: z.sendControl, waitForEOF: waitForEOF}
	if replacesBytes {
		config.format = textFormat
		if z.client.MayDropOutput(ctx) {
			config.format, config.stream = pacedTextFormat, z.client.Stream
		}
	}
	if cmd.Stdin != nil { // before the timeout starts
		if cmd.Stdin, err = zbrt.BufferStdin(cmd.Stdin); err != nil {
			return nil, err
		}
	}
	process, err := z.commands.startSupervised(ctx, cmd, config)
	if errors.Is(err, errShellExited) {
		err = z.commands.explainStartFailure(ctx, driver.Command{Argv: []string{"sh"}}, err)
	}
	return process, err
}

// sendControl uses another command, since ZBRT has no input after the start.
func (z *ZeroBoot) sendControl(ctx context.Context, _ driver.Process, pid int, lines string) error {
	const script = `trap '' PIPE; [ ! -p "$1" ] || printf %s "$2" >>"$1" || true` // it may have just exited
	result, err := z.run(ctx, []string{"sh", "-c", script, "rfb-control", fmt.Sprintf("/proc/%d/fd/7", pid), lines}, time.Minute)
	if err == nil && result.ExitCode != 0 {
		err = driver.NewRemoteError(nil, "sh exited with status %d", result.ExitCode)
	}
	return err
}
