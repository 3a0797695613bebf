//go:build linux

package helper

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"io"
	"os"
	"os/exec"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
)

var pythonFlag = flag.String("python", "python3", "the interpreter that runs the helper")

// getPython resolves a version manager's shim, which is slow and needs the host's environment.
var getPython = sync.OnceValues(func() (string, error) {
	output, err := exec.Command(*pythonFlag, "-c", "import sys; print(sys.executable)").Output()
	return strings.TrimSpace(string(output)), err
})

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// must is used as must(f())(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		requireNoError(t, err)
		return value
	}
}

func assertEqual[T any](t testing.TB, description string, got, expected T) {
	t.Helper()
	if !reflect.DeepEqual(got, expected) {
		t.Errorf("%s: got %.200v, expected %.200v", description, any(got), any(expected))
	}
}

func waitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	if driver.Poll(context.Background(), 30*time.Second, func() (bool, error) { return condition(), nil }) != nil {
		t.Fatalf("timed out waiting until %s", description)
	}
}

// A host runs a guest's programs as child processes, with a private TMPDIR.
type host struct {
	t      testing.TB
	python string
	dir    string
}

func newHost(t testing.TB) *host {
	python, err := getPython()
	if err != nil {
		t.Skip("needs python3")
	}
	return &host{t, python, t.TempDir()}
}

func (h *host) newCommand(ctx context.Context, argv []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + h.dir}
	return cmd
}

// run is a [shell.Runner].
func (h *host) run(ctx context.Context, argv []string, _ time.Duration) (*driver.ExecResult, error) {
	var stdout, stderr bytes.Buffer
	cmd := h.newCommand(ctx, argv)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); ctx.Err() != nil {
		return nil, driver.NewTransportError(ctx.Err())
	} else if cmd.ProcessState == nil {
		return nil, driver.NewRemoteError(err, "%v", err)
	}
	return &driver.ExecResult{ExitCode: cmd.ProcessState.ExitCode(), Stdout: stdout.Bytes(), Stderr: stderr.Bytes()}, nil
}

type childStream struct {
	io.ReadCloser
	io.WriteCloser
}

func (s *childStream) Close() error { return errors.Join(s.WriteCloser.Close(), s.ReadCloser.Close()) }

// dialStdio is the DialFunc of a container platform.
func (h *host) dialStdio(ctx context.Context) (Stream, error) {
	return h.startStdio(ctx, GetStdioArgv(h.python))
}

// startStdio fails the test unless the helper exits by itself once its stream is closed.
func (h *host) startStdio(ctx context.Context, argv []string) (Stream, error) {
	cmd := h.newCommand(context.Background(), argv)
	cmd.Stderr = os.Stderr
	stream := &childStream{must(cmd.StdoutPipe())(h.t), must(cmd.StdinPipe())(h.t)}
	requireNoError(h.t, cmd.Start())
	h.t.Cleanup(func() {
		stream.Close()
		timer := time.AfterFunc(20*time.Second, func() { cmd.Process.Kill() })
		if cmd.Wait(); !timer.Stop() {
			h.t.Error("the helper did not exit")
		}
	})
	return StartStdio(ctx, stream)
}

func (h *host) newGuest(dial DialFunc) *Guest {
	background := new(driver.Background)
	g := New(Config{Dial: dial, Shell: shell.Config{Run: h.run, Background: background}})
	h.t.Cleanup(func() {
		requireNoError(h.t, background.Close())
		g.CloseIdleConnections()
	})
	return g
}

// newDaemonGuest reaches the helper as on a Node image. One process has one daemon, so its tests are not parallel.
func (h *host) newDaemonGuest(run shell.Runner) *Guest {
	pid := getHelperPID(h.t, h.newGuest(NewExecDial(h.run, h.python)))
	h.t.Cleanup(func() {
		requireNoError(h.t, syscall.Kill(pid, syscall.SIGKILL))
		waitUntil(h.t, "the daemon has exited", func() bool { return !isRunning(pid) })
	})
	return h.newGuest(NewExecDial(run, h.python))
}

// runOnTransports runs test on a helper that serves stdin and stdout, and on a daemon behind a relay.
func runOnTransports(t *testing.T, test func(*testing.T, *Guest)) {
	t.Run("stdio", func(t *testing.T) {
		h := newHost(t)
		test(t, h.newGuest(h.dialStdio))
	})
	t.Run("daemon", func(t *testing.T) {
		h := newHost(t)
		test(t, h.newDaemonGuest(h.run))
	})
}

func newScript(script string) driver.Command {
	return driver.Command{Argv: []string{"sh", "-c", script}, Timeout: time.Minute}
}

func runScript(t testing.TB, g *Guest, script string) string {
	t.Helper()
	result := must(g.Exec(t.Context(), newScript(script)))(t)
	assertEqual(t, "exit code and stderr", []any{result.ExitCode, string(result.Stderr)}, []any{0, ""})
	return strings.TrimSpace(string(result.Stdout))
}

func getHelperPID(t testing.TB, g *Guest) int {
	return must(strconv.Atoi(runScript(t, g, "echo $PPID")))(t)
}

// isRunning reports whether any thread of a process is running.
func isRunning(pid int) bool {
	status, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	return err == nil && !(bytes.Contains(status, []byte("State:\tZ")) && bytes.Contains(status, []byte("Threads:\t1\n")))
}

// readOutput returns the next chunk of output.
func readOutput(t testing.TB, p driver.Process) string {
	t.Helper()
	for {
		if event := must(p.Next())(t); event.Kind != driver.Started {
			return string(event.Data)
		}
	}
}

// readUntilExit returns the remaining output and the exit event.
func readUntilExit(t testing.TB, p driver.Process) (output []byte, exit driver.Event) {
	t.Helper()
	for exit.Kind != driver.Exit {
		exit = must(p.Next())(t)
		output = append(output, exit.Data...)
	}
	return output, exit
}
