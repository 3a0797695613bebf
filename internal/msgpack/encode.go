package msgpack

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
)

// Encode returns m with every value in its shortest form and its keys sorted.
// It panics on a type that the package does not list.
func Encode(m Map) []byte { return appendValue(nil, m) }

func appendValue(b []byte, value any) []byte {
	switch v := value.(type) {
	case nil:
		return append(b, nilByte)
	case bool:
		if v {
			return append(b, trueByte)
		}
		return append(b, falseByte)
	case int:
		return appendInt(b, int64(v))
	case int64:
		return appendInt(b, v)
	case float64:
		return binary.BigEndian.AppendUint64(append(b, float64Byte), math.Float64bits(v))
	case string:
		if len(v) < 32 {
			return append(append(b, fixStr|byte(len(v))), v...)
		}
		return append(appendUnsigned(b, str8, 1, uint64(len(v))), v...)
	case []byte:
		return append(appendUnsigned(b, bin8, 1, uint64(len(v))), v...)
	case []any:
		b = appendCount(b, fixArray, array16, len(v))
		for _, item := range v {
			b = appendValue(b, item)
		}
		return b
	case Map:
		b = appendCount(b, fixMap, map16, len(v))
		for _, key := range slices.Sorted(maps.Keys(v)) {
			b = appendValue(appendValue(b, key), v[key])
		}
		return b
	}
	panic(fmt.Sprintf("msgpack: cannot encode a %T", value))
}

func appendCount(b []byte, fixed, form byte, n int) []byte {
	if n < 16 {
		return append(b, fixed|byte(n))
	}
	return appendUnsigned(b, form, 2, uint64(n))
}

func appendInt(b []byte, n int64) []byte {
	switch {
	case n >= -32 && n < 128:
		return append(b, byte(n))
	case n > 0:
		return appendUnsigned(b, unsigned8, 1, uint64(n))
	}
	form, width := byte(signed8), 1
	for n>>(8*width-1) != -1 {
		form, width = form+1, width*2
	}
	return appendNumber(b, form, width, uint64(n))
}

// appendUnsigned writes n in the first form that can represent it, starting from one of width bytes.
func appendUnsigned(b []byte, form byte, width int, n uint64) []byte {
	for n>>(8*width) != 0 {
		form, width = form+1, width*2
	}
	return appendNumber(b, form, width, n)
}

func appendNumber(b []byte, form byte, width int, n uint64) []byte {
	var full [8]byte
	binary.BigEndian.PutUint64(full[:], n)
	return append(append(b, form), full[8-width:]...)
}
