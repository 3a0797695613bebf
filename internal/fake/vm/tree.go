package vm

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// CopyTree copies the directory src to dst with modes, times and symbolic links.
// Processes may be modifying src, so a file that is deleted meanwhile is skipped.
func CopyTree(dst, src string) error {
	info, err := os.Lstat(src)
	if err != nil {
		return err
	}
	return treeCopy{dst, src}.copyEntry(".", info)
}

type treeCopy struct{ dst, src string }

func (c treeCopy) copyEntry(name string, info fs.FileInfo) error {
	dst, src := filepath.Join(c.dst, name), filepath.Join(c.src, name)
	var err error
	switch info.Mode().Type() {
	case fs.ModeSymlink:
		return c.copySymlink(dst, src)
	case fs.ModeDir:
		err = c.copyDir(name)
	case 0:
		err = copyFile(dst, src)
	default:
		return nil // pipes and sockets belong to processes, which are not copied
	}
	if err != nil {
		return err
	}
	return errors.Join(os.Chtimes(dst, info.ModTime(), info.ModTime()), os.Chmod(dst, info.Mode()))
}

func (c treeCopy) copyDir(name string) error {
	entries, err := os.ReadDir(filepath.Join(c.src, name))
	if err != nil {
		return err
	}
	if err := os.Mkdir(filepath.Join(c.dst, name), 0o700); err != nil {
		return err
	}
	for _, entry := range entries {
		info, err := entry.Info()
		if err == nil {
			err = c.copyEntry(filepath.Join(name, entry.Name()), info)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// copySymlink keeps an absolute symlink within the tree pointing into the copy, as in a forked VM.
func (c treeCopy) copySymlink(dst, src string) error {
	target, err := os.Readlink(src)
	if err != nil {
		return err
	}
	if rest, ok := strings.CutPrefix(target, c.src+string(filepath.Separator)); ok {
		target = filepath.Join(c.dst, rest)
	}
	return os.Symlink(target, dst)
}

func copyFile(dst, src string) error {
	file, err := os.Open(src)
	if err != nil {
		return err
	}
	defer file.Close()
	return WriteFile(dst, os.O_EXCL, file)
}

// WriteFile opens or creates name with the extra flag, and copies src into it.
func WriteFile(name string, flag int, src io.Reader) error {
	// A child forked meanwhile would hold the file open, and running it would fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|syscall.O_NONBLOCK|flag, 0o666)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, src)
	return errors.Join(err, file.Close())
}

// RemoveTree is os.RemoveAll that also removes directories made read-only.
func RemoveTree(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			os.Chmod(name, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}

// CreateRootDir creates a private temporary directory for machines. Its path is
// absolute and has no symlinks, so paths below it equal what pwd prints.
func CreateRootDir(prefix string) (string, error) {
	parent, err := filepath.Abs(os.TempDir())
	if err == nil {
		parent, err = filepath.EvalSymlinks(parent)
	}
	if err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, prefix)
}
