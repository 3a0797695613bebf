package conformance

import (
	"context"
	"io"
	"io/fs"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

func TestFSFileCloseInterruptsRead(t *testing.T) {
	var reading atomic.Bool
	hook := func(r rfbtest.Request) (fault rfbtest.Fault) {
		if r.Op == "read" {
			reading.Store(true)
			fault.Delay = time.Hour
		}
		return fault
	}
	runOnConfigs(t, mainConfigs[:1], hook, func(t *testing.T, server *rfbtest.Server) {
		sb := newSandbox(t, server.Client())
		requireNoError(t, sb.WriteFile(t.Context(), "f", []byte("x"), nil))
		file, failure := must(sb.FS(t.Context(), ".").Open("f"))(t), make(chan error)
		go func() { failure <- getError(io.ReadAll(file)) }()
		waitUntil(t, "the read has begun", reading.Load)
		requireNoError(t, file.Close())
		assertErrorIs(t, <-failure, fs.ErrClosed)
		assertErrorIs(t, getError(file.(io.Seeker).Seek(0, io.SeekStart)), fs.ErrClosed)
	})
}

func TestFSFileSupportsConcurrentReads(t *testing.T) {
	runOnConfigs(t, mainConfigs[:1], nil, func(t *testing.T, server *rfbtest.Server) {
		sb := newSandbox(t, server.Client())
		requireNoError(t, sb.CopyFS(t.Context(), ".", newNumberedTree("d", 3)))
		requireNoError(t, sb.WriteFile(t.Context(), "f", []byte(twoChunkText), nil))
		view := sb.FS(t.Context(), ".")
		file, dir := must(view.Open("f"))(t), must(view.Open("d"))(t)
		defer file.Close()
		defer dir.Close()
		assertErrorIs(t, getError(file.(io.Seeker).Seek(0, 7)), fs.ErrInvalid)
		var size, names atomic.Int64
		requireNoError(t, slices.Repeat(rfb.Group{sb}, 4).Each(t.Context(), func(context.Context, int, *rfb.Sandbox) error {
			entries, err := dir.(fs.ReadDirFile).ReadDir(-1)
			if names.Add(int64(len(entries))); err != nil {
				return err
			}
			n, err := io.Copy(io.Discard, file)
			size.Add(n)
			return err
		}))
		assertEqual(t, "bytes read", size.Load(), int64(len(twoChunkText)))
		assertEqual(t, "entries read", names.Load(), 3)
	})
}
