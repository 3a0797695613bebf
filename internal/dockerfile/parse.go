package dockerfile

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	instructionNames = strings.Fields(`ADD ARG CMD COPY ENTRYPOINT ENV EXPOSE FROM HEALTHCHECK
		LABEL MAINTAINER ONBUILD RUN SHELL STOPSIGNAL USER VOLUME WORKDIR`)
	directive = regexp.MustCompile(`(?i)^\s*#\s*(syntax|escape|check)\s*=\s*(.+?)\s*$`)
)

// A parser turns physical lines into instructions, by BuildKit's rules.
type parser struct {
	build     *Build
	lines     []string
	lineCount int // lines consumed, which is also the number of the last one
	escape    byte
}

// parse fills in Instructions from Text, up to Heredocs, and returns the escape character.
func (b *Build) parse() (escape byte, err error) {
	p := &parser{build: b, lines: strings.Split(b.Text, "\n"), escape: '\\'}
	if err := p.parseDirectives(); err != nil {
		return 0, err
	}
	for {
		start, line := p.readLogicalLine()
		if start == 0 {
			return p.escape, nil
		}
		if line == "" {
			continue
		}
		in, err := p.parseInstruction(start, line)
		if err != nil {
			return 0, err
		}
		in.lastLine = p.lineCount
		b.Instructions = append(b.Instructions, in)
	}
}

// parseDirectives reads the parser directives in the file's leading comments.
func (p *parser) parseDirectives() error {
	seen := map[string]bool{}
	for i, line := range p.lines {
		match := directive.FindStringSubmatch(line)
		if match == nil {
			break
		}
		name, value := strings.ToLower(match[1]), match[2]
		if seen[name] {
			return p.build.newLineError(i+1, "the %s directive is given twice", name)
		}
		seen[name] = true
		if name == "escape" {
			if value != `\` && value != "`" {
				return p.build.newLineError(i+1, "the escape character must be \\ or `, not %q", value)
			}
			p.escape = value[0]
		}
	}
	return nil
}

// readLogicalLine joins the next instruction's lines. At the end of the file, start is 0.
func (p *parser) readLogicalLine() (start int, line string) {
	var joined strings.Builder
	more := true
	for more && p.lineCount < len(p.lines) {
		physical := p.lines[p.lineCount]
		p.lineCount++
		if trimmed := strings.TrimSpace(physical); trimmed == "" || trimmed[0] == '#' {
			continue
		}
		if start == 0 {
			start = p.lineCount
		}
		physical, more = p.cutContinuation(physical)
		joined.WriteString(physical)
	}
	line = strings.TrimSpace(joined.String())
	if more && line != "" {
		p.build.unterminatedLine = line
		if _, continues := p.cutContinuation(line); continues {
			p.build.unterminatedLine += string(p.escape) // doubled, it continues nothing
		}
	}
	return start, line
}

func (p *parser) cutContinuation(line string) (rest string, continues bool) {
	escape := string(p.escape)
	rest, continues = strings.CutSuffix(strings.TrimRight(line, " \t"), escape)
	if !continues || strings.HasSuffix(rest, escape) {
		return line, false
	}
	return rest, true
}

func (p *parser) parseInstruction(start int, line string) (Instruction, error) {
	in := p.splitInstruction(line)
	in.Line = start
	switch {
	case !slices.Contains(instructionNames, in.Name):
		word, _ := cutWord(line)
		return in, p.build.newLineError(start, "unknown instruction %.40q", word)
	case in.Text == "":
		return in, p.build.RejectInstruction(in, "its arguments are missing")
	}
	if err := p.parseHeredocs(&in); err != nil {
		return in, err
	}
	// Platforms take JSON, whose encoding would silently replace invalid UTF-8.
	if !utf8.ValidString(line) || slices.ContainsFunc(in.Heredocs, func(h Heredoc) bool { return !utf8.ValidString(h.Body) }) {
		return in, p.build.RejectInstruction(in, "its text is not UTF-8; save the file as UTF-8")
	}
	return in, nil
}

// splitInstruction leaves each flag's value as written, in Value.Text.
func (p *parser) splitInstruction(line string) Instruction {
	name, rest := cutWord(line)
	in := Instruction{Name: strings.ToUpper(name)}
	for strings.HasPrefix(rest, "--") {
		var flag string
		if flag, rest = cutQuoted(rest, p.escape); flag == "--" {
			break
		}
		name, value, _ := strings.Cut(flag[2:], "=")
		in.Flags = append(in.Flags, Flag{name, Word{Text: value}})
	}
	in.Text = rest
	if !strings.HasPrefix(rest, "[") || json.Unmarshal([]byte(rest), &in.Exec) != nil {
		in.Exec = nil
	}
	return in
}

// cutWord splits s at its first run of white space.
func cutWord(s string) (word, rest string) {
	end := strings.IndexFunc(s, unicode.IsSpace)
	if end < 0 {
		return s, ""
	}
	return s[:end], strings.TrimLeftFunc(s[end:], unicode.IsSpace)
}

// cutQuoted is cutWord for white space that is neither quoted nor escaped.
// The word keeps its quotes and escapes.
func cutQuoted(s string, escape byte) (word, rest string) {
	var quote rune
	escaped := false
	for i, r := range s {
		switch {
		case escaped:
			escaped = false
		case r == rune(escape) && quote != '\'':
			escaped = true
		case quote != 0:
			if r == quote {
				quote = 0
			}
		case r == '"' || r == '\'':
			quote = r
		case unicode.IsSpace(r):
			return s[:i], strings.TrimLeftFunc(s[i:], unicode.IsSpace)
		}
	}
	return s, ""
}

func splitQuotedWords(s string, escape byte) []string {
	var words []string
	for s != "" {
		var word string
		word, s = cutQuoted(s, escape)
		words = append(words, word)
	}
	return words
}
