package native

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// A pooledFile is a temporary file that could not be removed, and is reused.
type pooledFile struct {
	name   string
	freeAt time.Time
}

// acquireTempFile returns the name of a file in the workspace that no other call is using.
func (f *files) acquireTempFile() (name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	i := slices.IndexFunc(f.pooledFiles, func(s pooledFile) bool { return time.Now().After(s.freeAt) })
	if i < 0 {
		return ".rfb-" + rand.Text()
	}
	name = f.pooledFiles[i].name
	f.pooledFiles = slices.Delete(f.pooledFiles, i, i+1)
	return name
}

func (f *files) poolTempFile(name string, freeAt time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pooledFiles = append(f.pooledFiles, pooledFile{name, freeAt})
}

// releaseTempFile removes a temporary file. A minimal image cannot, so there it
// is truncated and reused. Errors are ignored: the caller needs its own result.
func (f *files) releaseTempFile(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), f.pool.Timeout)
	defer cancel()
	if hasUtilities, _ := f.hasUtilities(ctx); hasUtilities {
		f.shell.RemoveAll(ctx, name)
	} else if f.runStep(ctx, newWriteStep(name, nil, driver.WriteOptions{}, new(int64))) == nil {
		f.poolTempFile(name, time.Time{})
	}
}
