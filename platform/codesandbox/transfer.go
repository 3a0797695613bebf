package codesandbox

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/msgpack"
)

// The agent transfers only complete files, and the workspace is the only directory
// that it is certain to share with the commands' container. So a large file is sent
// as chunk files there, which a script joins or splits one batch at a time.
const (
	chunkSize      = 1 << 20
	chunksPerBatch = 32

	tempPrefix = ".sbx-part-"
)

// The scripts take NAME FILE START END. Chunk N of FILE, for START <= N < END, is in "NAME.N".
const (
	// sweepScript removes the temporary files of a client that was killed or disconnected.
	sweepScript = `find . -maxdepth 1 -type f -name '` + tempPrefix + `*' -mmin +30 -exec rm -f {} + 2>/dev/null
`
	joinScript = sweepScript + `i=$3
while [ $i -lt "$4" ]; do cat "$1.$i" >>"$2" || exit; i=$((i + 1)); done
` + removeChunksScript
	splitScript = sweepScript + removeChunksScript + `
i=$3
while [ $i -lt "$4" ]; do
	output=$(dd if="$2" of="$1.$i" bs=1048576 skip=$i count=1 2>&1) || { echo "$output"; exit 1; }
	i=$((i + 1))
done`
	removeChunksScript = `rm -f "$1".*`
)

// writeFile is idempotent, so it is resent after a dropped connection.
func (c *connection) writeFile(ctx context.Context, name string, content []byte) error {
	return driver.Retry(ctx, func() error {
		_, err := c.callOnFile(ctx, "fs/writeFile", name, msgpack.Map{"content": content, "create": true, "overwrite": true})
		return err
	})
}

// A transfer owns the chunk files of one upload or download.
type transfer struct {
	*connection
	name string
	// Canceling a request does not stop it in the VM, where it could create a chunk after
	// the cleanup. So the requests that create chunks have this context, and close waits for them.
	detached context.Context
	cancel   context.CancelFunc
	requests sync.WaitGroup
}

func (c *connection) newTransfer(ctx context.Context) *transfer {
	t := &transfer{connection: c, name: tempPrefix + newNonce()}
	t.detached, t.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return t
}

// close ends the transfer, and removes its chunks if any may remain. If that fails, a later sweep does.
func (t *transfer) close(mayHaveChunks bool) {
	if !mayHaveChunks {
		t.cancel()
		return
	}
	t.runCleanup(t.detached, func(ctx context.Context) {
		defer t.cancel()
		context.AfterFunc(ctx, t.cancel)
		t.requests.Wait()
		t.runScript(ctx, removeChunksScript, t.name)
	})
}

func (t *transfer) getChunkName(index int64) string { return fmt.Sprint(t.name, ".", index) }

func (t *transfer) startWrite(index int64, chunk []byte) driver.Future[struct{}] {
	return driver.StartFuture(&t.requests, func() (struct{}, error) {
		return struct{}{}, t.writeFile(t.detached, t.getChunkName(index), chunk)
	})
}

func (t *transfer) runBatchScript(ctx context.Context, script, path string, start, end int64) error {
	_, err := driver.StartFuture(&t.requests, func() (string, error) {
		return t.runScript(t.detached, script, t.name, path, fmt.Sprint(start), fmt.Sprint(end))
	}).Wait(ctx)
	return err
}

// putFile is the sandbox's shell.PutFunc.
func (c *connection) putFile(ctx context.Context, path string, src io.Reader) (err error) {
	t := c.newTransfer(ctx)
	defer func() { t.close(err != nil) }()
	for start, isLast := int64(0), false; !isLast && err == nil; start += chunksPerBatch {
		var end int64
		if end, isLast, err = t.writeBatch(ctx, src, start); err == nil && end > start {
			err = t.runBatchScript(ctx, joinScript, path, start, end)
		}
	}
	return err
}

// writeBatch sends the next chunks of src, driver.MaxInFlight at a time, with the indexes from start to end.
func (t *transfer) writeBatch(ctx context.Context, src io.Reader, start int64) (end int64, isLast bool, err error) {
	var inFlight []driver.Future[struct{}]
	waitForWrites := func(maxRemaining int) (err error) {
		for ; len(inFlight) > maxRemaining && err == nil; inFlight = inFlight[1:] {
			_, err = inFlight[0].Wait(ctx)
		}
		return cmp.Or(err, ctx.Err())
	}
	for end = start; !isLast && end < start+chunksPerBatch; {
		chunk, err := readChunk(src)
		if err == nil {
			err = waitForWrites(driver.MaxInFlight - 1)
		}
		if err != nil {
			return 0, false, err
		}
		if isLast = len(chunk) < chunkSize; len(chunk) > 0 {
			inFlight = append(inFlight, t.startWrite(end, chunk))
			end++
		}
	}
	return end, isLast, waitForWrites(0)
}

// readChunk returns fewer than chunkSize bytes only at the end of src. Unlike
// io.ReadFull, it distinguishes that from an io.ErrUnexpectedEOF of src itself.
func readChunk(src io.Reader) ([]byte, error) {
	chunk := bytes.NewBuffer(make([]byte, 0, chunkSize+bytes.MinRead))
	_, err := chunk.ReadFrom(io.LimitReader(src, chunkSize))
	return chunk.Bytes(), err
}

// getFile is the sandbox's shell.GetFunc. It fails if the file is shorter than the range.
func (c *connection) getFile(ctx context.Context, path string, offset, length int64, dst io.Writer) error {
	t := c.newTransfer(ctx)
	defer t.close(true)
	for endOffset := offset + length; offset < endOffset; {
		start := offset / chunkSize
		end := min((endOffset-1)/chunkSize+1, start+chunksPerBatch)
		if err := t.runBatchScript(ctx, splitScript, path, start, end); err != nil {
			return err
		}
		fetch := func(ctx context.Context, i int64) (msgpack.Map, error) {
			return t.callOnFile(ctx, "fs/readFile", t.getChunkName(start+i), msgpack.Map{})
		}
		err := driver.RunOrdered(ctx, end-start, fetch, func(result msgpack.Map) error {
			chunk, _ := result["content"].([]byte)
			chunkOffset := offset - offset%chunkSize
			size := min(endOffset-chunkOffset, chunkSize)
			if int64(len(chunk)) < size {
				return driver.NewRemoteError(nil, "%q changed while it was being read: received %d bytes at offset %d, expected %d", path, len(chunk), chunkOffset, size)
			}
			_, err := dst.Write(chunk[offset-chunkOffset : size])
			offset = chunkOffset + size
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
