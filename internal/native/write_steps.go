package native

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"iter"
	"sync"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

var chunkReaders = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, driver.MaxChunk+1) }}

// newChunkReader returns a reader that can peek at one chunk and the byte after it.
func newChunkReader(src io.Reader) (chunks *bufio.Reader, release func()) {
	chunks = chunkReaders.Get().(*bufio.Reader)
	chunks.Reset(src)
	return chunks, func() {
		chunks.Reset(nil)
		chunkReaders.Put(chunks)
	}
}

// peekChunk returns the next chunk. It ends on a character boundary, so that text can be sent as a string.
func peekChunk(chunks *bufio.Reader) (chunk []byte, more bool, err error) {
	chunk, err = chunks.Peek(driver.MaxChunk + 1)
	if err == io.EOF {
		return chunk, false, nil
	}
	if err != nil {
		return nil, false, driver.NewTransportError(fmt.Errorf("reading the source: %w", err))
	}
	end := driver.MaxChunk
	for end > driver.MaxChunk-utf8.UTFMax && !utf8.RuneStart(chunk[end]) {
		end--
	}
	return chunk[:end], true, nil
}

// newWriteStep writes data, and adds its length to stored once the guest has confirmed it.
func newWriteStep(name string, data []byte, opts driver.WriteOptions, stored *int64) wire.Step {
	size := int64(len(data))
	request := wire.FileRequest{Op: wire.OpWrite, Path: name, Data: data, Append: opts.Append, Mode: opts.Mode}
	return wire.Step{FileRequest: request, Handle: func(reply *wire.Reply, remoteErr error) error {
		if remoteErr != nil {
			return remoteErr
		}
		written, err := reply.BytesWritten.DecodeInt(-1)
		if err != nil || written < 0 || written > size {
			return driver.NewDecodeError("the reply to a write of %d bytes has no valid bytes_written", size)
		}
		if *stored += written; written < size {
			return driver.NewRemoteError(io.ErrShortWrite, "the guest wrote only %d of %d bytes", written, size)
		}
		return nil
	}}
}

// newWriteSteps writes all of src. After several chunks it checks the size of a
// replaced file, since a failed chunk does not stop the later ones.
func newWriteSteps(name string, src io.Reader, opts driver.WriteOptions, stored *int64) iter.Seq2[wire.Step, error] {
	return func(yield func(wire.Step, error) bool) {
		chunks, release := newChunkReader(src)
		defer release()
		size := int64(0)
		for more := true; more; {
			chunk, hasMore, err := peekChunk(chunks)
			chunkOpts := driver.WriteOptions{Append: opts.Append || size > 0}
			if chunkOpts.Mode = opts.Mode; hasMore && opts.Mode != 0 {
				chunkOpts.Mode |= 0o200 // for the chunks that follow
			}
			if !yield(newWriteStep(name, chunk, chunkOpts, stored), err) {
				return
			}
			chunks.Discard(len(chunk))
			size, more = size+int64(len(chunk)), hasMore
		}
		if opts.Append || size <= driver.MaxChunk {
			return
		}
		final := new(driver.FileRead)
		yield(newReadStep(name, 0, 1, final, func(remoteErr error) error {
			if remoteErr == nil && final.TotalBytes != size {
				return driver.NewRemoteError(io.ErrShortWrite, "%s has %d bytes after %d were written to it", name, final.TotalBytes, size)
			}
			return remoteErr
		}), nil)
	}
}

func (f *files) writeAll(ctx context.Context, name string, src io.Reader, opts driver.WriteOptions) (stored int64, err error) {
	maxInFlight := window
	if opts.Append {
		maxInFlight = 1 // a failed chunk must not leave a hole in the file's existing contents
	}
	if err = f.runPipeline(ctx, false, maxInFlight, newWriteSteps(name, src, opts, &stored)); stored > 0 {
		err = driver.MarkMayHaveRun(err)
	}
	return stored, err
}
