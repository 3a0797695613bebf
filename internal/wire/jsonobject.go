package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/rfb/rfb/internal/driver"
)

// A Value is one raw JSON value, not yet validated. It is nil for a missing key.
type Value []byte

// IsPresent reports whether v is neither missing nor null.
func (v Value) IsPresent() bool { return len(v) > 0 && string(v) != "null" }

// IsTrue reports whether v is exactly true.
func (v Value) IsTrue() bool { return string(v) == "true" }

// IsString reports whether v is a string.
func (v Value) IsString() bool { return len(v) > 0 && v[0] == '"' }

// Or returns v if it is present, else fallback.
func (v Value) Or(fallback Value) Value {
	if v.IsPresent() {
		return v
	}
	return fallback
}

// DecodeText returns v if it is a well-formed string, else "".
func (v Value) DecodeText() string {
	text, _ := v.decodeString()
	return text
}

func (v Value) decodeString() (text string, ok bool) {
	if !v.IsString() {
		return "", false
	}
	var short [128]byte
	unquoted, err := v.AppendTo(short[:0])
	if err != nil {
		return "", false
	}
	return string(unquoted), true
}

// DecodeInt returns v as an integer, or absent if it is missing or null.
func (v Value) DecodeInt(absent int64) (int64, error) {
	if !v.IsPresent() {
		return absent, nil
	}
	if n, natural := parsePositiveInt(v); natural {
		return n, nil
	}
	n, err := strconv.ParseInt(string(v), 10, 64)
	if err != nil {
		return absent, driver.NewDecodeError("%s in the reply is not an integer", FormatExcerpt(v))
	}
	return n, nil
}

// FormatExcerpt quotes the start of a peer's bytes for an error message.
func FormatExcerpt(data []byte) string { return fmt.Sprintf("%.80q", data) }

// CutSoleString returns the value of an object that is exactly opening, a string and a brace.
func CutSoleString(object []byte, opening string) (text Value, ok bool) {
	if len(object) < len(opening)+2 || string(object[:len(opening)]) != opening || object[len(object)-1] != '}' {
		return nil, false
	}
	text = object[len(opening) : len(object)-1]
	return text, text.IsString() && getStringLength(text) == len(text)
}

// A memberVisitor receives an object's member, and reports whether it recognizes the key.
type memberVisitor func(key []byte, value Value) (known bool)

// splitObject is cutObject for data that contains nothing else.
func splitObject(data []byte, visit memberVisitor) bool {
	rest, ok := cutObject(data, visit)
	return ok && len(rest) == 0
}

// cutObject finds the members of the JSON object that data starts with, without
// decoding them, and passes each to visit. It checks the object's own syntax, and
// that of the members that visit does not recognize.
func cutObject(data []byte, visit memberVisitor) (rest []byte, ok bool) {
	if rest, ok = cutToken(data, '{'); !ok {
		return nil, false
	}
	for more := len(rest) > 0 && rest[0] != '}'; more; rest, more = cutToken(rest, ',') {
		var key []byte
		var value Value
		if key, rest, ok = cutKey(rest); !ok {
			return nil, false
		}
		if value, rest = cutValue(rest); len(value) == 0 || !visit(key, value) && !json.Valid(value) {
			return nil, false
		}
	}
	return cutToken(rest, '}')
}

// cutKey removes a member's name and its colon from the front of data.
func cutKey(data []byte) (key, rest []byte, ok bool) {
	if !Value(data).IsString() {
		return nil, nil, false
	}
	if end := findPlainEnd(data); end < len(data) && data[end] == '"' {
		key, rest = data[1:end], data[end+1:]
	} else {
		quoted, after := cutValue(data)
		key, rest = []byte(quoted.DecodeText()), after
	}
	rest, ok = cutToken(rest, ':')
	return key, rest, ok
}

// findPlainEnd returns the index of the first quote or backslash after data's first
// byte, or stops at index 32: for a few bytes a call costs more than a loop.
func findPlainEnd(data []byte) (end int) {
	for end = 1; end < min(len(data), 32) && data[end] != '"' && data[end] != '\\'; {
		end++
	}
	return end
}

// cutToken removes token, and the whitespace on both sides of it, from the front of data.
func cutToken(data []byte, token byte) (rest []byte, found bool) {
	if data = skipSpace(data); len(data) == 0 || data[0] != token {
		return data, false
	}
	return skipSpace(data[1:]), true
}

// cutValue splits data after its first value, which is empty if it is unterminated.
func cutValue(data []byte) (value Value, rest []byte) {
	length := 0
	switch {
	case len(data) == 0:
	case data[0] == '"':
		length = getStringLength(data)
	case data[0] == '[' || data[0] == '{':
		length = getNestedLength(data)
	default:
		for length < len(data) && data[length] != ',' && data[length] != '}' && !isSpace(data[length]) {
			length++
		}
		if !isValidScalar(data[:length]) {
			length = 0
		}
	}
	return data[:length], data[length:]
}

func isValidScalar(text []byte) bool {
	switch string(text) {
	case "true", "false", "null", "0": // the common ones, without a scanner
		return true
	}
	_, natural := parsePositiveInt(text)
	return natural || json.Valid(text)
}

// parsePositiveInt parses a positive integer that is too short to overflow.
func parsePositiveInt(text []byte) (n int64, ok bool) {
	for _, digit := range text {
		if digit < '0' || digit > '9' {
			return 0, false
		}
		n = 10*n + int64(digit-'0')
	}
	return n, len(text) > 0 && len(text) <= 18 && text[0] != '0'
}

func getStringLength(data []byte) int {
	for end := 1; ; end++ {
		next := bytes.IndexByte(data[end:], '"')
		if next < 0 {
			return 0
		}
		end += next
		backslashes := 0
		for data[end-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return end + 1
		}
	}
}

func getNestedLength(data []byte) int {
	if end := bytes.IndexByte(data, ']'); data[0] == '[' && end > 0 {
		// An array of numbers ends at its first bracket.
		if inside := data[1:end]; bytes.IndexByte(inside, '"') < 0 && bytes.IndexByte(inside, '[') < 0 {
			return end + 1
		}
	}
	depth := 0
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			length := getStringLength(data[i:])
			if length == 0 {
				return 0
			}
			i += length - 1
		case '[', '{':
			depth++
		case ']', '}':
			if depth--; depth == 0 {
				return i + 1
			}
		}
	}
	return 0
}

func isSpace(c byte) bool { return c <= ' ' && (c == ' ' || c == '\t' || c == '\r' || c == '\n') }

func skipSpace(data []byte) []byte {
	for len(data) > 0 && isSpace(data[0]) {
		data = data[1:]
	}
	return data
}

func trimSpace(data []byte) []byte {
	for len(data) > 0 && isSpace(data[len(data)-1]) {
		data = data[:len(data)-1]
	}
	return skipSpace(data)
}
