package rfb

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// readerStopTimeout is how long a finished call waits for a Read of the caller's source.
const readerStopTimeout = 50 * time.Millisecond

// useSource passes the caller's reader, which may be nil, to use. A failure stays
// safe to retry only if src can be rewound, since a retry would send only its remainder.
func useSource[T any](ctx context.Context, src io.Reader, use func(io.Reader) (T, error)) (result T, err error) {
	if src == nil {
		return use(nil)
	}
	if err := ctx.Err(); err != nil {
		return result, driver.MarkNotRun(err)
	}
	rewind := saveOffset(ctx, src)
	src, release := newCancelableReader(ctx, src)
	defer release()
	if result, err = use(src); err != nil {
		// A validation error stays safe to retry: the retry would be rejected too.
		if failure := driver.ClassifyError(err); failure.NotRun && !rewind() && failure.Class != driver.ClassValidation {
			err = driver.MarkMayHaveRun(err)
		}
	}
	return result, err
}

// saveOffset returns a function that rewinds src to its current offset, if it can.
// It does not seek a source that can block or whose ctx has ended, because a Read may be in progress.
func saveOffset(ctx context.Context, src io.Reader) (rewind func() bool) {
	if seeker, ok := src.(io.Seeker); ok && isNonBlocking(src) {
		if offset, err := seeker.Seek(0, io.SeekCurrent); err == nil {
			return func() bool {
				if ctx.Err() != nil {
					return false
				}
				_, err := seeker.Seek(offset, io.SeekStart)
				return err == nil
			}
		}
	}
	return func() bool { return false }
}

// newCancelableReader returns a reader of src that fails when ctx ends, even while
// src blocks, so that a canceled upload can remove its temporary file.
func newCancelableReader(ctx context.Context, src io.Reader) (r io.Reader, release func()) {
	if ctx.Done() == nil || isNonBlocking(src) {
		return src, func() {}
	}
	reader, writer := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, err := io.Copy(writer, src)
		writer.CloseWithError(err)
	}()
	unwatch := context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	return reader, func() {
		unwatch()
		reader.Close()
		driver.WaitForClose(done, readerStopTimeout)
	}
}

func isNonBlocking(src io.Reader) bool {
	switch src := src.(type) {
	case nil, *bytes.Reader, *bytes.Buffer, *strings.Reader:
		return true
	case fs.File:
		info, err := src.Stat()
		return err == nil && info.Mode().IsRegular()
	}
	return false
}
