package e2btest

import (
	"testing"

	"github.com/rfb/rfb/internal/fake/cloud"
)

// An Exchange is one recorded request and its response.
type Exchange struct {
	Name, Method, Path string
	Origin             string // "real-envd" if the response is from a real server too
	Request, Response  Message
}

// A Message is one side of an Exchange.
type Message struct {
	Status       int
	Headers      map[string]string // by lower-case name
	Text         string            `json:"body"`
	Binary       []byte            `json:"body_base64"`
	ClientClosed bool              `json:"client_hung_up"`
}

// Body returns the bytes that were transmitted.
func (m Message) Body() []byte { return append([]byte(m.Text), m.Binary...) }

// Recordings returns the exchanges of E2B's SDK and real envd, or skips the test.
func Recordings(t testing.TB) []Exchange {
	t.Helper()
	return cloud.LoadTranscripts[Exchange](t, "e2b.jsonl")
}
