package rfb

import (
	"cmp"
	"context"
	"strings"

	"github.com/rfb/rfb/internal/driver"
)

// A DirEntry is one item of [Sandbox.Ls].
type DirEntry struct {
	Name  string
	IsDir bool
	Size  int64 // zero for a directory
}

// ReadOptions selects the range of [Sandbox.Read].
type ReadOptions struct {
	Offset   int64
	MaxBytes int // default and maximum: 51,200
}

// A FileRead is one range of a file.
type FileRead struct {
	Data       []byte
	Truncated  bool // more bytes follow the range
	TotalBytes int64
}

// Ls lists one directory of the workspace, sorted by name; "." is the workspace
// itself. It has Python parity: like Find and Grep, it returns at most 1,000 items,
// with [ErrTruncated] if there may be more. [Sandbox.FS] has no limit.
func (s *Sandbox) Ls(ctx context.Context, path string) ([]DirEntry, error) {
	return s.call(ctx, "ls "+quotePath(path), readOnly, s.checkSearchPath(path), func(guest driver.Guest) ([]DirEntry, error) {
		entries, err := guest.Ls(ctx, path)
		return convertSlice(entries, func(entry driver.DirEntry) DirEntry { return DirEntry(entry) }), err
	})
}

// Find returns the sorted paths below path, and relative to it, whose base name
// matches pattern. The only wildcard is '*'. It has Python parity; [fs.Glob] and
// [fs.WalkDir] on [Sandbox.FS] have no limit.
func (s *Sandbox) Find(ctx context.Context, path, pattern string) ([]string, error) {
	invalid := cmp.Or(s.checkSearchPath(path), checkPattern(pattern))
	if invalid == nil && strings.Contains(pattern, "/") {
		invalid = driver.NewValidationError("the pattern %.80q contains '/', but Find matches only base names; use fs.Glob on FS, or SearchFiles", pattern)
	}
	return s.call(ctx, "find in "+quotePath(path), readOnly, invalid, func(guest driver.Guest) ([]string, error) {
		return guest.Find(ctx, path, pattern)
	})
}

// Grep returns the lines that contain the literal pattern, sorted by path and
// line. In a directory it skips symlinks and unreadable files, and paths are
// relative to that directory. It has Python parity; [Sandbox.SearchFiles] has no such limits.
func (s *Sandbox) Grep(ctx context.Context, path, pattern string) ([]GrepMatch, error) {
	invalid := cmp.Or(s.checkSearchPath(path), checkPattern(pattern))
	return s.call(ctx, "grep in "+quotePath(path), readOnly, invalid, func(guest driver.Guest) ([]GrepMatch, error) {
		matches, err := guest.Grep(ctx, path, pattern)
		return convertSlice(matches, func(match driver.GrepMatch) GrepMatch { return GrepMatch(match) }), err
	})
}

// Read returns one range of a file, of at most 51,200 bytes. It has Python parity;
// [Sandbox.ReadFile] and [Sandbox.Download] read any size.
func (s *Sandbox) Read(ctx context.Context, path string, opts *ReadOptions) (*FileRead, error) {
	o := derefOrZero(opts)
	invalid := cmp.Or(checkParityPath("the path", path), checkRange(o))
	return s.call(ctx, "read "+quotePath(path), readOnly, invalid, func(guest driver.Guest) (*FileRead, error) {
		read, err := guest.Read(ctx, path, o.Offset, o.MaxBytes)
		return (*FileRead)(read), err
	})
}

// Write stores at most 51,200 bytes, creates missing parent directories, and
// returns how many bytes were written. It has Python parity: on ZBRT it resets the
// mode of a file that it replaces. [Sandbox.WriteFile] has neither limit.
func (s *Sandbox) Write(ctx context.Context, path string, data []byte, opts *WriteOptions) (int, error) {
	o := derefOrZero(opts)
	invalid, effects := checkWrite(path, o, checkParityPath), mayWrite
	if len(data) > driver.MaxChunk {
		invalid = driver.NewValidationError("the data has %d bytes, over the limit of %d; WriteFile and Upload have no limit", len(data), driver.MaxChunk)
	}
	if o != (WriteOptions{}) {
		effects |= mayBlock
	}
	return s.call(ctx, "write "+quotePath(path), effects, invalid, func(guest driver.Guest) (int, error) {
		written, err := guest.Write(ctx, path, data, driver.WriteOptions(o))
		return int(written), err
	})
}
