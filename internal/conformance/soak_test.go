package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

// soakCalls each return text that must contain the sandbox's ID.
var soakCalls = []func(context.Context, *rfb.Sandbox) (string, error){
	func(ctx context.Context, sb *rfb.Sandbox) (string, error) { return sb.ID(), sb.Ping(ctx) },
	func(ctx context.Context, sb *rfb.Sandbox) (string, error) {
		return formatValue(formatExecResult(sb.Exec(ctx, []string{"cat", "id"}, nil)))
	},
	func(ctx context.Context, sb *rfb.Sandbox) (string, error) {
		output, err := sb.Command(ctx, "cat", "id").Output()
		return string(output), err
	},
	func(ctx context.Context, sb *rfb.Sandbox) (string, error) { // never read; cancellation of ctx closes it
		return sb.ID(), getError(sb.Stream(ctx, []string{"cat", "id"}, nil))
	},
	func(ctx context.Context, sb *rfb.Sandbox) (string, error) {
		content, err := sb.ReadFile(ctx, "id")
		return string(content), err
	},
	func(ctx context.Context, sb *rfb.Sandbox) (string, error) {
		return formatValue(sb.Grep(ctx, "id", "sb"))
	},
	func(ctx context.Context, sb *rfb.Sandbox) (string, error) { return formatValue(sb.Ls(ctx, "named")) },
	func(ctx context.Context, sb *rfb.Sandbox) (string, error) {
		return sb.ID(), getError(sb.Write(ctx, "note", []byte("text"), nil))
	},
	func(ctx context.Context, sb *rfb.Sandbox) (string, error) {
		return sb.ID(), getError(sb.Upload(ctx, "upload", newRandomReader(60000), nil))
	},
	func(ctx context.Context, sb *rfb.Sandbox) (string, error) {
		var copied bytes.Buffer
		_, err := sb.Download(ctx, "large", &copied)
		return copied.String()[min(len(twoChunkText), copied.Len()):], err
	},
}

func formatValue[T any](value T, err error) (string, error) { return fmt.Sprint(value), err }

// printSandboxID answers without a process, so that a million calls take minutes.
func printSandboxID(_ context.Context, cmd *rfbtest.Command) int {
	io.WriteString(cmd.Stdout, cmd.Sandbox)
	return 0
}

func TestSoakLeaksNoResources(t *testing.T) {
	skipUnlessLinux(t)
	before, heap := getResourceUsage(), getLiveHeapBytes()
	for _, part := range []struct {
		name             string
		options          rfbtest.Options
		sandboxes, calls int
	}{
		{"agent", rfbtest.Options{Handler: printSandboxID}, selectScale(20, 1000), selectScale(2000, 500_000)},
		{"zbrt", rfbtest.Options{Handler: printSandboxID, Guest: rfbtest.ZBRTGuest}, selectScale(20, 1000), selectScale(2000, 500_000)},
		{"stock", rfbtest.Options{Guest: rfbtest.StockAgent}, selectScale(16, 50), selectScale(64, 4000)},
		{"stock-proxied", rfbtest.Options{Guest: rfbtest.StockAgent, Remote: true}, selectScale(16, 50), selectScale(64, 4000)},
	} {
		t.Run(part.name, func(t *testing.T) { runSoak(t, rfbtest.NewServer(t, &part.options), part.sandboxes, part.calls) })
	}
	waitForResourceUsage(t, before)
	getLiveHeapBytes() // sync.Pool takes two collections to empty
	growth := getLiveHeapBytes() - heap
	t.Logf("before %+v, after %+v; the heap grew by %d KiB", before, getResourceUsage(), growth>>10)
	if growth > 4<<20 { // the runtime keeps its finished goroutines
		t.Error("the heap grew by more than 4 MiB")
	}
}

func runSoak(t *testing.T, server *rfbtest.Server, sandboxes, calls int) {
	const callers = 16
	group := must(server.Client().CreateSandboxes(t.Context(), "base", sandboxes, nil))(t)
	for _, sb := range group {
		requireNoError(t, errors.Join(
			sb.WriteFile(t.Context(), "id", []byte(sb.ID()), nil),
			sb.WriteFile(t.Context(), "named/"+sb.ID(), nil, nil),
			sb.WriteFile(t.Context(), "large", []byte(twoChunkText+sb.ID()), nil)))
	}
	var cancelled atomic.Int64
	requireNoError(t, make(rfb.Group, callers).Each(t.Context(), func(ctx context.Context, caller int, _ *rfb.Sandbox) error {
		random := rand.New(rand.NewPCG(*seed, uint64(caller)))
		assigned := group[caller*sandboxes/callers : (caller+1)*sandboxes/callers] // two uploads of one name would collide
		for range calls / callers {
			sb, kind := assigned[random.IntN(len(assigned))], random.IntN(len(soakCalls))
			timeout := time.Minute
			if random.IntN(5) == 0 {
				timeout = time.Duration(random.IntN(1 << random.IntN(25)))
			}
			callCtx, cancel := context.WithCancel(ctx)
			timer := time.AfterFunc(timeout, cancel)
			got, err := soakCalls[kind](callCtx, sb)
			timer.Stop()
			cancel()
			if errors.Is(err, context.Canceled) && timeout < time.Minute {
				cancelled.Add(1)
			} else if err != nil || !strings.Contains(got, sb.ID()) {
				t.Errorf("call %d on %s returned %.100q and %v", kind, sb, got, err)
				return nil
			}
		}
		return nil
	}))
	requireNoError(t, group.Delete(t.Context()))
	assertEqual(t, "remaining sandboxes", len(server.SandboxIDs()), 0)
	t.Logf("%d calls on %d sandboxes, %d of them cancelled", calls/callers*callers, sandboxes, cancelled.Load())
}
