package wire

import (
	"bytes"
	"fmt"
	"io"

	"github.com/rfb/rfb/internal/driver"
)

const initialBufferSize = 16 << 10

// A Reader returns complete lines and frames from its own buffer, without
// copying. Unlike bufio.Reader's, the buffer grows, but only as bytes arrive, so a
// length field alone allocates nothing. A result is valid until the next call.
//
// A close between messages is io.EOF; inside one it is a decoding error.
type Reader struct {
	src        io.Reader
	buf        []byte
	start, end int
}

// NewReader returns a Reader of src.
func NewReader(src io.Reader) *Reader { return &Reader{src: src} }

// Buffered returns how many bytes are received but unread.
func (r *Reader) Buffered() int { return r.end - r.start }

// Peek returns the next n bytes and leaves them unread.
func (r *Reader) Peek(n int) ([]byte, error) {
	for r.Buffered() < n {
		if err := r.fill(); err != nil {
			return nil, err
		}
	}
	return r.buf[r.start : r.start+n : r.start+n], nil
}

// Take returns the next n bytes.
func (r *Reader) Take(n int) ([]byte, error) {
	data, err := r.Peek(n)
	r.start += len(data)
	return data, err
}

// ReadLine returns the next line without its newline, if it has at most limit bytes.
func (r *Reader) ReadLine(limit int) ([]byte, error) {
	for searched := 0; ; {
		if i := bytes.IndexByte(r.buf[r.start+searched:r.end], '\n'); i >= 0 && searched+i <= limit {
			line := r.buf[r.start : r.start+searched+i]
			r.start += len(line) + 1
			return line, nil
		}
		if searched = r.Buffered(); searched > limit {
			return nil, driver.NewDecodeError("a reply line exceeds the limit of %d bytes", limit)
		}
		if err := r.fill(); err != nil {
			return nil, err
		}
	}
}

func (r *Reader) fill() error {
	r.compactBuffer()
	n, err := io.ReadAtLeast(r.src, r.buf[r.end:], 1)
	r.end += n
	if err == io.EOF && r.Buffered() > 0 {
		message := fmt.Sprintf("the reply is truncated: the peer closed the connection after %d bytes of it", r.Buffered())
		return &driver.Error{Class: driver.ClassDecode, Message: message, Cause: io.ErrUnexpectedEOF}
	}
	return err
}

// compactBuffer moves the unread bytes to the front when the buffer is full or
// drained. It doubles a buffer that a burst has filled, so that bulk data needs
// few system calls and an idle stream little memory.
func (r *Reader) compactBuffer() {
	const bulkSize = 512 << 10
	full := r.end == len(r.buf)
	if !full && r.Buffered() > 0 {
		return
	}
	unread := r.buf[r.start:r.end]
	if full && (len(r.buf) < bulkSize || len(unread) > len(r.buf)/2) {
		r.buf = make([]byte, max(initialBufferSize, 2*len(r.buf)))
	}
	r.start, r.end = 0, copy(r.buf, unread)
}
