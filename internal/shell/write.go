package shell

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"io/fs"
	"strconv"
	"strings"

	"github.com/rfb/rfb/internal/driver"
)

// Upload implements driver.FileSystem. The file changes only once all of src has arrived.
func (s *Shell) Upload(ctx context.Context, path string, src io.Reader, opts driver.WriteOptions) (int64, error) {
	if s.config.RunAsRoot == nil {
		return s.uploadFile(ctx, s.formatPath(path), src, opts)
	}
	// A permission error comes with the first call, when only head has been read.
	head, err := readInputChunk(ctx, src, maxInputChunkBytes+1)
	if err != nil {
		return 0, driver.MarkNotRun(err)
	}
	rest := &countingReader{src: src}
	size, err := s.uploadFile(ctx, s.formatPath(path), io.MultiReader(bytes.NewReader(head), rest), opts)
	if root := s.getRootShell(ctx, err); root != nil && rest.count.Load() == 0 && driver.ClassifyError(err).NotRun {
		return root.Upload(ctx, path, io.MultiReader(bytes.NewReader(head), rest), opts)
	}
	return size, err
}

func (s *Shell) uploadFile(ctx context.Context, path string, src io.Reader, opts driver.WriteOptions) (size int64, err error) {
	id, mode := newID(), ""
	if opts.Mode != 0 {
		mode = formatMode(opts.Mode)
	}
	scope := s.newStagingScope(ctx, path, id)
	defer func() { scope.finish(err != nil) }()
	in, err := scope.stageWithMode(ctx, path, id, mode, src, s.getInputCapacity(uploadScript, path, id))
	if err != nil {
		return 0, err
	}
	args := in.appendTo(path, mode, s.fileOwner, strconv.FormatBool(opts.Append), formatInt(in.getSize()), id)
	if _, err := s.call(ctx, uploadScript, callTimeout, args...); err != nil {
		return 0, err
	}
	return in.getSize(), nil
}

func formatMode(mode fs.FileMode) string { return strconv.FormatUint(uint64(mode.Perm()), 8) }

// MkdirAll implements driver.FileSystem.
func (s *Shell) MkdirAll(ctx context.Context, path string) error {
	_, err := s.callIdempotent(ctx, mkdirScript, callTimeout, s.formatPath(path))
	return err
}

// Rename implements driver.FileSystem. Between file systems it copies.
func (s *Shell) Rename(ctx context.Context, oldPath, newPath string) error {
	_, err := s.call(ctx, renameScript, treeCallTimeout, s.formatPath(oldPath), s.formatPath(newPath))
	return err
}

// RemoveAll implements driver.FileSystem.
func (s *Shell) RemoveAll(ctx context.Context, path string) error {
	path = cmp.Or(strings.TrimRight(path, "/"), "/") // with a trailing slash, rm would follow a symlink
	_, err := s.call(ctx, removeScript, treeCallTimeout, s.formatPath(path))
	return err
}
