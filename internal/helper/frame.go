package helper

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"io/fs"
	"os"
	"sync"
	"syscall"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
)

// The kinds of frame. docs/protocol.md specifies them.
const (
	KindRequest     = 'Q'
	kindInput       = 'I'
	kindCancel      = 'K'
	kindAck         = 'A' // in both directions
	kindCredit      = 'C' // in both directions
	kindEnd         = 'Z' // in both directions
	kindStart       = 'S'
	kindStdout      = 'O'
	kindStderr      = 'E'
	kindInputClosed = 'P'
	KindResult      = 'R'
)

const (
	headerSize = 9
	// chunkSize is the largest payload, except for a request.
	chunkSize = 256 << 10
	// MaxRequestSize is the largest payload that the helper accepts.
	MaxRequestSize = 16 << 20
	// frameCost is the credit that a frame uses besides its payload.
	frameCost = 64
)

// A Frame is one message of a call. It is exported for the fake stock agent.
type Frame struct {
	Kind    byte
	Channel uint32
	Payload []byte
}

// Append appends the encoded frame to dst.
func (f Frame) Append(dst []byte) []byte {
	dst = binary.BigEndian.AppendUint32(append(dst, f.Kind), f.Channel)
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(f.Payload))), f.Payload...)
}

var chunkPool = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// ReadFrame reads a frame whose payload has at most limit bytes. It returns io.EOF only between frames.
func ReadFrame(r io.Reader, limit int) (Frame, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return Frame{}, err
	}
	f, size := Frame{Kind: header[0], Channel: binary.BigEndian.Uint32(header[1:])}, binary.BigEndian.Uint32(header[5:])
	switch {
	case f.Kind < 'A' || f.Kind > 'Z' || int64(size) > int64(limit):
		return Frame{}, driver.NewDecodeError("invalid helper frame: kind %q and %d bytes, limit %d", f.Kind, size, limit)
	case size > chunkSize/2 && size <= chunkSize:
		f.Payload = chunkPool.Get().(*[chunkSize]byte)[:size]
	default:
		f.Payload = make([]byte, size)
	}
	_, err := io.ReadFull(r, f.Payload)
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	return f, err
}

// releasePayload lets a later frame overwrite payload.
func releasePayload(payload []byte) {
	if cap(payload) == chunkSize {
		chunkPool.Put((*[chunkSize]byte)(payload[:chunkSize]))
	}
}

// A byteString is arbitrary bytes, which JSON carries as one code point each.
type byteString string

func (s byteString) MarshalText() ([]byte, error) {
	text := make([]byte, 0, len(s))
	for _, b := range []byte(s) {
		if b < 0x80 {
			text = append(text, b)
		} else {
			text = append(text, 0xc0|b>>6, 0x80|b&0x3f)
		}
	}
	return text, nil
}

func (s *byteString) UnmarshalText(text []byte) error {
	var decoded []byte
	for _, r := range string(text) {
		decoded = append(decoded, byte(r))
	}
	*s = byteString(decoded)
	return nil
}

func convertToByteStrings(texts []string) (converted []byteString) {
	for _, text := range texts {
		converted = append(converted, byteString(text))
	}
	return converted
}

// A request is the payload of a call's first frame. Each operation takes some of the fields.
type request struct {
	Op      string     `json:"op"`
	Credit  int        `json:"credit"`
	Workdir byteString `json:"workdir,omitzero"`

	Argv        []byteString `json:"argv,omitzero"`
	Directory   byteString   `json:"directory,omitzero"`
	Env         []byteString `json:"env,omitzero"`
	Timeout     float64      `json:"timeout,omitzero"`
	HasStdin    bool         `json:"has_stdin,omitzero"`
	MergeOutput bool         `json:"merge_output,omitzero"`
	Terminal    []int        `json:"terminal,omitzero"`
	IsLive      bool         `json:"is_live,omitzero"`
	MaxOutput   int64        `json:"max_output,omitzero"`
	Channel     uint32       `json:"channel,omitzero"`
	Signal      int          `json:"signal,omitzero"`

	Path          byteString   `json:"path,omitzero"`
	Paths         []byteString `json:"paths,omitzero"`
	Follow        bool         `json:"follow,omitzero"`
	Offset        int64        `json:"offset,omitzero"`
	Limit         int          `json:"limit,omitzero"`
	Version       string       `json:"version,omitzero"`
	TemporaryName string       `json:"temporary_name,omitzero"`
	Mode          uint32       `json:"mode,omitzero"`
	Append        bool         `json:"append,omitzero"`

	Recursive  bool         `json:"recursive,omitzero"`
	PruneNames []byteString `json:"prune_names,omitzero"`
	Texts      []byteString `json:"texts,omitzero"`
	IgnoreCase bool         `json:"ignore_case,omitzero"`

	Port int `json:"port,omitzero"`
}

// A response is the payload of a start, end or result frame.
type response struct {
	Error  string `json:"error"`
	Errno  string `json:"errno"`
	NotRun bool   `json:"not_run"`

	Code     *int32 `json:"code"`
	Signal   int    `json:"signal"`
	TimedOut bool   `json:"timed_out"`

	Mode    uint16     `json:"mode"`
	Size    int64      `json:"size"`
	Time    [2]int64   `json:"time"`
	Link    byteString `json:"link"`
	Version string     `json:"version"`
}

var errnoCauses = map[string]error{
	"ENOENT": fs.ErrNotExist, "EACCES": fs.ErrPermission, "EPERM": fs.ErrPermission, "EEXIST": fs.ErrExist,
	"EISDIR": driver.ErrIsDir, "ENOTDIR": driver.ErrNotDir, "ESTALE": driver.ErrTruncated,
	"ESRCH": os.ErrProcessDone, "ECONNREFUSED": syscall.ECONNREFUSED, "ECONNRESET": syscall.ECONNRESET,
}

// decodeResponse returns the response in f or the error that it reports, unless f is not of kind.
func decodeResponse(f Frame, kind byte) (r response, err error) {
	if f.Kind != kindStart && f.Kind != kindEnd && f.Kind != KindResult {
		return r, driver.NewDecodeError("the helper sent a frame of kind %q, expected %q", f.Kind, kind)
	}
	if len(f.Payload) > 0 || f.Kind != kindEnd {
		err = json.Unmarshal(f.Payload, &r)
	}
	switch {
	case err != nil || r.Size < 0:
		return r, driver.NewDecodeError("the helper's response is malformed: %.100q", f.Payload)
	case r.Error != "":
		if err = driver.NewRemoteError(errnoCauses[r.Errno], "%s", shell.SanitizeMessage(r.Error)); r.NotRun {
			err = driver.MarkNotRun(err)
		}
	case f.Kind != kind:
		err = driver.NewDecodeError("the helper sent a frame of kind %q, expected %q", f.Kind, kind)
	}
	return r, err
}
