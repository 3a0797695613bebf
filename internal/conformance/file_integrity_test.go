package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/rfb/rfb"
)

// multiChunkSize takes several requests on every platform.
const multiChunkSize = 2<<20 + 300_000

// downloadDuring downloads name, and calls change after the first bytes have arrived.
func (s *testSandbox) downloadDuring(t *testing.T, name string, change func()) ([]byte, error) {
	var received bytes.Buffer
	_, err := s.Download(t.Context(), s.joinPath(name), writerFunc(func(data []byte) (int, error) {
		if received.Len() == 0 {
			change()
		}
		return received.Write(data)
	}))
	return received.Bytes(), err
}

func (s *testSandbox) writeText(t *testing.T, name, text string) {
	t.Helper()
	requireNoError(t, s.WriteFile(t.Context(), s.joinPath(name), []byte(text), nil))
}

func (s *testSandbox) readText(t *testing.T, name string) string {
	t.Helper()
	return string(must(s.ReadFile(t.Context(), s.joinPath(name)))(t))
}

// mustRunScript is runScript for a script that must succeed. It returns stdout.
func (s *testSandbox) mustRunScript(t *testing.T, script string) string {
	t.Helper()
	result := s.runScript(t, script)
	if result.ExitCode != 0 {
		t.Fatalf("%s: exit code %d: %s", script, result.ExitCode, result.Stderr)
	}
	return result.StdoutText()
}

var _ = registerBehaviors([]behavior{
	{"a file replaced during Download gives one version or an error", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		oldText, newText := strings.Repeat("a", multiChunkSize), strings.Repeat("b", multiChunkSize)
		changes := map[string]func(){"WriteFile": func() { s.writeText(t, "f", newText) }}
		if !s.minimalImage {
			s.writeText(t, "new", newText)
			changes["rewrite in place"] = func() { s.mustRunScript(t, "cat new 1<>f") }
			changes["rewrite and grow"] = func() { s.mustRunScript(t, "cat new new 1<>f") }
		}
		for name, change := range changes {
			s.writeText(t, "f", oldText)
			if got, err := s.downloadDuring(t, "f", change); err == nil && string(got) != oldText {
				t.Errorf("%s: got a mix of both versions, and no error", name)
			} else if err != nil {
				requireErrorAs[*rfb.RemoteError](t, err)
			}
		}
	}},
	{"a file that grows during Download gives its initial contents", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		content := must(io.ReadAll(newRandomReader(multiChunkSize)))(t)
		s.writeText(t, "log", string(content))
		got := must(s.downloadDuring(t, "log", func() { s.mustRunScript(t, "echo line >>log") }))(t)
		assertEqual(t, "same bytes", bytes.Equal(got, content), true)
	}},
	{"WriteFile does not change a file that is open", []string{"Files", "utilities"}, func(t *testing.T, s *testSandbox) {
		s.writeText(t, "script", "old")
		s.mustRunScript(t, "ln script same-inode")
		s.writeText(t, "script", "new")
		assertEqual(t, "contents", []string{s.readText(t, "script"), s.readText(t, "same-inode")}, []string{"new", "old"})
	}},
	{"canceled CopyFS preserves the existing file", []string{"Files", "utilities"}, func(t *testing.T, s *testSandbox) {
		s.writeText(t, "f", "old")
		ctx, cancel := context.WithCancel(t.Context())
		tree := cancelingFS{fstest.MapFS{"f": {Data: must(io.ReadAll(newRandomReader(4 << 20)))(t)}}, cancel}
		assertErrorIs(t, s.CopyFS(ctx, s.dir, tree), context.Canceled)
		assertEqual(t, "content", s.readText(t, "f"), "old")
	}},
	{"a temporary file is no more permissive than Mode", []string{"Mode", "utilities"}, func(t *testing.T, s *testSandbox) {
		var modes string
		observer := readerFunc(func([]byte) (int, error) {
			modes = s.mustRunScript(t, "stat -c %a .rfb-*")
			return 0, io.EOF
		})
		must(s.Upload(t.Context(), s.joinPath("key"), io.MultiReader(newRandomReader(3<<20), observer), &rfb.WriteOptions{Mode: 0o600}))(t)
		assertEqual(t, "modes during and after", modes+s.mustRunScript(t, "stat -c %a key"), "600\n600\n")
	}},
	{"concurrent appends are complete and contiguous", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		for _, size := range []int{10, 200_000} {
			name, expected := fmt.Sprint("log-", size), make([]string, 8)
			requireNoError(t, make(rfb.Group, len(expected)).Each(t.Context(), func(ctx context.Context, i int, _ *rfb.Sandbox) error {
				expected[i] = strings.Repeat(fmt.Sprint(i), size)
				return s.WriteFile(ctx, s.joinPath(name), []byte(expected[i]+"\n"), &rfb.WriteOptions{Append: true})
			}))
			assertEqual(t, "records", slices.Equal(slices.Sorted(strings.FieldsSeq(s.readText(t, name))), expected), true)
		}
	}},
	{"CopyFS replaces links and never writes through them", []string{"Files", "utilities"}, func(t *testing.T, s *testSandbox) {
		s.writeText(t, "v1/x", "old")
		s.mustRunScript(t, "ln -s v1/x symlink && ln v1/x hard-link && ln -s v1 current && ln -s . self")
		file := &fstest.MapFile{Data: []byte("new")}
		requireErrorAs[*rfb.RemoteError](t, s.CopyFS(t.Context(), s.dir, fstest.MapFS{"a": file, "current/x": file, "v1/x": file}))
		assertErrorIs(t, getError(s.Stat(t.Context(), s.joinPath("a"))), fs.ErrNotExist)
		requireNoError(t, s.CopyFS(t.Context(), s.joinPath("self"), fstest.MapFS{"symlink": file, "hard-link": file, "current": {Mode: fs.ModeDir}}))
		assertEqual(t, "contents", s.mustRunScript(t, "cat symlink hard-link v1/x; readlink current"), "newnewoldv1\n")
	}},
	{"CopyFS rejects a type conflict before any effect", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		s.writeText(t, "dir/file", "old")
		for _, name := range []string{"dir", "dir/file/x"} {
			err := s.CopyFS(t.Context(), s.dir, fstest.MapFS{"a": {}, name: {}})
			assertEqual(t, "SafeToRetry", rfb.SafeToRetry(requireErrorAs[*rfb.RemoteError](t, err)), true)
		}
		assertErrorIs(t, getError(s.Stat(t.Context(), s.joinPath("a"))), fs.ErrNotExist)
	}},
	{"FS sees a write that finished after its last read", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		requireNoError(t, s.CopyFS(t.Context(), s.dir, newNumberedTree("d", 3)))
		view := s.FS(t.Context(), s.joinPath("d"))
		must(fs.ReadDir(view, "."))(t)
		must(fs.ReadFile(view, "0000"))(t)
		other := s.Sandbox
		if s.ID() != "" {
			other = must(s.client.Connect(t.Context(), s.ID(), rfb.TransportAuto))(t)
		}
		requireNoError(t, other.WriteFile(t.Context(), s.joinPath("d/0001"), []byte("new"), nil))
		assertEqual(t, "content", string(must(fs.ReadFile(view, "0001"))(t)), "new")
		assertEqual(t, "size", must(fs.Stat(view, "0001"))(t).Size(), 3)
	}},
	{"MkdirAll has the results of package os", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		for range 2 {
			requireNoError(t, s.MkdirAll(t.Context(), s.joinPath("a/b")))
		}
		assertEqual(t, "entries", len(must(s.Ls(t.Context(), s.joinPath("a/b")))(t)), 0)
		for _, name := range []string{".keep", ".keep/below"} {
			assertErrorContains(t, lowercaseError(s.MkdirAll(t.Context(), s.joinPath(name))), "not a directory")
		}
	}},
	{"Rename and RemoveAll have the results of package os", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		rename := func(oldName, newName string) error {
			return s.Rename(t.Context(), s.joinPath(oldName), s.joinPath(newName))
		}
		s.writeText(t, "dir/file", "moved")
		if s.minimalImage {
			assertErrorIs(t, rename("dir", "new"), errors.ErrUnsupported)
			assertErrorIs(t, s.RemoveAll(t.Context(), s.dir), errors.ErrUnsupported)
			return
		}
		s.mustRunScript(t, "mkdir empty && echo old >target && ln -s dir link")
		assertErrorIs(t, rename("missing", "new"), fs.ErrNotExist)
		assertErrorIs(t, rename("target", "missing/new"), fs.ErrNotExist)
		assertErrorIs(t, rename("target", "empty"), fs.ErrExist)
		assertErrorContains(t, rename("dir", "target"), "ot a directory") // the C library capitalizes it, and Go does not
		requireNoError(t, rename("target", "target"))
		requireNoError(t, s.RemoveAll(t.Context(), s.joinPath("link")+"/"))
		requireNoError(t, rename("dir", "-new"))
		requireNoError(t, rename("-new/file", "target"))
		for _, name := range []string{"-new", "empty", "missing"} {
			requireNoError(t, s.RemoveAll(t.Context(), s.joinPath(name)))
		}
		assertEqual(t, "the directory", s.mustRunScript(t, "ls; cat target"), "target\nmoved")
	}},
}...)

func lowercaseError(err error) error { return errors.New(strings.ToLower(fmt.Sprint(err))) }

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// A cancelingFS calls cancel once 2 MiB of a file have been read.
type cancelingFS struct {
	fstest.MapFS
	cancel func()
}

func (c cancelingFS) Open(name string) (fs.File, error) {
	file, err := c.MapFS.Open(name)
	return &cancelingFile{File: file, cancel: c.cancel}, err
}

type cancelingFile struct {
	fs.File
	cancel    func()
	readCount int
}

func (f *cancelingFile) Read(p []byte) (int, error) {
	n, err := f.File.Read(p)
	if f.readCount += n; f.readCount > 2<<20 {
		f.cancel()
	}
	return n, err
}
