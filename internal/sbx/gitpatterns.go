package sbx

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rfb/rfb"
)

// selectComparedFiles returns options for a baseline. They select no more than
// selectCopiedFiles does, and also exclude the future files that git would ignore.
func (p *project) selectComparedFiles(ctx context.Context) (*rfb.DirOptions, error) {
	opts := &rfb.DirOptions{GitIgnore: true}
	for _, r := range p.repositories {
		patterns, err := r.listPatterns(ctx)
		if err != nil {
			return nil, fmt.Errorf("reading git's ignore patterns in %s: %w", r.dir, err)
		}
		opts.Exclude = append(opts.Exclude, patterns...)
	}
	opts.Exclude = append(opts.Exclude, p.selectCopiedFiles().Exclude...)
	return opts, nil
}

// listPatterns returns the ignore patterns of r that GitIgnore would miss, relative to the project and in rising precedence.
func (r *repository) listPatterns(ctx context.Context) (patterns []string, err error) {
	if r.prefix != "" { // an outer repository's patterns do not apply
		patterns = append(patterns, "!"+formatLiteralPattern(r.prefix)+"**")
	}
	addFile := func(file, dirFromFile, fileDir string) {
		for _, line := range readPatternFile(file) {
			patterns = append(patterns, rebasePattern(line, dirFromFile, r.prefix+fileDir)...)
		}
	}
	output, err := r.newGitCommand(ctx, "rev-parse", "--git-path", "info/exclude", "--show-prefix").Output()
	if err != nil {
		return nil, err
	}
	infoExclude, dirFromRoot, _ := strings.Cut(strings.TrimSuffix(string(output), "\n"), "\n")
	if !filepath.IsAbs(infoExclude) {
		infoExclude = filepath.Join(r.dir, infoExclude)
	}
	addFile(r.findExcludesFile(ctx), dirFromRoot, "")
	addFile(infoExclude, dirFromRoot, "")
	for rest := dirFromRoot; rest != ""; _, rest, _ = strings.Cut(rest, "/") {
		addFile(filepath.Join(r.dir, strings.Repeat("../", strings.Count(rest, "/")), ".gitignore"), rest, "")
	}
	var dirs []string
	for _, name := range slices.Concat(r.included, r.ignored) {
		if dir, base := path.Split(name); base == ".gitignore" {
			dirs = append(dirs, dir)
		}
	}
	slices.Sort(dirs) // parents first
	outerCount := len(patterns)
	for _, dir := range dirs {
		addFile(filepath.Join(r.dir, dir, ".gitignore"), "", dir)
	}
	// Unless these must override the outer patterns, GitIgnore is better: it follows the sandbox's edits to them.
	hasNegation := slices.ContainsFunc(patterns[outerCount:], func(pattern string) bool { return pattern[0] == '!' })
	if r.prefix == "" && (outerCount == 0 || !hasNegation) {
		patterns = patterns[:outerCount]
	}
	exceptions, err := r.listTrackedExceptions(ctx)
	return append(patterns, exceptions...), err
}

func (r *repository) findExcludesFile(ctx context.Context) string {
	if output, err := r.newGitCommand(ctx, "config", "--path", "core.excludesFile").Output(); err == nil {
		return strings.TrimSuffix(string(output), "\n")
	}
	home, _ := os.UserHomeDir()
	return filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "git", "ignore")
}

// listTrackedExceptions returns the patterns that include tracked files although git's patterns match them.
func (r *repository) listTrackedExceptions(ctx context.Context) (patterns []string, err error) {
	files, err := r.listFiles(ctx, "--cached", "--ignored")
	if len(files) == 0 {
		return nil, err
	}
	parents := map[string]bool{}
	for _, file := range files {
		for dir := path.Dir(file); dir != "."; dir = path.Dir(dir) {
			parents["./"+dir] = true // the prefix disables pathspec magic
		}
	}
	cmd := r.newGitCommand(ctx, "check-ignore", "--no-index", "--stdin", "-z")
	cmd.Stdin = strings.NewReader(strings.Join(slices.Sorted(maps.Keys(parents)), "\x00"))
	output, _ := cmd.Output() // it exits 1 if none is ignored
	for _, dir := range splitAtNUL(output) {
		pattern := formatLiteralPattern(r.prefix + strings.TrimPrefix(dir, "./"))
		patterns = append(patterns, "!"+pattern, pattern+"/*")
	}
	for _, file := range files {
		patterns = append(patterns, "!"+formatLiteralPattern(r.prefix+file))
	}
	return patterns, nil
}

// readPatternFile omits comments, blank lines and the invalid patterns that DirOptions would reject.
func readPatternFile(file string) (lines []string) {
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	text, _ := os.ReadFile(file) // as in git, an unreadable file has no patterns
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\uFEFF")) {
		line = strings.TrimRight(line, "\r\n")
		for strings.HasSuffix(line, " ") && !strings.HasSuffix(line, `\ `) {
			line = line[:len(line)-1]
		}
		isInvalid := slices.ContainsFunc(strings.Split(line, "/"), func(segment string) bool {
			_, err := matchSegment(segment, "")
			return err != nil
		})
		if strings.Trim(line, "!/") != "" && line[0] != '#' && !isInvalid {
			lines = append(lines, line)
		}
	}
	return lines
}

func matchSegment(pattern, name string) (bool, error) {
	return path.Match(strings.ReplaceAll(pattern, "[!", "[^"), name)
}

// rebasePattern converts a line of an ignore file. It keeps what applies below the directory
// removedPrefix, and moves that below addedPrefix. Each prefix is "", or ends in a slash.
func rebasePattern(line, removedPrefix, addedPrefix string) (patterns []string) {
	body, isNegated := strings.CutPrefix(line, "!")
	body, isDirOnly := strings.CutSuffix(body, "/")
	if !strings.Contains(body, "/") {
		body = "**/" + body
	}
	remainders := []string{strings.TrimPrefix(body, "/")}
	for name := range strings.FieldsFuncSeq(removedPrefix, func(r rune) bool { return r == '/' }) {
		var next []string
		for _, remainder := range remainders {
			next = append(next, consumeSegment(remainder, name)...)
		}
		slices.Sort(next)
		remainders = slices.Compact(next)
	}
	for _, remainder := range remainders {
		pattern := formatLiteralPattern(addedPrefix) + remainder
		if isNegated {
			pattern = "!" + pattern
		}
		if isDirOnly {
			pattern += "/"
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}

// consumeSegment returns what can remain of pattern inside the directory name.
func consumeSegment(pattern, name string) []string {
	first, rest, hasRest := strings.Cut(pattern, "/")
	switch matches, _ := matchSegment(first, name); {
	case first == "**" && hasRest:
		return append(consumeSegment(rest, name), pattern)
	case first == "**":
		return []string{pattern}
	case matches && hasRest:
		return []string{rest}
	}
	return nil
}
