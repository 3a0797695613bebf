// Package changeset returns a sandbox's edits to the host, as a patch or applied to a directory.
//
// Call [RecordBaseline] and [rfb.Sandbox.UploadDir] with the same directory and options.
// [Baseline.GetChanges] then works on that sandbox and on any fork of it.
//
// As in git, a change is to a file's contents, its executable bit or a symlink's
// target. Empty directories, other permission bits, times and .git are no part of one.
package changeset

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/filetree"
)

// A ChangeKind says what happened to a path.
type ChangeKind string

// The kinds of change. A rename is a deletion and an addition.
const (
	Added    ChangeKind = "added"
	Modified ChangeKind = "modified"
	Deleted  ChangeKind = "deleted"
)

// A Change is a file or symlink that differs from the baseline.
type Change struct {
	Path string // relative to the tree, with '/' separators
	Kind ChangeKind
}

// Changes contains a sandbox's edits in temporary files, so it outlives the sandbox.
type Changes struct {
	// Files is sorted by Path. Remove elements to write or apply only the others.
	Files []Change
	// Skipped names what is unsafe or impossible to create on this machine, such as a
	// socket or a symlink that leaves the tree. Nothing at or below it is a change.
	Skipped []rfb.SkippedPath
	// PatchPrefix is a directory that WritePatch puts before each path. If the recorded
	// directory is below a repository's top level, "git apply" needs its path from there.
	PatchPrefix string

	baseline   *Baseline
	edits      map[string]*edit
	remoteDirs map[string]bool
	tempDir    string
	isClosed   bool
}

// An edit contains both versions of a path.
type edit struct {
	path     string
	old, new version
	perm     fs.FileMode // of the new version, in the sandbox
}

// A version is a file's state and, if they are available, its contents.
type version struct {
	fileState
	tempPath string
}

func (e *edit) getKind() ChangeKind {
	switch {
	case e.old.Mode == modeAbsent:
		return Added
	case e.new.Mode == modeAbsent:
		return Deleted
	}
	return Modified
}

// selectEdits returns the edits that Files names, sorted by path.
func (c *Changes) selectEdits() ([]*edit, error) {
	if c.isClosed {
		return nil, fs.ErrClosed
	}
	edits := make([]*edit, len(c.Files))
	for i, change := range c.Files {
		if edits[i] = c.edits[change.Path]; edits[i] == nil {
			return nil, fmt.Errorf("the path of Files[%d] is %q, which GetChanges did not return", i, change.Path)
		}
	}
	slices.SortFunc(edits, func(a, b *edit) int { return strings.Compare(a.path, b.path) })
	return slices.Compact(edits), nil
}

// GetUpdatedBaseline returns the baseline with Files applied. After [Changes.ApplyTo],
// use it to get the same sandbox's later edits. A new [RecordBaseline] would include
// the local edits since the upload, and the next changes would revert them.
func (c *Changes) GetUpdatedBaseline() (*Baseline, error) {
	edits, err := c.selectEdits()
	if err == nil && c.baseline == nil {
		err = errors.New("the Changes are not from GetChanges")
	}
	if err != nil {
		return nil, wrapError("update baseline", err)
	}
	updated := c.baseline.stored
	updated.Files, updated.GitIgnoreFiles = maps.Clone(updated.Files), maps.Clone(updated.GitIgnoreFiles)
	for _, e := range edits {
		updated.Files[byteString(e.path)] = e.new.fileState
		if e.new.Mode == modeAbsent {
			delete(updated.Files, byteString(e.path))
		}
		if path.Base(e.path) == filetree.GitIgnoreName {
			delete(updated.GitIgnoreFiles, byteString(path.Dir(e.path))) // GetChanges will read the sandbox's
		}
	}
	return &Baseline{updated}, nil
}

// Close removes the temporary files. Files and Skipped stay valid.
func (c *Changes) Close() error {
	c.isClosed = true
	return wrapError("close", os.RemoveAll(c.tempDir))
}

// wrapError returns nil for nil.
func wrapError(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("changeset: %s: %w", op, err)
}
