package shell

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"io"
	"io/fs"
	"path"
	"slices"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// A treeUpload is a tree to be sent as archives for extract.sh.
type treeUpload struct {
	driver.TreeOptions
	src        fs.FS
	entries    []driver.FileInfo
	dirs       map[string]driver.FileInfo
	hasEntries map[string]bool // by directory
	setsOwner  bool
}

func newTreeUpload(src fs.FS, entries []driver.FileInfo, opts driver.TreeOptions, setsOwner bool) *treeUpload {
	upload := &treeUpload{opts, src, entries, map[string]driver.FileInfo{}, map[string]bool{}, setsOwner}
	for _, entry := range entries {
		upload.hasEntries[path.Dir(entry.Name)] = true
		if entry.Mode.IsDir() {
			upload.dirs[entry.Name] = entry
		}
	}
	return upload
}

// A treeArchive is a part of a treeUpload. The first checks the complete tree for
// type conflicts before any large file is sent, and the last sets the metadata of all directories.
type treeArchive struct {
	*treeUpload
	members         []driver.FileInfo // with their ancestors, parents first
	largeFile       *driver.FileInfo  // a member whose contents are staged separately
	isFirst, isLast bool
}

func (u *treeUpload) splitArchives() []*treeArchive {
	current := &treeArchive{treeUpload: u, isFirst: true}
	archives, size, included := []*treeArchive{current}, int64(0), map[string]bool{".": true}
	var include func(entry driver.FileInfo)
	include = func(entry driver.FileInfo) {
		if parent := path.Dir(entry.Name); !included[parent] {
			include(u.dirs[parent])
		}
		current.members, included[entry.Name] = append(current.members, entry), true
	}
	for _, entry := range u.entries {
		if entry.Mode.IsRegular() {
			if size += entry.Size; size > maxArchiveBytes {
				current = &treeArchive{treeUpload: u}
				archives, size, included = append(archives, current), entry.Size, map[string]bool{".": true}
			}
			if entry.Size > maxArchiveBytes {
				current.largeFile = &entry
			}
		}
		include(entry)
	}
	current.isLast = true
	return archives
}

// writeCompressed writes the archive with gzip, since small files are mostly padding.
func (a *treeArchive) writeCompressed(w io.Writer) error {
	compressed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
	archive := tar.NewWriter(compressed)
	err := writeBytes(archive, "plan", a.buildPlan())
	if err == nil && a.isLast && a.KeepMetadata {
		err = a.writeDirMetadata(archive)
	}
	if err == nil {
		err = archive.WriteHeader(a.newHeader("tree", driver.FileInfo{Mode: fs.ModeDir}))
	}
	buffer := make([]byte, 32<<10)
	for i := 0; err == nil && i < len(a.members); i++ {
		if err = a.writeMember(archive, a.members[i], buffer); err != nil {
			err = &fs.PathError{Op: "copy", Path: a.members[i].Name, Err: err}
		}
	}
	if err != nil {
		return err
	}
	return cmp.Or(archive.Close(), compressed.Close())
}

func writeBytes(archive *tar.Writer, name string, data []byte) error {
	header := &tar.Header{Name: name, Mode: 0o600, Size: int64(len(data)), ModTime: time.Unix(1, 0), Format: tar.FormatGNU}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err := archive.Write(data)
	return err
}

// writeDirMetadata writes dirs.tar. Children come first, since a parent's mode may deny access to them.
func (a *treeArchive) writeDirMetadata(archive *tar.Writer) error {
	var data bytes.Buffer
	dirs := tar.NewWriter(&data)
	for _, entry := range slices.Backward(a.entries) {
		if a.hasEntries[entry.Name] {
			header := a.newHeader(entry.Name, entry)
			header.Mode = int64(entry.Mode.Perm())
			if err := dirs.WriteHeader(header); err != nil {
				return err
			}
		}
	}
	return cmp.Or(dirs.Close(), writeBytes(archive, "dirs.tar", data.Bytes()))
}

func (a *treeArchive) writeMember(archive *tar.Writer, entry driver.FileInfo, buffer []byte) error {
	header := a.newHeader("tree/"+entry.Name, entry)
	if !entry.Mode.IsRegular() || a.largeFile != nil && a.largeFile.Name == entry.Name {
		return archive.WriteHeader(header)
	}
	file, size, err := a.openFile(entry.Name)
	if err != nil {
		return err
	}
	defer file.Close()
	header.Size = size
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyBuffer(archive, driver.NewExactReader(file, size), buffer)
	return err
}

// openFile returns a file with its current size, which may differ from the listed one.
func (u *treeUpload) openFile(name string) (fs.File, int64, error) {
	file, err := u.src.Open(name)
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return nil, 0, err
	}
	return file, info.Size(), nil
}

func (u *treeUpload) newHeader(name string, entry driver.FileInfo) *tar.Header {
	header := &tar.Header{Name: name, Mode: int64(u.getPermissions(entry)), ModTime: getModTime(entry), Format: tar.FormatGNU}
	switch entry.Mode.Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
	case fs.ModeSymlink:
		header.Typeflag, header.Linkname = tar.TypeSymlink, entry.Link
	}
	return header
}

// getPermissions returns the mode of entry while the upload is in progress.
func (u *treeUpload) getPermissions(entry driver.FileInfo) fs.FileMode {
	switch {
	case u.KeepMetadata && entry.Mode.IsDir():
		return entry.Mode.Perm() | 0o700
	case u.KeepMetadata:
		return entry.Mode.Perm()
	case entry.Mode.IsDir() || entry.Mode&0o111 != 0:
		return 0o755
	}
	return 0o644
}

// getModTime avoids the times before 1970, which BusyBox cannot set.
func getModTime(entry driver.FileInfo) time.Time { return time.Unix(max(entry.ModTime.Unix(), 0), 0) }
