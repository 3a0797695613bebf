package shell

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

var keepMetadata = driver.TreeOptions{KeepMetadata: true}

func uploadTree(t testing.TB, s *Shell, dir string, tree fstest.MapFS, opts driver.TreeOptions) error {
	var entries []driver.FileInfo
	requireNoError(t, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		info, err := entry.Info()
		link, _ := tree.ReadLink(name)
		entries = append(entries, driver.FileInfo{Name: name, Size: info.Size(), Mode: info.Mode(), ModTime: info.ModTime(), Link: link})
		return err
	}))
	return s.UploadTree(t.Context(), dir, tree, entries, opts)
}

func downloadTree(t testing.TB, s *Shell, dir string) (fstest.MapFS, error) {
	entries, err := s.ListDir(t.Context(), dir, driver.ListOptions{Recursive: true})
	if err != nil {
		return nil, err
	}
	tree := fstest.MapFS{}
	files := slices.DeleteFunc(entries, func(entry driver.FileInfo) bool {
		if !entry.Mode.IsRegular() {
			tree[entry.Name] = &fstest.MapFile{Mode: entry.Mode, Data: []byte(entry.Link)}
		}
		return !entry.Mode.IsRegular()
	})
	return tree, s.DownloadTree(t.Context(), dir, files, func(file driver.FileInfo, contents io.Reader) error {
		data, err := io.ReadAll(contents)
		tree[file.Name] = &fstest.MapFile{Mode: file.Mode, Data: data}
		return err
	})
}

// assertSameTree compares names, types, executable bits, contents and link targets.
func assertSameTree(t *testing.T, got, expected fs.FS) {
	t.Helper()
	summarizeTree := func(tree fs.FS) map[string]string {
		files := map[string]string{}
		requireNoError(t, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
			requireNoError(t, err)
			info, err := entry.Info()
			requireNoError(t, err)
			files[name] = "directory"
			if entry.Type() == fs.ModeSymlink {
				files[name], err = fs.ReadLink(tree, name)
			} else if !entry.IsDir() {
				var data []byte
				data, err = fs.ReadFile(tree, name)
				files[name] = (info.Mode() & 0o100).String() + string(data)
			}
			return err
		}))
		return files
	}
	gotFiles, expectedFiles := summarizeTree(got), summarizeTree(expected)
	for name := range expectedFiles {
		if gotFiles[name] != expectedFiles[name] {
			t.Fatalf("%q is %.50q, expected %.50q", name, gotFiles[name], expectedFiles[name])
		}
	}
	if len(gotFiles) != len(expectedFiles) {
		t.Fatalf("got %d files, expected %d", len(gotFiles), len(expectedFiles))
	}
}

func generateSmallFiles(count int) fstest.MapFS {
	tree := fstest.MapFS{}
	for i := range count {
		name := fmt.Sprintf("d%d/f%d", i%10, i)
		tree[name] = &fstest.MapFile{Data: []byte(name)}
	}
	return tree
}

func TestTreeRoundTripPreservesEntries(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		tree := fstest.MapFS{
			"run.sh":          {Data: []byte("#!/bin/sh"), Mode: 0o700},
			"a/empty":         {Mode: fs.ModeDir},
			"private/nothing": {},
			"big":             {Data: generateBytes(2200_000)},
			"link":            {Data: []byte("run.sh"), Mode: fs.ModeSymlink},
			"a/out":           {Data: []byte("/no/where"), Mode: fs.ModeSymlink},
		}
		tree[strings.Repeat("long/", 60)+"f"] = &fstest.MapFile{}
		for _, name := range specialNames {
			if fs.ValidPath(name) {
				tree["odd/"+name+"/"+name] = &fstest.MapFile{Data: []byte(name)}
			}
		}
		g.writeFile("-t/run.sh", "older and longer", 0o644)
		g.writeFile("-t/private/nothing", "old", 0o640)
		requireNoError(t, os.Chmod(g.getPath("-t/private"), 0o700))
		for range 2 { // the second time, every directory exists
			requireNoError(t, uploadTree(t, g.Shell, "-t", tree, driver.TreeOptions{}))
			assertSameTree(t, os.DirFS(g.getPath("-t")), tree)
		}
		g.assertMode("-t/private", fs.ModeDir|0o700)
		g.assertMode("-t/private/nothing", 0o640)
		downloaded, err := downloadTree(t, g.Shell, "-t")
		requireNoError(t, err)
		assertSameTree(t, downloaded, tree)
	})
}

func TestUploadTreeKeepsMetadataWithoutPrivileges(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		g.dropPrivileges()
		modTime := time.Unix(1e9, 0)
		tree := fstest.MapFS{
			"locked":       {Mode: fs.ModeDir | 0o555, ModTime: modTime},
			"locked/a":     {Data: []byte("a"), Mode: 0o444, ModTime: modTime.Add(time.Hour)},
			"locked/empty": {Mode: fs.ModeDir | 0o500, ModTime: modTime.Add(2 * time.Hour)},
			"locked/large": {Data: make([]byte, maxArchiveBytes+1), Mode: 0o400, ModTime: modTime.Add(3 * time.Hour)},
			"locked/z":     {Mode: 0o777, ModTime: modTime},
		}
		defer os.Chmod(g.getPath("t/locked"), 0o755)
		for range 2 {
			requireNoError(t, uploadTree(t, g.Shell, "t", tree, driver.TreeOptions{KeepMetadata: true, DirMode: 0o750}))
			g.assertMode("t", fs.ModeDir|0o750)
			for name, file := range tree {
				g.assertMode("t/"+name, file.Mode)
				if info, _ := os.Stat(g.getPath("t/" + name)); !info.ModTime().Equal(file.ModTime) || !info.IsDir() && info.Size() != int64(len(file.Data)) {
					t.Errorf("got %s, expected %d bytes at %v", fs.FormatFileInfo(info), len(file.Data), file.ModTime)
				}
			}
			delete(tree, "locked/large")
		}
		g.uploadString("t/read-only", "old", driver.WriteOptions{Mode: 0o444})
		g.uploadString("t/read-only", "new", driver.WriteOptions{Mode: 0o444})
	})
}

func TestUploadTreeRejectsTypeConflictsBeforeAnyEffect(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		g.writeFile("t/v1/x", "old", 0o644)
		g.writeFile("t/file", "old", 0o644)
		requireNoError(t, os.Symlink("v1", g.getPath("t/current")))
		for name, cause := range map[string]error{"current/x": driver.ErrNotDir, "file/x": driver.ErrNotDir, "v1": driver.ErrIsDir} {
			tree := fstest.MapFS{"a": {Data: make([]byte, maxArchiveBytes)}, "b": {Data: []byte("in a second archive")}, name: {}}
			assertError(t, name, uploadTree(t, g.Shell, "t", tree, keepMetadata), cause, true)
		}
		requireNoError(t, uploadTree(t, g.Shell, "t", fstest.MapFS{"current": {Mode: fs.ModeDir | 0o700}}, keepMetadata))
		g.assertMode("t/v1", fs.ModeDir|0o755)
		if entries, _ := os.ReadDir(g.getPath("t")); len(entries) != 3 || g.readFile("t/current/x") != "old" {
			t.Errorf("the destination changed: %v", entries)
		}
		requireNoError(t, uploadTree(t, g.Shell, "t", fstest.MapFS{"current": {Data: []byte("new"), Mode: 0o600}}, keepMetadata))
		g.assertMode("t/current", 0o600)
	})
}

func TestTruncatedArchiveIsRejected(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		var archive strings.Builder
		upload := newTreeUpload(fstest.MapFS{"f": {}}, []driver.FileInfo{{Name: "f"}}, driver.TreeOptions{}, false)
		requireNoError(t, upload.splitArchives()[0].writeCompressed(&archive))
		for _, length := range []int{0, archive.Len() - 4} {
			in := input{tail: []byte(archive.String()[:length])}
			_, err := g.call(t.Context(), extractScript, callTimeout, in.appendTo("./t", "-xomf", "", newID())...)
			assertError(t, "a truncated archive", err, nil, true)
		}
		assertSameTree(t, os.DirFS(g.getPath("t")), fstest.MapFS{})
	})
}

func TestManyFilesTakeFewCalls(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		tree := generateSmallFiles(1000)
		requireNoError(t, uploadTree(t, g.Shell, "t", tree, driver.TreeOptions{}))
		g.assertMaxCalls("UploadTree", 1)
		downloaded, err := downloadTree(t, g.Shell, "t")
		requireNoError(t, err)
		g.assertMaxCalls("ListDir and DownloadTree", 2)
		assertSameTree(t, downloaded, tree)
	})
}

func TestDownloadTreeRereadsChangedFilesAndSkipsVanishedOnes(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		for _, name := range []string{"a", "b", "c", "d"} {
			g.writeFile(name, "12", 0o644)
		}
		downloaded, err := downloadTree(t, g.newShell(func(ctx context.Context, argv []string, timeout time.Duration) (*driver.ExecResult, error) {
			if g.calls.Load() == 1 { // after the listing; the total size stays the same
				g.writeFile("a", "1", 0o644)
				g.writeFile("b", "23456", 0o644)
				os.Remove(g.getPath("c"))
			}
			return g.run(ctx, argv, timeout)
		}), ".")
		requireNoError(t, err)
		assertSameTree(t, downloaded, os.DirFS(g.dir))
	})
}

func TestListDirAppliesOptions(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		for name, content := range map[string]string{
			"a": "x {} y", "b": "\xffNEEDLE", "c": "hay", "d/new\nline": "needle", "*/e": "needle", "d/skip/f": "needle",
			".rfb-config": "needle", ".sbx-vm-env.json": "needle",
		} {
			g.writeFile(name, content, 0o644)
		}
		defer os.Remove(g.getPath(".rfb-config")) // it would count as a leak
		for _, c := range []struct {
			opts     driver.ListOptions
			expected string
		}{
			{driver.ListOptions{}, "* .rfb-config a b c d"},
			{driver.ListOptions{Recursive: true, PruneNames: []string{"*", "skip"}}, "* .rfb-config a b c d d/new\nline d/skip"},
			{driver.ListOptions{Recursive: true, PruneNames: []string{"d"}, ContainsAny: []string{"{}", "needle"}}, "*/e .rfb-config a"},
			{driver.ListOptions{Recursive: true, ContainsAny: []string{"eeDl"}, IgnoreCase: true}, "*/e .rfb-config b d/new\nline d/skip/f"},
			{driver.ListOptions{Recursive: true, PruneNames: []string{"d"}, ContainsAny: []string{"-absent"}}, ""},
		} {
			files, err := g.ListDir(t.Context(), ".", c.opts)
			var names []string
			for _, file := range files {
				names = append(names, file.Name)
			}
			if got := strings.Join(names, " "); err != nil || got != c.expected {
				t.Errorf("%+v: got %q, %v; expected %q", c.opts, got, err, c.expected)
			}
		}
	})
}
