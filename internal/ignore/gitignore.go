// Package ignore matches paths against the patterns of .gitignore and .dockerignore files.
// Paths are relative and clean, with '/' separators.
package ignore

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// A List contains patterns in .gitignore syntax. The last one that matches a path applies.
type List []pattern

type pattern struct {
	segments []string // in the syntax of path.Match, or "**"
	baseName string   // the last segment, if it is literal: a fast rejection for lists of thousands of paths
	negated  bool
	dirOnly  bool
}

// Parse returns the List of lines, or an error for the first invalid pattern.
func Parse(lines []string) (list List, err error) {
	for _, line := range lines {
		if list, err = list.appendLine(line); err != nil {
			return nil, fmt.Errorf("%.80q is not a valid pattern", line)
		}
	}
	return list, nil
}

// ParseFile returns the List in a .gitignore file. As in git, an invalid pattern matches nothing.
func ParseFile(text string) (list List) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\uFEFF")) {
		list, _ = list.appendLine(strings.TrimRight(line, "\r\n"))
	}
	return list
}

func (list List) appendLine(line string) (List, error) {
	for strings.HasSuffix(line, " ") && !strings.HasSuffix(line, `\ `) {
		line = line[:len(line)-1]
	}
	if line == "" || line[0] == '#' {
		return list, nil
	}
	var p pattern
	line, p.negated = strings.CutPrefix(line, "!")
	line, p.dirOnly = strings.CutSuffix(line, "/")
	if !strings.Contains(line, "/") {
		line = "**/" + strings.ReplaceAll(line, "**", "*")
	}
	if strings.HasSuffix(line, "/**") { // matches the contents, but not the directory
		line += "/*"
	}
	for segment := range strings.SplitSeq(strings.TrimPrefix(line, "/"), "/") {
		segment = bracketExpression.ReplaceAllStringFunc(segment, convertBracketExpression)
		if _, err := path.Match(segment, ""); err != nil {
			return list, err
		}
		p.segments = append(p.segments, segment)
	}
	if last := p.segments[len(p.segments)-1]; !strings.ContainsAny(last, `*?[\`) {
		p.baseName = last
	}
	return append(list, p), nil
}

// bracketExpression also matches an escaped character, so that `\[` starts none.
var bracketExpression = regexp.MustCompile(`\\.|\[[!^]?\]?(?:\[:[a-z]+:\]|\\.|[^\]])*\]`)

var expandClasses = strings.NewReplacer(
	"[:alnum:]", "a-zA-Z0-9", "[:alpha:]", "a-zA-Z", "[:blank:]", " \t", "[:cntrl:]", "\x01-\x1f\x7f",
	"[:digit:]", "0-9", "[:graph:]", "!-~", "[:lower:]", "a-z", "[:print:]", " -~",
	"[:punct:]", ":-@!-/[-`{-~", "[:space:]", " \t-\r", "[:upper:]", "A-Z", "[:xdigit:]", "0-9a-fA-F",
).Replace

// convertBracketExpression rewrites what git accepts and path.Match does not.
func convertBracketExpression(expression string) string {
	if expression[0] == '\\' {
		return expression
	}
	opening, set := "[", expression[1:len(expression)-1]
	if strings.HasPrefix(set, "!") || strings.HasPrefix(set, "^") {
		opening, set = "[^", set[1:]
	}
	if len(set) > 1 && strings.HasSuffix(set, "-") && !strings.HasSuffix(set, `\-`) {
		set = set[:len(set)-1] + `\-`
	}
	if strings.HasPrefix(set, "]") || strings.HasPrefix(set, "-") {
		set = `\` + set
	}
	return opening + expandClasses(set) + "]"
}

// Match reports whether list selects name itself. If no pattern matches, decided is false.
func (list List) Match(name string, isDir bool) (selected, decided bool) {
	if len(list) == 0 {
		return false, false
	}
	segments := strings.Split(name, "/")
	baseName := segments[len(segments)-1]
	for i := len(list) - 1; i >= 0; i-- {
		p := &list[i]
		if p.baseName != "" && p.baseName != baseName {
			continue
		}
		if (isDir || !p.dirOnly) && matchSegments(p.segments, segments) {
			return !p.negated, true
		}
	}
	return false, false
}

// MatchInTree reports whether list selects the file name or, if no pattern matches it, its nearest directory.
func (list List) MatchInTree(name string) bool {
	for isDir := false; name != "."; name, isDir = path.Dir(name), true {
		if selected, decided := list.Match(name, isDir); decided {
			return selected
		}
	}
	return false
}

// matchSegments backtracks only to the last "**", so its time is at most quadratic.
func matchSegments(patterns, names []string) bool {
	if len(patterns) == 2 && patterns[0] == "**" { // most patterns
		return matchSegment(patterns[1], names[len(names)-1])
	}
	patternIndex, nameIndex, retryPattern, retryName := 0, 0, -1, 0
	for nameIndex < len(names) {
		switch hasPattern := patternIndex < len(patterns); {
		case hasPattern && patterns[patternIndex] == "**":
			patternIndex++
			retryPattern, retryName = patternIndex, nameIndex
		case hasPattern && matchSegment(patterns[patternIndex], names[nameIndex]):
			patternIndex++
			nameIndex++
		case retryPattern >= 0:
			retryName++
			patternIndex, nameIndex = retryPattern, retryName
		default:
			return false
		}
	}
	return patternIndex == len(patterns)
}

func matchSegment(pattern, name string) bool {
	matched, _ := path.Match(pattern, name) // appendLine has validated it
	return matched
}

// ListPrunableNames returns base names of directories that list selects at any depth.
func (list List) ListPrunableNames() (names []string) {
	for _, p := range list {
		if p.negated {
			names = nil
		} else if len(p.segments) == 2 && p.segments[0] == "**" && !strings.ContainsAny(p.segments[1], `*?[\`) {
			names = append(names, p.segments[1])
		}
	}
	return names
}

// ListBaseNames returns the literal base names in the patterns that are not negated.
// Whether list selects a path with such a name may depend on its directory.
func (list List) ListBaseNames() (names []string) {
	for _, p := range list {
		if !p.negated && p.baseName != "" {
			names = append(names, p.baseName)
		}
	}
	return names
}

// HasSegment reports whether a pattern that is not negated contains name literally.
func (list List) HasSegment(name string) bool {
	return slices.ContainsFunc(list, func(p pattern) bool { return !p.negated && slices.Contains(p.segments, name) })
}

// A Filter combines exclude patterns with the .gitignore files of a tree.
type Filter struct {
	Exclude    List // takes precedence, like git's command line
	gitIgnores map[string]List
}

// AddGitIgnore adds patterns that apply below dir, and override those added for dir before.
func (f *Filter) AddGitIgnore(dir, text string) {
	if f.gitIgnores == nil {
		f.gitIgnores = map[string]List{}
	}
	f.gitIgnores[dir] = append(f.gitIgnores[dir], ParseFile(text)...)
}

// IsIgnored reports whether name is ignored, given that its directory is not.
func (f *Filter) IsIgnored(name string, isDir bool) bool {
	ignored, decided := f.Exclude.Match(name, isDir)
	for dir := name; !decided && dir != "." && len(f.gitIgnores) > 0; {
		dir = path.Dir(dir)
		relative := name
		if dir != "." {
			relative = name[len(dir)+1:]
		}
		ignored, decided = f.gitIgnores[dir].Match(relative, isDir)
	}
	return ignored
}
