// Package envfile reads the NAME=VALUE files that sbx takes with --envfile.
// It expands no variables and no backslash escapes.
package envfile

import (
	"errors"
	"io"
	"regexp"
	"strings"
	"unicode"
)

const (
	maxSize = 1 << 20
	bom     = "\ufeff"
)

var (
	assignmentPattern = regexp.MustCompile(`^(?:export\s+)?([A-Za-z_][A-Za-z0-9_]*)$`)
	lineEndings       = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

// Read returns the variables that r assigns, and the 1-based numbers of the
// lines that are not an assignment, a comment or blank.
func Read(r io.Reader) (vars map[string]string, skippedLines []int, err error) {
	data, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	switch text := string(data); {
	case err != nil:
		return nil, nil, err
	case len(text) > maxSize:
		return nil, nil, errors.New("file size exceeds 1 MiB")
	case strings.ContainsRune(text, 0):
		return nil, nil, errors.New("file is UTF-16 or binary; save it as UTF-8")
	default:
		vars, skippedLines = parse(lineEndings.Replace(text))
		return vars, skippedLines, nil
	}
}

func parse(text string) (vars map[string]string, skippedLines []int) {
	vars = map[string]string{}
	for lineNumber := 1; text != ""; {
		line, rest, _ := strings.Cut(text, "\n")
		left, _, assigns := strings.Cut(line, "=")
		// Files joined with cat have a BOM in the middle too.
		trimmed := strings.TrimSpace(strings.TrimPrefix(left, bom))
		isBlank, isComment := trimmed == "" && !assigns, strings.HasPrefix(trimmed, "#")
		if name := assignmentPattern.FindStringSubmatch(trimmed); assigns && name != nil {
			vars[name[1]], rest = cutValue(text[len(left)+1:])
		} else if !isBlank && !isComment {
			skippedLines = append(skippedLines, lineNumber)
		}
		lineNumber += strings.Count(text[:len(text)-len(rest)], "\n")
		text = rest
	}
	return vars, skippedLines
}

// cutValue takes the text after a '=' and returns the value and the lines after it.
func cutValue(text string) (value, rest string) {
	line, rest, _ := strings.Cut(text, "\n")
	trimmed := strings.TrimSpace(line)
	if trimmed == "" || trimmed[0] != '"' && trimmed[0] != '\'' {
		return strings.TrimSpace(stripComment(line)), rest
	}
	quoted, afterQuote, closed := cutQuoted(strings.TrimLeftFunc(text, unicode.IsSpace))
	wrapped := len(trimmed) > 1 && trimmed[len(trimmed)-1] == trimmed[0]
	switch {
	case closed && (!wrapped || !strings.Contains(quoted, "\n")):
		return quoted, afterQuote
	case wrapped:
		return trimmed[1 : len(trimmed)-1], rest
	}
	return strings.TrimSpace(stripComment(line)), rest
}

// cutQuoted takes text that starts with a quote. It succeeds if the quote
// closes, on any line, with at most a comment after it.
func cutQuoted(text string) (quoted, rest string, ok bool) {
	for i := 1; i < len(text); i++ {
		if text[i] == text[0] && text[i-1] != '\\' {
			suffix, rest, _ := strings.Cut(text[i+1:], "\n")
			suffix = strings.TrimSpace(suffix)
			return text[1:i], rest, suffix == "" || suffix[0] == '#'
		}
	}
	return "", "", false
}

func stripComment(line string) string {
	afterSpace := false
	for i, r := range line {
		if r == '#' && afterSpace {
			return line[:i]
		}
		afterSpace = unicode.IsSpace(r)
	}
	return line
}
