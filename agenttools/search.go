package agenttools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/rfb/rfb"
)

const (
	maxMatchCount = 2000
	maxMatchSize  = 300
)

type searchInput struct {
	Pattern    string   `json:"pattern" help:"A regular expression in RE2 syntax, matched against each line. Escape characters such as ( and . to match them literally."`
	Path       string   `json:"path,omitzero" help:"The directory or the file to search. Default: the workspace."`
	Include    []string `json:"include,omitzero" help:"Search only the files that match one of these globs, relative to path."`
	IgnoreCase bool     `json:"ignore_case,omitzero" help:"Match letters in either case."`
}

func (s *toolSet) newSearchTool() Tool {
	const description = "Search the contents of files, and return path:line:text for each matching line. " +
		"It skips binary files, and .git and node_modules unless include names them. " + patternSyntaxDoc
	return NewTool("search_files", description, func(ctx context.Context, in searchInput) (Result, error) {
		dir, err := s.resolvePath(cmp.Or(in.Path, "."))
		if err != nil {
			return Result{}, err
		}
		include, err := expandPatterns(in.Include...)
		if err != nil {
			return Result{}, err
		}
		matches, err := s.sandbox.SearchFiles(ctx, dir, in.Pattern, &rfb.SearchOptions{IgnoreCase: in.IgnoreCase, Include: include, MaxMatches: maxMatchCount})
		if err != nil && (len(matches) == 0 || !errors.Is(err, rfb.ErrTruncated)) {
			return Result{}, explainFileError(cmp.Or(in.Path, "."), err)
		}
		lines := make([]string, len(matches))
		for i, match := range matches {
			name := path.Clean(match.Path)
			if !path.IsAbs(in.Path) {
				name = strings.TrimPrefix(name, strings.TrimSuffix(path.Clean(s.Dir), "/")+"/")
			}
			lines[i] = fmt.Sprintf("%s:%d:%s", formatPath(name), match.Line, formatExcerpt(match))
		}
		text := cmp.Or(joinLines(lines, s.MaxOutput), "[no matches]")
		if err != nil {
			text = appendNote(text, "the search stopped after %d matches; narrow the path or the pattern", len(matches))
		}
		return Result{Text: text}, nil
	})
}

// formatExcerpt returns the part of a long line around the start of the match.
func formatExcerpt(match rfb.GrepMatch) string {
	if len(match.Text) <= maxMatchSize {
		return match.Text
	}
	start := max(0, min(match.Column-maxMatchSize/3, len(match.Text)-maxMatchSize))
	excerpt := strings.ToValidUTF8(match.Text[start:start+maxMatchSize], "")
	return fmt.Sprintf("%s [bytes %d to %d of %d]", excerpt, start+1, start+maxMatchSize, len(match.Text))
}
