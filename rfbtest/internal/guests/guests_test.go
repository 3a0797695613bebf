package guests

import (
	"bytes"
	"encoding/json"
	"path"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzGlob(f *testing.F) {
	f.Add("*.go", "a.go")
	f.Add("a?[*]", "a?[\n]")
	f.Add(`\*.`, `\ab`)
	literal := strings.NewReplacer(`\`, `\\`, `?`, `\?`, `[`, `\[`)
	f.Fuzz(func(t *testing.T, pattern, name string) {
		got := compileGlob(pattern)(name)
		if !utf8.ValidString(pattern) || !utf8.ValidString(name) || strings.Contains(name, "/") {
			return // no guest sees such a pair; it only must not panic
		}
		if expected, err := path.Match(literal.Replace(pattern), name); err != nil || got != expected {
			t.Errorf("glob(%q)(%q) = %t; path.Match returns %t, %v", pattern, name, got, expected, err)
		}
	})
}

// Wherever output is split, a client reassembles the same text.
func FuzzFindRuneBoundary(f *testing.F) {
	f.Add([]byte("a\xe4\xbd"), []byte("\xa0b"))
	f.Add([]byte("\xff\xf0\x9f\x98"), []byte("x"))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		all, boundary := append(bytes.Clone(first), second...), findRuneBoundary(first)
		if got := string(replaceInvalidUTF8(all[:boundary])) + string(replaceInvalidUTF8(all[boundary:])); got != string(replaceInvalidUTF8(all)) || len(first)-boundary >= utf8.UTFMax {
			t.Errorf("%q split at %d gives %q", all, boundary, got)
		}
	})
}

func FuzzASCIILine(f *testing.F) {
	f.Add("é😀\x00\xff\u2028")
	f.Fuzz(func(t *testing.T, text string) {
		line := encodeASCIILine(object{"out": text})
		var got map[string]string
		err := json.Unmarshal(line, &got)
		if err != nil || got["out"] != string(replaceInvalidUTF8([]byte(text))) || utf8.RuneCount(line) != len(line) {
			t.Errorf("%q became %s: %v", text, line, err)
		}
	})
}

func FuzzParseBulkWrite(f *testing.F) {
	for _, seed := range []string{`{"data":[1,2],"append":true}`, `{"x":{"data":[1]},"data":"array"}`, `{"data":[1],"data":[[2]]}`, `{"data":["]"]}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		got, ok := parseBulkWrite(data)
		if !ok {
			return
		}
		var expected request
		if json.Unmarshal(data, &expected) == nil {
			if !reflect.DeepEqual(got, expected) {
				t.Errorf("%s = %s, expected %s", data, got, expected)
			}
		} else if _, err := got.getValue("data").AppendTo(nil); err == nil {
			t.Errorf("%s is not JSON, yet its data decodes", data)
		}
	})
}
