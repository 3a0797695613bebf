package msgpack

import (
	"bytes"
	"encoding/hex"
	"math"
	"reflect"
	"strings"
	"testing"
)

// wrapInMessage returns the message {"v": value} from a value's bytes in hex.
func wrapInMessage(t testing.TB, value string) []byte {
	t.Helper()
	data, err := hex.DecodeString("81a176" + value)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

type form struct {
	hex   string
	value any
}

var shortestForms = []form{
	{"c0", nil}, {"c2", false}, {"c3", true},
	{"00", int64(0)}, {"7f", int64(127)}, {"cc80", int64(128)}, {"cd0100", int64(256)},
	{"ce00010000", int64(1 << 16)}, {"cf0000000100000000", int64(1 << 32)}, {"cf7fffffffffffffff", int64(math.MaxInt64)},
	{"ff", int64(-1)}, {"e0", int64(-32)}, {"d0df", int64(-33)}, {"d080", int64(-128)}, {"d1ff7f", int64(-129)},
	{"d2ffff7fff", int64(-32769)}, {"d38000000000000000", int64(math.MinInt64)},
	{"cb3ff8000000000000", 1.5},
	{"a0", ""}, {"a3e69687", "文"}, {"bf" + strings.Repeat("61", 31), strings.Repeat("a", 31)},
	{"d920" + strings.Repeat("61", 32), strings.Repeat("a", 32)},
	{"da0100" + strings.Repeat("61", 256), strings.Repeat("a", 256)},
	{"db00010000" + strings.Repeat("61", 1<<16), strings.Repeat("a", 1<<16)},
	{"c400", []byte{}}, {"c40200ff", []byte{0, 255}}, {"c50100" + strings.Repeat("00", 256), make([]byte, 256)},
	{"c600010000" + strings.Repeat("00", 1<<16), make([]byte, 1<<16)},
	{"90", []any{}}, {"92c3a0", []any{true, ""}}, {"dc0010" + strings.Repeat("c0", 16), make([]any, 16)},
	{"dd00010000" + strings.Repeat("c0", 1<<16), make([]any, 1<<16)},
	{"80", Map{}}, {"82a161c0a162c2", Map{"b": false, "a": nil}},
}

var otherForms = []form{
	{"ca3fc00000", 1.5}, {"cfffffffffffffffff", float64(math.MaxUint64)}, {"d30000000000000001", int64(1)},
	{"db0000000161", "a"}, {"de0001a161c3", Map{"a": true}}, {"df00000001a161c3", Map{"a": true}},
	{"d40000", nil}, {"d6ff00000001", nil}, {"d800" + strings.Repeat("00", 16), nil},
	{"c70001", nil}, {"c8000101aa", nil}, {"c90000000101aa", nil},
}

func TestEncodeWritesShortestForm(t *testing.T) {
	for _, f := range shortestForms {
		if got := Encode(Map{"v": f.value}); !bytes.Equal(got, wrapInMessage(t, f.hex)) {
			t.Errorf("got %.20x, expected the value %.40s", got, f.hex)
		}
	}
}

func TestDecodeReadsEveryFormAndRejectsTruncation(t *testing.T) {
	for _, f := range append(otherForms, shortestForms...) {
		data := wrapInMessage(t, f.hex)
		if got, err := Decode(data); err != nil || !reflect.DeepEqual(got, Map{"v": f.value}) {
			t.Errorf("%.40s: got %.40v, %v", f.hex, got, err)
		}
		for length := max(0, len(data)-40); length < len(data); length++ {
			if _, err := Decode(data[:length]); err == nil {
				t.Errorf("%.40s: the first %d bytes were accepted", f.hex, length)
			}
		}
	}
}

func TestDecodeRejectsInvalidMessages(t *testing.T) {
	wide := "dcffff" + strings.Repeat("c0", math.MaxUint16)
	for value, expected := range map[string]string{
		"c1":                           "invalid format byte",
		"c0c0":                         "1 bytes follow",
		"8101c0":                       "key is not a string",
		"c6ffffffff":                   "truncated",
		"ddffffffff":                   "more than 131072 values",
		"93" + strings.Repeat(wide, 3): "more than 131072 values",
		strings.Repeat("91", 1e6):      "deeper than 32",
	} {
		if _, err := Decode(wrapInMessage(t, value)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.20s: got %v, expected %q", value, err, expected)
		}
	}
	if _, err := Decode([]byte{fixArray}); err == nil {
		t.Error("an array was accepted as a message")
	}
}

func FuzzDecode(f *testing.F) {
	for _, seed := range append(otherForms, shortestForms...) {
		if len(seed.hex) < 100 {
			f.Add(wrapInMessage(f, seed.hex))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := Decode(data)
		if err != nil {
			return
		}
		if _, err := Decode(data[:len(data)-1]); err == nil {
			t.Fatal("a truncated message was accepted")
		}
		canonical := Encode(m)
		if again, err := Decode(canonical); err != nil || !bytes.Equal(Encode(again), canonical) {
			t.Fatalf("got %v, %v, expected %v", again, err, m)
		}
	})
}
