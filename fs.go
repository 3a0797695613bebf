package rfb

import (
	"context"
	"io/fs"
	"path"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// FS returns a read-only view of dir, for [fs.WalkDir], [fs.Glob], [os.CopyFS]
// and the like. ctx applies to every use of it. It caches nothing, so a read sees
// every finished write and costs at least one request; [Sandbox.DownloadDir]
// copies many small files faster. Large files are streamed.
//
// On a minimal RFB image, modes are 0644 and 0755, times are zero, and a symlink
// to a regular file is listed as that file.
func (s *Sandbox) FS(ctx context.Context, dir string) fs.FS {
	return &remoteFS{ctx: ctx, sandbox: s, dir: dir}
}

type remoteFS struct {
	ctx     context.Context
	sandbox *Sandbox
	dir     string
}

var _ interface {
	fs.ReadDirFS
	fs.ReadFileFS
	fs.ReadLinkFS
	fs.StatFS
} = (*remoteFS)(nil)

func (r *remoteFS) checkName(name string) error {
	if name != "." && !driver.IsLocalPath(name) {
		return driver.AddCause(driver.NewValidationError("the name is not a valid io/fs path"), fs.ErrInvalid)
	}
	return checkPath("the directory", r.dir)
}

func (r *remoteFS) resolvePath(name string) string { return driver.JoinPath(r.dir, name) }

func wrapPathError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}

func (r *remoteFS) Open(name string) (fs.File, error) {
	info, err := r.statFile("open", name, true)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return &remoteDir{fsys: r, name: name, info: info}, nil
	}
	file := &remoteFile{fsys: r, name: name, info: info}
	file.open, file.markClosed = context.WithCancel(context.Background())
	return file, nil
}

func (r *remoteFS) Stat(name string) (fs.FileInfo, error)  { return r.statFile("stat", name, true) }
func (r *remoteFS) Lstat(name string) (fs.FileInfo, error) { return r.statFile("lstat", name, false) }

func (r *remoteFS) statFile(op, name string, follow bool) (fs.FileInfo, error) {
	info, err := r.sandbox.call(r.ctx, "stat", readOnly, r.checkName(name), func(guest driver.Guest) (driver.FileInfo, error) {
		return guest.Stat(r.ctx, r.resolvePath(name), follow)
	})
	if err != nil {
		return nil, wrapPathError(op, name, err)
	}
	info.Name = path.Base(name)
	return fileInfo{info}, nil
}

func (r *remoteFS) ReadLink(name string) (string, error) {
	info, err := r.statFile("readlink", name, false)
	if err != nil {
		return "", err
	}
	if info.Mode()&fs.ModeSymlink == 0 {
		return "", wrapPathError("readlink", name, fs.ErrInvalid)
	}
	return info.(fileInfo).info.Link, nil
}

func (r *remoteFS) ReadDir(name string) ([]fs.DirEntry, error) {
	infos, err := r.sandbox.call(r.ctx, "list", readOnly, r.checkName(name), func(guest driver.Guest) ([]driver.FileInfo, error) {
		return guest.ListDir(r.ctx, r.resolvePath(name), driver.ListOptions{})
	})
	entries := convertSlice(infos, func(info driver.FileInfo) fs.DirEntry { return fs.FileInfoToDirEntry(fileInfo{info}) })
	return entries, wrapPathError("readdir", name, err)
}

func (r *remoteFS) ReadFile(name string) ([]byte, error) {
	content, err := r.sandbox.readFile(r.ctx, r.resolvePath(name), r.checkName(name))
	return content, wrapPathError("read", name, err)
}

type fileInfo struct{ info driver.FileInfo }

func (f fileInfo) Name() string       { return f.info.Name }
func (f fileInfo) Size() int64        { return f.info.Size }
func (f fileInfo) Mode() fs.FileMode  { return f.info.Mode }
func (f fileInfo) ModTime() time.Time { return f.info.ModTime }
func (f fileInfo) IsDir() bool        { return f.info.Mode.IsDir() }
func (f fileInfo) Sys() any           { return nil }
