//go:build linux && (amd64 || arm64)

package local

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/platform/local/internal/pid1"
)

// Each check attempts something harmless on a decoy that the test created. Its control
// repeats the attempt without the protection, which shows that the check can fail.

// An attempt reports whether argv succeeds.
type attempt func(argv ...string) bool

func attemptIn(t *testing.T, sb *rfb.Sandbox) attempt {
	return func(argv ...string) bool {
		cmd := sb.Command(t.Context(), argv[0], argv[1:]...)
		cmd.Dir = "/"
		return cmd.Run() == nil
	}
}

func attemptOnHost(argv ...string) bool { return exec.Command(argv[0], argv[1:]...).Run() == nil }

func attemptWithout(t *testing.T, steps ...string) attempt {
	return attemptIn(t, newTestSandbox(t, Options{disabledSteps: steps}, nil))
}

func assertPrevented(t *testing.T, protected, control attempt, argv ...string) {
	t.Helper()
	if protected(argv...) {
		t.Errorf("%q succeeded in the sandbox", argv)
	}
	if !control(argv...) {
		t.Errorf("%q also failed without the protection, so the check proves nothing", argv)
	}
}

func createDecoy(t *testing.T, mode fs.FileMode) string {
	decoy := filepath.Join(createPublicDir(t), "decoy")
	requireNoError(t, os.WriteFile(decoy, []byte("decoy"), mode))
	return decoy
}

func TestHomeStoreAndOtherSandboxesAreHidden(t *testing.T) {
	decoy := createDecoy(t, 0o644)
	t.Setenv("HOME", filepath.Dir(decoy))
	other := newTestSandbox(t, Options{}, nil)
	requireNoError(t, other.WriteFile(t.Context(), "secret", nil, nil))
	protected := attemptWithout(t)
	assertPrevented(t, protected, attemptWithout(t, pid1.StepPivotRoot), "cat", decoy)
	assertPrevented(t, protected, attemptOnHost, "ls", getSharedStateDir())
	assertPrevented(t, protected, attemptOnHost, "cat", filepath.Join(getSharedStateDir(), "data", sandboxesDir, other.ID(), "0/workspace/secret"))
	assertPrevented(t, protected, attemptIn(t, other), "cat", "/workspace/secret")
	assertPrevented(t, protected, attemptOnHost, "grep", "-q", "^daemon:", "/etc/passwd")
}

func TestHostEnvironmentAndProcessesAreHidden(t *testing.T) {
	t.Setenv("RFB_DECOY", rand.Text())
	protected := attemptWithout(t)
	assertPrevented(t, protected, attemptOnHost, "sh", "-c", "grep -qsa 'RFB_DECO[Y]=' /proc/self/environ /proc/1/environ")
	assertPrevented(t, protected, attemptOnHost, "grep", "-qsaF", os.Args[0], fmt.Sprintf("/proc/%d/cmdline", os.Getpid()))
}

func TestInheritedDescriptorIsClosed(t *testing.T) {
	const leakedFD = 200
	file := must(os.Open(createDecoy(t, 0o644)))(t)
	defer file.Close()
	requireNoError(t, syscall.Dup3(int(file.Fd()), leakedFD, 0))
	defer syscall.Close(leakedFD)
	assertPrevented(t, attemptWithout(t), attemptWithout(t, pid1.StepCloseFDs), "cat", pid1.GetFDPath(leakedFD))
}

func TestRootOnlyFileInShownDirectoryIsUnreadable(t *testing.T) {
	if !getHostUser().isRemapped {
		t.Skip("only root's sandboxes run as another user")
	}
	decoy := createDecoy(t, 0o600)
	options := Options{OverlayDirs: []string{filepath.Dir(decoy)}}
	sb := newTestSandbox(t, options, nil)
	assertPrevented(t, attemptIn(t, sb), attemptOnHost, "cat", decoy)
	_, err := sb.ReadFile(t.Context(), decoy)
	assertError(t, err, fs.ErrPermission, "decoy")
	requireNoError(t, os.Chmod(decoy, 0o644))
	assertEqual(t, "readable by all", runScript(t, newTestSandbox(t, options, nil), "cat "+decoy), "decoy")
}

func TestWritesToShownDirectoriesArePrivate(t *testing.T) {
	decoy, usrFile := createDecoy(t, 0o644), "/usr/local/bin/rfb-"+rand.Text()
	const replaceScript = `rm "$1"; printf changed >"$1"`
	sb := newTestSandbox(t, Options{OverlayDirs: []string{filepath.Dir(decoy)}}, nil)
	assertEqual(t, "in the sandbox", runScript(t, sb, replaceScript+`; cp "$1" "$2"; cat "$2"`, decoy, usrFile), "changed")
	assertEqual(t, "on the host", string(must(os.ReadFile(decoy))(t)), "decoy")
	assertPrevented(t, attemptOnHost, attemptIn(t, sb), "cat", usrFile)
	attemptOnHost("sh", "-c", replaceScript, "sh", decoy)
	assertEqual(t, "after the control", string(must(os.ReadFile(decoy))(t)), "changed")
}

func TestHostSocketsAreUnreachable(t *testing.T) {
	dir := createPublicDir(t)
	var listeners []net.Listener
	for _, address := range [][2]string{{"tcp", "127.0.0.1:0"}, {"unix", "@rfb-" + rand.Text()}, {"unix", dir + "/socket"}} {
		listeners = append(listeners, must(net.Listen(address[0], address[1]))(t))
		defer listeners[len(listeners)-1].Close()
	}
	requireNoError(t, os.Chmod(dir+"/socket", 0o777))
	protected := attemptIn(t, newTestSandbox(t, Options{OverlayDirs: []string{dir}}, nil))
	assertEqual(t, "the socket is visible", protected("test", "-S", dir+"/socket"), true)
	for _, listener := range listeners {
		assertPrevented(t, protected, attemptOnHost, getProbePath(), "probe", "dial", listener.Addr().Network(), listener.Addr().String())
	}
}

func TestTerminalCannotBeOpenedOrInjectedInto(t *testing.T) {
	attemptOnTerminal := func(sb *rfb.Sandbox) attempt {
		return func(argv ...string) bool {
			cmd := sb.Command(t.Context(), argv[0], argv[1:]...)
			cmd.Terminal = &rfb.TerminalSize{Columns: 80, Rows: 24}
			return cmd.Run() == nil
		}
	}
	sb, unfiltered := newTestSandbox(t, Options{}, nil), newTestSandbox(t, Options{disabledSteps: []string{pid1.StepLoadSeccomp}}, nil)
	assertPrevented(t, attemptIn(t, sb), attemptOnTerminal(sb), "sh", "-c", "true </dev/tty")
	for _, request := range []uint64{syscall.TIOCSTI, 1<<32 | syscall.TIOCSTI} { // on its own terminal, with a null pointer
		assertPrevented(t, attemptOnTerminal(sb), attemptOnTerminal(unfiltered), getProbePath(), "probe", "syscall", fmt.Sprint(syscall.SYS_IOCTL), "0", fmt.Sprint(request))
	}
}

func TestInitCannotBeKilledOrInspected(t *testing.T) {
	const ptraceSeize = "0x4206" // it does not stop the process
	protected, traceable := attemptWithout(t), attemptWithout(t, pid1.StepForbidTracing)
	assertPrevented(t, protected, traceable, "sh", "-c", "true </proc/1/mem")
	assertPrevented(t, protected, traceable, "readlink", "/proc/1/exe")
	assertPrevented(t, protected, traceable, getProbePath(), "probe", "syscall", fmt.Sprint(syscall.SYS_PTRACE), ptraceSeize, "1")
	const killScript = "kill -TERM 1; kill -QUIT 1; kill -KILL 1; sleep 0.5"
	assertPrevented(t, attemptWithout(t, pid1.StepResetSignals), protected, "sh", "-c", killScript) // the script ends with an unprotected init
}

func TestHostProgramCannotBeRunThroughProc(t *testing.T) {
	protected, unsealed := attemptWithout(t), attemptWithout(t, pid1.StepSealHostMounts)
	assertPrevented(t, protected, unsealed, "/proc/self/exe", "probe", "syscall", fmt.Sprint(syscall.SYS_GETPID))
	startsProgram := func(sb *rfb.Sandbox) bool {
		requireNoError(t, sb.WriteFile(t.Context(), "script", []byte("#!/proc/self/exe probe\n"), &rfb.WriteOptions{Mode: 0o755}))
		return !errors.Is(sb.Command(t.Context(), "./script").Run(), fs.ErrPermission)
	}
	assertEqual(t, "shebang", startsProgram(newTestSandbox(t, Options{}, nil)), false)
	assertEqual(t, "shebang in the control", startsProgram(newTestSandbox(t, Options{disabledSteps: []string{pid1.StepSealHostMounts}}, nil)), true)
}

func TestSymlinksDoNotLeadFileCallsOutside(t *testing.T) {
	decoy := createDecoy(t, 0o644)
	sb, shown := newTestSandbox(t, Options{}, nil), newTestSandbox(t, Options{OverlayDirs: []string{filepath.Dir(decoy)}}, nil)
	isReadable := func(sb *rfb.Sandbox, target string) bool {
		runScript(t, sb, `ln -sfn "$1" link`, target)
		_, err := sb.ReadFile(t.Context(), "link")
		return err == nil
	}
	for _, target := range []string{decoy, "../../.." + decoy, "/proc/self/exe", "/proc/self/maps", "/proc/thread-self/environ", "/proc/self/fd/5", "/proc/2/maps"} {
		assertEqual(t, target, isReadable(sb, target), false)
	}
	assertEqual(t, "the decoy in the control", isReadable(shown, decoy), true)
	assertEqual(t, "another file of /proc", isReadable(sb, "/proc/version"), true)
	runScript(t, sb, `ln -sfn "$1" link`, decoy)
	requireNoError(t, sb.WriteFile(t.Context(), "link", []byte("changed"), nil))
	assertEqual(t, "the decoy", string(must(os.ReadFile(decoy))(t)), "decoy")
}

func TestDangerousSystemCallsAreFiltered(t *testing.T) {
	const invalid, ioURingSetup = "0xffffffff", 425
	bpf := map[string]int{"amd64": 321, "arm64": 280}[runtime.GOARCH]
	protected, unfiltered := attemptWithout(t), attemptWithout(t, pid1.StepLoadSeccomp, pid1.StepDropCaps)
	for name, call := range map[string][]any{
		"unshare": {syscall.SYS_UNSHARE}, "mount": {syscall.SYS_MOUNT}, "mknod": {syscall.SYS_MKNODAT, 0, 0, syscall.S_IFCHR},
		"keyctl": {syscall.SYS_KEYCTL, invalid}, "bpf": {bpf, invalid}, "io_uring": {ioURingSetup},
	} {
		t.Run(name, func(t *testing.T) {
			argv := append([]string{getProbePath(), "probe", "syscall"}, strings.Fields(fmt.Sprintln(call...))...)
			if !attemptOnHost(argv...) && !protected(argv...) {
				t.Skip("the host forbids it too")
			}
			assertPrevented(t, protected, unfiltered, argv...)
		})
	}
}

func TestLayerCannotRedirectAMount(t *testing.T) {
	client, outside := newClient(t, Options{}), createPublicDir(t)
	sb := must(client.CreateSandbox(t.Context(), "", nil))(t)
	runScript(t, sb, `ln -s "$1" escape; ln -s ../../../.. up`, outside)
	tag := must(sb.Branch(t.Context(), nil))(t).Tag
	requireNoError(t, must(client.CreateSandbox(t.Context(), tag, nil))(t).Delete(t.Context()))
	layer := must(filepath.Glob(filepath.Join(getSharedStateDir(), "data", layersDir, "*")))(t)[0]
	requireNoError(t, os.Symlink(outside, layer+"/0/proc"))
	_, err := client.CreateSandbox(t.Context(), tag, nil)
	assertError(t, err, syscall.ELOOP, `the step "mount proc mount/proc`)
	assertEqual(t, "sandbox count", len(must(client.ListSandboxes(t.Context()))(t)), 1)
	assertEqual(t, "entries outside", len(must(os.ReadDir(outside))(t)), 0)
}

func TestProcessLimitHoldsAndSandboxSurvives(t *testing.T) {
	countProcesses := func(steps ...string) int {
		sb, marker := newTestSandbox(t, Options{MaxProcesses: 64, disabledSteps: steps}, nil), fmt.Sprintf("600.%d%d", os.Getpid(), len(steps))
		job := must(sb.StartJob(t.Context(), []string{"sh", "-c", `(i=0; while [ $((i+=1)) -le 200 ]; do sleep "$M" & done); : >done; exec sleep 600`}, &rfb.JobOptions{Env: map[string]string{"M": marker}}))(t)
		waitUntil(t, "the loop has ended", func() bool {
			_, err := sb.Stat(t.Context(), "done")
			return err == nil
		})
		count := countHostProcesses("sleep\x00" + marker)
		requireNoError(t, job.Kill(t.Context()))
		assertEqual(t, "processes after Kill", countHostProcesses("sleep\x00"+marker), 0)
		runScript(t, sb, "true")
		return count
	}
	if limited, control := countProcesses(), countProcesses(pid1.StepLimitProcesses); limited > 64 || control <= 64 {
		t.Errorf("got %d processes, and %d without the limit of 64", limited, control)
	}
}

func TestDeleteRemovesDaemonsAndUnusualTrees(t *testing.T) {
	sb, marker := newTestSandbox(t, Options{}, nil), fmt.Sprint("601.", os.Getpid())
	runScript(t, sb, `mkdir -p locked/inner; : >locked/inner/f; chmod 0 locked/inner locked; setsid sleep "$1" >/dev/null 2>&1 &
		deep=$(printf 'dddd/%.0s' $(seq 500)); mkdir top; for i in 1 2 3 4 5 6; do mkdir -p "new/$deep"; mv top "new/$deep"; mv new top; done`, marker)
	waitUntil(t, "the daemon runs", func() bool { return countHostProcesses("sleep\x00"+marker) == 1 })
	forks := must(sb.Fork(t.Context(), 1, nil))(t)
	assertEqual(t, "modes in a fork", runScript(t, forks[0], "stat -c %a locked locked/inner; find top -name dddd | wc -l"), "0\n0\n3000\n")
	requireNoError(t, append(forks, sb).Delete(t.Context()))
	assertEqual(t, "daemon count", countHostProcesses("sleep\x00"+marker), 0)
	assertStoreIsEmpty(t, getSharedStateDir())
	assertEqual(t, "mounts", strings.Contains(string(must(os.ReadFile("/proc/self/mounts"))(t)), sharedDir), false)
}

// startOwner returns a sandbox that another process has created, and a function that kills that process.
func startOwner(t *testing.T, client *rfb.RfbClient, args ...string) (sb *rfb.Sandbox, kill func()) {
	owner := exec.Command(getProbePath(), append([]string{"probe", "own", getSharedStateDir()}, args...)...)
	stdout := must(owner.StdoutPipe())(t)
	requireNoError(t, owner.Start())
	kill = func() {
		owner.Process.Kill()
		owner.Wait()
	}
	t.Cleanup(kill)
	id := strings.TrimSpace(must(bufio.NewReader(stdout).ReadString('\n'))(t))
	return must(client.Connect(t.Context(), id, rfb.TransportAuto))(t), kill
}

func TestSandboxEndsWithItsKilledOwner(t *testing.T) {
	client := newClient(t, Options{})
	control, killControlOwner := startOwner(t, client, "temporary", pid1.StepWatchOwner)
	sb, killOwner := startOwner(t, client, "temporary")
	marker := fmt.Sprint("602.", os.Getpid())
	must(control.StartJob(t.Context(), []string{"sleep", marker + "1"}, nil))(t)
	must(sb.StartJob(t.Context(), []string{"sleep", marker + "2"}, nil))(t)
	killControlOwner()
	killOwner()
	waitUntil(t, "the sandbox's processes have ended", func() bool { return countHostProcesses(marker+"2") == 0 })
	assertEqual(t, "processes of the control", countHostProcesses(marker+"1"), 1)
	requireNoError(t, newTestSandbox(t, Options{}, nil).Delete(t.Context()))
	assertStoreIsEmpty(t, getSharedStateDir())
	assertError(t, sb.Ping(t.Context()), rfb.ErrNotFound, "no longer exists")
}
