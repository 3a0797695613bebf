package sbx

import (
	"slices"
	"strings"
	"testing"
	"unicode"
)

func renderLog(text string, chunkSize int) string {
	var rendered strings.Builder
	log := &platformLog{output: &rendered}
	for chunk := range slices.Chunk([]byte(text), chunkSize) {
		log.Write(chunk)
	}
	log.flush()
	return rendered.String()
}

func TestPlatformLogEscapesAndRedacts(t *testing.T) {
	t.Setenv("E2B_API_KEY", "e2b_secret")
	for text, expected := range map[string]string{
		"a\tb 文\r\n\r\nlast":                             "a\tb 文\n\nlast\n",
		"\r10%\r\x1b[K\x1b[1;32mdone\x1b[0m\n":           "10%\ndone\n",
		"\x1b]0;title\a\u009b\u202e\n":                   `\x1b]0;title\a\u009b\u202e` + "\n",
		"key e2b_\x1b[1msecret\n":                        "key [redacted]\n",
		strings.Repeat("x", maxLogLineBytes+1) + "\ny\n": strings.Repeat("x", maxLogLineBytes) + "…\ny\n",
	} {
		if got := renderLog(text, 1); got != expected {
			t.Errorf("%.60q shows as %.60q, expected %.60q", text, got, expected)
		}
	}
}

func FuzzPlatformLog(f *testing.F) {
	f.Add("a\x1b\x1b[m[2J\r\n\xc2\x9b\xc2", uint8(1))
	f.Fuzz(func(t *testing.T, text string, chunkSize uint8) {
		got := renderLog(text, int(chunkSize)+1)
		isUnsafe := func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }
		if strings.ContainsFunc(got, isUnsafe) || got != renderLog(text, len(text)+1) {
			t.Errorf("%q shows as %q", text, got)
		}
	})
}
