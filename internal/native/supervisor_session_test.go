package native

import (
	"strings"
	"testing"

	"github.com/rfb/rfb/internal/driver"
)

// A guest is untrusted, so no output may cause a panic or a success without an exit message.
func FuzzSupervisorSession(f *testing.F) {
	f.Add("\x1eTstart 7\naGkK\n\x1eTmore\n\x1eTexit 0 false false\n\x1eTeof\n", true)
	f.Add("\x1eTstart 7\nhi\x1fT0\n\x1eTeof\n", false)
	f.Add("\x1eTexit 256 true x\n\x1eTinvalid-dir \n", true)
	f.Fuzz(func(t *testing.T, output string, isBase64 bool) {
		cmd := driver.Command{Argv: []string{"program"}, MergeOutput: true}
		session := newSupervisorSession(cmd, supervisorConfig{format: segmentFormat{isBase64: isBase64}}, "T")
		if _, err := session.handleOutput(driver.Event{Kind: driver.Stdout, Data: []byte(output)}, nil); err != nil {
			return
		}
		session.handleTick()
		if exit, err := session.getExit(driver.Event{Kind: driver.Exit}); err == nil && !strings.Contains(output, "\x1eTexit ") {
			t.Errorf("got %+v, expected an error", exit)
		}
	})
}
