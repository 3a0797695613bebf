package dockerfile

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

const (
	maxExpandedBytes = 16 << 20 // bytes that a file's variables may expand to, in all
	maxNesting       = 32       // of ${a:-${b:-...}}
)

var (
	variableName = regexp.MustCompile(`^(?:\d+|[\pL_][\pL\d_]*|[@*#?$!-])`)
	shellName    = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	operator     = regexp.MustCompile(`^(?::?[-+?]|##?|%%?|//?)`)
	shellEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "`", "\\`")

	errTooLarge = fmt.Errorf("its variables expand to more than %d MiB", maxExpandedBytes>>20)
)

func newLiteral(text string) Word { return Word{Text: text, Shell: shellEscaper.Replace(text)} }

// A scope contains the variables that are known at one point of a Dockerfile.
type scope struct {
	vars     map[string]*Word // nil for an ARG without a value
	inImage  bool             // past FROM, where other variables may be the base image's
	escape   byte
	expanded int
}

// expand removes quotes and escapes and replaces variables, as Docker does.
func (s *scope) expand(text string) (Word, error) {
	return (&lexer{scope: s, rest: text, escape: s.escape, quotes: true}).expandUntil("")
}

// expandBody is expand for a here-document, where quotes are plain text.
func (s *scope) expandBody(text string) (Word, error) {
	return (&lexer{scope: s, rest: text, escape: '\\'}).expandUntil("")
}

// lookup returns a variable's value, and whether the Dockerfile sets it.
func (s *scope) lookup(name string) (value Word, set bool) {
	known, declared := s.vars[name]
	switch {
	case known != nil:
		return *known, true
	case !declared && s.inImage && shellName.MatchString(name):
		return Word{Shell: "${" + name + "}", Inherits: true}, false
	}
	return Word{}, false
}

func (s *scope) countExpansion(bytes int) error {
	if s.expanded += bytes; s.expanded > maxExpandedBytes {
		return errTooLarge
	}
	return nil
}

// A lexer expands one string.
type lexer struct {
	scope   *scope
	rest    string
	escape  byte
	quotes  bool // whether quotes are special
	pattern bool // whether escapes are kept, for the pattern in ${name#pattern}
	depth   int
}

// expandUntil expands up to the closing text, which it consumes, or to the end if that is empty.
func (l *lexer) expandUntil(closing string) (Word, error) {
	var text, shell strings.Builder
	inherits := false
	for !l.consumePrefix(closing) && (l.rest != "" || closing != "") {
		if l.rest == "" {
			return Word{}, fmt.Errorf("a closing %s is missing", closing)
		}
		token, err := l.expandToken(closing == `"`)
		if err != nil {
			return Word{}, err
		}
		text.WriteString(token.Text)
		shell.WriteString(token.Shell)
		inherits = inherits || token.Inherits
	}
	return Word{text.String(), shell.String(), inherits}, nil
}

func (l *lexer) consumePrefix(prefix string) (ok bool) {
	l.rest, ok = strings.CutPrefix(l.rest, prefix)
	return ok && prefix != ""
}

func (l *lexer) consumeMatch(re *regexp.Regexp) string {
	match := re.FindString(l.rest)
	l.consumePrefix(match)
	return match
}

func (l *lexer) consumeByte() string {
	b := l.rest[:min(1, len(l.rest))]
	l.consumePrefix(b)
	return b
}

// expandToken expands one byte, escape, quoted string or variable.
func (l *lexer) expandToken(inQuotes bool) (Word, error) {
	escape := string(l.escape)
	switch next := l.consumeByte(); {
	case next == "$":
		value, err := l.expandVariable()
		if err != nil {
			return Word{}, err
		}
		return value, l.scope.countExpansion(len(value.Text) + len(value.Shell))
	case next == escape && inQuotes && !strings.ContainsAny(l.rest[:min(1, len(l.rest))], `"$`+escape):
		return newLiteral(next), nil
	case next == escape && l.pattern:
		return newLiteral(`\` + l.consumeByte()), nil
	case next == escape:
		return newLiteral(l.consumeByte()), nil
	case next == `"` && l.quotes:
		return l.expandUntil(`"`)
	case next == `'` && l.quotes && !inQuotes:
		quoted, rest, ok := strings.Cut(l.rest, `'`)
		if !ok {
			return Word{}, errors.New("a closing ' is missing")
		}
		l.rest = rest
		return newLiteral(quoted), nil
	default:
		return newLiteral(next), nil
	}
}

// expandVariable expands what follows a $.
func (l *lexer) expandVariable() (Word, error) {
	braced := l.consumePrefix("{")
	name := l.consumeMatch(variableName)
	if name == "" && !braced {
		return newLiteral("$"), nil
	}
	if name != "" && (!braced || l.consumePrefix("}")) {
		value, _ := l.scope.lookup(name)
		return value, nil
	}
	op := l.consumeMatch(operator)
	if name == "" || op == "" {
		return Word{}, fmt.Errorf("bad substitution at %.20q", "${"+name+op+l.rest)
	}
	if l.depth++; l.depth > maxNesting {
		return Word{}, errors.New("its variables are nested too deeply")
	}
	defer func() { l.depth-- }()
	if strings.ContainsAny(op, "#%/") {
		return l.expandPatternOperator(name, op)
	}
	return l.expandConditional(name, op)
}

// expandConditional expands the rest of ${name-word}, ${name+word} or ${name?word}, with or without a colon.
func (l *lexer) expandConditional(name, op string) (Word, error) {
	word, err := l.expandUntil("}")
	if err != nil {
		return Word{}, err
	}
	value, set := l.scope.lookup(name)
	present := set && (value.Text != "" || op[0] != ':')
	result := value
	switch kind := op[len(op)-1]; {
	case kind == '-' && !present, kind == '+' && present:
		result = word
	case kind == '?' && !present && !value.Inherits:
		return Word{}, fmt.Errorf("%s is not set: %q", name, word.Text)
	}
	if value.Inherits && !present {
		if set || strings.ContainsAny(word.Text, "}'") {
			return Word{}, newInheritedError(name)
		}
		result.Shell, result.Inherits = "${"+name+op+word.Shell+"}", true
	}
	return result, nil
}

func newInheritedError(name string) error {
	return fmt.Errorf("the result depends on the value that the base image gives %s", name)
}
