//go:build linux && (amd64 || arm64)

package local

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
	"unsafe"

	"github.com/rfb/rfb/platform/local/internal/pid1"
)

const (
	// maxLayerCount keeps lookups fast, and the mount options within one page.
	maxLayerCount = 32
	opaqueXattr   = "user.overlay.opaque"
)

// createLayer copies what the sandbox has written, and returns the image that a copy starts from.
// Stacking the live directories would show the copy this sandbox's later writes.
// The caller holds the sandbox's lock and prevents collection.
func (s *sandbox) createLayer(ctx context.Context, r *record, durable bool) (image, error) {
	name, sources := generateName(), []string{s.join()}
	result := image{r.hostView, append([]string{name}, r.Layers...)}
	if len(result.Layers) > maxLayerCount {
		for _, layer := range r.Layers {
			sources = append(sources, s.store.join(layersDir, layer))
		}
		result.Layers = result.Layers[:1]
	}
	resume, err := s.freeze(ctx)
	if err != nil {
		return result, err
	}
	dir := s.store.join(layersDir, name)
	err = createOwnedDir(dir, 0o700)
	for _, source := range slices.Backward(sources) {
		if err == nil {
			err = mergeLayer(ctx, dir, source, len(r.OverlayDirs))
		}
	}
	resume()
	if err != nil {
		s.store.removeTree(layersDir, name)
	} else if durable {
		syncFileSystem(dir)
	}
	return result, err
}

func syncFileSystem(path string) {
	if dir, err := os.Open(path); err == nil {
		syscall.Syscall(sysSyncfs, dir.Fd(), 0, 0)
		dir.Close()
	}
}

// mergeLayer applies the layer src over the layer dst, as overlayfs would.
func mergeLayer(ctx context.Context, dst, src string, lastIndex int) error {
	dstDir, err := os.Open(dst)
	if err != nil {
		return err
	}
	defer dstDir.Close()
	srcDir, err := os.Open(src)
	if err != nil {
		return err
	}
	defer srcDir.Close()
	for index := 0; index <= lastIndex && err == nil; index++ {
		copier := &layerCopier{ctx: ctx, links: map[uint64]string{}, linkDir: dst + "/links"}
		if err = os.Mkdir(copier.linkDir, 0o700); err == nil {
			err = cmp.Or(copier.copyEntry(int(dstDir.Fd()), int(srcDir.Fd()), strconv.Itoa(index), false), os.RemoveAll(copier.linkDir))
		}
	}
	return err
}

// A layerCopier works by descriptor and follows no symlink, since the sandbox chose the names.
type layerCopier struct {
	ctx     context.Context
	linkDir string            // contains one more link to each file that has several
	links   map[uint64]string // by source inode
}

// copyEntry copies name from the directory src to dst, where it cannot exist yet if isDstNew.
func (c *layerCopier) copyEntry(dst, src int, name string, isDstNew bool) error {
	handle, err := syscall.Openat(src, name, pid1.OPath|syscall.O_NOFOLLOW|syscall.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("copying %q: %w", name, err)
	}
	defer syscall.Close(handle)
	var stat syscall.Stat_t
	if err := cmp.Or(syscall.Fstat(handle, &stat), c.ctx.Err()); err != nil {
		return err
	}
	kind, target := stat.Mode&syscall.S_IFMT, pid1.GetFDPath(dst)+"/"+name
	if !isDstNew && kind != syscall.S_IFDIR {
		pid1.RemoveAll(dst, name) // a failure shows below
	}
	if link, isCopied := c.links[stat.Ino]; isCopied {
		return os.Link(link, target)
	}
	switch kind {
	case syscall.S_IFDIR:
		err = c.copyDir(dst, name, handle, &stat, isDstNew)
	case syscall.S_IFREG:
		err = c.copyFile(dst, name, handle, &stat)
	case syscall.S_IFLNK:
		var link string
		if link, err = readLink(handle, ""); err == nil {
			err = os.Symlink(link, target)
		}
	default: // a whiteout, a named pipe or a socket
		err = syscall.Mknodat(dst, name, stat.Mode, 0)
	}
	if err != nil {
		return err
	}
	if stat.Nlink > 1 && kind == syscall.S_IFREG {
		c.links[stat.Ino] = c.linkDir + "/" + strconv.Itoa(len(c.links))
		err = os.Link(target, c.links[stat.Ino])
	}
	const noFollow = 0x100
	if user := getHostUser(); user.isRemapped {
		err = cmp.Or(err, syscall.Fchownat(dst, name, user.uid, user.gid, noFollow))
	}
	if kind != syscall.S_IFLNK {
		err = cmp.Or(err, syscall.Fchmodat(dst, name, stat.Mode&0o1777, 0))
	}
	return cmp.Or(err, setTimes(dst, name, noFollow, [2]syscall.Timespec{stat.Atim, stat.Mtim}))
}

// openRegardlessOfMode opens a file whose mode may forbid its owner to read it, until the returned function is called.
func openRegardlessOfMode(handle int, stat *syscall.Stat_t, required uint32) (fd int, release func(), err error) {
	path, isLocked := pid1.GetFDPath(handle), stat.Mode&required != required
	if isLocked {
		syscall.Chmod(path, stat.Mode|required)
	}
	fd, err = syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	return fd, func() {
		syscall.Close(fd)
		if isLocked {
			syscall.Chmod(path, stat.Mode)
		}
	}, err
}

func (c *layerCopier) copyDir(dst int, name string, handle int, stat *syscall.Stat_t, isDstNew bool) error {
	src, release, err := openRegardlessOfMode(handle, stat, 0o500)
	defer release()
	if err != nil {
		return err
	}
	size, _ := syscall.Getxattr(pid1.GetFDPath(src), opaqueXattr, nil)
	isOpaque, isNew := size > 0, true
	if !isDstNew {
		existing, err := os.Lstat(pid1.GetFDPath(dst) + "/" + name)
		if isOpaque = isOpaque || err == nil && !existing.IsDir(); isOpaque {
			pid1.RemoveAll(dst, name) // a failure shows below
		} else {
			isNew = err != nil
		}
	}
	if isNew {
		err = syscall.Mkdirat(dst, name, 0o700)
	} else {
		err = syscall.Fchmodat(dst, name, 0o700, 0)
	}
	dir, openErr := pid1.OpenDir(dst, name)
	if err = cmp.Or(err, openErr); err != nil {
		return err
	}
	defer syscall.Close(dir)
	names, err := pid1.ListNames(src)
	if err == nil && isOpaque {
		err = syscall.Setxattr(pid1.GetFDPath(dir), opaqueXattr, []byte("y"), 0)
	}
	for i := 0; i < len(names) && err == nil; i++ {
		err = c.copyEntry(dir, src, names[i], isNew)
	}
	return err
}

func (c *layerCopier) copyFile(dst int, name string, handle int, stat *syscall.Stat_t) error {
	src, release, err := openRegardlessOfMode(handle, stat, 0o400)
	defer release()
	if err != nil {
		return err
	}
	file, err := syscall.Openat(dst, name, syscall.O_WRONLY|syscall.O_CREAT|syscall.O_EXCL|syscall.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	defer syscall.Close(file)
	const seekData, seekHole, maxChunkSize = 3, 4, 64 << 20
	isSparse := stat.Blocks*512 < stat.Size
	for offset := int64(0); offset < stat.Size; {
		end := stat.Size
		if isSparse {
			if offset, err = syscall.Seek(src, offset, seekData); err != nil { // only a hole remains
				return syscall.Ftruncate(file, stat.Size)
			}
			end, _ = syscall.Seek(src, offset, seekHole)
			syscall.Seek(file, offset, 0)
		}
		count, err := syscall.Sendfile(file, src, &offset, int(min(end-offset, maxChunkSize)))
		if err = cmp.Or(err, c.ctx.Err()); err != nil || count == 0 {
			return err
		}
	}
	return nil
}

func readLink(dir int, name string) (string, error) {
	var target [syscall.PathMax]byte
	size, _, errno := syscall.Syscall6(syscall.SYS_READLINKAT, uintptr(dir), uintptr(unsafe.Pointer(&append([]byte(name), 0)[0])), uintptr(unsafe.Pointer(&target)), syscall.PathMax, 0, 0)
	if errno != 0 {
		return "", errno
	}
	return string(target[:size]), nil
}

// setTimes sets the access and modification times of name in dir or, if name is empty, of dir.
func setTimes(dir int, name string, flags uintptr, times [2]syscall.Timespec) error {
	var path *byte
	if name != "" {
		path = &append([]byte(name), 0)[0]
	}
	if _, _, errno := syscall.Syscall6(syscall.SYS_UTIMENSAT, uintptr(dir), uintptr(unsafe.Pointer(path)), uintptr(unsafe.Pointer(&times)), flags, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
