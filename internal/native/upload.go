package native

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
)

// Write implements driver.RPC.
func (f *files) Write(ctx context.Context, name string, data []byte, opts driver.WriteOptions) (stored int64, err error) {
	isNative := opts.Mode == 0 && !f.isNameTooLong(name)
	if isNative && opts.Append {
		isNative, err = f.canAppend(ctx)
	}
	if err != nil {
		return 0, err
	} else if !isNative {
		return f.Upload(ctx, name, bytes.NewReader(data), opts)
	}
	if opts.Append || !f.isZeroBoot() { // otherwise the guest renames, and opens nothing
		if err := f.rejectSpecialTarget(ctx, name); err != nil {
			return 0, err
		}
	}
	err = f.runStep(ctx, newWriteStep(name, data, opts, &stored))
	return stored, err
}

// rejectSpecialTarget is rejectSpecialFile for a file whose directory may be missing too.
func (f *files) rejectSpecialTarget(ctx context.Context, name string) error {
	if missing, err := f.isMissing(ctx, name); missing || err != nil {
		return err
	}
	return f.rejectSpecialFile(ctx, name)
}

// isNameTooLong reports whether ZBRT's own temporary name, a suffix longer, could exceed 255 bytes.
func (f *files) isNameTooLong(name string) bool { return f.isZeroBoot() && len(path.Base(name)) > 220 }

// Upload implements driver.FileSystem. Only a small new file needs no rename, and so no command.
func (f *files) Upload(ctx context.Context, name string, src io.Reader, opts driver.WriteOptions) (_ int64, err error) {
	chunks, release := newChunkReader(src)
	defer func() {
		if err == nil { // after a failure package shell may still be reading it
			release()
		}
	}()
	first, more, err := peekChunk(chunks)
	isSmallAndNew := false
	if err == nil && !more && opts == (driver.WriteOptions{}) && isNativePath(name) && !f.isNameTooLong(name) {
		isSmallAndNew, err = f.isMissing(ctx, name)
	}
	if err != nil {
		return 0, driver.MarkNotRun(err)
	}
	if isSmallAndNew {
		return f.createFile(ctx, name, first)
	}
	if useShell, err := f.selectShell(ctx, name); err != nil {
		return 0, err
	} else if useShell {
		return f.shell.Upload(ctx, name, chunks, opts)
	}
	return f.writeInPlace(ctx, name, chunks, opts, more)
}

func (f *files) createFile(ctx context.Context, name string, data []byte) (stored int64, err error) {
	err = f.runStep(ctx, newWriteStep(name, data, driver.WriteOptions{}, &stored))
	if err != nil && strings.Contains(err.Error(), "(os error 28)") { // the disk is full, and the file is partial
		f.RemoveAll(ctx, name)
	}
	return stored, err
}

// writeInPlace is Upload on a minimal image, which cannot rename. It probes the guest before it has any effect.
func (f *files) writeInPlace(ctx context.Context, name string, src io.Reader, opts driver.WriteOptions, manyChunks bool) (int64, error) {
	if err := f.checkWriteSupport(ctx, opts.Mode != 0, manyChunks || opts.Append); err != nil {
		return 0, err
	}
	if err := f.rejectSpecialTarget(ctx, name); err != nil {
		return 0, err
	}
	if !opts.Append && f.isNameTooLong(name) {
		if _, err := f.run(ctx, []string{"/bin/sh", "-c", "true >" + shell.Quote("./"+driver.TrimWorkspace(name))}, f.pool.Timeout); err != nil {
			return 0, err
		}
		opts.Append = true
	}
	if opts.Append && manyChunks {
		return f.appendChunks(ctx, name, src, opts)
	}
	return f.writeAll(ctx, name, src, opts)
}

func (f *files) checkWriteSupport(ctx context.Context, setsMode, appends bool) error {
	if setsMode {
		if err := f.requireModeSupport(ctx, "set a file's mode"); err != nil {
			return err
		}
	}
	if !appends {
		return nil
	}
	if canAppend, err := f.canAppend(ctx); canAppend || err != nil {
		return err
	}
	return f.requireUtilities(ctx, "append, or store more than 51,200 bytes")
}

// appendChunks appends in several requests. Those of one handle are serialized,
// and a write by anything else meanwhile is an error, since it may lie between them.
func (f *files) appendChunks(ctx context.Context, name string, src io.Reader, opts driver.WriteOptions) (int64, error) {
	select {
	case f.appendLock <- struct{}{}:
		defer func() { <-f.appendLock }()
	case <-ctx.Done():
		return 0, driver.MarkNotRun(ctx.Err())
	}
	var oldSize int64
	if before, err := f.readRange(ctx, name, 0, 1); err == nil {
		oldSize = before.TotalBytes
	} else if !errors.Is(err, fs.ErrNotExist) {
		return 0, driver.MarkNotRun(err)
	}
	stored, err := f.writeAll(ctx, name, src, opts)
	if err != nil {
		return stored, err
	}
	after, err := f.readRange(ctx, name, 0, 1)
	if err == nil && after.TotalBytes != oldSize+stored {
		err = driver.NewRemoteError(nil, "the file grew by %d bytes while %d were appended, so they may be interleaved with another writer's", after.TotalBytes-oldSize, stored)
	}
	return stored, driver.MarkMayHaveRun(err)
}
