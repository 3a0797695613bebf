package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/driver"
)

// decodeReferenceBytes decodes a string or an array of bytes with encoding/json.
func decodeReferenceBytes(raw []byte) (data []byte, ok bool) {
	var text string
	if json.Unmarshal(raw, &text) == nil {
		return []byte(text), true
	}
	var numbers []*uint16 // a []uint8 would be base64, and a null would be zero
	if json.Unmarshal(raw, &numbers) != nil {
		return nil, false
	}
	for _, n := range numbers {
		if n == nil || *n > 255 {
			return nil, false
		}
		data = append(data, byte(*n))
	}
	return data, true
}

// assertValueMatchesReference checks that we decode what encoding/json does, and reject the
// arrays that it rejects. In a string we accept raw control bytes.
func assertValueMatchesReference(t *testing.T, raw []byte) {
	raw = trimSpace(raw)
	got, err := Value(raw).AppendTo([]byte("kept"))
	expected, ok := decodeReferenceBytes(raw)
	switch {
	case ok && utf8.Valid(raw) && (err != nil || string(got) != "kept"+string(expected)):
		t.Fatalf("%q decodes as %q, %v; expected %q", raw, got, err, expected)
	case !ok && err == nil && len(raw) > 0 && raw[0] != '"':
		t.Fatalf("%q was accepted as %q", raw, got)
	}
}

func assertObjectMatchesReference(t *testing.T, raw []byte) {
	var reply Reply
	var expected map[string]json.RawMessage
	err := reply.Parse(raw)
	if text, ok := CutSoleString(raw, `{"out":`); ok && (err != nil || !bytes.Equal(text, reply.Out)) {
		t.Fatalf("%q: the fast path returns %q, and the parser %q, %v", raw, text, reply.Out, err)
	}
	if json.Unmarshal(raw, &expected) != nil || expected == nil {
		// Our parser checks a known member only when that is used.
		if splitObject(raw, func([]byte, Value) bool { return false }) && utf8.Valid(raw) && !bytes.ContainsFunc(raw, isControlOrBackslash) {
			t.Fatalf("%q was accepted", raw)
		}
		return
	}
	if err != nil {
		t.Fatalf("%q: %v", raw, err)
	}
	for key, value := range expected {
		if got := reply.findField([]byte(key)); got != nil && !bytes.Equal(*got, value) {
			t.Fatalf("%q: member %s is %q, expected %q", raw, key, *got, value)
		}
	}
}

// assertListMatchesReference checks that what we accept is what encoding/json reads, and returns whether we accept it.
func assertListMatchesReference[T any](t *testing.T, raw []byte, decode func(*Reply) ([]T, error), reference func() ([]T, error)) bool {
	got, err := decode(&Reply{Entries: raw, Matches: raw})
	if err != nil || !utf8.Valid(raw) || !json.Valid(raw) { // a member that is overridden is not checked
		return err == nil
	}
	if expected, err := reference(); err != nil || !slices.EqualFunc(got, expected, func(a, b T) bool { return any(a) == any(b) }) {
		t.Fatalf("%q decodes as %v; expected %v, %v", raw, got, expected, err)
	}
	return true
}

// assertListsMatchReference returns how many of the three list types accept raw.
func assertListsMatchReference(t *testing.T, raw []byte) (kinds int) {
	// Maps, since encoding/json ignores the case of a struct's keys.
	var objects []map[string]json.RawMessage
	failure := json.Unmarshal(raw, &objects)
	member := func(i int, key string, into any) {
		if value := objects[i][key]; value != nil {
			failure = errors.Join(failure, json.Unmarshal(value, into))
		}
	}
	for _, accepted := range []bool{
		assertListMatchesReference(t, raw, (*Reply).DecodePaths, func() (paths []string, err error) {
			err = json.Unmarshal(raw, &paths)
			return paths, err
		}),
		assertListMatchesReference(t, raw, (*Reply).DecodeDirEntries, func() ([]driver.DirEntry, error) {
			entries := make([]driver.DirEntry, len(objects))
			for i := range entries {
				member(i, "name", &entries[i].Name)
				member(i, "is_dir", &entries[i].IsDir)
				entries[i].Size = -1
				member(i, "size", &entries[i].Size)
			}
			return entries, failure
		}),
		assertListMatchesReference(t, raw, (*Reply).DecodeGrepMatches, func() ([]driver.GrepMatch, error) {
			matches := make([]driver.GrepMatch, len(objects))
			for i := range matches {
				member(i, "path", &matches[i].Path)
				member(i, "line", &matches[i].Line)
				member(i, "column", &matches[i].Column)
				member(i, "text", &matches[i].Text)
			}
			return matches, failure
		}),
	} {
		if accepted {
			kinds++
		}
	}
	return kinds
}

var listKinds = map[string]int{
	`[]`: 3, `[ "a" , "\u00e9\n" ]`: 1, `[{"name":"a\"","is_dir":true,"size":null},{"n\u0061me":"b","size":12,"x":[{}]}]`: 1,
	`[{"path":"a","line":1,"column":null,"text":"]}"}]`: 1, `[{"name":"a","path":"b"}]`: 2,
	``: 0, `null`: 0, `["a",]`: 0, `["a"`: 0, `["a"]]`: 0, `[null]`: 0, `[{}]`: 0, `[{"name":1}]`: 0, `[{"name":"a","is_dir":1}]`: 0,
	`[{"name":"a","size":1.5}]`: 0, `[{"name":"a","size":01}]`: 0, `[{"name":"a","size":9223372036854775808}]`: 0, `[{"path":"a","line":"1"}]`: 0,
}

func TestListDecodersMatchEncodingJSON(t *testing.T) {
	for raw, expected := range listKinds {
		if got := assertListsMatchReference(t, []byte(raw)); got != expected {
			t.Errorf("%s is accepted by %d list types, expected %d", raw, got, expected)
		}
	}
}

func isControlOrBackslash(r rune) bool { return r < ' ' || r == '\\' }

func assertEncodingMatchesReference(t *testing.T, data []byte) {
	encodings := [][]byte{AppendNumbers(nil, data)}
	if utf8.Valid(data) {
		encodings = append(encodings, AppendString(nil, data))
	}
	for _, encoded := range encodings {
		if got, ok := decodeReferenceBytes(encoded); !ok || !bytes.Equal(got, data) {
			t.Fatalf("%q encodes as %s", data, encoded)
		}
		assertValueMatchesReference(t, encoded)
	}
}

func TestCodecMatchesEncodingJSON(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	joinRandom := func(maxCount int, fragments ...string) string {
		var text strings.Builder
		for range r.IntN(maxCount) {
			text.WriteString(fragments[r.IntN(len(fragments))])
		}
		return text.String()
	}
	for range 20000 {
		text := `"` + joinRandom(8, "a", "é", "😀", `\n`, `\\`, `\"`, `\/`, `\u00e9`, `\ud83d`, `\uDE00`, `\u0000`, `\x`, `\u12`, "]", "}") + `"`
		list := "[" + joinRandom(12, "0,", "7,", "42,", "199,", "255,", "255,", "256,", "01,", "-1,", " ", "1000,", "1.0,", ",") + joinRandom(2, "9", "200") + "]"
		assertValueMatchesReference(t, []byte(text))
		assertValueMatchesReference(t, []byte(list))
		member := func(key string) string {
			return key + joinRandom(2, " ") + ":" + joinRandom(3, text, list, "null", "true", "-1.5e3", `{"a":[{"b":"]"}]}`, " ")
		}
		assertObjectMatchesReference(t, []byte("{"+member(`"out"`)+joinRandom(3, ","+member(`"d\u0061ta"`), ","+member(`"new"`), " ")+"}"+joinRandom(2, "\r", "x")))
		assertEncodingMatchesReference(t, []byte(joinRandom(20, "a", "\x00", "\x1f", "\"", "\\", "\n", "\t", "\r", "文", "\x7f", joinRandom(2, "\xff"))))
	}
	every := make([]byte, 1000)
	for i := range every {
		every[i] = byte(i)
	}
	assertEncodingMatchesReference(t, every)
}

func FuzzJSON(f *testing.F) {
	for _, seed := range []string{`"a\n\ud83d\ude00"`, `[0,12,255,1,22,133,4, 5]`, `{"out":"x","data":[1],"x":{"y":[null]},"exit_code":0}`} {
		f.Add([]byte(seed))
	}
	for seed := range listKinds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) < 10000 { // encoding/json rejects deeper nesting
			assertValueMatchesReference(t, data)
			assertObjectMatchesReference(t, data)
			assertListsMatchReference(t, data)
			assertEncodingMatchesReference(t, data)
		}
	})
}
