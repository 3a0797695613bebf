package conformance

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/changeset"
)

var _ = registerBehaviors(
	behavior{name: "a change set reproduces the edits, or is unsupported", run: testChangeSet},
	behavior{"DownloadDir skips the metadata of a bare repository", []string{"utilities"}, func(t *testing.T, s *testSandbox) {
		s.mustRunScript(t, "mkdir -p src/objects src/refs src/hooks && touch src/HEAD src/config src/main.c")
		dst := t.TempDir()
		result := must(s.DownloadDir(t.Context(), s.dir, dst, nil))(t)
		assertEqual(t, "entries copied", len(must(os.ReadDir(filepath.Join(dst, "src")))(t)), 1)
		assertEqual(t, "entries skipped", len(result.Skipped), 5)
	}})

func testChangeSet(t *testing.T, s *testSandbox) {
	const setup = `mkdir dir; echo old | tee dir/file edited mode >kept; echo '*.log' >.gitignore`
	const edits = `touch -r edited time.log; echo new >edited; touch -r time.log edited; chmod +x mode; rm -r dir; ln -s kept dir
		seq 30000 >large; for i in 1 2 3 4 5 6 7 8; do printf "\0\377$i" >small$i; done; seq 30000 >"$(printf 'odd\n\\\351')"`
	dir, expectedDir, opts := t.TempDir(), t.TempDir(), &rfb.DirOptions{GitIgnore: true}
	must(exec.Command("sh", "-ec", `cd "$1"; `+setup+`; cd "$2"; `+setup+"; "+edits+"; rm time.log", "sh", dir, expectedDir).Output())(t)
	baseline := must(changeset.RecordBaseline(dir, opts))(t)
	if s.minimalImage {
		if _, err := baseline.GetChanges(t.Context(), s.Sandbox, s.dir); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("got %v, expected ErrUnsupported", err)
		}
		return
	}
	remoteDir := s.joinPath("project")
	must(s.UploadDir(t.Context(), dir, remoteDir, opts))(t)
	if result := s.runScript(t, "set -e; cd project; "+edits); result.ExitCode != 0 {
		t.Fatalf("the edits failed: %s", result.Stderr)
	}
	changes := must(baseline.GetChanges(t.Context(), s.Sandbox, remoteDir))(t)
	defer changes.Close()
	requireNoError(t, changes.ApplyTo(dir))
	describeTree := func(dir string) (description string) {
		for _, entry := range must(os.ReadDir(dir))(t) {
			description += fmt.Sprintf("%q %v %q\n", entry.Name(), must(entry.Info())(t).Mode()&^0o077, must(os.ReadFile(filepath.Join(dir, entry.Name())))(t))
		}
		return description
	}
	if describeTree(dir) != describeTree(expectedDir) || len(changes.Files) != 14 {
		t.Errorf("got a different tree from the changes %q", changes.Files)
	}
}
