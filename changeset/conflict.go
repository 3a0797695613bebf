package changeset

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"runtime"
	"strconv"
	"strings"

	"github.com/rfb/rfb/internal/filetree"
)

// ErrConflict means that [Changes.ApplyTo] would overwrite or delete a local edit.
var ErrConflict = errors.New("local files differ from the baseline")

// A ConflictError matches [ErrConflict], and names every conflicting file.
type ConflictError struct{ Paths []string }

func (e *ConflictError) Error() string {
	quoted := make([]string, len(e.Paths))
	for i, name := range e.Paths {
		quoted[i] = strconv.Quote(name)
	}
	return fmt.Sprintf("%v: %s", ErrConflict, strings.Join(quoted, ", "))
}

func (e *ConflictError) Unwrap() error { return ErrConflict }

// A step is an edit that the local tree does not have yet.
type step struct {
	*edit
	existing    fs.FileInfo // what it replaces, or nil
	existingDir string      // the nearest ancestor that is a directory already
}

// A planner compares a local tree with the baseline. It follows no symlink.
type planner struct {
	root       *os.Root
	remoteDirs map[string]bool
	edits      map[string]*edit
	deleted    map[string]string      // the deleted paths, by their lower case
	infos      map[string]fs.FileInfo // nil if nothing is there, or an ancestor is no directory
}

// planSteps returns the edits that root lacks, or a *ConflictError.
func planSteps(root *os.Root, edits []*edit, remoteDirs map[string]bool) (steps []step, err error) {
	p := &planner{root, remoteDirs, map[string]*edit{}, map[string]string{}, map[string]fs.FileInfo{}}
	for _, e := range edits {
		p.edits[e.path] = e
		if e.getKind() == Deleted {
			p.deleted[strings.ToLower(e.path)] = e.path
		}
	}
	var conflicts []string
	for _, e := range edits {
		switch s, err := p.planStep(e); {
		case err == ErrConflict:
			conflicts = append(conflicts, e.path)
		case err != nil:
			return nil, err
		case s != nil:
			steps = append(steps, *s)
		}
	}
	if len(conflicts) > 0 {
		return nil, &ConflictError{conflicts}
	}
	return steps, nil
}

func isDir(info fs.FileInfo) bool { return info != nil && info.IsDir() }

func (p *planner) getInfo(name string) (info fs.FileInfo, err error) {
	if info, isCached := p.infos[name]; isCached {
		return info, nil
	}
	if name != "." {
		if parent, err := p.getInfo(path.Dir(name)); !isDir(parent) {
			return nil, err
		}
	}
	if info, err = p.root.Lstat(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	p.infos[name] = info
	return info, nil
}

// planStep returns nil if e is applied already.
func (p *planner) planStep(e *edit) (*step, error) {
	existing, err := p.getInfo(e.path)
	if err != nil {
		return nil, err
	}
	s := &step{edit: e, existing: existing, existingDir: path.Dir(e.path)}
	for ; !isDir(p.infos[s.existingDir]); s.existingDir = path.Dir(s.existingDir) {
		if p.infos[s.existingDir] != nil && p.edits[s.existingDir] == nil { // a local file or symlink is in the way
			return nil, ErrConflict
		}
	}
	if e.getKind() == Added && p.isDeletedInOtherCase(e.path, existing) {
		s.existing = nil
		return s, nil
	}
	var current fileState
	switch {
	case existing == nil:
	case existing.IsDir() && e.getKind() == Added:
		return s, checkDirContents(p.root, e.path, func(name string) bool { return p.edits[name] != nil })
	case existing.IsDir() && p.remoteDirs[e.path]:
	case convertMode(existing.Mode()) == modeAbsent:
		return nil, ErrConflict
	default:
		if current, err = readLocalFile(p.root, e.path, io.Discard); err != nil {
			return nil, err
		}
	}
	switch {
	case matchesLocalState(current, e.new.fileState):
		return nil, nil
	case matchesLocalState(current, e.old.fileState):
		return s, nil
	}
	return nil, ErrConflict
}

// isDeletedInOtherCase detects a rename from "a" to "A" on a file system that ignores case.
func (p *planner) isDeletedInOtherCase(name string, existing fs.FileInfo) bool {
	other, isDeleted := p.deleted[strings.ToLower(name)]
	if !isDeleted || existing == nil {
		return false
	}
	info, _ := p.getInfo(other)
	return info != nil && os.SameFile(info, existing)
}

// checkDirContents returns ErrConflict if dir, which a file replaces, contains any but
// deleted files. An ignored file would be lost too.
func checkDirContents(root *os.Root, dir string, isDeleted func(name string) bool) error {
	return fs.WalkDir(filetree.RootFS{Root: root}, dir, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !isDeleted(name) {
			return ErrConflict
		}
		return err
	})
}

func matchesLocalState(local, expected fileState) bool {
	if runtime.GOOS == "windows" && local.Mode.isFile() && expected.Mode.isFile() { // it has no executable bit
		local.Mode = expected.Mode
	}
	return local == expected
}
