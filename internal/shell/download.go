package shell

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"strings"

	"github.com/rfb/rfb/internal/driver"
)

// Download implements driver.FileSystem.
func (s *Shell) Download(ctx context.Context, path string, offset int64, dst io.Writer) (int64, error) {
	d := &download{shell: s, path: s.formatPath(path), start: offset, dst: dst, checksum: sha256.New()}
	err := d.copyFile(ctx)
	if d.written > 0 {
		return d.written, driver.MarkMayHaveRun(err)
	}
	if root := s.getRootShell(ctx, err); root != nil {
		return root.Download(ctx, path, offset, dst)
	}
	return 0, err
}

// A download copies a file up to its initial size. If the file changes meanwhile,
// a checksum distinguishes an append from a rewrite.
type download struct {
	shell *Shell
	path  string
	start int64
	dst   io.Writer

	initial  fileVersion
	changed  bool
	written  int64
	checksum hash.Hash // of the bytes written
}

func (d *download) Write(data []byte) (int, error) {
	n, err := d.dst.Write(data)
	d.written += int64(n)
	d.checksum.Write(data[:n])
	return n, err
}

func (d *download) getOffset() int64 { return d.start + d.written }

func (d *download) copyFile(ctx context.Context) error {
	count := d.shell.getOutputCapacity()
	if d.shell.config.GetFile != nil {
		count = min(count, maxInlineBytes)
	}
	first, err := readChunk(ctx, d.shell.callIdempotent, d.path, d.start, count)
	if err != nil {
		return err
	}
	if first.isVirtual(count) {
		return d.copyUntilEOF(ctx, first, count)
	}
	d.initial = first.before
	if err := driver.ReserveSize(d.dst, d.initial.size); err != nil {
		return err
	}
	if err := d.writeChunk(first, count); err != nil {
		return err
	}
	if err := d.copyRemainder(ctx); err != nil || !d.changed {
		return err
	}
	return d.verifyChecksum(ctx)
}

func (d *download) copyUntilEOF(ctx context.Context, chunk fileChunk, count int) (err error) {
	for err == nil {
		if _, err := d.Write(chunk.data); err != nil || len(chunk.data) < count {
			return err
		}
		chunk, err = readChunk(ctx, d.shell.callWithRetry, d.path, d.getOffset(), count)
	}
	return err
}

// writeChunk writes the part of a read of count bytes that lies within the initial size.
func (d *download) writeChunk(chunk fileChunk, count int) error {
	length := int(min(int64(count), max(0, d.initial.size-chunk.offset)))
	if len(chunk.data) < length || !d.observeVersions(chunk) {
		return driver.ErrFileChanged
	}
	_, err := d.Write(chunk.data[:length])
	return err
}

// observeVersions reports whether the file may still have its initial contents.
func (d *download) observeVersions(chunk fileChunk) bool {
	d.changed = d.changed || chunk.before != d.initial || chunk.after != d.initial
	return chunk.before.inode == d.initial.inode && chunk.after.size >= d.initial.size
}

func (d *download) copyRemainder(ctx context.Context) error {
	offset, count := d.getOffset(), d.shell.getOutputCapacity()
	length := d.initial.size - offset
	if length > maxInlineBytes {
		written, err := d.shell.getRange(ctx, d.path, offset, length, d)
		if err == nil {
			return d.checkVersion(ctx)
		}
		if written > 0 || !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	chunkCount := (max(0, length) + int64(count) - 1) / int64(count)
	return driver.RunOrdered(ctx, chunkCount, func(ctx context.Context, i int64) (fileChunk, error) {
		return readChunk(ctx, d.shell.callWithRetry, d.path, offset+i*int64(count), count)
	}, func(chunk fileChunk) error { return d.writeChunk(chunk, count) })
}

func (d *download) checkVersion(ctx context.Context) error {
	chunk, err := readChunk(ctx, d.shell.callWithRetry, d.path, 0, 0)
	if err == nil && !d.observeVersions(chunk) {
		return driver.ErrFileChanged
	}
	return err
}

func (d *download) verifyChecksum(ctx context.Context) error {
	chunk, err := parseChunk(d.shell.callWithRetry(ctx, readScript, treeCallTimeout, d.path, formatInt(d.start), formatInt(d.written), "sha256sum"))
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	if !strings.HasPrefix(string(chunk.data), hex.EncodeToString(d.checksum.Sum(nil))) || !d.observeVersions(chunk) {
		return driver.ErrFileChanged
	}
	return nil
}
