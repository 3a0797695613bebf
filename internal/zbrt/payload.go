package zbrt

import (
	"encoding/binary"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/driver"
)

// Each payload type has Append, and a strict Decode that rejects missing bytes,
// trailing bytes and text that is not UTF-8. Decoded byte slices share the
// payload's memory. A list has at most maxList items.

// maxList is the maximum number of arguments or capabilities in a payload.
const maxList = 255

// Hello is the payload of KindHello and KindHelloAck.
type Hello struct {
	Name         string
	Capabilities []string
}

func (h Hello) Append(dst []byte) []byte { return appendList(appendBytes(dst, h.Name), h.Capabilities) }

func (h *Hello) Decode(payload []byte) error {
	d := decoder{rest: payload}
	*h = Hello{Name: d.readText(), Capabilities: d.readList()}
	return d.finish("Hello")
}

// Execute is the payload of KindExecute. An empty Dir is sent as absent.
type Execute struct {
	Argv          []string
	Dir           string
	Stdin         []byte
	TimeoutMillis uint32
}

func (e Execute) Append(dst []byte) []byte {
	dst = appendOptionalText(appendList(dst, e.Argv), e.Dir)
	return binary.BigEndian.AppendUint32(appendBytes(dst, e.Stdin), e.TimeoutMillis)
}

// estimateSize returns at least the length of the payload, and at most four bytes more.
func (e Execute) estimateSize() int {
	size := 1 + 1 + 4 + len(e.Dir) + 4 + len(e.Stdin) + 4
	for _, arg := range e.Argv {
		size += 4 + len(arg)
	}
	return size
}

func (e *Execute) Decode(payload []byte) error {
	d := decoder{rest: payload}
	*e = Execute{Argv: d.readList(), Dir: d.readOptionalText(), Stdin: d.readBytes(), TimeoutMillis: d.readUint32()}
	return d.finish("Execute")
}

// Output is the payload of KindOutput.
type Output struct {
	Stderr bool
	Data   []byte
}

func (o Output) Append(dst []byte) []byte { return appendBytes(appendFlag(dst, o.Stderr), o.Data) }

func (o *Output) Decode(payload []byte) error {
	d := decoder{rest: payload}
	stream := d.readByte()
	if stream > 1 {
		d.fail("the stream is neither stdout nor stderr")
	}
	*o = Output{Stderr: stream == 1, Data: d.readBytes()}
	return d.finish("Output")
}

// Exit is the payload of KindExit. A zero Signal is sent as absent.
type Exit struct {
	Code   int32
	Signal uint32
}

func (e Exit) Append(dst []byte) []byte {
	dst = appendFlag(binary.BigEndian.AppendUint32(dst, uint32(e.Code)), e.Signal != 0)
	if e.Signal != 0 {
		dst = binary.BigEndian.AppendUint32(dst, e.Signal)
	}
	return dst
}

func (e *Exit) Decode(payload []byte) error {
	d := decoder{rest: payload}
	*e = Exit{Code: int32(d.readUint32())}
	if d.readFlag() {
		e.Signal = d.readUint32()
	}
	return d.finish("Exit")
}

// Cancel is the payload of KindCancel. The Legacy form ends after the reason.
type Cancel struct {
	Reason string
	Target *ID
	Legacy bool
}

func (c Cancel) Append(dst []byte) []byte {
	if dst = appendOptionalText(dst, c.Reason); c.Legacy {
		return dst
	}
	if dst = appendFlag(dst, c.Target != nil); c.Target != nil {
		dst = append(dst, c.Target[:]...)
	}
	return dst
}

func (c *Cancel) Decode(payload []byte) error {
	d := decoder{rest: payload}
	*c = Cancel{Reason: d.readOptionalText()}
	if c.Legacy = len(d.rest) == 0; !c.Legacy && d.readFlag() {
		c.Target = new(ID)
		copy(c.Target[:], d.take(uint32(len(c.Target))))
	}
	return d.finish("Cancel")
}

// Fs is the payload of KindFs. Op is 1 to 5: ls, find, grep, read, write.
type Fs struct {
	Op   uint8
	Path string
	JSON []byte
}

func (f Fs) Append(dst []byte) []byte { return appendBytes(f.appendHead(dst), f.JSON) }

func (f Fs) appendHead(dst []byte) []byte { return appendBytes(append(dst, f.Op), f.Path) }

func (f *Fs) Decode(payload []byte) error {
	d := decoder{rest: payload}
	*f = Fs{Op: d.readByte(), Path: d.readText(), JSON: d.readBytes()}
	return d.finish("Fs")
}

// Health is the payload of KindHealth and KindHealthAck.
type Health struct {
	Healthy bool
	Message string
}

func (h Health) Append(dst []byte) []byte {
	return appendOptionalText(appendFlag(dst, h.Healthy), h.Message)
}

func (h *Health) Decode(payload []byte) error {
	d := decoder{rest: payload}
	*h = Health{Healthy: d.readFlag(), Message: d.readOptionalText()}
	return d.finish("Health")
}

// Failure is the payload of KindError.
type Failure struct {
	Code    uint32
	Message string
}

func (f Failure) Append(dst []byte) []byte {
	return appendBytes(binary.BigEndian.AppendUint32(dst, f.Code), f.Message)
}

func (f *Failure) Decode(payload []byte) error {
	d := decoder{rest: payload}
	*f = Failure{Code: d.readUint32(), Message: d.readText()}
	return d.finish("Error")
}

func appendBytes[T string | []byte](dst []byte, data T) []byte {
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(data))), data...)
}

func appendFlag(dst []byte, set bool) []byte {
	if set {
		return append(dst, 1)
	}
	return append(dst, 0)
}

func appendOptionalText(dst []byte, text string) []byte {
	if dst = appendFlag(dst, text != ""); text != "" {
		dst = appendBytes(dst, text)
	}
	return dst
}

func appendList(dst []byte, items []string) []byte {
	dst = append(dst, byte(len(items)))
	for _, item := range items {
		dst = appendBytes(dst, item)
	}
	return dst
}

// A decoder yields zero values after its first error, which finish reports.
type decoder struct {
	rest    []byte
	failure string
}

func (d *decoder) fail(failure string) {
	if d.failure == "" {
		d.failure, d.rest = failure, nil
	}
}

func (d *decoder) finish(name string) error {
	if len(d.rest) > 0 {
		d.fail("it has trailing bytes")
	}
	if d.failure != "" {
		return driver.NewDecodeError("invalid %s payload: %s", name, d.failure)
	}
	return nil
}

func (d *decoder) take(n uint32) (taken []byte) {
	if uint64(n) > uint64(len(d.rest)) {
		d.fail("it is truncated")
		return nil
	}
	taken, d.rest = d.rest[:n:n], d.rest[n:]
	return taken
}

func (d *decoder) readByte() byte {
	if taken := d.take(1); taken != nil {
		return taken[0]
	}
	return 0
}

func (d *decoder) readUint32() uint32 {
	if taken := d.take(4); taken != nil {
		return binary.BigEndian.Uint32(taken)
	}
	return 0
}

func (d *decoder) readFlag() bool    { return d.readByte() != 0 }
func (d *decoder) readBytes() []byte { return d.take(d.readUint32()) }

func (d *decoder) readText() string {
	data := d.readBytes()
	if !utf8.Valid(data) {
		d.fail("a string is not UTF-8")
	}
	return string(data)
}

func (d *decoder) readOptionalText() string {
	if !d.readFlag() {
		return ""
	}
	return d.readText()
}

func (d *decoder) readList() (items []string) {
	for range d.readByte() {
		items = append(items, d.readText())
	}
	return items
}
