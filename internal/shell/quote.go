package shell

import (
	"strings"
	"unicode/utf8"
)

// Quote returns argv as one command line, for a POSIX shell or zsh.
func Quote(argv ...string) string {
	// Quoting every word also disarms keywords, aliases and assignments.
	words := make([]string, len(argv))
	for i, arg := range argv {
		words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
	}
	return strings.Join(words, " ")
}

// QuoteBytes is Quote for a POSIX shell, with a result that is valid UTF-8 even if words are not.
func QuoteBytes(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if utf8.ValidString(word) {
			quoted[i] = Quote(word)
			continue
		}
		text := strings.TrimRight(word, "\n") // command substitution would drop these
		quoted[i] = `"$(printf %b ` + Quote(escapeBytes(text)) + `)"` + Quote(word[len(text):])
	}
	return strings.Join(quoted, " ")
}
