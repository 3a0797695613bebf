//go:build linux

package examples_test

import (
	"bufio"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rfb/rfb/internal/fake/localtest"
	"github.com/rfb/rfb/rfbtest"
)

var expectedOutputs = map[string][]string{
	"quickstart": {"command: one\ncommand: two\n", `exec:   "hello\n", exit code 0`, `read:   "hi rfb\n"`, "Name:notes.txt", "notes.txt:1: hi rfb", `two\n"`, "deleted "},
	"agent":      {`fix 0: "got 7, expected 10`, `fix 2: "got 5, expected 10`, "fix 1 passes, with the changes [{sum.sh modified}]:\ndiff --git a/sum.sh b/sum.sh\n", "\n+while [ \"$next\" -le "},
	"fanout":     {"[ 0] ok parse-0", "[19] ok format-19", "reports are in"},
	"branch":     {`kept "gzip -9"`},
}

// binDir contains the built examples.
var binDir string

func TestMain(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "examples"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(binDir)
	if output, err := exec.Command("go", "build", "-o", binDir, "./...").CombinedOutput(); err != nil {
		log.Panicf("%v\n%s", err, output)
	}
	m.Run()
}

// newCommand runs an example with env. Of this process's environment it gets only PATH.
func newCommand(t *testing.T, name string, env []string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(binDir, name), args...)
	cmd.Env = slices.Concat(newStoreEnv(t), env, []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + t.TempDir()})
	return cmd
}

// newStoreEnv moves the local platform's stores to temporary directories.
func newStoreEnv(t *testing.T) []string {
	return []string{"XDG_CACHE_HOME=" + t.TempDir(), "XDG_STATE_HOME=" + t.TempDir()}
}

func TestExamplesPrintExpectedOutput(t *testing.T) {
	for name, expected := range expectedOutputs {
		t.Run(name+" local", func(t *testing.T) {
			store := localtest.NewStore(t)
			assertOutput(t, newCommand(t, name, store.GetEnv()), append(expected, "using isolated sandboxes"))
			assertNoSandboxes(t, store.ListSandboxIDs())
		})
		t.Run(name+" embedded", func(t *testing.T) {
			expected := append(expected, "The local platform is unavailable: ", "namespaces", "isolates nothing")
			if name == "quickstart" {
				expected = append(expected, "over ndjson", "over zbrt")
			}
			cmd := newCommand(t, name, nil)
			localtest.ForbidNamespaces(t, cmd, "user")
			assertOutput(t, cmd, expected)
		})
		t.Run(name+" on a remote controller", func(t *testing.T) {
			server := rfbtest.NewServer(t, &rfbtest.Options{Guest: rfbtest.StockAgent, Remote: true, SharedTap: true})
			assertOutput(t, newCommand(t, name, server.Env()), expected)
			assertNoLeaks(t, server)
		})
	}
	t.Run("quickstart where only the create fails", func(t *testing.T) {
		cmd := newCommand(t, "quickstart", nil)
		localtest.ForbidNamespaces(t, cmd, "net")
		assertOutput(t, cmd, []string{"The local platform is unavailable: ", "over zbrt"})
	})
	t.Run("fanout interrupted", func(t *testing.T) {
		server := rfbtest.NewServer(t, nil)
		cmd := newCommand(t, "fanout", server.Env())
		logs, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		bufio.NewReader(logs).ReadLine()
		cmd.Process.Signal(os.Interrupt)
		cmd.Wait()
		assertNoLeaks(t, server)
	})
}

func TestReadmeProgramRuns(t *testing.T) {
	readme, err := os.ReadFile("../README.md")
	if err != nil {
		t.Fatal(err)
	}
	_, program, _ := strings.Cut(string(readme), "```go\n")
	program, _, _ = strings.Cut(program, "```")
	source := filepath.Join(t.TempDir(), "main.go")
	if err := os.WriteFile(source, []byte(program), 0o600); err != nil {
		t.Fatal(err)
	}
	server := rfbtest.NewServer(t, nil)
	if output, err := exec.Command("go", "build", "-o", filepath.Join(binDir, "readme"), source).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	store := localtest.NewStore(t)
	assertOutput(t, newCommand(t, "readme", append(store.GetEnv(), server.Env()...)), []string{"hello\n"})
	assertNoLeaks(t, server)
	assertNoSandboxes(t, store.ListSandboxIDs())
}

func assertOutput(t *testing.T, cmd *exec.Cmd, expected []string) {
	output, err := cmd.CombinedOutput()
	for _, text := range expected {
		if err != nil || !strings.Contains(string(output), text) {
			t.Fatalf("expected success and %q, got %v:\n%s", text, err, output)
		}
	}
}

func assertNoLeaks(t *testing.T, server *rfbtest.Server) {
	snapshots, err := server.Client().ListSnapshots(t.Context())
	if ids := server.SandboxIDs(); err != nil || len(ids) > 0 || len(snapshots) != 1 {
		t.Errorf("leaked: sandboxes %v, snapshots %v (%v)", ids, snapshots, err)
	}
}

func assertNoSandboxes(t *testing.T, ids []string) {
	if len(ids) > 0 {
		t.Errorf("leaked sandboxes %v", ids)
	}
}
