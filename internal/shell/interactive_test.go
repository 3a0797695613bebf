package shell

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

func (g *guest) startWithLiveStdin(shell *Shell, code string) driver.Process {
	g.t.Helper()
	cmd := newShellCommand(code)
	cmd.OpenStdin = true
	process, err := shell.Start(g.t.Context(), cmd)
	requireNoError(g.t, err)
	g.t.Cleanup(func() { requireNoError(g.t, process.Close()) })
	return process
}

func TestLiveStdinIsExactWhenRepliesAreLost(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		g.env = append(g.env, "BASH_COMPAT=50") // a here-document is then a file
		var writeCount atomic.Int64
		lossy := g.newShell(func(ctx context.Context, argv []string, timeout time.Duration) (*driver.ExecResult, error) {
			result, err := g.run(ctx, argv, timeout)
			if slices.Contains(argv, writeScript()) && writeCount.Add(1)%2 == 1 {
				return nil, driver.NewTransportError(syscall.ECONNRESET)
			}
			return result, err
		})
		process, data := g.startWithLiveStdin(lossy, waitForGate+"cat /dev/stdin"), generateBytes(3000)
		g.writeFile("go", "", 0o644)
		for chunk := range slices.Chunk(data, 1000) {
			_, err := process.WriteStdin(chunk)
			requireNoError(t, err)
		}
		if err := process.CloseStdin(); !driver.IsStdinClosed(err) {
			requireNoError(t, err)
		}
		if got, err := collectStream(process); err != nil || got.ExitCode != 0 || !bytes.Equal(got.Stdout, data) {
			t.Errorf("got exit %d, %d bytes, %v, expected the %d bytes of input", got.ExitCode, len(got.Stdout), err, len(data))
		}
	})
}

func TestLostChunkKillsCommandWithoutEOF(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		process := g.startWithLiveStdin(g.Shell, "cat; true >saw-eof")
		requireNoError(t, os.WriteFile(filepath.Join(g.tmp, process.(*stream).stdinDir, "pipe-feed"), []byte("0 missing\n"), 0))
		got, err := collectStream(process)
		if _, statErr := os.Stat(g.getPath("saw-eof")); err != nil || got.Signal != "KILL" || statErr == nil {
			t.Errorf("got %+v, %v and saw-eof: %v, expected SIGKILL before EOF", got, err, statErr)
		}
	})
}

func TestUnreadStdinOfBackgroundChildDoesNotBlockSupervisor(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		process := g.startWithLiveStdin(g.Shell, "exec 3<&0; { "+waitForGate+"} <&3 >/dev/null 2>&1 & head -c 1 >/dev/null")
		defer g.writeFile("go", "", 0o644)
		process.WriteStdin(make([]byte, 80_000)) // more than the pipe's capacity; it may outlast the command
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		defer context.AfterFunc(ctx, func() { process.Close() })()
		if got, err := collectStream(process); err != nil || got.ExitCode != 0 {
			t.Errorf("got %+v, %v, expected exit code 0", got, err)
		}
	})
}

func TestSendSignalIsReportedInExit(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		if g.name == "dash" {
			g.setWrapper("env", "--ignore-signal=INT") // as after "&"
		}
		for _, name := range []string{"INT", "TERM", "PIPE", "KILL"} {
			process := g.startWithLiveStdin(g.Shell, "exec cat")
			requireNoError(t, process.SendSignal(name))
			if got, err := collectStream(process); err != nil || got.Signal != name || got.ExitCode != -1 {
				t.Errorf("got %+v, %v, expected signal %s", got, err, name)
			}
			assertError(t, "after the exit", process.SendSignal(name), os.ErrProcessDone, true)
		}
	})
}

// startServer serves each connection to host on a new port.
func startServer(t *testing.T, host string, serve func(*net.TCPConn)) (port int) {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				serve(conn.(*net.TCPConn))
			}()
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

func (g *guest) dialPort(port int) net.Conn {
	g.t.Helper()
	conn, err := g.DialPort(g.t.Context(), port)
	requireNoError(g.t, err)
	g.t.Cleanup(func() { conn.Close() })
	requireNoError(g.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return conn
}

// installRelay adds one of this machine's programs to the guest's image, as name.
func (g *guest) installRelay(program, name string) {
	path, err := exec.LookPath(program)
	if err != nil {
		g.t.Skip(err)
	}
	if program == "python3" { // it may be a launcher that needs other programs
		output, err := exec.Command(path, "-c", "import sys; print(sys.executable)").Output()
		requireNoError(g.t, err)
		path = strings.TrimSpace(string(output))
	}
	requireNoError(g.t, os.Symlink(path, filepath.Join(g.bin, name)))
}

func TestDialPortWorksWithEachRelay(t *testing.T) {
	t.Parallel()
	relays := []struct {
		program, name string
		flavor        flavor
	}{
		{"perl", "perl", flavors[0]}, {"python3", "python3", flavors[1]}, {"socat", "socat", flavors[0]}, {"bash", "bash", flavors[0]},
		{"busybox", "nc", flavors[2]}, {"nc.openbsd", "nc", flavors[0]}, {"ncat", "nc", flavors[1]},
	}
	data := generateBytes(300_000)
	for _, relay := range relays {
		t.Run(relay.program, func(t *testing.T) {
			t.Parallel()
			g := newGuest(t, relay.flavor)
			g.installRelay(relay.program, relay.name)
			if capabilities, err := g.GetCapabilities(t.Context()); err != nil || !capabilities.DialPort {
				t.Fatalf("got %+v, %v, expected DialPort", capabilities, err)
			}
			received := make(chan []byte, 1)
			conn := g.dialPort(startServer(t, "127.0.0.1", func(conn *net.TCPConn) {
				request, _ := io.ReadAll(conn)
				received <- request
				conn.Write(request)
			}))
			_, err := conn.Write(data)
			requireNoError(t, err)
			if err := conn.(driver.Duplex).CloseWrite(); relay.name == "bash" {
				assertError(t, "CloseWrite", err, errors.ErrUnsupported, true)
				requireNoError(t, conn.Close())
			} else if response, readErr := io.ReadAll(conn); err != nil || readErr != nil || !bytes.Equal(response, data) {
				t.Errorf("after CloseWrite: got %d bytes, %v, %v, expected %d bytes", len(response), err, readErr, len(data))
			}
			waitUntil(t, "the server has read EOF", func() bool { return len(received) > 0 })
			if request := <-received; !bytes.Equal(request, data) {
				t.Errorf("the server got %d bytes, expected %d", len(request), len(data))
			}

			conn = g.dialPort(startServer(t, "127.0.0.1", func(conn *net.TCPConn) {
				conn.Read(make([]byte, 1))
				conn.SetLinger(0)
			}))
			conn.Write([]byte("x"))
			if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) || err == nil && relay.name != "nc" && relay.name != "socat" {
				t.Errorf("after a reset: got %v, expected the relay's error", err)
			}
			_, err = g.DialPort(t.Context(), reserveClosedPort(t))
			assertError(t, "a closed port", err, syscall.ECONNREFUSED, true)

			conn = g.dialPort(startServer(t, "::1", func(conn *net.TCPConn) { conn.Write(data) }))
			if response, err := io.ReadAll(conn); err != nil || !bytes.Equal(response, data) {
				t.Errorf("until the server's EOF: got %d bytes, %v, expected %d bytes", len(response), err, len(data))
			}
		})
	}
}

// reserveClosedPort returns a port that this test binds without listening.
func reserveClosedPort(t *testing.T) int {
	port := startServer(t, "127.0.0.1", func(conn *net.TCPConn) { io.Copy(io.Discard, conn) })
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}}
	conn, err := dialer.Dial("tcp", "127.0.0.1:"+formatInt(port))
	requireNoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn.LocalAddr().(*net.TCPAddr).Port
}

func TestDialPortWithoutRelayIsUnsupported(t *testing.T) {
	t.Parallel()
	g := newGuest(t, flavors[0])
	if capabilities, err := g.GetCapabilities(t.Context()); err != nil || capabilities.DialPort || !capabilities.LiveStdin {
		t.Errorf("got %+v, %v, expected LiveStdin without DialPort", capabilities, err)
	}
	_, err := g.DialPort(t.Context(), reserveClosedPort(t))
	assertError(t, "DialPort", err, errors.ErrUnsupported, true)
}
