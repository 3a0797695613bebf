package shell

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// TestCommandsLeaveNoOrphan reruns itself as a subreaper, which like forkd's
// agent adopts orphans and never waits for them.
func TestCommandsLeaveNoOrphan(t *testing.T) {
	if os.Getenv("RFB_TEST_SUBREAPER") == "" {
		t.Parallel()
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "RFB_TEST_SUBREAPER=1")
		if output, err := child.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, output)
		}
		return
	}
	const setChildSubreaper = 36
	if _, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, setChildSubreaper, 1, 0); errno != 0 {
		t.Skip(errno)
	}
	for _, f := range flavors {
		t.Run(f.name, func(t *testing.T) {
			g := newGuest(t, f)
			g.config.MaxHeldCalls = 16
			for _, code := range append(slices.Repeat([]string{"true", "echo out; echo err >&2"}, 10), "sleep 0.1", "sleep 0.15", "sleep 0.2", "sleep 0.25", "sleep 1.1") {
				_, err := g.Exec(t.Context(), newShellCommand(code))
				requireNoError(t, err)
			}
			_, err := g.Exec(t.Context(), driver.Command{Argv: []string{"sleep", "600"}, Timeout: 200 * time.Millisecond})
			requireNoError(t, err)
			_, err = collectStream(g.startStream(t.Context(), "head -c 3000000 /dev/zero"))
			requireNoError(t, err)
			ctx, cancel := context.WithCancel(t.Context())
			g.startStream(ctx, "exec sleep 600")
			cancel()
			live := g.startWithLiveStdin(g.Shell, "exec sleep 600")
			_, err = live.WriteStdin(make([]byte, 80_000)) // more than the pipe's capacity
			requireNoError(t, errors.Join(err, live.Close()))
			g.waitForJob(g.startJob("sleep 0.3"))
			requireNoError(t, g.KillJob(t.Context(), g.startJob("exec sleep 600")))
			waitUntil(t, "no child remains", func() bool { return countChildren() == 0 })
		})
	}
}

func countChildren() (count int) {
	names, _ := fs.Glob(procFS, "[0-9]*/stat")
	for _, name := range names {
		stat, _ := fs.ReadFile(procFS, name)
		if _, fields, found := strings.CutLast(string(stat), ") "); found && strings.Fields(fields)[1] == formatInt(os.Getpid()) {
			count++
		}
	}
	return count
}
