//go:build unix

package blackbox

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rfb/rfb/internal/shell"
)

func generateRandomData(size int) string {
	data := make([]byte, size)
	rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

// describeTree describes everything under dir that a copy must keep.
func (u *user) describeTree(dir string) map[string]string {
	u.Helper()
	entries := map[string]string{}
	u.assertNoError(filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		switch name := strings.TrimPrefix(path, dir); {
		case err != nil:
		case info.IsDir():
			entries[name] = "directory"
		case info.Mode().IsRegular():
			var content []byte
			content, err = os.ReadFile(path)
			entries[name] = fmt.Sprintf("%.4x, executable %v", sha256.Sum256(content), info.Mode()&0o100 != 0)
		default:
			entries[name], err = os.Readlink(path)
		}
		return err
	}))
	return entries
}

func (u *user) assertTree(dir string, expected map[string]string) {
	u.Helper()
	if got := u.describeTree(dir); !maps.Equal(got, expected) {
		u.Fatalf("%s contains\n%q, expected\n%q", dir, got, expected)
	}
}

func (s *session) getRemotePath(name string) string { return filepath.Join(s.fake.GetDir(s.id), name) }

func TestFileTransferPreservesBytes(t *testing.T) {
	runOnSandboxes(t, allTargets, func(s *session) {
		for name, content := range map[string]string{"empty": "", "a b+c&d#%é文.txt": allBytes, "-'$(x)'": generateRandomData(2<<20 + 1)} {
			s.writeFile(name, content)
			s.newSandboxCommand("upload", "--", name, "new/dir/").assertExitCode(0).assertStdout("uploaded: " + name + " → new/dir/\n")
			s.assertFileContent(s.getRemotePath("new/dir/"+name), content)
			s.newSandboxCommand("download", "new/dir/"+name, "back/here/").assertExitCode(0).assertStdout("downloaded: new/dir/" + name + " → back/here/\n")
			s.assertFileContent(s.getLocalPath("back/here/"+name), content)
		}
	})
}

func TestTransferSupportsDevicesSymlinksAndHome(t *testing.T) {
	runOnSandboxes(t, allTargets, func(s *session) {
		s.assertNoError(os.WriteFile(s.getLocalPath("script"), []byte("#!/bin/sh\necho ran\n"), 0o755))
		s.newSandboxCommand("upload", "script", "~/bin/go", "--json").assertExitCode(0).assertStdout("{\n  \"uploaded\": true,\n  \"localPath\": \"script\",\n  \"remotePath\": \"~/bin/go\"\n}\n")
		s.newSandboxCommand("run", "~/bin/go").assertExitCode(0).assertStdout("ran\n")
		s.newSandboxCommand("upload", "script", "~/bin").assertExitCode(3).assertStderrContains("end the path with /")

		s.newSandboxCommand("upload", "/dev/stdin", "piped").withInput(strings.NewReader(allBytes)).assertExitCode(0)
		s.newSandboxCommand("download", "piped", "/dev/stdout").assertExitCode(0).assertStdout(allBytes)

		s.newSandboxCommand("download", "/proc/version", "/dev/stdout").assertExitCode(0).assertStdoutContains("Linux version")

		s.assertNoError(os.Symlink("script", s.getLocalPath("link")))
		s.newSandboxCommand("download", "piped", "link", "--json").assertExitCode(0).assertStdout("{\n  \"downloaded\": true,\n  \"remotePath\": \"piped\",\n  \"localPath\": \"link\"\n}\n")
		s.assertFileContent(s.getLocalPath("script"), allBytes)
		if info, err := os.Stat(s.getLocalPath("script")); err != nil || info.Mode()&0o100 == 0 {
			s.Errorf("the replaced file lost its mode: %v, %v", info, err)
		}
	})
}

func TestDownloadRejectsNamedPipe(t *testing.T) { runOnSandboxes(t, allTargets, checkNamedPipe) }

func checkNamedPipe(s *session) {
	s.newSandboxCommand("run", "mkfifo pipe").assertExitCode(0)
	before := s.describeTree(s.dir)
	s.newSandboxCommand("download", "pipe", "here").assertExitCode(3).assertStderrContains("not a regular file")
	s.assertTree(s.dir, before)
	s.newSandboxCommand("run", "true <>pipe && rm pipe").assertExitCode(0) // frees a file service that waits for a writer
}

func TestFailedDownloadReplacesNothing(t *testing.T) {
	runOnSandboxes(t, targets, func(s *session) {
		s.writeFile("mine", "original")
		s.newSandboxCommand("run", "truncate -s 4G theirs").assertExitCode(0)
		before := s.describeTree(s.dir)
		s.newSandboxCommand("download", "no/such", "mine").assertExitCode(3).assertStderrContains("no/such")
		s.newSandboxCommand("download", "no/such", "new/directory/file").assertExitCode(3)
		p := s.newSandboxCommand("download", "theirs", "mine", "--json").start()
		s.waitUntil("the download to begin", func() bool { return hasTempEntries(s.dir) })
		s.newSandboxCommand("destroy", "--yes").assertExitCode(0)
		p.assertExitCode(3).assertJSONError("PLATFORM_ERROR", "theirs")
		s.assertTree(s.dir, before)
	})
}

func (u *user) writeTree(dir string) {
	u.Helper()
	u.writeFile(dir+"/.hidden", allBytes)
	u.writeFile(dir+"/deep/er/-a 'b'\n$(c)", "odd")
	u.assertNoError(os.WriteFile(u.getLocalPath(dir+"/run.sh"), []byte("true"), 0o755))
	u.assertNoError(os.Mkdir(u.getLocalPath(dir+"/empty"), 0o755))
	u.assertNoError(os.Symlink("deep/er", u.getLocalPath(dir+"/link")))
}

func TestDirectoryTransferMergesTree(t *testing.T) {
	runOnSandboxes(t, allTargets, func(s *session) {
		s.writeTree("tree")
		s.newSandboxCommand("upload", "tree", "in/there").assertExitCode(0)
		s.assertTree(s.getRemotePath("in/there"), s.describeTree(s.getLocalPath("tree")))
		s.newSandboxCommand("download", "in/there", "out/here").assertExitCode(0)
		s.assertTree(s.getLocalPath("out/here"), s.describeTree(s.getLocalPath("tree")))

		s.writeFile("out/here/run.sh", "stale")
		s.writeFile("out/here/deep/mine", "kept")
		s.writeFile("tree/deep/mine", "kept")
		s.newSandboxCommand("download", "in/there/", "out/here/").assertExitCode(0)
		s.assertTree(s.getLocalPath("out/here"), s.describeTree(s.getLocalPath("tree")))
	})
}

func TestLargeDirectoryTransferPreservesTree(t *testing.T) {
	runOnSandboxes(t, allTargets, func(s *session) {
		s.writeTree("tree")
		s.writeFile("tree/large", strings.Repeat("0123456789abcdef", 9<<16))
		s.newSandboxCommand("upload", "tree/", "there/").assertExitCode(0)
		s.assertTree(s.getRemotePath("there"), s.describeTree(s.getLocalPath("tree")))
		for _, name := range []string{"large ", "large\xff", "-l a+r&g%e\n#"} {
			s.assertNoError(os.Link(s.getRemotePath("there/large"), s.getRemotePath("there/"+name)))
		}
		s.newSandboxCommand("download", "there/", "back").assertExitCode(0)
		s.assertTree(s.getLocalPath("back"), s.describeTree(s.getRemotePath("there")))
	})
}

func TestDirectoryConflictReplacesNothing(t *testing.T) {
	runOnSandboxes(t, []target{forkdAgent}, func(s *session) {
		s.writeFile("elsewhere/file", "original")
		s.writeFile("out/a", "old")
		s.assertNoError(os.Symlink("../elsewhere", s.getLocalPath("out/z")))
		s.newSandboxCommand("run", "mkdir -p two/z && echo new | tee two/a two/z/file").assertExitCode(0)
		before := s.describeTree(s.dir)
		s.newSandboxCommand("download", "two", "out").assertExitCode(2).assertStderrContains(`cannot replace "z"`, "nothing was replaced")
		s.newSandboxCommand("download", "two", "out/a").assertExitCode(2).assertStderrContains("out/a")
		s.assertTree(s.dir, before)
	})
}

// The fake has one account. Its "root" unlocks the directory, and its "user" obeys modes even if the tests run as root.
func TestE2BUploadsIntoRootOwnedDirectory(t *testing.T) {
	runOnSandboxes(t, []target{e2bCloud}, func(s *session) {
		shim := "#!/bin/sh\nexec " + s.getUnprivilegedPrefix() + `/bin/sh "$@"`
		s.writeFile("bin/sh", shim)
		s.assertNoError(os.Chmod(s.getLocalPath("bin/sh"), 0o755))
		s.newSandboxCommand("run", "mkdir -p app/deep && echo kept >app/deep/mine && echo stale >app/run.sh").assertExitCode(0)
		profile := `if [ "$USER" = root ]; then chmod 755 app; else PATH=` + shell.Quote(s.getLocalPath("bin")) + `:$PATH; fi`
		s.assertNoError(os.WriteFile(s.getRemotePath(".profile"), []byte(profile), 0o644))
		s.assertNoError(os.Chmod(s.getRemotePath("app"), 0o555))
		s.newSandboxCommand("run", ": >app/x").assertExitCode(1).assertStderrContains("Permission denied")

		s.writeTree("tree")
		s.newSandboxCommand("upload", "tree", "app").assertExitCode(0)
		s.writeFile("tree/deep/mine", "kept\n")
		s.assertTree(s.getRemotePath("app"), s.describeTree(s.getLocalPath("tree")))
		if left, _ := filepath.Glob(s.getRemotePath(".sbx-*")); left != nil {
			s.Errorf("leaked temporary files: %q", left)
		}
	})
}

// hasTempEntries reports whether dir contains a hidden entry, as transfers create.
func hasTempEntries(dir string) bool {
	hidden, _ := filepath.Glob(dir + "/.*")
	return hidden != nil
}

func TestInterruptedTransferReplacesNothing(t *testing.T) {
	runOnSandboxes(t, targets, func(s *session) {
		s.newSandboxCommand("run", "echo old >kept; truncate -s 4G huge").assertExitCode(0)
		s.writeFile("kept", "old\n")
		s.writeFile("huge", "")
		s.assertNoError(os.Truncate(s.getLocalPath("huge"), 4<<30))
		for direction, dir := range map[string]string{"upload": s.getRemotePath("."), "download": s.dir} {
			p := s.newSandboxCommand(direction, "huge", "kept").start()
			s.waitUntil("the "+direction+" to begin", func() bool { return hasTempEntries(dir) })
			p.sendSignal(os.Interrupt).assertExitCode(130)
			s.assertFileContent(dir+"/kept", "old\n")
			if hasTempEntries(dir) {
				hidden, _ := filepath.Glob(dir + "/.*")
				s.Errorf("the %s left %q", direction, hidden)
			}
		}
	})
}
