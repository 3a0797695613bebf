package guests

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/wire"
)

const agentBufferSize = 8 << 10

var (
	errStopped  = errors.New("stopped")
	errInputEOF = errors.New("stream input EOF")
)

// stream uses the connection until the command exits. A command that cannot start gets no reply at all.
func (c agentConn) stream(req request, r *reply) {
	if req.getValue("pty").IsTrue() {
		r.finish(encodeAgentError("pty is not supported"))
		return
	}
	cmd, err := c.parseCommand(req)
	if err != nil {
		return
	}
	stdout := &streamOutput{reply: r, key: "out", splitsRunes: c.Old}
	stderr := &streamOutput{reply: r, key: "err", splitsRunes: c.Old}
	if text, code, ok := c.runBuiltin(cmd.argv); ok {
		r.send(encodeLine(object{"stream": "started", "pid": nil, "pty": false}))
		stdout.emit([]byte(text))
		r.finish(c.encodeStreamEnd(code, nil))
		return
	}
	process, err := c.StartProcess(cmd.argv, cmd.dir, cmd.env)
	if err != nil {
		return
	}
	process.DrainTimeout = 10 * time.Second
	r.send(encodeLine(object{"stream": "started", "pid": process.PID, "pty": false}))

	ctx, cancel := c.withTimeout(req.getTimeout(noTimeout))
	defer cancel()
	ctx, stop := context.WithCancelCause(ctx)
	var forwarding sync.WaitGroup
	forwarding.Go(func() {
		cause := c.forwardInput(process.Stdin, stop)
		// If a write fails before the agent reads the EOF, it kills only the leader.
		if cause == errInputEOF && (stdout.isFlowing() || stderr.isFlowing()) && ctx.Err() == nil {
			process.KillLeader()
			process.Stdin.Close()
		} else {
			stop(cause)
		}
	})
	code, err := process.Wait(ctx, stdout, stderr)
	stdout.emit(stdout.pending)
	stderr.emit(stderr.pending)
	r.finish(c.encodeStreamEnd(code, err))
	c.socket.Close()
	forwarding.Wait()
}

func (c agentConn) encodeStreamEnd(code int, cause error) []byte {
	timedOut := cause == context.DeadlineExceeded
	end := object{"exit_code": encodeExitCode(code), "timed_out": timedOut}
	if cause != nil {
		end["exit_code"], end["done"] = nil, true
	}
	switch {
	case c.Old && timedOut:
		end["error"] = timeoutMessage
	case c.Old && cause == errInputEOF:
		end["error"] = cause.Error()
	}
	return encodeLine(end)
}

// forwardInput feeds "in" lines to stdin, and returns why the command must be killed.
func (c agentConn) forwardInput(stdin io.Writer, stop context.CancelCauseFunc) error {
	for {
		line, err := c.readLine()
		if err != nil {
			return errInputEOF
		}
		if c.LossyIO && len(line)+c.in.Buffered() > agentBufferSize {
			continue // the real agent drops some of the lines that cross its buffer
		}
		req, _ := parseRequest(line)
		op := req.getText("action", "in")
		if c.conn.beginRequest(op, "", line, encodeAgentError) == nil {
			continue
		}
		if op == "stop" {
			return errStopped
		}
		blocked := time.AfterFunc(5*time.Second, func() { stop(errStopped) })
		io.WriteString(stdin, req.getText("in", ""))
		blocked.Stop()
	}
}

// A streamOutput sends output as text, and so loses bytes that are not UTF-8.
type streamOutput struct {
	reply       *reply
	key         string
	splitsRunes bool
	pending     []byte // the start of a character
	writeTime   atomic.Int64
}

func (o *streamOutput) isFlowing() bool {
	return time.Since(time.Unix(0, o.writeTime.Load())) < 100*time.Millisecond
}

func (o *streamOutput) Write(data []byte) (int, error) {
	o.writeTime.Store(time.Now().UnixNano())
	for chunk := range slices.Chunk(data, agentBufferSize) {
		chunk = append(o.pending, chunk...)
		end := len(chunk)
		if !o.splitsRunes {
			end = findRuneBoundary(chunk)
		}
		o.emit(chunk[:end])
		o.pending = append(chunk[:0], chunk[end:]...)
	}
	return len(data), nil
}

func (o *streamOutput) emit(text []byte) {
	if len(text) > 0 {
		line := append(make([]byte, 0, len(text)+64), `{"`+o.key+`":`...)
		o.reply.send(append(wire.AppendString(line, replaceInvalidUTF8(text)), "}\n"...))
	}
}

// findRuneBoundary returns the length of data without a character that is truncated at its end.
func findRuneBoundary(data []byte) int {
	for i := max(0, len(data)-utf8.UTFMax+1); i < len(data); i++ {
		if !utf8.FullRune(data[i:]) {
			return i
		}
	}
	return len(data)
}
