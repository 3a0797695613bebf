package terminal

import (
	"slices"
	"strings"
	"testing"
)

func TestModeTrackerResetsOnlyChangedModes(t *testing.T) {
	for output, expected := range map[string]string{
		"plain \x1b[31mred":                          "",
		"\x1b[?1049h\x1b[?25l\x1b[?25h\x1b[?1049l":   "",
		"\x1b[?9999h\x1b[?25h\x1b[?1049$p":           "",
		"\x1b[?1049htext\x1b[?25l":                   "\x1b[?1049l\x1b[?25h" + commonReset,
		"\x1b[?1006;1000h\x1b[?1006l":                "\x1b[?1000l" + commonReset,
		strings.Repeat("\x1b[m", 50) + "\x1b[?2004h": "\x1b[?2004l" + commonReset,
	} {
		for chunkSize := 1; chunkSize <= len(output); chunkSize++ {
			var tracker ModeTracker
			for chunk := range slices.Chunk([]byte(output), chunkSize) {
				tracker.Write(chunk)
			}
			if got := tracker.FormatReset(); got != expected {
				t.Fatalf("%q in chunks of %d: got %q, expected %q", output, chunkSize, got, expected)
			}
		}
	}
}
