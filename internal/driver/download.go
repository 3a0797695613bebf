package driver

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sync"
)

// ErrFileChanged is the error of a download whose file was replaced, rewritten or truncated.
var ErrFileChanged = NewRemoteError(ErrTruncated, "the file changed while it was being read")

// ReserveSize tells a destination that collects a download in memory how large
// the file is, so that it can reject the file before any of it is transferred.
func ReserveSize(dst io.Writer, size int64) error {
	if buffer, inMemory := dst.(interface{ Reserve(size int64) error }); inMemory {
		return buffer.Reserve(size)
	}
	return nil
}

// A FileBuffer collects a small download in memory, up to Limit bytes.
type FileBuffer struct {
	Data  []byte
	Limit int
}

// Reserve fails if size exceeds the limit.
func (b *FileBuffer) Reserve(size int64) error {
	if size > int64(b.Limit) {
		return NewRemoteError(ErrTruncated, "the file has %d bytes, over this call's limit of %d", size, b.Limit)
	}
	b.Data = slices.Grow(b.Data, max(0, int(size)-len(b.Data)))
	return nil
}

func (b *FileBuffer) Write(data []byte) (int, error) {
	if err := b.Reserve(int64(len(b.Data) + len(data))); err != nil {
		return 0, err
	}
	b.Data = append(b.Data, data...)
	return len(data), nil
}

// CopyRange copies length bytes from offset with get, which may send more, and
// returns how many it wrote. After a transport error it resumes where get stopped.
func CopyRange(ctx context.Context, offset, length int64, dst io.Writer, get func(offset, length int64, dst io.Writer) error) (int64, error) {
	w := &rangeWriter{dst: dst, remaining: length}
	for w.remaining > 0 && w.err == nil {
		before := w.remaining
		err := Retry(ctx, func() error {
			err := get(offset+length-w.remaining, w.remaining, w)
			if w.remaining < before || w.err != nil { // progress restarts the retry timeout
				return nil
			} else if err == nil {
				return ErrFileChanged
			}
			return err
		})
		if err != nil {
			return length - w.remaining, err
		}
	}
	return length - w.remaining, w.err
}

var errRangeComplete = errors.New("the range is complete")

type rangeWriter struct {
	dst       io.Writer
	remaining int64
	err       error // from dst
}

func (w *rangeWriter) Write(data []byte) (int, error) {
	n, err := w.dst.Write(data[:min(int64(len(data)), w.remaining)])
	if w.remaining -= int64(n); err != nil {
		w.err = NewTransportError(fmt.Errorf("writing to the destination: %w", err))
	} else if n < len(data) {
		err = errRangeComplete
	}
	return n, err
}

// StreamFile passes the file at path to save while it is downloaded, unless it has vanished.
func StreamFile(ctx context.Context, download func(context.Context, string, int64, io.Writer) (int64, error), path string, file FileInfo, save func(FileInfo, io.Reader) error) error {
	var downloader sync.WaitGroup
	defer downloader.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pipe, w := io.Pipe()
	defer pipe.Close()
	downloader.Go(func() {
		_, err := download(ctx, path, 0, w)
		if err != nil {
			err = fmt.Errorf("%q: %w", file.Name, err)
		}
		w.CloseWithError(err)
	})
	contents := bufio.NewReader(pipe)
	if _, err := contents.Peek(1); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return save(file, contents)
}
