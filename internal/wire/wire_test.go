package wire

import (
	"bytes"
	"io"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

func TestReaderSplitsFragmentedLines(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	var lines []string
	for range 200 {
		lines = append(lines, strings.Repeat(string(rune('a'+r.IntN(26))), r.IntN(1<<r.IntN(18))))
	}
	in := NewReader(iotest.HalfReader(strings.NewReader(strings.Join(lines, "\n") + "\n")))
	for i, expected := range lines {
		if got, err := in.ReadLine(len(expected)); err != nil || string(got) != expected {
			t.Fatalf("line %d: got %d bytes, %v; expected %d", i, len(got), err, len(expected))
		}
	}
	if _, err := in.ReadLine(1); err != io.EOF {
		t.Errorf("at the end: got %v, expected io.EOF", err)
	}
	for _, bad := range []string{"12345\n", "123"} {
		if _, err := NewReader(strings.NewReader(bad)).ReadLine(4); err == nil || driver.ClassifyError(err).Class != driver.ClassDecode {
			t.Errorf("%q: got %v, expected a decoding error", bad, err)
		}
	}
}

func TestSpoolPreservesOrderAcrossMemoryAndFile(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 8))
	source, s := rand.NewChaCha8([32]byte{}), newSpool(false)
	defer s.discard()
	var expected, got bytes.Buffer
	for range 40 {
		io.CopyN(io.MultiWriter(s, &expected), source, r.Int64N(2*spoolMemory))
		io.CopyN(&got, s, min(r.Int64N(3*spoolMemory), int64(expected.Len()-got.Len())))
	}
	s.closeWrite(io.EOF)
	if _, err := io.Copy(&got, s); err != nil || !bytes.Equal(got.Bytes(), expected.Bytes()) || s.file.file == nil {
		t.Errorf("read %d of %d bytes, %v; used a file: %t", got.Len(), expected.Len(), err, s.file.file != nil)
	}
}

func TestSpoolFileSizeFollowsBacklog(t *testing.T) {
	const backlog = 4 * spoolMemory
	s := newSpool(false)
	defer s.discard()
	s.Write(make([]byte, backlog))
	chunk := make([]byte, 300_000)
	for range 10 * backlog / len(chunk) {
		s.Write(chunk)
		if _, err := io.ReadFull(s, chunk); err != nil {
			t.Fatal(err)
		}
	}
	info, err := s.file.file.Stat()
	if err != nil {
		t.Fatal(err)
	}
	if limit := int64(backlog + 3*fileBlockSize); info.Size() > limit {
		t.Errorf("file size: got %d, expected at most %d", info.Size(), limit)
	}
}

func TestSpoolBackpressureAcceptsQuotaPerInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSpool(true)
		defer s.discard()
		var taken atomic.Int64
		go func() {
			for chunk := make([]byte, 1<<20); taken.Load() < 20<<20; taken.Add(1 << 20) {
				s.Write(chunk)
			}
		}()
		for _, expected := range []int64{spoolMemory, spoolMemory + spoolQuota, spoolMemory + 2*spoolQuota} {
			if synctest.Wait(); taken.Load() != expected {
				t.Errorf("accepted %d bytes, expected %d", taken.Load(), expected)
			}
			time.Sleep(spoolInterval)
		}
		s.disableBackpressure()
		if synctest.Wait(); taken.Load() != 20<<20 {
			t.Errorf("after disableBackpressure, accepted %d bytes", taken.Load())
		}
	})
}

func TestParseAddress(t *testing.T) {
	for text, expected := range map[string]Address{
		"[::1]:80": {"tcp", "[::1]:80", 0}, "uds:/a@b/s@52": {"unix", "/a@b/s", 52}, "uds:s": {"unix", "s", 5000},
		"": {}, "host": {}, ":80": {}, "h:0": {}, "h:65536": {}, "h:http": {}, "uds:": {}, "uds:@1": {}, "uds:/s@": {}, "uds:/s@-1": {},
	} {
		if got, err := ParseAddress(text); got != expected || (err != nil) != (expected == Address{}) {
			t.Errorf("%q: got %+v, %v; expected %+v", text, got, err, expected)
		}
	}
}

func TestTruncateDividesLimitBetweenStreams(t *testing.T) {
	for sizes, expected := range map[[2]int][2]int{{4, 6}: {4, 6}, {99, 2}: {8, 2}, {2, 99}: {2, 8}, {99, 99}: {5, 5}} {
		result := driver.ExecResult{Stdout: make([]byte, sizes[0]), Stderr: make([]byte, sizes[1])}
		err := result.Truncate(10)
		if got := [2]int{len(result.Stdout), len(result.Stderr)}; got != expected || (err != nil) != (sizes != expected) {
			t.Errorf("%v: got %v, %v; expected %v", sizes, got, err, expected)
		}
	}
}
