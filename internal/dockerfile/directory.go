package dockerfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/rfb/rfb/internal/ignore"
)

// A contextDir is the build context: the Dockerfile's directory, less what its ignore file
// excludes. It is opened on first use, and every read goes through root.
type contextDir struct {
	dockerfile string

	dir        string // absolute, without symbolic links
	root       *os.Root
	ignored    ignore.DockerList
	ignoreName string
	included   contextSet
	found      map[query][]Source
	seen       map[string]File // by real path, so that no file is hashed twice
	buf        []byte
}

type query struct {
	pattern   string
	recursive bool
}

const wildcardStarts = "*?["

func (f *contextDir) open() (err error) {
	dir, name := filepath.Split(f.dockerfile)
	if f.dir, err = resolveAbsolutePath(dir + "."); err != nil {
		return err
	}
	if f.root, err = os.OpenRoot(f.dir); err != nil {
		return err
	}
	f.included, f.found, f.seen = contextSet{}, map[query][]Source{}, map[string]File{}
	f.buf = make([]byte, 64<<10)
	for _, f.ignoreName = range []string{name + ".dockerignore", ".dockerignore"} {
		if _, err := f.root.Lstat(f.ignoreName); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		// Its text is not sent, so it may be a symlink to a file elsewhere.
		text, err := readText(os.Open(filepath.Join(f.dir, f.ignoreName)))
		if err != nil {
			return fmt.Errorf("%s cannot be read: %w", f.ignoreName, unwrapPathError(err))
		}
		if f.ignored, err = ignore.ParseDockerignore(normalizeLineEndings(text)); err != nil {
			return fmt.Errorf("%s %w", f.ignoreName, err)
		}
		break
	}
	return nil
}

// resolveAbsolutePath resolves symlinks before "..", as the system does and filepath.Abs does not.
func resolveAbsolutePath(name string) (string, error) {
	if !filepath.IsAbs(name) && runtime.GOOS != "windows" {
		wd, err := os.Getwd()
		if err != nil {
			return "", err
		}
		name = wd + "/" + name
	}
	name, err := filepath.EvalSymlinks(name)
	if err != nil {
		return "", err
	}
	return filepath.Abs(name)
}

func (f *contextDir) close() {
	if f.root != nil {
		f.root.Close()
	}
}

// findSources returns what a source pattern names, and adds it to included. As in Docker,
// a leading "/" means the context root, and "**" crosses directories only if deep is set.
func (f *contextDir) findSources(pattern string, recursive bool) (sources []Source, err error) {
	if f.root == nil {
		if err := f.open(); err != nil {
			return nil, err
		}
	}
	name := path.Clean("./" + pattern)
	if name == ".." || strings.HasPrefix(name, "../") {
		return nil, fmt.Errorf("source %q is outside the Dockerfile's directory", pattern)
	}
	q := query{name, recursive && strings.Contains(name, "**")}
	switch known, ok := f.found[q]; {
	case ok:
		return known, nil
	case q.recursive:
		sources, err = f.expandRecursiveGlob(name)
	case strings.ContainsAny(name, wildcardStarts):
		sources, err = f.expandGlob(name)
	default:
		sources = make([]Source, 1)
		sources[0], err = f.loadSource(name)
	}
	if err != nil {
		return nil, fmt.Errorf("source %q: %w", pattern, err)
	}
	f.found[q] = sources
	for _, source := range sources {
		f.included.add(source.Files)
	}
	return sources, nil
}

var errIgnored = errors.New("excluded")

func (f *contextDir) expandGlob(pattern string) ([]Source, error) {
	names, err := fs.Glob(f.root.FS(), pattern)
	if err != nil {
		return nil, err
	}
	var sources []Source
	for _, name := range names {
		source, err := f.loadSource(name)
		if errors.Is(err, errIgnored) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("%q: %w", name, err)
		}
		sources = append(sources, source)
	}
	return sources, nil
}

// expandRecursiveGlob returns the directory before the first wildcard, with only the files that match.
func (f *contextDir) expandRecursiveGlob(pattern string) ([]Source, error) {
	matches, err := ignore.CompileDockerPattern(pattern)
	if err != nil {
		return nil, err
	}
	top, err := f.loadSource(path.Dir(pattern[:strings.IndexAny(pattern, wildcardStarts)]))
	top.Files = slices.DeleteFunc(top.Files, func(file File) bool { return !matches.MatchString(file.Path) })
	if len(top.Files) == 0 {
		return nil, err
	}
	return []Source{top}, nil
}
