package native

import (
	"context"
	"errors"
	"io/fs"

	"github.com/rfb/rfb/internal/driver"
)

// No RFB guest reports its capabilities, and older ones ignore unknown fields.
// So each capability is probed once, before a caller's data depends on it.

// hasUtilities reports whether package shell can work on this image.
func (f *files) hasUtilities(ctx context.Context) (bool, error) {
	err := f.shell.Check(ctx)
	if errors.Is(err, errors.ErrUnsupported) {
		return false, nil
	}
	return err == nil, driver.MarkNotRun(err)
}

// requireUtilities returns an unsupported error for operation if the image lacks POSIX utilities.
func (f *files) requireUtilities(ctx context.Context, operation string) error {
	err := f.shell.Check(ctx)
	if errors.Is(err, errors.ErrUnsupported) {
		return driver.NewUnsupportedError("this guest cannot %s: %v", operation, err)
	}
	return driver.MarkNotRun(err)
}

func (f *files) isCurrent(ctx context.Context) (bool, error) {
	if f.probeVersion == nil {
		return true, nil
	}
	return f.current.Get(ctx, f.probeVersion)
}

func (f *files) canAppend(ctx context.Context) (bool, error) {
	if current, err := f.isCurrent(ctx); current || err != nil {
		return current, err
	}
	return f.appends.Get(ctx, func(ctx context.Context) (bool, error) {
		tempFile := f.acquireTempFile()
		defer f.releaseTempFile(ctx, tempFile)
		for i := range 2 {
			if err := f.runStep(ctx, newWriteStep(tempFile, []byte{0}, driver.WriteOptions{Append: i > 0}, new(int64))); err != nil {
				return false, err
			}
		}
		read, err := f.readRange(ctx, tempFile, 0, 2)
		return err == nil && len(read.Data) == 2, err
	})
}

// requireModeSupport rejects a mode that neither chmod nor the guest's own write can set.
func (f *files) requireModeSupport(ctx context.Context, operation string) error {
	unsupportedErr := f.requireUtilities(ctx, operation)
	if !errors.Is(unsupportedErr, errors.ErrUnsupported) {
		return unsupportedErr
	}
	if honored, err := f.modes.Get(ctx, f.probeModeSupport); honored || err != nil {
		return err
	}
	return unsupportedErr
}

// probeModeSupport cannot call stat, so it tests whether the mode controls a script's execution.
func (f *files) probeModeSupport(ctx context.Context) (bool, error) {
	tempFile := f.acquireTempFile()
	defer f.releaseTempFile(ctx, tempFile)
	for _, mode := range []fs.FileMode{0o644, 0o755} {
		var result *driver.ExecResult
		err := f.runStep(ctx, newWriteStep(tempFile, []byte("#!/bin/sh\n"), driver.WriteOptions{Mode: mode}, new(int64)))
		if err == nil {
			result, err = f.run(ctx, []string{"./" + tempFile}, f.pool.Timeout)
		}
		if err != nil && driver.ClassifyError(err).Class != driver.ClassRemote {
			return false, err
		}
		if started := err == nil && !isStartFailure(result); started != (mode == 0o755) {
			return false, nil
		}
	}
	return true, nil
}
