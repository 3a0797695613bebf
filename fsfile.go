package rfb

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"sync"

	"github.com/rfb/rfb/internal/driver"
)

// A remoteFile reads through a download that starts at the first Read.
type remoteFile struct {
	fsys       *remoteFS
	name       string
	info       fs.FileInfo
	open       context.Context // ends at Close, which unblocks a Read that holds mu
	markClosed func()

	mu             sync.Mutex
	offset         int64
	download       io.Reader
	cancelDownload func()
}

func (f *remoteFile) Stat() (fs.FileInfo, error) { return f.info, nil }

func (f *remoteFile) Read(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.open.Err() != nil {
		return 0, wrapPathError("read", f.name, fs.ErrClosed)
	}
	if f.download == nil {
		f.startDownload()
	}
	n, err := f.download.Read(p)
	if f.offset += int64(n); err != nil && f.open.Err() != nil {
		err = wrapPathError("read", f.name, fs.ErrClosed)
	}
	return n, err
}

func (f *remoteFile) startDownload() {
	ctx, cancel := context.WithCancel(f.fsys.ctx)
	out, in := io.Pipe()
	done, offset := make(chan struct{}), f.offset
	go func() {
		defer close(done)
		defer cancel()
		defer context.AfterFunc(f.open, cancel)()
		_, err := f.fsys.sandbox.downloadFrom(ctx, f.fsys.resolvePath(f.name), offset, in, nil)
		in.CloseWithError(wrapPathError("read", f.name, err))
	}()
	f.download, f.cancelDownload = out, func() {
		cancel()
		out.Close()
		<-done
	}
}

func (f *remoteFile) stopDownload() {
	if f.download != nil {
		f.cancelDownload()
		f.download = nil
	}
}

func (f *remoteFile) Seek(offset int64, whence int) (int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.open.Err() != nil {
		return 0, wrapPathError("seek", f.name, fs.ErrClosed)
	}
	switch whence {
	case io.SeekCurrent:
		offset += f.offset
	case io.SeekEnd:
		offset += f.info.Size()
	}
	if offset < 0 || whence < io.SeekStart || whence > io.SeekEnd {
		return 0, wrapPathError("seek", f.name, fs.ErrInvalid)
	}
	if offset != f.offset {
		f.stopDownload()
	}
	f.offset = offset
	return offset, nil
}

func (f *remoteFile) Close() error {
	f.markClosed()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stopDownload()
	return nil
}

// A remoteDir lists its entries at the first ReadDir.
type remoteDir struct {
	fsys *remoteFS
	name string
	info fs.FileInfo

	mu      sync.Mutex
	listed  bool
	unread  []fs.DirEntry
	listErr error // why the listing is incomplete
}

func (d *remoteDir) Stat() (fs.FileInfo, error) { return d.info, nil }
func (d *remoteDir) Read([]byte) (int, error) {
	return 0, wrapPathError("read", d.name, driver.ErrIsDir)
}
func (d *remoteDir) Close() error { return nil }

func (d *remoteDir) ReadDir(n int) (entries []fs.DirEntry, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.listed {
		d.unread, d.listErr = d.fsys.ReadDir(d.name)
		d.listed = true
	}
	if n <= 0 {
		entries, d.unread = d.unread, nil
		return entries, d.listErr
	}
	if n = min(n, len(d.unread)); n == 0 {
		return nil, cmp.Or(d.listErr, io.EOF)
	}
	entries, d.unread = d.unread[:n:n], d.unread[n:]
	return entries, nil
}
