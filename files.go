package rfb

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/ignore"
)

// maxInMemory bounds the memory that a guest can make ReadFile or Cmd.Output allocate.
const maxInMemory = 1 << 30

// WriteOptions configures the calls that store a file.
type WriteOptions struct {
	Append bool
	Mode   fs.FileMode // permission bits; zero leaves them unchanged
}

// Upload stores all of src, in constant memory, and returns its size. It creates
// missing parent directories. Where the image can rename, a failed upload preserves
// the existing file. An error is [SafeToRetry] only if src could be rewound, as a
// file or a [bytes.Reader] can.
func (s *Sandbox) Upload(ctx context.Context, path string, src io.Reader, opts *WriteOptions) (int64, error) {
	o := derefOrZero(opts)
	invalid := cmp.Or(checkWrite(path, o, checkPath), checkNotNil("the source", src))
	return s.call(ctx, "upload "+quotePath(path), mayWrite|mayBlock, invalid, func(guest driver.Guest) (int64, error) {
		return useSource(ctx, src, func(src io.Reader) (int64, error) { return guest.Upload(ctx, path, src, driver.WriteOptions(o)) })
	})
}

// Download copies a file into dst, in constant memory, and returns how many bytes
// it wrote. A file that is replaced meanwhile gives one version or an error; one
// that only grows gives its initial contents. No error is [SafeToRetry] once dst has been written to.
func (s *Sandbox) Download(ctx context.Context, path string, dst io.Writer) (int64, error) {
	return s.downloadFrom(ctx, path, 0, dst, cmp.Or(checkPath("the path", path), checkNotNil("the destination", dst)))
}

func (s *Sandbox) downloadFrom(ctx context.Context, path string, offset int64, dst io.Writer, invalid error) (int64, error) {
	return s.call(ctx, "download "+quotePath(path), mayWrite|mayBlock, invalid, func(guest driver.Guest) (int64, error) {
		written, err := guest.Download(ctx, path, offset, dst)
		if written > 0 {
			return written, driver.MarkMayHaveRun(err)
		}
		return 0, driver.MarkNotRun(err)
	})
}

// ReadFile returns a file's contents. A file over 1 GiB is [ErrTruncated]; use Download.
func (s *Sandbox) ReadFile(ctx context.Context, path string) ([]byte, error) {
	return s.readFile(ctx, path, checkPath("the path", path))
}

func (s *Sandbox) readFile(ctx context.Context, path string, invalid error) ([]byte, error) {
	return s.call(ctx, "read "+quotePath(path), readOnly, invalid, func(guest driver.Guest) ([]byte, error) {
		buffer := &fileBuffer{outputBuffer{data: []byte{}, limit: maxInMemory}}
		_, err := guest.Download(ctx, path, 0, buffer)
		data, takeErr := buffer.takeBytes()
		if err = cmp.Or(err, takeErr); err != nil {
			return nil, err
		}
		return data, nil
	})
}

// A fileBuffer is an outputBuffer for a download, whose size is known in advance.
type fileBuffer struct{ outputBuffer }

// Reserve is called by [driver.ReserveSize].
func (b *fileBuffer) Reserve(size int64) error {
	if size > int64(b.limit) {
		return driver.NewRemoteError(ErrTruncated, "the file has %d bytes, over this call's limit of %d; use Download", size, b.limit)
	}
	b.data = slices.Grow(b.data, int(min(max(size, 0), maxBufferedSize)))
	return nil
}

// WriteFile is Upload for data in memory.
func (s *Sandbox) WriteFile(ctx context.Context, path string, data []byte, opts *WriteOptions) error {
	_, err := s.Upload(ctx, path, bytes.NewReader(data), opts)
	return err
}

// Stat describes a file, following symlinks, as [os.Stat] does.
func (s *Sandbox) Stat(ctx context.Context, name string) (fs.FileInfo, error) {
	info, err := s.call(ctx, "stat "+quotePath(name), readOnly, checkPath("the path", name), func(guest driver.Guest) (driver.FileInfo, error) {
		return guest.Stat(ctx, name, true)
	})
	if err != nil {
		return nil, err
	}
	info.Name = path.Base(name)
	return fileInfo{info}, nil
}

// MkdirAll creates a directory and its missing parents, as [os.MkdirAll] does.
func (s *Sandbox) MkdirAll(ctx context.Context, path string) error {
	return s.callWithoutResult(ctx, "mkdir "+quotePath(path), mayWrite, checkPath("the path", path), func(guest driver.Guest) error {
		return guest.MkdirAll(ctx, path)
	})
}

// Rename renames oldPath to newPath and replaces a file there, as [os.Rename] does.
func (s *Sandbox) Rename(ctx context.Context, oldPath, newPath string) error {
	invalid := cmp.Or(checkPath("oldPath", oldPath), checkPath("newPath", newPath))
	return s.callWithoutResult(ctx, "rename "+quotePath(oldPath), mayWrite, invalid, func(guest driver.Guest) error {
		return guest.Rename(ctx, oldPath, newPath)
	})
}

// RemoveAll removes name and its contents, and succeeds if it does not exist, as
// [os.RemoveAll] does. It rejects "/" and a path that ends in ".".
func (s *Sandbox) RemoveAll(ctx context.Context, name string) error {
	invalid := checkPath("the path", name)
	if base := path.Base(name); invalid == nil && (base == "." || base == "/") {
		invalid = driver.AddCause(driver.NewValidationError("the path %.80q must end in a file's name", name), fs.ErrInvalid)
	}
	return s.callWithoutResult(ctx, "remove "+quotePath(name), mayWrite, invalid, func(guest driver.Guest) error {
		return guest.RemoveAll(ctx, name)
	})
}

// quotePath formats a path for an error message: short, and without control characters.
func quotePath(path string) string { return strconv.Quote(path[:min(len(path), 200)]) }

func convertSlice[From, To any](items []From, convert func(From) To) []To {
	if items == nil {
		return nil
	}
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

// CopyFS copies a tree into dir, with its executable bits, empty directories and
// symlinks, replacing files that exist. If the guest cannot store part of the
// tree, nothing is copied and the error, which matches [errors.ErrUnsupported], names that part.
func (s *Sandbox) CopyFS(ctx context.Context, dir string, tree fs.FS) error {
	invalid := cmp.Or(checkPath("the directory", dir), checkNotNil("the tree", tree))
	return s.callWithoutResult(ctx, "copy into "+quotePath(dir), mayWrite|mayBlock, invalid, func(guest driver.Guest) error {
		scanned, err := scanTree(ctx, tree, new(ignore.Filter), false)
		if err != nil {
			return err
		}
		if len(scanned.Skipped) > 0 {
			return driver.NewUnsupportedError("%q is not a regular file, a directory or a symlink", scanned.Skipped[0].Path)
		}
		return guest.UploadTree(ctx, dir, tree, scanned.entries, driver.TreeOptions{})
	})
}
