package wire

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/driver"
)

// Guests carry bytes in JSON as a string or as an array of numbers, never as
// base64. encoding/json is several times too slow on both, and on long
// lists, so the json*.go files are a small codec for them.

// Bytes is a byte slice that encoding/json writes as an array of numbers, and
// reads from such an array or from a string.
type Bytes []byte

// MarshalJSON implements json.Marshaler.
func (b Bytes) MarshalJSON() ([]byte, error) { return AppendNumbers(nil, b), nil }

// UnmarshalJSON implements json.Unmarshaler.
func (b *Bytes) UnmarshalJSON(raw []byte) (err error) {
	*b, err = Value(raw).AppendTo(nil)
	return err
}

// decimals contains each byte's digits and a comma, packed little-endian, and their length.
var decimals, decimalLengths = func() (words [256]uint32, lengths [256]uint8) {
	for b := range 256 {
		text := strconv.Itoa(b) + ","
		words[b], lengths[b] = binary.LittleEndian.Uint32([]byte(text+"\x00\x00")), uint8(len(text))
	}
	return words, lengths
}()

// AppendNumbers appends data as a JSON array of numbers.
func AppendNumbers(dst, data []byte) []byte {
	if len(data) == 0 {
		return append(dst, "[]"...)
	}
	dst = append(dst, '[')
	end := len(dst)
	dst = slices.Grow(dst, 4*len(data))[:end+4*len(data)]
	for _, b := range data {
		binary.LittleEndian.PutUint32(dst[end:end+4:end+4], decimals[b])
		end += int(decimalLengths[b])
	}
	dst[end-1] = ']'
	return dst[:end]
}

// AppendString appends text, which is valid UTF-8, as a JSON string.
func AppendString[T string | []byte](dst []byte, text T) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	plain := 0
	for i := range len(text) {
		c := text[i]
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		dst, plain = append(dst, text[plain:i]...), i+1
		switch c {
		case '"', '\\':
			dst = append(dst, '\\', c)
		case '\n':
			dst = append(dst, '\\', 'n')
		case '\r':
			dst = append(dst, '\\', 'r')
		case '\t':
			dst = append(dst, '\\', 't')
		default:
			dst = append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		}
	}
	return append(append(dst, text[plain:]...), '"')
}

// AppendTo appends the bytes that v, a string or an array of numbers, encodes.
// An absent value adds nothing.
func (v Value) AppendTo(dst []byte) ([]byte, error) {
	last := len(v) - 1
	switch {
	case !v.IsPresent():
		return dst, nil
	case last > 0 && v[0] == '"' && v[last] == '"':
		return appendUnquoted(dst, v[1:last])
	case last > 0 && v[0] == '[' && v[last] == ']':
		return appendByteValues(dst, v[1:last])
	}
	return dst, driver.NewDecodeError("%s is neither a string nor an array of bytes", FormatExcerpt(v))
}

var escapes = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

func appendUnquoted(dst, text []byte) ([]byte, error) {
	dst = slices.Grow(dst, len(text))
	for len(text) > 0 {
		if text[0] != '\\' {
			plain := bytes.IndexByte(text, '\\')
			if plain < 0 {
				return append(dst, text...), nil
			}
			dst, text = append(dst, text[:plain]...), text[plain:]
		}
		if len(text) > 1 && escapes[text[1]] != 0 {
			dst, text = append(dst, escapes[text[1]]), text[2:]
			continue
		}
		r, ok := parseUnicodeEscape(text)
		if !ok {
			return dst, driver.NewDecodeError("invalid escape in a JSON string at %s", FormatExcerpt(text))
		}
		if text = text[6:]; utf16.IsSurrogate(r) {
			low, _ := parseUnicodeEscape(text)
			if r = utf16.DecodeRune(r, low); r != utf8.RuneError {
				text = text[6:]
			}
		}
		dst = utf8.AppendRune(dst, r)
	}
	return dst, nil
}

func parseUnicodeEscape(text []byte) (rune, bool) {
	if len(text) < 6 || text[0] != '\\' || text[1] != 'u' {
		return 0, false
	}
	code, err := strconv.ParseUint(string(text[2:6]), 16, 16)
	return rune(code), err == nil
}

func appendByteValues(dst, list []byte) ([]byte, error) {
	if len(trimSpace(list)) == 0 {
		return dst, nil
	}
	start := len(dst)
	count := bytes.Count(list, []byte{','}) + 1
	dst = slices.Grow(dst, count)[:start+count]
	for out := dst[start:]; len(out) > 0; out = out[1:] {
		written, read := decodeCompactByteValues(out, list)
		out, list = out[written:], list[read:]
		var item []byte
		item, list, _ = bytes.Cut(list, []byte{','})
		item = trimSpace(item)
		value, err := strconv.ParseUint(string(item), 10, 8)
		if err != nil || len(item) > 1 && item[0] == '0' {
			return dst[:start], driver.NewDecodeError("%s in an array of bytes is not a number from 0 to 255", FormatExcerpt(item))
		}
		out[0] = byte(value)
	}
	return dst, nil
}

// decodeCompactByteValues decodes the leading run of "number," pairs that contain no
// whitespace. It reads a word at a time, since a branch on each number's
// length is mispredicted on most data.
func decodeCompactByteValues(out, list []byte) (written, read int) {
	for read+8 <= len(list) && written+2 <= len(out) {
		word := binary.LittleEndian.Uint64(list[read:])
		commas := ^word & 0x1010101010101010 // digits have this bit; a comma does not
		firstBits := uint(bits.TrailingZeros64(commas)) + 4
		bothBits := uint(bits.TrailingZeros64(commas&(commas-1))) + 4
		first, firstOK := parseByteValue(uint32(word), firstBits)
		second, secondOK := parseByteValue(uint32(word>>(firstBits&63)), bothBits-firstBits)
		if !firstOK || !secondOK {
			break
		}
		out[written], out[written+1] = first, second
		written, read = written+2, read+int(bothBits/8)
	}
	return written, read
}

// parseByteValue parses a number and its comma from the low size bits of word.
func parseByteValue(word uint32, size uint) (value byte, ok bool) {
	aligned := word << ((32 - size) & 31) // hundreds, tens, ones, comma
	value = byte((aligned & 0x0f0f0f) * (100<<16 | 10<<8 | 1) >> 16)
	return value, size <= 32 && decimals[value] == aligned>>((32-size)&31)
}
