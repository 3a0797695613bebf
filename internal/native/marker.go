package native

import (
	"bytes"

	"github.com/rfb/rfb/internal/driver"
)

// The first byte of a marker, which is followed by a random token. Text rarely
// ends with either, so output is rarely withheld as the possible start of a marker.
const (
	messagePrefix = "\x1e"
	fillerPrefix  = "\x1f"
)

const maxMessageLength = 256

// A markerScanner separates a script's messages from the output around them. A
// message is the marker, some text and a newline.
type markerScanner struct {
	marker  []byte
	pending []byte // what may be the start of a message
}

// scan passes the data and the messages in the next chunk to the handlers, in order.
func (s *markerScanner) scan(chunk []byte, handleData func([]byte) error, handleMessage func(string) error) error {
	if len(s.pending) > 0 {
		chunk = append(s.takePending(), chunk...)
	}
	for {
		index := s.findMarker(chunk)
		if index > 0 {
			if err := handleData(chunk[:index]); err != nil {
				return err
			}
		}
		line, rest, isComplete := bytes.Cut(chunk[index:], []byte("\n"))
		if len(line) > maxMessageLength {
			return driver.NewDecodeError("a message in the command's output exceeds %d bytes", maxMessageLength)
		}
		if !isComplete {
			s.pending = append(s.pending, line...)
			return nil
		}
		if err := handleMessage(string(line[len(s.marker):])); err != nil {
			return err
		}
		chunk = rest
	}
}

// findMarker returns the index of the first marker, which the end of chunk may
// truncate, or else len(chunk).
func (s *markerScanner) findMarker(chunk []byte) int {
	if index := bytes.Index(chunk, s.marker); index >= 0 {
		return index
	}
	for index := max(0, len(chunk)-len(s.marker)+1); index < len(chunk); index++ {
		if chunk[index] == s.marker[0] && bytes.HasPrefix(s.marker, chunk[index:]) {
			return index
		}
	}
	return len(chunk)
}

// takePending returns the withheld bytes. At the end of the output they are data.
func (s *markerScanner) takePending() []byte {
	pending := s.pending
	s.pending = nil
	return pending
}
