package shell

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

const (
	waitForGate  = `until [ -e go ] || [ ! -d "$PWD" ]; do sleep 0.02; done; `
	waitForChild = "sleep 600 & echo $! >child; wait"
)

func (g *guest) startStream(ctx context.Context, code string) driver.Process {
	g.t.Helper()
	stream, err := g.Stream(ctx, newShellCommand(code))
	requireNoError(g.t, err)
	if event, err := stream.Next(); err != nil || event.Kind != driver.Started {
		g.t.Fatalf("the first event is %+v, %v", event, err)
	}
	return stream
}

func TestStreamDeliversOutputBeforeExit(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		data := generateBytes(300_000)
		g.writeFile("data", string(data), 0o644)
		stream := g.startStream(t.Context(), "printf a; "+waitForGate+"cat data; cat data >&2; exit 4")
		defer stream.Close()
		if event, err := stream.Next(); err != nil || event.Kind != driver.Stdout || string(event.Data) != "a" {
			t.Fatalf("got %+v, %v", event, err)
		}
		assertError(t, "SendInput", stream.SendInput("x"), driver.ErrFixedStdin, true)
		g.writeFile("go", "", 0o644)
		got, err := collectStream(stream)
		if err != nil || got.ExitCode != 4 || !bytes.Equal(got.Stdout, data) || !bytes.Equal(got.Stderr, data) {
			t.Errorf("got exit %d, %d and %d bytes, %v", got.ExitCode, len(got.Stdout), len(got.Stderr), err)
		}
		_, err = g.Stream(t.Context(), driver.Command{Argv: []string{"true"}, PTY: true})
		assertError(t, "PTY", err, errors.ErrUnsupported, true)
	})
}

func TestShortStreamTakesOneCallAndRemoval(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		c, err := g.startCommand(t.Context(), newShellCommand("echo hi"), commandOptions{pollDelay: time.Minute})
		requireNoError(t, err)
		read, err := c.read(t.Context())
		if err != nil || !read.IsDone() || string(read.Stdout) != "hi\n" {
			t.Fatalf("got %+v, %v", read, err)
		}
		g.assertMaxCalls("the result", 1)
		requireNoError(t, c.removeOnce())
	})
}

func TestStreamStopCloseAndCancelKillCommand(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		for _, how := range []string{"stop", "close", "cancel", "cancel unread"} {
			os.Remove(g.getPath("child"))
			ctx, cancel := context.WithCancel(t.Context())
			stream := g.startStream(ctx, "echo before; "+waitForChild)
			if !g.isAlive("child") {
				t.Fatal("the child does not run")
			}
			var rest driver.Future[driver.ExecResult]
			if how != "cancel unread" {
				rest = driver.StartFuture(new(sync.WaitGroup), func() (driver.ExecResult, error) { return collectStream(stream) })
			}
			switch how {
			case "stop":
				requireNoError(t, errors.Join(stream.Stop(), stream.Stop()))
			case "close":
				requireNoError(t, stream.Close())
			default:
				cancel()
			}
			g.waitForExit("child")
			if how == "stop" {
				if got, err := rest.Wait(t.Context()); err != nil || got.ExitCode != -1 || got.TimedOut || string(got.Stdout) != "before\n" {
					t.Errorf("after Stop: %+v", got)
				}
			} else if how == "close" {
				_, err := rest.Wait(t.Context())
				assertError(t, how, err, net.ErrClosed, false)
			} else if rest != nil {
				_, err := rest.Wait(t.Context())
				assertError(t, how, err, context.Canceled, false)
			}
			cancel()
		}
	})
}

func TestStopDuringRemovalPreservesResult(t *testing.T) {
	g := newGuest(t, flavors[0]) // BusyBox would use its own rm
	rm := filepath.Join(g.bin, "rm")
	realRm, err := os.Readlink(rm)
	requireNoError(t, errors.Join(err, os.Remove(rm)))
	// This rm fails for its first operand, as if a Stop had created a marker meanwhile.
	requireNoError(t, os.WriteFile(rm, []byte(`#!/bin/sh
true >"$2/stop.signal" && shift 2 && exec `+Quote(realRm)+` -rf "$@"
`), 0o755))
	stream := g.startStream(t.Context(), "echo hi; exit 4")
	defer stream.Close()
	if got, err := collectStream(stream); err != nil || got.ExitCode != 4 || string(got.Stdout) != "hi\n" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestCancelDuringStartLeaksNothing(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		// The last start is held back until a stop has overtaken it.
		for _, delay := range []time.Duration{0, 2, 4, 7, 11, 16, 25, 40, -1} {
			ctx, cancel := context.WithCancel(t.Context())
			stopped, started := make(chan struct{}), make(chan struct{})
			var calls atomic.Int64
			_, err := g.newShell(func(ctx context.Context, argv []string, timeout time.Duration) (*driver.ExecResult, error) {
				switch calls.Add(1) {
				case 1:
					defer close(started)
					time.AfterFunc(delay*time.Millisecond, cancel)
					if delay < 0 {
						<-stopped
					}
				case 2:
					defer close(stopped)
				}
				return g.run(ctx, argv, timeout)
			}).Exec(ctx, newShellCommand(waitForChild))
			assertError(t, "Exec", err, context.Canceled, false)
			<-started
			g.waitForCleanup()
		}
	})
}

// waitForCleanup waits until the guest has no temporary file and no process.
func (g *guest) waitForCleanup() {
	g.t.Helper()
	waitUntil(g.t, "the job is gone", func() bool {
		names, _ := fs.Glob(procFS, "[0-9]*/environ")
		for _, name := range names {
			if env, _ := fs.ReadFile(procFS, name); bytes.Contains(env, []byte("TMPDIR="+g.tmp+"\x00")) {
				return false
			}
		}
		return len(g.listTempFiles()) == 0
	})
}

func TestExecLeaksNoProcess(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		_, err := g.Exec(t.Context(), newShellCommand("true"))
		requireNoError(t, err)
		g.waitForCleanup()
	})
}
