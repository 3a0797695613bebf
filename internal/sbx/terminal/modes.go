package terminal

import (
	"bytes"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// modeResets maps each DEC private mode that would disturb a shell to the sequence that restores its default.
var modeResets = map[string]string{
	"1": "\x1b[?1l", "7": "\x1b[?7h", "25": "\x1b[?25h", // cursor keys, line wrap, cursor visibility
	"47": "\x1b[?47l", "1047": "\x1b[?1047l", "1049": "\x1b[?1049l", // alternate screen
	"1000": "\x1b[?1000l", "1002": "\x1b[?1002l", "1003": "\x1b[?1003l", "1006": "\x1b[?1006l", // mouse
	"1004": "\x1b[?1004l", "2004": "\x1b[?2004l", "2026": "\x1b[?2026l", // focus events, bracketed paste, synchronized output
}

// commonReset restores the scroll region, the colors, the keypad and both extended
// keyboard protocols. It does not move the cursor.
const commonReset = "\x1b7\x1b[r\x1b8\x1b[m\x1b>\x1b[>4m\x1b[=0u"

const maxSequenceBytes = 64

var modePattern = regexp.MustCompile(`^\[\?([\d;]+)([hl])`)

// A ModeTracker is a Writer that records the modes that a program's output changes.
// A program that is killed cannot restore them itself.
type ModeTracker struct {
	mu      sync.Mutex
	changed map[string]bool
	partial []byte // the last escape sequence, which the next Write may complete
}

func (t *ModeTracker) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := data
	if len(t.partial) > 0 {
		text, t.partial = append(t.partial, data...), nil
	}
	for {
		start := bytes.IndexByte(text, '\x1b')
		if start < 0 {
			return len(data), nil
		}
		if len(text)-start < maxSequenceBytes {
			t.partial = append(t.partial[:0], text[start:]...)
		}
		if text = text[start+1:]; bytes.HasPrefix(text, []byte("[?")) {
			t.recordSequence(text[:min(len(text), maxSequenceBytes)])
		}
	}
}

func (t *ModeTracker) recordSequence(sequence []byte) {
	match := modePattern.FindSubmatch(sequence)
	if match == nil {
		return
	}
	if t.changed == nil {
		t.changed = map[string]bool{}
	}
	for mode := range strings.SplitSeq(string(match[1]), ";") {
		if reset, isTracked := modeResets[mode]; isTracked {
			t.changed[mode] = !strings.HasSuffix(reset, string(match[2]))
		}
	}
}

// FormatReset returns the sequences that restore the changed modes, or "" if there are none.
func (t *ModeTracker) FormatReset() (reset string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, mode := range slices.Sorted(maps.Keys(t.changed)) {
		if t.changed[mode] {
			reset += modeResets[mode]
		}
	}
	if reset == "" {
		return ""
	}
	return reset + commonReset
}
