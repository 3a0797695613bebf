package rfbtest

import (
	"net"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// A recording is a file of requests, and a file of what a real guest replied.
// This file checks our guests against them; interop_test.go checks the real ones.
type recording struct {
	guest    Guest
	requests string
	old      bool
	exchange func(t *testing.T, conn net.Conn, requests []string) (replies []string)
}

var recordings = map[string]recording{
	"ndjson-0.0.4": {RFBAgent, "ndjson", false, exchangeLines},
	"ndjson-0.0.1": {OldRFBAgent, "ndjson", true, exchangeLines},
	"zbrt-0.0.4":   {ZBRTGuest, "zbrt", false, exchangeFrames},
	"zbrt-0.0.1":   {OldZBRTGuest, "zbrt", true, exchangeFrames},
	"stock-0.5.3":  {StockAgent, "stock", false, exchangeLines},
}

func TestGuestRepliesMatchRecordings(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the replies show Linux's limits and tools")
	}
	for name, rec := range recordings {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := NewServer(t, &Options{Guest: rec.guest})
			id := createSandbox(t, s)
			compareReplies(t, name, rec.replayRequests(t, func() net.Conn { return dialGuest(t, s, id) }))
		})
	}
}

var repetition = regexp.MustCompile(`<<(\d+)\*(.*?)>>`)

func expandRepetitions(line string) string {
	return repetition.ReplaceAllStringFunc(line, func(match string) string {
		parts := repetition.FindStringSubmatch(match)
		count, _ := strconv.Atoi(parts[1])
		return strings.Repeat(parts[2], count)
	})
}

// replayRequests returns a transcript with one paragraph for each connection.
func (rec recording) replayRequests(t *testing.T, dial func() net.Conn) []string {
	var lines []string
	for line := range strings.SplitSeq(readFile(t, "testdata/"+rec.requests+".requests"), "\n") {
		if line, onlyNew := strings.CutPrefix(line, "new "); line != "" && line[0] != '#' && !(onlyNew && rec.old) {
			lines = append(lines, line)
		}
	}
	transcript := make([]string, len(lines))
	var running sync.WaitGroup
	for i, line := range lines {
		conn, done := dial(), make(chan struct{})
		running.Go(func() {
			defer close(done)
			defer conn.Close()
			replies := rec.exchange(t, conn, strings.Split(expandRepetitions(line), " ;; "))
			transcript[i] = strings.Join(append([]string{"> " + line}, replies...), "\n")
		})
		if !strings.Contains(line, "sleep") { // those touch no files, and may overlap the rest
			<-done
		}
	}
	running.Wait()
	return transcript
}

func compareReplies(t *testing.T, name string, got []string) {
	expected := strings.Split(strings.TrimSpace(readFile(t, "testdata/"+name+".replies")), "\n\n")
	if len(got) != len(expected) {
		t.Fatalf("%d exchanges, but %d are recorded", len(got), len(expected))
	}
	for i := range expected {
		if got[i] != expected[i] {
			t.Errorf("got\n%s\nrecorded\n%s", got[i], expected[i])
		}
	}
}
