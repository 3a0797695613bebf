//go:build linux && (amd64 || arm64)

package local

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/rfb/rfb/internal/driver"
)

const (
	cgroupRoot      = "/sys/fs/cgroup"
	cpuPeriodMicros = 100_000
)

// A cgroupLimit contains one controller's settings, as pairs of file and value.
// The first file is required; a later one is absent if the host has no swap accounting.
type cgroupLimit struct {
	option, controller string
	v1, v2             []string
}

// createCgroups returns the directories that enforce the limits, none of which applies if it is zero.
func createCgroups(name string, memoryLimitMiB, cpuCount int) (dirs []string, err error) {
	var limits []cgroupLimit
	if bytes := strconv.Itoa(min(memoryLimitMiB, 1<<40) << 20); memoryLimitMiB > 0 {
		limits = append(limits, cgroupLimit{"MemoryLimitMiB", "memory",
			[]string{"memory.limit_in_bytes", bytes, "memory.memsw.limit_in_bytes", bytes}, []string{"memory.max", bytes, "memory.swap.max", "0"}})
	}
	if quota := strconv.Itoa(min(cpuCount, 1<<20) * cpuPeriodMicros); cpuCount > 0 {
		limits = append(limits, cgroupLimit{"CPUCount", "cpu", []string{"cpu.cfs_quota_us", quota}, []string{"cpu.max", quota}})
	}
	for _, limit := range limits {
		dir, settings, err := createCgroup(name, limit, limits)
		if err == nil {
			if !slices.Contains(dirs, dir) {
				dirs = append(dirs, dir)
			}
			err = writeCgroupSettings(dir, settings)
		}
		if err != nil {
			removeCgroups(dirs)
			return nil, newCgroupError(limit.option, err)
		}
	}
	return dirs, nil
}

func newCgroupError(option string, err error) error {
	return driver.NewUnsupportedError("%s needs a cgroup that this user may manage: %v; start the program with "+
		"`systemd-run --user --scope`, in a session with the memory and cpu controllers delegated, or omit the limit", option, err)
}

// createCgroup uses cgroup v1 if the controller is mounted there.
func createCgroup(name string, limit cgroupLimit, all []cgroupLimit) (dir string, settings []string, err error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", nil, err
	}
	unified := "/"
	for line := range strings.Lines(string(membership)) {
		switch fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); {
		case fields[1] == "":
			unified = fields[2]
		case slices.Contains(strings.Split(fields[1], ","), limit.controller):
			dir = path.Join(cgroupRoot, limit.controller, fields[2], name)
			return dir, limit.v1, createCgroupDir(dir)
		}
	}
	// In v2 a process has one cgroup, and one that contains processes cannot have children with limits.
	for parent := unified; ; parent = path.Dir(parent) {
		enabled, _ := os.ReadFile(path.Join(cgroupRoot, parent, "cgroup.subtree_control"))
		isMissing := func(l cgroupLimit) bool { return !slices.Contains(strings.Fields(string(enabled)), l.controller) }
		if dir = path.Join(cgroupRoot, parent, name); !slices.ContainsFunc(all, isMissing) {
			return dir, limit.v2, createCgroupDir(dir)
		}
		if parent == path.Dir(parent) {
			return "", nil, fmt.Errorf("no cgroup above %s enables the required controllers", unified)
		}
	}
}

func createCgroupDir(dir string) error {
	if err := os.Mkdir(dir, 0o755); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func writeCgroupSettings(dir string, settings []string) error {
	for i := 0; i < len(settings); i += 2 {
		file := path.Join(dir, settings[i])
		if _, err := os.Stat(file); err != nil && i > 0 {
			continue
		}
		if err := os.WriteFile(file, []byte(settings[i+1]), 0); err != nil {
			return err
		}
	}
	return nil
}

func joinCgroups(dirs []string, pid int) error {
	for _, dir := range dirs {
		if err := writeCgroupSettings(dir, []string{"cgroup.procs", strconv.Itoa(pid)}); err != nil {
			return newCgroupError("a limit", err)
		}
	}
	return nil
}

func removeCgroups(dirs []string) {
	for _, dir := range dirs {
		os.Remove(dir) // absent after a reboot
	}
}
