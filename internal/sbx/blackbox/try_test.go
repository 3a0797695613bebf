//go:build unix

package blackbox

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rfb/rfb/internal/fake/daytonatest"
	"github.com/rfb/rfb/internal/fake/e2btest"
	"github.com/rfb/rfb/internal/fake/localtest"
)

const systemPath = "/usr/bin:/bin"

// newTrySession has nothing configured but a store and a PATH. Its sandboxes must be deleted when the test ends.
func newTrySession(t *testing.T) *session {
	t.Parallel()
	s := &session{fake: localTarget.start(t), platform: "local"}
	s.user = newUser(t, append(s.fake.GetEnv(), "PATH="+systemPath)...)
	s.assertNoError(os.Chmod(s.dir, 0o755))
	t.Cleanup(func() { s.assertSandboxCount(0) })
	return s
}

func (p *process) withDir(name string) *process {
	p.cmd.Dir = p.user.getLocalPath(name)
	return p
}

func (u *user) requirePrograms(names ...string) {
	u.Helper()
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil {
			u.Skip(err)
		}
	}
}

func (u *user) runHostScript(script string) {
	u.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = u.dir, u.env
	if output, err := cmd.CombinedOutput(); err != nil {
		u.Fatalf("%v: %s", err, output)
	}
}

// startLoopbackServer avoids 127.0.0.1, which is the sandbox's own.
func (u *user) startLoopbackServer(handler http.Handler) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	u.assertNoError(err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	server.Start()
	u.Cleanup(server.Close)
	return listener.Addr().String()
}

func TestTryRunsOnCopyAndReturnsExitCode(t *testing.T) {
	s := newTrySession(t)
	s.env = append(s.env, "SBX_DEFAULT_PLATFORM=e2b", "PASSED=passed", "DECOY=decoy")
	s.writeTree(".")
	s.writeFile("input", "original\n")
	before := s.describeTree(s.dir)
	s.newCommand("try", "pwd; cat input; ./run.sh; echo changed >input; rm -r deep; touch new; echo oops >&2; exit 42").
		assertExitCode(42).assertStdout("/workspace\noriginal\n").assertStderrContains("oops\nexit code: 42\n").assertStderrOmits("--overlay-dir")
	s.assertTree(s.dir, before)
	s.newCommand("try", "--", "printf", "[%s]", "--json", "$HOME;*").assertExitCode(0).assertStdout("[--json][$HOME;*]")
	p := s.newCommand("try", "--json", "-i", "--env", "A=1", "PASSED", `cat; echo "$A $PASSED ${DECOY-unset}"`).withInput(strings.NewReader("input ")).assertExitCode(0)
	if doc := p.decodeDocument(); doc.Stdout != "input 1 passed unset\n" || doc.Status != "finished" {
		p.failTest("expected the input and only the named variables")
	}
}

func TestTryDeletesSandboxAfterTermination(t *testing.T) {
	s := newTrySession(t)
	for signal, exitCode := range map[syscall.Signal]int{syscall.SIGINT: 130, syscall.SIGTERM: 143} {
		p := s.newCommand("try", "echo started; sleep 600").start().waitForStdout("started\n")
		s.assertSandboxCount(1)
		p.sendSignal(signal).assertExitCode(exitCode).assertStderrContains("killed")
		s.assertSandboxCount(0)
	}
	s.newCommand("try", "--timeout", "0.2", "sleep 600").assertExitCode(3).assertStderrContains("timed out")
	s.assertSandboxCount(0)

	s.newCommand("try", "echo started; sleep 600").start().waitForStdout("started\n").sendSignal(os.Kill).assertExitCode(-1)
	s.waitUntil("the next sbx to remove the files", func() bool {
		s.newCommand("try", "true").assertExitCode(0)
		return len(s.fake.ListSandboxIDs()) == 0
	})
}

func TestTryOmitsWhatGitIgnores(t *testing.T) {
	s := newTrySession(t)
	s.requirePrograms("git")
	s.runHostScript(`
		git init -q repo && cd repo && mkdir -p app/build app/mixed app/cache
		printf '*.log\nbuild/\ncache/\n' >.gitignore && echo private >.git/info/exclude
		cd app
		touch main.c untracked.c tracked.log debug.log private build/out build/tracked mixed/a.c mixed/a.log cache/kept cache/dropped
		echo dropped >cache/.gitignore
		touch '[m]ain*.c ' && echo '\[m]*' >>../.git/info/exclude
		git add -f main.c tracked.log build/tracked
		git init -q nested && echo '*.o' >nested/.gitignore && touch nested/a.o nested/a.log
		git config core.fsmonitor "touch $PWD/hook-ran #"`)
	const listFiles = "find . -name .git -prune -o -type f ! -name .gitignore -print | sort | xargs"
	s.newCommand("try", listFiles).withDir("repo/app").assertExitCode(0).
		assertStdout("./build/tracked ./main.c ./mixed/a.c ./nested/a.log ./tracked.log ./untracked.c\n")
	if _, err := os.Stat(s.getLocalPath("repo/app/hook-ran")); err == nil {
		t.Error("git ran the repository's fsmonitor program on the host")
	}
	s.newCommand("try", listFiles).withDir("repo/app/cache").assertExitCode(0).assertStdout("./kept\n")

	s.env = append(s.env, "PATH=/nowhere")
	s.newCommand("try", "ls app/*.log app/private").withDir("repo").assertExitCode(2).assertStdout("app/private\n")
}

func TestTryOmitsItsStoreAndWorktreeLink(t *testing.T) {
	s := newTrySession(t)
	s.env = append(s.env, "XDG_CACHE_HOME="+s.getLocalPath("cache"))
	s.writeFile(".git", "gitdir: /nowhere\n")
	s.newCommand("try", "find . | xargs").assertExitCode(0).assertStdout(". ./cache ./cache/rfb\n")
}

func TestTryShowsToolchainsButNotCredentials(t *testing.T) {
	s := newTrySession(t)
	home := s.getLocalPath("home")
	s.env = append(s.env, "HOME="+home)
	s.runHostScript(`
		mkdir home project && cd home
		mkdir -p .cargo/bin .rustup .local/bin .local/share/venvs/tool/bin .ssh Documents extra
		printf '#!/bin/sh\ncat "$RUSTUP_HOME/version"\n' >.cargo/bin/rustup && echo rust >.rustup/version
		printf '#!/bin/sh\necho tool\n' | tee extra/other >.local/share/venvs/tool/bin/tool
		chmod +x .cargo/bin/rustup .local/share/venvs/tool/bin/tool extra/other
		ln -s ../share/venvs/tool/bin/tool .local/bin/
		echo decoy | tee .cargo/credentials.toml .npmrc .local/share/keyring .ssh/id Documents/notes`)
	s.env = append(s.env, fmt.Sprintf("PATH=%s/.cargo/bin:%[1]s/.local/bin:%[1]s:%s", home, systemPath))
	script := "rustup && tool && ! grep -rl decoy " + home
	try := func(args ...string) *process {
		return s.newCommand(append([]string{"try"}, args...)...).withDir("project")
	}
	try(script).assertExitCode(0).assertStdout("rust\ntool\n")
	try(script, "--overlay-dir", "../home/Documents").assertExitCode(1).assertStdoutContains("Documents/notes")
	try(script, "--no-toolchains").assertExitCode(127).assertStderrContains("--overlay-dir")

	other := filepath.Join(home, "extra/other")
	try("--", other, "argument").assertExitCode(3).assertStderrContains(other, "--overlay-dir")
	try("--overlay-dir", filepath.Dir(other), other).assertExitCode(0).assertStdout("tool\n")

	created := s.withSandboxID(s.newCommand("create", "-p", "local").withDir("project").assertExitCode(0).getLine())
	created.newSandboxCommand("run", "-p", "local", script).assertExitCode(0).assertStdout("rust\ntool\n")
	created.newSandboxCommand("destroy", "-p", "local", "--yes").assertExitCode(0)
}

func TestTrySkipsUnusableToolchain(t *testing.T) {
	s := newTrySession(t)
	s.runHostScript("mkdir -p project bad/cache good && echo 'echo ran' | tee bad/a >good/b && chmod +x bad/a good/b")
	s.env = append(s.env, "XDG_CACHE_HOME="+s.getLocalPath("bad/cache"), "PATH="+s.getLocalPath("bad")+":"+s.getLocalPath("good"))
	s.newCommand("try", "b").withDir("project").assertExitCode(0).assertStdout("ran\n").assertStderrContains("a toolchain is not shown", "overlaps")
}

func TestAllowHostControlsLocalNetwork(t *testing.T) {
	s := newTrySession(t)
	s.requirePrograms("curl")
	address := s.startLoopbackServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "served") }))
	fetch := "curl -fs http://" + address
	s.newCommand("try", fetch).assertExitCode(22).assertStderrContains("127.0.0.2", "--allow-host")
	s.newCommand("try", "--allow-host", address, "--allow-host", "other.invalid", fetch).assertExitCode(0).assertStdout("served")

	s.env = append(s.env, "SBX_DEFAULT_PLATFORM=local")
	closed, open := s.createSandbox(), s.createSandbox("--allow-host", address)
	closed.newSandboxCommand("run", "curl -si http://"+address).assertExitCode(0).assertStdoutContains("403", "--allow-host")
	open.newSandboxCommand("run", fetch).assertExitCode(0).assertStdout("served")
	s.newCommand("destroy", "--yes", "-s", closed.id, "-s", open.id).assertExitCode(0)
}

func TestAllowHostRestrictsHostedSandbox(t *testing.T) {
	runOnTargets(t, []target{e2bCloud, daytonaCloud}, func(s *session) {
		s = s.createSandbox("--allow-host", "a.example", "--allow-host", "b.example")
		switch fake := s.fake.(type) {
		case *e2btest.Server:
			if !fake.AllowsOutbound(s.id, "a.example") || !fake.AllowsOutbound(s.id, "b.example") || fake.AllowsOutbound(s.id, "c.example") {
				s.Error("expected access to only a.example and b.example")
			}
		case *daytonatest.Server:
			if got := fmt.Sprint(fake.GetNetwork(s.id)); !strings.Contains(got, "a.example") || !strings.Contains(got, "b.example") {
				s.Errorf("got the network %s, expected a.example and b.example", got)
			}
		}
	})
}

func TestCreateAppliesMemoryAndCPUs(t *testing.T) {
	runOnTargets(t, []target{e2bCloud, daytonaCloud, localTarget}, func(s *session) {
		p := s.newCommand("create", "--memory", "2g", "--cpus", "2")
		if s.platform != "local" {
			p.cmd.Args = append(p.cmd.Args, "--image", "debian")
		}
		if p.start().cmd.Wait(); strings.Contains(p.stderr.String(), "cgroup") {
			s.Skip(p.stderr.String())
		}
		client, _ := s.newSDKClient()
		sb, err := client.Connect(s.Context(), p.assertExitCode(0).getLine(), "")
		s.assertNoError(err)
		if info := sb.Info(); info.MemoryLimitMiB != 2048 || info.CPUCount != 2 {
			s.Errorf("got %d MiB and %d CPUs, expected 2048 and 2", info.MemoryLimitMiB, info.CPUCount)
		}
	})
}

func TestTryEnforcesMemoryLimit(t *testing.T) {
	s := newTrySession(t)
	const allocate = "exec dd if=/dev/zero of=/dev/null bs=128M count=1"
	p := s.newCommand("try", "--memory", "64m", allocate)
	if p.start().cmd.Wait(); strings.Contains(p.stderr.String(), "cgroup") {
		s.Skip(p.stderr.String())
	}
	p.assertExitCode(255).assertStderrContains("SIGKILL")
	s.newCommand("try", "--memory", "512", allocate).assertExitCode(0)
}

func TestLocalOptionsRejectInvalidInput(t *testing.T) {
	s := newTrySession(t)
	s.env = append(s.env, "FORKD_URL=http://forkd.invalid", "E2B_API_KEY=unused-key", "E2B_API_URL=http://e2b.invalid")
	for line, expected := range map[string]string{
		"try":                                          "Missing argument <command>",
		"try npm test":                                 `sbx try "npm ARGS" or sbx try -- npm ARGS`,
		"try true --memory 2t":                         "Invalid --memory value: 2t",
		"try true --cpus 0.5":                          "Invalid --cpus value: 0.5",
		"try true --allow-host https://host":           "it takes no scheme or path",
		"try true --overlay-dir none":                  "no such file or directory",
		"try true --overlay-dir=":                      "Invalid --overlay-dir value: it is empty",
		"create -p local --image debian":               "--image is unsupported on local",
		"create -p forkd --allow-host host":            "--allow-host is unsupported on forkd",
		"create -p e2b --overlay-dir .":                "--overlay-dir is unsupported on E2B",
		"create -p local --template a --overlay-dir .": "mutually exclusive",
	} {
		s.newCommand(append(strings.Fields(line), "--json")...).assertExitCode(2).assertJSONError("CLI_USAGE", expected)
	}
	s.env = append(s.env, "HOME="+s.dir)
	s.newCommand("try", "true").assertExitCode(2).assertStderrContains("contains your home directory")
}

func TestTryExplainsForbiddenNamespaces(t *testing.T) {
	s := newTrySession(t)
	p := s.newCommand("try", "true", "--json")
	localtest.ForbidNamespaces(t, p.cmd, "user")
	p.assertExitCode(3).assertJSONError("PLATFORM_ERROR", "namespaces")
}
