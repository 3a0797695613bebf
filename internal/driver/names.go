package driver

import "regexp"

// A NamePattern validates an ID or a tag. Its length is checked separately, because
// a counted repetition is slow to compile, at the start of every program.
type NamePattern struct {
	expression *regexp.Regexp
	maxLength  int
}

// NewNamePattern panics if expression is invalid.
func NewNamePattern(expression string, maxLength int) NamePattern {
	return NamePattern{regexp.MustCompile(expression), maxLength}
}

// MatchString reports whether name is valid.
func (p NamePattern) MatchString(name string) bool {
	return len(name) <= p.maxLength && p.expression.MatchString(name)
}
