package shell

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rfb/rfb/internal/driver"
)

// startJob starts a job whose files are removed when the test ends.
func (g *guest) startJob(code string) string {
	g.t.Helper()
	ctx, cancel := context.WithCancel(g.t.Context())
	defer cancel()
	id, err := g.StartJob(ctx, newShellCommand(code))
	requireNoError(g.t, err)
	g.t.Cleanup(func() { g.call(context.Background(), stopScript, callTimeout, id, string(stopRemove)) })
	return id
}

// followJob reads a job from its start to its exit.
func (g *guest) followJob(id string) (total driver.JobOutput, err error) {
	for {
		read, err := g.ReadJob(g.t.Context(), id, driver.JobReadOptions{Cursor: total.Next, MaxBytes: 2 << 20, Wait: true})
		if err != nil {
			return total, err
		}
		total.Stdout, total.Stderr = append(total.Stdout, read.Stdout...), append(total.Stderr, read.Stderr...)
		total.Status, total.Next, total.DroppedByteCount = read.Status, read.Next, total.DroppedByteCount+read.DroppedByteCount
		if read.IsDone() {
			return total, nil
		}
	}
}

func (g *guest) waitForJob(id string) driver.JobStatus {
	g.t.Helper()
	var status driver.JobStatus
	waitUntil(g.t, "the job exits", func() bool {
		read, err := g.ReadJob(g.t.Context(), id, driver.JobReadOptions{})
		requireNoError(g.t, err)
		status = read.Status
		return !status.Running
	})
	return status
}

// storeJob writes a job directory, whose stdout is "so far", and returns its path.
func (g *guest) storeJob(format int, id string, markers ...string) string {
	dir := fmt.Sprintf("../.rfb-job%d-%s/", format, id)
	g.writeFile(dir+map[int]string{1: "out", 2: "out.0"}[format], "so far", 0o600)
	for _, marker := range markers {
		g.writeFile(dir+marker, "", 0o600)
	}
	g.t.Cleanup(func() { os.RemoveAll(g.getPath(dir)) })
	return g.getPath(dir)
}

// formatProcess returns the PID-TICKS of a running process.
func formatProcess(t testing.TB, pid int) string {
	stat, err := fs.ReadFile(procFS, formatInt(pid)+"/stat")
	requireNoError(t, err)
	_, fields, _ := strings.CutLast(string(stat), ") ")
	return formatInt(pid) + "-" + strings.Fields(fields)[19]
}

func TestJobOutlivesItsClient(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		id := g.startJob("echo a; " + waitForGate + "head -c 200000 /dev/zero; echo e >&2; exit 4")
		g.Shell = g.newShell(g.run)
		read, err := g.ReadJob(t.Context(), id, driver.JobReadOptions{MaxBytes: 1, Wait: true})
		if err != nil || !read.Status.Running || string(read.Stdout) != "a" || read.Next != (driver.JobCursor{Stdout: 1}) {
			t.Fatalf("got %+v, %v", read, err)
		}
		g.assertMode("../.rfb-job2-"+id, fs.ModeDir|0o700)
		g.writeFile("go", "", 0o644)
		for range 2 {
			got, err := g.followJob(id)
			if err != nil || got.Status.ExitCode != 4 || len(got.Stdout) != 200002 || string(got.Stderr) != "e\n" {
				t.Errorf("got %+v, %v, %d bytes and %q", got.Status, err, len(got.Stdout), got.Stderr)
			}
		}
		for _, id := range []string{"", "absent", "../workspace", id + "/.", "*"} {
			if _, err := g.followJob(id); !errors.Is(err, driver.ErrNotFound) || !errors.Is(g.KillJob(t.Context(), id), driver.ErrNotFound) {
				t.Errorf("ID %q: %v", id, err)
			}
		}
	})
}

func TestListJobsReturnsBackgroundJobsOldestFirst(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		var expected []string
		for _, code := range []string{"", "true", "sleep 600", "false"} {
			if code != "" {
				expected = append(expected, g.startJob(code))
			}
			if got, err := g.ListJobs(t.Context()); err != nil || !slices.Equal(got, expected) {
				t.Fatalf("got %q, %v; expected %q", got, err, expected)
			}
			defer g.startStream(t.Context(), "sleep 600").Close()
		}
	})
}

func TestKillJobKillsWhatFinishedJobLeftRunning(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		id := g.startJob("sleep 600 & echo $! >child; exit 3")
		g.waitForJob(id)
		requireNoError(t, g.KillJob(t.Context(), id))
		if status := g.waitForJob(id); g.isAlive("child") || status.ExitCode != 3 {
			t.Errorf("got %+v, expected exit code 3 and no child", status)
		}
	})
}

func TestJobLogKeepsNewestOutput(t *testing.T) {
	t.Parallel()
	g := newGuest(t, flavors[0])
	const size = 70 << 20
	id := g.startJob("head -c " + formatInt(size) + " /dev/zero; printf end")
	g.waitForJob(id)
	got, err := g.followJob(id)
	if err != nil || len(got.Stdout) > 54<<20 || got.DroppedByteCount+int64(len(got.Stdout)) != size+3 || !strings.HasSuffix(string(got.Stdout), "\x00end") {
		t.Errorf("got %d bytes after %d dropped, %v", len(got.Stdout), got.DroppedByteCount, err)
	}
}

// TestStoredJobsAreReadable reads directories as the package comment describes them.
func TestStoredJobsAreReadable(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		const deadOwner = "owner.1-99999999999"
		cases := map[string]struct {
			format           int
			markers          string
			expected         driver.JobStatus
			droppedByteCount int64
		}{
			"exited":   {1, "err out-pump.7 exit.7", driver.JobStatus{ExitCode: 7}, 0},
			"timedout": {1, "err exit.timeout", driver.JobStatus{ExitCode: -1, TimedOut: true}, 0},
			"killed":   {1, "err exit.signal", driver.JobStatus{ExitCode: -1}, 0},
			"full":     {1, "err lost.out exit.0", driver.JobStatus{}, 1},
			"crashed":  {2, "err.0 exit.signal-11", driver.JobStatus{ExitCode: -1, Signal: "SEGV"}, 0},
			"gap":      {2, "out.9 exit.0", driver.JobStatus{}, 3},
		}
		for id, c := range cases {
			g.storeJob(c.format, id, append(strings.Fields(c.markers), deadOwner)...)
			c.expected.End.Stdout = 6 + c.droppedByteCount
			got, err := g.followJob(id)
			if err != nil || got.Status != c.expected || string(got.Stdout) != "so far" || got.DroppedByteCount != c.droppedByteCount {
				t.Errorf("%s: got %+v, %v", id, got, err)
			}
		}
		g.storeJob(1, "rebooted", "err", deadOwner)
		if got, err := g.followJob("rebooted"); err == nil || string(got.Stdout) != "so far" || g.waitForJob("rebooted").ExitCode != -1 {
			t.Errorf("a dead job gave %+v, %v", got, err)
		}
		if ids, err := g.ListJobs(t.Context()); err != nil || len(ids) != len(cases)+1 {
			t.Errorf("listed %q, %v", ids, err)
		}
	})
}

func TestRunningFormat1JobIsReadableAndKillable(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		dir := g.storeJob(1, "old", "err")
		// This shell does what the released supervisor does: it records the exit of a session leader.
		owner := exec.Command("sh", "-c", `setsid sh -c 'echo $$ >leader; `+waitForChild+`'; : >"$0/exit.signal"`, dir)
		owner.Dir = g.dir
		requireNoError(t, errors.Join(os.MkdirAll(g.dir, 0o755), owner.Start()))
		go owner.Wait()
		g.isAlive("child")
		var leader int
		fmt.Sscan(g.readFile("leader"), &leader)
		g.storeJob(1, "old", "owner."+formatProcess(t, owner.Process.Pid), "group."+formatProcess(t, leader))

		read, err := g.ReadJob(t.Context(), "old", driver.JobReadOptions{Cursor: driver.JobCursor{Stdout: 3}, MaxBytes: 9})
		if err != nil || !read.Status.Running || string(read.Stdout) != "far" {
			t.Errorf("got %+v, %v", read, err)
		}
		if ids, err := g.ListJobs(t.Context()); err != nil || !slices.Equal(ids, []string{"old"}) {
			t.Errorf("listed %q, %v", ids, err)
		}
		requireNoError(t, g.KillJob(t.Context(), "old"))
		if got, err := g.followJob("old"); err != nil || got.Status.ExitCode != -1 || g.isAlive("child") {
			t.Errorf("got %+v, %v; expected a killed job", got, err)
		}
	})
}

func TestKillJobIgnoresReusedPID(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		// The script's name becomes that of the process.
		g.writeFile("a) b\nc", "#!/bin/sh\n"+waitForChild, 0o755)
		stream := g.startStream(t.Context(), "exec ./a*c")
		g.isAlive("child")

		// After a restart, another job's markers can contain this one's PID.
		markers, err := filepath.Glob(g.tmp + "/.rfb-job2-*/group.*")
		requireNoError(t, err)
		g.storeJob(1, "old", filepath.Base(markers[0])+"1")
		requireNoError(t, g.KillJob(t.Context(), "old"))
		if !g.isAlive("child") {
			t.Error("a stale marker killed another process")
		}
		requireNoError(t, stream.Close())
		g.waitForExit("child")
	})
}
