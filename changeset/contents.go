package changeset

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync/atomic"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/filetree"
)

const (
	// maxChangedSize bounds what a guest can make the client write to disk.
	maxChangedSize = 4 << 30

	// Many small files are read in batches, since a download costs a hosted platform several round trips.
	minBatchFileCount = 8
	maxBatchFileSize  = 64 << 10
	maxBatchSize      = 8 << 20
)

// A byteBudget limits the total size of several transfers.
type byteBudget struct {
	limit   int64
	subject string
	used    atomic.Int64
}

func newByteBudget(limit int64, subject string) *byteBudget {
	return &byteBudget{limit: limit, subject: subject}
}

func (b *byteBudget) reserveBytes(size int64) error {
	if size > b.limit || b.used.Add(size) > b.limit {
		return fmt.Errorf("%w: %s exceed %d bytes in total", rfb.ErrTruncated, b.subject, b.limit)
	}
	return nil
}

type budgetWriter struct {
	dst    io.Writer
	budget *byteBudget
}

func (w budgetWriter) Write(data []byte) (int, error) {
	if err := w.budget.reserveBytes(int64(len(data))); err != nil {
		return 0, err
	}
	return w.dst.Write(data)
}

// loadContents stores both versions of each edit in temporary files, and completes the new states.
func (c *Changes) loadContents(ctx context.Context, remote remoteTree, files []filetree.Entry) (err error) {
	if len(c.edits) == 0 {
		return nil
	}
	listed := newByteBudget(maxChangedSize, "the changed files")
	for _, file := range files {
		if err := listed.reserveBytes(file.Size); err != nil {
			largest := slices.MaxFunc(files, func(a, b filetree.Entry) int { return cmp.Compare(a.Size, b.Size) })
			return fmt.Errorf("%w; exclude or remove the largest, such as %.200q", err, largest.Name)
		}
	}
	if c.tempDir, err = os.MkdirTemp("", "rfb-changeset-"); err != nil {
		return err
	}
	received := newByteBudget(maxChangedSize, "the changed files")
	for _, batch := range groupSmallFiles(files) {
		if err := c.readBatch(ctx, remote, batch, received); err != nil {
			return err
		}
	}
	err = runConcurrently(len(files), func(i int) error {
		if e := c.edits[files[i].Name]; e.new.tempPath == "" {
			return c.downloadFile(ctx, remote, e, convertMode(files[i].Mode), received)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return c.copyOldContents(ctx)
}

func groupSmallFiles(files []filetree.Entry) (batches [][]filetree.Entry) {
	var batchSize int64
	for _, file := range files {
		if file.Size > maxBatchFileSize {
			continue
		}
		if batchSize += file.Size; len(batches) == 0 || batchSize > maxBatchSize {
			batches, batchSize = append(batches, nil), file.Size
		}
		batches[len(batches)-1] = append(batches[len(batches)-1], file)
	}
	return slices.DeleteFunc(batches, func(batch []filetree.Entry) bool { return len(batch) < minBatchFileCount })
}

// readBatch splits the concatenation of files at their listed sizes, and keeps
// those that match their hashes. The others have changed meanwhile.
func (c *Changes) readBatch(ctx context.Context, remote remoteTree, files []filetree.Entry, budget *byteBudget) error {
	hashes, err := remote.hashFiles(ctx, files)
	if err != nil {
		return err
	}
	data, err := remote.runScript(ctx, files, maxBatchSize, "read")
	if err != nil && !errors.Is(err, rfb.ErrTruncated) {
		return err
	}
	for _, file := range files {
		size := min(file.Size, int64(len(data)))
		contents, e := data[:size], c.edits[file.Name]
		data = data[size:]
		state, _ := hashContents(io.Discard, bytes.NewReader(contents), convertMode(file.Mode), size)
		if state.SHA256 != hashes[file.Name] {
			continue
		}
		e.new.fileState = state
		if e.new.tempPath, err = c.writeTempFile(func(temp *os.File) error {
			_, err := budgetWriter{temp, budget}.Write(contents)
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

func (c *Changes) downloadFile(ctx context.Context, remote remoteTree, e *edit, mode gitMode, budget *byteBudget) (err error) {
	e.new.tempPath, err = c.writeTempFile(func(temp *os.File) error {
		size, err := remote.sandbox.Download(ctx, remote.resolvePath(e.path), budgetWriter{temp, budget})
		switch {
		case err == nil:
			e.new.fileState, err = hashContents(io.Discard, io.NewSectionReader(temp, 0, size), mode, size)
		case errors.Is(err, fs.ErrNotExist) && e.old.Mode == modeAbsent: // a temporary file vanished
			return nil
		}
		return err
	})
	return err
}

func (c *Changes) writeTempFile(write func(*os.File) error) (tempPath string, err error) {
	temp, err := os.CreateTemp(c.tempDir, "")
	if err != nil {
		return "", err
	}
	return temp.Name(), cmp.Or(write(temp), temp.Close())
}

// hasContents is false for a file whose old contents are lost.
func (v version) hasContents() bool { return v.Size == 0 || v.Mode == modeSymlink || v.tempPath != "" }

// copyContents requires hasContents.
func (v version) copyContents(dst io.Writer) error {
	if v.tempPath == "" {
		_, err := io.WriteString(dst, string(v.Link))
		return err
	}
	file, err := os.Open(v.tempPath)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(dst, file)
	return err
}
