//go:build unix

package sbx

import (
	"os/exec"
	"strings"
	"testing"
)

func TestLauncherPrefersBashAndFallsBackToSh(t *testing.T) {
	if _, err := exec.LookPath("/bin/bash"); err != nil {
		t.Skip(err)
	}
	for _, c := range []struct{ launcher, path, expected string }{
		{launcher, "/bin", "bash\n"},
		{launcher, "/nowhere", "/bin/bash\n"},
		{strings.ReplaceAll(launcher, "bash", "absent-shell"), "/bin", "/bin/sh\n"},
	} {
		cmd := exec.Command("/bin/sh", "-c", c.launcher, "sh", "-c", `echo "$0$*"`)
		cmd.Env = []string{"PATH=" + c.path}
		if got, err := cmd.CombinedOutput(); err != nil || string(got) != c.expected {
			t.Errorf("got %q, %v; expected %q", got, err, c.expected)
		}
	}
}
