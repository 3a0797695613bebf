package rfb

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/filetree"
)

// A destination is the local directory of a download. Each new file or subtree
// is written beside its final path, under a temporary name. So commit needs only
// renames within one directory, whichever file systems are mounted in the tree.
type destination struct {
	root        *os.Root
	createdDirs []string // the destination and its parents that did not exist, innermost first
	tempPrefix  string
	buffer      []byte

	stagedPaths   map[string]string      // by entry name: where it is written
	renames       []string               // names of the entries whose staged path has a temporary base name
	existingModes map[string]fs.FileMode // of the regular files to be replaced
	unlockedModes map[string]fs.FileMode // of existing directories that had to be made writable
	dirs          []driver.FileInfo      // parents first
	committed     bool
}

// writeDestination opens dir, lets stage fill it, and commits the result if that succeeds.
func writeDestination(dir string, stage func(*destination) error) error {
	d, err := openDestination(dir)
	if err != nil {
		return newLocalError(err)
	}
	defer d.close()
	if err := stage(d); err != nil {
		return driver.MarkNotRun(err)
	}
	return d.commit()
}

func openDestination(dir string) (*destination, error) {
	d := &destination{
		tempPrefix: fmt.Sprintf("%s%d-%s-", getHostTempPrefix(), os.Getpid(), rand.Text()[:8]), buffer: make([]byte, 256<<10),
		stagedPaths: map[string]string{".": "."}, existingModes: map[string]fs.FileMode{}, unlockedModes: map[string]fs.FileMode{},
	}
	for missing := filepath.Clean(dir); missing != filepath.Dir(missing); missing = filepath.Dir(missing) {
		if _, err := os.Lstat(missing); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		d.createdDirs = append(d.createdDirs, missing)
	}
	err := os.MkdirAll(dir, 0o777)
	if err == nil {
		d.root, err = os.OpenRoot(dir)
	}
	return d, err
}

func (d *destination) isNew() bool { return len(d.createdDirs) > 0 }

// setRootInfo gives a new destination the mode and time of the remote directory.
func (d *destination) setRootInfo(info driver.FileInfo) {
	d.root.Chmod(".", info.Mode.Perm()|0o700) // commit reports a failure
	info.Name = "."
	d.dirs = append(d.dirs, info)
}

// prepare checks entries for conflicts, and stages the directories and symlinks.
func (d *destination) prepare(entries []driver.FileInfo) error {
	hasContents := map[string]bool{}
	for _, info := range entries {
		hasContents[path.Dir(info.Name)] = true
	}
	if err := d.enterExistingDir("."); err != nil {
		return err
	}
	for _, info := range entries {
		if err := d.prepareEntry(info, hasContents[info.Name]); err != nil {
			return err
		}
	}
	return nil
}

func (d *destination) prepareEntry(info driver.FileInfo, hasContents bool) error {
	name, parent, isDir := info.Name, path.Dir(info.Name), info.Mode.IsDir()
	staged := path.Join(d.stagedPaths[parent], path.Base(name))
	if staged == name { // its directory exists, so the name may too
		switch existing, err := d.root.Lstat(name); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		case isDir && existing.IsDir():
			d.stagedPaths[name] = name
			if !info.ModTime.IsZero() { // otherwise the guest reports no mode either
				d.dirs = append(d.dirs, info)
			}
			return d.enterExistingDir(name)
		case isDir && !hasContents && existing.Mode().Type() == fs.ModeSymlink:
			return nil
		case isDir != existing.IsDir():
			return fmt.Errorf("cannot replace %q: only one of source and destination is a directory; nothing was replaced", name)
		case existing.Mode().IsRegular():
			d.existingModes[name] = existing.Mode().Perm()
		}
		staged = path.Join(parent, d.tempPrefix+strconv.Itoa(len(d.renames)))
		d.renames = append(d.renames, name)
	}
	d.stagedPaths[name] = staged
	switch info.Mode.Type() {
	case fs.ModeDir:
		d.dirs = append(d.dirs, info)
		return d.root.Mkdir(staged, 0o700)
	case fs.ModeSymlink:
		return d.root.Symlink(filepath.FromSlash(info.Link), staged)
	}
	return nil
}

// enterExistingDir makes a directory writable, and removes what killed downloads left in it.
func (d *destination) enterExistingDir(name string) error {
	info, err := d.root.Stat(name)
	if err != nil {
		return err
	}
	if info.Mode()&0o700 != 0o700 && d.root.Chmod(name, info.Mode()|0o700) == nil {
		d.unlockedModes[name] = info.Mode()
	}
	d.removeAbandonedFiles(name)
	return nil
}

// removeAbandonedFiles ignores errors, because the download does not depend on it.
func (d *destination) removeAbandonedFiles(name string) {
	dir, err := d.root.Open(name)
	if err != nil {
		return
	}
	defer dir.Close()
	children, _ := dir.Readdirnames(0)
	for _, child := range children {
		if isAbandonedTempName(child) {
			d.root.RemoveAll(path.Join(name, child))
		}
	}
}

// saveFile stages the regular file that write produces.
func (d *destination) saveFile(info driver.FileInfo, write func(io.Writer) error) error {
	mode, staged := info.Mode.Perm(), d.stagedPaths[info.Name]
	if existing, isReplaced := d.existingModes[info.Name]; isReplaced && info.ModTime.IsZero() { // the guest reports no mode
		mode = existing
	}
	file, err := d.root.OpenFile(staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err == nil {
		file.Chmod(mode) // undoes the umask; some file systems have no modes
		err = cmp.Or(write(file), file.Close())
	}
	if err != nil {
		return fmt.Errorf("saving %q: %w", info.Name, err)
	}
	d.root.Chtimes(staged, time.Time{}, info.ModTime) // some file systems have no times
	return nil
}

// commit gives every staged entry its final name, and then applies the directories' modes and times.
func (d *destination) commit() error {
	for _, name := range d.renames {
		staged := d.stagedPaths[name]
		err := d.root.Rename(staged, name)
		if errors.Is(err, syscall.EBUSY) { // name is a bind-mounted file
			err = d.copyInPlace(staged, name)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // a file that vanished from the sandbox was not staged
			return err
		}
	}
	d.committed = true
	for _, info := range slices.Backward(d.dirs) {
		delete(d.unlockedModes, info.Name)
		// An existing directory may belong to another user, who alone can change these.
		d.root.Chtimes(info.Name, time.Time{}, info.ModTime)
		d.root.Chmod(info.Name, info.Mode.Perm())
	}
	return nil
}

func (d *destination) copyInPlace(staged, name string) error {
	src, err := d.root.Open(staged)
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := d.root.OpenFile(name, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(dst, src)
	return cmp.Or(err, dst.Close(), d.root.Remove(staged))
}

// close undoes what has not been committed.
func (d *destination) close() {
	if !d.committed {
		for _, name := range d.renames {
			d.root.RemoveAll(d.stagedPaths[name])
		}
	}
	for name, mode := range d.unlockedModes {
		d.root.Chmod(name, mode)
	}
	d.root.Close()
	if !d.committed {
		for _, dir := range d.createdDirs {
			os.Remove(dir)
		}
	}
}

// A temporary name is ".rfb-download-HOST-PID-RANDOM-INDEX".
var getHostTempPrefix = sync.OnceValue(func() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%s%08x-", filetree.DownloadTempPrefix, crc32.ChecksumIEEE([]byte(host)))
})

// isAbandonedTempName reports whether name belongs to a process of this host that has exited.
func isAbandonedTempName(name string) bool {
	rest, isLocal := strings.CutPrefix(name, getHostTempPrefix())
	digits, _, _ := strings.Cut(rest, "-")
	pid, err := strconv.Atoi(digits)
	if !isLocal || err != nil || pid <= 0 {
		return false
	}
	process, err := os.FindProcess(pid)
	if err != nil {
		return true
	}
	defer process.Release()
	return errors.Is(process.Signal(syscall.Signal(0)), os.ErrProcessDone)
}
