package agenttools

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/rfb/rfb"
)

// joinEnds joins the two ends of a text with a note on what was omitted between them.
// It also omits a character that is split at either edge.
func joinEnds(head, tail string, omittedByteCount int64) string {
	if omittedByteCount == 0 {
		return head + tail
	}
	keptHead, keptTail := trimPartialRune(head), tail
	for len(tail)-len(keptTail) < utf8.UTFMax-1 && keptTail != "" && !utf8.RuneStart(keptTail[0]) {
		keptTail = keptTail[1:]
	}
	omittedByteCount += int64(len(head) - len(keptHead) + len(tail) - len(keptTail))
	return fmt.Sprintf("%s\n[%d bytes omitted]\n%s", keptHead, omittedByteCount, keptTail)
}

// trimPartialRune removes an incomplete character from the end of text.
func trimPartialRune(text string) string {
	for i := len(text) - 1; i >= max(0, len(text)-utf8.UTFMax); i-- {
		if utf8.RuneStart(text[i]) {
			if !utf8.FullRuneInString(text[i:]) {
				return text[:i]
			}
			break
		}
	}
	return text
}

// formatStream returns at most limit bytes of a stream that may already have a gap.
func formatStream(data []byte, gap rfb.Gap, limit int) string {
	if len(data) > limit {
		return joinEnds(string(data[:limit/2]), string(data[len(data)-limit/2:]), gap.ByteCount+int64(len(data)-limit/2*2))
	}
	return joinEnds(string(data[:gap.Offset]), string(data[gap.Offset:]), gap.ByteCount)
}

// joinLines returns the first and the last lines that fit in limit bytes.
func joinLines(lines []string, limit int) string {
	headCount, tailIndex := 0, len(lines)
	for headCount < tailIndex {
		index := headCount
		if headCount > len(lines)-tailIndex {
			index = tailIndex - 1
		}
		if limit -= len(lines[index]) + 1; limit < 0 {
			note := fmt.Sprintf("[%d of %d lines omitted; narrow the path or the pattern]", tailIndex-headCount, len(lines))
			return strings.Join(append(append(lines[:headCount:headCount], note), lines[tailIndex:]...), "\n")
		}
		if index == headCount {
			headCount++
		} else {
			tailIndex--
		}
	}
	return strings.Join(lines, "\n")
}

// appendNote adds a last line in brackets.
func appendNote(text, format string, args ...any) string {
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	return text + "[" + fmt.Sprintf(format, args...) + "]"
}

// joinStreams labels stderr, which is separate only if a session did not merge it.
func joinStreams(stdout, stderr string) string {
	if stderr == "" {
		return stdout
	}
	return appendNote(stdout, "stderr") + "\n" + stderr
}

func describeExit(code int, signal rfb.Signal) string {
	switch {
	case signal != "":
		return "killed by SIG" + string(signal)
	case code < 0:
		return "killed"
	}
	return "exit code " + strconv.Itoa(code)
}

// formatPath quotes a path that would otherwise break a line or lose bytes.
func formatPath(name string) string {
	if !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return strconv.Quote(name)
	}
	return name
}

// A limitedBuffer collects the first limit bytes, and then fails or discards.
type limitedBuffer struct {
	limit          int
	discardsExcess bool

	data   []byte
	isFull bool
}

func (b *limitedBuffer) Write(data []byte) (int, error) {
	size := min(len(data), b.limit-len(b.data))
	b.data = append(b.data, data[:size]...)
	if size < len(data) && !b.discardsExcess {
		b.isFull = true
		return size, io.ErrShortWrite
	}
	return len(data), nil
}
