package shell

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/rfb/rfb/internal/driver"
)

// Find implements driver.RPC.
func (s *Shell) Find(ctx context.Context, dir, pattern string) ([]string, error) {
	text, err := s.collectOutput(ctx, findScript, treeCallTimeout, maxResultBytes, dir, driver.EscapeGlob(pattern))
	if isFatal(err) {
		return nil, err
	}
	paths := strings.Split(text, "\x00")
	paths = paths[:len(paths)-1]
	for i, path := range paths {
		paths[i] = strings.TrimPrefix(path, "./")
		if err := CheckFound(path); err != nil {
			return nil, err
		}
	}
	slices.Sort(paths)
	return driver.LimitResults(paths, err)
}

// Grep implements driver.RPC. In a directory it skips symlinks and unreadable files, as the RFB agent does.
func (s *Shell) Grep(ctx context.Context, path, pattern string) ([]driver.GrepMatch, error) {
	// To grep, a newline would separate two patterns.
	firstLine, _, _ := strings.Cut(pattern, "\n")
	text, err := s.collectOutput(ctx, grepScript, treeCallTimeout, maxGrepBytes, path, firstLine, formatInt(driver.MaxResults+1), "\n")
	if isFatal(err) {
		return nil, err
	}
	matches, rest := parseMatches(text, path, pattern)
	if rest != "" && err == nil {
		return nil, driver.NewDecodeError("the output of the guest's grep is malformed at %.100q", rest)
	}
	for _, match := range matches {
		if err := CheckFound(match.Path); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(matches, func(a, b driver.GrepMatch) int {
		return cmp.Or(strings.Compare(a.Path, b.Path), cmp.Compare(a.Line, b.Line))
	})
	return driver.LimitResults(matches, err)
}

// CheckFound rejects a search result outside the directory searched.
func CheckFound(path string) error {
	if slices.Contains(strings.Split(path, "/"), "..") {
		return driver.NewDecodeError("the guest found %.80q, which is outside the directory", path)
	}
	return nil
}

// parseMatches returns the matches in the output of grep.sh, and what it could
// not parse. single is the path of a file whose name is announced as empty.
func parseMatches(text, single, pattern string) (matches []driver.GrepMatch, rest string) {
	var announced string
	for text != "" {
		if text[0] == 0 {
			name, rest, ended := strings.Cut(text[1:], "\x00")
			if !ended {
				break
			}
			announced, text = cmp.Or(strings.TrimPrefix(name, "./"), single), rest
			continue
		}
		record, rest, ended := strings.Cut(text, "\n")
		path := announced
		if named, ok := strings.CutPrefix(record, "./"); ok {
			path, record, _ = strings.Cut(named, ":")
		}
		digits, content, _ := strings.Cut(record, ":")
		line, err := strconv.Atoi(digits)
		if !ended || err != nil || line < 1 || path == "" {
			break
		}
		if strings.Contains(content+"\n", pattern) {
			matches = append(matches, driver.GrepMatch{Path: path, Line: line, Text: strings.TrimSuffix(content, "\r")})
		}
		text = rest
	}
	return matches, text
}
