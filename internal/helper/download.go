package helper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
)

// maxPathsPerRequest keeps a request of the longest paths within MaxRequestSize.
const maxPathsPerRequest = 500

// Stat implements [driver.FileSystem].
func (g *Guest) Stat(ctx context.Context, name string, follow bool) (driver.FileInfo, error) {
	r, err := g.call(ctx, request{Op: "stat", Path: byteString(name), Follow: follow})
	if isNotInstalled(err) {
		return g.Shell.Stat(ctx, name, follow)
	} else if err != nil {
		return driver.FileInfo{}, err
	}
	return driver.FileInfo{
		Name: path.Base(name), Size: r.Size, Mode: shell.ConvertFileMode(uint64(r.Mode)), ModTime: time.Unix(r.Time[0], r.Time[1]), Link: string(r.Link),
	}, nil
}

// A fileReader reads the files of one request in turn. After a connection
// failure it resumes, if the current file is unchanged.
type fileReader struct {
	dataReader
	guest   *Guest
	ctx     context.Context
	req     request // what remains to be read: Paths starts with the current file
	channel *channel

	hasProgress bool // since the request was last sent
}

func (g *Guest) newFileReader(ctx context.Context, offset int64, limit int, paths ...byteString) *fileReader {
	r := &fileReader{guest: g, ctx: ctx, req: request{Op: "read", Paths: paths, Offset: offset, Limit: limit}}
	r.receive = func() (Frame, error) {
		f, err := r.receiveOrResume()
		if err == nil && f.Kind == kindStdout {
			r.req.Offset, r.hasProgress = r.req.Offset+int64(len(f.Payload)), true
		}
		return f, err
	}
	return r
}

func (r *fileReader) receiveOrResume() (f Frame, err error) {
	if r.channel != nil {
		f, err = r.channel.receive(r.ctx, 0)
		mayResume := r.hasProgress && r.req.Limit == 0 && driver.IsTransient(err) && r.ctx.Err() == nil
		if !mayResume {
			return f, err
		}
	}
	r.hasProgress = false
	if r.channel, f, err = r.guest.startCall(r.ctx, r.req, callTimeout); err == nil && r.req.Version != "" && f.Kind == kindStart {
		return r.channel.receive(r.ctx, 0)
	}
	return f, err
}

// openFile starts the current file, and returns its size.
func (r *fileReader) openFile() (int64, error) {
	var start response
	f, err := r.receive()
	if err == nil {
		start, err = decodeResponse(f, kindStart)
	}
	r.req.Version, r.err = start.Version, err
	return start.Size, err
}

// skipFile discards the rest of the current file. If that is large or has failed, the next file gets a new request.
func (r *fileReader) skipFile(size int64) {
	if size-r.req.Offset <= outputWindow {
		r.WriteTo(io.Discard)
	}
	if r.unread = nil; r.err != io.EOF && r.channel != nil {
		r.channel.cancel()
		r.channel = nil
	}
}

// close cancels the call, unless all of its files have been read.
func (r *fileReader) close() {
	if r.channel != nil && (len(r.req.Paths) > 1 || r.err != io.EOF) {
		r.channel.cancel() // a read leaves nothing to clean up
	}
}

// Download implements [driver.FileSystem].
func (g *Guest) Download(ctx context.Context, path string, offset int64, dst io.Writer) (int64, error) {
	r := g.newFileReader(ctx, offset, 0, byteString(path))
	defer r.close()
	size, err := r.openFile()
	if isNotInstalled(err) {
		return g.Shell.Download(ctx, path, offset, dst)
	} else if err == nil {
		err = driver.ReserveSize(dst, size)
	}
	if err != nil {
		return 0, err
	}
	return r.WriteTo(dst)
}

// Read implements [driver.RPC].
func (g *Guest) Read(ctx context.Context, path string, offset int64, maxBytes int) (*driver.FileRead, error) {
	limit := min(cmp.Or(maxBytes, driver.MaxChunk), outputWindow)
	r := g.newFileReader(ctx, offset, limit+1, byteString(path))
	defer r.close()
	size, err := r.openFile()
	if isNotInstalled(err) {
		return g.Shell.Read(ctx, path, offset, maxBytes)
	} else if err != nil {
		return nil, err
	}
	buffer := driver.FileBuffer{Limit: limit + 1}
	if _, err := r.WriteTo(&buffer); err != nil {
		return nil, err
	}
	length := len(buffer.Data)
	if length > 0 {
		size = max(size, offset+int64(length))
	}
	return &driver.FileRead{Data: buffer.Data[:min(length, limit)], Truncated: length > limit, TotalBytes: size}, nil
}

// DownloadTree implements [driver.FileSystem].
func (g *Guest) DownloadTree(ctx context.Context, dir string, files []driver.FileInfo, save func(driver.FileInfo, io.Reader) error) error {
	if _, err := g.session.Get(ctx, g.dialSession); isNotInstalled(err) {
		return g.Shell.DownloadTree(ctx, dir, files, save)
	} else if err != nil {
		return err
	}
	for batch := range slices.Chunk(files, maxPathsPerRequest) {
		if err := g.downloadBatch(ctx, dir, batch, save); err != nil {
			return err
		}
	}
	return nil
}

func (g *Guest) downloadBatch(ctx context.Context, dir string, files []driver.FileInfo, save func(driver.FileInfo, io.Reader) error) error {
	r := g.newFileReader(ctx, 0, 0)
	for _, file := range files {
		r.req.Paths = append(r.req.Paths, byteString(dir+"/"+file.Name))
	}
	defer r.close()
	for index, file := range files {
		if index > 0 {
			r.req.Paths, r.req.Offset, r.req.Version, r.hasProgress = r.req.Paths[1:], 0, "", true
		}
		size, err := r.openFile()
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return fmt.Errorf("%q: %w", file.Name, err)
		}
		if err := save(file, r); err != nil {
			return err
		}
		r.skipFile(size)
	}
	return nil
}
