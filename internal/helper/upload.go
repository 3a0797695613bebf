package helper

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"

	"github.com/rfb/rfb/internal/driver"
)

// Write implements [driver.RPC].
func (g *Guest) Write(ctx context.Context, path string, data []byte, opts driver.WriteOptions) (int64, error) {
	return g.Upload(ctx, path, bytes.NewReader(data), opts)
}

// Upload implements [driver.FileSystem]. The file changes only once all of src has arrived.
func (g *Guest) Upload(ctx context.Context, path string, src io.Reader, opts driver.WriteOptions) (int64, error) {
	buffer := chunkPool.Get().(*[chunkSize]byte)
	defer chunkPool.Put(buffer)
	head, isLast, err := readChunk(src, buffer[:])
	if err != nil {
		return 0, driver.MarkNotRun(err)
	}
	req := request{
		Op: "write", Path: byteString(path), Mode: uint32(opts.Mode.Perm()), Append: opts.Append,
		TemporaryName: ".rfb-" + strings.ToLower(rand.Text()[:16]),
	}
	size := int64(len(head))
	if isLast {
		_, err = g.call(ctx, req, Frame{Kind: kindInput, Payload: head}, Frame{Kind: kindEnd})
		src = bytes.NewReader(nil)
	} else {
		size, err = g.streamInput(ctx, req, io.MultiReader(bytes.NewReader(head), src))
	}
	if isNotInstalled(err) {
		return g.Shell.Upload(ctx, path, io.MultiReader(bytes.NewReader(bytes.Clone(head)), src), opts)
	} else if err != nil {
		return 0, err
	}
	return size, nil
}

// putFile is the [shell.PutFunc] that carries UploadTree's archives.
func (g *Guest) putFile(ctx context.Context, path string, src io.Reader) error {
	_, err := g.streamInput(ctx, request{Op: "fill", Path: byteString(path)}, src)
	if isNotInstalled(err) {
		return driver.AddCause(err, errors.ErrUnsupported)
	}
	return err
}

// streamInput makes a call that takes effect at the end of src.
func (g *Guest) streamInput(ctx context.Context, req request, src io.Reader) (int64, error) {
	// The call cannot be repeated once src has been read, so this replaces a broken session first.
	if _, err := g.call(ctx, request{Op: "ping"}); err != nil {
		return 0, driver.MarkNotRun(err)
	}
	c, err := g.openChannel(ctx, req)
	if err != nil {
		return 0, err
	}
	defer g.abortCall(c)
	size, isReadError, err := copyInput(ctx, src, c.sendInput)
	if err == nil {
		err = c.sendFrame(ctx, Frame{Kind: kindEnd})
	}
	if err != nil && (isReadError || err != errInputClosed) {
		return 0, driver.MarkNotRun(err)
	}
	if _, resultErr := c.receiveResponse(ctx, KindResult, 0); resultErr != nil {
		return 0, resultErr
	}
	return size, err
}
