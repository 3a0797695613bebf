package shell

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// attachLauncher prefers bash, for wait_for_command in attach.sh. In POSIX mode it reads no startup file.
const attachLauncher = `if [ -n "$1" ]; then
export _rfb="$1"; shift
! command -v bash >/dev/null || exec bash --posix -c 'eval "$_rfb"' rfb '' "$@"
exec sh -c 'eval "$_rfb"' rfb '' "$@"
fi
unset _rfb
`

var (
	attachControlScript = buildCallScript("process", "kill", "attach_control")
	attachScript        = script(sync.OnceValue(func() string {
		return attachLauncher + buildCallScript("process", "kill", "attach")() + `run_attached "$@"`
	}))
)

// A Channel is a platform's connection to the terminal or the pipes of one process.
// Read has one caller, and Write and CloseWrite another. Their errors are as in [driver.Interactive].
type Channel interface {
	// Read returns a Stdout or Stderr event, whose Data the caller keeps, or io.EOF after the last one.
	Read() (driver.Event, error)
	Write(data []byte) error
	CloseWrite() error // only for pipes
	Resize(driver.TerminalSize) error
	// Close interrupts the other methods, and releases the channel.
	Close()
}

// An Attacher opens Channels.
type Attacher struct {
	// Open starts argv as Config.RunWithEnv would: on a terminal of that size or, if
	// size is nil, on pipes. The end of ctx interrupts Open and the Channel, but must not hang up the process.
	Open func(ctx context.Context, argv []string, env map[string]string, size *driver.TerminalSize) (Channel, error)
	// HasPipes means that Open accepts a nil size.
	HasPipes bool
	// Linger keeps the process alive after its command, where its exit would discard output in transit.
	Linger time.Duration
}

// An AttachedConnection is a Connection whose interactive commands use an Attacher. They
// need no polls, but unlike the Shell's own they end if their Channel breaks.
type AttachedConnection struct {
	Connection
	Attacher Attacher
}

func (c AttachedConnection) GetGuest(context.Context) (driver.Guest, error) {
	return attachedGuest{c.Shell, c.Attacher}, nil
}

type attachedGuest struct {
	*Shell
	attacher Attacher
}

func (g attachedGuest) GetCapabilities(ctx context.Context) (driver.GuestCapabilities, error) {
	capabilities, err := g.Shell.GetCapabilities(ctx)
	capabilities.Terminal = capabilities.Jobs
	return capabilities, err
}

func (g attachedGuest) Stream(ctx context.Context, cmd driver.Command) (driver.Process, error) {
	if !cmd.PTY {
		return g.Shell.Stream(ctx, cmd)
	}
	cmd.OpenStdin, cmd.Terminal = cmd.Interactive, &driver.TerminalSize{Columns: 80, Rows: 24}
	return g.Start(ctx, cmd)
}

func (g attachedGuest) Start(ctx context.Context, cmd driver.Command) (driver.Process, error) {
	if cmd.Terminal == nil && !(cmd.OpenStdin && g.attacher.HasPipes) {
		return g.Shell.Start(ctx, cmd)
	}
	var input []byte
	if cmd.Stdin != nil {
		var err error
		if input, err = io.ReadAll(contextReader{ctx, cmd.Stdin}); err != nil {
			return nil, driver.MarkNotRun(err)
		}
	}
	p, err := g.config.Background.Detach(ctx, func(context.Context) (*attachedProcess, error) {
		return g.startProcess(ctx, g.addDefaultEnv(cmd))
	}, func(_ context.Context, p *attachedProcess) error { return p.Close() })
	if err != nil {
		return nil, err
	}
	if cmd.Stdin != nil {
		go p.writeAllInput(input)
	}
	return p, nil
}

func (g attachedGuest) DialPort(ctx context.Context, port int) (net.Conn, error) {
	return g.DialPortWith(ctx, g.Start, port)
}

// buildAttachRequest returns the arguments and the environment of attach.sh.
func (g attachedGuest) buildAttachRequest(cmd driver.Command, tag, nonce string) (argv []string, env map[string]string) {
	code := "_command=" + Quote(QuoteBytes(append([]string{formatOperand(cmd.Dir)}, cmd.Argv...)...)) + " _env=" + Quote(FormatEnv(cmd.Env))
	if search, isSet := cmd.Env["PATH"]; isSet {
		code += " _path=" + QuoteBytes(search)
	}
	return g.buildArgv(attachScript, []string{
		tag, nonce, strconv.FormatBool(cmd.Terminal != nil), strconv.FormatBool(cmd.MergeOutput),
		formatInt(driver.CeilSeconds(g.leaseTimeout)), formatInt(int64(g.attacher.Linger.Seconds())),
	}), splitLongCode(map[string]string{"_rfb_env": code})
}

// startProcess returns once the command has started. The end of callerCtx does not
// interrupt it, because only then is there a process to kill.
func (g attachedGuest) startProcess(callerCtx context.Context, cmd driver.Command) (*attachedProcess, error) {
	p := &attachedProcess{shell: g.Shell, cmd: cmd, tag: NewProcessTag(), callerCtx: callerCtx, reads: make(chan channelRead)}
	p.ctx, p.cancel = context.WithCancelCause(context.WithoutCancel(callerCtx))
	defer time.AfterFunc(callTimeout, func() { p.cancel(errStartTimeout) }).Stop()
	nonce := rand.Text()[:16]
	p.stdout, p.stderr = newMarkerScanner(nonce), newMarkerScanner(nonce)
	argv, env := g.buildAttachRequest(cmd, p.tag, nonce)
	var err error
	if p.channel, err = g.attacher.Open(p.ctx, argv, env, cmd.Terminal); err == nil {
		go p.readChannel()
		err = p.waitForStart()
	}
	if err != nil {
		if context.Cause(p.ctx) == errStartTimeout {
			err = errStartTimeout
		}
		p.hasExited.Store(driver.ClassifyError(err).NotRun)
		p.Close() // the lease covers a failure
		return nil, err
	}
	p.startTimers()
	return p, nil
}
