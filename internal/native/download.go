package native

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

// newReadStep returns a step that reads one range into result, reusing its Data, and then calls onReply.
func newReadStep(name string, offset int64, maxBytes int, result *driver.FileRead, onReply func(remoteErr error) error) wire.Step {
	request := wire.FileRequest{Op: wire.OpRead, Path: name, Offset: offset, MaxBytes: maxBytes}
	return wire.Step{FileRequest: request, Handle: func(reply *wire.Reply, remoteErr error) (err error) {
		if remoteErr != nil {
			return onReply(remoteErr)
		}
		if !reply.Data.IsPresent() {
			return driver.NewDecodeError("the reply to a read has no data")
		}
		if result.Data, err = reply.Data.AppendTo(result.Data[:0]); err != nil {
			return err
		}
		if result.TotalBytes, err = reply.TotalBytes.DecodeInt(0); err != nil {
			return err
		}
		result.Truncated = reply.Truncated.IsTrue()
		if limit := cmp.Or(maxBytes, driver.MaxChunk); len(result.Data) > limit { // an older ZBRT guest's default is larger
			result.Data, result.Truncated = result.Data[:limit], true
		}
		return onReply(nil)
	}}
}

func passError(remoteErr error) error { return remoteErr }

// Read implements driver.RPC.
func (f *files) Read(ctx context.Context, name string, offset int64, maxBytes int) (*driver.FileRead, error) {
	if err := f.rejectSpecialFile(ctx, name); err != nil {
		return nil, err
	}
	return f.readRange(ctx, name, offset, maxBytes)
}

// readRange is Read for a file that is known to be regular.
func (f *files) readRange(ctx context.Context, name string, offset int64, maxBytes int) (*driver.FileRead, error) {
	read := new(driver.FileRead)
	if err := f.runStep(ctx, newReadStep(name, offset, maxBytes, read, passError)); err != nil {
		return nil, err
	}
	return read, nil
}

// Download implements driver.FileSystem. The guests open the file again for each
// range, so a file of several ranges needs a check that it did not change.
func (f *files) Download(ctx context.Context, name string, offset int64, dst io.Writer) (int64, error) {
	var first *driver.FileRead
	err := fs.ErrPermission // as for a symlink that leaves the workspace
	if isNativePath(name) {
		first, err = driver.RetryOnce(ctx, func() (*driver.FileRead, error) { return f.Read(ctx, name, offset, driver.MaxChunk) })
	}
	if err == nil {
		err = cmp.Or(driver.ReserveSize(dst, first.TotalBytes), checkRange(first, offset))
	}
	if err == nil && !first.Truncated {
		n, err := dst.Write(first.Data)
		return int64(n), err
	}
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		return 0, err
	}
	switch useShell, selectErr := f.selectShell(ctx, name); {
	case useShell:
		return f.shell.Download(ctx, name, offset, dst)
	case err != nil || selectErr != nil:
		return 0, cmp.Or(selectErr, err)
	}
	return f.downloadTwice(ctx, name, offset, first.TotalBytes-offset, dst)
}

// checkRange rejects a read of driver.MaxChunk bytes whose length contradicts the file's size.
func checkRange(read *driver.FileRead, offset int64) error {
	length := int64(len(read.Data))
	if read.Truncated && length < driver.MaxChunk || !read.Truncated && offset+length < read.TotalBytes {
		return driver.ErrFileChanged
	}
	return nil
}

// downloadTwice compares two passes over a range, because a minimal image has neither stat nor a checksum program.
func (f *files) downloadTwice(ctx context.Context, name string, offset, length int64, dst io.Writer) (int64, error) {
	get := func(offset, length int64, dst io.Writer) error { return f.copyRange(ctx, name, offset, length, dst) }
	delivered, repeated := sha256.New(), sha256.New()
	written, err := driver.CopyRange(ctx, offset, length, io.MultiWriter(dst, delivered), get)
	if err == nil {
		_, err = driver.CopyRange(ctx, offset, length, repeated, get)
	}
	if err == nil && !bytes.Equal(delivered.Sum(nil), repeated.Sum(nil)) {
		err = driver.ErrFileChanged
	}
	return written, err
}

// getFile implements shell.GetFunc.
func (f *files) getFile(ctx context.Context, absolute string, offset, length int64, dst io.Writer) error {
	name, err := f.resolveNativePath(ctx, absolute)
	if err == nil {
		err = f.copyRange(ctx, name, offset, length, dst)
	}
	if errors.Is(err, fs.ErrPermission) {
		return errNotNativePath
	}
	return err
}

// copyRange reads a range through one pipeline.
func (f *files) copyRange(ctx context.Context, name string, offset, length int64, dst io.Writer) error {
	end := offset + length
	return f.runPipeline(ctx, true, window, func(yield func(wire.Step, error) bool) {
		chunk := new(driver.FileRead)
		for at := offset; at < end; at += driver.MaxChunk {
			size := int(min(end-at, driver.MaxChunk))
			step := newReadStep(name, at, size, chunk, func(err error) error {
				if err == nil && len(chunk.Data) < size {
					err = driver.ErrFileChanged
				}
				if err == nil {
					_, err = dst.Write(chunk.Data)
				}
				return err
			})
			if !yield(step, nil) {
				return
			}
		}
	})
}
