package sbx

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"strings"
	"sync"
)

// maxLogLineBytes is the length, in bytes, at which a log line is truncated.
const maxLogLineBytes = 64 << 10

// csiPattern matches the escape sequences that build tools use for color and cursor movement.
var csiPattern = regexp.MustCompile("\x1b\\[[0-?]*[ -/]*[@-~]")

// A platformLog prints a platform's log, such as build output, with keys redacted
// and control characters escaped. It buffers lines, because a key or an escape
// sequence may span writes.
type platformLog struct {
	mu        sync.Mutex
	output    io.Writer
	line      []byte
	truncated bool // the line was too long
	afterCR   bool
	isRawMode bool // the terminal adds no carriage return to a newline
}

func (l *platformLog) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var rendered bytes.Buffer
	for _, b := range data {
		switch {
		case b == '\r' && len(l.line) == 0:
			continue
		case b == '\n' && l.afterCR:
		case b == '\n' || b == '\r':
			rendered.WriteString(l.popLine())
		case len(l.line) < maxLogLineBytes:
			l.line = append(l.line, b)
		default:
			l.truncated = true
		}
		l.afterCR = b == '\r'
	}
	_, err := rendered.WriteTo(l.output)
	return len(data), err
}

func (l *platformLog) popLine() string {
	columns := strings.Split(csiPattern.ReplaceAllString(string(l.line), ""), "\t")
	for i := range columns {
		columns[i] = escapeControls(columns[i])
	}
	text := redactKeys(strings.Join(columns, "\t"))
	if l.truncated {
		text += "…"
	}
	l.line, l.truncated = l.line[:0], false
	if l.isRawMode {
		text += "\r"
	}
	return text + "\n"
}

func (l *platformLog) setRawMode(isRawMode bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isRawMode = isRawMode
}

// flush prints a final line that has no newline.
func (l *platformLog) flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.line) > 0 {
		io.WriteString(l.output, l.popLine())
	}
}

// A warningHandler prints the SDK's warnings in a platformLog.
type warningHandler struct{ log *platformLog }

func (h warningHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn
}
func (h warningHandler) WithAttrs([]slog.Attr) slog.Handler { return h }
func (h warningHandler) WithGroup(string) slog.Handler      { return h }

func (h warningHandler) Handle(_ context.Context, record slog.Record) error {
	line := "warning: " + record.Message
	for attr := range record.Attrs {
		line += " " + attr.String()
	}
	h.log.flush()
	_, err := fmt.Fprintln(h.log, line)
	return err
}
