package daytona

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestCommandRunsAfterWorkdirIsRemovedOrReplaced(t *testing.T) {
	f := newFixture(t)
	sb := f.createSandbox(nil)
	dir := f.fake.GetDir(sb.ID())
	requireNoError(t, os.RemoveAll(dir))
	if got, err := sb.Command(t.Context(), "echo", "ok").CombinedOutput(); err != nil || string(got) != "ok\n" {
		t.Errorf("got %q, %v, expected ok", got, err)
	}
	requireNoError(t, os.Mkdir(dir, 0o755))
	if got, err := sb.Command(t.Context(), "sh", "-c", "pwd >>log; cat log").CombinedOutput(); err != nil || string(got) != dir+"\n" {
		t.Errorf("got %q, %v, expected %s", got, err, dir)
	}
}

func TestCheckWorkdirDetectsUnlinkedDirectoryInEachShell(t *testing.T) {
	for _, name := range []string{"sh", "bash", "zsh"} {
		if _, err := exec.LookPath(name); err != nil {
			continue
		}
		for change, expected := range map[string]string{":": "ran", "rmdir $dir": noWorkdirMarker, "rmdir $dir; mkdir $dir": noWorkdirMarker} {
			cmd := exec.Command("sh", "-c", `dir=../work; mkdir work; cd work; `+change+`; exec "$0"`, name)
			cmd.Dir, cmd.Stdin = t.TempDir(), strings.NewReader(checkWorkdir+"printf ran")
			if got, _ := cmd.Output(); string(got) != expected {
				t.Errorf("%s after %q: got %q, expected %q", name, change, got, expected)
			}
		}
	}
}
