//go:build linux && (amd64 || arm64)

package pid1

import "syscall"

// MaxLogSize is how much of a job's stream is kept, at least. Older output is dropped.
const MaxLogSize = 64 << 20

// A pump copies a pipe to a job's log or, without one, discards it so that the writer does not get SIGPIPE.
//
// A log's size is that of the complete stream. The size of its start marker is the
// offset of the first byte that remains; the range before that is a hole.
type pump struct {
	source, log, startMarker int // descriptors, or -1
	size, start              int64
	lastReadTime             int64
}

func (s *server) addPump(source int) *pump {
	syscall.SetNonblock(source, true)
	p := &pump{source: source, log: -1, startMarker: -1}
	s.pumps = append(s.pumps, p)
	return p
}

func (s *server) copyChunk(p *pump) {
	if s.buffer == nil {
		s.buffer = make([]byte, 64<<10)
	}
	size, err := syscall.Read(p.source, s.buffer)
	switch {
	case err == syscall.EAGAIN || err == syscall.EINTR:
	case size <= 0:
		syscall.Close(p.source)
		p.source = -1
	case p.log >= 0:
		p.lastReadTime = readClock(clockMonotonic)
		p.appendToLog(s.buffer[:size])
	}
}

func (p *pump) appendToLog(data []byte) {
	written, _ := syscall.Pwrite(p.log, data, p.size)
	p.size += int64(len(data))
	switch {
	case written != len(data): // the disk is full
		p.dropBefore(p.size)
		syscall.Ftruncate(p.log, p.size)
	case p.size-p.start > MaxLogSize+MaxLogSize/8:
		p.dropBefore(p.size - MaxLogSize)
	}
}

// dropBefore moves the marker first, so that a reader can detect a hole in what it has read.
func (p *pump) dropBefore(offset int64) {
	const punchHoleKeepSize = 0x3
	p.start = offset
	syscall.Ftruncate(p.startMarker, offset)
	syscall.Fallocate(p.log, punchHoleKeepSize, 0, offset)
}

func (p *pump) closeLog() {
	Message{FDs: []int{p.log, p.startMarker}}.CloseFDs()
	p.log, p.startMarker = -1, -1
}
