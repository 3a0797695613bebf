package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"

	"github.com/rfb/rfb/internal/driver"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	transferSize = 16 * mib
	eventCount   = 100_000
	entryCount   = 1000
)

var errWrongResult = errors.New("wrong result")

// Large files and outputs repeat these, so that any size takes little memory.
var (
	randomData = generateRandomBytes(8 * driver.MaxChunk)
	text       = generateLogLines(512 * kib)
	greeting   = []byte("hello\n")
	logLine    = []byte("ok  one more test\n")
)

func generateRandomBytes(size int) []byte {
	data := make([]byte, size)
	rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func generateLogLines(size int) (lines []byte) {
	for i := 0; len(lines) < size; i++ {
		lines = fmt.Appendf(lines, "[%6d] compiling module %x of the workspace, with no warnings so far\n", i, i*i)
	}
	return lines[:size]
}

// A cycle is a position in the endless repetition of a pattern.
type cycle struct {
	pattern []byte
	rest    []byte
	total   int
}

func newRepeatingReader(pattern []byte, size int) io.Reader {
	return io.LimitReader(&cycle{pattern: pattern}, int64(size))
}

func repeatToSize(pattern []byte, size int) []byte {
	return bytes.Repeat(pattern, size/len(pattern)+1)[:size]
}

func (c *cycle) next(limit int) (chunk []byte) {
	if len(c.rest) == 0 {
		c.rest = c.pattern
	}
	n := min(limit, len(c.rest))
	chunk, c.rest, c.total = c.rest[:n], c.rest[n:], c.total+n
	return chunk
}

func (c *cycle) Read(p []byte) (int, error) { return copy(p, c.next(len(p))), nil }

// Write fails unless p continues the pattern.
func (c *cycle) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		var same bool
		if rest, same = bytes.CutPrefix(rest, c.next(len(rest))); !same {
			return 0, fmt.Errorf("%w: the data differs before byte %d", errWrongResult, c.total)
		}
	}
	return len(p), nil
}

// expectRepeated checks that produce writes size bytes of the repeated pattern.
func expectRepeated(pattern []byte, size int, produce func(io.Writer) error) error {
	output := &cycle{pattern: pattern}
	err := produce(output)
	return expect(output.total, size, err)
}

// expect returns err, or else an error if got differs from expected.
func expect[T comparable](got, expected T, err error) error {
	if err == nil && got != expected {
		return fmt.Errorf("%w: got %v, expected %v", errWrongResult, got, expected)
	}
	return err
}

func expectBytes(got, expected []byte, err error) error {
	if err == nil && !bytes.Equal(got, expected) {
		return fmt.Errorf("%w: got %d bytes %.40q, expected %d bytes %.40q", errWrongResult, len(got), got, len(expected), expected)
	}
	return err
}
