package sbx

import (
	"bufio"
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

var jsonOptions = json.JoinOptions(jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true), jsontext.EscapeForJS(true))

// printText prints text on stdout.
func (a *app) printText(text string) error {
	if _, err := io.WriteString(a.stdout, text); err != nil {
		return outputError{err}
	}
	return nil
}

// printResult prints a command's result: document under --json, and otherwise text.
func (a *app) printResult(document any, text string) error {
	if !a.json {
		return a.printText(text)
	}
	if err := writeJSON(a.stdout, document); err != nil {
		return outputError{err}
	}
	return nil
}

// A largeString is a JSON string that writeJSON encodes in chunks. An encoder
// would buffer all of it, at up to six times its size.
type largeString []byte

func writeJSON(output io.Writer, document any) error {
	var values []largeString
	var offsets []int64
	var outline bytes.Buffer
	deferValue := json.MarshalToFunc(func(encoder *jsontext.Encoder, value largeString) error {
		err := encoder.WriteToken(jsontext.String(""))
		values, offsets = append(values, value), append(offsets, encoder.OutputOffset()-int64(len(`"`)))
		return err
	})
	if err := json.MarshalWrite(&outline, document, jsonOptions, json.WithMarshalers(deferValue)); err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(output, 64<<10)
	var written int64
	for i, value := range values {
		buffered.Write(outline.Next(int(offsets[i] - written)))
		written = offsets[i]
		writeEscaped(buffered, value)
	}
	buffered.Write(append(outline.Bytes(), '\n'))
	return buffered.Flush()
}

// writeEscaped writes the contents of a JSON string. Invalid UTF-8 becomes U+FFFD.
func writeEscaped(output *bufio.Writer, data []byte) {
	const chunkSize = 32 << 10
	var quoted []byte
	for len(data) > 0 {
		end := min(len(data), chunkSize)
		for end < min(len(data), chunkSize+utf8.UTFMax) && !utf8.RuneStart(data[end]) {
			end++
		}
		quoted, _ = jsontext.AppendQuote(quoted[:0], data[:end])
		output.Write(quoted[1 : len(quoted)-1])
		data = data[end:]
	}
}

// printNote prints a line on stderr.
func (a *app) printNote(format string, args ...any) { fmt.Fprintf(a.stderr, format+"\n", args...) }

// printHumanNote is printNote, except that --json suppresses it.
func (a *app) printHumanNote(format string, args ...any) {
	if !a.json {
		a.printNote(format, args...)
	}
}

// printWarning prints a line on stderr, under --json too. args may come from a platform.
func (a *app) printWarning(format string, args ...any) {
	a.printNote("warning: %s", escapeControls(truncateMessage(redactKeys(fmt.Sprintf(format, args...)))))
}

// escapeControls escapes control and bidirectional formatting characters.
func escapeControls(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control) {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}
