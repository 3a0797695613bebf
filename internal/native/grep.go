package native

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
	"github.com/rfb/rfb/internal/wire"
)

const (
	// maxGrepBytes is the largest file that the guests search, and the most text that Grep returns.
	maxGrepBytes = 16 << 20
	// maxZeroBootGrepBytes keeps ZBRT's reply within a frame even if every byte
	// matches and is escaped. The guest leaves a larger request unanswered.
	maxZeroBootGrepBytes = 2 << 20
)

// Grep implements driver.RPC. It uses the guest's own search where that is complete.
func (f *files) Grep(ctx context.Context, where, pattern string) (matches []driver.GrepMatch, err error) {
	searchable, err := f.canSearchNatively(ctx, where)
	if err != nil {
		return nil, err
	}
	if searchable {
		request := wire.FileRequest{Op: wire.OpGrep, Path: where, Pattern: pattern, MaxResults: driver.MaxResults}
		matches, err = requestList(ctx, f, request, (*wire.Reply).DecodeGrepMatches)
	}
	if !searchable || needsExactSearch(len(matches), err) || !f.isZeroBoot() && isNearReplyLimit(matches) {
		if all, exactErr := f.grepExactly(ctx, where, pattern); len(all) >= len(matches) || exactErr == nil {
			matches, err = all, exactErr
		}
	}
	for i, match := range matches {
		if err := shell.CheckFound(match.Path); err != nil {
			return nil, err
		}
		matches[i].Text = strings.TrimSuffix(strings.TrimSuffix(match.Text, "\n"), "\r")
	}
	slices.SortStableFunc(matches, func(a, b driver.GrepMatch) int {
		return cmp.Or(strings.Compare(a.Path, b.Path), a.Line-b.Line)
	})
	return matches, err
}

// needsExactSearch recognizes the failures of the RFB agent's grep: an entry
// vanished, the path is a single file, or the reply reached a size limit.
func needsExactSearch(matchCount int, err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, driver.ErrNotDir) ||
		errors.Is(err, driver.ErrTruncated) && matchCount < driver.MaxResults ||
		err != nil && strings.Contains(err.Error(), "response too large")
}

// isNearReplyLimit reports whether the agent may have stopped at its limit on the
// JSON size of matches, which version 0.0.1 does not flag.
func isNearReplyLimit(matches []driver.GrepMatch) bool {
	size := 0
	for _, match := range matches {
		size += len(wire.AppendString(nil, match.Path+match.Text)) + len(`{"line":1,"path":"","text":},`)
	}
	return size > driver.MaxChunk/2 && len(matches) < driver.MaxResults
}

// canSearchNatively reports whether the guest's grep of where would neither
// block on a named pipe, nor skip a large file, nor alter a name.
func (f *files) canSearchNatively(ctx context.Context, where string) (bool, error) {
	entries, err := f.listAllEntries(ctx, where)
	switch {
	case isTransportError(err) || errors.Is(err, fs.ErrNotExist): // ZBRT's grep would report no matches
		return false, err
	case errors.Is(err, driver.ErrNotDir):
		info, err := f.Stat(ctx, where, true)
		return err == nil && info.Mode.IsRegular() && info.Size <= maxZeroBootGrepBytes, err
	case errors.Is(err, driver.ErrTruncated) || errors.Is(err, errors.ErrUnsupported):
		return false, nil
	}
	var totalSize int64
	for _, entry := range entries {
		if entry.Mode.IsRegular() {
			totalSize += entry.Size
		}
		special := entry.Mode.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0
		if special || entry.Size > maxGrepBytes || !isNativePath(entry.Name) {
			return false, nil
		}
	}
	return !f.isZeroBoot() || totalSize <= maxZeroBootGrepBytes, nil
}

// listAllEntries lists a tree without opening any file. On the RFB agent's minimal image, symlinks are irregular.
func (f *files) listAllEntries(ctx context.Context, dir string) (infos []driver.FileInfo, err error) {
	if useShell, err := f.selectShell(ctx, dir); err != nil {
		return nil, err
	} else if useShell {
		return f.shell.ListDir(ctx, dir, driver.ListOptions{Recursive: true})
	}
	err = f.walkTree(ctx, dir, func(name string, entry driver.DirEntry) error {
		if entry.Size < 0 && !entry.IsDir {
			infos = append(infos, driver.FileInfo{Name: name, Mode: fs.ModeIrregular})
		} else if !entry.IsDir {
			infos = append(infos, driver.FileInfo{Name: name, Size: entry.Size})
		}
		return nil
	})
	return infos, err
}

// grepExactly runs the image's grep or, on a minimal image, searches in the client.
func (f *files) grepExactly(ctx context.Context, where, pattern string) ([]driver.GrepMatch, error) {
	if useShell, err := f.selectShell(ctx, where); err != nil {
		return nil, err
	} else if useShell {
		return f.shell.Grep(ctx, where, pattern)
	}
	search := lineSearch{pattern: pattern}
	files, listErr := f.listAllEntries(ctx, where)
	if errors.Is(listErr, driver.ErrNotDir) {
		err := driver.StreamFile(ctx, f.Download, where, driver.FileInfo{Name: where}, search.scanFile)
		return search.matches, err
	}
	if listErr != nil && !errors.Is(listErr, driver.ErrTruncated) {
		return nil, listErr
	}
	files = slices.DeleteFunc(files, func(file driver.FileInfo) bool { return file.Size == 0 }) // or a pipe
	err := f.DownloadTree(ctx, where, files, search.scanFile)
	return search.matches, cmp.Or(err, listErr)
}

// A lineSearch collects the lines that contain a literal pattern.
type lineSearch struct {
	pattern  string
	matches  []driver.GrepMatch
	textSize int
}

func (s *lineSearch) scanFile(file driver.FileInfo, contents io.Reader) error {
	lines := bufio.NewScanner(contents)
	lines.Buffer(nil, maxGrepBytes)
	for number := 1; lines.Scan(); number++ {
		if !strings.Contains(lines.Text()+"\n", s.pattern) {
			continue
		}
		if s.textSize += len(lines.Bytes()); len(s.matches) == driver.MaxResults || s.textSize > maxGrepBytes {
			return errResultLimit
		}
		s.matches = append(s.matches, driver.GrepMatch{Path: file.Name, Line: number, Text: lines.Text()})
	}
	switch err := lines.Err(); {
	case err == bufio.ErrTooLong:
		return errResultLimit
	case errors.Is(err, driver.ErrIsDir) || errors.Is(err, fs.ErrPermission): // ZBRT lists a symlink as a file
		return nil
	default:
		return err
	}
}
