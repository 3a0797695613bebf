// Package unprivileged repeats tests as an ordinary user.
package unprivileged

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// userID belongs to no account.
const userID = 61234

// RerunTests runs this test binary again with args, as an ordinary user. It skips unless this process is root.
func RerunTests(t *testing.T, args ...string) {
	if os.Geteuid() != 0 {
		t.Skip("the tests already run as an ordinary user")
	}
	home, err := os.MkdirTemp("", "rfb-user-") // t.TempDir is private to root
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(home)
	program := filepath.Join(home, "test")
	if output, err := exec.Command("cp", os.Args[0], program).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	if err := os.Chown(home, userID, userID); err != nil {
		t.Skipf("there is no other user: %v", err)
	}
	cmd := exec.Command(program, append(args, "-test.v")...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "TMPDIR=" + home}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: userID, Gid: userID}}
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	if strings.Contains(string(output), "cannot run local sandboxes") {
		t.Skip("this machine forbids namespaces to ordinary users")
	}
	t.Logf("%d tests passed", strings.Count(string(output), "--- PASS"))
}
