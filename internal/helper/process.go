package helper

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

const defaultMaxOutput = 16 << 20

// A process implements [driver.Process].
type process struct {
	channel  *channel
	ctx      context.Context
	cmd      driver.Command
	deadline time.Time // of cmd.Timeout, or zero
	unwatch  func() bool

	isLineOpen atomic.Bool // the terminal's input does not end with a newline
	stdinErr   atomic.Pointer[error]

	isStartSent bool
	lastPayload []byte
	finalErr    error
}

func (g *Guest) buildRequest(cmd driver.Command) request {
	req := request{
		Op: "exec", Argv: convertToByteStrings(cmd.Argv), Directory: byteString(cmd.Dir), Timeout: cmd.Timeout.Seconds(),
		HasStdin: cmd.OpenStdin || cmd.Stdin != nil, MergeOutput: cmd.MergeOutput, IsLive: true,
	}
	for _, env := range []map[string]string{g.config.Shell.Env, cmd.Env} {
		for _, name := range slices.Sorted(maps.Keys(env)) {
			req.Env = append(req.Env, byteString(name+"="+env[name]))
		}
	}
	if size := cmd.Terminal; size != nil {
		req.Terminal = []int{size.Columns, size.Rows}
	}
	return req
}

// startProcess returns once the program has started. It may replace cmd.Stdin with
// an equivalent reader. After a failure, the process is nil unless the request was sent.
func (g *Guest) startProcess(ctx context.Context, cmd *driver.Command, req request) (*process, error) {
	p := &process{ctx: ctx, cmd: *cmd, unwatch: func() bool { return false }}
	var frames []Frame
	isStdinSent := cmd.Stdin == nil
	if !isStdinSent {
		head, err := io.ReadAll(io.LimitReader(cmd.Stdin, chunkSize))
		if err != nil {
			return nil, driver.MarkNotRun(err)
		}
		if isStdinSent = len(head) < chunkSize && cmd.Terminal == nil; isStdinSent {
			frames = []Frame{{Kind: kindInput, Payload: head}, {Kind: kindEnd}}
		}
		cmd.Stdin = io.MultiReader(bytes.NewReader(head), cmd.Stdin)
	}
	startTimeout := min(callTimeout, cmp.Or(cmd.Timeout, callTimeout)) + driver.GracePeriod
	startCtx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	c, f, err := g.startCall(startCtx, req, 0, frames...)
	if p.channel = c; c == nil {
		return nil, err
	} else if err != nil {
		return p, err
	}
	if _, err := decodeResponse(f, kindStart); err != nil {
		g.abortCall(c)
		return nil, err
	}
	if cmd.Timeout > 0 {
		p.deadline = time.Now().Add(cmd.Timeout)
	}
	if !isStdinSent {
		go p.feedStdin(cmd.Stdin)
	}
	return p, nil
}

// feedStdin kills the program if src fails, so that it does not see EOF.
func (p *process) feedStdin(src io.Reader) {
	_, isReadError, err := copyInput(p.ctx, src, p.writeInput)
	if isReadError {
		p.stdinErr.Store(new(driver.NewTransportError(fmt.Errorf("reading Stdin: %w", err))))
		p.channel.cancel()
	} else if err == nil {
		p.CloseStdin() // Next reports a broken session
	}
}

// Start implements [driver.Guest].
func (g *Guest) Start(ctx context.Context, cmd driver.Command) (driver.Process, error) {
	p, err := g.startProcess(ctx, &cmd, g.buildRequest(cmd))
	if isNotInstalled(err) {
		return g.Shell.Start(ctx, cmd)
	} else if err != nil {
		return nil, err
	}
	p.unwatch = context.AfterFunc(ctx, p.channel.cancel)
	return p, nil
}

// Stream implements [driver.RPC].
func (g *Guest) Stream(ctx context.Context, cmd driver.Command) (driver.Process, error) {
	if _, err := g.session.Get(ctx, g.dialSession); isNotInstalled(err) {
		return g.Shell.Stream(ctx, cmd)
	} else if err != nil {
		return nil, err
	}
	if cmd.OpenStdin = cmd.Interactive; cmd.PTY {
		cmd.Terminal = &driver.TerminalSize{Columns: 80, Rows: 24}
	}
	return g.Start(ctx, cmd)
}

// Eval implements [driver.RPC] for shell code.
func (g *Guest) Eval(ctx context.Context, code string, cmd driver.Command) (*driver.ExecResult, error) {
	cmd.Argv = []string{"/bin/sh", "-c", code}
	return g.Exec(ctx, cmd)
}

// Exec implements [driver.RPC]. The command is killed if ctx ends.
func (g *Guest) Exec(ctx context.Context, cmd driver.Command) (*driver.ExecResult, error) {
	req, limit := g.buildRequest(cmd), cmp.Or(cmd.MaxOutput, defaultMaxOutput)
	req.IsLive, req.MaxOutput = false, min(int64(limit), 1<<62)+1 // one byte more, so that Truncate notices
	p, err := g.startProcess(ctx, &cmd, req)
	if isNotInstalled(err) {
		return g.Shell.Exec(ctx, cmd)
	} else if p == nil || err != nil && ctx.Err() == nil {
		return nil, err
	}
	output := outputCollector{capacity: [2]int64{req.MaxOutput, req.MaxOutput}}
	for err == nil {
		var f Frame
		if f, err = p.receiveFrame(); err == nil && !output.add(f) {
			var exit driver.Event
			if exit, err = decodeExit(f); err == nil {
				result := output.getResult(exit)
				return result, result.Truncate(limit)
			}
		}
	}
	g.abortCall(p.channel)
	for f, found, _ := p.channel.popFrame(); found; f, found, _ = p.channel.popFrame() {
		output.add(f)
	}
	return output.getResult(driver.Event{Code: -1}), driver.MarkMayHaveRun(err)
}

// An outputCollector accumulates stdout and stderr, each up to its capacity.
type outputCollector struct {
	capacity [2]int64
	chunks   [2][][]byte
}

// add reports whether f is output.
func (o *outputCollector) add(f Frame) bool {
	index := slices.Index([]byte{kindStdout, kindStderr}, f.Kind)
	if index < 0 {
		return false
	}
	data, chunks := f.Payload[:min(int64(len(f.Payload)), o.capacity[index])], o.chunks[index]
	o.capacity[index] -= int64(len(data))
	if last := len(chunks) - 1; last >= 0 && len(chunks[last])+len(data) < chunkSize/8 {
		chunks[last] = append(chunks[last], data...)
	} else if len(data) > 0 {
		o.chunks[index] = append(chunks, data)
	}
	return true
}

func (o *outputCollector) getResult(exit driver.Event) *driver.ExecResult {
	var streams [2][]byte
	for index, chunks := range o.chunks {
		if len(chunks) > 0 {
			streams[index] = bytes.Join(chunks, nil)
		}
		for _, chunk := range chunks {
			releasePayload(chunk)
		}
	}
	return &driver.ExecResult{ExitCode: exit.Code, Stdout: streams[0], Stderr: streams[1], TimedOut: exit.TimedOut, Signal: exit.Signal}
}

func decodeExit(f Frame) (driver.Event, error) {
	r, err := decodeResponse(f, KindResult)
	if err != nil {
		return driver.Event{}, driver.MarkMayHaveRun(err)
	} else if r.Code == nil {
		return driver.Event{}, driver.NewDecodeError("the helper's result has no exit code")
	}
	exit := driver.Event{Kind: driver.Exit, Code: int(max(-1, *r.Code)), TimedOut: r.TimedOut}
	if r.Signal != 0 {
		exit.Signal = driver.GetSignalName(r.Signal)
	}
	return exit, nil
}

// receiveFrame fails if the helper is silent for too long after the command's timeout.
func (p *process) receiveFrame() (Frame, error) {
	var timeout time.Duration
	if !p.deadline.IsZero() {
		timeout = max(0, time.Until(p.deadline)) + driver.GracePeriod
	}
	f, err := p.channel.receive(p.ctx, timeout)
	if stdinErr := p.stdinErr.Load(); stdinErr != nil {
		return f, *stdinErr
	}
	return f, err
}

func (p *process) Next() (event driver.Event, err error) {
	if !p.isStartSent {
		p.isStartSent = true
		return driver.Event{Kind: driver.Started}, nil
	}
	if p.cmd.ReuseBuffers {
		releasePayload(p.lastPayload)
	}
	if p.lastPayload = nil; p.finalErr != nil {
		return event, p.finalErr
	}
	f, err := p.receiveFrame()
	switch {
	case err != nil:
	case f.Kind == kindStdout:
		event, p.lastPayload = driver.Event{Kind: driver.Stdout, Data: f.Payload}, f.Payload
	case f.Kind == kindStderr:
		event, p.lastPayload = driver.Event{Kind: driver.Stderr, Data: f.Payload}, f.Payload
	default:
		event, err = decodeExit(f)
		p.finalErr = io.EOF
		p.unwatch()
	}
	if err != nil {
		p.finalErr = err
		p.channel.cancel()
	}
	return event, err
}

func (p *process) writeInput(ctx context.Context, data []byte) (int, error) {
	size, err := p.channel.sendInput(ctx, data)
	if size > 0 {
		p.isLineOpen.Store(data[size-1] != '\n' && data[size-1] != '\r')
	}
	return size, err
}

func (p *process) WriteStdin(data []byte) (int, error) {
	if !p.cmd.OpenStdin {
		return 0, driver.ErrFixedStdin
	}
	return p.writeInput(p.ctx, data)
}

func (p *process) SendInput(text string) error {
	if driver.IsClosed(p.channel.done) {
		return driver.ErrExited
	}
	_, err := p.WriteStdin([]byte(text))
	return err
}

// CloseStdin types Ctrl-D on a terminal, where the first one only ends an open line.
func (p *process) CloseStdin() error {
	f := Frame{Kind: kindEnd}
	if p.cmd.Terminal != nil {
		if f = (Frame{Kind: kindInput, Payload: []byte{4}}); p.isLineOpen.Swap(false) {
			f.Payload = []byte{4, 4}
		}
	}
	return p.channel.sendFrame(p.ctx, f)
}

func (p *process) control(ctx context.Context, req request) error {
	if driver.IsClosed(p.channel.done) {
		return driver.ErrExited
	}
	req.Op, req.Channel = "control", p.channel.number
	_, err := p.channel.session.call(ctx, req, cleanupTimeout)
	return err
}

func (p *process) SendSignal(name string) error {
	return p.control(p.ctx, request{Signal: driver.GetSignalNumber(name)})
}

func (p *process) ResizeTerminal(size driver.TerminalSize) error {
	return p.control(p.ctx, request{Terminal: []int{size.Columns, size.Rows}})
}

func (p *process) Stop() error {
	if err := p.control(context.WithoutCancel(p.ctx), request{}); !driver.IsClosed(p.channel.done) {
		return err
	}
	return nil
}

// Close succeeds after a session has failed, since the helper then kills the command by itself.
func (p *process) Close() error {
	if p.unwatch(); !p.channel.abort() {
		return driver.MarkMayHaveRun(fmt.Errorf("the command may still be running: %w", errUnresponsive))
	}
	return nil
}
