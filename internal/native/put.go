package native

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"strconv"

	"github.com/rfb/rfb/internal/driver"
)

// After each command, ZBRT measures the entire workspace before its next write. That
// write fails with ENOENT, and has no effect, if any file vanishes meanwhile.

// maxWriteAttempts bounds the consecutive writes that fail in that way.
const maxWriteAttempts = 20

func (f *files) isQuotaScanError(err error) bool {
	return f.isZeroBoot() && errors.Is(err, fs.ErrNotExist) && driver.ClassifyError(err).Class == driver.ClassRemote
}

// putFile implements shell.PutFunc. It only appends, since any other write on ZBRT resets the mode.
func (f *files) putFile(ctx context.Context, absolute string, src io.Reader) error {
	name, err := f.resolveNativePath(ctx, absolute)
	if err != nil {
		return err
	}
	if current, err := f.isCurrent(ctx); !current {
		return cmp.Or(err, errNotNativePath)
	}
	// A symlink in the path may leave the workspace, which must show before src is read.
	appending := driver.WriteOptions{Append: true}
	if err := f.runStep(ctx, newWriteStep(name, nil, appending, new(int64))); errors.Is(err, fs.ErrPermission) || f.isQuotaScanError(err) {
		return errNotNativePath
	} else if err != nil {
		return err
	}
	if !f.isZeroBoot() {
		return f.runPipeline(ctx, false, window, newWriteSteps(name, src, appending, new(int64)))
	}
	source, stored := &replayReader{src: src}, int64(0)
	for attempt := 1; ; attempt++ {
		before := stored
		err := f.runPipeline(ctx, false, window, newWriteSteps(name, source.rewindTo(stored), appending, &stored))
		if stored > before {
			attempt = 1
		}
		// The chunks after a failed one were still appended.
		if !f.isQuotaScanError(err) || attempt == maxWriteAttempts || !f.truncateFile(ctx, name, stored) {
			return err
		}
	}
}

// truncateFile reports whether it has shortened name to size. It never extends a file.
func (f *files) truncateFile(ctx context.Context, name string, size int64) bool {
	const script = `[ "$(stat -c %s "$1")" -ge "$2" ] && dd if=/dev/null of="$1" bs=1 seek="$2"`
	result, err := f.run(ctx, []string{"sh", "-c", script, "rfb-truncate", name, strconv.FormatInt(size, 10)}, f.pool.Timeout)
	return err == nil && result.ExitCode == 0
}

// maxUnconfirmedBytes is how far a pipeline can read ahead of the guest's replies.
const maxUnconfirmedBytes = (window + 4) * driver.MaxChunk

// A replayReader retains at least the last maxUnconfirmedBytes that it has read.
type replayReader struct {
	src    io.Reader
	recent []byte
	offset int64 // in src
}

func (r *replayReader) Read(p []byte) (int, error) {
	n, err := r.src.Read(p)
	if len(r.recent) > 2*maxUnconfirmedBytes {
		r.recent = append(r.recent[:0], r.recent[len(r.recent)-maxUnconfirmedBytes:]...)
	}
	r.recent, r.offset = append(r.recent, p[:n]...), r.offset+int64(n)
	return n, err
}

// rewindTo returns a reader of src from offset, which replaces any earlier one.
func (r *replayReader) rewindTo(offset int64) io.Reader {
	return io.MultiReader(bytes.NewReader(r.recent[len(r.recent)-int(r.offset-offset):]), r)
}
