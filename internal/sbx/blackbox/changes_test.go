//go:build unix

package blackbox

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rfb/rfb/rfbtest"
)

type changesDocument struct {
	Files     []struct{ Path, Kind string }
	Patch     string
	Applied   bool
	Conflicts []string
}

func (p *process) decodeChanges() (doc changesDocument) {
	p.user.Helper()
	p.decode(&doc)
	return doc
}

// uploadProject sends the directory "project" as "remote", with a state directory for the key.
func (s *session) uploadProject(flags ...string) {
	if s.platform != "local" {
		s.env = append(s.env, "XDG_STATE_HOME="+s.TempDir())
	}
	s.runHostScript("mkdir project && cd project && echo '*.o' >.gitignore && echo old | tee edited deleted kept secret >ignored.o")
	s.newSandboxCommand("upload", append(flags, "project", "remote")...).assertExitCode(0).assertStderrOmits("warning")
}

func TestDiffAndApplyReturnChangesOfFork(t *testing.T) {
	runOnSandboxes(t, allTargets, func(s *session) {
		s.uploadProject("--exclude", "secret")
		s.newSandboxCommand("diff", "project").assertExitCode(0).assertStdout("").assertStderrContains("no changes")
		if s.getCapabilities().Fork { // through the SDK, so that sbx has no record of the fork
			forks, err := s.connectSDK().Fork(s.Context(), 1, nil)
			s.assertNoError(err)
			s = s.withSandboxID(forks[0].ID())
		}
		checkReturnedChanges(s)
	})
}

// checkReturnedChanges follows uploadProject, with "secret" excluded.
func checkReturnedChanges(s *session) {
	s.requirePrograms("git")
	s.newSandboxCommand("run", "--cwd", "remote", `echo new | tee edited secret new.o >ignored.o; rm deleted; printf '\0\1' >added; chmod +x added; ln -s kept link`).assertExitCode(0)
	const listing = "added     added\ndeleted   deleted\nmodified  edited\nadded     link\n"
	s.newSandboxCommand("diff", "--name-status").withDir("project").assertExitCode(0).assertStdout(listing)
	patch := s.newSandboxCommand("diff", "project", "--json").assertExitCode(0).decodeChanges().Patch
	s.newSandboxCommand("diff", "project").assertExitCode(0).assertStdout(patch)
	s.writeFile("patch", patch)
	s.writeFile("project/kept", "the user's edit\n")
	s.runHostScript("cp -R project patched && cd patched && git apply ../patch")
	s.newSandboxCommand("apply", "project").assertExitCode(0).assertStdout(listing)
	s.assertTree(s.getLocalPath("project"), s.describeTree(s.getLocalPath("patched")))
	s.assertFileContent(s.getLocalPath("project/added"), "\x00\x01")
	s.assertFileContent(s.getLocalPath("project/secret"), "old\n")

	s.newSandboxCommand("run", "echo newer >remote/edited").assertExitCode(0)
	s.newSandboxCommand("apply", "project").assertExitCode(0).assertStdout("modified  edited\n")
	s.assertFileContent(s.getLocalPath("project/edited"), "newer\n")
	s.assertFileContent(s.getLocalPath("project/kept"), "the user's edit\n")
}

func TestDiffIsUnsupportedOnMinimalImage(t *testing.T) {
	runOnSandboxes(t, []target{newForkdTarget("minimal", rfbtest.Options{BareImage: true})}, checkDiffIsUnsupported)
}

func checkDiffIsUnsupported(s *session) {
	s.uploadProject()
	s.newSandboxCommand("diff", "project").assertExitCode(3).assertStderrContains("unsupported on a minimal image")
}

func TestApplyConflictChangesNothing(t *testing.T) {
	runOnSandboxes(t, []target{forkdAgent}, func(s *session) {
		s.uploadProject()
		s.newSandboxCommand("run", "cd remote; echo sandbox | tee added edited kept").assertExitCode(0)
		s.runHostScript("cd project; echo user | tee added edited")
		before := s.describeTree(s.dir)
		s.newSandboxCommand("apply", "project").assertExitCode(4).assertStdout("").assertStderrContains(`"added"`, `"edited"`)
		p := s.newSandboxCommand("apply", "project", "--json").assertExitCode(4)
		if p.assertJSONError("CONFLICT"); !slices.Equal(p.decodeChanges().Conflicts, []string{"added", "edited"}) {
			p.failTest("expected conflicts in added and edited")
		}
		s.assertTree(s.dir, before)
	})
}

func TestApplyRejectsModifiedOrForeignBaseline(t *testing.T) {
	runOnSandboxes(t, []target{localTarget}, func(s *session) {
		s.uploadProject()
		own := s.newSandboxCommand("run", "echo /tmp/.sbx-baseline-*; ! grep -qF "+s.dir+" /tmp/.sbx-baseline-*").assertExitCode(0).getLine()
		s.writeFile("other/edited", "old\n")
		s.newSandboxCommand("apply", "other", "--json").assertExitCode(2).assertJSONError("CLI_USAGE", "has no baseline")
		s.newSandboxCommand("upload", "other", "second").assertExitCode(0)
		s.newSandboxCommand("run", "echo new | tee remote/edited second/edited").assertExitCode(0)
		before := s.describeTree(s.dir)
		for _, c := range []struct{ script, expected string }{
			{"echo >>" + own, "modified the baseline"},
			{"cp $(ls /tmp/.sbx-baseline-* | grep -v " + own + ") " + own, "modified the baseline"},
			{"echo sbx-baseline 2 >" + own, "not in format 1"},
			{"truncate -s 1T " + own, "exceeds 64 MiB"},
		} {
			s.newSandboxCommand("run", c.script).assertExitCode(0)
			s.newSandboxCommand("apply", "project", "--json").assertExitCode(3).assertJSONError("PLATFORM_ERROR", c.expected)
		}
		s.assertTree(s.dir, before)
	})
}

func TestGitMergesPatchInSubdirectory(t *testing.T) {
	runOnSandboxes(t, []target{forkdAgent}, func(s *session) {
		s.requirePrograms("git")
		s.env = append(s.env, "XDG_STATE_HOME="+s.TempDir())
		s.runHostScript("git init -q && mkdir -p pkg/app && seq 9 >pkg/app/file && git add .")
		s.newSandboxCommand("upload", "pkg/app", "app").assertExitCode(0)
		s.newSandboxCommand("run", "echo sandbox >>app/file").assertExitCode(0)
		s.runHostScript("{ echo user; seq 9; } >pkg/app/file && git add .")
		s.newSandboxCommand("apply", "pkg/app").assertExitCode(4).assertStderrContains("git apply --3way")
		s.newSandboxCommand("diff").withDir("pkg/app").wrapInShell(`"$@" | git apply --3way`).assertExitCode(0)
		s.assertFileContent(s.getLocalPath("pkg/app/file"), "user\n1\n2\n3\n4\n5\n6\n7\n8\n9\nsandbox\n")
	})
}

func TestFailedUploadStoresNoBaseline(t *testing.T) {
	runOnSandboxes(t, []target{localTarget}, func(s *session) {
		s.writeFile("project/file", "")
		s.newSandboxCommand("run", "mkdir -p remote/file").assertExitCode(0)
		s.newSandboxCommand("upload", "project", "remote").assertExitCode(3)
		s.newSandboxCommand("apply", "project").assertExitCode(2).assertStderrContains("has no baseline")
	})
}

func TestTryDiffAndApply(t *testing.T) {
	s := newTrySession(t)
	s.writeFile("file", "old\n")
	p := s.newCommand("try", "--diff", "echo new | tee file; exit 9").assertExitCode(9).assertStdoutContains("-old\n+new\n").assertStderrContains("new\n")
	if !strings.HasPrefix(p.stdout.String(), "diff --git ") {
		p.failTest("expected only the patch on stdout")
	}
	s.newCommand("try", "--apply", "echo new >file; exit 9").assertExitCode(9).assertStderrContains("nothing was applied")
	s.assertFileContent(s.getLocalPath("file"), "old\n")
	p = s.newCommand("try", "--diff", "--apply", "--json", "echo new | tee file").assertExitCode(0)
	if doc := p.decodeChanges(); !doc.Applied || !strings.Contains(doc.Patch, "+new\n") || p.decodeDocument().Stdout != "new\n" {
		p.failTest("expected the output, the patch and applied")
	}
	s.assertFileContent(s.getLocalPath("file"), "new\n")

	reader, writer := s.newPipe()
	p = s.newCommand("try", "--apply", "-i", "echo started; head -n 1 >file").withInput(reader).start().waitForStdout("started\n")
	s.writeFile("file", "the user's edit\n")
	writer.WriteString("sandbox\n")
	p.assertExitCode(4).assertStderrContains(`"file"`)
	s.assertFileContent(s.getLocalPath("file"), "the user's edit\n")
}

func TestDiffIgnoresWhatGitIgnores(t *testing.T) {
	s := newTrySession(t)
	s.requirePrograms("git")
	s.env = append(s.env, "HOME="+s.getLocalPath("home"))
	s.runHostScript(`
		mkdir -p home/.config/git && echo '*.global' >home/.config/git/ignore
		git init -q repo && cd repo && mkdir -p pkg/app/build/deep pkg/app/src && echo '*.private' >.git/info/exclude
		printf '\357\273\277*.log\r\n[\nbuild/ \n/pkg/*/anchored\n/top\n**/app/src/*.gen\npkg/**/any\n' >.gitignore
		echo '!other.global' >pkg/.gitignore
		cd pkg/app && printf '!keep.log\n/local\n' >src/.gitignore
		touch tracked.log build/deep/tracked build/existing && git add -f tracked.log build/deep/tracked
		git init -q nested && echo '*.o' >nested/.gitignore`)
	const edit = `for dir in . src build build/deep nested; do
		for name in a.global other.global a.private a.log keep.log anchored top a.gen any local a.o; do echo new >$dir/$name; done
	done; echo new | tee tracked.log build/deep/tracked >build/existing`
	var got []string
	for _, file := range s.newCommand("try", "--diff", "--json", edit).withDir("repo/pkg/app").assertExitCode(0).decodeChanges().Files {
		got = append(got, file.Path)
	}
	s.runHostScript("cd repo/pkg/app; " + edit + `
		list() { git ls-files --others --modified --exclude-standard | grep -v -e .gitignore -e nested/; }
		{ list; cd nested; list | sed s,^,nested/,; } | LC_ALL=C sort >"$HOME/expected"`)
	expected, err := os.ReadFile(s.getLocalPath("home/expected"))
	if err != nil || !slices.Equal(got, strings.Fields(string(expected))) || !slices.Contains(got, "build/deep/tracked") {
		t.Errorf("got %q, %v, expected git's %q", got, err, strings.Fields(string(expected)))
	}
}
