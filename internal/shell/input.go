package shell

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/rfb/rfb/internal/driver"
)

// An input is what a script reads: a staged file, then a tail in its arguments.
type input struct {
	staged int64
	tail   []byte
}

func (in input) getSize() int64 { return in.staged + int64(len(in.tail)) }

func (in input) appendTo(args ...string) []string {
	return append(append(args, formatInt(in.staged)), encodeArguments(in.tail)...)
}

// stage reads src to EOF and, unless it fits in capacity, uploads most of it to a
// file named by id: beside path or, if path is empty, in the temporary directory.
// Its errors are marked NotRun, since nothing has used the input yet.
func (scope *cleanupScope) stage(ctx context.Context, path, id string, src io.Reader, capacity int) (input, error) {
	return scope.stageWithMode(ctx, path, id, "", src, capacity)
}

// stageWithMode is stage for a file that will get mode, and so may replace a read-only one.
func (scope *cleanupScope) stageWithMode(ctx context.Context, path, id, mode string, src io.Reader, capacity int) (in input, err error) {
	defer func() { err = driver.MarkNotRun(err) }()
	s := scope.shell
	if s.config.PutFile != nil {
		capacity = min(capacity, maxInlineBytes)
	}
	head, err := readInputChunk(ctx, src, capacity+1)
	if err != nil || len(head) <= capacity {
		return input{tail: head}, err
	}
	reply, err := scope.call(ctx, createScript, callTimeout, path, id, mode, s.fileOwner)
	if err != nil {
		return input{}, err
	}
	staged := string(reply.sections["data"].data)
	if !strings.HasPrefix(staged, "/") || !strings.HasSuffix(staged, "/.rfb-"+id) {
		return input{}, driver.NewDecodeError("the guest created %.100q, expected an absolute path that ends in .rfb-%s", staged, id)
	}
	all := &countingReader{src: io.MultiReader(bytes.NewReader(head), src)}
	if err := s.putFile(ctx, staged, all); !errors.Is(err, errors.ErrUnsupported) || all.count.Load() > 0 {
		return input{staged: all.count.Load()}, err
	}
	return scope.writeChunks(ctx, staged, all, capacity)
}

// writeChunks writes src to the file staged, except for a last chunk that fits in capacity.
func (scope *cleanupScope) writeChunks(ctx context.Context, staged string, src io.Reader, capacity int) (in input, err error) {
	chunkSize := scope.shell.getInputCapacity(chunkScript, staged)
	if chunkSize == 0 {
		return in, driver.NewValidationError("MaxRequest is %d bytes, too small for any input", scope.shell.config.MaxRequest)
	}
	var inFlight []driver.Future[*reply]
	for ended := false; !ended || len(inFlight) > 0; {
		if ended || len(inFlight) == driver.MaxInFlight {
			if _, err := inFlight[0].Wait(ctx); err != nil {
				return in, err
			}
			inFlight = inFlight[1:]
			continue
		}
		chunk, err := readInputChunk(ctx, src, chunkSize)
		if err != nil {
			return in, err
		}
		if ended = len(chunk) < chunkSize; ended && len(chunk) <= capacity {
			in.tail = chunk
			continue
		}
		args := append([]string{staged, formatInt(in.staged)}, encodeArguments(chunk)...)
		inFlight = append(inFlight, scope.startCall(chunkScript, callTimeout, args...))
		in.staged += int64(len(chunk))
	}
	return in, nil
}

// readInputChunk reads up to size bytes. If ctx ends, at most one Read stays blocked.
func readInputChunk(ctx context.Context, src io.Reader, size int) ([]byte, error) {
	return driver.StartFuture(new(sync.WaitGroup), func() ([]byte, error) {
		return io.ReadAll(io.LimitReader(contextReader{ctx, src}, int64(size)))
	}).Wait(ctx)
}

type contextReader struct {
	ctx context.Context
	src io.Reader
}

func (r contextReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.src.Read(p)
}

// A countingReader counts atomically, because an HTTP transport may read after its request has failed.
type countingReader struct {
	src   io.Reader
	count atomic.Int64
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.src.Read(p)
	r.count.Add(int64(n))
	return n, err
}
