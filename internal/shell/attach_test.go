package shell

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// A localChannel is a Channel to a local process. It delivers output one byte at a time, which splits every marker.
type localChannel struct {
	ctx    context.Context
	stdin  io.WriteCloser
	events chan driver.Event
}

func (g *guest) openChannel(ctx context.Context, argv []string, env map[string]string, _ *driver.TerminalSize) (Channel, error) {
	cmd := exec.Command(filepath.Join(g.bin, argv[0]), argv[1:]...)
	cmd.Env = slices.Clone(g.env)
	for name, value := range env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	c := &localChannel{ctx: ctx, events: make(chan driver.Event)}
	c.stdin, _ = cmd.StdinPipe()
	cmd.Stdout, cmd.Stderr = c.newWriter(driver.Stdout), c.newWriter(driver.Stderr)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		cmd.Wait()
		close(c.events)
	}()
	return c, nil
}

func (c *localChannel) newWriter(kind driver.EventKind) io.Writer {
	return writerFunc(func(data []byte) (int, error) {
		for _, value := range data {
			select {
			case c.events <- driver.Event{Kind: kind, Data: []byte{value}}:
			case <-c.ctx.Done():
			}
		}
		return len(data), nil
	})
}

func (c *localChannel) Read() (driver.Event, error) {
	if event, isOpen := <-c.events; isOpen {
		return event, nil
	}
	return driver.Event{}, io.EOF
}

func (c *localChannel) Write(data []byte) error {
	_, err := c.stdin.Write(data)
	return err
}

func (c *localChannel) CloseWrite() error                { return c.stdin.Close() }
func (c *localChannel) Resize(driver.TerminalSize) error { return fs.ErrInvalid }
func (c *localChannel) Close()                           {}

func (g *guest) attachCommand(shell *Shell, cmd driver.Command) (driver.Process, error) {
	cmd.OpenStdin = true
	process, err := attachedGuest{shell, Attacher{Open: g.openChannel, HasPipes: true}}.Start(g.t.Context(), cmd)
	if err == nil {
		g.t.Cleanup(func() { requireNoError(g.t, process.Close()) })
	}
	return process, err
}

// startAttached returns once code has printed expected.
func (g *guest) startAttached(shell *Shell, code, expected string) driver.Process {
	process, err := g.attachCommand(shell, newShellCommand(code))
	requireNoError(g.t, err)
	for got := ""; got != expected; {
		event, err := process.Next()
		requireNoError(g.t, err)
		got += string(event.Data)
	}
	return process
}

func assertAttachedResult(t *testing.T, process driver.Process, expected string) {
	t.Helper()
	output := map[driver.EventKind]string{}
	for {
		event, err := process.Next()
		requireNoError(t, err)
		if output[event.Kind] += string(event.Data); event.Kind != driver.Exit {
			continue
		}
		status := cmp.Or(event.Signal, map[bool]string{true: "timeout"}[event.TimedOut], fmt.Sprint(event.Code))
		if got := fmt.Sprintf("%q %q %s", output[driver.Stdout], output[driver.Stderr], status); got != expected {
			t.Errorf("got %s, expected %s", got, expected)
		}
		return
	}
}

func TestAttachedCommandReportsExactOutputAndStatus(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		for code, expected := range map[string]string{
			`printf 'a\365'; printf '\365' >&2; exit 3`: `"a\xf5" "\xf5" 3`,
			`exit 130`:                     `"" "" 130`,
			`exit 143`:                     `"" "" 143`,
			`kill -TERM 0`:                 `"" "" TERM`,
			`kill -KILL $$`:                `"" "" KILL`,
			`echo "$K"; env | grep -c rfb`: `"it's\n0\n" "" 1`,
			`sleep 600 & echo $! >holder`:  `"" "" 0`,
		} {
			cmd := newShellCommand(code)
			cmd.Env = map[string]string{"K": "it's"}
			process, err := g.attachCommand(g.Shell, cmd)
			requireNoError(t, err)
			assertAttachedResult(t, process, expected)
			requireNoError(t, process.Close())
		}
		if !g.isAlive("holder") {
			t.Error("the exit of a command killed its background process")
		}
		assertAttachedResult(t, g.startAttached(g.Shell, `kill "$(cat holder)"`, ""), `"" "" 0`)
	})
}

func TestAttachedCommandRejectsMissingProgramOrDirectory(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		for _, cmd := range []driver.Command{
			{Argv: []string{"missing"}}, {Argv: []string{"true"}, Dir: "missing"}, {Argv: []string{"true"}, Env: map[string]string{"PATH": "/missing"}},
		} {
			_, err := g.attachCommand(g.Shell, cmd)
			assertError(t, fmt.Sprint(cmd), err, fs.ErrNotExist, true)
		}
	})
}

func TestAttachedCommandDeliversMarkerPrefixWhileRunning(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		process := g.startAttached(g.Shell, `printf 'a\365'; exec cat`, "a\xf5")
		requireNoError(t, process.SendSignal("INT"))
		assertAttachedResult(t, process, `"" "" INT`)
	})
}

func TestAttachedCommandTimesOutOnlyIfItWasRunning(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		for code, expected := range map[string]string{"trap 'exit 0' TERM; sleep 600 & wait": `"" "" timeout`, "exit 3": `"" "" 3`} {
			process := g.startAttached(g.Shell, "echo $$ >pid; echo; "+code, "\n").(*attachedProcess)
			if code == "exit 3" {
				g.waitForExit("pid") // the client has not read the exit
			}
			requireNoError(t, process.kill("timeout"))
			assertAttachedResult(t, process, expected)
		}
	})
}

func TestAttachedCommandLastsOnlyWhileItsLeaseIsRenewed(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		var isDisconnected atomic.Bool
		shell := g.newShell(func(ctx context.Context, argv []string, timeout time.Duration) (*driver.ExecResult, error) {
			if isDisconnected.Load() {
				return nil, driver.NewTransportError(io.ErrUnexpectedEOF)
			}
			return g.run(ctx, argv, timeout)
		})
		shell.leaseTimeout = 2 * time.Second
		process := g.startAttached(shell, "sleep 2.5; echo renewed; sleep 600 & echo $! >child; wait", "renewed\n")
		isDisconnected.Store(true)
		assertAttachedResult(t, process, `"" "" TERM`)
		g.waitForExit("child")
	})
}

func TestMarkerScannerIsIndependentOfChunking(t *testing.T) {
	const before, after = "a\xf5\xf5NONC\xf5NONCEx;", "\xf5b"
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		scanner, got := newMarkerScanner("NONCE"), ""
		for input := []byte(before + "\xf5NONCE exit 3;" + after); len(input) > 0; {
			size := 1 + random.IntN(len(input))
			scanner.add(bytes.Clone(input[:size]))
			input = input[size:]
			for hasMarker := true; hasMarker; {
				output, fields := scanner.scan()
				got, hasMarker = got+string(output)+strings.Join(fields, "="), fields != nil
			}
		}
		if expected := before + "exit=3" + after; got != expected {
			t.Fatalf("got %q, expected %q", got, expected)
		}
	}
}
