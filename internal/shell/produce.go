package shell

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// Limits on the text of a listing or search, in bytes.
const (
	maxResultBytes = maxOutputChunkBytes
	maxGrepBytes   = 16 << 20
)

// MaxListingBytes bounds the text of one listing.
const MaxListingBytes = 64 << 20

// completeMarker ends the output of a script built on produce.sh.
const completeMarker = "\x00//whole//"

// collectOutput returns the output of a script built on produce.sh: all of it, or its
// first limit bytes together with driver.ErrTruncated.
func (s *Shell) collectOutput(ctx context.Context, script script, timeout time.Duration, limit int, path string, args ...string) (string, error) {
	capacity := min(limit, s.getOutputCapacity())
	arguments := func(id string) []string {
		return append([]string{id, formatInt(limit), formatInt(capacity), s.formatPath(path)}, args...)
	}
	reply, err := s.callIdempotent(ctx, script, timeout, arguments("")...)
	if err != nil {
		return "", err
	}
	output := reply.sections["data"].data
	if len(output) == capacity && capacity < limit && !bytes.HasSuffix(output, []byte(completeMarker)) {
		id := newID()
		scope := s.newStagingScope(ctx, "", id)
		defer scope.finish(true)
		if reply, err = scope.call(ctx, script, timeout, arguments(id)...); err != nil {
			return "", err
		}
		spool := &driver.FileBuffer{Limit: limit}
		if _, err := s.Download(ctx, string(reply.sections["data"].data), 0, spool); err != nil {
			return "", err
		}
		output = spool.Data
	}
	text, complete := strings.CutSuffix(string(output), completeMarker)
	switch {
	case !complete && len(output) >= limit:
		return text, newTruncatedError("the result is over %d MiB", limit>>20)
	case reply.messages != "":
		return "", newScriptError(reply.messages)
	case !complete:
		return "", driver.NewRemoteError(nil, "a program in the guest ended before its output did")
	}
	return text, nil
}

func newTruncatedError(format string, args ...any) error {
	return driver.NewRemoteError(driver.ErrTruncated, format, args...)
}

// isFatal reports whether err leaves no partial result.
func isFatal(err error) bool { return err != nil && !errors.Is(err, driver.ErrTruncated) }
