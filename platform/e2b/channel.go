package e2b

import (
	"context"
	"io"
	"net/http"
	"slices"
	"syscall"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
)

// These precede loginScript, and keep the real stdin.
const (
	terminalScript = "exec <&5\n"
	// envd's pipes belong to root, so a command could not open them as /dev/stdin or /dev/stderr.
	pipesScript = `read -r _rfb_stdin < <(echo "/proc/$BASHPID/fd/1"; exec cat <&5 3>&- 4>&-)
export _rfb_stdin; exec 5<&-
exec 3> >(exec cat >&3 4>&-)
exec 4> >(exec cat >&4 3>&-)
`
)

// A channel implements shell.Channel for a process of envd, which outlives its response stream.
type channel struct {
	envd       *envd
	ctx        context.Context
	body       io.ReadCloser
	pid        uint32
	inputField string
}

func (e *envd) openChannel(ctx context.Context, argv []string, env map[string]string, size *driver.TerminalSize) (shell.Channel, error) {
	c := &channel{envd: e, ctx: ctx, inputField: "stdin"}
	script, fields := pipesScript, object{"stdin": true}
	if size != nil {
		script, fields, c.inputField = terminalScript, object{"pty": formatTerminal(*size)}, "pty"
	}
	req, err := e.newStartRequest(slices.Concat([]string{"/bin/sh", "-c", quietScript, script + loginScript}, argv), env, fields)
	if err != nil {
		return nil, err
	}
	resp, err := e.client.Do(ctx, req)
	if err != nil {
		return nil, e.wrapError(ctx, err)
	}
	c.body = resp.Body
	first, err := c.readEnvelope()
	if c.pid = first.Event.Start.PID; err == nil && c.pid == 0 {
		err = driver.NewDecodeError("envd's first event has no process ID")
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func formatTerminal(size driver.TerminalSize) object {
	return object{"size": object{"cols": size.Columns, "rows": size.Rows}}
}

func (c *channel) readEnvelope() (envelope, error) {
	e, last, err := readEnvelope(c.body)
	if err == nil && last {
		err = e.getError()
	}
	if err != nil {
		return e, c.envd.wrapStreamError(c.ctx, err)
	}
	return e, nil
}

func (c *channel) Read() (driver.Event, error) {
	for {
		e, err := c.readEnvelope()
		switch data := e.Event.Data; {
		case err != nil:
			return driver.Event{}, err
		case e.Event.End != nil:
			drainResponse(c.body, c.Close)
			return driver.Event{}, io.EOF
		case len(data.Stderr) > 0:
			return driver.Event{Kind: driver.Stderr, Data: data.Stderr}, nil
		case len(data.Stdout)+len(data.PTY) > 0:
			return driver.Event{Kind: driver.Stdout, Data: append(data.Stdout, data.PTY...)}, nil
		}
	}
}

func (c *channel) Write(data []byte) error {
	for chunk := range slices.Chunk(data, maxRequest) {
		if err := c.call("SendInput", object{"input": object{c.inputField: chunk}}); err != nil {
			return err
		}
	}
	return nil
}

func (c *channel) CloseWrite() error { return c.call("CloseStdin", object{}) }

func (c *channel) Resize(size driver.TerminalSize) error {
	return c.call("Update", object{"pty": formatTerminal(size)})
}

func (c *channel) Close() { c.body.Close() }

// call selects the process by ID, because envd's search by tag stops at the first other tag.
func (c *channel) call(method string, fields object) error {
	req := c.envd.newProcessRequest(method)
	fields["process"] = object{"pid": c.pid}
	req.JSON, req.NoTimeout, req.Idempotent = fields, method == "SendInput", method != "SendInput" // which waits for the program to read
	err := c.envd.client.JSON(c.ctx, req, nil)
	isFailure := func(reason string) bool { return hasResponse(err, http.StatusInternalServerError, reason) }
	switch {
	case hasResponse(err, http.StatusNotFound, "not_found"):
		return driver.ErrExited
	case slices.ContainsFunc([]string{"broken pipe", "file already closed", "input/output error", "bad file descriptor"}, isFailure):
		return driver.NewRemoteError(syscall.EPIPE, "the command has exited or closed its stdin")
	}
	return c.envd.wrapError(c.ctx, err)
}
