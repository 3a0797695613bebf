//go:build linux && (amd64 || arm64)

package pid1

import (
	"runtime"
	"sync"
	"syscall"
	"unsafe"
)

// The setup steps, with their arguments. The host sends one message for each, and then StepServe or StepExit.
const (
	StepChdir          = "chdir"            // dir
	StepHoldDir        = "open directory"   // dir fd; opened while this is still the caller's host user
	StepSwitchUser     = "switch user"      // to the one ID that the namespace maps
	StepMount          = "mount"            // source target type flags options
	StepMaskFile       = "mask"             // path; hides it behind /dev/null, if it exists
	StepSetReadOnly    = "set read-only"    // path; recursive
	StepMkdir          = "mkdir"            // path
	StepCreateFile     = "create file"      // path
	StepSymlink        = "symlink"          // target path
	StepSetHostname    = "set hostname"     // name
	StepStartNetwork   = "start loopback"   // and listen on ProxyPort
	StepSealHostMounts = "seal host mounts" // makes them read-only and noexec, since /proc/self/exe points into them
	StepPivotRoot      = "pivot_root"       // dir
	StepCloseFDs       = "close descriptors"
	StepHideCgroup     = "unshare cgroup"
	StepLimitProcesses = "limit processes" // count
	StepResetSignals   = "reset signals"   // process 1 receives no signal from inside unless it has a handler
	StepForbidTracing  = "forbid tracing"
	StepDropCaps       = "drop capabilities"
	StepLoadSeccomp    = "load seccomp"
	StepWatchOwner     = "watch owner"
	StepServe          = "serve" // expiryUnixNanos
	StepExit           = "exit"
)

// FirstHeldFD is the lowest descriptor for StepHoldDir.
const FirstHeldFD = 32

func init() {
	if marker, _ := syscall.Getenv(EnvMarker); marker == "1" && syscall.Getpid() == 1 {
		s := &server{owner: -1, proxyListener: -1, hostRoot: -1}
		s.runSetup()
		s.serve()
	}
}

// runSetup returns after StepServe. On a failure it reports the errno and the step, and exits.
func (s *server) runSetup() {
	s.hostRoot, _ = openPath("/", OPath, 0, 0)
	for _, fd := range []int{setupFD, listenerFD, ownerFD} {
		syscall.CloseOnExec(fd)
	}
	for {
		step, err := Receive(setupFD)
		if err == nil {
			err = s.runStep(step)
		}
		isLast := err != nil || step.Fields[0] == StepServe || step.Fields[0] == StepExit
		if !isLast {
			continue
		}
		Message{Fields: append([]string{formatErrno(err)}, step.Fields...)}.Send(setupFD)
		if err != nil || step.Fields[0] == StepExit {
			syscall.Exit(0)
		}
		syscall.Close(setupFD)
		return
	}
}

func formatErrno(err error) string {
	errno, _ := err.(syscall.Errno)
	return FormatInt(errno)
}

func (s *server) runStep(step Message) error {
	switch args := step.Fields[1:]; step.Fields[0] {
	case StepChdir:
		return syscall.Chdir(args[0])
	case StepHoldDir:
		return holdDir(args[0], int(step.GetInt(2)))
	case StepSwitchUser:
		return switchUser()
	case StepMount:
		return mountWithoutSymlinks(args[0], args[1], args[2], uintptr(step.GetInt(4)), args[4])
	case StepMaskFile:
		if err := mountWithoutSymlinks("/dev/null", args[0], "", syscall.MS_BIND, ""); err != syscall.ENOENT {
			return err
		}
	case StepSetReadOnly:
		return setMountAttributes(atFDCWD, args[0], mountReadOnly)
	case StepMkdir:
		return syscall.Mkdir(args[0], 0o755)
	case StepCreateFile:
		return syscall.Mknod(args[0], syscall.S_IFREG|0o644, 0)
	case StepSymlink:
		return syscall.Symlink(args[0], args[1])
	case StepSetHostname:
		return syscall.Sethostname([]byte(args[0]))
	case StepStartNetwork:
		return s.startNetwork()
	case StepSealHostMounts:
		s.sealsHostMounts = true
	case StepPivotRoot:
		return s.pivotRoot(args[0])
	case StepCloseFDs:
		const closeOnExec = 4
		return convertErrno(syscall.RawSyscall(sysCloseRange, setupFD, 1<<32-1, closeOnExec))
	case StepHideCgroup:
		return syscall.Unshare(syscall.CLONE_NEWCGROUP)
	case StepLimitProcesses:
		return limitProcesses(uint64(step.GetInt(1)))
	case StepResetSignals:
		var defaultAction [4]uint64
		for signal := range uintptr(64) {
			syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, signal+1, uintptr(unsafe.Pointer(&defaultAction)), 0, 8, 0, 0)
		}
	case StepForbidTracing:
		return callPrctl(syscall.PR_SET_DUMPABLE, 0)
	case StepDropCaps:
		return dropCapabilities()
	case StepLoadSeccomp:
		return loadSeccomp()
	case StepWatchOwner:
		s.owner = ownerFD
	case StepServe:
		s.expiry = step.GetInt(1)
		syscall.Umask(0o022)
		return syscall.Listen(listenerFD, 4096) // here, so that a client's SO_PEERCRED names this process
	case StepExit:
	default:
		return syscall.ENOSYS
	}
	return nil
}

func holdDir(path string, target int) error {
	fd, err := openPath(path, OPath|syscall.O_DIRECTORY, 0, 0)
	if err != nil {
		return err
	}
	defer syscall.Close(fd)
	return syscall.Dup3(fd, target, syscall.O_CLOEXEC)
}

func switchUser() error {
	if err := syscall.Setgroups(nil); err != nil {
		return err
	}
	if err := syscall.Setresgid(0, 0, 0); err != nil {
		return err
	}
	if err := syscall.Setresuid(0, 0, 0); err != nil {
		return err
	}
	return callPrctl(syscall.PR_SET_DUMPABLE, 1) // the switch cleared it, which locks /proc/self until StepForbidTracing
}

// mountWithoutSymlinks rejects a target that a snapshot has turned into a symlink.
// Nothing runs in the sandbox yet, so the check cannot be raced.
func mountWithoutSymlinks(source, target, fsType string, flags uintptr, options string) error {
	fd, err := openPath(target, OPath, 0, resolveNoSymlinks)
	if err != nil {
		return err
	}
	syscall.Close(fd)
	return syscall.Mount(source, target, fsType, flags, options)
}

const (
	mountReadOnly = 0x1
	mountNoExec   = 0x8
)

func setMountAttributes(dir int, path string, attributes uint64) error {
	const atEmptyPath, atRecursive = 0x1000, 0x8000
	attr := [4]uint64{attributes}
	return convertErrno(syscall.Syscall6(sysMountSetattr, uintptr(dir), uintptr(newCString(path)), atEmptyPath|atRecursive, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0))
}

func (s *server) pivotRoot(dir string) error {
	defer syscall.Close(s.hostRoot)
	for fd := FirstHeldFD; syscall.Close(fd) == nil; fd++ {
	}
	if err := syscall.Chdir(dir); err != nil {
		return err
	}
	if err := syscall.PivotRoot(".", "."); err != nil {
		return err
	}
	if s.sealsHostMounts {
		if err := setMountAttributes(s.hostRoot, "", mountReadOnly|mountNoExec); err != nil {
			return err
		}
	}
	if err := syscall.Unmount(".", syscall.MNT_DETACH); err != nil {
		return err
	}
	var err error
	if s.oomScore, err = openPath("/proc/self/oom_score_adj", syscall.O_WRONLY, 0, 0); err != nil {
		return err
	}
	return syscall.Chdir("/")
}

func (s *server) startNetwork() (err error) {
	if s.proxyListener, err = syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0); err != nil {
		return err
	}
	request := [40]byte{'l', 'o', 16: syscall.IFF_UP} // struct ifreq
	if err := convertErrno(syscall.Syscall(syscall.SYS_IOCTL, uintptr(s.proxyListener), syscall.SIOCSIFFLAGS, uintptr(unsafe.Pointer(&request)))); err != nil {
		return err
	}
	if err := syscall.Bind(s.proxyListener, &syscall.SockaddrInet4{Port: ProxyPort, Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		return err
	}
	return syscall.Listen(s.proxyListener, 1024)
}

// limitProcesses first creates idle threads, because the Go runtime aborts if it needs one at the limit.
func limitProcesses(count uint64) error {
	const threadCount, rlimitNProc = 3, 6
	var locked, finished sync.WaitGroup
	locked.Add(threadCount)
	for range threadCount {
		finished.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	finished.Wait()
	var limit syscall.Rlimit
	syscall.Getrlimit(rlimitNProc, &limit)
	count = min(count, limit.Max)
	if err := syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{}); err != nil { // the host's core_pattern may run a program
		return err
	}
	return syscall.Setrlimit(rlimitNProc, &syscall.Rlimit{Cur: count, Max: count})
}

func callPrctl(option, value uintptr) error {
	return convertErrno(syscall.RawSyscall6(syscall.SYS_PRCTL, option, value, 0, 0, 0, 0))
}

// dropCapabilities keeps those that reach only the sandbox's own files, processes and ports:
// CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID and NET_BIND_SERVICE.
func dropCapabilities() error {
	const kept, version3 = 1<<0 | 1<<1 | 1<<3 | 1<<4 | 1<<5 | 1<<6 | 1<<7 | 1<<10, 0x20080522
	for capability := range uintptr(64) {
		if uint64(kept)&(1<<capability) != 0 {
			continue
		}
		if err := callPrctl(syscall.PR_CAPBSET_DROP, capability); err != nil && err != syscall.EINVAL {
			return err
		}
	}
	header, sets := [2]uint32{version3}, [6]uint32{kept, kept} // effective and permitted
	return convertErrno(syscall.RawSyscall(syscall.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets)), 0))
}
