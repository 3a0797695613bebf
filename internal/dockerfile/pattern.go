package dockerfile

import (
	"regexp"
	"strings"
)

// expandPatternOperator expands the rest of ${name#pattern}, ${name%pattern} or
// ${name/pattern/replacement}, or of their doubled forms.
func (l *lexer) expandPatternOperator(name, op string) (Word, error) {
	pattern, replacement, err := l.readPatternOperands(op)
	if err != nil {
		return Word{}, err
	}
	value, _ := l.scope.lookup(name)
	if value.Inherits || pattern.Inherits || replacement.Inherits {
		return Word{}, newInheritedError(name)
	}
	// Matching and replacing both cost up to the product of the lengths.
	if err := l.scope.countExpansion(min(len(value.Text)+1, 1<<15) * min(len(pattern.Text)+len(replacement.Text), 1<<15)); err != nil {
		return Word{}, err
	}
	if err := l.scope.countExpansion(len(value.Text)); err != nil {
		return Word{}, err
	}
	edited, err := applyPatternOperator(op, value.Text, pattern.Text, replacement.Text)
	return newLiteral(edited), err
}

func (l *lexer) readPatternOperands(op string) (pattern, replacement Word, err error) {
	defer func(outer bool) { l.pattern = outer }(l.pattern)
	l.pattern = true
	if op[0] != '/' {
		pattern, err = l.expandUntil("}")
		return pattern, Word{}, err
	}
	if pattern, err = l.expandUntil("/"); err != nil {
		return Word{}, Word{}, err
	}
	l.pattern = false
	replacement, err = l.expandUntil("}")
	return pattern, replacement, err
}

func applyPatternOperator(op, value, pattern, replacement string) (string, error) {
	// Each expression captures what is kept before the match and after it.
	expr := map[string]string{
		"#":  `^()` + translateWildcards(pattern, ".*?") + `(.*)$`,
		"##": `^()` + translateWildcards(pattern, ".*") + `(.*)$`,
		"%":  `^(.*)` + translateWildcards(pattern, ".*") + `()$`,
		"%%": `^(.*?)` + translateWildcards(pattern, ".*") + `()$`,
		"/":  `^(.*?)` + translateWildcards(pattern, ".*") + `(.*)$`,
		"//": translateWildcards(pattern, ".*"),
	}[op]
	re, err := regexp.Compile("(?s)" + expr)
	if err != nil {
		return "", err
	}
	if op == "//" {
		return re.ReplaceAllLiteralString(value, replacement), nil
	}
	if kept := re.FindStringSubmatch(value); kept != nil {
		return kept[1] + replacement + kept[2], nil
	}
	return value, nil
}

// translateWildcards translates a pattern of *, ? and backslash escapes into a regular expression.
func translateWildcards(pattern, star string) string {
	var expr strings.Builder
	escaped := false
	for _, r := range pattern {
		switch {
		case escaped || !strings.ContainsRune(`*?\`, r):
			expr.WriteString(regexp.QuoteMeta(string(r)))
		case r == '*':
			expr.WriteString(star)
		case r == '?':
			expr.WriteString(".")
		}
		escaped = !escaped && r == '\\'
	}
	return expr.String()
}
