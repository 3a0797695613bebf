package rfb

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"path"
	"regexp"
	"slices"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/ignore"
)

const (
	// maxSearchResultSize bounds the memory of one search's matches, and of one line.
	maxSearchResultSize = 64 << 20
	matchOverhead       = 64
)

// SearchOptions configures [Sandbox.SearchFiles].
type SearchOptions struct {
	IgnoreCase bool
	// Include, unless empty, selects the files to search, and Exclude removes files.
	// Both hold patterns as in .gitignore. .git and node_modules are searched only
	// if a pattern of Include names them.
	Include, Exclude []string
	MaxMatches       int // zero is no limit other than 64 MiB of results
}

// A GrepMatch is one line found by [Sandbox.SearchFiles] or [Sandbox.Grep].
type GrepMatch struct {
	Path   string
	Line   int    // from 1
	Column int    // in bytes, from 1; from Grep, zero unless the guest reports one
	Text   string // without its line ending
}

// SearchFiles returns the lines that match pattern, in [regexp] syntax, in the files
// below dir, sorted by path and line. dir may also be one file. It skips symlinks and
// binary files, which contain a NUL byte. Each Path starts with dir, so ReadFile accepts it.
// If there are more than MaxMatches, the first ones come with [ErrTruncated].
func (s *Sandbox) SearchFiles(ctx context.Context, dir, pattern string, opts *SearchOptions) ([]GrepMatch, error) {
	search, invalid := newFileSearch(pattern, derefOrZero(opts))
	invalid = cmp.Or(checkPath("the directory", dir), invalid)
	return s.call(ctx, "search in "+quotePath(dir), readOnly, invalid, func(guest driver.Guest) ([]GrepMatch, error) {
		search := *search
		err := search.run(ctx, guest, dir)
		if err != nil && !errors.Is(err, ErrTruncated) {
			return nil, err
		}
		return search.matches, err
	})
}

// A fileSearch matches lines on the client, so that the syntax is Go's on every
// image. The guest only omits files that lack the pattern's literals.
type fileSearch struct {
	expression       *regexp.Regexp
	include, exclude ignore.List
	maxMatches       int

	matches    []GrepMatch
	resultSize int
	lineBuffer []byte
}

func newFileSearch(pattern string, o SearchOptions) (*fileSearch, error) {
	exclude := slices.Clone(o.Exclude)
	include, includeErr := parsePatterns("Include", o.Include)
	for _, name := range []string{".git", "node_modules"} {
		if !include.HasSegment(name) {
			exclude = append(exclude, name)
		}
	}
	excludeList, excludeErr := parsePatterns("Exclude", exclude)
	if err := cmp.Or(checkPattern(pattern), includeErr, excludeErr, checkNotNegative("MaxMatches", o.MaxMatches)); err != nil {
		return nil, err
	}
	if o.IgnoreCase {
		pattern = "(?i)" + pattern
	}
	expression, err := regexp.Compile(pattern)
	if err != nil {
		return nil, driver.NewValidationError("the pattern is invalid: %v", err)
	}
	return &fileSearch{expression: expression, include: include, exclude: excludeList, maxMatches: cmp.Or(o.MaxMatches, math.MaxInt)}, nil
}

func (s *fileSearch) run(ctx context.Context, guest driver.Guest, dir string) error {
	options := driver.ListOptions{Recursive: true, PruneNames: s.exclude.ListPrunableNames()}
	options.ContainsAny, options.IgnoreCase = findRequiredLiterals(s.expression)
	entries, err := guest.ListDir(ctx, dir, options)
	if errors.Is(err, ErrNotDir) {
		var file driver.FileInfo
		file, err = guest.Stat(ctx, dir, true)
		file.Name = path.Base(dir)
		dir, entries = driver.JoinPath(path.Dir(dir), "."), []driver.FileInfo{file}
	}
	if err = cmp.Or(err, checkListing(entries)); err != nil {
		return err
	}
	files := slices.DeleteFunc(entries, func(info driver.FileInfo) bool { return !info.Mode.IsRegular() || !s.isSelected(info.Name) })
	s.lineBuffer = make([]byte, 64<<10)
	return guest.DownloadTree(ctx, dir, files, func(info driver.FileInfo, content io.Reader) error {
		return s.searchFile(driver.JoinPath(dir, info.Name), content)
	})
}

func (s *fileSearch) isSelected(name string) bool {
	for parent, isDir := name, false; parent != "."; parent, isDir = path.Dir(parent), true {
		if excluded, _ := s.exclude.Match(parent, isDir); excluded {
			return false
		}
	}
	return len(s.include) == 0 || s.include.MatchInTree(name)
}

var errBinaryFile = errors.New("binary file")

func (s *fileSearch) searchFile(name string, content io.Reader) error {
	previousCount, previousSize := len(s.matches), s.resultSize
	lines := bufio.NewScanner(content)
	lines.Buffer(s.lineBuffer, maxSearchResultSize)
	lines.Split(scanTextLines)
	for number := 1; lines.Scan(); number++ {
		line := lines.Bytes()
		if number == 1 {
			line = bytes.TrimPrefix(line, []byte("\uFEFF"))
		}
		location := s.expression.FindIndex(line)
		if location == nil {
			continue
		}
		if s.resultSize += len(line) + matchOverhead; len(s.matches) == s.maxMatches || s.resultSize > maxSearchResultSize {
			return driver.NewRemoteError(ErrTruncated, "the result is truncated after %d matches; narrow the search", len(s.matches))
		}
		s.matches = append(s.matches, GrepMatch{Path: name, Line: number, Column: location[0] + 1, Text: string(line)})
	}
	switch err := lines.Err(); err {
	case errBinaryFile:
		s.matches, s.resultSize = s.matches[:previousCount], previousSize
		return nil
	case bufio.ErrTooLong:
		return driver.NewRemoteError(ErrTruncated, "%q has a line of over %d bytes; exclude it", name, maxSearchResultSize)
	default:
		return err
	}
}

// scanTextLines is [bufio.ScanLines], but fails at a NUL byte without buffering its entire line.
func scanTextLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	advance, line, err = bufio.ScanLines(data, atEOF)
	if bytes.IndexByte(data[:cmp.Or(advance, len(data))], 0) >= 0 {
		return 0, nil, errBinaryFile
	}
	return advance, line, err
}
