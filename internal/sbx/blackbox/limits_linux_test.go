package blackbox

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"syscall"
	"testing"
)

func TestJSONOutputPeaksNearRetainedSize(t *testing.T) {
	runOnSandboxes(t, []target{e2bCloud}, func(s *session) {
		const streamMiB = 32
		p := s.newSandboxCommand("run", "--json", fmt.Sprintf("head -c %dM /dev/zero; head -c %[1]dM /dev/zero >&2", streamMiB))
		if got, limit := measurePeakMiB(s, p.cmd), 1.5*2*streamMiB; got > limit {
			s.Errorf("got a peak of %.0f MiB, expected at most %.0f", got, limit)
		}
	})
}

// measurePeakMiB runs cmd and reads its high-water mark just before it exits. The
// figure from wait4 would be at least this process's own, which a child inherits.
func measurePeakMiB(t testing.TB, cmd *exec.Cmd) (peakMiB float64) {
	runtime.LockOSThread() // a tracer is a thread
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr, cmd.Stdout, cmd.Stderr = &syscall.SysProcAttr{Ptrace: true}, nil, nil
	if err := cmd.Start(); err != nil {
		t.Skip("cannot trace a child: ", err)
	}
	defer cmd.Process.Release()
	pid := cmd.Process.Pid
	var status syscall.WaitStatus
	syscall.Wait4(pid, &status, 0, nil)
	syscall.PtraceSetOptions(pid, syscall.PTRACE_O_TRACEEXIT)
	for signal := 0; status.Stopped(); {
		syscall.PtraceCont(pid, signal)
		if _, err := syscall.Wait4(pid, &status, 0, nil); err != nil {
			t.Fatal(err)
		}
		if signal = int(status.StopSignal()); status.TrapCause() == syscall.PTRACE_EVENT_EXIT {
			text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
			kib, _ := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(text)[1]), 64)
			peakMiB, signal = kib/1024, 0
		}
	}
	if status.ExitStatus() != 0 {
		t.Fatalf("%q ended with status %d", cmd.Args, status.ExitStatus())
	}
	return peakMiB
}

func TestFullTempDirKeepsExitCodeAndReportsLoss(t *testing.T) {
	const marker = "SBX_TEST_MOUNT_NAMESPACE"
	if os.Getenv(marker) == "" { // the fakes run in this process, so rerun it in its own mount namespace
		t.Parallel()
		if err := exec.Command("unshare", "--map-root-user", "--mount", "true").Run(); err != nil {
			t.Skip("cannot create a mount namespace: ", err)
		}
		cmd := exec.Command("unshare", "--map-root-user", "--mount", os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), marker+"=1")
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	runOnSandboxes(t, targets, func(s *session) {
		dir := s.getRemoteTempDir()
		s.assertNoError(syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=8m"))
		s.Cleanup(func() { syscall.Unmount(dir, syscall.MNT_DETACH) })
		const script = `cd "$TMPDIR"; cat /dev/zero >big 2>/dev/null; head -c 300000 /dev/zero; rm big; exit 5`
		job := s.newSandboxCommand("run", "--background", script).assertExitCode(0).getLine()
		s.waitUntil("the job to exit", func() bool {
			markers, _ := filepath.Glob(dir + "/*" + job + "/exit.*")
			return markers != nil
		})
		for _, p := range []*process{s.newSandboxCommand("result", "--wait", "--json", job), s.newSandboxCommand("run", "--json", script)} {
			if doc := p.assertExitCode(5).decodeDocument(); doc.Truncated != (len(doc.Stdout) < 300000) {
				p.failTest("got truncated %v with %d of 300000 bytes", doc.Truncated, len(doc.Stdout))
			} else if doc.Truncated {
				p.assertStderrContains("warning: ")
			}
		}
	})
}
