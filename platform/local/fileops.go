//go:build linux && (amd64 || arm64)

package local

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/platform/local/internal/pid1"
)

// Process 1 resolves every path, with the sandbox's own view and rights. The
// host uses only the descriptors that it returns, and names below them that have no symlink.

// maxListingSize bounds the memory of one listing.
const (
	maxListingSize  = 256 << 20
	listedEntrySize = 100
)

// runSession runs do on a new session, and names path in the error of a system call.
func (g *guest) runSession[T any](ctx context.Context, path string, do func(*session) (T, error)) (result T, err error) {
	c, err := g.dial(ctx)
	if err != nil {
		return result, err
	}
	defer c.close()
	result, err = do(c)
	return result, wrapErrno(path, err)
}

func (g *guest) runOperation(ctx context.Context, path string, do func(*session) error) error {
	_, err := g.runSession(ctx, path, func(c *session) (struct{}, error) { return struct{}{}, do(c) })
	return err
}

// run makes a request whose response is empty.
func (c *session) run(fields ...string) error {
	_, err := c.call(fields...)
	return err
}

func (c *session) open(path string, flags int, mode fs.FileMode) (int, error) {
	return c.callForFD(pid1.OpOpen, path, strconv.Itoa(flags), pid1.FormatInt(mode))
}

func (c *session) stat(name string, follow bool) (driver.FileInfo, error) {
	flags := pid1.OPath
	if !follow {
		flags |= syscall.O_NOFOLLOW
	}
	fd, err := c.open(name, flags, 0)
	if err != nil {
		return driver.FileInfo{}, err
	}
	defer syscall.Close(fd)
	return describeFile(fd, path.Base(name))
}

var fileTypes = map[uint32]fs.FileMode{
	syscall.S_IFDIR: fs.ModeDir, syscall.S_IFLNK: fs.ModeSymlink, syscall.S_IFIFO: fs.ModeNamedPipe, syscall.S_IFSOCK: fs.ModeSocket,
	syscall.S_IFCHR: fs.ModeDevice | fs.ModeCharDevice, syscall.S_IFBLK: fs.ModeDevice,
}

func describeFile(fd int, name string) (info driver.FileInfo, err error) {
	var stat syscall.Stat_t
	if err := syscall.Fstat(fd, &stat); err != nil {
		return info, err
	}
	info = driver.FileInfo{Name: name, Size: stat.Size, Mode: fileTypes[stat.Mode&syscall.S_IFMT] | fs.FileMode(stat.Mode).Perm(), ModTime: time.Unix(stat.Mtim.Unix())}
	for i, flag := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if stat.Mode&(syscall.S_ISVTX<<i) != 0 {
			info.Mode |= flag
		}
	}
	if info.Mode.Type() == fs.ModeSymlink {
		info.Link, err = readLink(fd, "")
	}
	return info, err
}

func (g *guest) Stat(ctx context.Context, name string, follow bool) (driver.FileInfo, error) {
	return g.runSession(ctx, name, func(c *session) (driver.FileInfo, error) { return c.stat(resolvePath(name), follow) })
}

func (g *guest) ListDir(ctx context.Context, dir string, opts driver.ListOptions) ([]driver.FileInfo, error) {
	return g.runSession(ctx, dir, func(c *session) ([]driver.FileInfo, error) { return c.listDir(resolvePath(dir), opts) })
}

func (c *session) listDir(dir string, opts driver.ListOptions) ([]driver.FileInfo, error) {
	entries, err := c.appendEntries(nil, dir, "", 0)
	for index, size := 0, 0; index < len(entries) && err == nil; index++ {
		entry := entries[index]
		if size += len(entry.Name) + len(entry.Link) + listedEntrySize; size > maxListingSize {
			return nil, driver.NewRemoteError(driver.ErrTruncated, "the listing is over %d MiB", maxListingSize>>20)
		}
		if opts.Recursive && entry.Mode.IsDir() && !slices.Contains(opts.PruneNames, path.Base(entry.Name)) {
			if entries, err = c.appendEntries(entries, dir+"/"+entry.Name, entry.Name+"/", syscall.O_NOFOLLOW); isVanished(err) {
				err = nil
			}
			err = wrapErrno(entry.Name, err)
		}
	}
	slices.SortFunc(entries, func(a, b driver.FileInfo) int { return strings.Compare(a.Name, b.Name) })
	return entries, err
}

// isVanished reports whether a listed entry has since been removed, or replaced by one of another type.
func isVanished(err error) bool {
	return err == syscall.ENOENT || err == syscall.ENOTDIR || err == syscall.ELOOP
}

func (c *session) appendEntries(entries []driver.FileInfo, dir, prefix string, flags int) ([]driver.FileInfo, error) {
	fd, err := c.open(dir, syscall.O_DIRECTORY|flags, 0)
	if err != nil {
		return entries, err
	}
	defer syscall.Close(fd)
	names, err := pid1.ListNames(fd)
	if err != nil {
		return entries, err
	}
	for _, name := range names {
		handle, err := syscall.Openat(fd, name, pid1.OPath|syscall.O_NOFOLLOW|syscall.O_CLOEXEC, 0)
		if err == nil {
			var info driver.FileInfo
			if info, err = describeFile(handle, prefix+name); err == nil && !driver.IsInternalPath(name) {
				entries = append(entries, info)
			}
			syscall.Close(handle)
		}
		if err != nil && !isVanished(err) {
			return entries, err
		}
	}
	return entries, nil
}

func (g *guest) MkdirAll(ctx context.Context, name string) error {
	return g.runOperation(ctx, name, func(c *session) error { return c.mkdirAll(resolvePath(name), 0o755) })
}

// mkdirAll gives mode to dir, and the default to its parents.
func (c *session) mkdirAll(dir string, mode fs.FileMode) error {
	err := c.run(pid1.OpMkdir, dir, pid1.FormatInt(mode))
	if parent := path.Dir(path.Clean(dir)); err == syscall.ENOENT && parent != "/" {
		if err = c.mkdirAll(parent, 0o755); err == nil {
			err = c.run(pid1.OpMkdir, dir, pid1.FormatInt(mode))
		}
	}
	if err != syscall.EEXIST {
		return err
	}
	switch info, statErr := c.stat(dir, true); {
	case statErr != nil:
		return err
	case !info.Mode.IsDir():
		return syscall.ENOTDIR
	}
	return nil
}

func (g *guest) RemoveAll(ctx context.Context, name string) error {
	return g.runOperation(ctx, name, func(c *session) error {
		dir, base := path.Split(path.Clean(resolvePath(name)))
		if err := c.run(pid1.OpRemoveAll, dir, base); err != syscall.ENOENT {
			return err
		}
		return nil
	})
}

func (g *guest) Rename(ctx context.Context, oldPath, newPath string) error {
	from, to := resolvePath(oldPath), resolvePath(newPath)
	return g.runOperation(ctx, oldPath+" to "+newPath, func(c *session) error {
		source, err := c.stat(from, false)
		if err != nil {
			return err
		}
		if target, err := c.stat(to, false); err == nil && target.Mode.IsDir() { // as in os.Rename
			return syscall.EEXIST
		}
		// Overlayfs cannot rename a directory that a fork has inherited. mv copies it.
		if err = c.run(pid1.OpRename, from, to); err != syscall.EXDEV || !source.Mode.IsDir() {
			return err
		}
		result, err := g.Exec(ctx, driver.Command{Argv: []string{"mv", "-T", from, to}, MaxOutput: 64 << 10})
		if err == nil && result.ExitCode != 0 {
			err = driver.NewRemoteError(nil, "copying the directory failed: %.500q", result.Stderr)
		}
		return err
	})
}

// openRegularFile rejects a pipe or a device before any I/O could block on it.
func (c *session) openRegularFile(name string, flags int, mode fs.FileMode) (*os.File, driver.FileInfo, error) {
	fd, err := c.open(name, flags, mode)
	if err == syscall.ENXIO {
		err = errNotRegular
	}
	if err != nil {
		return nil, driver.FileInfo{}, err
	}
	return newRegularFile(fd, name)
}

// newRegularFile takes over fd.
func newRegularFile(fd int, name string) (*os.File, driver.FileInfo, error) {
	info, err := describeFile(fd, name)
	if err = cmp.Or(err, checkRegular(info), syscall.SetNonblock(fd, false)); err != nil { // blocking keeps it out of the poller
		syscall.Close(fd)
		return nil, info, err
	}
	return os.NewFile(uintptr(fd), name), info, nil
}

var errNotRegular = driver.MarkNotRun(driver.NewRemoteError(nil, "not a regular file"))

func checkRegular(info driver.FileInfo) error {
	switch {
	case info.Mode.IsDir():
		return syscall.EISDIR
	case !info.Mode.IsRegular():
		return errNotRegular
	}
	return nil
}
