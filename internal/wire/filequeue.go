package wire

import (
	"fmt"
	"os"
)

const fileBlockSize = 1 << 20

// A fileQueue is a FIFO of bytes in a temporary file. It reuses blocks that have
// been read, so the file is no larger than the longest backlog. The zero value is empty.
type fileQueue struct {
	file       *os.File
	used, free []int64 // offsets of blocks; used is in queue order
	readOffset int64   // within used[0]
	length     int64   // of unread data
}

func (q *fileQueue) Write(p []byte) (written int, err error) {
	if q.file == nil {
		if q.file, err = os.CreateTemp("", "rfb-output-"); err != nil {
			return 0, fmt.Errorf("spooling unread output: %w", err)
		}
		os.Remove(q.file.Name()) // where the system allows it, not even a crash leaves the file
	}
	for written < len(p) && err == nil {
		offset := (q.readOffset + q.length) % fileBlockSize
		if offset == 0 {
			q.appendBlock()
		}
		var n int
		n, err = q.file.WriteAt(p[written:min(len(p), written+int(fileBlockSize-offset))], q.used[len(q.used)-1]+offset)
		written, q.length = written+n, q.length+int64(n)
	}
	return written, err
}

func (q *fileQueue) appendBlock() {
	block := int64(len(q.used)) * fileBlockSize
	if last := len(q.free) - 1; last >= 0 {
		block, q.free = q.free[last], q.free[:last]
	}
	q.used = append(q.used, block)
}

// Read must not be called on an empty queue.
func (q *fileQueue) Read(p []byte) (int, error) {
	n, err := q.file.ReadAt(p[:min(int64(len(p)), q.length, fileBlockSize-q.readOffset)], q.used[0]+q.readOffset)
	q.readOffset, q.length = q.readOffset+int64(n), q.length-int64(n)
	if q.readOffset == fileBlockSize {
		q.free, q.used, q.readOffset = append(q.free, q.used[0]), q.used[1:], 0
	}
	return n, err
}

// close drops unread data and deletes the file.
func (q *fileQueue) close() {
	if q.file != nil {
		q.file.Close()
		os.Remove(q.file.Name())
	}
	*q = fileQueue{}
}
