package ignore

import (
	"io/fs"
	"path"
	"strings"
	"testing"
	"unicode/utf8"
)

// FuzzDockerList checks a rule without ** against path.Match, and that no directory
// is skipped when a negated pattern keeps something in it.
func FuzzDockerList(f *testing.F) {
	f.Add("*/[a-c].g?", "d/b.go/x")
	f.Add("a/**/b", "a/x/y/b")
	f.Add(`\[a+(`, "[a+(")
	f.Add(`[\0]`, "0")
	f.Add(`[\d]`, "1")
	f.Add(`[[:digit:]]`, "d]")
	f.Fuzz(func(t *testing.T, pattern, name string) {
		list, err := ParseDockerignore("**\n!" + pattern)
		if err != nil || len(list) != 2 || !fs.ValidPath(name) || name == "." || !utf8.ValidString(pattern) {
			return
		}
		kept, matched := !list.IsIgnored(name), false
		for dir := name; dir != "."; dir = path.Dir(dir) {
			ok, _ := path.Match(strings.Join(list[1].segments, "/"), dir)
			matched = matched || ok
			if kept && list.IsIgnored(dir) && !list.MayKeepBelow(dir) {
				t.Fatalf("!%s keeps %q, but %q would not be read", pattern, name, dir)
			}
		}
		// path.Match does not backtrack over a class that matches "/".
		if kept != matched && !strings.Contains(pattern, "**") && !(strings.Contains(pattern, "[") && strings.Contains(name, "/")) {
			t.Fatalf("%q on %q: got %v, expected %v", pattern, name, kept, matched)
		}
	})
}
