//go:build interop

package rfbtest

import (
	"flag"
	"net"
	"os"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "record the real peer's replies")

// TestRealGuestRepliesAsRecorded sends a real guest, which takes no token, the
// requests that TestGuestRepliesMatchRecordings sends ours. Both must match one file.
func TestRealGuestRepliesAsRecorded(t *testing.T) {
	address, name := os.Getenv("RFB_TEST_GUEST"), os.Getenv("RFB_TEST_RECORDING")
	if address == "" {
		t.Skip("RFB_TEST_GUEST is not set; see testdata/interop/guests/run")
	}
	rec, ok := recordings[name]
	if !ok {
		t.Fatalf("RFB_TEST_RECORDING is %q, which names no recording", name)
	}
	checkRecording(t, name, rec.replayRequests(t, func() net.Conn { return dialAddress(t, address, "") }))
}

// TestRealControllerRepliesAsRecorded does the same for the controller at
// $FORKD_URL, which must be one that was started for this test.
func TestRealControllerRepliesAsRecorded(t *testing.T) {
	name := os.Getenv("RFB_TEST_RECORDING")
	if _, ok := controllerRecordings[name]; !ok {
		t.Skip("RFB_TEST_RECORDING names no controller; see docs/testing.md")
	}
	s := &Server{URL: os.Getenv("FORKD_URL"), Token: os.Getenv("FORKD_TOKEN")}
	for _, list := range []string{"sandboxes", "workspaces"} {
		if reply := assertResponse(t, s, "GET /v1/"+list, "", 200, ""); reply != "[]" {
			t.Fatalf("the controller is in use: it has %s", list)
		}
	}
	// The requests delete snapshots by name.
	for _, tag := range []string{"x", "new", "full", "diff", "link", "ws-w-state"} {
		assertResponse(t, s, "GET /v1/snapshots/"+tag+"/info", "", 404, "")
	}
	checkRecording(t, name, replayControllerRequests(t, s))
}

func checkRecording(t *testing.T, name string, transcript []string) {
	if *update {
		if err := os.WriteFile("testdata/"+name+".replies", []byte(strings.Join(transcript, "\n\n")+"\n"), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	compareReplies(t, name, transcript)
}
