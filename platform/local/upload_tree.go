//go:build linux && (amd64 || arm64)

package local

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/platform/local/internal/pid1"
)

func (g *guest) UploadTree(ctx context.Context, dir string, src fs.FS, entries []driver.FileInfo, opts driver.TreeOptions) error {
	return g.runOperation(ctx, dir, func(c *session) error {
		u := &treeUpload{session: c, guest: g, dir: resolvePath(dir), src: src, options: opts, existingDirs: map[string]bool{}}
		entries, err := u.checkConflicts(entries)
		if err != nil {
			return driver.MarkNotRun(wrapErrno(dir, err))
		}
		return driver.MarkMayHaveRun(u.createEntries(entries))
	})
}

type treeUpload struct {
	*session
	guest        *guest
	dir          string
	src          fs.FS
	options      driver.TreeOptions
	existingDirs map[string]bool
}

// checkConflicts returns entries without the empty directories that would replace a symlink.
func (u *treeUpload) checkConflicts(entries []driver.FileInfo) (kept []driver.FileInfo, err error) {
	switch info, err := u.stat(u.dir, true); {
	case err == syscall.ENOENT:
		return entries, nil
	case err != nil:
		return nil, err
	case !info.Mode.IsDir():
		return nil, syscall.ENOTDIR
	}
	u.existingDirs["."] = true
	hasContents := map[string]bool{}
	for _, entry := range entries {
		hasContents[path.Dir(entry.Name)] = true
	}
	for _, entry := range entries {
		existing, err := driver.FileInfo{}, error(syscall.ENOENT)
		if u.existingDirs[path.Dir(entry.Name)] {
			existing, err = u.stat(u.dir+"/"+entry.Name, false)
		}
		switch isDir := entry.Mode.IsDir(); {
		case err == syscall.ENOENT:
		case err != nil:
			return nil, wrapErrno(entry.Name, err)
		case isDir && !hasContents[entry.Name] && existing.Mode.Type() == fs.ModeSymlink:
			continue
		case isDir != existing.Mode.IsDir():
			return nil, newTypeConflictError(entry.Name, isDir)
		case isDir:
			u.existingDirs[entry.Name] = true
		}
		kept = append(kept, entry)
	}
	return kept, nil
}

func newTypeConflictError(name string, isSourceDir bool) error {
	cause := driver.ErrIsDir
	if isSourceDir {
		cause = driver.ErrNotDir
	}
	return driver.NewRemoteError(cause, "cannot replace %.200q: only one of source and destination is a directory", name)
}

func (u *treeUpload) createEntries(entries []driver.FileInfo) error {
	root := driver.FileInfo{Name: ".", Mode: fs.ModeDir | cmp.Or(u.options.DirMode, 0o755)}
	if !u.existingDirs["."] {
		if err := u.mkdirAll(u.dir, u.getMode(root)); err != nil {
			return wrapErrno(u.dir, err)
		}
		entries = append([]driver.FileInfo{root}, entries...)
	}
	var files []driver.FileInfo
	for _, entry := range entries {
		if entry.Mode.IsRegular() {
			files = append(files, entry)
		} else if err := u.createEntry(entry); err != nil {
			return wrapErrno(entry.Name, err)
		}
	}
	if err := u.createFiles(files); err != nil {
		return err
	}
	for _, entry := range slices.Backward(entries) {
		if entry.Mode.IsDir() && u.options.KeepMetadata {
			if err := u.applyDirMetadata(entry); err != nil {
				return wrapErrno(entry.Name, err)
			}
		}
	}
	return nil
}

func (u *treeUpload) getMode(entry driver.FileInfo) fs.FileMode {
	switch {
	case u.options.KeepMetadata:
		return entry.Mode.Perm()
	case entry.Mode.IsDir() || entry.Mode&0o111 != 0:
		return 0o755
	}
	return 0o644
}

func (u *treeUpload) createEntry(entry driver.FileInfo) error {
	target := u.dir + "/" + entry.Name
	switch {
	case !entry.Mode.IsDir():
		temp := generateTempPath(target)
		return cmp.Or(u.run(pid1.OpSymlink, entry.Link, temp), u.run(pid1.OpRename, temp, target))
	case entry.Name != "." && !u.existingDirs[entry.Name]:
		return u.mkdirAll(target, u.getMode(entry))
	}
	return nil
}

// createFiles uses several sessions, because one would mostly wait for process 1 to be scheduled.
func (u *treeUpload) createFiles(files []driver.FileInfo) error {
	const maxSessions = 8
	ctx, cancel := context.WithCancelCause(u.ctx) // the first failure stops the others
	defer cancel(nil)
	var nextIndex atomic.Int64
	driver.RunConcurrently(min(maxSessions, len(files)), func(int) error {
		err := u.guest.runOperation(u.ctx, u.dir, func(c *session) error {
			worker := *u
			worker.session = c
			for index := nextIndex.Add(1) - 1; index < int64(len(files)) && ctx.Err() == nil; index = nextIndex.Add(1) - 1 {
				if err := worker.createFile(files[index]); err != nil {
					return wrapErrno(files[index].Name, err)
				}
			}
			return nil
		})
		if err != nil {
			cancel(err)
		}
		return err
	})
	return context.Cause(ctx)
}

func (u *treeUpload) createFile(entry driver.FileInfo) error {
	target := u.dir + "/" + entry.Name
	src, err := u.src.Open(entry.Name)
	if errors.Is(err, fs.ErrNotExist) { // it vanished after the scan
		return nil
	} else if err != nil {
		return driver.NewTransportError(err)
	}
	defer src.Close()
	mode, modTime := u.getMode(entry), entry.ModTime
	if !u.options.KeepMetadata {
		modTime = time.Time{}
	}
	temp, err := u.createTemp(target, mode)
	if err != nil {
		return err
	}
	defer u.discardTemp(temp)
	if _, err := copyWithPooledBuffer(temp, contextReader{u.ctx, driver.NewExactReader(src, entry.Size)}); err != nil {
		return err
	}
	return u.commitTemp(temp, target, mode, modTime)
}

func (u *treeUpload) applyDirMetadata(entry driver.FileInfo) error {
	fd, err := u.open(u.dir+"/"+entry.Name, syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer syscall.Close(fd)
	if !entry.ModTime.IsZero() {
		err = setModTime(fd, entry.ModTime)
	}
	return cmp.Or(err, syscall.Fchmod(fd, uint32(entry.Mode.Perm())))
}
