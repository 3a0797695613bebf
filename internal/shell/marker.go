package shell

import (
	"bytes"
	"strings"
)

const maxMarkerSize = 100

// A markerScanner separates the markers of attach.sh from the output around them.
type markerScanner struct {
	prefix  []byte
	pending []byte // not yet returned by scan
}

func newMarkerScanner(nonce string) *markerScanner {
	return &markerScanner{prefix: []byte("\xf5" + nonce + " ")}
}

// add takes ownership of data.
func (m *markerScanner) add(data []byte) {
	if len(m.pending) > 0 {
		data = append(m.pending, data...)
	}
	m.pending = data
}

// scan returns the output before the next marker, and that marker's fields if it is
// complete. An end that may be the start of a marker stays pending.
func (m *markerScanner) scan() (output []byte, fields []string) {
	data := m.pending
	if before, after, found := bytes.Cut(data, m.prefix); found {
		if text, rest, isComplete := bytes.Cut(after, []byte(";")); isComplete || len(after) > maxMarkerSize {
			m.pending = rest
			return before[:len(before):len(before)], strings.Split(string(text[:min(len(text), maxMarkerSize)]), " ")
		}
		return m.take(len(before)), nil
	}
	if index := bytes.LastIndexByte(data, m.prefix[0]); index >= 0 && bytes.HasPrefix(m.prefix, data[index:]) {
		return m.take(index), nil
	}
	return m.take(len(data)), nil
}

// take returns size pending bytes as output.
func (m *markerScanner) take(size int) (output []byte) {
	output, m.pending = m.pending[:size:size], m.pending[size:]
	return output
}
