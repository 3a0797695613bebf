//go:build unix

package cloud

import (
	"bufio"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

type embedding struct{ *Server }

func (embedding) GetEnv() []string { return nil }

var _ Fake = embedding{}

func TestCommandGetsOnlyMachineEnv(t *testing.T) {
	t.Setenv("HOST_SECRET", "x")
	m := NewServer(t, "key").AddMachine("a", map[string]string{"A": "machine", "B": "machine"})
	out, err := m.NewCommand(map[string]string{"B": "command"}, "sh", "-c", `echo "$HOST_SECRET|$A|$B|$HOME|$TMPDIR|$(pwd)"`).Output()
	expected := strings.Join([]string{"", "machine", "command", m.Dir, m.TempDir, m.Dir}, "|") + "\n"
	if err != nil || string(out) != expected {
		t.Errorf("got %q, %v; expected %q", out, err, expected)
	}
	for path, expected := range map[string]string{"x": m.Dir + "/x", "~/x": m.Dir + "/x", "~x": m.Dir + "/~x", "/a/../x": "/x"} {
		if got := m.ResolvePath(path); got != expected {
			t.Errorf("Path(%q) = %q, expected %q", path, got, expected)
		}
	}
}

// startPipeWriters runs a script whose processes keep a pipe open, and returns a channel that closes when all have exited.
func startPipeWriters(t *testing.T, m *Machine, script string) <-chan struct{} {
	t.Helper()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd := m.NewCommand(nil, "sh", "-c", script)
	cmd.Stdout = w
	err = cmd.Start()
	w.Close()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := bufio.NewReader(r).ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		defer r.Close()
		cmd.Wait()
		io.Copy(io.Discard, r)
	}()
	return exited
}

func TestStopKillsOnlyOwnProcesses(t *testing.T) {
	scripts := []string{"env -i sleep 600 & echo ready; wait"}
	if runtime.GOOS == "linux" {
		scripts = append(scripts, "sleep 600 & echo ready", "setsid sh -c 'env -i sleep 600 & echo ready; wait' &")
	}
	s := NewServer(t, "key")
	m, other := s.AddMachine("a", nil), s.AddMachine("b", nil)
	otherExited := startPipeWriters(t, other, "echo ready; sleep 600")
	for _, script := range scripts {
		m.Resume()
		exited := startPipeWriters(t, m, script)
		m.Stop()
		select {
		case <-exited:
		case <-time.After(30 * time.Second):
			t.Errorf("%q outlived its machine", script)
		}
		if m.IsRunning() || m.NewCommand(nil, "true").Run() == nil {
			t.Error("a stopped machine ran a command")
		}
	}
	select {
	case <-otherExited:
		t.Error("another machine's process died")
	default:
	}
}

func TestKillSandboxRemovesMachine(t *testing.T) {
	s := NewServer(t, "key")
	m := s.AddMachine("a", nil)
	s.AddMachine("b", nil)
	m.SetExpiry(time.Unix(1, 0))
	if s.GetDir("a") != m.Dir || s.GetExpiry("a").Unix() != 1 || !s.GetExpiry("b").IsZero() {
		t.Error("the server and the machine disagree")
	}
	cmd := m.NewCommand(nil, "sleep", "600")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	s.KillSandbox("a")
	cmd.Wait()
	m.Resume()
	_, err := os.Stat(m.Dir)
	if GetExitCode(cmd) != 137 || m.IsRunning() || err == nil || !slices.Equal(s.ListSandboxIDs(), []string{"b"}) || s.RemoveMachine("a") {
		t.Errorf("exit %d, running %v, directory %v, ids %q", GetExitCode(cmd), m.IsRunning(), err, s.ListSandboxIDs())
	}
}

func TestMachineFromImageHasFilesAsOfSave(t *testing.T) {
	s := NewServer(t, "key")
	source := s.AddMachine("a", nil)
	if err := source.NewCommand(nil, "sh", "-c", `echo home >f; echo tmp >"$TMPDIR/f"`).Run(); err != nil {
		t.Fatal(err)
	}
	image := s.SaveImage(source)
	s.KillSandbox("a")
	got, err := s.AddMachineFromImage("b", nil, image).NewCommand(nil, "sh", "-c", `cat f "$TMPDIR/f"`).Output()
	if expected := "home\ntmp\n"; string(got) != expected {
		t.Errorf("got %q, %v; expected %q", got, err, expected)
	}
}
