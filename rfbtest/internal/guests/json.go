package guests

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/wire"
)

type object = map[string]any

// marshal encodes one of our own values, without a newline.
func marshal(value any) []byte {
	var buf bytes.Buffer
	encoder := json.NewEncoder(&buf)
	encoder.SetEscapeHTML(false)
	encoder.Encode(value)
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n"))
}

// A request is a JSON object, read as the Rust guests do: a field of the wrong type is absent.
type request map[string]json.RawMessage

// parseRequest takes any JSON value; one that is no object has no fields.
func parseRequest(data []byte) (request, error) {
	if r, ok := parseBulkWrite(data); ok {
		return r, nil
	}
	var r request
	err := json.Unmarshal(data, &r)
	if _, notObject := err.(*json.UnmarshalTypeError); notObject {
		return nil, nil
	}
	return r, err
}

// parseBulkWrite keeps a write's array of bytes from encoding/json, which is slow
// on it. The array's items are checked when it is decoded.
func parseBulkWrite(data []byte) (r request, ok bool) {
	const key, placeholder = `"data":[`, `"array"`
	start := bytes.Index(data, []byte(key)) + len(key)
	if start < len(key) {
		return nil, false
	}
	items, rest, closed := bytes.Cut(data[start:], []byte("]"))
	without := slices.Concat(data[:start-1], []byte(placeholder), rest)
	if !closed || bytes.IndexByte(items, '"') >= 0 || bytes.IndexByte(items, '[') >= 0 || bytes.Count(without, []byte(placeholder)) != 1 ||
		json.Unmarshal(without, &r) != nil || string(r["data"]) != placeholder {
		return nil, false
	}
	r["data"] = bytes.Clone(data[start-1 : len(data)-len(rest)])
	return r, true
}

func (r request) getValue(key string) wire.Value { return wire.Value(r[key]) }

func (r request) getText(key, absent string) string {
	if value := r.getValue(key); value.IsString() {
		return value.DecodeText()
	}
	return absent
}

// getNumber returns a field that is a non-negative integer.
func (r request) getNumber(key string, absent int64) int64 {
	n, err := strconv.ParseUint(string(r[key]), 10, 64)
	if err != nil {
		return absent
	}
	return int64(min(n, 1<<62))
}

// replaceInvalidUTF8 replaces the bytes that are not UTF-8.
func replaceInvalidUTF8(data []byte) []byte {
	if utf8.Valid(data) {
		return data
	}
	return []byte(string(bytes.Runes(data)))
}
