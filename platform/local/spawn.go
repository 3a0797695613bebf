//go:build linux && (amd64 || arm64)

package local

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/platform/local/internal/pid1"
)

// A hostUser is the host's identity of the one user inside a sandbox.
type hostUser struct {
	uid, gid   int
	isRemapped bool // it differs from this process's
}

// getHostUser returns an unused ID for root, who could otherwise read root's files and exceed the process limit.
var getHostUser = sync.OnceValue(func() hostUser {
	const unusedID = 0x7ffe0001 // above the ranges that distributions and systemd allocate
	user := hostUser{uid: os.Geteuid(), gid: os.Getegid()}
	if user.uid != 0 {
		return user
	}
	idMap, _ := os.ReadFile("/proc/self/uid_map")
	for line := range strings.Lines(string(idMap)) {
		var first, outer, count int
		if fmt.Sscan(line, &first, &outer, &count); count > 3 {
			id := min(unusedID, first+count-3) // a container maps fewer, of which the last two mean "nobody"
			user = hostUser{id, id, true}
		}
	}
	return user
})

// A plan lists the setup steps of process 1.
type plan []pid1.Message

func (p *plan) add(step string, args ...any) {
	fields := []string{step}
	for _, arg := range args {
		fields = append(fields, fmt.Sprint(arg))
	}
	*p = append(*p, pid1.Message{Fields: fields})
}

// checkNamespaces tries, once, the steps that a restricted host forbids.
var checkNamespaces = sync.OnceValue(func() error {
	var steps plan
	steps.add(pid1.StepMount, "", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, "")
	steps.add(pid1.StepMount, "proc", "/proc", "proc", safeMountFlags|syscall.MS_NOEXEC, "")
	steps.add(pid1.StepExit)
	process, err := spawnInit(0, nil, nil, steps)
	if err == nil {
		process.waitAndClose()
	}
	return err
})

// spawnInit starts process 1 with inherited as its further descriptors, and runs steps in it.
func spawnInit(extraNamespaces uintptr, inherited []int, cgroups []string, steps plan) (pidFD, error) {
	sockets, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("creating a socket: %w", err)
	}
	defer syscall.Close(sockets[0])
	user := getHostUser()
	attributes := &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | extraNamespaces,
		UidMappings: []syscall.SysProcIDMap{{HostID: user.uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: user.gid, Size: 1}},
	}
	if user.isRemapped { // it is unmapped until StepSwitchUser, so only ambient capabilities survive the exec
		attributes.GidMappingsEnableSetgroups = true
		for capability := range uintptr(32) {
			attributes.AmbientCaps = append(attributes.AmbientCaps, capability)
		}
	}
	env := []string{pid1.EnvMarker + "=1", "GOMAXPROCS=1", "GODEBUG=asyncpreemptoff=1"}
	pid, process, err := reexecute("rfb-init", env, append([]int{sockets[1]}, inherited...), attributes)
	syscall.Close(sockets[1])
	if err != nil {
		return -1, explainSetupError("creating namespaces", err)
	}
	if err = joinCgroups(cgroups, pid); err == nil {
		err = runSteps(sockets[0], steps)
	}
	if err != nil {
		process.kill()
		process.waitAndClose()
		return -1, err
	}
	return process, nil
}

// reexecute starts this program in a new session, with null standard streams followed by inherited.
func reexecute(name string, env []string, inherited []int, attributes *syscall.SysProcAttr) (pid int, process pidFD, err error) {
	// By its path: through /proc/self/exe, the sandbox could reach the host's mount of it.
	program, err := os.Executable()
	if err != nil {
		return 0, -1, err
	}
	running, _ := os.Stat("/proc/self/exe")
	if stored, err := os.Stat(program); err != nil || !os.SameFile(running, stored) {
		return 0, -1, driver.NewUnsupportedError("the program %s was removed or replaced after it started; restart it", program)
	}
	null, err := syscall.Open(os.DevNull, syscall.O_RDWR|syscall.O_CLOEXEC, 0)
	if err != nil {
		return 0, -1, err
	}
	defer syscall.Close(null)
	files := []uintptr{uintptr(null), uintptr(null), uintptr(null)}
	for _, fd := range inherited {
		files = append(files, uintptr(fd))
	}
	attributes.Setsid, attributes.PidFD = true, (*int)(&process)
	pid, err = syscall.ForkExec(program, []string{name}, &syscall.ProcAttr{Dir: "/", Env: env, Files: files, Sys: attributes})
	return pid, process, err
}

func runSteps(socket int, steps plan) error {
	for _, step := range steps {
		if step.Send(socket) != nil {
			break // an earlier step has failed, which the response names
		}
	}
	response, err := pid1.Receive(socket)
	if err != nil {
		return explainSetupError("starting process 1", err)
	}
	if errno := syscall.Errno(response.GetInt(0)); errno != 0 {
		return explainSetupError(fmt.Sprintf("the step %q", strings.Join(response.Fields[1:min(5, len(response.Fields))], " ")), errno)
	}
	return nil
}

func explainSetupError(step string, err error) error {
	if _, isClassified := errors.AsType[*driver.Error](err); isClassified {
		return err
	}
	fix := "this needs Linux 5.14 or later with unprivileged user namespaces and overlayfs"
	restriction, _ := os.ReadFile("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
	switch isDenied := errors.Is(err, os.ErrPermission); {
	case isDenied && strings.HasPrefix(string(restriction), "1"):
		fix = "AppArmor restricts user namespaces: give this program a profile with the userns rule, or run `sysctl kernel.apparmor_restrict_unprivileged_userns=0` as root"
	case isDenied:
		fix = "on a host, enable user namespaces (sysctl kernel.unprivileged_userns_clone=1); in Docker, pass `--security-opt seccomp=unconfined --security-opt systempaths=unconfined` and keep the state directory on a volume"
	case errors.Is(err, syscall.ENOSPC):
		fix = "raise the sysctl user.max_user_namespaces and its siblings, or free disk space in the state directory"
	case errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.EMFILE):
		return driver.MarkNotRun(driver.NewRemoteError(err, "%s failed: %v; delete some sandboxes, or raise this user's limits", step, err))
	}
	return driver.AddCause(driver.NewUnsupportedError("this machine cannot run local sandboxes: %s failed: %v; %s, or use another platform", step, err, fix), err)
}

// A pidFD names one process, even after its ID has been reused.
type pidFD int

const (
	sysPidfdSendSignal = 424
	sysPidfdOpen       = 434
)

func (p pidFD) kill() {
	syscall.Syscall6(sysPidfdSendSignal, uintptr(p), uintptr(syscall.SIGKILL), 0, 0, 0, 0)
}

func (p pidFD) waitAndClose() {
	pid1.Poll([]pid1.PollFD{pid1.NewPollFD(int(p))}, -1)
	p.reap()
	syscall.Close(int(p))
}

// reap does nothing unless p is an exited child of this process.
func (p pidFD) reap() {
	const byPidFD = 3
	syscall.Syscall6(syscall.SYS_WAITID, byPidFD, uintptr(p), 0, syscall.WEXITED|syscall.WNOHANG, 0, 0)
}

// reapInBackground closes p after its exit, and then calls onExit.
func (p pidFD) reapInBackground(onExit func()) {
	go func() {
		file := newPolledFile(int(p))
		waitUntilReadable(file)
		p.reap()
		file.Close()
		onExit()
	}()
}

// newPolledFile takes over fd, so that waiting on it occupies no thread.
func newPolledFile(fd int) *os.File {
	syscall.SetNonblock(fd, true)
	return os.NewFile(uintptr(fd), "")
}

func waitUntilReadable(file *os.File) {
	raw, _ := file.SyscallConn() // fails only for a nil file
	raw.Read(func(fd uintptr) bool {
		polled := []pid1.PollFD{pid1.NewPollFD(int(fd))}
		pid1.Poll(polled, 0)
		return polled[0].IsReady()
	})
}
