//go:build linux && (amd64 || arm64)

package local

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/platform/local/internal/pid1"
)

const maxSymlinkHops = 40

func (g *guest) Upload(ctx context.Context, name string, src io.Reader, opts driver.WriteOptions) (int64, error) {
	return g.runSession(ctx, name, func(c *session) (size int64, err error) {
		target, existingMode, err := c.resolveTarget(resolvePath(name))
		if err != nil {
			return 0, driver.MarkNotRun(wrapErrno(name, err))
		}
		mode := cmp.Or(opts.Mode, existingMode)
		temp, err := c.createTemp(target, mode)
		if err == nil {
			defer c.discardTemp(temp)
			size, err = copyWithPooledBuffer(temp, contextReader{ctx, src})
		}
		switch {
		case err != nil:
			return 0, driver.MarkNotRun(wrapErrno(name, err))
		case opts.Append:
			return size, g.appendFile(c, target, io.NewSectionReader(temp, 0, size), opts.Mode)
		}
		return size, c.commitTemp(temp, target, mode, time.Time{})
	})
}

type contextReader struct {
	ctx context.Context
	src io.Reader
}

// Read classifies its errors, so that they are not taken for the sandbox's.
func (r contextReader) Read(buffer []byte) (count int, err error) {
	if err = r.ctx.Err(); err == nil {
		count, err = r.src.Read(buffer)
	}
	if err != nil && err != io.EOF {
		err = driver.NewTransportError(fmt.Errorf("reading the source: %w", err))
	}
	return count, err
}

// resolveTarget follows symlinks to the file that a write replaces, and returns its mode or the default.
func (c *session) resolveTarget(name string) (target string, mode fs.FileMode, err error) {
	for range maxSymlinkHops {
		switch info, err := c.stat(name, false); {
		case err == syscall.ENOENT:
			return name, 0o644, nil
		case err != nil:
			return "", 0, err
		case info.Mode.Type() != fs.ModeSymlink:
			return name, info.Mode.Perm(), checkRegular(info)
		case path.IsAbs(info.Link):
			name = info.Link
		default:
			dir, _ := path.Split(name) // not cleaned, since ".." may follow a symlink
			name = dir + info.Link
		}
	}
	return "", 0, syscall.ELOOP
}

func generateTempPath(target string) string {
	dir, _ := path.Split(target)
	return dir + ".rfb-" + rand.Text()
}

// createTemp creates a file beside target, and missing parents. Process 1 removes it if the client is killed.
func (c *session) createTemp(target string, mode fs.FileMode) (*os.File, error) {
	name := generateTempPath(target)
	fd, err := c.callForFD(pid1.OpCreateTemp, name, pid1.FormatInt(mode))
	if err == syscall.ENOENT {
		if err = c.mkdirAll(path.Dir(name), 0o755); err == nil {
			fd, err = c.callForFD(pid1.OpCreateTemp, name, pid1.FormatInt(mode))
		}
	}
	if err != nil {
		return nil, err
	}
	syscall.SetNonblock(fd, false) // keeps it out of the poller
	return os.NewFile(uintptr(fd), name), nil
}

func (c *session) commitTemp(temp *os.File, target string, mode fs.FileMode, modTime time.Time) error {
	err := temp.Chmod(mode) // undoes the umask
	if err == nil && !modTime.IsZero() {
		err = setModTime(int(temp.Fd()), modTime)
	}
	// A program that is open for writing cannot be run.
	if err = cmp.Or(err, temp.Close()); err == nil {
		err = c.run(pid1.OpRename, temp.Name(), target)
	}
	return err
}

// discardTemp does nothing after commitTemp. Closing the session would also remove the file, but later.
func (c *session) discardTemp(temp *os.File) {
	if temp.Close() == nil {
		c.run(pid1.OpRemoveAll, path.Dir(temp.Name()), path.Base(temp.Name()))
	}
}

func setModTime(fd int, modTime time.Time) error {
	spec := syscall.Timespec{Sec: modTime.Unix(), Nsec: int64(modTime.Nanosecond())}
	return setTimes(fd, "", 0, [2]syscall.Timespec{spec, spec})
}

// appendFile keeps the data of concurrent appends contiguous, and restores the file's size after a failure.
func (g *guest) appendFile(c *session, target string, data *io.SectionReader, mode fs.FileMode) error {
	unlock, err := lockPath(g.join(getWorkDirName(0)), syscall.LOCK_EX) // any file of the sandbox that nothing else locks
	if err != nil {
		return err
	}
	defer unlock()
	file, info, err := c.openRegularFile(target, syscall.O_WRONLY|syscall.O_APPEND|syscall.O_CREAT, cmp.Or(mode, 0o644))
	if err != nil {
		return err
	}
	defer file.Close()
	if mode != 0 {
		err = file.Chmod(mode)
	}
	if err == nil {
		// One write, up to this size, also excludes the sandbox's own appends.
		_, err = io.CopyBuffer(struct{ io.Writer }{file}, data, make([]byte, min(data.Size()+1, 8<<20)))
	}
	if err != nil {
		file.Truncate(info.Size)
	}
	return err
}
