package msgpack

import (
	"errors"
	"fmt"
	"math"
)

// Decode reads a message, which must be all of data. Its []byte values share data's memory.
func Decode(data []byte) (Map, error) {
	d := decoder{rest: data}
	m, isMap := d.decodeValue(0).(Map)
	switch {
	case d.err != nil:
		return nil, d.err
	case !isMap:
		return nil, errors.New("msgpack: the message is not a map")
	case len(d.rest) > 0:
		return nil, fmt.Errorf("msgpack: %d bytes follow the message", len(d.rest))
	}
	return m, nil
}

// A decoder keeps its first error and reads nothing after it.
type decoder struct {
	rest       []byte
	valueCount uint64 // items of all the arrays and maps so far
	err        error
}

func (d *decoder) setError(format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf("msgpack: "+format, args...)
	}
	d.rest = nil
}

func (d *decoder) decodeValue(depth int) any {
	switch form := byte(d.readUint(1)); {
	case form < fixMap || form >= negFixInt:
		return int64(int8(form))
	case form < fixArray:
		return d.decodeMap(uint64(form-fixMap), depth)
	case form < fixStr:
		return d.decodeArray(uint64(form-fixArray), depth)
	case form < nilByte:
		return string(d.readBytes(uint64(form - fixStr)))
	case form >= map16:
		return d.decodeMap(d.readUint(2<<(form-map16)), depth)
	case form >= array16:
		return d.decodeArray(d.readUint(2<<(form-array16)), depth)
	default:
		return d.decodeScalar(form)
	}
}

func (d *decoder) decodeScalar(form byte) any {
	switch {
	case form >= str8:
		return string(d.readBytes(d.readUint(1 << (form - str8))))
	case form >= fixExt1:
		d.readBytes(1 + 1<<(form-fixExt1))
	case form >= signed8:
		width := uint64(1) << (form - signed8)
		return int64(d.readUint(width)<<(64-8*width)) >> (64 - 8*width)
	case form >= unsigned8:
		n := d.readUint(1 << (form - unsigned8))
		if n > math.MaxInt64 {
			return float64(n)
		}
		return int64(n)
	case form == float64Byte:
		return math.Float64frombits(d.readUint(8))
	case form == float32Byte:
		return float64(math.Float32frombits(uint32(d.readUint(4))))
	case form >= ext8:
		d.readBytes(1 + d.readUint(1<<(form-ext8)))
	case form >= bin8:
		return d.readBytes(d.readUint(1 << (form - bin8)))
	case form >= falseByte:
		return form == trueByte
	case form != nilByte:
		d.setError("invalid format byte %#x", form)
	}
	return nil
}

func (d *decoder) decodeArray(n uint64, depth int) []any {
	items := make([]any, d.checkCollectionLimits(n, depth))
	for i := range items {
		items[i] = d.decodeValue(depth + 1)
	}
	return items
}

func (d *decoder) decodeMap(n uint64, depth int) Map {
	m := Map{}
	for range d.checkCollectionLimits(n, depth) {
		key, isString := d.decodeValue(depth + 1).(string)
		if !isString {
			d.setError("a map key is not a string")
		}
		m[key] = d.decodeValue(depth + 1)
	}
	return m
}

// checkCollectionLimits returns n if a collection of n values at this depth is within the limits, else 0.
func (d *decoder) checkCollectionLimits(n uint64, depth int) uint64 {
	d.valueCount += n
	switch {
	case depth >= maxDepth:
		d.setError("message nests deeper than %d", maxDepth)
	case d.valueCount > maxValues:
		d.setError("message contains more than %d values", maxValues)
	case n > uint64(len(d.rest)):
		d.setError("message is truncated")
	default:
		return n
	}
	return 0
}

func (d *decoder) readUint(width uint64) (n uint64) {
	for _, b := range d.readBytes(width) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (d *decoder) readBytes(n uint64) []byte {
	if n > uint64(len(d.rest)) {
		d.setError("message is truncated")
		return nil
	}
	data := d.rest[:n:n]
	d.rest = d.rest[n:]
	return data
}
