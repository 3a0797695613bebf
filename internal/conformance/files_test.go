package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/rfb/rfb"
)

var sampleTree = fstest.MapFS{
	"a.py":        {Data: []byte("import os\r\nneedle one\n")},
	"b.txt":       {Data: []byte("hay")},
	"src/c.py":    {Data: []byte("x\ny\nlast needle")},
	"src/in/a.py": {},
	"src/a.pyc":   {Data: []byte("Needle")},
}

func newNumberedTree(dir string, count int) fstest.MapFS {
	tree := fstest.MapFS{}
	for i := range count {
		tree[fmt.Sprintf("%s/%04d", dir, i)] = &fstest.MapFile{Data: fmt.Appendln(nil, "file", i), Mode: 0o644}
	}
	return tree
}

// summarizeTree lists the attributes that a copy of tree must preserve.
func summarizeTree(t *testing.T, tree fs.FS) (lines []string) {
	requireNoError(t, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir():
			lines = append(lines, name+"/")
		case entry.Type() == fs.ModeSymlink:
			lines = append(lines, name+" -> "+must(fs.ReadLink(tree, name))(t))
		default:
			lines = append(lines, fmt.Sprintf("%s %t %q", name, must(entry.Info())(t).Mode()&0o100 != 0, must(fs.ReadFile(tree, name))(t)))
		}
		return err
	}))
	return lines
}

var _ = registerBehaviors(fileBehaviors...)

var fileBehaviors = []behavior{
	{"Read returns ranges of written and appended data", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		name := s.joinPath("new/parents/f")
		assertEqual(t, "written", must(s.Write(t.Context(), name, []byte("old and longer"), nil))(t), 14)
		must(s.Write(t.Context(), name, []byte("hello"), nil))(t)
		must(s.Write(t.Context(), name, []byte(" world"), &rfb.WriteOptions{Append: true}))(t)
		for options, expected := range map[rfb.ReadOptions]string{{}: "hello world", {Offset: 6}: "world", {Offset: 1, MaxBytes: 3}: "ell", {Offset: 99}: ""} {
			read := must(s.Read(t.Context(), name, &options))(t)
			assertEqual(t, "range", []any{string(read.Data), read.Truncated, read.TotalBytes}, []any{expected, expected == "ell", int64(11)})
		}
	}},
	{"missing files match fs.ErrNotExist", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		ctx, name := t.Context(), s.joinPath("missing")
		for _, err := range []error{
			getError(s.Read(ctx, name, nil)), getError(s.Ls(ctx, name)), getError(s.Find(ctx, name, "*")), getError(s.Grep(ctx, name, "x")),
			getError(s.Download(ctx, name, io.Discard)), getError(fs.Stat(s.FS(ctx, s.dir), "missing")),
		} {
			requireErrorAs[*rfb.RemoteError](t, err)
			assertErrorIs(t, err, fs.ErrNotExist)
		}
	}},
	{"file calls reject a directory", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		requireErrorAs[*rfb.RemoteError](t, getError(s.ReadFile(t.Context(), s.dir)))
		requireErrorAs[*rfb.RemoteError](t, s.WriteFile(t.Context(), s.dir, nil, nil))
		requireErrorAs[*rfb.RemoteError](t, getError(s.Upload(t.Context(), s.dir, newRandomReader(60000), nil)))
		assertEqual(t, "entries", must(s.Ls(t.Context(), s.dir))(t), []rfb.DirEntry{{Name: ".keep"}})
	}},
	{"Ls, Find and Grep return matching entries", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		ctx := t.Context()
		requireNoError(t, s.CopyFS(ctx, s.dir, sampleTree))
		assertEqual(t, "ls", must(s.Ls(ctx, s.dir))(t), []rfb.DirEntry{{Name: ".keep"}, {Name: "a.py", Size: 22}, {Name: "b.txt", Size: 3}, {Name: "src", IsDir: true}})
		assertEqual(t, "find a name", must(s.Find(ctx, s.dir, "a.py"))(t), []string{"a.py", "src/in/a.py"})
		assertEqual(t, "find a glob", must(s.Find(ctx, s.dir, "*.py"))(t), []string{"a.py", "src/c.py", "src/in/a.py"})
		assertEqual(t, "only * is a wildcard", len(must(s.Find(ctx, s.dir, "?.p*"))(t)), 0)
		assertEqual(t, "grep", must(s.Grep(ctx, s.dir, "needle"))(t), []rfb.GrepMatch{{Path: "a.py", Line: 2, Text: "needle one"}, {Path: "src/c.py", Line: 3, Text: "last needle"}})
		assertEqual(t, "grep a file", must(s.Grep(ctx, s.joinPath("a.py"), "os"))(t), []rfb.GrepMatch{{Path: s.joinPath("a.py"), Line: 1, Text: "import os"}})
		assertEqual(t, "grep is literal", len(must(s.Grep(ctx, s.dir, "n.*e"))(t)), 0)
	}},
	{"names and patterns preserve shell metacharacters", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		for i, text := range shellMetacharacterTexts {
			dir := s.joinPath(fmt.Sprint(i))
			requireNoError(t, s.WriteFile(t.Context(), dir+"/"+text, []byte(text), nil))
			assertEqual(t, "content", string(must(s.ReadFile(t.Context(), dir+"/"+text))(t)), text)
			assertEqual(t, "ls", must(s.Ls(t.Context(), dir))(t), []rfb.DirEntry{{Name: text, Size: int64(len(text))}})
			assertEqual(t, "find", must(s.Find(t.Context(), dir, text))(t), []string{text})
			line, _, _ := strings.Cut(text, "\n")
			assertEqual(t, "grep", must(s.Grep(t.Context(), dir, line))(t), []rfb.GrepMatch{{Path: text, Line: 1, Text: line}})
		}
	}},
	{"transfers preserve files of any size", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		contents := [][]byte{[]byte(strings.Repeat("文\"\x01", 40000))}
		for _, size := range []int64{0, 51200, 51201, 1<<20 + 7} {
			contents = append(contents, must(io.ReadAll(newRandomReader(size)))(t))
		}
		for _, content := range contents {
			assertEqual(t, "uploaded", must(s.Upload(t.Context(), s.joinPath("f"), io.MultiReader(bytes.NewReader(content)), nil))(t), int64(len(content)))
			var copied bytes.Buffer
			assertEqual(t, "downloaded", must(s.Download(t.Context(), s.joinPath("f"), &copied))(t), int64(len(content)))
			assertEqual(t, "same bytes", bytes.Equal(copied.Bytes(), content), true)
		}
		requireNoError(t, s.WriteFile(t.Context(), s.joinPath("f"), contents[0], &rfb.WriteOptions{Append: true}))
		assertEqual(t, "appended", bytes.Equal(must(s.ReadFile(t.Context(), s.joinPath("f")))(t), append(contents[4], contents[0]...)), true)
	}},
	{"cancelled Upload preserves the existing file", []string{"Files", "utilities"}, func(t *testing.T, s *testSandbox) {
		requireNoError(t, s.WriteFile(t.Context(), s.joinPath("f"), []byte("old"), nil))
		ctx, cancel := context.WithCancel(t.Context())
		src, pipeWriter := io.Pipe()
		defer pipeWriter.Close()
		go func() {
			io.Copy(pipeWriter, newRandomReader(2<<20))
			cancel()
		}()
		assertErrorIs(t, getError(s.Upload(ctx, s.joinPath("f"), src, nil)), context.Canceled)
		assertEqual(t, "content", string(must(s.ReadFile(t.Context(), s.joinPath("f")))(t)), "old")
		waitUntil(t, "the temporary file is deleted", func() bool {
			entries, _ := s.Ls(t.Context(), s.dir)
			return len(entries) == 2
		})
	}},
	{"overwriting a file preserves its Mode", []string{"Mode", "utilities"}, func(t *testing.T, s *testSandbox) {
		requireNoError(t, s.WriteFile(t.Context(), s.joinPath("run"), []byte("#!/bin/sh\necho 1\n"), &rfb.WriteOptions{Mode: 0o750}))
		requireNoError(t, s.WriteFile(t.Context(), s.joinPath("run"), []byte("#!/bin/sh\necho 2\n"), nil))
		assertEqual(t, "output", s.runScript(t, "./run").StdoutText(), "2\n")
		assertEqual(t, "mode", must(fs.Stat(s.FS(t.Context(), s.dir), "run"))(t).Mode(), 0o750)
	}},
	{"CopyFS preserves the executable bit", []string{"Mode"}, func(t *testing.T, s *testSandbox) {
		requireNoError(t, s.CopyFS(t.Context(), s.dir, fstest.MapFS{"run": {Data: []byte("#!/bin/sh\necho ran\n"), Mode: 0o755}}))
		result := must(s.Exec(t.Context(), []string{"./" + s.joinPath("run")}, nil))(t)
		// RFB's own sh starts, but rejects a script file with exit code 2.
		assertEqual(t, "the script started", result.StdoutText() == "ran\n" || s.minimalImage && result.ExitCode == 2, true)
	}},
	{"FS passes fstest", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		requireNoError(t, s.CopyFS(t.Context(), s.joinPath("tree"), fstest.MapFS{"a.py": sampleTree["a.py"], "src/empty": {}}))
		requireNoError(t, fstest.TestFS(s.FS(t.Context(), s.joinPath("tree")), "a.py", "src/empty"))
	}},
	{"FS streams and seeks in a large file", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		content := must(io.ReadAll(newRandomReader(400000)))(t)
		requireNoError(t, s.WriteFile(t.Context(), s.joinPath("big"), content, nil))
		file := must(s.FS(t.Context(), s.dir).Open("big"))(t)
		defer file.Close()
		must(io.ReadFull(file, make([]byte, 10)))(t)
		must(file.(io.Seeker).Seek(123456, io.SeekStart))(t)
		assertEqual(t, "remaining bytes", bytes.Equal(must(io.ReadAll(file))(t), content[123456:]), true)
	}},
	{"FS reflects writes through the same handle", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		requireNoError(t, s.CopyFS(t.Context(), s.dir, newNumberedTree("d", 3)))
		view := s.FS(t.Context(), s.dir)
		must(fs.ReadDir(view, "d"))(t)
		must(fs.ReadFile(view, "d/0000"))(t)
		s.runScript(t, "echo changed >d/0001")
		assertEqual(t, "content", string(must(fs.ReadFile(view, "d/0001"))(t)), "changed\n")
	}},
	{"a tree with 1,500 files in one directory round-trips", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		tree := newNumberedTree("many", 1500)
		if !s.minimalImage {
			tree["run.sh"] = &fstest.MapFile{Data: []byte("#!/bin/sh\n"), Mode: 0o755}
			tree["empty/inner"] = &fstest.MapFile{Mode: fs.ModeDir | 0o755}
			tree["links/to-run"] = &fstest.MapFile{Data: []byte("../run.sh"), Mode: fs.ModeSymlink}
		}
		requireNoError(t, s.CopyFS(t.Context(), s.joinPath("tree"), tree))
		entries, err := s.Ls(t.Context(), s.joinPath("tree/many"))
		assertErrorIs(t, err, rfb.ErrTruncated)
		assertEqual(t, "entries", len(entries), 1000)
		assertErrorIs(t, getError(s.Find(t.Context(), s.joinPath("tree"), "*")), rfb.ErrTruncated)
		assertErrorIs(t, getError(s.Grep(t.Context(), s.joinPath("tree"), "file")), rfb.ErrTruncated)

		local := t.TempDir()
		_, err = s.DownloadDir(t.Context(), s.joinPath("tree"), local, nil)
		if s.getTableColumn() == "RFB agent, minimal" && errors.Is(err, rfb.ErrTruncated) {
			return
		}
		requireNoError(t, err)
		assertEqual(t, "tree", summarizeTree(t, os.DirFS(local)), summarizeTree(t, tree))
		assertEqual(t, "entries through FS", len(must(fs.ReadDir(s.FS(t.Context(), s.dir), "tree/many"))(t)), 1500)
	}},
	{"os.CopyFS copies a tree from FS", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		tree, local := newNumberedTree("d", 3), t.TempDir()
		if !s.minimalImage {
			tree["run.sh"] = &fstest.MapFile{Data: []byte("#!/bin/sh\n"), Mode: 0o755}
			tree["empty/inner"] = &fstest.MapFile{Mode: fs.ModeDir | 0o755}
			tree["links/to-run"] = &fstest.MapFile{Data: []byte("../run.sh"), Mode: fs.ModeSymlink}
		}
		requireNoError(t, s.CopyFS(t.Context(), s.joinPath("tree"), tree))
		requireNoError(t, os.CopyFS(local, s.FS(t.Context(), s.joinPath("tree"))))
		assertEqual(t, "tree", summarizeTree(t, os.DirFS(local)), summarizeTree(t, tree))
	}},
}
