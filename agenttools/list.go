package agenttools

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/ignore"
)

const (
	maxListingSize   = 16 << 20
	maxPatternCount  = 100
	patternSyntaxDoc = "A pattern without a slash matches a file's name at any depth, ** matches any directories, and {a,b} either text."
)

// skippedDirNames are entered only if a pattern names them, as in SearchFiles.
var skippedDirNames = []string{".git", "node_modules"}

type listInput struct {
	Path    string `json:"path,omitzero" help:"The directory. Default: the workspace."`
	Pattern string `json:"pattern,omitzero" help:"A glob, relative to path, such as *.go or src/**/*.{ts,tsx}. Use ** for all files."`
}

func (s *toolSet) newListTool() Tool {
	const description = "Without pattern, list one directory; subdirectories end in /. With pattern, list the files below it that match, " +
		"except in .git and node_modules unless the pattern names them. " + patternSyntaxDoc
	return NewTool("list_files", description, func(ctx context.Context, in listInput) (Result, error) {
		list := s.listDirectory
		if in.Pattern != "" {
			list = s.listMatches
		}
		lines, err := list(ctx, cmp.Or(in.Path, "."), in.Pattern)
		return Result{Text: cmp.Or(joinLines(lines, s.MaxOutput), "[no files]")}, err
	})
}

func (s *toolSet) listDirectory(ctx context.Context, dir, _ string) (lines []string, err error) {
	if dir, err = s.resolvePath(dir); err != nil {
		return nil, err
	}
	entries, err := fs.ReadDir(s.sandbox.FS(ctx, dir), ".")
	for _, entry := range entries {
		lines = append(lines, formatPath(entry.Name())+map[fs.FileMode]string{fs.ModeDir: "/", fs.ModeSymlink: " (symlink)"}[entry.Type()])
	}
	return lines, explainFileError(dir, err)
}

func (s *toolSet) listMatches(ctx context.Context, dir, pattern string) (lines []string, err error) {
	dir, pattern = splitLiteralPrefix(dir, pattern)
	patterns, err := expandPatterns(pattern)
	if err != nil {
		return nil, err
	}
	matcher, err := ignore.Parse(patterns)
	if err != nil {
		return nil, newInputError("pattern: %v", err)
	}
	root, err := s.resolvePath(dir)
	if err != nil {
		return nil, err
	}
	walk := s.walkWithFind
	if !s.Capabilities.Jobs {
		walk = s.walkWithFS
	}
	size := 0
	err = walk(ctx, root, slices.DeleteFunc(slices.Clone(skippedDirNames), matcher.HasSegment), func(name string) error {
		if isSelected, _ := matcher.Match(name, false); isSelected {
			lines = append(lines, formatPath(joinPath(dir, name)))
			if size += len(dir) + len(name); size > maxListingSize {
				return newInputError("more than %d files match; narrow the path or the pattern", len(lines)-1)
			}
		}
		return nil
	})
	slices.Sort(lines)
	if incomplete, ok := errors.AsType[incompleteError](err); ok {
		return append(lines, fmt.Sprintf("[the list may be incomplete: %.300q]", incomplete.error)), nil
	}
	return lines, explainFileError(root, err)
}

// splitLiteralPrefix moves the leading directories of pattern to dir, so that nothing else is walked.
func splitLiteralPrefix(dir, pattern string) (string, string) {
	literal := pattern[:strings.IndexAny(pattern+"*", `*?[{\`)]
	prefix, _, found := strings.CutLast(literal, "/")
	if !found {
		return dir, pattern
	}
	rest := cmp.Or(pattern[len(prefix)+1:], "**")
	if pattern[0] == '/' {
		return cmp.Or(prefix, "/"), "/" + rest
	}
	return joinPath(dir, prefix), "/" + rest
}

// expandPatterns expands the braces in globs, and returns patterns as in .gitignore.
func expandPatterns(globs ...string) (patterns []string, err error) {
	for pending, stepCount := slices.Clone(globs), 0; len(pending) > 0; pending = pending[1:] {
		glob := pending[0]
		if stepCount++; stepCount > maxPatternCount || len(glob) > 4096 {
			return nil, newInputError("the patterns expand to more than %d, or one exceeds 4096 bytes", maxPatternCount)
		}
		start, end := findInnerBraces(glob)
		if end < 0 {
			if strings.HasPrefix(glob, "./") {
				glob = glob[1:]
			} else if strings.HasPrefix(glob, "#") { // not a comment
				glob = `\` + glob
			}
			patterns = append(patterns, glob)
			continue
		}
		for choice := range strings.SplitSeq(glob[start+1:end], ",") {
			pending = append(pending, glob[:start]+choice+glob[end+1:])
		}
	}
	return patterns, nil
}

// findInnerBraces returns the indexes of the first pair of braces that contains a comma and no other pair, or -1.
func findInnerBraces(glob string) (start, end int) {
	var openIndexes []int
	for i := 0; i < len(glob); i++ {
		switch last := len(openIndexes) - 1; {
		case glob[i] == '\\':
			i++
		case glob[i] == '{':
			openIndexes = append(openIndexes, i)
		case glob[i] == '}' && last >= 0:
			if start, openIndexes = openIndexes[last], openIndexes[:last]; strings.Contains(glob[start:i], ",") {
				return start, i
			}
		}
	}
	return -1, -1
}

// An incompleteError reports directories that a walk could not read.
type incompleteError struct{ error }

// walkWithFind calls visit with the relative path of each file below root. It needs one request for any tree.
func (s *toolSet) walkWithFind(ctx context.Context, root string, skippedNames []string, visit func(name string) error) error {
	if info, err := s.sandbox.Stat(ctx, root); err != nil {
		return err
	} else if !info.IsDir() {
		return newInputError("%.200q is not a directory", root)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cmd := s.sandbox.Command(ctx, "find", ".")
	for _, name := range skippedNames {
		cmd.Args = append(cmd.Args, "-name", name, "-prune", "-o")
	}
	cmd.Args = append(cmd.Args, "!", "-type", "d", "-print0")
	stderr := &limitedBuffer{limit: 1000, discardsExcess: true}
	cmd.Dir, cmd.Timeout, cmd.Stderr = root, queryTimeout, stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	names := bufio.NewScanner(stdout)
	names.Split(scanNULTerminated)
	for err == nil && names.Scan() {
		err = visit(strings.TrimPrefix(names.Text(), "./"))
	}
	if err = cmp.Or(err, names.Err()); err != nil {
		cancel()
	}
	err = cmp.Or(err, cmd.Wait())
	if exit, ok := errors.AsType[*rfb.ExitError](err); ok {
		if exit.TimedOut() {
			return newInputError("listing %.200q took more than %v; narrow the path", root, queryTimeout)
		}
		return incompleteError{fmt.Errorf("%s: %s", describeExit(exit.ExitCode(), exit.Signal), stderr.data)}
	}
	return err
}

func scanNULTerminated(data []byte, _ bool) (advance int, token []byte, err error) {
	if name, _, found := bytes.Cut(data, []byte{0}); found {
		return len(name) + 1, name, nil
	}
	return 0, nil, nil
}

// walkWithFS is walkWithFind for an image without find. It needs a request for each directory.
func (s *toolSet) walkWithFS(ctx context.Context, root string, skippedNames []string, visit func(name string) error) error {
	return fs.WalkDir(s.sandbox.FS(ctx, root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case name == "." && !entry.IsDir():
			return newInputError("%.200q is not a directory", root)
		case !entry.IsDir():
			return visit(name)
		case slices.Contains(skippedNames, entry.Name()):
			return fs.SkipDir
		}
		return nil
	})
}
