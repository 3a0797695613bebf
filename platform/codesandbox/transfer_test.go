package codesandbox

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"testing"
	"testing/iotest"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/fake/codesandboxtest"
)

func TestTransferRoundTripsEverySize(t *testing.T) {
	const name = "-new dir/a b+c&d#%é文'$(x).txt"
	for _, size := range []int{0, 256, chunkSize - 1, chunkSize, chunkSize + 1, (chunksPerBatch+1)*chunkSize + 5} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			f := newFixture(t)
			sb, data := f.createSandbox(nil), generateRandomBytes(size)
			assertNoError(t, sb.WriteFile(t.Context(), name, data, nil))
			stored, err := os.ReadFile(f.getLocalPath(sb.ID(), name))
			assertNoError(t, err)
			got, err := sb.ReadFile(t.Context(), name)
			assertNoError(t, err)
			if !bytes.Equal(stored, data) || !bytes.Equal(got, data) {
				t.Errorf("got %d bytes stored and %d read, or other contents, expected %d", len(stored), len(got), size)
			}
			if got := f.countRequests("fs/readFile"); size > chunkSize && got != size/chunkSize+1 {
				t.Errorf("got %d chunk reads, expected %d", got, size/chunkSize+1)
			}
			f.assertFiles(sb.ID(), name)
		})
	}
}

func TestGetFileReturnsExactRange(t *testing.T) {
	f := newFixture(t)
	c, data := f.newConnection(), generateRandomBytes(2*chunkSize+100)
	path := f.getLocalPath(c.id, "file")
	assertNoError(t, os.WriteFile(path, data, 0o600))
	for _, bounds := range [][2]int64{{0, 0}, {5, 9}, {chunkSize - 1, chunkSize + 1}, {chunkSize, 2 * chunkSize}, {7, 2*chunkSize + 100}} {
		var got bytes.Buffer
		start, end := bounds[0], bounds[1]
		if err := c.getFile(t.Context(), path, start, end-start, &got); err != nil || !bytes.Equal(got.Bytes(), data[start:end]) {
			t.Errorf("range %v: got %d bytes or other contents, %v", bounds, got.Len(), err)
		}
	}
	assertError(t, c.getFile(t.Context(), path, 0, 3*chunkSize, io.Discard), "changed while")
	f.assertFiles(c.id, "file")
}

func TestFailedUploadPreservesExistingFileAndRemovesChunks(t *testing.T) {
	f := newFixture(t)
	sb := f.createSandbox(nil)
	f.runScript(sb, "echo old >file")
	upload := func(ctx context.Context, middle io.Reader) error {
		data := generateRandomBytes(2 * chunkSize)
		_, err := sb.Upload(ctx, "file", io.MultiReader(bytes.NewReader(data), middle, bytes.NewReader(data)), nil)
		return err
	}
	assertErrorIs(t, upload(t.Context(), iotest.ErrReader(io.ErrUnexpectedEOF)), io.ErrUnexpectedEOF)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	assertErrorIs(t, upload(ctx, ioHook(cancel)), context.Canceled)

	f.fake.Inject("fs/writeFile", codesandboxtest.Reject)
	assertError(t, upload(t.Context(), ioHook(func() {})), "rejected fs/writeFile")

	f.assertFiles(sb.ID(), "file")
	if got := f.runScript(sb, "cat file"); got != "old\n" {
		t.Errorf("got %d bytes, expected the old contents", len(got))
	}
}

func TestTransfersSurviveDroppedWebSocket(t *testing.T) {
	f := newFixture(t)
	sb, data := f.createSandbox(nil), generateRandomBytes(3*chunkSize)
	f.fake.Inject("fs/writeFile", codesandboxtest.LoseReply)
	assertNoError(t, sb.WriteFile(t.Context(), "file", data, nil))
	f.fake.Inject("fs/readFile", codesandboxtest.LoseReply)
	if got, err := sb.ReadFile(t.Context(), "file"); err != nil || !bytes.Equal(got, data) {
		t.Errorf("got %d bytes or other contents, %v, expected %d", len(got), err, len(data))
	}
	f.assertFiles(sb.ID(), "file")
}

func TestDownloadRemovesItsOwnAndAbandonedChunks(t *testing.T) {
	f := newFixture(t)
	sb := f.createSandbox(nil)
	const recent = tempPrefix + "recent.0"
	f.runScript(sb, "head -c 8000000 /dev/zero >file; touch "+recent+"; touch -t 200001010000 "+tempPrefix+"abandoned.0")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := sb.Download(ctx, "file", ioHook(func() {
		if f.countRequests("fs/readFile") > 0 {
			cancel()
		}
	}))
	assertErrorIs(t, err, context.Canceled)
	f.assertFiles(sb.ID(), recent, "file")
}

func TestDownloadDirOmitsChunksAndStoredEnv(t *testing.T) {
	f := newFixture(t)
	sb := f.createSandbox(&rfb.CreateOptions{Env: map[string]string{"A": "a"}})
	f.runScript(sb, "touch file "+tempPrefix+newNonce()+".0")
	if got, err := sb.DownloadDir(t.Context(), ".", t.TempDir(), nil); err != nil || got.FileCount != 1 {
		t.Errorf("got %+v, %v, expected one file", got, err)
	}
}
