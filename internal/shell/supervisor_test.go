package shell

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// killHelpers defines a function that signals the processes of a name in the supervisor's session.
const killHelpers = `kill_helpers() {
	for stat in $(grep -ls "^[0-9]* ($2) . [0-9]* [0-9]* $PPID " /proc/[0-9]*/stat); do
		stat=${stat%/stat}; kill -$1 "${stat#/proc/}"
	done 2>/dev/null
}; `

func TestCloseKillsDescendantsOutsideSession(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		stream := g.startStream(t.Context(), `
			(env -i "$(command -v setsid)" /bin/sh -c 'echo $$ >daemon; exec /bin/sleep 600' >/dev/null 2>&1 &)
			sh -c 'trap "" TERM; echo $$ >stubborn; exec sleep 600' &
			timeout 600 sh -c 'echo $$ >grouped; sleep 600; touch late'; touch late`)
		pidFiles := []string{"daemon", "stubborn", "grouped"}
		if slices.ContainsFunc(pidFiles, func(name string) bool { return !g.isAlive(name) }) {
			t.Fatal("a descendant did not start")
		}
		requireNoError(t, stream.Close())
		if _, err := os.Stat(g.getPath("late")); err == nil || slices.ContainsFunc(pidFiles, g.isAlive) {
			t.Error("a descendant ran on after Close")
		}
	})
}

func TestTimeoutSurvivesKilledHelpers(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		cmd := newShellCommand(killHelpers + `sleep 0.2
			for signal in TERM KILL; do for name in sleep cat dd; do kill_helpers $signal $name; done; done
			kill_helpers TERM sh; sleep 0.2; echo after; sleep 600`)
		for cmd.Timeout = 2 * time.Second; ; cmd.Timeout *= 2 { // on a busy machine the timeout can come first
			id, err := g.StartJob(t.Context(), cmd)
			requireNoError(t, err)
			got, err := g.followJob(id)
			requireNoError(t, errors.Join(err, os.RemoveAll(filepath.Join(g.tmp, ".rfb-job2-"+id))))
			if !got.Status.TimedOut || got.DroppedByteCount != 0 || cmd.Timeout > 10*time.Second {
				t.Fatalf("got %+v", got)
			} else if string(got.Stdout) == "after\n" {
				return
			}
		}
	})
}

func TestClientEnforcesTimeoutWithoutMonitor(t *testing.T) {
	t.Parallel()
	g := newGuest(t, flavors[0])
	g.writeFile("../bin/sleep", "#!/bin/sh\ncase $1 in 0.10) set -- 600 ;; esac\nexec "+Quote(g.bin+"/sleep")+" $1\n", 0o755)
	g.env[0] = "PATH=" + g.getPath("../bin") + ":" + g.bin
	got, err := g.Exec(t.Context(), driver.Command{Argv: []string{"sleep", "600"}, Timeout: time.Second})
	if err != nil || !got.TimedOut {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestBrokenSupervisorIsError(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		for name, code := range map[string]string{
			"its supervisor is killed": "kill -9 $PPID; sleep 600",
			"its files are removed":    `until rm -rf "$TMPDIR"/.rfb-*; do :; done; sleep 600`,
		} {
			_, err := g.Exec(t.Context(), newShellCommand(code))
			assertError(t, name, err, nil, false)
			g.waitForCleanup()
		}
	})
}

func TestExecRecreatesRemovedDirectories(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		requireNoError(t, os.RemoveAll(g.tmp))
		if got, err := g.Exec(t.Context(), newShellCommand("echo ok")); err != nil || string(got.Stdout) != "ok\n" {
			t.Errorf("without TMPDIR: got %+v, %v", got, err)
		}
		// Like an agent, each call starts in a directory that has been removed.
		start := filepath.Join(t.TempDir(), "start")
		requireNoError(t, os.Mkdir(start, 0o755))
		held, err := os.Open(start)
		requireNoError(t, errors.Join(err, os.Remove(start)))
		defer held.Close()
		g.startDir = "/proc/" + formatInt(os.Getpid()) + "/fd/" + formatInt(int(held.Fd()))
		s := New(Config{Run: g.run, Workdir: ".", Background: &g.background})
		for range 2 {
			if got, err := s.Exec(t.Context(), newShellCommand("pwd")); err != nil || string(got.Stdout) != start+"\n" || len(got.Stderr) > 0 {
				t.Errorf("without the start directory: got %+v, %v", got, err)
			}
		}
		requireNoError(t, g.background.Close())
	})
}

// mountSmallTmp gives the guest an 8 MiB temporary directory, in a mount namespace that all its calls enter.
func (g *guest) mountSmallTmp() {
	g.setWrapper("unshare", "-rm")
	g.wrapper = nil
	holder := exec.CommandContext(g.t.Context(), "unshare", "-rm", "sh", "-c", `mount -t tmpfs -o size=8m tmpfs "$0" && echo && exec sleep 600`, g.tmp)
	mounted, err := holder.StdoutPipe()
	requireNoError(g.t, errors.Join(err, holder.Start()))
	g.t.Cleanup(func() { holder.Wait() })
	if _, err := mounted.Read(make([]byte, 1)); err != nil {
		g.t.Skip("cannot mount a tmpfs")
	}
	g.setWrapper("nsenter", "--preserve-credentials", "-U", "-m", "-t", formatInt(holder.Process.Pid))
}

func TestFullDiskKeepsExitStatusAndReportsLostOutput(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		g.mountSmallTmp()
		const fill = "cat /dev/zero >big 2>/dev/null; "
		const flood = fill + "head -c 200000 /dev/zero; rm big; sleep 0.3; printf end; exit 5"
		got, err := g.Exec(t.Context(), newShellCommand(flood))
		if !errors.Is(err, driver.ErrTruncated) || got.ExitCode != 5 || !bytes.HasSuffix(got.Stdout, []byte("end")) {
			t.Errorf("a command gave %v", err)
		}
		read, err := g.followJob(g.startJob(flood))
		if err != nil || read.Status.ExitCode != 5 || read.DroppedByteCount == 0 {
			t.Errorf("a job gave %+v, %d dropped bytes, %v", read.Status, read.DroppedByteCount, err)
		}
		if got, err := g.Exec(t.Context(), newShellCommand(fill+"kill -KILL $$")); err != nil || got.Signal != "KILL" {
			t.Errorf("a command without output gave %+v, %v", got, err)
		}
		_, err = g.Upload(t.Context(), "f", bytes.NewReader(generateBytes(50_000)), driver.WriteOptions{})
		assertError(t, "Upload", err, nil, true)
	})
}

func TestOutputLargerThanDiskIsBounded(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		g.mountSmallTmp()
		id := g.startJob("head -c 20000000 /dev/zero")
		g.waitForJob(id)
		if read, err := g.followJob(id); err != nil || len(read.Stdout) == 0 || read.DroppedByteCount+int64(len(read.Stdout)) != 20_000_000 {
			t.Errorf("a job gave %d bytes after %d dropped, %v", len(read.Stdout), read.DroppedByteCount, err)
		}
		stream := g.startStream(t.Context(), "head -c 9000000 /dev/zero")
		time.Sleep(300 * time.Millisecond) // the command must wait for its reader
		if got, err := collectStream(stream); err != nil || len(got.Stdout) != 9_000_000 {
			t.Errorf("a stream gave %d bytes, %v", len(got.Stdout), err)
		}
	})
}

func TestLeaseKillsCommandOfDeadClientOnly(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		var isDead atomic.Bool
		g.Shell = g.newShell(func(ctx context.Context, argv []string, timeout time.Duration) (*driver.ExecResult, error) {
			if isDead.Load() {
				return nil, driver.NewRemoteError(driver.ErrNotFound, "the client has died")
			}
			return g.run(ctx, argv, timeout)
		})
		g.leaseTimeout = 2 * time.Second
		stream := g.startStream(t.Context(), waitForChild)
		defer stream.Close()
		time.Sleep(5500 * time.Millisecond) // past the monitor's third check, without reading
		if !g.isAlive("child") {
			t.Fatal("the command of a slow reader was killed")
		}
		isDead.Store(true)
		g.waitForCleanup()
	})
}

func TestLaterCommandSweepsAbandonedFiles(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		const owner = "owner.1-99999999999"
		abandoned := g.storeJob(2, newID(), owner, "lease", "exit.0")
		unread := g.storeJob(2, newID(), owner, "lease", "exit.0")
		background := g.storeJob(2, newID(), owner, "exit.0")
		released := g.storeJob(1, newID(), owner, "exit.0")
		oldUpload, newUpload := filepath.Join(g.tmp, ".rfb-"+newID()), filepath.Join(g.tmp, ".rfb-"+newID())
		requireNoError(t, errors.Join(os.WriteFile(oldUpload, nil, 0o600), os.WriteFile(newUpload, nil, 0o600)))
		defer os.Remove(newUpload)
		for _, name := range []string{abandoned + "/lease", unread, background, released, oldUpload} {
			requireNoError(t, os.Chtimes(name, time.Time{}, time.Now().Add(-3*time.Minute)))
		}
		_, err := g.Exec(t.Context(), newShellCommand("true"))
		requireNoError(t, errors.Join(err, g.background.Close()))
		for name, expected := range map[string]bool{abandoned: false, oldUpload: false, unread: true, background: true, released: true, newUpload: true} {
			if _, err := os.Stat(name); (err == nil) != expected {
				t.Errorf("%s: got %v, expected existence to be %v", name, err, expected)
			}
		}
	})
}

func TestExecResumesAfterLostReplies(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		data := generateBytes(3 << 20)
		g.writeFile("data", string(data), 0o644)
		var callCount atomic.Int64
		got, err := g.newShell(func(ctx context.Context, argv []string, timeout time.Duration) (*driver.ExecResult, error) {
			isLost := callCount.Add(1)%2 == 1 // the start call is the first
			result, err := g.run(ctx, argv, timeout)
			if isLost {
				return nil, driver.NewTransportError(io.ErrUnexpectedEOF)
			}
			return result, err
		}).Exec(t.Context(), newShellCommand("echo >>runs; cat data; exit 4"))
		if err != nil || got.ExitCode != 4 || !bytes.Equal(got.Stdout, data) || g.readFile("runs") != "\n" {
			t.Errorf("got %v after %d runs", err, len(g.readFile("runs")))
		}
	})
}

func TestExecReportsJobAfterRetryTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var id atomic.Value
		s := New(Config{Run: func(_ context.Context, argv []string, _ time.Duration) (*driver.ExecResult, error) {
			if id.CompareAndSwap(nil, argv[7]) {
				return &driver.ExecResult{Stdout: []byte(buildFrame(":job running\n:out 0 1 1\nYQ==\n:err 0 0 0\n"))}, nil
			}
			return nil, driver.NewTransportError(io.ErrUnexpectedEOF)
		}})
		defer s.config.Background.Close()
		start := time.Now()
		got, err := s.Exec(t.Context(), newShellCommand(""))
		assertError(t, "Exec", err, io.ErrUnexpectedEOF, false)
		if string(got.Stdout) != "a" || !strings.Contains(err.Error(), id.Load().(string)) || time.Since(start) < driver.RetryTimeout {
			t.Errorf("got %+v and %v after %v", got, err, time.Since(start))
		}
	})
}

func TestLongScriptRunsAsPolledJob(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		const limit = 400 * time.Millisecond
		s := New(Config{MaxCallDuration: limit, Background: &g.background, Run: func(ctx context.Context, argv []string, timeout time.Duration) (*driver.ExecResult, error) {
			if timeout > limit {
				t.Errorf("a call has a timeout of %v, expected at most %v", timeout, limit)
			}
			return g.run(ctx, argv, timeout)
		}})
		slow := func() string {
			return joinScripts("base")() + "main() { sleep 1; echo \":data $1\"; }\n" + joinScripts("frame")()
		}
		reply, err := s.call(t.Context(), slow, treeCallTimeout, "x")
		if err != nil || !slices.Equal(reply.sections["data"].fields, []string{"x"}) {
			t.Errorf("got %+v, %v", reply, err)
		}
	})
}

func TestStartCallsOverLimitAreReleased(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		var heldCount atomic.Int64
		g.Shell = New(Config{MaxHeldCalls: 1, Background: &g.background, Run: func(ctx context.Context, argv []string, timeout time.Duration) (*driver.ExecResult, error) {
			if timeout == maxCallTimeout {
				heldCount.Add(1)
				defer heldCount.Add(-1)
			}
			return g.run(ctx, argv, timeout)
		}})
		streams := []driver.Process{g.startStream(t.Context(), waitForGate+"echo ok"), g.startStream(t.Context(), waitForGate+"echo ok")}
		waitUntil(t, "a start call is released", func() bool { return heldCount.Load() <= 1 })
		g.writeFile("go", "", 0o644)
		for _, stream := range streams {
			if got, err := collectStream(stream); err != nil || string(got.Stdout) != "ok\n" {
				t.Errorf("got %+v, %v", got, err)
			}
		}
	})
}

func TestRejectedPollDoesNotFailPendingStart(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		var callCount atomic.Int64
		isPollRejected := make(chan struct{})
		g.Shell = g.newShell(func(ctx context.Context, argv []string, timeout time.Duration) (*driver.ExecResult, error) {
			switch callCount.Add(1) {
			case 1: // the start call, which may itself repair what rejects the poll
				<-isPollRejected
				time.Sleep(50 * time.Millisecond)
			case 2:
				close(isPollRejected)
				return nil, driver.NewRemoteError(nil, "the directory does not exist")
			}
			return g.run(ctx, argv, timeout)
		})
		stream := g.startStream(t.Context(), "echo ok")
		if got, err := collectStream(stream); err != nil || string(got.Stdout) != "ok\n" {
			t.Errorf("got %+v, %v, expected the output ok", got, err)
		}
	})
}
