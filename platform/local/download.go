//go:build linux && (amd64 || arm64)

package local

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"syscall"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/platform/local/internal/pid1"
)

// A versionReader reads the contents that a file had when it was opened, or fails.
type versionReader struct {
	ctx      context.Context
	file     *os.File
	info     driver.FileInfo
	contents *io.SectionReader
	checksum uint32 // of what has been read
}

const maxVirtualFileSize = 64 << 20

func (c *session) openVersion(name string, offset int64) (*versionReader, error) {
	file, info, err := c.openRegularFile(name, syscall.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	return newVersionReader(c.ctx, file, info, offset), nil
}

func newVersionReader(ctx context.Context, file *os.File, info driver.FileInfo, offset int64) *versionReader {
	size := max(0, info.Size-offset)
	if info.Size == 0 && isOnFileSystem(int(file.Fd()), procMagic) { // where sizes mean nothing
		size = maxVirtualFileSize
	}
	return &versionReader{ctx: ctx, file: file, info: info, contents: io.NewSectionReader(file, offset, size)}
}

const procMagic, overlayMagic = 0x9fa0, 0x794c7630

func isOnFileSystem(fd int, magic int64) bool {
	var stat syscall.Statfs_t
	return syscall.Fstatfs(fd, &stat) == nil && stat.Type == magic
}

// newTreeOpener returns a function that opens the files below dir. On an overlay it saves the
// request to process 1, since overlayfs checks each access against the rights of the sandbox, which mounted it.
func (c *session) newTreeOpener(dir string) (open func(name string) (*versionReader, error), release func()) {
	root, err := c.open(dir, pid1.OPath|syscall.O_DIRECTORY, 0)
	isOverlay := err == nil && isOnFileSystem(root, overlayMagic)
	return func(name string) (*versionReader, error) {
		if isOverlay {
			if fd, err := pid1.OpenBeneath(root, name); err == nil {
				file, info, err := newRegularFile(fd, dir+"/"+name)
				if err != nil {
					return nil, err
				}
				return newVersionReader(c.ctx, file, info, 0), nil
			}
		}
		return c.openVersion(dir+"/"+name, 0)
	}, func() { syscall.Close(root) }
}

func (r *versionReader) Read(buffer []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, driver.NewTransportError(err)
	}
	count, err := r.contents.Read(buffer)
	r.checksum = crc32.Update(r.checksum, crc32.IEEETable, buffer[:count])
	if err == io.EOF && r.info.Size > 0 && !r.isUnchanged() {
		err = driver.NewRemoteError(nil, "%.200q changed while it was being read", r.info.Name)
	}
	return count, err
}

// isUnchanged reads a modified file again, to distinguish one that only grew from one that was rewritten.
func (r *versionReader) isUnchanged() bool {
	if now, err := r.file.Stat(); err == nil && now.Size() == r.info.Size && now.ModTime().Equal(r.info.ModTime) {
		return true
	}
	hash := crc32.NewIEEE()
	size, err := io.Copy(hash, io.NewSectionReader(r.contents.Outer()))
	return err == nil && size == r.contents.Size() && hash.Sum32() == r.checksum
}

func (g *guest) Download(ctx context.Context, name string, offset int64, dst io.Writer) (int64, error) {
	src, err := g.runSession(ctx, name, func(c *session) (*versionReader, error) { return c.openVersion(resolvePath(name), offset) })
	if err != nil {
		return 0, err
	}
	defer src.file.Close()
	if err := driver.ReserveSize(dst, src.info.Size); err != nil {
		return 0, err
	}
	return copyWithPooledBuffer(dst, src)
}

func copyWithPooledBuffer(dst io.Writer, src io.Reader) (int64, error) {
	buffer := readBuffers.Get().(*[64 << 10]byte)
	defer readBuffers.Put(buffer)
	return io.CopyBuffer(struct{ io.Writer }{dst}, src, buffer[:]) // the wrapper hides ReadFrom, which allocates
}

func (g *guest) DownloadTree(ctx context.Context, dir string, files []driver.FileInfo, save func(driver.FileInfo, io.Reader) error) error {
	c, err := g.dial(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	open, release := c.newTreeOpener(resolvePath(dir))
	defer release()
	for _, file := range files {
		src, err := open(file.Name)
		if isVanished(err) {
			continue
		} else if err != nil {
			return fmt.Errorf("reading %.200q: %w", file.Name, wrapErrno(dir, err))
		}
		err = save(file, src)
		if src.file.Close(); err != nil {
			return err
		}
	}
	return nil
}
