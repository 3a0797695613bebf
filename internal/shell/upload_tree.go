package shell

import (
	"context"
	"io"
	"io/fs"
	"slices"
	"sync"

	"github.com/rfb/rfb/internal/driver"
)

// maxArchiveBytes bounds the files of one archive, which needs space in the guest
// beside its extracted contents. A larger file is staged on its own.
const maxArchiveBytes = 16 << 20

// UploadTree implements driver.FileSystem.
func (s *Shell) UploadTree(ctx context.Context, dir string, src fs.FS, entries []driver.FileInfo, opts driver.TreeOptions) error {
	if slices.ContainsFunc(entries, func(entry driver.FileInfo) bool { return hasNUL(entry.Name) || hasNUL(entry.Link) }) {
		return driver.NewValidationError("a file name contains a NUL byte")
	}
	err := s.uploadArchives(ctx, s.formatPath(dir), newTreeUpload(src, entries, opts, s.fileOwner != ""))
	if root := s.getRootShell(ctx, err); root != nil {
		return driver.MarkMayHaveRun(root.UploadTree(ctx, dir, src, entries, opts))
	}
	return err
}

func (s *Shell) uploadArchives(ctx context.Context, dir string, upload *treeUpload) error {
	for i, archive := range upload.splitArchives() {
		if err := s.uploadArchive(ctx, dir, archive); err != nil && i > 0 {
			return driver.MarkMayHaveRun(err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (s *Shell) uploadArchive(ctx context.Context, dir string, archive *treeArchive) (err error) {
	id := newID()
	staged := dir + "/.rfb-" + id
	scope := s.newStagingScope(ctx, staged, id)
	defer func() { scope.finish(err != nil) }()
	if archive.largeFile != nil {
		if archive.largeFile.Size, err = stageLargeFile(ctx, scope, staged, id, archive); err != nil {
			return err
		}
	}

	var writer sync.WaitGroup
	defer writer.Wait()
	compressed, w := io.Pipe()
	defer compressed.Close()
	writer.Go(func() { w.CloseWithError(archive.writeCompressed(w)) })

	args := []string{dir, "-xomf", s.fileOwner, id}
	if archive.KeepMetadata {
		args[1] = "-xopf"
	}
	in, err := scope.stage(ctx, "", id, compressed, s.getInputCapacity(extractScript, args...))
	if err == nil {
		_, err = s.call(ctx, extractScript, treeCallTimeout, in.appendTo(args...)...)
	}
	return err
}

func stageLargeFile(ctx context.Context, scope *cleanupScope, staged, id string, archive *treeArchive) (size int64, err error) {
	file, size, err := archive.openFile(archive.largeFile.Name)
	if err != nil {
		return 0, driver.MarkNotRun(err)
	}
	defer file.Close()
	_, err = scope.stage(ctx, staged, id, driver.NewExactReader(file, size), 0)
	return size, err
}
