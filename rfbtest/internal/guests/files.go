package guests

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/rfb/rfb/internal/fake/vm"
	"github.com/rfb/rfb/internal/wire"
)

// File actions that the two RFB guests share.

const maxGrepFile = 16 << 20

// trimWorkspace strips a leading /workspace from a guest's path.
func trimWorkspace(name string) string {
	if name == "/workspace" {
		return "."
	}
	return strings.TrimPrefix(name, "/workspace/")
}

func hasParentSegment(name string) bool { return slices.Contains(strings.Split(name, "/"), "..") }

// resolveInWorkspace returns the host path for a relative name, unless a symlink leads out of the workspace.
func (s *Sandbox) resolveInWorkspace(name string) (hostPath string, ok bool) {
	existing, missing := filepath.Join(s.Workspace, name), ""
	for {
		if resolved, err := filepath.EvalSymlinks(existing); err == nil {
			inside, err := filepath.Rel(s.Workspace, resolved)
			return filepath.Join(resolved, missing), err == nil && filepath.IsLocal(inside)
		}
		if existing == s.Workspace || existing == filepath.Dir(existing) {
			return filepath.Join(existing, missing), existing == s.Workspace
		}
		existing, missing = filepath.Dir(existing), filepath.Join(filepath.Base(existing), missing)
	}
}

// open does not wait for a named pipe's writer, which would keep the sandbox from closing.
func open(name string) (*os.File, error) { return os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) }

// readDir lists dir in the file system's order, as the real guests do.
func readDir(dir string) ([]fs.FileInfo, error) {
	file, err := open(dir)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Readdir(-1)
}

func buildDirEntry(info fs.FileInfo, sized bool) object {
	entry := object{"name": info.Name(), "is_dir": info.IsDir(), "size": nil}
	if sized {
		entry["size"] = info.Size()
	}
	return entry
}

// walk visits what is below root, following no symlink, until visit returns fs.SkipAll.
func walk(root, dir string, readDir func(string) ([]fs.FileInfo, error), visit func(name string, info fs.FileInfo) error) error {
	entries, err := readDir(filepath.Join(root, dir))
	for _, info := range entries {
		name := path.Join(dir, info.Name())
		if err = visit(name, info); err == nil && info.IsDir() {
			err = walk(root, name, readDir, visit)
		}
		if err != nil {
			break
		}
	}
	return err
}

// find returns up to limit paths below root, and whether it reached the limit.
func find(root string, limit int64, matchesEntry func(fs.FileInfo) bool) (object, error) {
	matches := []string{}
	err := walk(root, "", readDir, func(name string, info fs.FileInfo) error {
		if int64(len(matches)) >= limit {
			return fs.SkipAll
		}
		if matchesEntry(info) {
			matches = append(matches, name)
		}
		return nil
	})
	if err != nil && err != fs.SkipAll {
		return nil, err
	}
	return object{"matches": matches, "truncated": int64(len(matches)) >= limit}, nil
}

// compileGlob matches complete names against a pattern whose only wildcard is '*'.
func compileGlob(pattern string) func(string) bool {
	quoted := regexp.QuoteMeta(string(replaceInvalidUTF8([]byte(pattern))))
	return regexp.MustCompile(`(?s)^` + strings.ReplaceAll(quoted, `\*`, `.*`) + `$`).MatchString
}

// readSearchable returns the contents of a file that grep searches, or else nil.
func readSearchable(name string, info fs.FileInfo) []byte {
	if !info.Mode().IsRegular() || info.Size() > maxGrepFile {
		return nil
	}
	data, _ := os.ReadFile(name)
	return data
}

// readRange returns the reply to a read, which is encoded here because bulk transfers wait on it.
func readRange(name string, offset, limit int64) ([]byte, error) {
	file, err := open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return nil, syscall.EISDIR
	}
	if info.Mode().Type() == fs.ModeNamedPipe { // the real guests wait for a writer
		return nil, syscall.ESPIPE
	}
	data := make([]byte, max(0, min(limit, info.Size()-offset)))
	n, err := file.ReadAt(data, offset)
	if err != nil && err != io.EOF {
		return nil, err
	}
	encodeResult := wire.AppendNumbers([]byte(`{"data":`), data[:n])
	return fmt.Appendf(encodeResult, `,"total_bytes":%d,"truncated":%t}`, info.Size(), offset+int64(n) < info.Size()), nil
}

// store writes data to name, creating its parents. flag is os.O_APPEND or os.O_TRUNC.
func store(name string, flag int, data []byte) error {
	if parent, err := os.Stat(filepath.Dir(name)); err == nil && !parent.IsDir() {
		return fs.ErrExist
	}
	if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	return vm.WriteFile(name, flag, bytes.NewReader(data))
}

// finishWrite applies a write's mode, which the old guests ignore, and returns its reply.
func (s *Sandbox) finishWrite(name string, req request, written int) ([]byte, error) {
	if mode := req.getNumber("mode", -1); mode >= 0 && !s.Old {
		if err := os.Chmod(name, fs.FileMode(mode).Perm()); err != nil {
			return nil, err
		}
	}
	return marshal(object{"bytes_written": written}), nil
}

// encodeResult turns an operation's result into its reply.
func encodeResult(result object, err error) ([]byte, error) { return marshal(result), err }

var errNoData = errors.New("data is required")
