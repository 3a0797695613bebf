//go:build linux && (amd64 || arm64)

package pid1

import (
	"slices"
	"syscall"
	"unsafe"
)

// A command's tag is its soft RLIMIT_LOCKS. Linux does not use that limit, and
// every descendant inherits it, even one that changes its session and its environment.
const (
	rlimitLocks = 10
	firstTag    = 1 << 40
)

func setOwnTag(tag uint64) {
	syscall.Setrlimit(rlimitLocks, &syscall.Rlimit{Cur: tag, Max: 1<<64 - 1})
}

// listProcesses returns every process but this one, in ascending order.
func listProcesses() []int {
	return slices.DeleteFunc(listIDs("/proc"), func(pid int) bool { return pid == 1 })
}

func listIDs(path string) (ids []int) {
	dir, err := OpenDir(atFDCWD, path)
	if err != nil {
		return nil
	}
	defer syscall.Close(dir)
	names, _ := ListNames(dir)
	for _, name := range names {
		if id, isID := parseInt(name); isID {
			ids = append(ids, int(id))
		}
	}
	return ids
}

// signalDescendants sends signals to the command and its descendants, and reports whether there were any.
func (cmd *command) signalDescendants(signals ...syscall.Signal) (found bool) {
	if signals[0] == syscall.SIGKILL { // atomic, so the group cannot fork meanwhile
		syscall.Kill(-cmd.pid, syscall.SIGKILL)
	}
	for _, pid := range listProcesses() {
		var limit syscall.Rlimit
		syscall.RawSyscall6(syscall.SYS_PRLIMIT64, uintptr(pid), rlimitLocks, 0, uintptr(unsafe.Pointer(&limit)), 0, 0)
		sessionID, _, _ := syscall.RawSyscall(syscall.SYS_GETSID, uintptr(pid), 0, 0)
		if limit.Cur != cmd.tag && int(sessionID) != cmd.pid {
			continue
		}
		found = true
		for _, signal := range signals {
			syscall.Kill(pid, signal)
		}
	}
	return found
}

// freezeUntilClosed stops every process, and serves nothing else until c closes.
func (s *server) freezeUntilClosed(c *session) {
	alreadyStopped := slices.DeleteFunc(listProcesses(), func(pid int) bool { return readState("/proc/"+FormatInt(pid)) != 'T' })
	syscall.Kill(-1, syscall.SIGSTOP)
	// A thread finishes its system call first. One that waits for a stopped vfork child never stops.
	for deadline := readClock(clockMonotonic) + second; slices.ContainsFunc(listProcesses(), hasActiveThread) && readClock(clockMonotonic) < deadline; {
		Poll(nil, millisecond)
	}
	c.respond(nil, nil)
	Poll([]PollFD{NewPollFD(c.fd), NewPollFD(s.owner)}, -1)
	for _, pid := range slices.Backward(listProcesses()) { // children first, so that a shell does not see them stopped
		if !slices.Contains(alreadyStopped, pid) {
			syscall.Kill(pid, syscall.SIGCONT)
		}
	}
}

func hasActiveThread(pid int) bool {
	tasks := "/proc/" + FormatInt(pid) + "/task/"
	return slices.ContainsFunc(listIDs(tasks), func(id int) bool {
		return slices.Contains([]byte("RSD"), readState(tasks+FormatInt(id)))
	})
}

// readState returns the state letter of a process or thread, or zero.
func readState(dir string) byte {
	fd, err := openPath(dir+"/stat", syscall.O_RDONLY, 0, 0)
	if err != nil {
		return 0
	}
	defer syscall.Close(fd)
	var stat [64]byte // the name has at most 15 bytes, and only numbers follow it
	size, _ := syscall.Read(fd, stat[:])
	for i := size - 3; i >= 0; i-- {
		if stat[i] == ')' {
			return stat[i+2]
		}
	}
	return 0
}
