package conformance

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rfb/rfb"
)

// createLocalTree creates files from their contents. "-> x" is a symlink, and a trailing slash a directory.
func createLocalTree(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		parent, _ := filepath.Split(name)
		requireNoError(t, os.MkdirAll(filepath.Join(dir, parent), 0o755))
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			requireNoError(t, os.Symlink(target, filepath.Join(dir, name)))
		} else if name != parent {
			requireNoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
		}
	}
	return dir
}

// describeLocalTree maps each name to its content and, with metadata, its mode and time.
func describeLocalTree(t *testing.T, dir string, metadata bool) map[string]string {
	tree := map[string]string{}
	requireNoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		name := must(filepath.Rel(dir, path))(t)
		switch {
		case err != nil || name == ".":
			return err
		case info.Mode().Type() == fs.ModeSymlink:
			tree[name] = "-> " + must(os.Readlink(path))(t)
			return nil
		case info.Mode().IsRegular():
			tree[name] = string(must(os.ReadFile(path))(t))
		}
		if metadata {
			tree[name] += fmt.Sprint(" ", info.Mode(), " ", info.ModTime().Unix())
		}
		return nil
	}))
	return tree
}

func listSkippedPaths(result *rfb.TransferResult) (paths []string) {
	for _, skipped := range result.Skipped {
		paths = append(paths, skipped.Path)
	}
	return paths
}

// makeRemovable lets the test's cleanup remove read-only directories as an ordinary user.
func makeRemovable(t *testing.T, dirs ...string) {
	t.Cleanup(func() {
		for _, dir := range dirs {
			os.Chmod(dir, 0o755)
		}
	})
}

var _ = registerBehaviors([]behavior{
	{"directory transfers keep modes, times, names and symlinks", []string{"utilities"}, func(t *testing.T, s *testSandbox) {
		src := createLocalTree(t, map[string]string{
			"key": "secret", "run.sh": "#!/bin/sh", "empty/": "", "readonly/file": "r", "link": "-> readonly/file", "large": strings.Repeat("0123456789", 30_000),
			"caf\xe9/caf\xe9": "latin-1", `a\b`: "backslash", " -x\n'$(y)' ": "", strings.Repeat("n", 255): "long",
		})
		for name, mode := range map[string]fs.FileMode{"key": 0o600, "run.sh": 0o755, "readonly/file": 0o444, "readonly": 0o555, "empty": 0o700, ".": 0o750} {
			requireNoError(t, os.Chmod(filepath.Join(src, name), mode))
			requireNoError(t, os.Chtimes(filepath.Join(src, name), time.Time{}, time.Unix(1_500_000_000, 0)))
		}
		dst := filepath.Join(t.TempDir(), "new", "copy")
		makeRemovable(t, src+"/readonly", dst+"/readonly")
		expected := &rfb.TransferResult{FileCount: 8, ByteCount: 300_036}
		for range 2 {
			var progress [2]int64
			opts := &rfb.DirOptions{OnProgress: func(done, total int64) { progress = [2]int64{done, total} }}
			assertEqual(t, "upload", must(s.UploadDir(t.Context(), src, s.joinPath("tree"), opts))(t), expected)
			assertEqual(t, "upload progress", progress, [2]int64{expected.ByteCount, expected.ByteCount})
			progress = [2]int64{}
			assertEqual(t, "download", must(s.DownloadDir(t.Context(), s.joinPath("tree"), dst, opts))(t), expected)
			assertEqual(t, "download progress", progress, [2]int64{expected.ByteCount, expected.ByteCount})
			assertEqual(t, "tree", describeLocalTree(t, dst, true), describeLocalTree(t, src, true))
		}
		assertEqual(t, "mode of the tree", must(os.Stat(dst))(t).Mode().Perm(), 0o750)
	}},
	{"directory transfers copy plain files on any image", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		files := map[string]string{"a": "1", "sub/b": "2"}
		must(s.UploadDir(t.Context(), createLocalTree(t, files), s.joinPath("tree"), nil))(t)
		dst := createLocalTree(t, map[string]string{"a": "old", "sub/kept": "3"})
		must(s.DownloadDir(t.Context(), s.joinPath("tree"), dst, nil))(t)
		files["sub/kept"] = "3"
		assertEqual(t, "tree", describeLocalTree(t, dst, false), files)
	}},
	{"directory transfers skip and name special files", []string{"utilities"}, func(t *testing.T, s *testSandbox) {
		src := createLocalTree(t, map[string]string{"a": "1", "venv/python": "-> /usr/bin/python3", "venv/up": "-> ../..", "venv/back": "-> ../a"})
		requireNoError(t, syscall.Mkfifo(filepath.Join(src, "pipe"), 0o600))
		assertEqual(t, "skipped by upload", listSkippedPaths(must(s.UploadDir(t.Context(), src, s.joinPath("tree"), nil))(t)), []string{"pipe"})
		assertEqual(t, "mkfifo", s.runScript(t, "mkfifo tree/fifo && test -L tree/venv/python").ExitCode, 0)
		dst := t.TempDir()
		assertEqual(t, "skipped by download", listSkippedPaths(must(s.DownloadDir(t.Context(), s.joinPath("tree"), dst, nil))(t)), []string{"fifo", "venv/python", "venv/up"})
		assertEqual(t, "tree", describeLocalTree(t, dst, false), map[string]string{"a": "1", "venv/back": "-> ../a"})
	}},
	{"DownloadDir leaves git metadata alone unless asked", []string{"utilities"}, func(t *testing.T, s *testSandbox) {
		remote := map[string]string{".git/HEAD": "old", ".git/hooks/pre-commit": "hook", "sub/.GIT/config": "c", "module/.git": "gitdir: x", "a": "new"}
		must(s.UploadDir(t.Context(), createLocalTree(t, remote), s.joinPath("tree"), nil))(t)
		dst := createLocalTree(t, map[string]string{".git/HEAD": "newer", "a": "old"})
		assertEqual(t, "skipped", listSkippedPaths(must(s.DownloadDir(t.Context(), s.joinPath("tree"), dst, nil))(t)), []string{".git", "module/.git", "sub/.GIT"})
		assertEqual(t, "tree", describeLocalTree(t, dst, false), map[string]string{".git/HEAD": "newer", "a": "new"})
		must(s.DownloadDir(t.Context(), s.joinPath("tree"), dst, &rfb.DirOptions{DownloadGitDir: true}))(t)
		assertEqual(t, "tree with DownloadGitDir", describeLocalTree(t, dst, false), remote)
	}},
	{"directory transfers apply Exclude and GitIgnore", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		src := createLocalTree(t, map[string]string{
			".gitignore": "\uFEFF*.log\r\nbuild/\r\n", "a.log": "", "build/x": "", "sub/.gitignore": "!keep.log", "sub/keep.log": "", "sub/b.log": "", "sub/cache/x": "", "main": "",
		})
		opts, expected := &rfb.DirOptions{Exclude: []string{"cache"}, GitIgnore: true}, []string{".gitignore", "main", "sub/.gitignore", "sub/keep.log"}
		for name, options := range map[string][2]*rfb.DirOptions{"upload": {opts, nil}, "download": {nil, opts}} {
			dst := t.TempDir()
			must(s.UploadDir(t.Context(), src, s.joinPath(name), options[0]))(t)
			must(s.DownloadDir(t.Context(), s.joinPath(name), dst, options[1]))(t)
			assertEqual(t, name, slices.Sorted(maps.Keys(describeLocalTree(t, dst, false))), expected)
		}
	}},
	{"a failed DownloadDir replaces nothing", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		must(s.UploadDir(t.Context(), createLocalTree(t, map[string]string{"a": "new", "m/x": "new", "z": "new"}), s.joinPath("tree"), nil))(t)
		outside := t.TempDir()
		for _, conflict := range []string{"file", "-> " + outside} {
			local := map[string]string{"a": "old", "m": conflict}
			dst := createLocalTree(t, local)
			requireErrorAs[*rfb.ValidationError](t, getError(s.DownloadDir(t.Context(), s.joinPath("tree"), dst, nil)))
			assertEqual(t, "tree", describeLocalTree(t, dst, false), local)
		}
		dst := createLocalTree(t, map[string]string{"a": "old"})
		ctx, cancel := context.WithCancel(t.Context())
		assertErrorIs(t, getError(s.DownloadDir(ctx, s.joinPath("tree"), dst, &rfb.DirOptions{OnProgress: func(_, _ int64) { cancel() }})), context.Canceled)
		assertEqual(t, "tree after cancellation", describeLocalTree(t, dst, false), map[string]string{"a": "old"})
		assertErrorIs(t, getError(s.DownloadDir(t.Context(), s.joinPath("missing"), outside+"/new", nil)), fs.ErrNotExist)
		assertEqual(t, "entries outside", len(must(os.ReadDir(outside))(t)), 0)
	}},
	{"DownloadFile never widens a mode", []string{"utilities"}, func(t *testing.T, s *testSandbox) {
		s.runScript(t, "echo key >key; chmod 600 key; echo run >run; chmod 755 run")
		dst := createLocalTree(t, map[string]string{"replaced": "old"})
		for local, remote := range map[string]string{"new/run": "run", "new/key": "key", "replaced": "key"} {
			requireNoError(t, s.DownloadFile(t.Context(), s.joinPath(remote), filepath.Join(dst, local), nil))
			assertEqual(t, local, must(os.Stat(filepath.Join(dst, local)))(t).Mode(), must(s.Stat(t.Context(), s.joinPath(remote)))(t).Mode())
		}
		assertErrorIs(t, s.DownloadFile(t.Context(), s.dir, filepath.Join(dst, "replaced"), nil), rfb.ErrIsDir)
		assertEqual(t, "tree", describeLocalTree(t, dst, false), map[string]string{"new/run": "run\n", "new/key": "key\n", "replaced": "key\n"})
	}},
	{"SearchFiles uses Go syntax and returns readable paths", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		must(s.UploadDir(t.Context(), createLocalTree(t, map[string]string{
			"a.go": "\uFEFFid 12\r\nnone\r\n  ID 3", "sub/b.txt": "id 4\n", "binary": "id 5\n\x00", "node_modules/m.go": "id 6", "sub/.git/x": "id 7",
		}), s.dir, nil))(t)
		search := func(pattern string, opts *rfb.SearchOptions) (found []string) {
			for _, match := range must(s.SearchFiles(t.Context(), s.dir, pattern, opts))(t) {
				must(s.ReadFile(t.Context(), match.Path))(t)
				found = append(found, fmt.Sprintf("%s:%d:%d:%s", strings.TrimPrefix(match.Path, s.dir+"/"), match.Line, match.Column, match.Text))
			}
			return found
		}
		assertEqual(t, "default", search(`^id \d+?$`, nil), []string{"a.go:1:1:id 12", "sub/b.txt:1:1:id 4"})
		assertEqual(t, "IgnoreCase", search(`id \d`, &rfb.SearchOptions{IgnoreCase: true, Include: []string{"*.go"}, MaxMatches: 2}), []string{"a.go:1:1:id 12", "a.go:3:3:  ID 3"})
		assertEqual(t, "Include", search(`\d`, &rfb.SearchOptions{Include: []string{"node_modules", "sub"}, Exclude: []string{"*.txt"}}), []string{"node_modules/m.go:1:4:id 6"})
		assertEqual(t, "one file", must(s.SearchFiles(t.Context(), s.joinPath("sub/b.txt"), "4", nil))(t), []rfb.GrepMatch{{Path: s.joinPath("sub/b.txt"), Line: 1, Column: 4, Text: "id 4"}})
		matches, err := s.SearchFiles(t.Context(), s.dir, "id", &rfb.SearchOptions{MaxMatches: 1})
		assertErrorIs(t, err, rfb.ErrTruncated)
		assertEqual(t, "match count", len(matches), 1)
		assertErrorIs(t, getError(s.SearchFiles(t.Context(), s.joinPath("missing"), "id", nil)), fs.ErrNotExist)
		requireErrorAs[*rfb.ValidationError](t, getError(s.SearchFiles(t.Context(), s.dir, "(", nil)))
	}},
}...)
