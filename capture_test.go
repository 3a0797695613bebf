package rfb

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
)

func TestOutputBufferKeepsExactPrefixAcrossItsTemporaryFile(t *testing.T) {
	data := make([]byte, maxBufferedSize+200_000)
	rand.NewChaCha8([32]byte{}).Read(data)
	buffer := &outputBuffer{limit: len(data) - 1}
	_, err := io.Copy(buffer, struct{ io.Reader }{bytes.NewReader(data)})
	if !errors.Is(err, ErrTruncated) || len(buffer.data) > maxBufferedSize {
		t.Errorf("got error %v and %d bytes in memory", err, len(buffer.data))
	}
	if got, err := buffer.takeBytes(); err != nil || !bytes.Equal(got, data[:buffer.limit]) {
		t.Errorf("got %d bytes and error %v, expected the first %d", len(got), err, buffer.limit)
	}
}

func TestEndsBufferKeepsBothEndsAtEverySize(t *testing.T) {
	const text, limit = "abcdefghijklmnop", 9
	for total := range len(text) {
		buffer := newEndsBuffer(limit)
		for _, letter := range []byte(text[:total]) {
			buffer.Write([]byte{letter})
		}
		for size := range limit + 1 {
			got, gap := buffer.getEnds(size)
			expected := text[:gap.Offset] + text[gap.Offset+int(gap.ByteCount):total]
			if string(got) != expected || len(got) != min(size, total) {
				t.Errorf("%d of %d bytes: got %q and %+v", size, total, got, gap)
			}
		}
	}
}
