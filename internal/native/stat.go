package native

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

// A minimal image reports no modes, so files get these defaults.
const (
	defaultFileMode fs.FileMode = 0o644
	defaultDirMode              = fs.ModeDir | 0o755
)

const (
	// maxTreeBytes bounds the names of a recursive listing on a minimal image.
	maxTreeBytes = 64 << 20
	// maxListAttempts bounds the repetitions of an ls, which fails if an entry vanishes meanwhile.
	maxListAttempts = 8
)

// Stat implements driver.FileSystem.
func (f *files) Stat(ctx context.Context, name string, follow bool) (driver.FileInfo, error) {
	if useShell, err := f.selectShell(ctx, name); err != nil {
		return driver.FileInfo{}, err
	} else if useShell {
		return f.shell.Stat(ctx, name, follow)
	}
	info := driver.FileInfo{Name: path.Base(name), Mode: defaultFileMode}
	read, err := f.Read(ctx, name, 0, 1)
	switch {
	case err == nil:
		info.Size = read.TotalBytes
	case errors.Is(err, driver.ErrIsDir):
		info.Mode = defaultDirMode
	case errors.Is(err, fs.ErrInvalid):
		info.Mode = fs.ModeIrregular
	default:
		return driver.FileInfo{}, err
	}
	return info, nil
}

// ListDir implements driver.FileSystem.
func (f *files) ListDir(ctx context.Context, dir string, opts driver.ListOptions) ([]driver.FileInfo, error) {
	if useShell, err := f.selectShell(ctx, dir); err != nil {
		return nil, err
	} else if useShell {
		return f.shell.ListDir(ctx, dir, opts)
	}
	var infos []driver.FileInfo
	err := f.walkTree(ctx, dir, func(name string, entry driver.DirEntry) error {
		if driver.IsInternalPath(name) {
			return fs.SkipDir
		}
		info, err := f.describeEntry(ctx, driver.JoinPath(dir, name), entry)
		info.Name = name
		if infos = append(infos, info); err == nil && (!opts.Recursive || slices.Contains(opts.PruneNames, entry.Name)) {
			return fs.SkipDir
		}
		return err
	})
	if err != nil && !errors.Is(err, driver.ErrTruncated) {
		return nil, err
	}
	slices.SortFunc(infos, func(a, b driver.FileInfo) int { return strings.Compare(a.Name, b.Name) })
	return infos, err
}

// describeEntry describes a symlink to a regular file as that file, since a
// minimal image cannot read its target. Any other special file is irregular.
func (f *files) describeEntry(ctx context.Context, name string, entry driver.DirEntry) (driver.FileInfo, error) {
	switch {
	case entry.IsDir:
		return driver.FileInfo{Mode: defaultDirMode}, nil
	case f.isPlainEntry(entry):
		return driver.FileInfo{Mode: defaultFileMode, Size: entry.Size}, nil
	}
	special, err := f.probeSpecialFile(ctx, driver.TrimWorkspace(name))
	if err == nil && !special {
		var read *driver.FileRead
		if read, err = f.readRange(ctx, name, 0, 1); err == nil {
			return driver.FileInfo{Mode: defaultFileMode, Size: read.TotalBytes}, nil
		}
	}
	if !isTransportError(err) {
		err = nil
	}
	return driver.FileInfo{Mode: fs.ModeIrregular}, err
}

// walkTree visits the entries below root, parents first, with the guest's own ls.
// If visit returns fs.SkipDir, it skips that entry's contents.
func (f *files) walkTree(ctx context.Context, root string, visit func(name string, entry driver.DirEntry) error) (truncation error) {
	size := 0
	for pending := []string{"."}; len(pending) > 0; pending = pending[1:] {
		entries, err := f.listEntries(ctx, driver.JoinPath(root, pending[0]), f.listLimit)
		if errors.Is(err, driver.ErrTruncated) {
			truncation = err
		} else if err != nil && (pending[0] == "." || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
		for _, entry := range entries {
			name := path.Join(pending[0], entry.Name)
			if size += len(name) + 64; size > maxTreeBytes || len(name) > driver.MaxPath {
				return driver.NewRemoteError(driver.ErrTruncated, "the listing exceeds %d bytes, or a path %d", maxTreeBytes, driver.MaxPath)
			}
			if err := visit(name, entry); err == nil && entry.IsDir {
				pending = append(pending, name)
			} else if err != nil && err != fs.SkipDir {
				return err
			}
		}
	}
	return truncation
}

// listEntries is requestEntries for a minimal image, which has no other way to list.
func (f *files) listEntries(ctx context.Context, dir string, limit int) (entries []driver.DirEntry, err error) {
	for range maxListAttempts {
		if entries, err = f.requestEntries(ctx, dir, limit); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	if errors.Is(err, driver.ErrTruncated) {
		err = driver.NewRemoteError(driver.ErrTruncated, "the listing of %.200q is truncated: without POSIX utilities this guest lists at most %d entries", dir, limit)
	}
	for _, entry := range entries {
		if !isAltered(entry.Name) {
			continue
		}
		if missing, err := f.isMissing(ctx, driver.JoinPath(dir, entry.Name)); err != nil {
			return nil, err
		} else if missing {
			return nil, driver.NewUnsupportedError("without POSIX utilities this guest cannot list %.200q, whose name is not UTF-8", path.Join(dir, entry.Name))
		}
	}
	return entries, err
}

// requestEntries sends one ls. An entry's Size is -1 where the guest gave none.
func (f *files) requestEntries(ctx context.Context, dir string, limit int) ([]driver.DirEntry, error) {
	entries, err := requestList(ctx, f, wire.FileRequest{Op: wire.OpLs, Path: dir, MaxResults: limit}, (*wire.Reply).DecodeDirEntries)
	for _, entry := range entries {
		if !driver.IsLocalPath(entry.Name) || strings.Contains(entry.Name, "/") || !utf8.ValidString(entry.Name) {
			return nil, driver.NewDecodeError("the guest listed %.80q, which is not a file name", entry.Name)
		}
	}
	slices.SortFunc(entries, func(a, b driver.DirEntry) int { return strings.Compare(a.Name, b.Name) })
	return entries, err
}
