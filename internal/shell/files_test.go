package shell

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

var specialNames = []string{"-", "-rf", " a b ", "new\nline\n", "*?[a]", `back\nslash`, `'"$(x)`, "a:1:b", "\xff\xfe", "é文", "rfb-end 0", "x ."}

func (g *guest) assertMode(name string, expected fs.FileMode) {
	g.t.Helper()
	info, err := os.Lstat(g.getPath(name))
	requireNoError(g.t, err)
	if info.Mode() != expected {
		g.t.Errorf("%s has mode %v, expected %v", name, info.Mode(), expected)
	}
}

func (g *guest) uploadString(name, content string, opts driver.WriteOptions) {
	g.t.Helper()
	size, err := g.Upload(context.Background(), name, strings.NewReader(content), opts)
	if err != nil || size != int64(len(content)) {
		g.t.Fatalf("upload %q: %d of %d bytes, %v", name, size, len(content), err)
	}
}

func TestTransferPreservesDataAtChunkBoundaries(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		inputChunk, outputChunk := g.getInputCapacity(chunkScript, g.getPath("d/.rfb-"+newID())), g.getOutputCapacity()
		for _, size := range []int{0, 1, inputChunk - 1, inputChunk, 2*inputChunk + 1, outputChunk, outputChunk + 1} {
			data := string(generateBytes(size))
			g.uploadString("d/f", data, driver.WriteOptions{})
			for _, offset := range []int{0, size / 3} {
				var got strings.Builder
				n, err := g.Download(t.Context(), "d/f", int64(offset), &got)
				if err != nil || n != int64(size-offset) || got.String() != data[offset:] || g.readFile("d/f") != data {
					t.Fatalf("%d bytes from %d: got %d, %v", size, offset, n, err)
				}
			}
		}
	})
}

func TestFileCallsPreserveSpecialNames(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		var expected []driver.GrepMatch
		for _, name := range specialNames {
			path := name + "/" + name
			expected = append(expected, driver.GrepMatch{Path: path, Line: 2, Text: "two " + name[:1]})
			g.uploadString(path, "one\ntwo "+name[:1], driver.WriteOptions{})
			read, err := g.Read(t.Context(), path, 0, 3)
			requireNoError(t, err)
			entries, err := g.Ls(t.Context(), name)
			requireNoError(t, err)
			found, err := g.Find(t.Context(), name, name)
			requireNoError(t, err)
			g.assertMaxCalls("Upload, Read, Ls and Find", 4)
			if string(read.Data) != "one" || !slices.Equal(entries, []driver.DirEntry{{Name: name, Size: 9}}) || !slices.Equal(found, []string{name}) {
				t.Errorf("%q: read %q, listed %v, found %q", name, read.Data, entries, found)
			}
		}
		slices.SortFunc(expected, func(a, b driver.GrepMatch) int { return strings.Compare(a.Path, b.Path) })
		if matches, err := g.Grep(t.Context(), ".", "wo"); err != nil || !slices.Equal(matches, expected) {
			t.Errorf("got %#v, %v; expected %#v", matches, err, expected)
		}
	})
}

func TestReadReturnsRequestedRange(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		g.writeFile("f", "hello", 0o644)
		for _, c := range []struct {
			offset int64
			max    int
			data   string
			more   bool
		}{{0, 0, "hello", false}, {1, 2, "el", true}, {3, 2, "lo", false}, {5, 1, "", false}, {99, 1, "", false}, {1 << 62, 1, "", false}} {
			got, err := g.Read(t.Context(), "f", c.offset, c.max)
			if err != nil || string(got.Data) != c.data || got.Truncated != c.more || got.TotalBytes != 5 {
				t.Errorf("%+v: got %+v, %v", c, got, err)
			}
		}
		expected, err := os.ReadFile("/proc/version")
		requireNoError(t, err)
		var got bytes.Buffer
		if _, err := g.Download(t.Context(), "/proc/version", 0, &got); err != nil || !bytes.Equal(got.Bytes(), expected) {
			t.Errorf("a file that claims to be empty: got %q, %v", &got, err)
		}
	})
}

func TestUploadPreservesModesAndFollowsSymlinks(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		g.writeFile("real/f", "old", 0o750)
		requireNoError(t, os.WriteFile(g.getPath("usual"), nil, 0o666))
		defaultFile, err := os.Stat(g.getPath("usual"))
		requireNoError(t, err)
		requireNoError(t, os.Symlink("real/f", g.getPath("link")))
		big := string(generateBytes(1100_000))

		g.uploadString("small", "x", driver.WriteOptions{})
		g.uploadString("big", big, driver.WriteOptions{})
		g.uploadString("secret", "x", driver.WriteOptions{Mode: 0o600, Append: true})
		g.uploadString("link", "new", driver.WriteOptions{})
		g.uploadString("link", big, driver.WriteOptions{Append: true})
		g.assertMode("small", defaultFile.Mode())
		g.assertMode("big", defaultFile.Mode())
		g.assertMode("secret", 0o600)
		g.assertMode("real/f", 0o750)
		if g.readFile("real/f") != "new"+big {
			t.Error("the symlink's target has the wrong content")
		}
	})
}

func TestStatAndListMatchLstat(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		g.writeFile("d/file", "abc", 0o640|fs.ModeSetuid)
		g.writeFile("d/.sub/deep", "", 0o644)
		requireNoError(t, os.Chtimes(g.getPath("d/file"), time.Time{}, time.Unix(1e9, 0)))
		requireNoError(t, os.Symlink("file", g.getPath("d/link")))
		requireNoError(t, os.Symlink("no//\nwhere\n", g.getPath("d/odd")))
		files, err := g.ListDir(t.Context(), "d", driver.ListOptions{})
		if err != nil || len(files) != 4 {
			t.Fatal(files, err)
		}
		for _, got := range files {
			info, err := os.Lstat(g.getPath("d/" + got.Name))
			requireNoError(t, err)
			link, _ := os.Readlink(g.getPath("d/" + got.Name))
			if got.Size != info.Size() || got.Mode != info.Mode() || got.Link != link || got.ModTime.Unix() != info.ModTime().Unix() {
				t.Errorf("got %+v, expected %v", got, fs.FormatFileInfo(info))
			}
			if alone, err := g.Stat(t.Context(), "d/"+got.Name, false); err != nil || alone != got {
				t.Errorf("Stat gives %+v, %v; List gives %+v", alone, err, got)
			}
		}
		got, err := g.Stat(t.Context(), "d/link", true)
		if expected := (driver.FileInfo{Name: "link", Size: 3, Mode: 0o640 | fs.ModeSetuid, ModTime: time.Unix(1e9, 0)}); err != nil || got != expected {
			t.Errorf("got %+v, %v; expected %+v", got, err, expected)
		}
	})
}

func TestFindAndGrepMatchLiterally(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		g.writeFile("a.go", "x{}\r\n-a.c\r\nabc\n", 0o644)
		g.writeFile("d.go/b?go", "-a.c", 0o644)
		requireNoError(t, os.Symlink("a.go", g.getPath("link.go")))
		for pattern, expected := range map[string][]string{"*.go": {"a.go", "d.go", "link.go"}, "*?go": {"d.go/b?go"}, "[a]*": {}, "a": {}} {
			if got, err := g.Find(t.Context(), ".", pattern); err != nil || !slices.Equal(got, expected) {
				t.Errorf("find %q: got %q, %v", pattern, got, err)
			}
		}
		for _, c := range []struct {
			path, pattern string
			expected      []driver.GrepMatch
		}{
			{".", "-a.c", []driver.GrepMatch{{Path: "a.go", Line: 2, Text: "-a.c"}, {Path: "d.go/b?go", Line: 1, Text: "-a.c"}}},
			{g.getPath("a.go"), "bc", []driver.GrepMatch{{Path: g.getPath("a.go"), Line: 3, Text: "abc"}}},
			{".", "{}", []driver.GrepMatch{{Path: "a.go", Line: 1, Text: "x{}"}}},
			{".", "x\nabc", nil},
			{"a.go", "absent", nil},
		} {
			if got, err := g.Grep(t.Context(), c.path, c.pattern); err != nil || !slices.Equal(got, c.expected) {
				t.Errorf("grep %q: got %+v, %v", c.pattern, got, err)
			}
		}
	})
}

func TestSearchTruncatesAtMaxResults(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		for i := range 1100 {
			g.writeFile(formatInt(1000+i)+strings.Repeat("n", 100), "x\n", 0o644)
		}
		entries, lsErr := g.Ls(t.Context(), ".")
		paths, findErr := g.Find(t.Context(), ".", "*")
		matches, grepErr := g.Grep(t.Context(), ".", "x")
		for _, err := range []error{lsErr, findErr, grepErr} {
			assertError(t, "too many results", err, driver.ErrTruncated, false)
		}
		files, err := g.ListDir(t.Context(), ".", driver.ListOptions{})
		if err != nil || len(files) != 1100 || len(entries) != 1000 || len(paths) != 1000 || len(matches) != 1000 {
			t.Fatal(err, len(files), len(entries), len(paths), len(matches))
		}
		if last := files[999].Name; entries[999].Name != last || paths[999] != last || matches[999].Path != last {
			t.Error("the results are not the first 1,000")
		}
	})
}

// runFileCalls makes one call of each kind that needs its path to exist.
func runFileCalls(s *Shell, path string) map[string]error {
	ctx, errs := context.Background(), map[string]error{}
	_, errs["Read"] = s.Read(ctx, path, 0, 0)
	_, errs["Download"] = s.Download(ctx, path, 0, io.Discard)
	_, errs["Stat"] = s.Stat(ctx, path, true)
	_, errs["Ls"] = s.Ls(ctx, path)
	_, errs["Find"] = s.Find(ctx, path, "*")
	_, errs["Grep"] = s.Grep(ctx, path, "x")
	_, errs["ListDir"] = s.ListDir(ctx, path, driver.ListOptions{Recursive: true})
	_, errs["Exec"] = s.Exec(ctx, driver.Command{Argv: []string{"true"}, Dir: path})
	errs["Rename"] = s.Rename(ctx, path, "other")
	return errs
}

func TestFileCallsClassifyErrors(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		for _, path := range []string{"absent\n: Permission denied\nx", strings.Repeat("absent/", 500)} {
			for name, err := range runFileCalls(g.Shell, path) {
				assertError(t, name, err, fs.ErrNotExist, true)
			}
		}
		g.writeFile("d/f", "", 0o644)
		_, err := g.Ls(t.Context(), "d/f")
		assertError(t, "Ls of a file", err, driver.ErrNotDir, true)
		_, err = g.Read(t.Context(), "d", 0, 0)
		assertError(t, "Read of a directory", err, driver.ErrIsDir, true)
		requireNoError(t, os.Symlink("loop", g.getPath("loop")))
		for _, path := range []string{"d", "new/", "d/f/x", "loop", "a\x00"} {
			_, err = g.Upload(t.Context(), path, strings.NewReader("x"), driver.WriteOptions{})
			assertError(t, "Upload to "+path, err, nil, true)
		}
	})
}

// dropPrivileges makes permission bits apply even if the test runs as root.
func (g *guest) dropPrivileges() {
	if os.Getuid() == 0 {
		g.setWrapper("setpriv", "--bounding-set=-dac_override,-dac_read_search")
	}
}

func TestFileCallsReportPermissionErrors(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		g.dropPrivileges()
		g.writeFile("locked/f", "x", 0o644)
		g.writeFile("open/secret", "x", 0)
		g.writeFile("open/public", "x", 0o644)
		requireNoError(t, os.Chmod(g.getPath("locked"), 0))
		defer os.Chmod(g.getPath("locked"), 0o755)
		for name, err := range runFileCalls(g.Shell, "locked/f") {
			assertError(t, name, err, fs.ErrPermission, true)
		}
		for _, path := range []string{"locked/new", "locked/d/new"} {
			_, err := g.Upload(t.Context(), path, strings.NewReader("x"), driver.WriteOptions{})
			assertError(t, "Upload to "+path, err, fs.ErrPermission, true)
		}
		if got, err := g.Grep(t.Context(), ".", "x"); err != nil || len(got) != 1 {
			t.Errorf("Grep: %v, %v", got, err)
		}
		for _, dir := range []string{".", "open"} {
			if _, err := downloadTree(t, g.Shell, dir); !errors.Is(err, fs.ErrPermission) {
				t.Errorf("download of %q: %v", dir, err)
			}
		}
	})
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }

func TestInterruptedTransferFailsAndPreservesFile(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		g.writeFile("f", "old", 0o644)
		data := generateBytes(2200_000)
		_, err := g.Upload(t.Context(), "f", io.MultiReader(bytes.NewReader(data), iotest.ErrReader(io.ErrClosedPipe)), driver.WriteOptions{})
		assertError(t, "a failing source", err, io.ErrClosedPipe, true)

		for _, fatalCall := range []int64{1, 2} {
			ctx, cancel := context.WithCancel(t.Context())
			g.calls.Store(0)
			_, err = g.newShell(func(callCtx context.Context, argv []string, timeout time.Duration) (*driver.ExecResult, error) {
				if g.calls.Load() >= fatalCall-1 {
					cancel()
				}
				return g.run(callCtx, argv, timeout)
			}).Upload(ctx, "f", bytes.NewReader(data), driver.WriteOptions{})
			cancel()
			assertError(t, "a cancelled upload", err, context.Canceled, true)
		}
		blocked, w := io.Pipe()
		defer w.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err = g.Upload(ctx, "f", blocked, driver.WriteOptions{})
		assertError(t, "a blocked source", err, context.DeadlineExceeded, true)
		if g.readFile("f") != "old" {
			t.Error("a failed upload changed the file")
		}

		for _, size := range []int64{10, 2150_000} {
			g.writeFile("f", string(data), 0o644)
			_, err = g.Download(t.Context(), "f", 0, writerFunc(func(p []byte) (int, error) { return len(p), os.Truncate(g.getPath("f"), size) }))
			assertError(t, "a file that shrinks", err, nil, false)
		}
	})
}
