// Package zbrt implements ZBRT v1, the binary protocol of RFB's ZeroBoot guest.
// frame.go and payload.go are the codec, which does no I/O of its own and serves both
// directions; the other files are the client's session.
package zbrt

import (
	"encoding/binary"
	"math/rand/v2"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

// HeaderSize is the size of a frame's header, in bytes.
const HeaderSize = 28

const (
	magic      = "ZBRT"
	version    = 1
	maxPayload = 16 << 20
)

// A Kind is the type of a frame's payload.
type Kind uint8

// The valid kinds. No peer sends KindResult, and it has no payload codec.
const (
	KindHello Kind = iota + 1
	KindHelloAck
	KindExecute
	KindOutput
	KindExit
	KindCancel
	KindCancelAck
	KindFs
	KindFsResult
	KindHealth
	KindHealthAck
	KindError
	KindResult
)

// An ID matches replies to their request.
type ID = [16]byte

// newID returns a fresh random request id.
func newID() (id ID) {
	binary.BigEndian.PutUint64(id[:8], rand.Uint64())
	binary.BigEndian.PutUint64(id[8:], rand.Uint64())
	return id
}

// A Frame is one message.
type Frame struct {
	Kind    Kind
	ID      ID
	Payload []byte
}

// Append appends the encoded frame. The payload is at most maxPayload bytes.
func (f Frame) Append(dst []byte) []byte {
	return AppendFrame(dst, f.Kind, f.ID, func(dst []byte) []byte { return append(dst, f.Payload...) })
}

// AppendFrame appends a frame whose payload appendPayload writes in place.
func AppendFrame(dst []byte, kind Kind, id ID, appendPayload func([]byte) []byte) []byte {
	dst = append(append(dst, magic...), version, byte(kind), 0, 0)
	return appendSized(append(dst, id[:]...), appendPayload)
}

// appendSized appends what appendBody writes, after its 32-bit length.
func appendSized(dst []byte, appendBody func([]byte) []byte) []byte {
	start := len(dst) + 4
	dst = appendBody(append(dst, 0, 0, 0, 0))
	binary.BigEndian.PutUint32(dst[start-4:], uint32(len(dst)-start))
	return dst
}

// ReadFrame reads one frame, and checks its header before it reads the payload.
// The payload is valid until the next read. A close between frames is io.EOF.
func ReadFrame(r *wire.Reader) (Frame, error) {
	raw, err := readRaw(r)
	if err != nil {
		return Frame{}, err
	}
	return Frame{Kind: raw.getKind(), ID: *raw.getID(), Payload: raw.getPayload()}, nil
}

// A rawFrame is an undecoded frame, which is cheaper to pass than a Frame.
type rawFrame []byte

func (f rawFrame) getKind() Kind      { return Kind(f[5]) }
func (f rawFrame) getID() *ID         { return (*ID)(f[8:]) }
func (f rawFrame) getPayload() []byte { return f[HeaderSize:] }

func readRaw(r *wire.Reader) (rawFrame, error) {
	header, err := r.Peek(HeaderSize)
	if err != nil {
		return nil, err
	}
	kind, length := rawFrame(header).getKind(), binary.BigEndian.Uint32(header[24:])
	switch {
	case string(header[:4]) != magic:
		return nil, driver.NewDecodeError("invalid frame magic: the peer sent %s, which is not ZBRT", wire.FormatExcerpt(header))
	case header[4] != version:
		return nil, driver.NewDecodeError("unsupported ZBRT version %d", header[4])
	case kind < KindHello || kind > KindResult:
		return nil, driver.NewDecodeError("unknown frame kind %d", kind)
	case header[6]|header[7] != 0:
		return nil, driver.NewDecodeError("frame flags %#x are not zero", header[6:8])
	case length > maxPayload:
		return nil, driver.NewDecodeError("a frame of %d bytes exceeds the 16 MiB limit", length)
	}
	return r.Take(HeaderSize + int(length))
}
