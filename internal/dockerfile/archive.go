package dockerfile

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"time"
)

// archiveTime is every entry's time. Zip tools reject a time before 1980.
var archiveTime = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// An Archive is a tar of some Files that is generated on each read, in
// constant memory. The same paths, modes and contents always give the same bytes.
type Archive struct {
	Size   int64
	SHA256 string // in hex

	files   Files
	gzipped bool
}

// Tar measures the files' archive, reading them once.
func (files Files) Tar() (*Archive, error) { return measureArchive(&Archive{files: files}) }

// TarGzip is Tar for a compressed archive.
func (files Files) TarGzip() (*Archive, error) {
	return measureArchive(&Archive{files: files, gzipped: true})
}

func measureArchive(a *Archive) (*Archive, error) {
	r := a.Open()
	defer r.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, r)
	if err != nil {
		return nil, err
	}
	a.Size, a.SHA256 = size, hex.EncodeToString(hash.Sum(nil))
	return a, nil
}

// Open returns the archive's bytes. The caller must close the reader. If a file
// has changed since Load, reading fails before Size bytes have been returned.
func (a *Archive) Open() io.ReadCloser {
	r, w := io.Pipe()
	go func() { w.CloseWithError(a.write(w)) }()
	return r
}

func (a *Archive) write(w io.Writer) error {
	buffered := bufio.NewWriterSize(w, 64<<10)
	if !a.gzipped {
		if err := a.files.writeTar(buffered); err != nil {
			return err
		}
		return buffered.Flush()
	}
	gzipWriter, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed)
	if err := a.files.writeTar(gzipWriter); err != nil {
		return err
	}
	if err := gzipWriter.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

func (files Files) writeTar(w io.Writer) error {
	archive := tar.NewWriter(w)
	for _, f := range files {
		header := &tar.Header{Typeflag: tar.TypeReg, Name: f.Path, Mode: int64(f.Mode.Perm()), Size: f.Size, ModTime: archiveTime}
		if f.Mode.IsDir() {
			header.Typeflag, header.Name = tar.TypeDir, f.Path+"/"
		} else if f.Link != "" {
			header.Typeflag, header.Linkname = tar.TypeSymlink, f.Link
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := f.WriteTo(archive); err != nil {
			return err
		}
	}
	return archive.Close()
}

// isArchive reports whether ADD would extract f. Docker detects archives by content, not by name.
func isArchive(f File) bool {
	file, err := f.open()
	if err != nil {
		return false
	}
	defer file.Close()
	buffered := bufio.NewReader(file)
	magic, _ := buffered.Peek(6)
	var content io.Reader = buffered
	switch {
	case bytes.HasPrefix(magic, []byte("\xfd7zXZ\x00")), bytes.HasPrefix(magic, []byte("\x28\xb5\x2f\xfd")):
		return true // xz or zstd, which the standard library cannot decompress
	case bytes.HasPrefix(magic, []byte("BZh")):
		content = bzip2.NewReader(buffered)
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		if content, err = gzip.NewReader(buffered); err != nil {
			return false
		}
	}
	_, err = tar.NewReader(content).Next()
	return err == nil
}
