package websocket

import (
	"bytes"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"io"
	"math"
)

// A Kind is a frame's opcode.
type Kind byte

// The kinds of message, and the other kinds of frame.
const (
	Text   Kind = 1
	Binary Kind = 2

	continuation Kind = 0
	closeFrame   Kind = 8
	ping         Kind = 9
	pong         Kind = 10
)

const (
	finalBit       = 0x80
	reservedBits   = 0x70
	maskBit        = 0x80
	maxShortLength = 125 // the longest length that needs no extra bytes, and the longest control frame
	length16       = 126
	length64       = 127
)

type header struct {
	kind   Kind
	final  bool
	length uint64
	key    []byte // nil if the payload is not masked
}

func (h header) appendTo(b []byte) []byte {
	first, masked := byte(h.kind), byte(0)
	if h.final {
		first |= finalBit
	}
	if h.key != nil {
		masked = maskBit
	}
	switch {
	case h.length <= maxShortLength:
		b = append(b, first, masked|byte(h.length))
	case h.length <= math.MaxUint16:
		b = binary.BigEndian.AppendUint16(append(b, first, masked|length16), uint16(h.length))
	default:
		b = binary.BigEndian.AppendUint64(append(b, first, masked|length64), h.length)
	}
	return append(b, h.key...)
}

func readHeader(r io.Reader) (h header, err error) {
	var b [8]byte
	if err := readFull(r, b[:2]); err != nil {
		return h, err
	}
	if b[0]&reservedBits != 0 {
		return h, errors.New("websocket: frame uses an extension that was not negotiated")
	}
	h = header{kind: Kind(b[0] &^ finalBit), final: b[0]&finalBit != 0, length: uint64(b[1] &^ maskBit)}
	if b[1]&maskBit != 0 {
		h.key = make([]byte, 4)
	}
	switch h.length {
	case length16:
		err = readFull(r, b[:2])
		h.length = uint64(binary.BigEndian.Uint16(b[:]))
	case length64:
		err = readFull(r, b[:])
		h.length = binary.BigEndian.Uint64(b[:])
	}
	if err != nil {
		return h, err
	}
	return h, readFull(r, h.key)
}

// readFull never returns io.EOF: only a close frame ends a connection cleanly.
func readFull(r io.Reader, b []byte) error {
	_, err := io.ReadFull(r, b)
	if err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	return err
}

// applyMask applies key to a complete payload in place. It is its own inverse.
func applyMask(payload, key []byte) {
	pattern := bytes.Repeat(key, min(len(payload)/4+1, 1024))
	for len(key) > 0 && len(payload) > 0 {
		payload = payload[subtle.XORBytes(payload, payload, pattern):]
	}
}
