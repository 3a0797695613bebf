//go:build linux && (amd64 || arm64)

package pid1

import (
	"runtime"
	"syscall"
	"unsafe"
)

// An architecture contains the system call numbers of one ABI.
type architecture struct {
	audit, seccomp                uint32
	clone, socket, ioctl, prlimit uint32
	mknod                         []argument // the mode of mknod and mknodat
	chown                         []uint32
	allowed                       [][2]uint32 // inclusive ranges, in ascending order
}

type argument struct{ call, index uint32 }

// firstSharedCall is where the numbers of all architectures start to agree.
const firstSharedCall = 424

// sharedCalls omits io_uring, clone3, the new mount API, pidfd_getfd and everything after mseal.
var sharedCalls = [][2]uint32{{424, 424}, {434, 434}, {436, 437}, {439, 439}, {441, 441}, {444, 446}, {449, 449}, {451, 456}, {462, 462}}

// The gaps in each list are mounts, namespaces, chroot, keyrings, bpf, perf,
// userfaultfd, fanotify, file handles, modules, clocks, swap, quotas and obsolete calls.
var architectures = map[string]architecture{
	"amd64": {
		audit: 0xC000003E, seccomp: 317, clone: 56, socket: 41, ioctl: 16, prlimit: 302,
		mknod: []argument{{133, 1}, {259, 2}}, chown: []uint32{92, 93, 94, 260},
		allowed: [][2]uint32{
			{0, 102}, {104, 133}, {135, 135}, {137, 138}, {140, 152}, {157, 158}, {160, 160}, {162, 162}, {186, 211}, {213, 213},
			{216, 226}, {228, 235}, {237, 245}, {247, 247}, {251, 255}, {257, 271}, {273, 278}, {280, 297}, {299, 299},
			{302, 302}, {306, 307}, {309, 311}, {314, 319}, {322, 322}, {324, 332}, {334, 334},
		},
	},
	"arm64": {
		audit: 0xC00000B7, seccomp: 277, clone: 220, socket: 198, ioctl: 29, prlimit: 261,
		mknod: []argument{{33, 2}}, chown: []uint32{54, 55},
		allowed: [][2]uint32{
			{0, 17}, {19, 38}, {43, 50}, {52, 57}, {59, 59}, {61, 88}, {90, 96}, {98, 103}, {107, 111}, {113, 115}, {117, 141},
			{143, 160}, {163, 169}, {172, 216}, {220, 223}, {226, 237}, {240, 240}, {242, 243}, {260, 261}, {267, 267},
			{269, 271}, {274, 279}, {281, 281}, {283, 291}, {293, 293},
		},
	},
}

// Classic BPF opcodes, and the results of a seccomp filter.
const (
	bpfLoad, bpfReturn                             = 0x20, 0x06
	bpfIfEqual, bpfIfAbove, bpfIfAtLeast, bpfIfSet = 0x15, 0x25, 0x35, 0x45

	resultAllow = 0x7fff0000
	resultErrno = 0x00050000
	resultKill  = 0x80000000
	resultDeny  = resultErrno | uint32(syscall.EPERM)
)

type filter []syscall.SockFilter

func (f *filter) emit(code uint16, value uint32, skipIfTrue, skipIfFalse uint8) {
	*f = append(*f, syscall.SockFilter{Code: code, K: value, Jt: skipIfTrue, Jf: skipIfFalse})
}

// loadArgument loads the low half, which is all that the kernel reads of the arguments checked here.
func (f *filter) loadArgument(index uint32) { f.emit(bpfLoad, 16+8*index, 0, 0) }

func (f *filter) returnIf(condition uint16, value, result uint32) {
	f.emit(condition, value, 0, 1)
	f.emit(bpfReturn, result, 0, 0)
}

// checkCall emits rules for one call, which gives fallback if none of them returns.
func (f *filter) checkCall(call, fallback uint32, emitRules func()) {
	start := len(*f)
	f.emit(bpfIfEqual, call, 0, 0)
	emitRules()
	f.emit(bpfReturn, fallback, 0, 0)
	(*f)[start].Jf = uint8(len(*f) - start - 1)
}

// buildFilter returns an allow-list of system calls.
func buildFilter(arch architecture) (f filter) {
	const tiocsti, tioclinux, namespaceFlags = 0x5412, 0x541C, 0x7E020000
	f.emit(bpfLoad, 4, 0, 0)
	f.emit(bpfIfEqual, arch.audit, 1, 0)
	f.emit(bpfReturn, resultKill, 0, 0)
	f.emit(bpfLoad, 0, 0, 0)
	f.checkCall(arch.ioctl, resultAllow, func() {
		f.loadArgument(1)
		f.returnIf(bpfIfEqual, tiocsti, resultDeny)
		f.returnIf(bpfIfEqual, tioclinux, resultDeny)
	})
	f.checkCall(arch.clone, resultAllow, func() {
		f.loadArgument(0)
		f.returnIf(bpfIfSet, namespaceFlags, resultDeny)
	})
	f.checkCall(arch.prlimit, resultAllow, func() { // process 1 has the same user
		f.loadArgument(0)
		f.returnIf(bpfIfEqual, 1, resultDeny)
	})
	f.checkCall(arch.socket, resultErrno|uint32(syscall.EAFNOSUPPORT), func() {
		f.loadArgument(0)
		for _, family := range []uint32{syscall.AF_UNIX, syscall.AF_INET, syscall.AF_INET6} {
			f.returnIf(bpfIfEqual, family, resultAllow)
		}
		f.emit(bpfIfEqual, syscall.AF_NETLINK, 0, 3)
		f.loadArgument(2)
		f.returnIf(bpfIfEqual, syscall.NETLINK_ROUTE, resultAllow)
	})
	for _, mode := range arch.mknod {
		f.checkCall(mode.call, resultAllow, func() {
			f.loadArgument(mode.index)
			f.returnIf(bpfIfSet, syscall.S_IFCHR, resultDeny) // S_IFBLK has this bit too
		})
	}
	for _, call := range arch.chown { // the sandbox has one user, and tar fails unless chown succeeds
		f.returnIf(bpfIfEqual, call, resultErrno)
	}
	for _, ranges := range [][][2]uint32{arch.allowed, sharedCalls} {
		for _, bounds := range ranges {
			f.emit(bpfIfAtLeast, bounds[0], 0, 2)
			f.emit(bpfIfAbove, bounds[1], 1, 0)
			f.emit(bpfReturn, resultAllow, 0, 0)
		}
	}
	f.returnIf(bpfIfAtLeast, firstSharedCall, resultErrno|uint32(syscall.ENOSYS)) // so that libc falls back; x32 too
	f.emit(bpfReturn, resultDeny, 0, 0)
	return f
}

func loadSeccomp() error {
	const setNoNewPrivs, setModeFilter, allThreads = 38, 1, 1
	if err := callPrctl(setNoNewPrivs, 1); err != nil {
		return err
	}
	arch := architectures[runtime.GOARCH]
	f := buildFilter(arch)
	program := syscall.SockFprog{Len: uint16(len(f)), Filter: &f[0]}
	failedThread, _, errno := syscall.RawSyscall(uintptr(arch.seccomp), setModeFilter, allThreads, uintptr(unsafe.Pointer(&program)))
	if errno == 0 && failedThread != 0 {
		return syscall.ESRCH
	}
	return convertErrno(0, 0, errno)
}
