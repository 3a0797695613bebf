package rfb

import (
	"fmt"
	"os"
	"slices"
	"sync"
)

// maxBufferedSize is how much of an outputBuffer is kept in memory while it grows.
const maxBufferedSize = 16 << 20

// An outputBuffer collects up to limit bytes. Growing a large slice would need
// several times its size, so the excess goes to a temporary file until takeBytes.
type outputBuffer struct {
	limit int

	mu       sync.Mutex // a canceled Wait may return while output is still being copied
	data     []byte
	overflow *os.File
	size     int
	closed   bool
}

func (b *outputBuffer) Write(data []byte) (written int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return 0, os.ErrClosed
	}
	kept := data[:min(len(data), b.limit-b.size)]
	if b.overflow == nil && b.size <= maxBufferedSize && b.size+len(kept) > maxBufferedSize {
		if b.overflow, _ = os.CreateTemp("", "rfb-output-"); b.overflow != nil { // without one, memory serves
			os.Remove(b.overflow.Name()) // fails on Windows, so takeBytes repeats it
		}
	}
	if b.overflow != nil {
		written, err = b.overflow.Write(kept)
	} else {
		b.data, written = append(b.data, kept...), len(kept)
	}
	b.size += written
	if err == nil && written < len(data) {
		err = fmt.Errorf("over the limit of %d bytes; use a writer: %w", b.limit, ErrTruncated)
	}
	return written, err
}

// takeBytes returns the contents and closes the buffer.
func (b *outputBuffer) takeBytes() ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	if b.overflow == nil {
		return slices.Clip(b.data), nil
	}
	defer os.Remove(b.overflow.Name())
	defer b.overflow.Close()
	contents := make([]byte, b.size)
	offset := copy(contents, b.data)
	count, err := b.overflow.ReadAt(contents[offset:], 0)
	return contents[:offset+count], err
}

// An endsBuffer keeps the first headLimit and the last tailLimit bytes written to it.
type endsBuffer struct {
	headLimit, tailLimit int

	mu         sync.Mutex // as in outputBuffer
	head, tail []byte
	totalSize  int64
}

func newEndsBuffer(limit int) *endsBuffer {
	return &endsBuffer{headLimit: limit - limit/2, tailLimit: limit / 2}
}

func (b *endsBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	headSize := min(len(data), b.headLimit-len(b.head))
	b.head = append(b.head, data[:headSize]...)
	b.tail = append(b.tail, data[headSize:]...)
	b.tail = b.tail[max(0, len(b.tail)-b.tailLimit):]
	b.totalSize += int64(len(data))
	return len(data), nil
}

// getEnds returns at most size bytes, half from each end, and what lies between them.
func (b *endsBuffer) getEnds(size int) ([]byte, Gap) {
	b.mu.Lock()
	defer b.mu.Unlock()
	kept := slices.Concat(b.head, b.tail)
	if b.totalSize <= int64(size) {
		return kept, Gap{}
	}
	headSize := min(size-size/2, len(b.head))
	ends := append(kept[:headSize], kept[len(kept)-(size-headSize):]...)
	return ends, Gap{Offset: headSize, ByteCount: b.totalSize - int64(size)}
}
