//go:build linux

package helper

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

func newRandomBytes(size int) []byte {
	data := make([]byte, size)
	rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestTransportsCarryCommandsFilesAndPorts(t *testing.T) {
	runOnTransports(t, func(t *testing.T, g *Guest) {
		data := newRandomBytes(inputWindow + outputWindow/2 + 1)
		cmd := newScript(`cat; printf %s "$K" >&2; exit 3`)
		cmd.Stdin, cmd.Env = bytes.NewReader(data), map[string]string{"K": "\xff\n"}
		result := must(g.Exec(t.Context(), cmd))(t)
		assertEqual(t, "result", []any{bytes.Equal(result.Stdout, data), string(result.Stderr), result.ExitCode}, []any{true, "\xff\n", 3})

		var downloaded bytes.Buffer
		must(g.Upload(t.Context(), "a/\xff", bytes.NewReader(data), driver.WriteOptions{Mode: 0o640}))(t)
		must(g.Download(t.Context(), "a/\xff", 1, &downloaded))(t)
		assertEqual(t, "same bytes", bytes.Equal(downloaded.Bytes(), data[1:]), true)
		assertEqual(t, "mode", must(g.Stat(t.Context(), "a/\xff", true))(t).Mode, 0o640)

		listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
		defer listener.Close()
		conn := must(g.DialPort(t.Context(), listener.Addr().(*net.TCPAddr).Port))(t)
		accepted := must(listener.Accept())(t)
		defer accepted.Close()
		go func() {
			conn.Write(data[:1<<20])
			conn.Close()
		}()
		assertEqual(t, "bytes written before Close", bytes.Equal(must(io.ReadAll(accepted))(t), data[:1<<20]), true)

		cmd = newScript(`stty size; exec cat`)
		cmd.Terminal, cmd.OpenStdin = &driver.TerminalSize{Columns: 90, Rows: 20}, true
		p := must(g.Start(t.Context(), cmd))(t)
		requireNoError(t, p.CloseStdin())
		output, exit := readUntilExit(t, p)
		assertEqual(t, "terminal", []any{string(output), exit.Code}, []any{"20 90\r\n", 0})
	})
}

func TestBlockedCallsDoNotDelayOthers(t *testing.T) {
	runOnTransports(t, func(t *testing.T, g *Guest) {
		const size = 3 * outputWindow
		flood := must(g.Start(t.Context(), newScript(fmt.Sprintf("head -c %d /dev/zero; touch finished", size))))(t)
		cmd := newScript("exec sleep 600")
		cmd.OpenStdin = true
		sleeper, writeErr := must(g.Start(t.Context(), cmd))(t), make(chan error)
		go func() {
			_, err := sleeper.WriteStdin(make([]byte, 2*inputWindow))
			writeErr <- err
		}()
		waitUntil(t, "both windows are exhausted", func() bool {
			c := flood.(*process).channel
			c.session.mu.Lock()
			defer c.session.mu.Unlock()
			return c.outputCredit <= 0 && sleeper.(*process).channel.inputCredit <= 0
		})
		assertEqual(t, "files while the flood is blocked", runScript(t, g, "sleep 0.1; ls"), "")
		requireNoError(t, sleeper.Stop())
		assertEqual(t, "the write reports a closed stdin", driver.IsStdinClosed(<-writeErr), true)
		output, _ := readUntilExit(t, flood)
		assertEqual(t, "output size", len(output), size)
	})
}

func TestOrphansAreReapedAndDescriptorsClosed(t *testing.T) {
	h := newHost(t)
	g := h.newGuest(h.dialStdio)
	pid := getHelperPID(t, g)
	countDescriptors := func() int { return len(must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid)))(t)) }
	var orphans []string
	initialCount := countDescriptors()
	for range 30 {
		orphans = append(orphans, runScript(t, g, "env -i setsid sleep 0.05 >/dev/null 2>&1 & echo $!"))
		if _, err := g.Exec(t.Context(), driver.Command{Argv: []string{"no-such-program"}}); !errors.Is(err, os.ErrNotExist) {
			t.Fatalf("got %v, expected ErrNotExist", err)
		}
	}
	waitUntil(t, "the orphans are reaped, and the descriptors closed", func() bool {
		return countDescriptors() <= initialCount && !slices.ContainsFunc(orphans, func(orphan string) bool {
			_, err := os.Stat("/proc/" + orphan)
			return err == nil
		})
	})
}

func TestDisconnectKillsCommandsAndRemovesTemporaryFiles(t *testing.T) {
	h := newHost(t)
	g := h.newGuest(h.dialStdio)
	p := must(g.Start(t.Context(), newScript(`(setsid sh -c 'echo $$; exec sleep 600' &); exec sleep 600`)))(t)
	daemon := must(strconv.Atoi(strings.TrimSpace(readOutput(t, p))))(t)
	upload := must(g.openChannel(t.Context(), request{Op: "write", Path: "f", TemporaryName: "temporary"}))(t)
	countFiles := func() int { return len(must(os.ReadDir(h.dir + "/workspace"))(t)) }
	waitUntil(t, "the temporary file exists", func() bool { return countFiles() == 1 })
	upload.session.stream.Close()
	if _, err := p.Next(); !driver.IsTransient(err) || driver.ClassifyError(err).NotRun {
		t.Errorf("got %v, expected a transport error after a possible effect", err)
	}
	waitUntil(t, "the helper has cleaned up", func() bool { return !isRunning(daemon) && countFiles() == 0 })
	assertEqual(t, "a new session", runScript(t, g, "echo ok"), "ok")
}

func TestAbandonedSessionExpires(t *testing.T) {
	h := newHost(t)
	argv := GetStdioArgv(h.python)
	argv[len(argv)-1] = strings.Replace(argv[len(argv)-1], "serve_stdio()", "LEASE_INTERVAL_COUNT = 2; serve_stdio()", 1)
	g := h.newGuest(func(ctx context.Context) (Stream, error) { return h.startStdio(ctx, argv) })
	pid := must(strconv.Atoi(strings.TrimSpace(readOutput(t, must(g.Start(t.Context(), newScript("echo $$; exec sleep 600")))(t)))))(t)
	waitUntil(t, "the command is killed", func() bool { return !isRunning(pid) })
}

func TestRelayRepeatsLostRequestsAndRepliesWithoutRepeatingEffects(t *testing.T) {
	h := newHost(t)
	var callCount atomic.Int64
	errLost := driver.NewTransportError(syscall.ECONNRESET)
	g := h.newDaemonGuest(func(ctx context.Context, argv []string, timeout time.Duration) (*driver.ExecResult, error) {
		index := callCount.Add(1) % 5
		if index == 2 {
			return nil, errLost
		}
		result, err := h.run(ctx, argv, timeout)
		if index == 3 {
			return nil, errLost
		}
		return result, err
	})
	data := newRandomBytes(5 << 20)
	cmd := newScript("echo ran >>runs; cat")
	cmd.Stdin = bytes.NewReader(data)
	assertEqual(t, "same bytes", bytes.Equal(must(g.Exec(t.Context(), cmd))(t).Stdout, data), true)
	assertEqual(t, "runs", runScript(t, g, "cat runs"), "ran")
}

func TestCommandIsResentAfterItsSessionWasLost(t *testing.T) {
	h := newHost(t)
	g := h.newGuest(NewExecDial(h.run, h.python))
	for range 2 {
		pid := getHelperPID(t, g)
		requireNoError(t, syscall.Kill(pid, syscall.SIGKILL))
		waitUntil(t, "the daemon has exited", func() bool { return !isRunning(pid) })
	}
}

// A limitedStream disconnects once it has received its limit.
type limitedStream struct {
	Stream
	limited io.Reader
}

func (s *limitedStream) Read(buffer []byte) (int, error) { return s.limited.Read(buffer) }

func TestDownloadResumesOnlyAnUnchangedFile(t *testing.T) {
	h := newHost(t)
	onDial := func() {}
	g := h.newGuest(func(ctx context.Context) (Stream, error) {
		onDial()
		stream, err := h.dialStdio(ctx)
		return &limitedStream{stream, io.LimitReader(stream, 1<<20)}, err
	})
	data, path := newRandomBytes(3<<19), h.dir+"/f"
	requireNoError(t, os.WriteFile(path, data, 0o600))
	var downloaded bytes.Buffer
	must(g.Download(t.Context(), path, 0, &downloaded))(t)
	assertEqual(t, "same bytes", bytes.Equal(downloaded.Bytes(), data), true)

	g.CloseIdleConnections()
	onDial = func() {
		data = append(data, 0)
		requireNoError(t, os.WriteFile(path, data, 0o600))
	}
	if _, err := g.Download(t.Context(), path, 0, io.Discard); !errors.Is(err, driver.ErrTruncated) {
		t.Errorf("got %v, expected ErrTruncated", err)
	}
}

func TestDownloadTreeSkipsVanishedAndPartlyReadFiles(t *testing.T) {
	h := newHost(t)
	g := h.newGuest(h.dialStdio)
	runScript(t, g, fmt.Sprintf("echo 1 >a; yes 2 | head -c %d >b; echo 3 >d; echo 4 >e", 2*outputWindow))
	var firstBytes []byte
	requireNoError(t, g.DownloadTree(t.Context(), ".", []driver.FileInfo{{Name: "a"}, {Name: "b"}, {Name: "c"}, {Name: "d"}, {Name: "e"}},
		func(file driver.FileInfo, content io.Reader) error {
			firstBytes = append(append(firstBytes, file.Name...), must(io.ReadAll(io.LimitReader(content, 1)))(t)...)
			return nil
		}))
	assertEqual(t, "names and first bytes", string(firstBytes), "a1b2d3e4")
}

func TestProgramsAndFilesBehaveAsInShellEmulation(t *testing.T) {
	h := newHost(t)
	g := h.newGuest(h.dialStdio)
	runScript(t, g, "echo 'echo no interpreter line' >script; chmod +x script; ln -s target link; truncate -s 300000 sparse")
	for name, guest := range map[string]driver.Guest{"helper": g, "shell": g.Shell} {
		assertEqual(t, name, string(must(guest.Exec(t.Context(), driver.Command{Argv: []string{"./script"}}))(t).Stdout), "no interpreter line\n")
		assertEqual(t, name, string(must(guest.Exec(t.Context(), driver.Command{Argv: []string{"printenv", "PWD"}}))(t).Stdout), h.dir+"/workspace\n")
		must(guest.Write(t.Context(), "link", []byte(name), driver.WriteOptions{}))(t)
		assertEqual(t, name, runScript(t, g, "test -L link && cat target"), name)
		assertEqual(t, name, must(guest.Stat(t.Context(), "link", false))(t).Link, "target")
		assertEqual(t, name, must(guest.Download(t.Context(), "sparse", 0, io.Discard))(t), 300000)
		assertEqual(t, name, must(guest.Read(t.Context(), "/proc/sys/kernel/ostype", 1, 0))(t), &driver.FileRead{Data: []byte("inux\n"), TotalBytes: 6})
		assertEqual(t, name, len(must(guest.Read(t.Context(), "script", 1<<62, 0))(t).Data), 0)
	}
}

func TestShellEmulationServesWithoutPython(t *testing.T) {
	h := newHost(t)
	h.python = "/bin/false"
	for _, dial := range []DialFunc{NewExecDial(h.run, h.python), NewExecDial(h.run, h.dir+"/missing"), h.dialStdio} {
		g, data := h.newGuest(dial), newRandomBytes(2*chunkSize)
		assertEqual(t, "Terminal", must(g.GetCapabilities(t.Context()))(t).Terminal, false)
		must(g.Upload(t.Context(), "f", bytes.NewReader(data), driver.WriteOptions{}))(t)
		entries := []driver.FileInfo{{Name: "g", Size: int64(len(data))}}
		requireNoError(t, g.UploadTree(t.Context(), ".", fstest.MapFS{"g": {Data: data}}, entries, driver.TreeOptions{}))
		cmd := newScript("cmp f g && cmp f - && echo same")
		cmd.Stdin = bytes.NewReader(data)
		assertEqual(t, "output", string(must(g.Exec(t.Context(), cmd))(t).Stdout), "same\n")
	}
}

func TestConcurrentCommandsKeepTheirOwnOutput(t *testing.T) {
	h := newHost(t)
	g := h.newGuest(h.dialStdio)
	var callers sync.WaitGroup
	for caller := range 16 {
		callers.Go(func() {
			for range 10 {
				result, err := g.Exec(t.Context(), newScript(fmt.Sprintf("echo %d; exit %[1]d", caller)))
				assertEqual(t, "result", []any{result, err}, []any{&driver.ExecResult{ExitCode: caller, Stdout: fmt.Appendln(nil, caller)}, nil})
			}
		})
	}
	callers.Wait()
}

func TestDescriptorLimitFailsCallsAndLeaksNoProcess(t *testing.T) {
	h := newHost(t)
	argv := append([]string{"sh", "-c", `ulimit -n 40; exec "$@"`, "sh"}, GetStdioArgv(h.python)...)
	g := h.newGuest(func(ctx context.Context) (Stream, error) { return h.startStdio(ctx, argv) })
	var processes []driver.Process
	var pids []int
	for {
		p, err := g.Start(t.Context(), newScript("echo $$; exec sleep 600"))
		if err != nil {
			assertEqual(t, "NotRun of "+err.Error(), driver.ClassifyError(err).NotRun, true)
			break
		}
		processes, pids = append(processes, p), append(pids, must(strconv.Atoi(strings.TrimSpace(readOutput(t, p))))(t))
	}
	for _, p := range processes {
		requireNoError(t, p.Close())
	}
	assertEqual(t, "a command is running", slices.ContainsFunc(pids, isRunning), false)
	assertEqual(t, "next output", runScript(t, g, "echo ok"), "ok")
}
