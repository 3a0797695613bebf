package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb/internal/zbrt"
)

func TestMain(m *testing.M) {
	if os.Getenv(serverVariable) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// runAndFilterRows runs what filter selects, once each, and returns the output's lines that start with prefix.
func runAndFilterRows(t *testing.T, filter, prefix string) []string {
	t.Helper()
	// A wrong reply count would block the baseline client.
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var out strings.Builder
	c := &config{filter: regexp.MustCompile(filter), rounds: 1, out: &out}
	if err := c.run(ctx); err != nil {
		t.Fatal(err)
	}
	return slices.DeleteFunc(strings.Split(out.String(), "\n"), func(line string) bool { return !strings.HasPrefix(line, prefix) })
}

func TestPreparedServerSupportsEveryComparison(t *testing.T) {
	const heading, excludedCount = 1, 2
	got := runAndFilterRows(t, `^compare/([^/]*[^B]|[^/]*KiB)/`, "| ") // 16 MiB moves only through the proxy
	if expected := heading + (len(comparisons)-excludedCount)*len(protocols); len(got) != expected {
		t.Errorf("got %d rows, expected %d: %q", len(got), expected, got)
	}
}

func skipUnlessLinux(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the guests' scripts need Linux")
	}
}

func TestServersSupportEveryBulkCall(t *testing.T) {
	skipUnlessLinux(t)
	server, endpoints, err := startPrepared()
	if err != nil {
		t.Fatal(err)
	}
	defer server.stop()
	for _, bulk := range bulkCalls {
		for _, p := range protocols {
			if _, err := bulk.measure(t.Context(), endpoints[p.transport], p.transport, mib, 2*mib); err != nil {
				t.Errorf("%s on %s: %v", bulk.name, p.transport, err)
			}
		}
	}
}

func TestMatrixCountsOneRoundTripForPing(t *testing.T) {
	skipUnlessLinux(t)
	got := runAndFilterRows(t, `^matrix/Ping/(agent|zbrt|agent proxied)$`, "| Ping")
	if len(got) != 1 || strings.Count(got[0], " · 1 |") != 3 {
		t.Errorf("got %q, expected one round trip on each of three targets", got)
	}
}

func TestExpectRepeatedRejectsWrongOutput(t *testing.T) {
	for output, isValid := range map[string]bool{"abcabca": true, "abcabc": false, "abcabcab": false, "abcacba": false} {
		err := expectRepeated([]byte("abc"), 7, func(w io.Writer) error {
			_, err := io.WriteString(w, output)
			return err
		})
		if errors.Is(err, errWrongResult) == isValid {
			t.Errorf("%q gave %v", output, err)
		}
	}
}

func FuzzFrameCounter(f *testing.F) {
	f.Add([]byte("ZBRT,,payload"), uint8(0))
	f.Add([]byte("a,bb,"), uint8(30))
	f.Fuzz(func(t *testing.T, payloads []byte, readSize uint8) {
		var frames []byte
		expected := 0
		for payload := range bytes.SplitSeq(payloads, []byte(",")) {
			frames = zbrt.Frame{Kind: zbrt.KindOutput, Payload: payload}.Append(frames)
			frames = zbrt.Frame{Kind: zbrt.KindExit, Payload: payload}.Append(frames)
			expected++
		}
		var counter frameCounter
		got := 0
		for chunk := range slices.Chunk(frames, int(readSize)+1) {
			got += counter.count(chunk)
		}
		if got != expected {
			t.Errorf("counted %d replies, expected %d", got, expected)
		}
	})
}
