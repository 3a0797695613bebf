package sbx

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/rfb/rfb"
)

func TestParseDurationAcceptsOnlyNonNegativeNumbers(t *testing.T) {
	for text, expected := range map[string]time.Duration{"0": 0, "0.5": 30 * time.Second, "1.1": 66 * time.Second, " 15": 15 * time.Minute, "1e-30": time.Millisecond} {
		if got, ok := parseDuration(text, time.Minute); !ok || got != expected {
			t.Errorf("%q minutes = %v, %v; expected %v", text, got, ok, expected)
		}
	}
	for _, text := range []string{"", "abc", "-1", "NaN", "Inf", "1e18", "5m", "0,5"} {
		if got, ok := parseDuration(text, time.Minute); ok {
			t.Errorf("%q minutes = %v, expected an error", text, got)
		}
	}
}

func TestWriteJSONMatchesEncoderAcrossChunks(t *testing.T) {
	for offset := range utf8.UTFMax {
		text := strings.Repeat("x", offset) + strings.Repeat("😀", 20_000) + "\x00\"\\<\n" + strings.Repeat("\x80", 70_000) + "\xf0\x9f"
		var got bytes.Buffer
		err := writeJSON(&got, errorDocument{commandDocument: &commandDocument{Stdout: largeString(text), Stderr: largeString("err")}})
		var decoded struct{ Stdout, Stderr string }
		if err = errors.Join(err, json.Unmarshal(got.Bytes(), &decoded)); err != nil || decoded.Stdout != string([]rune(text)) || decoded.Stderr != "err" {
			t.Errorf("offset %d: got %d bytes, %q, %v, expected the input with U+FFFD for each invalid byte", offset, len(decoded.Stdout), decoded.Stderr, err)
		}
	}
}

func TestMaskKeyHidesAtLeastHalf(t *testing.T) {
	for key, expected := range map[string]string{"": "(none)", "0123456789012345678": "****", "abcdef0123456789wxyz": "abcdef…wxyz"} {
		if got := maskKey(key); got != expected {
			t.Errorf("mask(%q) = %q, expected %q", key, got, expected)
		}
	}
}

func TestSandboxTableFormatsAgeAndEscapesControls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ago := func(d time.Duration) time.Time { return time.Now().Add(-d) }
		got := formatSandboxTable([]rfb.SandboxInfo{
			{ID: "a", State: "running", CreatedAt: ago(-time.Hour)},
			{ID: "b", State: "running", CreatedAt: ago(90 * time.Second)},
			{ID: "c", State: "suspended", CreatedAt: ago(150 * time.Minute)},
			{ID: "d", State: "stale", CreatedAt: ago(50 * time.Hour)},
			{ID: "é\x1b[2J\n\u202e", State: "\r"},
		}, true)
		const expected = `SANDBOX ID                          STATE      AGE
a                                   running    0s
b                                   running    1m
c                                   suspended  2h30m
d                                   stale      2d2h
é\x1b[2J\n\u202e                    \r         -
`
		if got != expected {
			t.Errorf("got\n%sexpected\n%s", got, expected)
		}
	})
}

func TestProgressAppearsAfterDelayAndIsErased(t *testing.T) {
	const bar = "uploading [#####               ]  25% of 4.0 MiB  2.0 MiB/s"
	const count = "uploading  1.0 MiB  2.0 MiB/s"
	erased := func(line string) string { return "\r" + line + "\r" + strings.Repeat(" ", len(line)+2) + "\r" }
	for _, c := range []struct {
		total    int64
		duration time.Duration
		expected string
	}{
		{4 << 20, progressDelay - 1, ""},
		{4 << 20, progressDelay + 1, erased(bar)},
		{0, progressDelay + 1, erased(count)},
	} {
		synctest.Test(t, func(t *testing.T) {
			var terminal strings.Builder
			p := &progress{verb: "uploading"}
			p.total.Store(c.total)
			erase := p.startRendering(&terminal)
			p.Write(make([]byte, 1<<20))
			time.Sleep(c.duration)
			erase()
			if terminal.String() != c.expected {
				t.Errorf("after %v: got %q, expected %q", c.duration, terminal.String(), c.expected)
			}
		})
	}
}

func FuzzValues(f *testing.F) {
	f.Add("A=b=c")
	f.Add("1e-400")
	f.Fuzz(func(t *testing.T, text string) {
		if length, ok := parseDuration(text, time.Minute); ok && length != 0 && length < time.Millisecond {
			t.Errorf("%q minutes = %v", text, length)
		}
		env, _ := parseEnv([]string{text})
		for name, value := range env {
			if name+"="+value != text && name != text || strings.ContainsAny(name, "=-$ \n") {
				t.Errorf("%q sets %q to %q", text, name, value)
			}
		}
	})
}
