package native

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

// MkdirAll implements driver.FileSystem.
func (f *files) MkdirAll(ctx context.Context, dir string) error {
	if useShell, err := f.selectShell(ctx, dir); err != nil {
		return err
	} else if useShell {
		return f.shell.MkdirAll(ctx, dir)
	}
	// A write creates its parents, and then fails on a name that no file can have.
	impossibleName := driver.JoinPath(dir, strings.Repeat("x", 256))
	if err := f.runStep(ctx, newWriteStep(impossibleName, nil, driver.WriteOptions{}, new(int64))); isTransportError(err) {
		return err
	}
	if _, err := f.listEntries(ctx, dir, 1); !errors.Is(err, driver.ErrTruncated) {
		return driver.MarkMayHaveRun(err)
	}
	return nil
}

// Rename implements driver.FileSystem.
func (f *files) Rename(ctx context.Context, oldPath, newPath string) error {
	if err := f.requireUtilities(ctx, "rename a file"); err != nil {
		return err
	}
	return f.shell.Rename(ctx, oldPath, newPath)
}

// RemoveAll implements driver.FileSystem.
func (f *files) RemoveAll(ctx context.Context, name string) error {
	if err := f.requireUtilities(ctx, "remove a file"); err != nil {
		return err
	}
	return f.shell.RemoveAll(ctx, name)
}

// DownloadTree implements driver.FileSystem. Small files take one pipelined request each, and no command.
func (f *files) DownloadTree(ctx context.Context, dir string, files []driver.FileInfo, save func(driver.FileInfo, io.Reader) error) error {
	for batch := range slices.Chunk(files, smallFileBatchSize) {
		contents, err := f.readSmallFiles(ctx, dir, batch)
		for start, end := 0, 0; err == nil && start < len(batch); start = end {
			if end++; contents[start] != nil {
				err = save(batch[start], bytes.NewReader(contents[start]))
				continue
			}
			for end < len(batch) && contents[end] == nil {
				end++
			}
			err = f.downloadOtherFiles(ctx, dir, batch[start:end], save)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// smallFileBatchSize bounds the memory of DownloadTree, at driver.MaxChunk for each file.
const smallFileBatchSize = 256

func (f *files) downloadOtherFiles(ctx context.Context, dir string, files []driver.FileInfo, save func(driver.FileInfo, io.Reader) error) error {
	useShell, err := f.selectShell(ctx, dir)
	if useShell {
		return f.shell.DownloadTree(ctx, dir, files, save)
	}
	for i := 0; err == nil && i < len(files); i++ {
		err = driver.StreamFile(ctx, f.Download, driver.JoinPath(dir, files[i].Name), files[i], save)
	}
	return err
}

// readSmallFiles reads files through one pipeline. An element is nil if one request did not return the file.
func (f *files) readSmallFiles(ctx context.Context, dir string, files []driver.FileInfo) ([][]byte, error) {
	contents := make([][]byte, len(files))
	return contents, driver.Retry(ctx, func() error {
		return f.runPipeline(ctx, true, window, func(yield func(wire.Step, error) bool) {
			for i, file := range files {
				name, read := driver.JoinPath(dir, file.Name), &driver.FileRead{Data: []byte{}}
				step := newReadStep(name, 0, 0, read, func(remoteErr error) error {
					if remoteErr == nil && !read.Truncated && checkRange(read, 0) == nil {
						contents[i] = read.Data
					}
					return nil
				})
				if file.Size <= driver.MaxChunk && isNativePath(name) && !yield(step, nil) {
					return
				}
			}
		})
	})
}

// UploadTree implements driver.FileSystem. On a minimal image it writes files in
// place, and keeps neither modification times nor the modes of directories.
func (f *files) UploadTree(ctx context.Context, dir string, src fs.FS, entries []driver.FileInfo, opts driver.TreeOptions) error {
	if useShell, err := f.selectShell(ctx, dir); err != nil {
		return err
	} else if useShell {
		return f.shell.UploadTree(ctx, dir, src, entries, opts)
	}
	emptyDirs := listEmptyDirs(entries)
	if err := f.checkTreeSupport(ctx, entries, emptyDirs, opts); err != nil {
		return err
	}
	if err := f.checkTreeConflicts(ctx, dir, entries); err != nil {
		return driver.MarkNotRun(err)
	}
	err := f.runPipeline(ctx, false, window, func(yield func(wire.Step, error) bool) {
		for _, entry := range entries {
			if entry.Mode.IsRegular() && !yieldCopySteps(src, entry.Name, driver.JoinPath(dir, entry.Name), getWriteMode(entry, opts), yield) {
				return
			}
		}
	})
	for i := 0; err == nil && i < len(emptyDirs); i++ {
		err = f.MkdirAll(ctx, driver.JoinPath(dir, emptyDirs[i]))
	}
	return driver.MarkMayHaveRun(err)
}

func listEmptyDirs(entries []driver.FileInfo) (names []string) {
	hasEntries := map[string]bool{}
	for _, entry := range slices.Backward(entries) {
		if hasEntries[path.Dir(entry.Name)] = true; entry.Mode.IsDir() && !hasEntries[entry.Name] {
			names = append(names, entry.Name)
		}
	}
	if len(entries) == 0 {
		return []string{"."}
	}
	return names
}

// getWriteMode returns the mode for a file's write, or zero to leave it unchanged.
func getWriteMode(entry driver.FileInfo, opts driver.TreeOptions) fs.FileMode {
	switch {
	case opts.KeepMetadata:
		return entry.Mode.Perm()
	case entry.Mode&0o111 != 0:
		return 0o755
	}
	return 0
}

// checkTreeSupport rejects a tree that a minimal image cannot store.
func (f *files) checkTreeSupport(ctx context.Context, entries []driver.FileInfo, emptyDirs []string, opts driver.TreeOptions) error {
	if len(emptyDirs) > 0 && !opts.KeepMetadata {
		return f.requireUtilities(ctx, fmt.Sprintf("create the empty directory %q", emptyDirs[0]))
	}
	for _, entry := range entries {
		var err error
		switch mode := getWriteMode(entry, opts); {
		case entry.Mode.Type() == fs.ModeSymlink:
			err = f.requireUtilities(ctx, fmt.Sprintf("create the symlink %q", entry.Name))
		case !isNativePath(entry.Name) || f.isNameTooLong(entry.Name) && !entry.Mode.IsDir():
			err = f.requireUtilities(ctx, fmt.Sprintf("create %q, whose name is too long, has a backslash or is not UTF-8", entry.Name))
		case entry.Mode.IsRegular():
			if err = f.checkWriteSupport(ctx, mode != 0 && mode != defaultFileMode, entry.Size > driver.MaxChunk); err != nil {
				err = fmt.Errorf("%q: %w", entry.Name, err)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkTreeConflicts rejects an entry whose destination is of another type. A
// minimal image could only write through a symlink there, so that is one too.
func (f *files) checkTreeConflicts(ctx context.Context, dir string, entries []driver.FileInfo) error {
	isDir := make(map[string]bool, len(entries))
	for _, entry := range entries {
		isDir[entry.Name] = entry.Mode.IsDir()
	}
	var replaced []string
	err := f.walkTree(ctx, dir, func(name string, existing driver.DirEntry) error {
		switch sendsDir, sends := isDir[name]; {
		case !sends:
			return fs.SkipDir
		case sendsDir && !existing.IsDir:
			return driver.NewRemoteError(driver.ErrNotDir, "%q: cannot replace a file or a symlink with a directory", name)
		case !sendsDir && existing.IsDir:
			return driver.NewRemoteError(driver.ErrIsDir, "%q: cannot replace a directory with a file", name)
		case !sendsDir && existing.Size < 0:
			return f.requireUtilities(ctx, fmt.Sprintf("replace %q, which is not a regular file", name))
		case !sendsDir:
			replaced = append(replaced, name)
		}
		return nil
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, driver.ErrTruncated) {
		return err
	}
	if len(replaced) == 0 || !f.isZeroBoot() {
		return nil
	}
	return f.rejectSymlinks(ctx, dir, replaced)
}

// rejectSymlinks relies on ZBRT's find, which omits the symlinks that its ls lists as files.
func (f *files) rejectSymlinks(ctx context.Context, dir string, names []string) error {
	if current, err := f.isCurrent(ctx); !current {
		return err
	}
	found, err := f.requestPaths(ctx, dir, "*", f.listLimit)
	if errors.Is(err, driver.ErrTruncated) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	slices.Sort(found)
	for i := 0; err == nil && i < len(names); i++ {
		if _, isFile := slices.BinarySearch(found, names[i]); !isFile {
			err = f.requireUtilities(ctx, fmt.Sprintf("replace the symlink %q", names[i]))
		}
	}
	return err
}

func yieldCopySteps(tree fs.FS, name, target string, mode fs.FileMode, yield func(wire.Step, error) bool) bool {
	file, err := tree.Open(name)
	if err != nil {
		return yield(wire.Step{}, driver.NewTransportError(err))
	}
	defer file.Close()
	for step, err := range newWriteSteps(target, file, driver.WriteOptions{Mode: mode}, new(int64)) {
		handle := step.Handle
		step.Handle = func(reply *wire.Reply, remoteErr error) error {
			if err := handle(reply, remoteErr); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		}
		if !yield(step, err) {
			return false
		}
	}
	return true
}
