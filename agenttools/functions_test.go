package agenttools

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// functionCases mark each definition with « and ».
var functionCases = []string{
	"«f() { :; }»",
	"«f ( )\n# comment }\n{\n:\n}» # comment\n«g() ( cd / )»;«h() if a; then b; fi» && c",
	"«f() { echo } '}' \"}\" \\} ${a:-\"}\"} `echo }`; } >&2 2>/dev/null»\ng",
	"«f() { cat <<-'E' <<F\n}\n\tE\n'\nF\n}»",
	"«f() { case $1 in (a | done) b ;; if) c ;; *) { d; } esac; }»; «g() { for x in done; do :; done; }»",
	"«f() { a=$(case b in b) echo \")\" ;; esac) c=$((1 << (2 + 1))); }»\n«g() { :; }»",
	"if a; then «f() { :; }»; fi; { «g() { :; }» }",
	"«function f { :; }»\n«function g() { :; }»",
	"«f() { g() { :; }; }»",
	"cat <<E\nf() { :; }\nE\necho 'g() { :; }' \"it's h() { :; }\" # i() { :; }\n(j() { :; }); a=$(k() { :; })",
	"f() { echo 'unterminated",
	strings.Repeat("$(", 1000),
}

func TestFindFunctionsReturnsCompleteDefinitions(t *testing.T) {
	for _, marked := range functionCases {
		var got, expected []string
		for _, match := range regexp.MustCompile(`(?s)«(.*?)»`).FindAllStringSubmatch(marked, -1) {
			expected = append(expected, match[1])
		}
		for _, function := range findFunctions(strings.NewReplacer("«", "", "»", "").Replace(marked)) {
			got = append(got, function.source)
		}
		if !slices.Equal(got, expected) {
			t.Errorf("got %q, expected %q", got, expected)
		}
	}
}

func FuzzFindFunctions(f *testing.F) {
	for _, marked := range functionCases {
		f.Add(strings.NewReplacer("«", "", "»", "").Replace(marked))
	}
	f.Fuzz(func(t *testing.T, script string) {
		for _, function := range findFunctions(script) {
			if !strings.Contains(script, function.source) || !strings.Contains(function.source, function.name) {
				t.Errorf("%q is not a definition in %q", function, script)
			}
		}
	})
}
