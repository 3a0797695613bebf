package changeset

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/rfb/rfb/internal/filetree"
)

// ApplyTo applies Files to localDir, which may be any copy of the recorded directory.
// If a file that it would change differs from the baseline, it returns a [*ConflictError]
// before any write. A file that already has the change is no conflict.
//
// After any other failure it restores the previous files. It never writes to .git,
// outside localDir or through a symlink. A modified file keeps its local permission
// bits, other than a changed executable bit; a new one gets the sandbox's, less the umask.
func (c *Changes) ApplyTo(localDir string) error {
	return wrapError("apply", c.applyTo(localDir, (*os.Root).Rename))
}

// applyTo takes rename so that tests can make it fail.
func (c *Changes) applyTo(localDir string, rename func(root *os.Root, oldName, newName string) error) error {
	edits, err := c.selectEdits()
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(localDir)
	if err != nil {
		return err
	}
	defer root.Close()
	steps, err := planSteps(root, edits, c.remoteDirs)
	if err != nil {
		return err
	}
	t := &transaction{root: root, rename: rename, tempPrefix: filetree.ApplyTempPrefix + rand.Text()[:8] + "-", checkedDirs: map[string]bool{".": true}}
	if err := t.runSteps(steps); err != nil {
		return errors.Join(err, t.rollBack())
	}
	return t.cleanUp(steps, c.remoteDirs)
}

// A transaction writes each new file under a temporary name, and keeps each old one
// under another until the end. Both are near the file, on its own file system.
type transaction struct {
	root        *os.Root
	rename      func(root *os.Root, oldName, newName string) error
	tempPrefix  string
	tempCount   int
	checkedDirs map[string]bool
	backups     []string
	undoLog     []func() error
}

func (t *transaction) newTempName(dir string) string {
	t.tempCount++
	return path.Join(dir, t.tempPrefix+strconv.Itoa(t.tempCount))
}

func (t *transaction) runSteps(steps []step) error {
	stagedPaths := make([]string, len(steps))
	for i, s := range steps {
		if s.getKind() != Deleted {
			stagedPaths[i] = t.newTempName(s.existingDir)
			if err := t.stageFile(s, stagedPaths[i]); err != nil {
				return fmt.Errorf("writing %q: %w", s.path, err)
			}
		}
	}
	for _, s := range steps { // first, since a new file may need the name
		if s.getKind() == Deleted {
			if err := t.backUp(s, false); err != nil {
				return err
			}
		}
	}
	for i, s := range steps {
		if s.getKind() != Deleted {
			if err := t.installFile(s, stagedPaths[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *transaction) stageFile(s step, staged string) error {
	t.undoLog = append(t.undoLog, func() error { return t.removeIfPresent(staged) })
	if s.new.Mode == modeSymlink {
		return t.root.Symlink(filepath.FromSlash(string(s.new.Link)), staged)
	}
	perm, keepsPerm := s.perm|0o400, s.existing != nil && s.existing.Mode().IsRegular()
	if keepsPerm {
		perm = updateExecutableBits(s.existing.Mode().Perm(), s.old.Mode, s.new.Mode)
	}
	file, err := t.root.OpenFile(staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return err
	}
	if keepsPerm {
		file.Chmod(perm) // undoes the umask; some file systems have no modes
	}
	return cmp.Or(t.copyNewContents(file, s), file.Close())
}

func (t *transaction) copyNewContents(dst io.Writer, s step) error {
	if s.new.hasContents() {
		return s.new.copyContents(dst)
	}
	_, err := readLocalFile(t.root, s.path, dst) // only the mode has changed
	return err
}

func updateExecutableBits(perm fs.FileMode, old, new gitMode) fs.FileMode {
	switch new {
	case old:
		return perm
	case modeExecutable:
		return perm | 0o100 | perm&0o044>>2 // for whoever can read it
	}
	return perm &^ 0o111
}

// backUp gives what s replaces a temporary name, unless it has changed since the plan.
// With keepName it keeps its own name too, so that its replacement is atomic.
func (t *transaction) backUp(s step, keepName bool) error {
	switch current, err := t.root.Lstat(s.path); {
	case errors.Is(err, fs.ErrNotExist) && s.existing == nil:
		return nil
	case err != nil:
		return err
	case s.existing == nil || !t.isUnchanged(s, current):
		return &ConflictError{[]string{s.path}}
	}
	backup := t.newTempName(path.Dir(s.path))
	if !keepName || !s.existing.Mode().IsRegular() || t.root.Link(s.path, backup) != nil {
		if err := t.rename(t.root, s.path, backup); err != nil {
			return err
		}
	}
	t.backups = append(t.backups, backup)
	t.undoLog = append(t.undoLog, func() error {
		if current, err := t.root.Lstat(s.path); err == nil && os.SameFile(current, s.existing) {
			return t.root.Remove(backup)
		}
		return t.rename(t.root, backup, s.path)
	})
	return nil
}

func (t *transaction) isUnchanged(s step, current fs.FileInfo) bool {
	switch {
	case !os.SameFile(current, s.existing):
		return false
	case current.IsDir():
		return checkDirContents(t.root, s.path, func(name string) bool { return strings.HasPrefix(path.Base(name), t.tempPrefix) }) == nil
	}
	return current.Size() == s.existing.Size() && current.ModTime().Equal(s.existing.ModTime())
}

func (t *transaction) installFile(s step, staged string) error {
	if err := t.createDir(path.Dir(s.path)); err != nil {
		return err
	}
	if err := t.backUp(s, true); err != nil {
		return err
	}
	if err := t.rename(t.root, staged, s.path); err != nil {
		return err
	}
	if s.existing == nil || s.existing.IsDir() { // otherwise the backup replaces it
		t.undoLog = append(t.undoLog, func() error { return t.root.Remove(s.path) })
	}
	return nil
}

// createDir rejects a symlink, which a new one could be on a file system that ignores case.
func (t *transaction) createDir(dir string) error {
	if t.checkedDirs[dir] {
		return nil
	}
	if err := t.createDir(path.Dir(dir)); err != nil {
		return err
	}
	if info, err := t.root.Lstat(dir); err != nil || !info.IsDir() {
		if err := t.root.Mkdir(dir, 0o777); err != nil {
			return err
		}
		t.undoLog = append(t.undoLog, func() error { return t.root.Remove(dir) })
	}
	t.checkedDirs[dir] = true
	return nil
}

func (t *transaction) removeIfPresent(name string) error {
	if _, err := t.root.Lstat(name); err != nil {
		return nil
	}
	return t.root.Remove(name)
}

// rollBack keeps a backup that it cannot restore, and its error names that file.
func (t *transaction) rollBack() error {
	var failures []error
	for _, undo := range slices.Backward(t.undoLog) {
		if err := undo(); err != nil {
			failures = append(failures, fmt.Errorf("rolling back: %w", err))
		}
	}
	return errors.Join(failures...)
}

// cleanUp removes the backups, and the emptied directories that the sandbox no longer has.
func (t *transaction) cleanUp(steps []step, remoteDirs map[string]bool) error {
	var failures []error
	for _, backup := range t.backups {
		if _, err := t.root.Lstat(backup); err == nil { // otherwise it is inside a later backup
			failures = append(failures, t.root.RemoveAll(backup))
		}
	}
	for _, s := range steps {
		for dir := path.Dir(s.path); dir != "." && !remoteDirs[dir]; dir = path.Dir(dir) {
			if !t.removeEmptyDir(dir) {
				break
			}
		}
	}
	if err := errors.Join(failures...); err != nil {
		return fmt.Errorf("the changes are applied, but a temporary file remains: %w", err)
	}
	return nil
}

func (t *transaction) removeEmptyDir(dir string) (isRemoved bool) {
	info, err := t.root.Lstat(dir)
	return err == nil && info.IsDir() && t.root.Remove(dir) == nil
}
