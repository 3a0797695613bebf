package zbrt

import (
	"context"
	"strconv"
	"strings"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

// AppendFileRequest implements wire.FileProtocol. It sends no max_bytes with
// grep, which would end the search after that many bytes of files.
func (*Client) AppendFileRequest(dst []byte, req *wire.FileRequest) (out []byte, id ID) {
	id = newID()
	return AppendFrame(dst, KindFs, id, func(dst []byte) []byte {
		dst = Fs{Op: uint8(req.Op), Path: req.Path}.appendHead(dst)
		return appendSized(dst, func(dst []byte) []byte { return append(appendArguments(append(dst, '{'), req), '}') })
	}), id
}

func appendArguments(dst []byte, req *wire.FileRequest) []byte {
	switch req.Op {
	case wire.OpRead:
		dst = appendOrNull(append(dst, `"offset":`...), req.Offset)
		return appendOrNull(append(dst, `,"max_bytes":`...), int64(req.MaxBytes))
	case wire.OpWrite:
		dst = wire.AppendNumbers(append(dst, `"data":`...), req.Data)
		dst = strconv.AppendBool(append(dst, `,"append":`...), req.Append)
		return appendOrNull(append(dst, `,"mode":`...), int64(req.Mode))
	case wire.OpFind, wire.OpGrep:
		dst = append(wire.AppendString(append(dst, `"pattern":`...), req.Pattern), ',')
	}
	return appendOrNull(append(dst, `"max_results":`...), int64(req.MaxResults))
}

func appendOrNull(dst []byte, n int64) []byte {
	if n == 0 {
		return append(dst, "null"...)
	}
	return strconv.AppendInt(dst, n, 10)
}

// ReadFileReply implements wire.FileProtocol.
func (*Client) ReadFileReply(conn *wire.Conn, id ID, reply *wire.Reply) error {
	payload, err := readExpectedReply(&conn.In, id, KindFsResult)
	if err != nil {
		return err
	}
	if err := reply.Parse(payload); err != nil {
		return err
	}
	return reply.GetError()
}

// IsCurrentVersion reports whether the guest reads a write's append
// or mode key, by rejecting an invalid value. Older guests ignore both, and match names
// by substring. The request has no data, so it writes nothing on any.
func (c *Client) IsCurrentVersion(ctx context.Context) (bool, error) {
	probe := Fs{Op: uint8(wire.OpWrite), Path: ".", JSON: []byte(`{"append":0,"mode":420}`)}
	err := c.Do(ctx, wire.Call{Timeout: c.Timeout, Idempotent: true}, func(conn *wire.Conn) error {
		_, err := roundTrip(conn, KindFs, probe.Append, KindFsResult)
		return err
	})
	if err != nil && driver.ClassifyError(err).Class != driver.ClassRemote {
		return false, err
	}
	return err != nil && (strings.HasPrefix(err.Error(), "append ") || strings.HasPrefix(err.Error(), "mode ")), nil
}
