package daytonatest

import (
	"testing"

	"github.com/rfb/rfb/internal/fake/cloud"
)

// A Recording is one exchange with Daytona's daemon, or one request of its SDK.
type Recording struct {
	Name, Method, Path string
	Request, Response  Message
}

// A Message is one side of a Recording.
type Message struct {
	Status  int
	Headers map[string]string
	Text    string `json:"body"`
	Binary  []byte `json:"body_base64"`
}

// GetBody returns the body.
func (m Message) GetBody() []byte { return append([]byte(m.Text), m.Binary...) }

// LoadRecordings returns the recorded exchanges by name.
func LoadRecordings(t testing.TB) map[string]Recording {
	t.Helper()
	byName := map[string]Recording{}
	for _, recording := range cloud.LoadTranscripts[Recording](t, "daytona.jsonl") {
		byName[recording.Name] = recording
	}
	return byName
}
