package e2b

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/rfb/rfb/internal/driver"
)

func encodeEvent(kind string, body map[string]any) []byte {
	return encodeEnvelope(must(json.Marshal(map[string]any{"event": map[string]any{kind: body}, "addedLater": 1})))
}

func TestReadProcessRejectsInvalidStreams(t *testing.T) {
	for stream, expected := range map[string]string{
		"":                       "ended before the command exited",
		"\x02\x00\x00\x00\x02{}": "without an exit status",
		"\x00\xff\xff\xff\xff":   "length 4294967295",
		"\x01\x00\x00\x00\x00":   "flags 0x1",
		"<html>":                 "flags 0x3c",
		string(encodeEnvelope([]byte(strings.Repeat("[", 100_000)))): "invalid event",
		string(encodeEvent("data", map[string]any{"stdout": "!"})):   "invalid event",
	} {
		_, err := readProcess(strings.NewReader(stream), 100)
		assertError(t, err, expected)
	}
}

func TestReadProcessLimitsOutput(t *testing.T) {
	stream := bytes.NewReader(bytes.Repeat(encodeEvent("data", map[string]any{"stderr": []byte("0123456789")}), 1000))
	if _, err := readProcess(stream, 100); !errors.Is(err, driver.ErrTruncated) || stream.Len() == 0 {
		t.Errorf("error = %v with %d bytes unread", err, stream.Len())
	}
}

// FuzzReadProcess checks that any bytes round-trip as output, and that a stream yields an exit code only if it has an exit event.
func FuzzReadProcess(f *testing.F) {
	f.Add(encodeEvent("end", map[string]any{"exited": true}), uint8(3))
	f.Add([]byte("\x02\x00\x00\x00\x26"+`{"error":{"code":"deadline_exceeded"}}`), uint8(0))
	f.Fuzz(func(t *testing.T, data []byte, code uint8) {
		var stream []byte
		for chunk := range slices.Chunk(data, int(code)+1) {
			stream = append(stream, encodeEvent("data", map[string]any{"stdout": chunk})...)
		}
		stream = append(stream, encodeEvent("end", map[string]any{"exited": true, "exitCode": code})...)
		result, err := readProcess(bytes.NewReader(stream), len(data))
		if err != nil || !bytes.Equal(result.Stdout, data) || result.ExitCode != int(code) {
			t.Fatalf("round trip: %s", formatResult(result, err))
		}
		if _, err := readProcess(bytes.NewReader(stream[:len(stream)-1]), len(data)); err == nil {
			t.Fatal("a truncated stream returned a result")
		}
		result, err = readProcess(bytes.NewReader(data), 16)
		if err != nil {
			return
		}
		hasExitEvent := bytes.Contains(data, []byte("true"))
		if len(result.Stdout)+len(result.Stderr) > 16 || result.ExitCode != -1 && !hasExitEvent {
			t.Fatalf("as a stream: %s", formatResult(result, nil))
		}
	})
}
