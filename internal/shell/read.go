package shell

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// A fileVersion changes whenever its file does.
type fileVersion struct {
	size              int64
	inode, changeTime string
}

// A fileChunk is a range of a file, with the file's versions just before and after the read.
type fileChunk struct {
	data          []byte
	offset        int64
	before, after fileVersion
	unallocated   bool
}

// A callFunc is a way to run an idempotent script.
type callFunc func(ctx context.Context, script script, timeout time.Duration, args ...string) (*reply, error)

// callIdempotent is call under [driver.RetryOnce].
func (s *Shell) callIdempotent(ctx context.Context, script script, timeout time.Duration, args ...string) (*reply, error) {
	return driver.RetryOnce(ctx, func() (*reply, error) { return s.call(ctx, script, timeout, args...) })
}

func readChunk(ctx context.Context, call callFunc, path string, offset int64, count int) (fileChunk, error) {
	if offset < 0 || count < 0 {
		return fileChunk{}, driver.NewValidationError("offset is %d and size is %d, expected >= 0", offset, count)
	}
	chunk, err := parseChunk(call(ctx, readScript, callTimeout, path, formatInt(offset), formatInt(count), "base64"))
	if chunk.offset = offset; len(chunk.data) > count {
		err = driver.NewDecodeError("invalid read response: offset %d, requested %d bytes, received %d", offset, count, len(chunk.data))
	}
	return chunk, err
}

// parseChunk parses the result of read.sh.
func parseChunk(reply *reply, err error) (chunk fileChunk, _ error) {
	if err != nil {
		return chunk, err
	}
	if reply.messages != "" {
		return chunk, newScriptError(reply.messages)
	}
	data := reply.sections["data"]
	if chunk.before, err = parseVersion(data.fields); err != nil {
		return chunk, err
	}
	chunk.data, chunk.after, chunk.unallocated = data.data, chunk.before, data.fields[1] == "0"
	if after, found := reply.sections["after"]; found {
		chunk.after, err = parseVersion(after.fields)
	}
	return chunk, err
}

func parseVersion(fields []string) (version fileVersion, err error) {
	if len(fields) < 3 {
		return version, driver.NewDecodeError("the guest's sh sent %q, expected a file's size, block count and inode", fields)
	}
	version.inode, version.changeTime = fields[2], strings.Join(fields[3:], " ")
	return version, parseCounts(fields[:1], &version.size)
}

// getExpectedLength returns the length of a read of count bytes, according to the file's size.
func (c fileChunk) getExpectedLength(count int) int {
	return int(min(int64(count), max(0, c.before.size-c.offset)))
}

// isVirtual reports whether the file's size is meaningless, as in /proc and /sys.
func (c fileChunk) isVirtual(count int) bool {
	return c.unallocated && len(c.data) != c.getExpectedLength(count)
}

// Read implements driver.RPC.
func (s *Shell) Read(ctx context.Context, path string, offset int64, maxBytes int) (*driver.FileRead, error) {
	maxBytes = min(cmp.Or(maxBytes, driver.MaxChunk), s.getOutputCapacity()-1)
	chunk, err := readChunk(ctx, s.callIdempotent, s.formatPath(path), offset, maxBytes+1)
	if err != nil {
		return nil, err
	}
	length := len(chunk.data)
	if length < chunk.getExpectedLength(maxBytes+1) && !chunk.isVirtual(maxBytes+1) {
		return nil, driver.ErrFileChanged
	}
	read := &driver.FileRead{Data: chunk.data[:min(length, maxBytes)], Truncated: length > maxBytes, TotalBytes: chunk.before.size}
	if length > 0 {
		read.TotalBytes = max(read.TotalBytes, offset+int64(length))
	}
	return read, nil
}
