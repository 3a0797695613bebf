package shell

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// A flavor is an image and the limits of its transport.
type flavor struct {
	name       string // the program that is its sh
	maxRequest int
	maxReply   int
	terminal   bool // a banner, stderr in stdout, CRLF
}

var flavors = []flavor{
	{name: "dash", maxRequest: 2<<20 - 100},
	{name: "bash", maxRequest: 120_000, terminal: true},
	{name: "busybox", maxRequest: 1<<20 - 100, maxReply: 128 << 10},
}

// A guest runs a Shell's calls as local processes.
type guest struct {
	*Shell
	flavor
	t             testing.TB
	bin, tmp, dir string // its PATH, its TMPDIR and its workspace
	env           []string
	startDir      string   // of each call; "" is the root
	wrapper       []string // runs each call
	background    driver.Background
	calls         atomic.Int64
}

var utilities = strings.Fields("base64 cat chmod chown dd env find grep gzip head ln mkdir mkfifo mv readlink rm setsid sleep stat tar xargs " +
	"date echo false nohup printf pwd seq sha256sum timeout touch true wc yes")

func forEachGuest(t *testing.T, test func(*testing.T, *guest)) {
	t.Parallel()
	for _, f := range flavors {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			test(t, newGuest(t, f))
		})
	}
}

// newGuest returns a guest that fails the test if temporary files leak.
func newGuest(t testing.TB, f flavor) *guest {
	shellPath, err := exec.LookPath(f.name)
	if err != nil || runtime.GOOS != "linux" {
		t.Skipf("needs Linux and %s", f.name)
	}
	g := &guest{flavor: f, t: t, bin: t.TempDir(), tmp: t.TempDir()}
	g.dir = filepath.Join(g.tmp, "workspace")
	g.env = []string{"PATH=" + g.bin, "TMPDIR=" + g.tmp}
	requireNoError(t, os.Symlink(shellPath, filepath.Join(g.bin, "sh")))
	for _, tool := range utilities {
		program := shellPath
		if f.name != "busybox" {
			if program, err = exec.LookPath(tool); err != nil {
				t.Skipf("needs %s", tool)
			}
		}
		requireNoError(t, os.Symlink(program, filepath.Join(g.bin, tool)))
	}
	g.Shell = g.newShell(g.run)
	t.Cleanup(func() {
		requireNoError(t, g.background.Close())
		waitUntil(t, "temporary files are removed", func() bool { return len(g.listTempFiles()) == 0 })
	})
	return g
}

func (g *guest) newShell(run Runner) *Shell {
	return New(Config{Run: run, RunWithEnv: g.runWithEnv, MaxRequest: g.maxRequest, MaxReply: g.maxReply, Background: &g.background})
}

// run emulates the least capable Runner: it passes text only, always reports exit
// code 0, and leaves the process running when ctx ends.
func (g *guest) run(ctx context.Context, argv []string, timeout time.Duration) (*driver.ExecResult, error) {
	return g.runWithEnv(ctx, argv, nil, timeout)
}

func (g *guest) runWithEnv(ctx context.Context, argv []string, env map[string]string, _ time.Duration) (*driver.ExecResult, error) {
	g.calls.Add(1)
	request, _ := json.Marshal(argv)
	if len(request) > g.maxRequest || len(argv) > 200 {
		g.t.Errorf("a request of %d bytes and %d arguments", len(request), len(argv))
	}
	argv = nil
	if err := json.Unmarshal(request, &argv); err != nil {
		return nil, err
	}
	argv = slices.Concat(g.wrapper, []string{filepath.Join(g.bin, argv[0])}, argv[1:])
	cmd := exec.Command(argv[0], argv[1:]...)
	var stdout bytes.Buffer
	cmd.Dir, cmd.Env, cmd.Stdout = cmp.Or(g.startDir, "/"), slices.Clone(g.env), &stdout
	for name, value := range env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if g.terminal {
		stdout.WriteString("Welcome: \xff")
		cmd.Stderr = &stdout
	}
	if err := cmd.Start(); err != nil {
		return nil, driver.NewRemoteError(err, "%v", err)
	}
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	select {
	case <-ctx.Done():
		return nil, driver.NewTransportError(ctx.Err())
	case <-done:
	}
	text := stdout.Bytes()
	if g.terminal {
		text = bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))
	}
	if g.maxReply > 0 {
		text = text[:min(len(text), g.maxReply)]
	}
	return &driver.ExecResult{Stdout: bytes.ToValidUTF8(text, []byte("\uFFFD"))}, nil
}

func (g *guest) listTempFiles() (names []string) {
	filepath.WalkDir(g.tmp, func(name string, _ fs.DirEntry, _ error) error {
		if strings.HasPrefix(filepath.Base(name), ".rfb-") {
			names = append(names, name)
		}
		return nil
	})
	return names
}

func (g *guest) getPath(name string) string { return filepath.Join(g.dir, name) }

func (g *guest) writeFile(name, content string, mode fs.FileMode) {
	g.t.Helper()
	requireNoError(g.t, os.MkdirAll(filepath.Dir(g.getPath(name)), 0o755))
	requireNoError(g.t, os.WriteFile(g.getPath(name), []byte(content), mode))
	requireNoError(g.t, os.Chmod(g.getPath(name), mode))
}

// readFile returns a file's bytes, or "" if there is none.
func (g *guest) readFile(name string) string {
	data, _ := os.ReadFile(g.getPath(name))
	return string(data)
}

// assertMaxCalls checks the number of calls since the last check.
func (g *guest) assertMaxCalls(description string, maxCount int64) {
	g.t.Helper()
	if calls := g.calls.Swap(0); calls > maxCount {
		g.t.Errorf("%s took %d calls, expected at most %d", description, calls, maxCount)
	}
}

func newShellCommand(code string) driver.Command {
	return driver.Command{Argv: []string{"sh", "-c", code}, Timeout: time.Minute}
}

// collectStream reads a stream to its end.
func collectStream(stream driver.Process) (result driver.ExecResult, err error) {
	for {
		event, err := stream.Next()
		if err == io.EOF {
			return result, nil
		} else if err != nil {
			return result, err
		}
		switch event.Kind {
		case driver.Stdout:
			result.Stdout = append(result.Stdout, event.Data...)
		case driver.Stderr:
			result.Stderr = append(result.Stderr, event.Data...)
		case driver.Exit:
			result.ExitCode, result.TimedOut, result.Signal = event.Code, event.TimedOut, event.Signal
			if event.Altered {
				return result, driver.ErrTruncated
			}
		}
	}
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertError(t testing.TB, description string, err, cause error, notRun bool) {
	t.Helper()
	if err == nil || cause != nil && !errors.Is(err, cause) || driver.ClassifyError(err).NotRun != notRun {
		t.Errorf("%s: got %#v, expected an error that matches %v, with NotRun %v", description, err, cause, notRun)
	}
}

func waitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", description)
		}
	}
}

// setWrapper runs each call under a program, or skips the test if that does not work.
func (g *guest) setWrapper(argv ...string) {
	if out, err := exec.Command(argv[0], append(argv[1:], "true")...).CombinedOutput(); err != nil {
		g.t.Skipf("cannot use %s: %v %s", argv[0], err, out)
	}
	g.wrapper = argv
}
