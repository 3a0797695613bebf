package vm

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
)

// killMarked kills the processes that left their command's group but still have
// marker in their environment. It finds them only on a system with Linux's /proc.
func killMarked(marker string) {
	// A process may fork before it receives the signal, and shows no environment
	// during exec, so scan until two consecutive scans find nothing.
	deadline := time.Now().Add(10 * time.Second)
	for emptyScans := 0; emptyScans < 2 && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		emptyScans++
		for _, group := range findMarkedGroups(marker) {
			killGroup(group)
			emptyScans = 0
		}
	}
}

// lastScan lets machines that close together share one scan of the process table.
var lastScan struct {
	sync.Mutex
	startTime time.Time
	groups    map[string][]int
}

func findMarkedGroups(marker string) []int {
	requested := time.Now()
	lastScan.Lock()
	defer lastScan.Unlock()
	if !lastScan.startTime.After(requested) {
		lastScan.startTime = time.Now()
		lastScan.groups = scanGroupsByMarker()
	}
	return lastScan.groups[marker]
}

func scanGroupsByMarker() map[string][]int {
	groups := map[string][]int{}
	self, ok := readStat("self")
	if !ok {
		return nil
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err != nil {
			continue
		}
		stat, ok := readStat(entry.Name())
		if !ok || stat.started < self.started || stat.group <= 1 || stat.group == self.group {
			continue // not a descendant of a command
		}
		environ, _ := os.ReadFile("/proc/" + entry.Name() + "/environ")
		for pair := range bytes.SplitSeq(environ, []byte{0}) {
			if bytes.HasPrefix(pair, []byte(markerName+"=")) {
				groups[string(pair)] = append(groups[string(pair)], stat.group)
			}
		}
	}
	return groups
}

type procStat struct{ group, started int }

func readStat(pid string) (stat procStat, ok bool) {
	const groupField, startedField = 2, 19 // counted from after the program's name
	data, _ := os.ReadFile("/proc/" + pid + "/stat")
	fields := strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:]))
	if len(fields) <= startedField {
		return stat, false
	}
	stat.group, _ = strconv.Atoi(fields[groupField])
	stat.started, _ = strconv.Atoi(fields[startedField])
	return stat, true
}
