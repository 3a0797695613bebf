package driver

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"time"
)

// A FileSystem reads and writes a sandbox's files. Paths are bytes, and errors
// match those of package os. An entry's Name is relative to its tree, with '/' separators.
type FileSystem interface {
	// Stat describes path or, with follow, the target of a symlink there.
	Stat(ctx context.Context, path string, follow bool) (FileInfo, error)
	// ListDir describes the entries of dir, sorted by Name, and follows no symlink
	// inside it. It omits entries that vanish meanwhile and this SDK's own files.
	ListDir(ctx context.Context, dir string, opts ListOptions) ([]FileInfo, error)
	// Upload stores all of src atomically and creates missing parents. A replaced file keeps its mode.
	Upload(ctx context.Context, path string, src io.Reader, opts WriteOptions) (int64, error)
	// Download copies one version of a file, from offset, into dst. A file that only grew gives its initial contents.
	Download(ctx context.Context, path string, offset int64, dst io.Writer) (int64, error)

	// UploadTree merges entries into dir, which it creates and which may be a
	// symlink. entries contains directories, regular files and symlinks, parents
	// first, without "."; src has the files' contents. Each file is replaced atomically,
	// never through a link. A type conflict is an error before any effect.
	UploadTree(ctx context.Context, dir string, src fs.FS, entries []FileInfo, opts TreeOptions) error
	// DownloadTree calls save for each of files, which are regular files from
	// ListDir, sequentially and in order. The reader yields what Download would,
	// or fails; save may stop reading early. A file that has vanished is skipped.
	DownloadTree(ctx context.Context, dir string, files []FileInfo, save func(FileInfo, io.Reader) error) error

	MkdirAll(ctx context.Context, path string) error
	Rename(ctx context.Context, oldPath, newPath string) error
	RemoveAll(ctx context.Context, path string) error
}

// ListOptions configures ListDir. All but Recursive are optimizations that a guest may ignore.
type ListOptions struct {
	Recursive bool
	// PruneNames contains base names of directories that are listed without their contents.
	PruneNames []string
	// ContainsAny, unless empty, lets the guest omit every entry except the
	// regular files that contain one of these strings, which have no newline or NUL.
	ContainsAny []string
	// IgnoreCase makes ContainsAny ignore the case of ASCII letters.
	IgnoreCase bool
}

// TreeOptions configures UploadTree.
type TreeOptions struct {
	// KeepMetadata applies each entry's permission bits and ModTime, directories
	// last. Without it, as in CopyFS, only the executable bit is kept.
	KeepMetadata bool
	// DirMode, with KeepMetadata, contains the permission bits of dir if UploadTree creates it.
	DirMode fs.FileMode
}

// WriteOptions configures a write. A zero Mode leaves the mode unchanged.
type WriteOptions struct {
	Append bool
	Mode   fs.FileMode
}

// A FileInfo describes one file.
type FileInfo struct {
	Name    string
	Size    int64
	Mode    fs.FileMode
	ModTime time.Time // zero if unknown
	Link    string    // a symlink's target
}

// A DirEntry is one item of Ls. Size is zero for a directory.
type DirEntry struct {
	Name  string
	IsDir bool
	Size  int64
}

// A GrepMatch is one matching line, without its line ending.
type GrepMatch struct {
	Path   string
	Line   int
	Column int
	Text   string
}

// A FileRead is one range of a file. Truncated means that more bytes follow it.
type FileRead struct {
	Data       []byte
	Truncated  bool
	TotalBytes int64
}

// OmitInternalFiles removes this SDK's own files from a listing.
func OmitInternalFiles(files []FileInfo, err error) ([]FileInfo, error) {
	return slices.DeleteFunc(files, func(file FileInfo) bool { return IsInternalPath(file.Name) }), err
}

// ConvertToLsResult converts a listing that is not recursive.
func ConvertToLsResult(files []FileInfo, err error) ([]DirEntry, error) {
	if err != nil && !errors.Is(err, ErrTruncated) {
		return nil, err
	}
	entries := make([]DirEntry, len(files))
	for i, file := range files {
		if entries[i] = (DirEntry{Name: file.Name, IsDir: file.Mode.IsDir()}); file.Mode.IsRegular() {
			entries[i].Size = file.Size
		}
	}
	return LimitResults(entries, err)
}

// LimitResults truncates the results of Ls, Find or Grep to MaxResults.
func LimitResults[T any](results []T, err error) ([]T, error) {
	if len(results) > MaxResults {
		return results[:MaxResults], NewRemoteError(ErrTruncated, "the result is truncated: there are more than %d results; use FS or SearchFiles", MaxResults)
	}
	return results, err
}
