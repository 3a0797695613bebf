package guest

import (
	"unicode/utf8"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

var fileActions = [...]string{
	wire.OpLs: "ls", wire.OpFind: "find", wire.OpGrep: "grep", wire.OpRead: "read", wire.OpWrite: "write",
}

// AppendFileRequest implements wire.FileProtocol.
func (*Client) AppendFileRequest(dst []byte, req *wire.FileRequest) (out []byte, noID [16]byte) {
	r := newRequest(dst, fileActions[req.Op]).addString("path", req.Path).addString("pattern", req.Pattern).
		addInt("max_results", int64(req.MaxResults))
	switch req.Op {
	case wire.OpGrep:
		r = r.addInt("max_bytes", driver.MaxChunk)
	case wire.OpRead:
		r = r.addInt("offset", req.Offset).addInt("max_bytes", int64(req.MaxBytes))
	case wire.OpWrite:
		r = request(appendData(r.addKey("data"), req.Data)).addFlag("append", req.Append).addInt("mode", int64(req.Mode))
	}
	return r.finish(), noID
}

// ReadFileReply implements wire.FileProtocol.
func (*Client) ReadFileReply(conn *wire.Conn, _ [16]byte, reply *wire.Reply) error {
	if err := readReply(&conn.In, reply, wire.MaxLine); err != nil {
		return err
	}
	return reply.GetError()
}

// appendData writes text as a string, a third of the size of an array. Short
// data gains little, and is sent as an array, as the Python SDK does.
func appendData(dst, data []byte) []byte {
	const minStringLength = 256
	if len(data) > minStringLength && utf8.Valid(data) {
		return wire.AppendString(dst, data)
	}
	return wire.AppendNumbers(dst, data)
}
