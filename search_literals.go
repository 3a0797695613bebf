package rfb

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxRequiredLiterals keeps a guest's filter short.
const maxRequiredLiterals = 64

// findRequiredLiterals returns strings of which every match of expression contains
// at least one, or nil if there are none. With ignoreCase, ASCII letters may differ in case.
func findRequiredLiterals(expression *regexp.Regexp) (literals []string, ignoreCase bool) {
	parsed, _ := syntax.Parse(expression.String(), syntax.Perl) // it has compiled
	var find func(*syntax.Regexp) []string
	find = func(node *syntax.Regexp) (found []string) {
		switch node.Op {
		case syntax.OpLiteral:
			isFolded := node.Flags&syntax.FoldCase != 0
			ignoreCase = ignoreCase || isFolded
			return findLongestSearchableRun(string(node.Rune), isFolded)
		case syntax.OpCapture, syntax.OpPlus, syntax.OpConcat:
			for _, child := range node.Sub {
				if candidate := find(child); getShortestLength(candidate) > getShortestLength(found) {
					found = candidate
				}
			}
		case syntax.OpAlternate:
			for _, child := range node.Sub {
				alternative := find(child)
				if found = append(found, alternative...); alternative == nil || len(found) > maxRequiredLiterals {
					return nil
				}
			}
		}
		return found
	}
	literals = find(parsed.Simplify())
	return literals, ignoreCase
}

// findLongestSearchableRun omits the characters that a byte-wise search would treat differently.
func findLongestSearchableRun(literal string, isFolded bool) []string {
	runs := strings.FieldsFunc(literal, func(r rune) bool {
		foldsOutsideASCII := r >= utf8.RuneSelf || strings.ContainsRune("KkSs", r) // as to U+212A and U+017F
		return r == 0 || r == '\n' || r == utf8.RuneError || isFolded && foldsOutsideASCII
	})
	if len(runs) == 0 {
		return nil
	}
	return []string{slices.MaxFunc(runs, compareLengths)}
}

func getShortestLength(literals []string) int {
	if len(literals) == 0 {
		return 0
	}
	return len(slices.MinFunc(literals, compareLengths))
}

func compareLengths(a, b string) int { return len(a) - len(b) }
