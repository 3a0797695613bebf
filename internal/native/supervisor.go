package native

import (
	"context"
	"crypto/rand"
	_ "embed"
	"fmt"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
)

//go:embed scripts/supervise.sh
var supervisorSource string

var getSupervisorFunctions = sync.OnceValue(func() string {
	return formatAssignments("_library", shell.GetProcessLibrary()) + `eval "$_library"` + "\n" + shell.GetChildLibrary() + shell.StripComments(supervisorSource)
})

// backstopDelay is how long after the timeout the guest itself kills a supervisor,
// in case the client is suspended.
const backstopDelay = time.Minute

// A supervisorConfig is what differs between the guests when they run the supervisor.
type supervisorConfig struct {
	format segmentFormat
	stream func(context.Context, driver.Command) (driver.Process, error)
	// stdinPath is the command's input, which the supervisor removes. If it is
	// empty, the command inherits stdin. Otherwise stdin carries the control lines.
	stdinPath string
	// sendControl sends lines to the supervisor. It may block.
	sendControl func(ctx context.Context, stream driver.Process, pid int, lines string) error
	// waitForEOF reads the output of background children until the timeout.
	waitForEOF bool
}

// hasControlOnStdin also means that the supervisor runs until the client has all output. The agent
// closes the connection at its exit, and a later control line would reset it, discarding unsent output.
func (c supervisorConfig) hasControlOnStdin() bool { return c.stdinPath != "" }

// startSupervised runs cmd under scripts/supervise.sh, and returns once it has started.
func (c *commands) startSupervised(ctx context.Context, cmd driver.Command, config supervisorConfig) (driver.Process, error) {
	if err := checkProgramName(cmd); err != nil {
		return nil, err
	}
	token := rand.Text()[:16]
	request := c.launchScript(buildSupervisorScript(cmd, config, token), cmd)
	request.Argv = c.files.shell.AddSignalReset(request.Argv)
	request.Dir, request.Interactive, request.ReuseBuffers = "", true, true // the script's cd is not confined to the workspace
	startCtx := ctx
	if cmd.Timeout > 0 {
		var cancel context.CancelFunc
		startCtx, cancel = context.WithTimeout(ctx, cmd.Timeout+driver.GracePeriod)
		defer cancel()
		request.Timeout = time.Duration(driver.CeilSeconds(cmd.Timeout+backstopDelay)) * time.Second
	}

	// After the start, the connection must outlive ctx to carry SIGTERM.
	p := newSupervisedProcess(ctx, cmd, config, token, c.background)
	if cmd.OpenStdin && c.liveStdinSlots != nil {
		select {
		case c.liveStdinSlots <- struct{}{}:
			context.AfterFunc(p.ctx, func() { <-c.liveStdinSlots })
		case <-startCtx.Done():
			p.abort(nil)
			return nil, driver.MarkNotRun(fmt.Errorf("waiting for one of %d connections or commands with live stdin to end: %w", cap(c.liveStdinSlots), startCtx.Err()))
		}
	}
	stopWatching := context.AfterFunc(startCtx, func() { p.abort(startCtx.Err()) })
	err := p.start(request)
	switch isTooLate := !stopWatching(); {
	case isTooLate && err != nil && driver.ClassifyError(err).NotRun:
		return nil, driver.MarkNotRun(driver.WrapIOError(startCtx, err))
	case isTooLate:
		return nil, driver.NewTransportError(startCtx.Err())
	case err != nil:
		return nil, err
	}
	p.Control = c.files.shell.NewControl(p.ctx, p.getProgramID(), getStdinDirName(cmd, token))
	p.stopWatching = context.AfterFunc(ctx, func() { p.terminate() })
	return p, nil
}

func buildSupervisorScript(cmd driver.Command, config supervisorConfig, token string) string {
	format, dir, exitReadCount := config.format, "", 0
	if cmd.Dir != "" {
		dir = FormatDirOperand(cmd.Dir)
	}
	if format.isPaced || config.waitForEOF {
		exitReadCount = 1
	}
	functions := getSupervisorFunctions()
	if cmd.OpenStdin {
		functions += shell.GetFeederLibrary()
	}
	return functions + formatAssignments(
		"_token", token, "_tag", shell.NewProcessTag(), "_copier_tag", shell.NewProcessTag(),
		"_dir", dir, "_env", shell.FormatEnv(cmd.Env), "_stdin", config.stdinPath, "_control_on_stdin", config.hasControlOnStdin(),
		"_stdin_dir", getStdinDirName(cmd, token), "_stream_count", countStreams(cmd), "_base64", format.isBase64, "_block_size", format.blockSize,
		"_read_count1", format.maxReadCount[0], "_read_count2", format.maxReadCount[1], "_exit_read_count", exitReadCount,
		"_omits_stderr", cmd.StderrOnFailure,
	) + fmt.Sprintf("_search_path=%s\nsupervise %s", formatSearchPath(cmd), shell.QuoteBytes(cmd.Argv...))
}

// getStdinDirName returns the name of the feeder's directory, in a form that sweep.sh matches.
func getStdinDirName(cmd driver.Command, token string) string {
	if !cmd.OpenStdin {
		return ""
	}
	return ".rfb-" + token + "-stdin"
}

func countStreams(cmd driver.Command) int {
	if cmd.MergeOutput {
		return 1
	}
	return 2
}
