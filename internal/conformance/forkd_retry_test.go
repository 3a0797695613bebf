package conformance

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

// newDropFifthHook drops the fifth request for op.
func newDropFifthHook(op string) func(rfbtest.Request) rfbtest.Fault {
	var seen atomic.Int64
	return func(r rfbtest.Request) rfbtest.Fault { return rfbtest.Fault{Drop: r.Op == op && seen.Add(1) == 5} }
}

func TestRetryableUploadRewindsSource(t *testing.T) {
	runOnConfigs(t, mainConfigs[:1], newDropFifthHook("write"), func(t *testing.T, server *rfbtest.Server) {
		sb, content := newSandbox(t, server.Client()), must(io.ReadAll(newRandomReader(1<<20)))(t)
		src := bytes.NewReader(content)
		must(src.Seek(10, io.SeekStart))(t)
		assertEqual(t, "SafeToRetry", rfb.SafeToRetry(getError(sb.Upload(t.Context(), "f", src, nil))), true)
		must(sb.Upload(t.Context(), "f", src, nil))(t)
		assertEqual(t, "same bytes", bytes.Equal(must(sb.ReadFile(t.Context(), "f"))(t), content[10:]), true)
	})
}

func TestUploadWithConsumedSourceIsNotSafeToRetry(t *testing.T) {
	runOnConfigs(t, mainConfigs[:1], newDropFifthHook("write"), func(t *testing.T, server *rfbtest.Server) {
		err := getError(newSandbox(t, server.Client()).Upload(t.Context(), "f", newRandomReader(1<<20), nil))
		requireErrorAs[*rfb.TransportError](t, err)
		assertEqual(t, "SafeToRetry", rfb.SafeToRetry(err), false)
	})
}

func TestRetryableCommandRewindsStdin(t *testing.T) {
	withoutLiveStdin := []guestConfig{{"agent-minimal", rfbtest.Options{BareImage: true}}}
	runOnConfigs(t, withoutLiveStdin, newDropFifthHook("write"), func(t *testing.T, server *rfbtest.Server) {
		sb, stdin := newSandbox(t, server.Client()), bytes.NewReader(make([]byte, 1<<20))
		count := func() ([]byte, error) {
			cmd := sb.Command(t.Context(), "/usr/bin/wc", "-c")
			cmd.Stdin = stdin
			return cmd.Output()
		}
		assertEqual(t, "SafeToRetry", rfb.SafeToRetry(getError(count())), true)
		assertEqual(t, "bytes", string(must(count())(t)), "1048576\n")
	})
}

func TestDownloadIsSafeToRetryUntilFirstWrite(t *testing.T) {
	var readCount atomic.Int64
	hook := func(r rfbtest.Request) (fault rfbtest.Fault) {
		if r.Op == "read" && readCount.Add(1) >= 5 {
			fault.Error = "Input/output error (os error 5)"
		}
		return fault
	}
	runOnConfigs(t, mainConfigs[:1], hook, func(t *testing.T, server *rfbtest.Server) {
		sb := newSandbox(t, server.Client())
		assertEqual(t, "before any write", rfb.SafeToRetry(getError(sb.Download(t.Context(), "f", io.Discard))), true)
		must(sb.Upload(t.Context(), "f", newRandomReader(1<<20), nil))(t)
		err := getError(sb.Download(t.Context(), "f", io.Discard))
		requireErrorAs[*rfb.RemoteError](t, err)
		assertEqual(t, "after a partial write", rfb.SafeToRetry(err), false)
	})
}

func TestDownloadResumesAfterDroppedRequests(t *testing.T) {
	var enabled atomic.Bool
	var requestCount atomic.Int64
	hook := func(r rfbtest.Request) rfbtest.Fault {
		isTransfer := r.Op == "read" || r.Op == "exec"
		return rfbtest.Fault{Drop: enabled.Load() && isTransfer && slices.Contains([]int64{1, 4, 30}, requestCount.Add(1))}
	}
	runOnConfigs(t, guestConfigs[:7], hook, func(t *testing.T, server *rfbtest.Server) {
		sb, content := newSandbox(t, server.Client()), must(io.ReadAll(newRandomReader(7<<20)))(t)
		requireNoError(t, sb.WriteFile(t.Context(), "f", content, nil))
		requestCount.Store(0)
		enabled.Store(true)
		defer enabled.Store(false)
		assertEqual(t, "same bytes", bytes.Equal(must(sb.ReadFile(t.Context(), "f"))(t), content), true)
		lastDropped := int64(4)
		if must(sb.Guest(t.Context()))(t).Agent == rfb.AgentStock { // the helper takes one request for a file
			lastDropped = 1
		}
		assertEqual(t, "requests were dropped", requestCount.Load() > lastDropped, true)
	})
}

// The real ZBRT guest fails a write if a file vanishes while it measures the workspace.
func TestUploadOnZBRTRepeatsWritesThatFailedTheQuotaScan(t *testing.T) {
	var writeCount atomic.Int64
	hook := func(r rfbtest.Request) (fault rfbtest.Fault) {
		if r.Op == "write" && slices.Contains([]int64{1, 3, 10, 150, 200}, writeCount.Add(1)) {
			fault.Error = "No such file or directory (os error 2)"
		}
		return fault
	}
	runOnConfigs(t, mainConfigs[1:2], hook, func(t *testing.T, server *rfbtest.Server) {
		sb := newSandbox(t, server.Client())
		for _, size := range []int64{10, 9 << 20} {
			content := must(io.ReadAll(newRandomReader(size)))(t)
			requireNoError(t, sb.WriteFile(t.Context(), "f", content, nil))
			assertEqual(t, "same bytes", bytes.Equal(must(os.ReadFile(filepath.Join(server.Dir(sb.ID()), "f")))(t), content), true)
		}
	})
}
