package rfb

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"slices"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/filetree"
	"github.com/rfb/rfb/internal/ignore"
)

// DownloadDir copies the contents of remoteDir into localDir, which it creates if
// needed, and keeps what [Sandbox.UploadDir] keeps. It also skips .git, at any depth
// and in any letter case, a bare repository's metadata, and symlinks that may leave the
// tree. It replaces nothing until every file has arrived, and never writes through a
// symlink inside localDir.
func (s *Sandbox) DownloadDir(ctx context.Context, remoteDir, localDir string, opts *DirOptions) (*TransferResult, error) {
	o := derefOrZero(opts)
	filter, invalid := newFilter(o.Exclude)
	invalid = cmp.Or(checkPath("remoteDir", remoteDir), checkSize("localDir", localDir, driver.MaxPath), invalid)
	return s.call(ctx, "download directory "+quotePath(remoteDir), mayWrite, invalid, func(guest driver.Guest) (*TransferResult, error) {
		tree, err := listRemoteTree(ctx, guest, remoteDir, filter, o)
		if err != nil {
			return nil, driver.MarkNotRun(err)
		}
		err = writeDestination(localDir, func(dst *destination) error { return stageTree(ctx, guest, remoteDir, tree, dst, o.OnProgress) })
		if err != nil {
			return nil, err
		}
		return &tree.TransferResult, nil
	})
}

// stageTree downloads tree under temporary names, and recounts its files as they arrive.
func stageTree(ctx context.Context, guest driver.Guest, remoteDir string, tree *scannedTree, dst *destination, onProgress func(int64, int64)) error {
	if dst.isNew() {
		info, err := guest.Stat(ctx, remoteDir, true)
		if err != nil {
			return err
		}
		dst.setRootInfo(info)
	}
	if err := dst.prepare(tree.entries); err != nil {
		return newLocalError(err)
	}
	counter := &progressCounter{report: onProgress, totalBytes: tree.ByteCount}
	tree.FileCount, tree.ByteCount = 0, 0
	err := guest.DownloadTree(ctx, remoteDir, selectRegularFiles(tree.entries), func(info driver.FileInfo, content io.Reader) error {
		tree.FileCount++
		return dst.saveFile(info, func(file io.Writer) error {
			size, err := io.CopyBuffer(io.MultiWriter(file, counter), content, dst.buffer)
			tree.ByteCount += size
			return err
		})
	})
	return cmp.Or(err, ctx.Err())
}

// DownloadFile copies one file to localPath, which may be a symlink, and creates
// missing parents. The file keeps its modification time. A new one gets the remote
// permission bits; a replaced one keeps its own, less any access that the remote file
// denies entirely to group or others. A failure replaces nothing. A remote
// directory is [ErrIsDir]. onProgress is as in [DirOptions], and may be nil.
func (s *Sandbox) DownloadFile(ctx context.Context, remotePath, localPath string, onProgress func(doneBytes, totalBytes int64)) error {
	invalid := cmp.Or(checkPath("remotePath", remotePath), checkSize("localPath", localPath, driver.MaxPath))
	if resolved, err := filepath.EvalSymlinks(localPath); err == nil {
		localPath = resolved
	}
	return s.callWithoutResult(ctx, "download "+quotePath(remotePath), mayWrite, invalid, func(guest driver.Guest) error {
		info, err := guest.Stat(ctx, remotePath, true)
		switch {
		case err != nil:
			return driver.MarkNotRun(err)
		case info.Mode.IsDir():
			return driver.MarkNotRun(driver.NewRemoteError(ErrIsDir, "it is a directory"))
		case !info.Mode.IsRegular():
			return driver.MarkNotRun(driver.NewRemoteError(nil, "not a regular file"))
		}
		info.Name = filepath.Base(localPath)
		return writeDestination(filepath.Dir(localPath), func(dst *destination) error {
			if err := dst.prepareEntry(info, false); err != nil {
				return newLocalError(err)
			}
			dst.removeAbandonedFiles(".")
			if existing, isReplaced := dst.existingModes[info.Name]; isReplaced {
				info.Mode = restrictMode(existing, info.Mode)
			}
			return dst.saveFile(info, func(file io.Writer) error {
				_, err := guest.Download(ctx, remotePath, 0, io.MultiWriter(file, &progressCounter{report: onProgress, totalBytes: info.Size}))
				return err
			})
		})
	})
}

// restrictMode removes from mode the bits of each class, group or others, to which source grants nothing.
func restrictMode(mode, source fs.FileMode) fs.FileMode {
	for _, class := range []fs.FileMode{0o070, 0o007} {
		if source&class == 0 {
			mode &^= class
		}
	}
	return mode
}

func selectRegularFiles(entries []driver.FileInfo) []driver.FileInfo {
	return slices.DeleteFunc(slices.Clone(entries), func(info driver.FileInfo) bool { return !info.Mode.IsRegular() })
}

// listRemoteTree returns the entries that are safe to create on this machine.
func listRemoteTree(ctx context.Context, guest driver.Guest, dir string, filter *ignore.Filter, o DirOptions) (*scannedTree, error) {
	listOptions := driver.ListOptions{Recursive: true, PruneNames: filter.Exclude.ListPrunableNames()}
	if !o.DownloadGitDir {
		listOptions.PruneNames = append(listOptions.PruneNames, ".git")
	}
	entries, err := guest.ListDir(ctx, dir, listOptions)
	if err = cmp.Or(err, checkListing(entries)); err == nil && o.GitIgnore {
		err = loadRemoteGitIgnores(ctx, guest, dir, entries, filter)
	}
	if err != nil {
		return nil, err
	}
	tree, copiedDirs := new(scannedTree), map[string]bool{".": true}
	guard := filetree.NewGuard(entries, o.DownloadGitDir)
	for _, info := range entries {
		switch reason := guard.DescribeHazard(info); {
		case !copiedDirs[path.Dir(info.Name)] || filter.IsIgnored(info.Name, info.Mode.IsDir()):
		case reason != "":
			tree.skipEntry(info.Name, reason)
		default:
			copiedDirs[info.Name] = info.Mode.IsDir()
			tree.addEntry(info)
		}
	}
	return tree, nil
}

// checkListing rejects a guest's listing unless its names are clean, relative, sorted and distinct.
func checkListing(entries []driver.FileInfo) error {
	previous := ""
	for _, info := range entries {
		name := info.Name
		if name <= previous || name == "." || path.Clean("/" + name)[1:] != name {
			return driver.NewDecodeError("the guest listed %.100q, which is a duplicate or is outside the directory", name)
		}
		previous = name
	}
	return nil
}

func loadRemoteGitIgnores(ctx context.Context, guest driver.Guest, dir string, entries []driver.FileInfo, filter *ignore.Filter) error {
	files := slices.DeleteFunc(selectRegularFiles(entries), func(info driver.FileInfo) bool { return path.Base(info.Name) != filetree.GitIgnoreName })
	remaining := int64(filetree.MaxGitIgnoreSize)
	return guest.DownloadTree(ctx, dir, files, func(info driver.FileInfo, content io.Reader) error {
		text, err := io.ReadAll(io.LimitReader(content, remaining+1))
		if remaining -= int64(len(text)); remaining < 0 {
			return driver.NewRemoteError(ErrTruncated, "the .gitignore files exceed %d bytes in total", filetree.MaxGitIgnoreSize)
		}
		filter.AddGitIgnore(path.Dir(info.Name), string(text))
		return err
	})
}
