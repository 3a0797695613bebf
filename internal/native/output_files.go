package native

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strconv"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
	"github.com/rfb/rfb/internal/wire"
)

const (
	minPollInterval = 2 * time.Millisecond
	maxPollInterval = 100 * time.Millisecond
)

var errOutputFileDamaged = driver.NewRemoteError(driver.ErrTruncated,
	"the output is truncated: on a minimal image it passes through a file, and the workspace is full or the program reopened /dev/stdout or /dev/stderr")

// startWithFiles runs cmd on a minimal image. The shell redirects its output to
// files, between two markers, and the guest's read returns them exactly.
func (c *commands) startWithFiles(ctx context.Context, cmd driver.Command, info shellInfo) (driver.Process, error) {
	if err := c.checkWrappable(ctx, cmd); err != nil {
		return nil, err
	}
	input, err := c.stageInput(ctx, cmd)
	if err != nil {
		return nil, err
	}
	slot, err := c.claimOutputSlot(ctx)
	if err != nil {
		input.release(ctx, false)
		return nil, err
	}
	p := &fileProcess{commands: c, cmd: cmd, callerCtx: ctx, exited: make(chan struct{})}
	p.releaseFiles = sync.OnceFunc(func() {
		input.release(ctx, false)
		slot.release(ctx)
	})
	marker := messagePrefix + slot.token
	for index, kind := range []driver.EventKind{driver.Stdout, driver.Stderr}[:countStreams(cmd)] {
		p.outputs = append(p.outputs, &outputFile{kind: kind, name: fmt.Sprint(slot.name, ".", index+1), scanner: markerScanner{marker: []byte(marker)}})
	}
	request := cmd
	request.Argv = []string{shellPath, "-c", buildRedirectionScript(cmd.Argv, info, input, p.outputs, marker)}
	if err := p.start(request); err != nil {
		c.background.RunCleanup(p.releaseFiles)
		return nil, err
	}
	return p, nil
}

func buildRedirectionScript(argv []string, info shellInfo, input stagedInput, outputs []*outputFile, marker string) string {
	command := shell.Quote(argv...)
	if info.isPOSIX {
		command = "(exec " + command + ")" // and not a builtin
	}
	var prologue, epilogue string
	command += input.formatRedirection()
	for index, output := range outputs {
		file := shell.Quote(path.Join(info.root, output.name))
		prologue += fmt.Sprintf("echo '%s' >%s && ", marker, file)
		command += fmt.Sprintf(" %d>>%s", index+1, file)
		epilogue += fmt.Sprintf("; echo '%s'$? >>%s", marker, file)
	}
	if len(outputs) == 1 {
		command += " 2>&1"
	}
	return prologue + command + epilogue
}

// A fileProcess polls a command's output files from within Next.
type fileProcess struct {
	driver.NotInteractive
	commands     *commands
	cmd          driver.Command
	callerCtx    context.Context
	ctx          context.Context // ends with callerCtx, or at Close
	cancel       context.CancelFunc
	stream       driver.Process // of the shell
	terminate    func()
	releaseFiles func()

	exited       chan struct{}
	shellExit    driver.Event // valid, like the next two, once exited is closed
	shellErr     error
	hasShellText bool // a POSIX shell reports death by a signal on stderr

	// Only Next uses these.
	outputs               []*outputFile
	nextIndex             int
	sentStarted, sentExit bool
}

func (p *fileProcess) start(request driver.Command) (err error) {
	// The stream outlives the caller's context, so that the files are not reused before the exit.
	streamCtx, closeStream := context.WithCancel(context.WithoutCancel(p.callerCtx))
	stopWatching := context.AfterFunc(p.callerCtx, closeStream)
	p.stream, err = p.commands.stream(streamCtx, request)
	stopWatching()
	if err != nil {
		closeStream()
		return err
	}
	go func() {
		defer close(p.exited)
		defer closeStream()
		for p.shellErr == nil && p.shellExit.Kind != driver.Exit {
			p.shellExit, p.shellErr = p.stream.Next()
			p.hasShellText = p.hasShellText || p.shellExit.Kind == driver.Stderr
		}
	}()
	p.ctx, p.cancel = context.WithCancel(p.callerCtx)
	p.terminate = sync.OnceFunc(func() {
		p.commands.background.RunCleanup(func() {
			p.stream.Stop()
			<-p.exited
			p.releaseFiles()
		})
	})
	context.AfterFunc(p.ctx, p.terminate)
	return nil
}

func (p *fileProcess) Next() (event driver.Event, err error) {
	switch {
	case p.sentExit:
		return event, io.EOF
	case !p.sentStarted:
		p.sentStarted = true
		return driver.Event{Kind: driver.Started}, nil
	}
	event, err = p.pollFiles()
	switch {
	case p.callerCtx.Err() != nil:
		return driver.Event{}, driver.NewTransportError(p.callerCtx.Err())
	case p.ctx.Err() != nil:
		return driver.Event{}, driver.ErrStreamClosed
	}
	p.sentExit = event.Kind == driver.Exit
	return event, err
}

func (p *fileProcess) pollFiles() (driver.Event, error) {
	for interval := minPollInterval; ; interval = min(interval*5/4, maxPollInterval) {
		hasExited, isAtEnd := driver.IsClosed(p.exited), true
		for range p.outputs {
			output := p.outputs[p.nextIndex]
			p.nextIndex = (p.nextIndex + 1) % len(p.outputs)
			data, err := output.readData(p.ctx, p.commands.files)
			if err != nil || len(data) > 0 {
				return driver.Event{Kind: output.kind, Data: data}, driver.MarkMayHaveRun(err)
			}
			isAtEnd = isAtEnd && (output.offset == 0 || output.offset == output.size)
		}
		if hasExited && isAtEnd {
			return p.getExit()
		}
		select {
		case <-p.exited:
		case <-p.ctx.Done():
			return driver.Event{}, p.ctx.Err()
		case <-time.After(interval):
		}
	}
}

func (p *fileProcess) getExit() (driver.Event, error) {
	stdout := p.outputs[0]
	switch {
	case errors.Is(p.shellErr, wire.ErrNotStarted):
		return driver.Event{}, p.commands.explainStartFailure(p.ctx, p.cmd, p.shellErr)
	case p.shellErr != nil:
		return driver.Event{}, p.shellErr
	case p.shellExit.Code == -1 && stdout.offset == 0 && !p.shellExit.TimedOut:
		if err := p.commands.explainStartFailure(p.ctx, p.cmd, nil); err != nil {
			return driver.Event{}, err
		}
		fallthrough
	case p.shellExit.Code == -1:
		return p.shellExit, nil
	}
	for _, output := range p.outputs {
		if err := output.checkMarkers(p.ctx, p.commands.files); err != nil {
			return driver.Event{}, driver.MarkMayHaveRun(err)
		}
	}
	exit := driver.Event{Kind: driver.Exit, Code: int(stdout.exitStatus)}
	if isShellStartFailure(exit.Code) {
		if err := p.commands.explainStartFailure(p.ctx, p.cmd, nil); err != nil {
			return driver.Event{}, err
		}
	}
	if exit.Code > 128 && p.hasShellText {
		exit.Code, exit.Signal = -1, driver.GetSignalName(exit.Code-128)
	}
	return exit, nil
}

func (p *fileProcess) SendInput(string) error { return driver.ErrFixedStdin }

func (p *fileProcess) Stop() error { return p.stream.Stop() }

func (p *fileProcess) Close() error {
	p.cancel()
	p.terminate()
	return nil
}

// An outputFile is one stream: a marker, the output, and a marker with the exit status.
type outputFile struct {
	kind         driver.EventKind
	name         string
	scanner      markerScanner
	offset, size int64
	isComplete   bool
	exitStatus   uint64
}

// readData returns the output that has been added since the last call.
func (o *outputFile) readData(ctx context.Context, files *files) (data []byte, err error) {
	if o.isComplete { // ignore what a background child appends
		o.size = o.offset
		return nil, nil
	}
	chunks, err := o.readChunks(ctx, files)
	switch {
	case o.offset == 0 && (errors.Is(err, fs.ErrNotExist) || err == nil && !o.hasStartMarker(chunks)):
		return nil, nil // the shell has not yet replaced it
	case errors.Is(err, fs.ErrNotExist) || err == nil && o.size < o.offset:
		return nil, errOutputFileDamaged
	case err != nil:
		return nil, err
	}
	o.offset += int64(len(chunks))
	err = o.scanner.scan(chunks, func(output []byte) error {
		if !o.isComplete {
			data = append(data, output...)
		}
		return nil
	}, func(status string) (err error) {
		if o.isComplete = status != ""; o.isComplete {
			if o.exitStatus, err = strconv.ParseUint(status, 10, 8); err != nil {
				return errOutputFileDamaged
			}
		}
		return nil
	})
	return data, err
}

// readChunks reads one chunk at offset, or as many complete ones as are known to exist.
func (o *outputFile) readChunks(ctx context.Context, files *files) (data []byte, err error) {
	chunkCount := min(max((o.size-o.offset)/driver.MaxChunk, 1), window)
	var chunk driver.FileRead
	err = files.runPipeline(ctx, true, window, func(yield func(wire.Step, error) bool) {
		for index := range chunkCount {
			step := newReadStep(o.name, o.offset+index*driver.MaxChunk, driver.MaxChunk, &chunk, func(remoteErr error) error {
				if remoteErr == nil {
					data, o.size = append(data, chunk.Data...), chunk.TotalBytes
				}
				return remoteErr
			})
			if !yield(step, nil) {
				return
			}
		}
	})
	return data, err
}

func (o *outputFile) hasStartMarker(data []byte) bool {
	rest, found := bytes.CutPrefix(data, o.scanner.marker)
	return found && bytes.HasPrefix(rest, []byte("\n"))
}

// checkMarkers fails unless the file still has both markers.
func (o *outputFile) checkMarkers(ctx context.Context, files *files) error {
	var start driver.FileRead
	err := files.runStep(ctx, newReadStep(o.name, 0, len(o.scanner.marker)+1, &start, passError))
	if errors.Is(err, fs.ErrNotExist) || err == nil && !(o.isComplete && o.hasStartMarker(start.Data)) {
		return errOutputFileDamaged
	}
	return err
}
