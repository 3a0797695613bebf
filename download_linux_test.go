package rfb

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/rfb/rfb/internal/driver"
)

func saveTestTree(dir string, entries ...driver.FileInfo) error {
	return writeDestination(dir, func(dst *destination) error {
		err := dst.prepare(entries)
		for _, info := range selectRegularFiles(entries) {
			if err == nil {
				err = dst.saveFile(info, func(file io.Writer) error {
					_, err := io.WriteString(file, "new")
					return err
				})
			}
		}
		return err
	})
}

// The test reruns itself in a private mount namespace.
func TestDownloadCrossesMountPoints(t *testing.T) {
	dir := os.Getenv("RFB_TEST_MOUNT_DIR")
	if dir == "" {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "RFB_TEST_MOUNT_DIR="+t.TempDir())
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS, UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
		if output, err := cmd.CombinedOutput(); cmd.ProcessState == nil {
			t.Skipf("cannot create a namespace: %v", err)
		} else if err != nil {
			t.Fatalf("%s", output)
		}
		return
	}
	t.Chdir(dir)
	os.Mkdir("modules", 0o755)
	for _, name := range []string{"a", "bound", "source"} {
		os.WriteFile(name, []byte("old contents"), 0o644)
	}
	if syscall.Mount("tmpfs", "modules", "tmpfs", 0, "") != nil || syscall.Mount("source", "bound", "", syscall.MS_BIND, "") != nil {
		t.Skip("cannot mount")
	}
	entries := []driver.FileInfo{{Name: "a"}, {Name: "bound"}, {Name: "modules", Mode: os.ModeDir}, {Name: "modules/m", Mode: 0o644}, {Name: "z", Mode: 0o644}}
	if err := saveTestTree(dir, entries...); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"a", "bound", "modules/m", "z"} {
		if got, err := os.ReadFile(name); string(got) != "new" {
			t.Errorf("%s: got %q and error %v, expected \"new\"", name, got, err)
		}
	}
}

func TestDownloadRemovesOnlyAbandonedTemporaryFiles(t *testing.T) {
	exited := exec.Command(os.Args[0], "-test.run=^$")
	if err := exited.Run(); err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	expectedToRemain := map[string]bool{
		fmt.Sprintf("%s%d-X-0", getHostTempPrefix(), exited.Process.Pid):     false,
		fmt.Sprintf("%s%d-X-0", getHostTempPrefix(), os.Getpid()):            true,
		fmt.Sprintf(".rfb-download-another-host-%d-X-0", exited.Process.Pid): true,
	}
	for name := range expectedToRemain {
		os.WriteFile(filepath.Join(dir, name), nil, 0o600)
	}
	if err := saveTestTree(dir); err != nil {
		t.Fatal(err)
	}
	for name, expected := range expectedToRemain {
		if _, err := os.Stat(filepath.Join(dir, name)); (err == nil) != expected {
			t.Errorf("%s: got error %v, expected it to remain: %v", name, err, expected)
		}
	}
}
