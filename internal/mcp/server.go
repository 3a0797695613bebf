// Package mcp serves tools over the Model Context Protocol's stdio transport: one JSON-RPC
// message per line. It serves the revisions with an initialize handshake and the one without.
package mcp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"
)

const (
	maxMessageSize   = 16 << 20
	maxPendingCalls  = 256
	progressInterval = time.Second
	// drainTimeout is how long calls may run after the input ends. A client sends SIGTERM after 2 s.
	drainTimeout = time.Second
)

// A Tool is one entry of tools/list.
type Tool struct {
	Name, Description string
	InputSchema       json.RawMessage
	IsReadOnly        bool

	// Call receives a JSON object. With isError, text tells the model what failed.
	Call func(ctx context.Context, arguments json.RawMessage) (text string, isError bool)
}

// A Server is what a client can discover and call.
type Server struct {
	Name, Version string
	Instructions  string // for the model
	Tools         []Tool
}

// A connection is the state of one Serve.
type connection struct {
	*Server
	stop  context.CancelCauseFunc
	calls sync.WaitGroup

	outputMu sync.Mutex
	output   io.Writer

	mu         sync.Mutex
	isStopping bool
	pending    map[string]context.CancelCauseFunc // the running calls, by request ID
}

var (
	errCanceledByClient = errors.New("the client canceled the request")
	errInputEnded       = errors.New("the input has ended")
)

// Serve runs calls concurrently until input ends, a write fails or ctx ends. It then cancels
// them and waits for them. A Read of input may still be blocked when it returns.
func (s *Server) Serve(ctx context.Context, input io.Reader, output io.Writer) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	c := &connection{Server: s, stop: stop, output: output, pending: map[string]context.CancelCauseFunc{}}
	inputErr := make(chan error, 1)
	go func() { inputErr <- c.readMessages(ctx, bufio.NewReaderSize(input, 64<<10)) }()
	var err error
	select {
	case err = <-inputErr:
		defer time.AfterFunc(drainTimeout, func() { stop(errInputEnded) }).Stop()
	case <-ctx.Done():
	}
	c.mu.Lock()
	c.isStopping = true
	c.mu.Unlock()
	c.calls.Wait()
	if cause := context.Cause(ctx); err == nil && cause != errInputEnded {
		return cause
	}
	return err
}

func (c *connection) readMessages(ctx context.Context, input *bufio.Reader) error {
	for ctx.Err() == nil {
		line, tail, err := readLine(input)
		if line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF"))); tail != nil {
			c.send(newErrorResponse(findOversizedID(line, tail), codeInvalidRequest, "the message exceeds the limit of %d bytes", maxMessageSize))
		} else if len(line) > 0 {
			c.handleLine(ctx, line)
		}
		if err == io.EOF {
			break
		} else if err != nil {
			return fmt.Errorf("reading a message: %w", err)
		}
	}
	return nil
}

// readLine returns a line of at most maxMessageSize bytes. Of a longer one it returns the start and, in tail, the end.
func readLine(input *bufio.Reader) (line, tail []byte, err error) {
	const tailSize = 512
	for err = bufio.ErrBufferFull; err == bufio.ErrBufferFull; {
		var chunk []byte
		chunk, err = input.ReadSlice('\n')
		chunk = bytes.TrimSuffix(chunk, []byte("\n"))
		if tail == nil && len(line)+len(chunk) <= maxMessageSize {
			line = append(line, chunk...)
			continue
		}
		if tail == nil {
			tail = bytes.Clone(line[len(line)-tailSize:])
		}
		tail = append(tail[len(tail)-tailSize:], chunk...)
	}
	return line, tail, err
}

func (c *connection) handleLine(ctx context.Context, line []byte) {
	if line[0] != '[' {
		c.handleMessage(ctx, line, func(r *response) {
			if r != nil {
				c.send(r)
			}
		})
		return
	}
	// Only revision 2025-03-26 has batches.
	var batch []jsontext.Value
	if err := decodeJSON(line, &batch); err != nil {
		c.send(newDecodeErrorResponse(nil, err))
		return
	}
	if len(batch) == 0 || len(batch) > maxPendingCalls {
		c.send(newErrorResponse(nil, codeInvalidRequest, "the batch has %d messages, expected 1 to %d", len(batch), maxPendingCalls))
		return
	}
	var mu sync.Mutex
	var responses []*response
	remainingCount := len(batch)
	for _, message := range batch {
		c.handleMessage(ctx, message, func(r *response) {
			mu.Lock()
			defer mu.Unlock()
			if r != nil {
				responses = append(responses, r)
			}
			if remainingCount--; remainingCount == 0 && len(responses) > 0 {
				c.send(responses)
			}
		})
	}
}

// send writes one message, and stops the server if that fails.
func (c *connection) send(message any) {
	line, err := encodeJSON(message)
	if err == nil {
		c.outputMu.Lock()
		defer c.outputMu.Unlock()
		_, err = c.output.Write(append(line, '\n'))
	}
	if err != nil {
		c.stop(fmt.Errorf("writing a message: %w", err))
	}
}

// startCall runs tool in the background, so that the next message can cancel it.
func (c *connection) startCall(ctx context.Context, req *request, tool Tool, respond func(*response)) (rejection *response) {
	key := formatKey(req.ID)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.isStopping:
		return newErrorResponse(req.ID, codeInternalError, "the server is stopping")
	case c.pending[key] != nil:
		return newErrorResponse(req.ID, codeInvalidRequest, "a call with the id %.80s is still running", req.ID)
	case len(c.pending) >= maxPendingCalls:
		return newErrorResponse(req.ID, codeInternalError, "%d calls are running, which is the limit", maxPendingCalls)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	c.pending[key] = cancel
	c.calls.Go(func() {
		defer cancel(nil)
		stopProgress := c.startProgress(ctx, req.params.Meta.ProgressToken)
		text, isError := tool.Call(ctx, req.getArguments())
		stopProgress()
		c.mu.Lock()
		delete(c.pending, key)
		c.mu.Unlock()
		if context.Cause(ctx) == errCanceledByClient {
			respond(nil)
		} else {
			respond(c.newResponse(req, object{"content": []object{{"type": "text", "text": text}}, "isError": isError}))
		}
	})
	return nil
}

func (c *connection) cancelCall(id jsontext.Value) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cancel := c.pending[formatKey(id)]; cancel != nil {
		cancel(errCanceledByClient)
	}
}

// startProgress reports the elapsed seconds, which lets a client extend its timeout. Nothing is sent once stop has returned.
func (c *connection) startProgress(ctx context.Context, token jsontext.Value) (stop func()) {
	if !isValidID(token) {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var reporter sync.WaitGroup
	reporter.Go(func() {
		ticker := time.NewTicker(progressInterval)
		defer ticker.Stop()
		for tickCount := 1; ; tickCount++ {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				params := object{"progressToken": token, "progress": tickCount, "message": fmt.Sprintf("running for %v", time.Duration(tickCount)*progressInterval)}
				c.send(object{"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
			}
		}
	})
	return func() {
		cancel()
		reporter.Wait()
	}
}
