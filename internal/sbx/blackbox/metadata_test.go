//go:build unix

package blackbox

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"
)

func (u *user) assertMode(path string, expected fs.FileMode) {
	u.Helper()
	info, err := os.Stat(path)
	u.assertNoError(err)
	if info.Mode().Perm() != expected {
		u.Errorf("%s: got mode %v, expected %v", path, info.Mode().Perm(), expected)
	}
}

func (p *process) assertSkipped(expected ...string) {
	p.user.Helper()
	var got []string
	for _, entry := range p.decodeDocument().Skipped {
		got = append(got, entry.Path)
		p.assertStderrContains(strconv.Quote(entry.Path))
	}
	if !slices.Equal(got, expected) {
		p.failTest("got skipped paths %q, expected %q", got, expected)
	}
}

// getUnprivilegedPrefix returns a command prefix that makes root subject to permission bits.
func (u *user) getUnprivilegedPrefix() string {
	if os.Geteuid() != 0 {
		return ""
	}
	const prefix = "setpriv --bounding-set=-dac_override --inh-caps=-dac_override "
	if err := exec.Command("sh", "-c", prefix+"true").Run(); err != nil {
		u.Skip("cannot drop root's capabilities: ", err)
	}
	return prefix
}

func TestTransferPreservesPermissionBits(t *testing.T) {
	runOnSandboxes(t, allTargets, func(s *session) {
		modes := map[string]fs.FileMode{"key": 0o600, "tool": 0o755, "private-tool": 0o700}
		for name, mode := range modes {
			s.writeFile("tree/"+name, name)
			s.assertNoError(os.Chmod(s.getLocalPath("tree/"+name), mode))
			s.newSandboxCommand("upload", "tree/"+name, "files/").assertExitCode(0)
			s.newSandboxCommand("download", "files/"+name, "files/").assertExitCode(0)
		}
		s.newSandboxCommand("upload", "tree", "copy").assertExitCode(0)
		s.newSandboxCommand("download", "copy", "copy").assertExitCode(0)
		for name, mode := range modes {
			for _, path := range []string{"files/" + name, "copy/" + name} {
				s.assertMode(s.getRemotePath(path), mode)
				s.assertMode(s.getLocalPath(path), mode)
			}
		}
		s.writeFile("public", "old")
		s.newSandboxCommand("download", "files/key", "public").assertExitCode(0)
		s.assertMode(s.getLocalPath("public"), 0o600)
	})
}

func TestTransferSkipsAndNamesSpecialFiles(t *testing.T) {
	runOnSandboxes(t, allTargets, func(s *session) {
		s.writeFile("project/venv/bin/activate", "script")
		s.assertNoError(syscall.Mkfifo(s.getLocalPath("project/pipe"), 0o600))
		s.assertNoError(os.Symlink("/usr/bin/python3", s.getLocalPath("project/venv/bin/python")))
		s.newSandboxCommand("upload", "project", "project", "--json").assertExitCode(0).assertSkipped("pipe")
		s.newSandboxCommand("run", "mkfifo project/queue").assertExitCode(0)
		s.newSandboxCommand("download", "project", "back", "--json").assertExitCode(0).assertSkipped("queue", "venv/bin/python")
		s.assertFileContent(s.getLocalPath("back/venv/bin/activate"), "script")
	})
}

func TestDownloadSkipsGitDirUnlessIncluded(t *testing.T) {
	runOnSandboxes(t, allTargets, func(s *session) {
		s.writeFile("repo/.git/HEAD", "first commit")
		s.newSandboxCommand("upload", "repo", "repo").assertExitCode(0)
		s.writeFile("repo/.git/HEAD", "second commit")
		before := s.describeTree(s.getLocalPath("repo/.git"))
		s.newSandboxCommand("run", "cd repo && mkdir -p .git/hooks sub/.GIT && echo new | tee .git/hooks/pre-commit sub/.GIT/config file").assertExitCode(0)

		s.newSandboxCommand("download", "repo", "repo", "--json").assertExitCode(0).assertStderrContains("--include-git").assertSkipped(".git", "sub/.GIT")
		s.assertTree(s.getLocalPath("repo/.git"), before)
		s.assertFileContent(s.getLocalPath("repo/file"), "new\n")

		s.newSandboxCommand("download", "repo", "all", "--include-git", "--json").assertExitCode(0).assertSkipped()
		s.assertTree(s.getLocalPath("all"), s.describeTree(s.getRemotePath("repo")))
	})
}

func TestDirectoryUploadNeverWritesThroughLinks(t *testing.T) {
	runOnSandboxes(t, allTargets, func(s *session) {
		s.newSandboxCommand("run", "mkdir -p app/v1 && echo original | tee target app/v1/x && ln -s ../target app/soft && ln target app/hard && ln -s v1 app/current && ln -s app alias").assertExitCode(0)
		s.writeFile("files/soft", "new")
		s.writeFile("files/hard", "new")
		s.newSandboxCommand("upload", "files", "alias").assertExitCode(0)
		s.assertFileContent(s.getRemotePath("target"), "original\n")
		s.assertFileContent(s.getRemotePath("app/soft"), "new")
		s.assertFileContent(s.getRemotePath("app/hard"), "new")

		s.writeFile("release/current/x", "new")
		s.writeFile("release/v1/x", "new")
		before := s.describeTree(s.getRemotePath("app"))
		s.newSandboxCommand("upload", "release", "app").assertExitCode(3).assertStderrContains("current")
		s.assertTree(s.getRemotePath("app"), before)
	})
}

func TestTransferRepeatsOverReadOnlyEntries(t *testing.T) {
	runOnSandboxes(t, targets, func(s *session) {
		unprivileged := "exec " + s.getUnprivilegedPrefix() + `"$@"`
		s.Cleanup(func() { exec.Command("chmod", "-R", "u+w", s.dir, s.getRemotePath("tree")).Run() })
		s.writeFile("tree/locked/file", "content")
		s.assertNoError(os.Chmod(s.getLocalPath("tree/locked/file"), 0o444))
		s.assertNoError(os.Chmod(s.getLocalPath("tree/locked"), 0o555))
		for range 2 {
			s.newSandboxCommand("upload", "tree", "tree").assertExitCode(0)
			s.newSandboxCommand("upload", "tree/locked/file", "single").assertExitCode(0)
			s.newSandboxCommand("download", "tree", "back").wrapInShell(unprivileged).assertExitCode(0)
			s.newSandboxCommand("download", "single", "single").wrapInShell(unprivileged).assertExitCode(0)
		}
		s.assertMode(s.getLocalPath("back/locked"), 0o555)
		s.assertMode(s.getLocalPath("back/locked/file"), 0o444)
	})
}

func TestDownloadCrossesMountPoints(t *testing.T) {
	if err := exec.Command("unshare", "--map-root-user", "--mount", "true").Run(); err != nil {
		t.Skip("cannot create a mount namespace: ", err)
	}
	const script = `exec unshare --map-root-user --mount sh -c 'mount --bind modules out/node_modules && mount --bind file out/z && exec "$@"' sh "$@"`
	runOnSandboxes(t, targets, func(s *session) {
		for _, name := range []string{"out/a", "out/node_modules/m", "out/z", "modules/m", "file"} {
			s.writeFile(name, "old contents")
		}
		s.newSandboxCommand("run", "mkdir -p dir/node_modules && echo new | tee dir/a dir/node_modules/m dir/z && echo single >single").assertExitCode(0)
		s.newSandboxCommand("download", "dir", "out").wrapInShell(script).assertExitCode(0)
		for _, name := range []string{"out/a", "modules/m", "file"} {
			s.assertFileContent(s.getLocalPath(name), "new\n")
		}
		s.newSandboxCommand("download", "single", "out/z").wrapInShell(script).assertExitCode(0)
		s.assertFileContent(s.getLocalPath("file"), "single\n")
	})
}

func TestRemotePathsResolveInSandbox(t *testing.T) {
	runOnSandboxes(t, allTargets, func(s *session) {
		s.newSandboxCommand("run", "mkdir -p a/b && ln -s a/b link").assertExitCode(0)
		s.writeFile("file", "content")
		for path, resolved := range map[string]string{
			"link/../parent": "a/parent", "a/b/..": "a/file", `c:\d`: `c:\d`, "caf\xe9/\xff": "caf\xe9/\xff",
		} {
			s.newSandboxCommand("upload", "file", path).assertExitCode(0)
			s.assertFileContent(s.getRemotePath(resolved), "content")
			s.newSandboxCommand("download", "a/../"+resolved, "/dev/stdout").assertExitCode(0).assertStdout("content")
		}
		s.newSandboxCommand("run", "--cwd", "link/..", "cat parent").assertExitCode(0).assertStdout("content")
		s.newSandboxCommand("run", "--cwd", "caf\xe9", "cat \xff").assertExitCode(0).assertStdout("content")
		s.newSandboxCommand("download", "link/..", "back").assertExitCode(0)
		s.assertTree(s.getLocalPath("back"), s.describeTree(s.getRemotePath("a")))
		s.newSandboxCommand("download", "missing/../a", "none").assertExitCode(3).assertStderrContains("missing/..")
	})
}

func TestDownloadRemovesAbandonedStaging(t *testing.T) {
	runOnSandboxes(t, allTargets, func(s *session) {
		s.newSandboxCommand("run", "echo small >small; truncate -s 4G huge").assertExitCode(0)
		killed := s.newSandboxCommand("download", "huge", "huge").start()
		s.waitUntil("the download to begin", func() bool { return hasTempEntries(s.dir) })
		killed.sendSignal(os.Kill).assertExitCode(-1)

		const abandoned, active = ".sbx-download-1", ".sbx-download-2" // as earlier versions name them
		s.writeFile(abandoned+"/content", "partial")
		s.writeFile(active+"/content", "partial")
		for _, name := range []string{abandoned + "/content", abandoned, active} {
			s.assertNoError(os.Chtimes(s.getLocalPath(name), time.Time{}, time.Now().Add(-2*time.Hour)))
		}
		s.newSandboxCommand("download", "small", "small").assertExitCode(0)
		if got, _ := filepath.Glob(s.dir + "/.*"); !slices.Equal(got, []string{s.getLocalPath(active)}) {
			s.Errorf("got hidden entries %q, expected only %s", got, active)
		}
	})
}
