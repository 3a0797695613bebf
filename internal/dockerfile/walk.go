package dockerfile

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"runtime"
	"slices"
)

// loadSource lists the file or directory name. Symlinks in the name are followed, as
// Docker follows them, but only to what is in the context and not ignored.
func (f *contextDir) loadSource(name string) (Source, error) {
	ignored := fmt.Errorf("%w by %s", errIgnored, f.ignoreName)
	realPath, err := f.resolveSymlinks(name)
	if f.ignored.IsIgnored(name) && realPath != name {
		return Source{}, ignored
	}
	if err != nil {
		return Source{}, err
	}
	files, err := f.walk(nil, name, realPath)
	if err != nil {
		return Source{}, err
	}
	if len(files) == 0 {
		return Source{}, ignored
	}
	dir := files[len(files)-1].Mode.IsDir()
	if name == "." {
		files = files[:len(files)-1]
	}
	slices.SortFunc(files, comparePaths)
	return Source{Path: name, Dir: dir, Files: files}, nil
}

func (f *contextDir) resolveSymlinks(name string) (string, error) {
	target, err := filepath.EvalSymlinks(filepath.Join(f.dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("not found in the Dockerfile's directory, %s", f.dir)
	}
	if err != nil {
		return "", unwrapPathError(err)
	}
	realPath, err := filepath.Rel(f.dir, target)
	if err != nil || !filepath.IsLocal(realPath) {
		return "", errors.New("it resolves to a path outside the Dockerfile's directory")
	}
	return filepath.ToSlash(realPath), nil
}

// walk appends the tree at the path real under the given name, each directory after its contents.
func (f *contextDir) walk(files Files, name, realPath string) (Files, error) {
	ignored := f.ignored.IsIgnored(realPath) || name != realPath && f.ignored.IsIgnored(name)
	if ignored && !f.ignored.MayKeepBelow(realPath) {
		return files, nil
	}
	info, err := f.root.Lstat(realPath)
	if err != nil {
		return nil, newSourceError(name, err)
	}
	before := len(files)
	if info.IsDir() {
		if files, err = f.walkChildren(files, name, realPath); err != nil {
			return nil, err
		}
	}
	// A socket has no content, and Docker also skips it.
	if ignored && len(files) == before || info.Mode()&fs.ModeSocket != 0 && name == realPath {
		return files, nil
	}
	file, err := f.loadFile(realPath, info)
	if err != nil {
		return nil, newSourceError(name, err)
	}
	file.Path = name
	return append(files, file), nil
}

func (f *contextDir) walkChildren(files Files, name, realPath string) (Files, error) {
	dir, err := f.root.Open(realPath)
	if err != nil {
		return nil, newSourceError(name, err)
	}
	children, err := dir.Readdirnames(0)
	dir.Close()
	if err != nil {
		return nil, newSourceError(name, err)
	}
	for _, child := range children {
		if files, err = f.walk(files, path.Join(name, child), path.Join(realPath, child)); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func newSourceError(name string, err error) error {
	return fmt.Errorf("%q cannot be sent: %w", name, unwrapPathError(err))
}

func (f *contextDir) loadFile(realPath string, info fs.FileInfo) (file File, err error) {
	if file, ok := f.seen[realPath]; ok {
		return file, nil
	}
	file.Mode = info.Mode() & (fs.ModeType | fs.ModePerm)
	if runtime.GOOS == "windows" {
		file.Mode = file.Mode.Type() | 0o755 // it has no executable bit, and Docker does the same
	}
	switch file.Mode.Type() {
	case fs.ModeDir:
	case fs.ModeSymlink:
		file.Link, err = f.root.Readlink(realPath)
		file.Link = filepath.ToSlash(file.Link)
	case 0:
		err = file.hashFile(f.dir, realPath, f.buf)
	default:
		err = errors.New("it is a pipe or a device; list it in .dockerignore")
	}
	f.seen[realPath] = file
	return file, err
}
