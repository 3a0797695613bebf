package native

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
)

// Opening a named pipe blocks the RFB agent's only thread, for every client. So a
// file's type is checked before the guest opens it.

const (
	// maxParentEntries bounds the listing that avoids a command, which costs about as much.
	maxParentEntries = 200
	// openProbeTimeout is how long opening a file may take before it counts as a named pipe.
	openProbeTimeout = 2 * time.Second
)

// isNativePath reports whether the guests' file actions accept name.
func isNativePath(name string) bool {
	return !path.IsAbs(driver.TrimWorkspace(name)) && !strings.HasPrefix(name, driver.Workspace+"//") &&
		utf8.ValidString(name) && !strings.Contains(name, `\`)
}

// isZeroBoot distinguishes the two guests.
func (f *files) isZeroBoot() bool { return f.probeVersion != nil }

// isPlainEntry reports whether a listing proves that opening entry does not block.
// The RFB agent gives a size only for a regular file. ZBRT gives zero for a pipe.
func (f *files) isPlainEntry(entry driver.DirEntry) bool {
	return entry.IsDir || entry.Size > 0 || entry.Size == 0 && !f.isZeroBoot()
}

// rejectSpecialFile fails if name is a named pipe, a socket or a device.
func (f *files) rejectSpecialFile(ctx context.Context, name string) error {
	name = path.Clean(driver.TrimWorkspace(name))
	if name == "." || !isNativePath(name) {
		return nil
	}
	entries, err := f.requestEntries(ctx, driver.JoinPath(path.Dir(name), "."), maxParentEntries)
	i := slices.IndexFunc(entries, func(entry driver.DirEntry) bool { return entry.Name == path.Base(name) })
	if i < 0 && err == nil || i >= 0 && f.isPlainEntry(entries[i]) {
		return nil
	}
	special := false
	if err == nil || driver.ClassifyError(err).Class == driver.ClassRemote {
		special, err = f.probeSpecialFile(ctx, name)
	}
	switch {
	case special:
		return driver.MarkNotRun(driver.NewRemoteError(fs.ErrInvalid, "%.200q is not a regular file", name))
	case isTransportError(err):
		return driver.MarkNotRun(err)
	}
	return nil // the request itself reports any other failure
}

func (f *files) probeSpecialFile(ctx context.Context, name string) (bool, error) {
	hasUtilities, err := f.hasUtilities(ctx)
	if err != nil {
		return false, err
	}
	if !hasUtilities { // only the child blocks
		result, err := f.run(ctx, []string{"/bin/sh", "-c", "<" + shell.Quote("./"+name)}, openProbeTimeout)
		return err == nil && result.TimedOut, err
	}
	const script = `[ -f "$1" ] || [ -d "$1" ] || [ ! -e "$1" ] || echo special`
	result, err := f.run(ctx, []string{"sh", "-c", script, "rfb-test", "./" + name}, f.pool.Timeout)
	return err == nil && string(result.Stdout) == "special\n", err
}

// isMissing reports whether name certainly does not exist. Listing it opens nothing.
func (f *files) isMissing(ctx context.Context, name string) (bool, error) {
	_, err := f.requestEntries(ctx, name, 1)
	if isTransportError(err) {
		return false, driver.MarkNotRun(err)
	}
	return errors.Is(err, fs.ErrNotExist), nil
}

func isTransportError(err error) bool {
	return err != nil && driver.ClassifyError(err).Class == driver.ClassTransport
}
