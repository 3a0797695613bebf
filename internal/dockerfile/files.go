package dockerfile

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
)

// Files is a list of files in the order of their paths.
type Files []File

// A File is a regular file, a directory or a symbolic link, as Load found it.
type File struct {
	Path string      // slash-separated, from the Dockerfile's directory
	Mode fs.FileMode // type and permissions
	Size int64       // of a regular file
	Link string      // the target of a symbolic link, which is sent as a link and never followed

	sum  [sha256.Size]byte
	open func() (io.ReadCloser, error)
}

func newInlineFile(name, content string) File {
	return File{
		Path: path.Base(path.Join("/", name)), Mode: 0o644, Size: int64(len(content)), sum: sha256.Sum256([]byte(content)),
		open: func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(content)), nil },
	}
}

// hashFile fills in the size and the content of the regular file name in dir.
func (f *File) hashFile(dir, name string, buf []byte) error {
	f.open = func() (io.ReadCloser, error) { return os.OpenInRoot(dir, name) }
	r, err := f.open()
	if err != nil {
		return err
	}
	defer r.Close()
	hash := sha256.New()
	f.Size, err = io.CopyBuffer(hash, struct{ io.Reader }{r}, buf) // hides WriteTo, which would allocate
	hash.Sum(f.sum[:0])
	return err
}

// WriteTo writes a regular file's content. It fails if that has changed since
// Load, because the template's name would no longer match its content.
func (f File) WriteTo(w io.Writer) (int64, error) {
	if !f.Mode.IsRegular() {
		return 0, nil
	}
	r, err := f.open()
	if err != nil {
		return 0, err
	}
	defer r.Close()
	hash := sha256.New()
	n, err := io.Copy(io.MultiWriter(hash, w), io.LimitReader(r, f.Size))
	if err != nil {
		return n, err
	}
	if grown, _ := r.Read(make([]byte, 1)); grown > 0 || !bytes.Equal(hash.Sum(nil), f.sum[:]) {
		return n, fmt.Errorf("%q changed while it was being sent; try again", f.Path)
	}
	return n, nil
}

// A contextSet gathers the files of all sources, by path.
type contextSet map[string]File

// add prefers a symlink's target to the symlink: one instruction may name a
// symlink, which follows it, while another copies the directory that contains it.
func (c contextSet) add(files Files) {
	for _, f := range files {
		if _, ok := c[f.Path]; !ok || f.Link == "" {
			c[f.Path] = f
		}
	}
}

func (c contextSet) listFiles() Files {
	for _, name := range slices.Collect(maps.Keys(c)) {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			if c[dir].Link != "" {
				c[dir] = File{Path: dir, Mode: fs.ModeDir | 0o755}
			}
		}
	}
	return slices.SortedFunc(maps.Values(c), comparePaths)
}

func comparePaths(a, b File) int { return strings.Compare(a.Path, b.Path) }
