//go:build linux

package changeset

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
)

var beforeEdits = tree{"modified": "old\n", "deleted/file": "old\n", "mode": "old\n", "dir/sub/file": "old\n", "file": "old\n", "link": symlinkPrefix + "mode", "other": ""}

const editScript = "echo new >modified; rm -r deleted dir file link; chmod +x mode; echo new >dir; mkdir -p file new/sub; echo new >file/x; ln -s other link; echo new >new/sub/added"

var afterEdits = tree{"modified": "new\n", "mode": executablePrefix + "old\n", "dir": "new\n", "file/x": "new\n", "link": symlinkPrefix + "other", "new/sub/added": "new\n", "other": ""}

func TestApplyToNamesAllConflictsAndChangesNothing(t *testing.T) {
	t.Parallel()
	changes := newProject(t, beforeEdits, nil, "").runScript(editScript).getChanges()
	for name, test := range map[string]struct {
		localEdits tree
		expected   []string
	}{
		"contents":           {tree{"modified": "our\n", "deleted/file": "", "mode": "our\n", "new/sub/added": "", "other": "x"}, []string{"deleted/file", "mode", "modified", "new/sub/added"}},
		"mode and target":    {tree{"modified": executablePrefix + "old\n", "link": symlinkPrefix + "x"}, []string{"link", "modified"}},
		"locally deleted":    {tree{"modified/x": ""}, []string{"modified"}},
		"file in directory":  {tree{"dir/sub/ours": ""}, []string{"dir"}},
		"file as parent":     {tree{"new": ""}, []string{"new/sub/added"}},
		"symlink as parent":  {tree{"new": symlinkPrefix + ".git", ".git/config": ""}, []string{"new/sub/added"}},
		"moved with symlink": {tree{"deleted": symlinkPrefix + "moved", "moved/file": "old\n"}, []string{"deleted/file"}},
	} {
		files := maps.Clone(beforeEdits)
		for name, contents := range test.localEdits {
			files.setFile(name, contents)
		}
		dir := writeTree(t, t.TempDir(), files)
		err := changes.ApplyTo(dir)
		if conflict, _ := errors.AsType[*ConflictError](err); !errors.Is(err, ErrConflict) || !slices.Equal(conflict.Paths, test.expected) {
			t.Errorf("%s: got %v, expected a conflict in %q", name, err, test.expected)
		}
		assertTree(t, dir, files)
	}
}

func TestApplyToRestoresTheTreeAfterAFailureAtAnyRename(t *testing.T) {
	t.Parallel()
	p := newProject(t, beforeEdits, nil, "").runScript(editScript)
	changes := p.getChanges()
	for failingIndex := 1; ; failingIndex++ {
		renameCount := 0
		err := changes.applyTo(p.dir, func(root *os.Root, oldName, newName string) error {
			if renameCount++; renameCount == failingIndex {
				return syscall.ENOSPC
			}
			return root.Rename(oldName, newName)
		})
		if renameCount < failingIndex && renameCount >= len(changes.Files) {
			requireNoError(t, err)
			break
		}
		if !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("rename %d: got %v, expected ENOSPC", failingIndex, err)
		}
		assertTree(t, p.dir, beforeEdits)
	}
	assertTree(t, p.dir, afterEdits)
}

func TestApplyToPreservesAConcurrentLocalEdit(t *testing.T) {
	t.Parallel()
	changes := newProject(t, beforeEdits, nil, "").runScript(editScript).getChanges()
	for _, name := range []string{"modified", "dir/ours", "new/sub/added"} {
		dir, expected, isEdited := writeTree(t, t.TempDir(), beforeEdits), maps.Clone(beforeEdits), false
		expected[name] = "edited meanwhile\n"
		assertErrorIs(t, changes.applyTo(dir, func(root *os.Root, oldName, newName string) error {
			if !isEdited {
				writeTree(t, dir, tree{name: expected[name]})
				isEdited = true
			}
			return root.Rename(oldName, newName)
		}), ErrConflict)
		assertTree(t, dir, expected)
	}
}

func TestApplyToKeepsPermissionsAndTheSandboxDirectories(t *testing.T) {
	t.Parallel()
	p := newProject(t, tree{"private": "old", "shared": "old", "logs/old": ""}, nil, "")
	requireNoError(t, errors.Join(os.Chmod(p.dir+"/private", 0o600), os.Chmod(p.dir+"/shared", 0o666)))
	p.runScript("echo >private; echo >shared; chmod 4755 private; touch key setuid; chmod 600 key; chmod 4700 setuid; rm logs/old")
	requireNoError(t, p.getChanges().ApplyTo(p.dir))
	for name, expected := range map[string]fs.FileMode{"private": 0o700, "shared": 0o666, "key": 0o600, "setuid": 0o700, "logs": must(os.Stat(p.guestDir + "/logs"))(t).Mode()} {
		if got := must(os.Stat(filepath.Join(p.dir, name)))(t).Mode(); got != expected {
			t.Errorf("%s: got %v, expected %v", name, got, expected)
		}
	}
}

func TestApplyToASubsetAndThenLaterEdits(t *testing.T) {
	t.Parallel()
	p := newProject(t, tree{"a": "0\n", "b": "0\n", "ours": "0\n"}, nil, "").runScript("echo 1 >a; echo 1 >b")
	writeTree(t, p.dir, tree{"ours": "local\n"})
	changes := p.getChanges()
	changes.Files = changes.Files[:1]
	requireNoError(t, changes.ApplyTo(p.dir))
	assertTree(t, p.dir, tree{"a": "1\n", "b": "0\n", "ours": "local\n"})

	p.baseline = must(changes.GetUpdatedBaseline())(t)
	changes = p.runScript("echo 2 >a").getChanges()
	requireNoError(t, changes.ApplyTo(p.dir))
	assertTree(t, p.dir, tree{"a": "2\n", "b": "1\n", "ours": "local\n"})

	changes.Files = []Change{{"ours", Deleted}}
	if err := changes.ApplyTo(p.dir); err == nil {
		t.Error("got no error for a path that is no change")
	}
}
