// Package msgpack reads and writes the part of MessagePack that CodeSandbox's
// agent speaks: one map with string keys per message.
//
// A value is nil, a bool, an int64, a float64, a string, a []byte, an []any or
// a Map. Encode also takes an int. Decode reads an extension value as nil.
package msgpack

// Limits on one message. A value of one byte on the wire takes at least sixteen
// in memory, so the size of a message alone is no bound.
const (
	maxDepth  = 32
	maxValues = 1 << 17
)

// The first byte of each form. Where forms differ only in width, this is the
// narrowest, and each next byte doubles the width.
const (
	fixMap      = 0x80
	fixArray    = 0x90
	fixStr      = 0xa0
	nilByte     = 0xc0
	falseByte   = 0xc2
	trueByte    = 0xc3
	bin8        = 0xc4
	ext8        = 0xc7
	float32Byte = 0xca
	float64Byte = 0xcb
	unsigned8   = 0xcc
	signed8     = 0xd0
	fixExt1     = 0xd4
	str8        = 0xd9
	array16     = 0xdc
	map16       = 0xde
	negFixInt   = 0xe0
)

// A Map is a message or a part of one. Its getters return the zero value for a
// key that is absent or has another type.
type Map map[string]any

// GetString returns the string at key.
func (m Map) GetString(key string) string {
	s, _ := m[key].(string)
	return s
}

// GetMap returns the map at key.
func (m Map) GetMap(key string) Map {
	inner, _ := m[key].(Map)
	return inner
}

// GetArray returns the array at key.
func (m Map) GetArray(key string) []any {
	items, _ := m[key].([]any)
	return items
}

// GetInt returns the integer at key, and whether there is one.
func (m Map) GetInt(key string) (int64, bool) {
	n, ok := m[key].(int64)
	return n, ok
}
