package native

import (
	"slices"
	"strings"
	"testing"
)

func TestMarkerScannerSeparatesMessagesAtEveryChunkSize(t *testing.T) {
	const input = "a\x1e\x1eTO\n\x1eTOKENfirst\n\x1eTOKEN\nb\n\x1eTOK"
	for size := 1; size <= len(input); size++ {
		scanner := markerScanner{marker: []byte("\x1eTOKEN")}
		var got strings.Builder
		for chunk := range slices.Chunk([]byte(input), size) {
			err := scanner.scan(chunk,
				func(data []byte) error { got.Write(data); return nil },
				func(message string) error { got.WriteString("[" + message + "]"); return nil })
			if err != nil {
				t.Fatal(err)
			}
		}
		got.Write(scanner.takePending())
		if expected := "a\x1e\x1eTO\n[first][]b\n\x1eTOK"; got.String() != expected {
			t.Errorf("chunks of %d: got %q, expected %q", size, got.String(), expected)
		}
	}
}

func TestMarkerScannerRejectsEndlessMessage(t *testing.T) {
	scanner := markerScanner{marker: []byte("\x1eTOKEN")}
	if err := scanner.scan([]byte("\x1eTOKEN"+strings.Repeat("x", maxMessageLength)), nil, nil); err == nil {
		t.Error("got no error, expected a decode error")
	}
}
