package forkd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

const (
	threadNetnsPath = "/proc/thread-self/ns/net"
	// A VM starts before the controller records it, by up to the duration of a restore.
	maxRestoreTime = 10 * time.Minute
	clockTolerance = 5 * time.Second
)

// netnsDir is where `ip netns` keeps its names.
var netnsDir = "/var/run/netns"

// A localVM is a sandbox's Firecracker process on this host.
type localVM struct {
	pid        int
	startTicks int64 // distinguishes it from a later process with the same pid
	ownNetns   bool
}

// findLocalVM checks that the sandbox's pid is its VM, and not a process that
// has the same number here as the VM has on a controller behind a tunnel.
func findLocalVM(sandbox VM) (*localVM, error) {
	name, startTicks := readProcessStat(sandbox.PID)
	if !strings.HasPrefix(name, "firecracker") || !hasStartedBefore(startTicks, time.Unix(sandbox.CreatedAtUnix, 0)) {
		return nil, errors.New("its VM is not a process on this host")
	}
	vm := &localVM{pid: sandbox.PID, startTicks: startTicks, ownNetns: sandbox.Netns != ""}
	if !vm.ownNetns {
		return vm, vm.checkSameNetns()
	}
	if !isSameFile(vm.getNetnsPath(), filepath.Join(netnsDir, filepath.Base(sandbox.Netns))) {
		return nil, fmt.Errorf("its network namespace %q is not accessible", sandbox.Netns)
	}
	return vm, vm.runInNetns(func() {})
}

func (vm *localVM) getNetnsPath() string { return fmt.Sprintf("/proc/%d/ns/net", vm.pid) }

// checkSameNetns compares an inode that belongs to the namespace and, unlike
// ns/net, can be seen without the VM's privileges.
func (vm *localVM) checkSameNetns() error {
	if !isSameFile(fmt.Sprintf("/proc/%d/net/dev", vm.pid), "/proc/thread-self/net/dev") {
		return errors.New("its VM is in another network namespace")
	}
	return nil
}

func (vm *localVM) checkRunning() error {
	if name, startTicks := readProcessStat(vm.pid); name == "" || startTicks != vm.startTicks {
		return driver.NewRemoteError(driver.ErrNotFound, "its VM has exited")
	}
	return nil
}

// wrapDial makes dial open its socket in the VM's network namespace.
func (vm *localVM) wrapDial(dial dialFunc) dialFunc {
	if !vm.ownNetns {
		return dial
	}
	return func(ctx context.Context) (conn net.Conn, err error) {
		if err := vm.checkRunning(); err != nil {
			return nil, err
		}
		if err := vm.runInNetns(func() { conn, err = dial(ctx) }); err != nil {
			return nil, err
		}
		return conn, err
	}
}

// runInNetns calls run on a thread that is in the VM's network namespace.
func (vm *localVM) runInNetns(run func()) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread() // a thread that cannot restore its namespace stays locked, and exits with this goroutine
		original, err := os.Open(threadNetnsPath)
		if err == nil {
			defer original.Close()
			err = joinNetns(vm.getNetnsPath())
		}
		if err == nil {
			run()
		}
		if err != nil || setns(original) == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	if err := <-done; err != nil {
		return fmt.Errorf("entering its network namespace: %w", err)
	}
	return nil
}

func joinNetns(path string) error {
	namespace, err := os.Open(path)
	if err != nil {
		return err
	}
	defer namespace.Close()
	return setns(namespace)
}

func setns(namespace *os.File) error {
	// Package syscall lacks this number on amd64. Firecracker runs on these two.
	number, known := map[string]uintptr{"amd64": 308, "arm64": 268}[runtime.GOARCH]
	if !known {
		return errors.ErrUnsupported
	}
	if _, _, errno := syscall.Syscall(number, namespace.Fd(), syscall.CLONE_NEWNET, 0); errno != 0 {
		return errno
	}
	return nil
}

// readProcessStat returns a process's name and start time, or zero values if it has exited.
func readProcessStat(pid int) (name string, startTicks int64) {
	const stateField, startField = 0, 19 // counted from after the name
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	stat := string(data)
	nameStart, nameEnd := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	fields := strings.Fields(stat[nameEnd+1:])
	if nameStart < 0 || nameEnd < nameStart || len(fields) <= startField || strings.ContainsAny(fields[stateField], "ZX") {
		return "", 0
	}
	startTicks, _ = strconv.ParseInt(fields[startField], 10, 64)
	return stat[nameStart+1 : nameEnd], startTicks
}

func hasStartedBefore(startTicks int64, recorded time.Time) bool {
	const tick = 10 * time.Millisecond // USER_HZ, fixed by the kernel's ABI
	var system syscall.Sysinfo_t
	if syscall.Sysinfo(&system) != nil {
		return false
	}
	boot := time.Now().Add(-time.Duration(system.Uptime) * time.Second)
	delay := recorded.Sub(boot.Add(time.Duration(startTicks) * tick))
	return delay > -clockTolerance && delay < maxRestoreTime
}

func isSameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
