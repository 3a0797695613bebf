package agenttools

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// maxNestingDepth bounds the recursion of a functionScanner.
const maxNestingDepth = 200

var (
	functionHeader = regexp.MustCompile(`^(?:function[ \t]+(\w+)(?:[ \t]*\([ \t]*\))?|(\w+)[ \t]*\([ \t]*\))`)
	patternEnd     = regexp.MustCompile(`^[ \t]*[|)]`) // a word before it is a pattern of case
	removeQuotes   = strings.NewReplacer(`\`, "", `'`, "", `"`, "").Replace
	closingTokens  = map[string]string{"{": "}", "(": ")", "if": "fi", "case": "esac", "for": "done", "while": "done", "until": "done"}
	// commandPrefixes are the reserved words that a command follows.
	commandPrefixes = []string{"{", "!", "if", "then", "elif", "else", "while", "until", "do"}
)

type shellFunction struct{ name, source string }

// findFunctions returns the functions that a POSIX shell script defines outside subshells, in order.
// It is for dash and BusyBox, which cannot print a function. The script itself always runs unmodified.
func findFunctions(script string) []shellFunction {
	s := &functionScanner{text: script}
	s.scanCommands("")
	return s.functions
}

// formatFunctionRecords returns the code that save.sh evaluates.
func formatFunctionRecords(functions []shellFunction) string {
	var code strings.Builder
	for _, f := range functions {
		fmt.Fprintf(&code, "__rfb_function_names=\"$__rfb_function_names %s\" __rfb_function_%[1]s='%s'\n", f.name, strings.ReplaceAll(f.source, "'", `'\''`))
	}
	return code.String()
}

// A functionScanner parses enough of the shell's grammar to find where a definition starts and ends.
type functionScanner struct {
	text         string
	index, depth int
	heredocs     []heredoc // their bodies follow the next newline
	functions    []shellFunction
}

type heredoc struct {
	delimiter  string
	stripsTabs bool
}

func (s *functionScanner) getRest() string { return s.text[min(s.index, len(s.text)):] }

func (s *functionScanner) skipPrefix(prefix string) bool {
	found := strings.HasPrefix(s.getRest(), prefix)
	if found {
		s.index += len(prefix)
	}
	return found
}

// skipUntil stops before delimiter, or at the end.
func (s *functionScanner) skipUntil(delimiter string) string {
	skipped, _, _ := strings.Cut(s.getRest(), delimiter)
	s.index += len(skipped)
	return skipped
}

func (s *functionScanner) skipBlanks() {
	for s.skipPrefix(" ") || s.skipPrefix("\t") || s.skipPrefix("\\\n") {
	}
	if s.skipPrefix("#") {
		s.skipUntil("\n")
	}
}

// enterNesting abandons a script that is nested too deeply. The caller defers the result.
func (s *functionScanner) enterNesting() (leave func()) {
	if s.depth++; s.depth > maxNestingDepth {
		s.index = len(s.text)
	}
	return func() { s.depth-- }
}

// scanCommands consumes a list of commands and its closing token, and reports whether there was one.
func (s *functionScanner) scanCommands(closer string) (isClosed bool) {
	defer s.enterNesting()()
	outerCount := len(s.functions)
	var name string // of the function whose body is next, or has just ended
	var start, end int
	for isCommandStart := closer != "esac"; ; {
		s.skipBlanks()
		if isCommandStart && name == "" {
			if header := functionHeader.FindStringSubmatch(s.getRest()); header != nil {
				name, start, end = header[1]+header[2], s.index, 0
				s.index += len(header[0])
			}
		}
		token, isOperator := s.scanToken()
		if name != "" && end != 0 && (token == "" || isOperator || token == closer) {
			s.functions, name = append(s.functions, shellFunction{name, s.text[start:end]}), ""
		}
		switch inner := closingTokens[token]; {
		case token == "" || token == closer && (isCommandStart || isOperator):
			if closer == ")" {
				s.functions = s.functions[:outerCount]
			}
			return token != ""
		case closer == "esac" && !isCommandStart && token == "in":
			isCommandStart = true
		case inner != "" && (isOperator || isCommandStart && !patternEnd.MatchString(s.getRest())):
			count := len(s.functions)
			if !s.scanCommands(inner) {
				s.functions = s.functions[:count]
				return false
			}
			if name != "" { // a definition in a function's body has not run
				s.functions = s.functions[:count]
			}
			isCommandStart, end = true, s.index
		case isOperator:
			isCommandStart = true
		default: // after a body, this is a redirection
			isCommandStart, end = isCommandStart && slices.Contains(commandPrefixes, token), s.index
		}
	}
}

// scanToken returns a word, a redirection or a control operator, or "" at the end.
func (s *functionScanner) scanToken() (token string, isOperator bool) {
	s.skipBlanks()
	start := s.index
	switch rest := s.getRest(); {
	case rest == "":
		return "", false
	case s.skipPrefix("\n"):
		s.skipHeredocs()
		return "\n", true
	case strings.ContainsAny(rest[:1], ";&|()"):
		s.index++
		return rest[:1], true
	case s.skipPrefix("<<<"), s.skipPrefix(">&"), s.skipPrefix("<&"), s.skipPrefix(">|"):
	case s.skipPrefix("<<"):
		stripsTabs := s.skipPrefix("-")
		s.skipBlanks()
		s.heredocs = append(s.heredocs, heredoc{removeQuotes(s.scanWord(wordDelimiters)), stripsTabs})
	case s.skipPrefix("<"), s.skipPrefix(">"):
	default:
		s.scanWord(wordDelimiters)
	}
	return s.text[start:s.index], false
}

func (s *functionScanner) skipHeredocs() {
	for _, doc := range s.heredocs {
		for isEnd := false; !isEnd && s.getRest() != ""; s.skipPrefix("\n") {
			line := s.skipUntil("\n")
			isEnd = line == doc.delimiter || doc.stripsTabs && strings.TrimLeft(line, "\t") == doc.delimiter
		}
	}
	s.heredocs = nil
}

const wordDelimiters = " \t\n;&|()<>"

// scanWord stops before one of delimiters that is outside quotes and substitutions.
func (s *functionScanner) scanWord(delimiters string) string {
	defer s.enterNesting()()
	start := s.index
	scanNested := func(closer string) {
		s.scanWord(closer)
		s.skipPrefix(closer)
	}
	for s.index < len(s.text) && !strings.ContainsAny(s.text[s.index:s.index+1], delimiters) {
		switch {
		case s.skipPrefix(`\`):
			s.index = min(s.index+1, len(s.text))
		case delimiters != `"` && s.skipPrefix("'"):
			s.skipUntil("'")
			s.skipPrefix("'")
		case s.skipPrefix(`"`):
			scanNested(`"`)
		case s.skipPrefix("`"):
			scanNested("`")
		case s.skipPrefix("${"):
			scanNested("}")
		case s.skipPrefix("$(("): // in which << is a shift
			scanNested(")")
			s.skipPrefix(")")
		case delimiters == ")" && s.skipPrefix("("):
			scanNested(")")
		case s.skipPrefix("$("):
			s.scanCommands(")")
		default:
			s.index++
		}
	}
	return s.text[start:s.index]
}
