//go:build linux && (amd64 || arm64)

package pid1

import (
	"syscall"
	"testing"
)

// runFilter interprets f for one system call.
func runFilter(t *testing.T, f filter, audit, call uint32, args ...uint32) uint32 {
	data := map[uint32]uint32{0: call, 4: audit}
	for i, arg := range args {
		data[16+8*uint32(i)] = arg
	}
	var accumulator uint32
	for index := 0; index < len(f); index++ {
		instruction := f[index]
		taken, isJump := map[uint16]bool{
			bpfIfEqual: accumulator == instruction.K, bpfIfAbove: accumulator > instruction.K,
			bpfIfAtLeast: accumulator >= instruction.K, bpfIfSet: accumulator&instruction.K != 0,
		}[instruction.Code]
		switch {
		case instruction.Code == bpfReturn:
			return instruction.K
		case !isJump:
			accumulator = data[instruction.K]
		case taken:
			index += int(instruction.Jt)
		default:
			index += int(instruction.Jf)
		}
	}
	t.Fatal("the filter ends without a result")
	return 0
}

func TestFilterOnBothArchitectures(t *testing.T) {
	const auditI386, x32Bit, afVsock, afPacket, netlinkAudit = 0x40000003, 0x40000000, 40, 17, 9
	for _, test := range []struct {
		name         string
		amd64, arm64 uint32
		args         []uint32
		isAllowed    bool
	}{
		{"read", 0, 63, nil, true}, {"execve", 59, 221, nil, true}, {"futex", 202, 98, nil, true}, {"rseq", 334, 293, nil, true},
		{"openat2", 437, 437, nil, true}, {"mkfifo", 259, 33, []uint32{0, 0, syscall.S_IFIFO}, true},
		{"thread", 56, 220, []uint32{syscall.CLONE_VM | syscall.CLONE_THREAD}, true}, {"ioctl", 16, 29, []uint32{0, syscall.TIOCGWINSZ}, true},
		{"TCP", 41, 198, []uint32{syscall.AF_INET}, true}, {"routing", 41, 198, []uint32{syscall.AF_NETLINK, 0, 0}, true},

		{"vsock", 41, 198, []uint32{afVsock}, false}, {"packet", 41, 198, []uint32{afPacket}, false},
		{"audit", 41, 198, []uint32{syscall.AF_NETLINK, 0, netlinkAudit}, false}, {"TIOCSTI", 16, 29, []uint32{0, syscall.TIOCSTI}, false},
		{"user namespace", 56, 220, []uint32{syscall.CLONE_NEWUSER}, false}, {"block device", 259, 33, []uint32{0, 0, syscall.S_IFBLK}, false},
		{"limits of process 1", 302, 261, []uint32{1}, false}, {"x32", x32Bit, x32Bit, nil, false},
		{"mount", 165, 40, nil, false}, {"umount2", 166, 39, nil, false}, {"pivot_root", 155, 41, nil, false}, {"chroot", 161, 51, nil, false},
		{"unshare", 272, 97, nil, false}, {"setns", 308, 268, nil, false}, {"add_key", 248, 217, nil, false}, {"keyctl", 250, 219, nil, false},
		{"bpf", 321, 280, nil, false}, {"perf_event_open", 298, 241, nil, false}, {"userfaultfd", 323, 282, nil, false},
		{"finit_module", 313, 273, nil, false}, {"kexec_load", 246, 104, nil, false}, {"syslog", 103, 116, nil, false},
		{"open_by_handle_at", 304, 265, nil, false}, {"io_uring_setup", 425, 425, nil, false}, {"fsopen", 430, 430, nil, false},
		{"clone3", 435, 435, nil, false}, {"mount_setattr", 442, 442, nil, false}, {"unknown", 1000, 1000, nil, false},
	} {
		for name, call := range map[string]uint32{"amd64": test.amd64, "arm64": test.arm64} {
			arch := architectures[name]
			if got := runFilter(t, buildFilter(arch), arch.audit, call, test.args...); (got == resultAllow) != test.isAllowed {
				t.Errorf("%s on %s: got %#x, expected allowed: %v", test.name, name, got, test.isAllowed)
			}
			if got := runFilter(t, buildFilter(arch), auditI386, call, test.args...); got != resultKill {
				t.Errorf("%s from another architecture on %s: got %#x, expected a kill", test.name, name, got)
			}
		}
	}
}
