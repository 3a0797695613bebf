package agenttools

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestEditPreservesLineEndings(t *testing.T) {
	for _, c := range [][4]string{
		{"a\r\nb\r\n", "a\nb", "a\nx\nb", "a\r\nx\r\nb\r\n"},
		{"a\r\nb", "b", "b\nc", "a\r\nb\r\nc"},
		{"a\r\nb", "a", "x\na", "x\r\na\r\nb"},
		{"a\nb\n", "a\r\nb", "x\r\ny", "x\ny\n"},
		{"a\r\nb\nc\r\nd\n", "a\nb\nc\nd\n", "a\nb\nC\nd\n", "a\r\nb\nC\r\nd\n"},
		{"caf\xe9\r\nb\r\n", "\nb", "", "caf\xe9\r\n"},
		{"a\rb", "b", "c", "a\rc"},
		{"é", "é", "è", "è"},
	} {
		if got, _, err := (edit{OldText: c[1], NewText: c[2]}).applyTo(c[0]); err != nil || got != c[3] {
			t.Errorf("%q: got %q (%v), expected %q", c[:3], got, err, c[3])
		}
	}
}

func TestEditErrorsSayHowToCorrectThem(t *testing.T) {
	for _, c := range [][4]string{
		{"aaa", "aa", "b", "occurs 2 times"},
		{"\tif a {\n", "    if a {", "b", "different white space"},
		{"a", "", "b", "old_text is empty"},
		{"a", "a", "a", "the same"},
		{strings.Repeat("a\n", 50), "a", "b", "occurs 50 times"},
	} {
		if _, _, err := (edit{OldText: c[1], NewText: c[2]}).applyTo(c[0]); err == nil || !strings.Contains(err.Error(), c[3]) {
			t.Errorf("%q: got %v, expected %q", c[:3], err, c[3])
		}
	}
	if _, _, err := (edit{"a", strings.Repeat("b", 1<<20), true}).applyTo(strings.Repeat("a", 1<<20)); err != errTooLarge {
		t.Errorf("got %v, expected errTooLarge", err)
	}
}

func TestEditEqualsReplaceAllInEitherLineEnding(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	generateText := func(maxSize int) (text string) {
		for range random.IntN(maxSize + 1) {
			text += []string{"a", "b", "\n", "é"}[random.IntN(4)]
		}
		return text
	}
	for range 5000 {
		text, e := generateText(20)+"\n", edit{generateText(3), generateText(4), true}
		convert := strings.NewReplacer("\n", []string{"\n", "\r\n"}[random.IntN(2)]).Replace
		got, count, err := e.applyTo(convert(text))
		isValid := e.OldText != "" && e.OldText != e.NewText && strings.Contains(text, e.OldText)
		expected := convert(strings.ReplaceAll(text, e.OldText, e.NewText))
		if isValid != (err == nil) || isValid && (got != expected || count != strings.Count(text, e.OldText)) {
			t.Fatalf("%+v in %q: got %q (%v), expected %q", e, convert(text), got, err, expected)
		}
	}
}
