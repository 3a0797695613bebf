package native

import (
	"bytes"
	"encoding/base64"
	"strconv"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/zbrt"
)

// A segmentFormat is how the supervisor sends output on one kind of guest. A
// segment is a number of reads from the command's pipe.
type segmentFormat struct {
	isBase64     bool
	blockSize    int    // of one read
	maxReadCount [2]int // in a segment of stdout and of stderr
	// isPaced means that the guest drops output unless every segment is bounded.
	isPaced bool
}

var (
	// textFormat is for a guest that replaces bytes that are not UTF-8.
	textFormat = segmentFormat{isBase64: true, blockSize: 64 << 10, maxReadCount: [2]int{256, 256}}
	// binaryFormat is for ZBRT. Each read becomes one frame, so both segments and
	// the messages fit in the guest's queue.
	binaryFormat = segmentFormat{blockSize: 32 << 10, maxReadCount: [2]int{zbrt.OutputQueueLength - 20, 10}, isPaced: true}
	// pacedTextFormat is for rfb-runtime 0.0.2 and 0.0.3, which both replace and drop output.
	pacedTextFormat = segmentFormat{isBase64: true, blockSize: 32 << 10, maxReadCount: [2]int{2, 1}, isPaced: true}
)

// A segmentReader decodes one output stream of a supervised command. Its times
// count from the start of the supervisor.
type segmentReader struct {
	isBase64         bool
	maxReadCount     int
	messages, filler markerScanner
	partialGroup     []byte // of base64
	decoded          []byte // reusable buffer
	output           []byte // not yet delivered

	isStarted, isEOF bool
	hasEndedSegment  bool
	isBulk           bool // the current segment is fast, but the guest buffers it
	segmentSize      int  // of its output so far
	isActive         bool // bytes have arrived since the last tick

	// A filler marker contains the time of its request. Once it arrives, so has
	// everything that the command wrote before that time.
	flushRequestTime, flushedTime time.Duration
	isSegmentFlushed              bool
}

func newSegmentReader(format segmentFormat, streamIndex int, token string) *segmentReader {
	return &segmentReader{
		isBase64: format.isBase64, maxReadCount: format.maxReadCount[streamIndex],
		messages: markerScanner{marker: []byte(messagePrefix + token)},
		filler:   markerScanner{marker: []byte(fillerPrefix + token)},
	}
}

// decodeData adds the bytes between two messages to the output.
func (r *segmentReader) decodeData(data []byte) (err error) {
	if !r.isStarted {
		return nil // a warning of the shell
	}
	r.isActive = true
	if r.isBase64 {
		if data, err = r.decodeBase64(data); err != nil {
			return err
		}
	}
	return r.filler.scan(data, r.appendOutput, r.handleFiller)
}

func (r *segmentReader) decodeBase64(data []byte) (_ []byte, err error) {
	const groupSize = 4 // every line contains complete groups
	lines := append(r.partialGroup, data...)
	lastLineLength := len(lines) - bytes.LastIndexByte(lines, '\n') - 1
	end := len(lines) - lastLineLength%groupSize
	if r.decoded, err = base64.StdEncoding.AppendDecode(r.decoded[:0], lines[:end]); err != nil {
		return nil, driver.NewDecodeError("the command's output is not valid base64")
	}
	r.partialGroup = append(lines[:0], lines[end:]...)
	return r.decoded, nil
}

func (r *segmentReader) appendOutput(data []byte) error {
	r.output, r.segmentSize = append(r.output, data...), r.segmentSize+len(data)
	return nil
}

func (r *segmentReader) handleFiller(text string) error {
	if r.flushedTime != r.flushRequestTime && text == formatMilliseconds(r.flushRequestTime) {
		r.flushedTime = r.flushRequestTime
	}
	r.isSegmentFlushed = true
	return nil
}

func formatMilliseconds(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

// startNextSegment chooses a bulk segment if the pipe was filling up, or if its EOF
// is near. Other segments arrive without delay, which in base64 limits them to one read.
func (r *segmentReader) startNextSegment(hasExited bool) (readCount int, isBulk bool) {
	const minBulkSize = 16 << 10
	r.isBulk = (r.segmentSize >= minBulkSize || hasExited) && !r.isSegmentFlushed
	r.hasEndedSegment, r.segmentSize, r.isSegmentFlushed = true, 0, false
	if r.isBase64 && !r.isBulk {
		return 1, false
	}
	return r.maxReadCount, r.isBulk
}

// mayWithholdOutput reports whether the guest may be buffering output.
// After the exit, the first segment may be the unbounded one.
func (r *segmentReader) mayWithholdOutput(hasExited bool) bool {
	return r.isBulk || r.isBase64 && hasExited && !r.hasEndedSegment
}

func (r *segmentReader) handleEOF() {
	r.isEOF, r.output = true, append(r.output, r.filler.takePending()...)
}
