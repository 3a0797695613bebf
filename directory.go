package rfb

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"os"
	"runtime"
	"sync"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/filetree"
	"github.com/rfb/rfb/internal/ignore"
)

// DirOptions configures [Sandbox.UploadDir] and [Sandbox.DownloadDir].
type DirOptions struct {
	Exclude   []string // patterns as in .gitignore; they override GitIgnore
	GitIgnore bool     // also exclude what the source tree's .gitignore files match

	// DownloadGitDir lets DownloadDir copy .git and bare repositories. The sandbox can
	// then install hooks and configuration that git runs on this machine.
	DownloadGitDir bool

	// OnProgress, if set, receives the bytes of file contents copied so far. Its calls do not overlap.
	OnProgress func(doneBytes, totalBytes int64)
}

// A TransferResult describes a copied tree.
type TransferResult struct {
	FileCount int   // regular files
	ByteCount int64 // their total size
	// Skipped names what could not be copied. It omits what DirOptions excludes.
	Skipped []SkippedPath
}

// A SkippedPath is an entry that a transfer did not copy.
type SkippedPath struct {
	Path   string // relative to the tree, with '/' separators
	Reason string
}

// UploadDir copies the contents of localDir into remoteDir, which it creates if
// needed. It keeps permission bits, modification times, empty directories and
// symlinks, and skips sockets, pipes and devices. Each file replaces the existing
// one atomically, and never writes through a link. A file where the other side has
// a directory, or the reverse, is an error before any effect.
func (s *Sandbox) UploadDir(ctx context.Context, localDir, remoteDir string, opts *DirOptions) (*TransferResult, error) {
	o, op := derefOrZero(opts), "upload directory "+quotePath(localDir)
	root, openErr := os.OpenRoot(localDir)
	if openErr == nil {
		defer root.Close()
	}
	filter, err := newFilter(o.Exclude)
	var tree *scannedTree
	if err = cmp.Or(checkPath("remoteDir", remoteDir), err, newLocalError(openErr)); err == nil {
		tree, err = scanTree(ctx, filetree.RootFS{Root: root}, filter, o.GitIgnore)
	}
	return s.call(ctx, op, mayWrite, err, func(guest driver.Guest) (*TransferResult, error) {
		if runtime.GOOS == "windows" { // it reports every file as writable by all
			for i := range tree.entries {
				tree.entries[i].Mode &^= 0o022
			}
		}
		src := progressFS{filetree.RootFS{Root: root}, &progressCounter{report: o.OnProgress, totalBytes: tree.ByteCount}}
		if err := guest.UploadTree(ctx, remoteDir, src, tree.entries, driver.TreeOptions{KeepMetadata: true, DirMode: tree.rootMode}); err != nil {
			return nil, err
		}
		return &tree.TransferResult, nil
	})
}

func newFilter(exclude []string) (*ignore.Filter, error) {
	list, err := parsePatterns("Exclude", exclude)
	return &ignore.Filter{Exclude: list}, err
}

func parsePatterns(option string, patterns []string) (ignore.List, error) {
	list, err := ignore.Parse(patterns)
	if err != nil {
		return nil, driver.NewValidationError("%s: %v", option, err)
	}
	return list, nil
}

// newLocalError reports a local path that cannot be used, before any effect. It returns nil for nil.
func newLocalError(err error) error {
	if err == nil {
		return nil
	}
	return driver.AddCause(driver.NewValidationError("%v", err), err)
}

// A progressCounter reports the bytes written to it.
type progressCounter struct {
	report     func(doneBytes, totalBytes int64) // may be nil
	totalBytes int64

	mu        sync.Mutex
	doneBytes int64
}

func (p *progressCounter) Write(data []byte) (int, error) {
	if p.report != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.doneBytes = min(p.doneBytes+int64(len(data)), p.totalBytes) // a file may be read twice
		p.report(p.doneBytes, p.totalBytes)
	}
	return len(data), nil
}

// A progressFS counts the bytes read from its files.
type progressFS struct {
	fs.FS
	counter *progressCounter
}

func (p progressFS) Open(name string) (fs.File, error) {
	file, err := p.FS.Open(name)
	if err != nil || p.counter.report == nil {
		return file, err
	}
	return progressFile{file, io.TeeReader(file, p.counter)}, nil
}

type progressFile struct {
	fs.File
	counted io.Reader
}

func (f progressFile) Read(buffer []byte) (int, error) { return f.counted.Read(buffer) }
