package dockerfile

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

func readArchive(t *testing.T, measure func() (*Archive, error)) []byte {
	t.Helper()
	a, err := measure()
	requireNoError(t, err)
	r := a.Open()
	defer r.Close()
	data, err := io.ReadAll(r)
	requireNoError(t, err)
	if int64(len(data)) != a.Size || fmt.Sprintf("%x", sha256.Sum256(data)) != a.SHA256 {
		t.Errorf("got %d bytes, expected the size and hash of %+v", len(data), a)
	}
	return data
}

func TestArchiveIsCompleteAndDeterministic(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("no executable bits")
	}
	files := newCopiedTree()
	long := "src/" + strings.Repeat("文", 60)
	files[long] = "3"
	b := mustLoad(t, copyingDockerfile, files)
	requireNoError(t, os.Chmod(filepath.Join(filepath.Dir(b.Path), "src"), 0o755))
	b, err := Load(b.Path)
	requireNoError(t, err)
	data := readArchive(t, b.Context.Tar)

	var got []string
	for r := tar.NewReader(bytes.NewReader(data)); ; {
		h, err := r.Next()
		if err == io.EOF {
			break
		}
		requireNoError(t, err)
		body, err := io.ReadAll(r)
		requireNoError(t, err)
		if h.Typeflag == tar.TypeSymlink {
			got = append(got, h.Name+" -> "+h.Linkname)
		} else {
			got = append(got, fmt.Sprintf("%s %o %s", h.Name, h.Mode, body))
		}
	}
	if expected := []string{"src/ 755 ", "src/a 644 1", "src/b 755 2", "src/c/ 755 ", "src/d -> a", long + " 644 3"}; !slices.Equal(got, expected) {
		t.Errorf("got %q, expected %q", got, expected)
	}

	requireNoError(t, os.Chtimes(filepath.Join(filepath.Dir(b.Path), "src", "a"), time.Time{}, time.Unix(1, 0)))
	b, err = Load(b.Path)
	requireNoError(t, err)
	unzipped, err := gzip.NewReader(bytes.NewReader(readArchive(t, b.Context.TarGzip)))
	requireNoError(t, err)
	if again, err := io.ReadAll(unzipped); err != nil || !bytes.Equal(again, data) {
		t.Errorf("the compressed archive of the same files differs (%v)", err)
	}
}

func TestArchiveFailsIfFileChanged(t *testing.T) {
	saved := strings.Repeat("x", 200<<10)
	for name, changed := range map[string]string{
		"edited": saved[1:] + "y", "shorter": saved[1:], "longer": saved + "x", "now a symlink": "-> ../secret",
	} {
		b := mustLoad(t, "FROM a\nCOPY f /", fileTree{"f": saved})
		a, err := b.Context.Tar()
		requireNoError(t, err)
		dir := filepath.Dir(b.Path)
		requireNoError(t, os.Remove(filepath.Join(dir, "f")))
		fileTree{"f": changed}.write(t, dir)
		if data, err := io.ReadAll(a.Open()); err == nil || int64(len(data)) >= a.Size || bytes.Contains(data, []byte("outside")) {
			t.Errorf("%s: got %d of %d bytes and %v", name, len(data), a.Size, err)
		}
	}
}

func TestAddRecognizesArchivesByContent(t *testing.T) {
	files := Files{newInlineFile("f", "x")}
	var zippedText bytes.Buffer
	gzipWriter := gzip.NewWriter(&zippedText)
	io.WriteString(gzipWriter, strings.Repeat("text", 500))
	requireNoError(t, gzipWriter.Close())
	b := mustLoad(t, "FROM a\nADD yes* no* /\nCOPY yes* /", fileTree{
		"yes1": string(readArchive(t, files.Tar)), "yes2": string(readArchive(t, files.TarGzip)),
		"no.tar": "text", "no.tar.gz": zippedText.String(), "no.tar.bz2": "BZh9",
	})
	for _, in := range b.Instructions {
		for _, s := range in.Sources {
			if expected := in.Name == "ADD" && strings.HasPrefix(s.Path, "yes"); s.Unpack != expected {
				t.Errorf("%s %s: Unpack is %v", in.Name, s.Path, s.Unpack)
			}
		}
	}
}

func TestArchiveOfLargeFileUsesConstantMemory(t *testing.T) {
	b := mustLoad(t, "FROM a\nCOPY f /", fileTree{"f": ""})
	requireNoError(t, os.Truncate(filepath.Join(filepath.Dir(b.Path), "f"), 32<<20))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	b, err := Load(b.Path)
	requireNoError(t, err)
	a, err := b.Context.Tar()
	requireNoError(t, err)
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; used > 2<<20 || a.Size < 32<<20 {
		t.Errorf("allocated %d bytes for an archive of %d", used, a.Size)
	}
}

func BenchmarkLoadAndTar2000Files(b *testing.B) {
	files := fileTree{".dockerignore": "**/*.log\nnode_modules\n.git"}
	for i := range 2000 {
		files[fmt.Sprintf("src/%d/%d.go", i%40, i)] = strings.Repeat("x", 2048)
	}
	path := mustLoad(b, "FROM a\nCOPY . /app", files).Path
	for b.Loop() {
		build, err := Load(path)
		requireNoError(b, err)
		_, err = build.Context.Tar()
		requireNoError(b, err)
	}
}
