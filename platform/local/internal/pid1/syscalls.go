//go:build linux && (amd64 || arm64)

package pid1

import (
	"syscall"
	"unsafe"
)

// Constants that package syscall lacks. The numbers are the same on amd64 and arm64.
const (
	OPath = 0x200000

	sysCloseRange   = 436
	sysOpenat2      = 437
	sysMountSetattr = 442

	atFDCWD             = -100
	atRemoveDir         = 0x200
	resolveNoMagicLinks = 0x2
	resolveNoSymlinks   = 0x4
	pollIn              = 0x1
)

func convertErrno(_, _ uintptr, errno syscall.Errno) error {
	if errno != 0 {
		return errno
	}
	return nil
}

// newCString needs no error, since the fields of a Message contain no NUL.
func newCString(text string) unsafe.Pointer { return unsafe.Pointer(&append([]byte(text), 0)[0]) }

func openPath(path string, flags, mode, resolve uint64) (int, error) {
	return openAt(atFDCWD, path, flags, mode, resolve)
}

// OpenBeneath opens path for reading, unless it has a symlink or leaves dir or its mount.
func OpenBeneath(dir int, path string) (int, error) {
	const resolveNoXDev, resolveBeneath = 0x1, 0x8
	return openAt(dir, path, syscall.O_NONBLOCK|syscall.O_NOCTTY, 0, resolveNoXDev|resolveNoSymlinks|resolveBeneath)
}

func openAt(dir int, path string, flags, mode, resolve uint64) (int, error) {
	how := [3]uint64{flags | syscall.O_CLOEXEC, mode, resolve}
	fd, _, errno := syscall.Syscall6(sysOpenat2, uintptr(dir), uintptr(newCString(path)), uintptr(unsafe.Pointer(&how)), unsafe.Sizeof(how), 0, 0)
	return int(fd), convertErrno(0, 0, errno)
}

// GetFDPath returns a path that resolves to fd.
func GetFDPath(fd int) string { return "/proc/self/fd/" + FormatInt(fd) }

// A PollFD is a struct pollfd.
type PollFD struct {
	fd               int32
	events, returned int16
}

// NewPollFD waits for fd to be readable or closed. A negative fd is ignored.
func NewPollFD(fd int) PollFD { return PollFD{fd: int32(fd), events: pollIn} }

// IsReady reports the result of Poll.
func (p PollFD) IsReady() bool { return p.returned != 0 }

// Poll waits until one of fds is ready, for at most timeoutNanos unless that is negative.
func Poll(fds []PollFD, timeoutNanos int64) {
	var timeout *syscall.Timespec
	if timeoutNanos >= 0 {
		timeout = new(syscall.NsecToTimespec(timeoutNanos))
	}
	for { // the kernel updates timeout
		_, _, errno := syscall.Syscall6(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(unsafe.SliceData(fds))), uintptr(len(fds)), uintptr(unsafe.Pointer(timeout)), 0, 0, 0)
		if errno != syscall.EINTR {
			return
		}
	}
}

const (
	clockRealtime  = 0
	clockMonotonic = 1
	millisecond    = 1_000_000
	second         = 1000 * millisecond
)

func readClock(clock uintptr) int64 {
	var now syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, clock, uintptr(unsafe.Pointer(&now)), 0)
	return now.Nano()
}

// ListNames returns the names in the directory dir, from its current offset.
func ListNames(dir int) (names []string, err error) {
	buffer := make([]byte, 8<<10)
	for {
		size, err := syscall.ReadDirent(dir, buffer)
		if size <= 0 {
			return names, err
		}
		_, _, names = syscall.ParseDirent(buffer[:size], -1, names)
	}
}

// OpenDir opens a directory without following a symlink.
func OpenDir(parent int, name string) (int, error) {
	return syscall.Openat(parent, name, syscall.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW|syscall.O_CLOEXEC, 0)
}

// RemoveAll removes name from the directory parent, and succeeds if it is absent. It
// works by descriptor, because a sandbox can create paths that exceed PATH_MAX.
func RemoveAll(parent int, name string) error {
	err := syscall.Unlinkat(parent, name)
	if err == syscall.EISDIR {
		if err = removeDir(parent, name); err == syscall.ENOTEMPTY {
			if err = removeContents(parent, name); err == nil {
				err = removeDir(parent, name)
			}
		}
	}
	if err == syscall.ENOENT {
		return nil
	}
	return err
}

func removeDir(parent int, name string) error {
	return convertErrno(syscall.Syscall(syscall.SYS_UNLINKAT, uintptr(parent), uintptr(newCString(name)), atRemoveDir))
}

func removeContents(parent int, name string) error {
	handle, err := syscall.Openat(parent, name, OPath|syscall.O_DIRECTORY|syscall.O_NOFOLLOW|syscall.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	syscall.Chmod(GetFDPath(handle), 0o700) // its mode may forbid the removal
	dir, err := OpenDir(handle, ".")
	syscall.Close(handle)
	if err != nil {
		return err
	}
	defer syscall.Close(dir)
	names, err := ListNames(dir)
	for i := 0; i < len(names) && err == nil; i++ {
		err = RemoveAll(dir, names[i])
	}
	return err
}
