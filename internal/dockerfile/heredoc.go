package dockerfile

import (
	"fmt"
	"regexp"
	"strings"
)

var (
	heredocOpener = regexp.MustCompile(`^\d*<<(-?)([^<]*)$`)
	// After "<< ", only a plain name opens a document: $((1 << 4)) is arithmetic.
	spacedName = regexp.MustCompile(`^["'\\]?[A-Za-z_][\w.-]*["']?$`)
	unquote    = strings.NewReplacer(`"`, "", `'`, "", `\`, "")
)

// parseHeredocs reads the bodies of the here-documents that an instruction opens.
func (p *parser) parseHeredocs(in *Instruction) error {
	opener := *in
	if in.Name == "ONBUILD" {
		opener = p.splitInstruction(in.Text)
	}
	if opener.Exec != nil || opener.Name != "RUN" && opener.Name != "COPY" && opener.Name != "ADD" {
		return nil
	}
	// An unclosed quote absorbs the appended words; Docker then sees no here-document.
	if probe := splitQuotedWords(opener.Text+" . .", '\\'); probe[len(probe)-1] != "." {
		return nil
	}
	words := splitQuotedWords(opener.Text, '\\')
	for i, word := range words {
		match := heredocOpener.FindStringSubmatch(word)
		if match == nil {
			continue
		}
		quoted := match[2]
		if quoted == "" && i+1 < len(words) && spacedName.MatchString(words[i+1]) {
			quoted = words[i+1]
		}
		name := unquote.Replace(quoted)
		if name == "" {
			continue
		}
		body, err := p.readHeredocBody(name, match[1] == "-")
		if err != nil {
			return p.build.RejectInstruction(*in, err.Error())
		}
		in.Heredocs = append(in.Heredocs, Heredoc{Name: name, Body: body, Expand: !strings.ContainsAny(quoted, `"'`)})
	}
	return nil
}

func (p *parser) readHeredocBody(name string, trimTabs bool) (string, error) {
	var lines strings.Builder
	hint := ""
	for p.lineCount < len(p.lines) {
		line := p.lines[p.lineCount]
		p.lineCount++
		if trimTabs {
			line = strings.TrimLeft(line, "\t")
		}
		if line == name {
			return lines.String(), nil
		}
		if hint == "" && strings.TrimSpace(line) == name {
			hint = fmt.Sprintf("; remove the white space around it on line %d", p.lineCount)
		}
		lines.WriteString(line + "\n")
	}
	return "", fmt.Errorf("no line %q ends its here-document%s", name, hint)
}

// GetScript returns what a shell-form RUN passes to the shell: Text with its
// here-documents. If Text is only a here-document, that is the script; Docker
// then runs it as a program if it starts with "#!".
func (in Instruction) GetScript() string {
	if len(in.Heredocs) == 1 && len(removeHeredocOpeners(in.Text)) == 0 {
		return in.Heredocs[0].Body
	}
	var script strings.Builder
	script.WriteString(in.Text)
	for _, doc := range in.Heredocs {
		script.WriteString("\n" + doc.Body + doc.Name)
	}
	return script.String()
}

// removeHeredocOpeners returns the words of text that do not open a here-document.
func removeHeredocOpeners(text string) []string {
	var kept []string
	words := splitQuotedWords(text, '\\')
	for i := 0; i < len(words); i++ {
		if match := heredocOpener.FindStringSubmatch(words[i]); match == nil {
			kept = append(kept, words[i])
		} else if match[2] == "" {
			i++
		}
	}
	return kept
}
