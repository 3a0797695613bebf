// Package filetree walks a local tree, and decides which of a guest's entries are
// safe to create in one. Transfers and change sets share it, so that they agree.
package filetree

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/rfb/rfb/internal/driver"
)

const (
	GitIgnoreName = ".gitignore"
	// MaxGitIgnoreSize bounds the total size of a remote tree's .gitignore files.
	MaxGitIgnoreSize = 16 << 20

	// Prefixes of the temporary names that this SDK creates in a local tree.
	DownloadTempPrefix = ".rfb-download-"
	ApplyTempPrefix    = ".rfb-apply-"
)

// An Entry describes a file by its path in a tree, with '/' separators.
type Entry = driver.FileInfo

// Walk calls visit for "." and each entry below it, parents first, less temporary
// files and what isIgnored matches. onGitIgnore, unless nil, receives a directory's
// .gitignore file before isIgnored sees its entries. An unreadable file is an error.
func Walk(src fs.FS, isIgnored func(name string, isDir bool) bool, onGitIgnore func(dir, text string), visit func(Entry) error) error {
	return fs.WalkDir(src, ".", func(name string, entry fs.DirEntry, err error) error {
		var info Entry
		switch {
		case err != nil:
		case name != "." && (isTempName(entry.Name()) || isIgnored(name, entry.IsDir())):
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		default:
			info, err = describeEntry(src, name, entry)
		}
		if err == nil && onGitIgnore != nil && entry.IsDir() {
			err = loadGitIgnore(src, name, onGitIgnore)
		}
		switch {
		case errors.Is(err, fs.ErrNotExist) && name != ".": // it vanished during the walk
			return nil
		case err != nil:
			return err
		}
		return visit(info)
	})
}

func isTempName(name string) bool {
	return strings.HasPrefix(name, DownloadTempPrefix) || strings.HasPrefix(name, ApplyTempPrefix)
}

func describeEntry(src fs.FS, name string, entry fs.DirEntry) (Entry, error) {
	stat, err := entry.Info()
	if err != nil {
		return Entry{}, err
	}
	info := Entry{Name: name, Mode: stat.Mode().Type() | stat.Mode().Perm(), ModTime: stat.ModTime()}
	switch info.Mode.Type() {
	case fs.ModeSymlink:
		info.Link, err = fs.ReadLink(src, name)
	case 0:
		info.Size = stat.Size()
		if info.Mode&0o444 != 0o444 { // it may be unreadable
			var file fs.File
			if file, err = src.Open(name); err == nil {
				file.Close()
			}
		}
	}
	return info, err
}

func loadGitIgnore(src fs.FS, dir string, onGitIgnore func(dir, text string)) error {
	name := path.Join(dir, GitIgnoreName)
	if info, err := fs.Lstat(src, name); err != nil || !info.Mode().IsRegular() { // git follows no symlink here
		return nil
	}
	text, err := fs.ReadFile(src, name)
	onGitIgnore(dir, string(text))
	return err
}

// A RootFS is [os.Root.FS] for names that need not be UTF-8.
type RootFS struct{ Root *os.Root }

func (r RootFS) Open(name string) (fs.File, error) {
	file, err := r.Root.Open(name)
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (r RootFS) Lstat(name string) (fs.FileInfo, error) { return r.Root.Lstat(name) }

func (r RootFS) ReadLink(name string) (string, error) {
	target, err := r.Root.Readlink(name)
	return filepath.ToSlash(target), err
}
