package shell

import (
	"bytes"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

var procFS = os.DirFS("/proc")

func generateBytes(size int) []byte {
	data := make([]byte, size)
	rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

func TestExecReturnsExactResults(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		g.writeFile("bin/a=b", "#!/bin/sh\necho odd $K\n", 0o755)
		g.writeFile("bin/-x", "#!/bin/sh\necho dash\n", 0o755)
		g.writeFile("bin/cd", "#!/bin/sh\necho program\n", 0o755)
		ownPath := map[string]string{"PATH": g.getPath("bin"), "K": "v"}
		for name, c := range map[string]struct {
			cmd            driver.Command
			code           int
			stdout, stderr string
		}{
			"streams":        {newShellCommand(`printf 'a\0\377\r\n'; printf e >&2; exit 3`), 3, "a\x00\xff\r\n", "e"},
			"exit 127":       {newShellCommand("exit 127"), 127, "", ""},
			"exit 124":       {newShellCommand("exit 124"), 124, "", ""},
			"exit 137":       {newShellCommand("exit 137"), 137, "", ""},
			"SIGKILL":        {newShellCommand("echo a; kill -9 $$"), -1, "a\n", ""},
			"SIGTERM":        {newShellCommand("kill $$"), -1, "", ""},
			"kill 0":         {newShellCommand("trap '' TERM; kill 0; echo alive"), 0, "alive\n", ""},
			"SIGINT":         {newShellCommand("trap 'echo caught' INT; kill -INT $$"), 0, "caught\n", ""},
			"/dev/stdout":    {newShellCommand("echo a; echo b >/dev/stdout; echo c"), 0, "a\nb\nc\n", ""},
			"no stdin":       {newShellCommand("cat; echo done"), 0, "done\n", ""},
			"a forged frame": {newShellCommand("echo rfb-end 0; exit 1"), 1, "rfb-end 0\n", ""},
			"cleaning /tmp":  {newShellCommand(`rm -f "$TMPDIR"/*job*; echo ok`), 0, "ok\n", ""},
			"workspace":      {driver.Command{Argv: []string{"pwd"}}, 0, g.dir + "\n", ""},
			"dir":            {driver.Command{Argv: []string{"./cd"}, Dir: "bin"}, 0, "program\n", ""},
			"stdin":          {driver.Command{Argv: []string{"cat"}, Stdin: strings.NewReader("\x00\xffé")}, 0, "\x00\xffé", ""},
			"arguments":      {driver.Command{Argv: []string{"printf", "[%s]", "", "'$(x)\"", "\n", "\xff\\"}}, 0, "[]['$(x)\"][\n][\xff\\]", ""},
			"no builtin":     {driver.Command{Argv: []string{"cd"}, Env: ownPath}, 0, "program\n", ""},
			"a name with =":  {driver.Command{Argv: []string{"a=b"}, Env: ownPath}, 0, "odd v\n", ""},
			"a leading -":    {driver.Command{Argv: []string{"-x"}, Env: ownPath}, 0, "dash\n", ""},
		} {
			got, err := g.Exec(t.Context(), c.cmd)
			if err != nil || got.ExitCode != c.code || got.TimedOut || string(got.Stdout) != c.stdout || string(got.Stderr) != c.stderr {
				t.Errorf("%s: got %+v, %v; expected %d, %q, %q", name, got, err, c.code, c.stdout, c.stderr)
			}
		}
	})
}

func TestExecRejectsInvalidCommands(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		g.writeFile("plain", "echo", 0o644)
		for name, c := range map[string]struct {
			cmd   driver.Command
			cause error
		}{
			"missing":        {driver.Command{Argv: []string{"no-such-tool"}}, fs.ErrNotExist},
			"builtin":        {driver.Command{Argv: []string{"exit"}}, fs.ErrNotExist},
			"not on PATH":    {driver.Command{Argv: []string{"true"}, Env: map[string]string{"PATH": "/nowhere"}}, fs.ErrNotExist},
			"missing dir":    {driver.Command{Argv: []string{"true"}, Dir: "nowhere"}, fs.ErrNotExist},
			"not executable": {driver.Command{Argv: []string{"./plain"}}, fs.ErrPermission},
			"a directory":    {driver.Command{Argv: []string{"/"}}, fs.ErrPermission},
			"dir is a file":  {driver.Command{Argv: []string{"true"}, Dir: "plain"}, nil},
			"staged stdin":   {driver.Command{Argv: []string{"nope"}, Stdin: bytes.NewReader(generateBytes(1200_000))}, fs.ErrNotExist},
		} {
			_, err := g.Exec(t.Context(), c.cmd)
			assertError(t, name, err, c.cause, true)
		}
	})
}

func TestExecPassesExactEnvironment(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		g.env = append(g.env, "job=1", "tmp=2", "path=3", "LC_ALL=POSIX")
		got, err := g.Exec(t.Context(), driver.Command{Argv: []string{"env"}, Env: map[string]string{"a.b": "$x 'y'", "-i": ""}})
		requireNoError(t, err)
		lines := slices.DeleteFunc(strings.Split(strings.TrimSpace(string(got.Stdout)), "\n"), func(line string) bool {
			return strings.HasPrefix(line, "SHLVL=") || strings.HasPrefix(line, "_=") // any shell's own
		})
		expected := append(slices.Clone(g.env), "a.b=$x 'y'", "-i=", "PWD="+g.dir)
		slices.Sort(lines)
		slices.Sort(expected)
		if !slices.Equal(lines, expected) {
			t.Errorf("got %q, expected %q", lines, expected)
		}
	})
}

func TestExecStagesLargeInput(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		stdin := generateBytes(2200_000)
		argv := []string{"sh", "-c", `printf %s "$@" >&2; cat`, "sh", strings.Repeat("'", 131_071)}
		for i := range 1000 {
			argv = append(argv, formatInt(i)+"\n<")
		}
		got, err := g.Exec(t.Context(), driver.Command{Argv: argv, Stdin: bytes.NewReader(stdin)})
		requireNoError(t, err)
		if !bytes.Equal(got.Stdout, stdin) || string(got.Stderr) != strings.Join(argv[4:], "") {
			t.Errorf("got %d and %d bytes that differ from those sent", len(got.Stdout), len(got.Stderr))
		}
	})
}

func TestExecTimeoutKillsChildren(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		// On a busy machine the limit can pass before the command has printed.
		for timeout := 250 * time.Millisecond; ; timeout *= 2 {
			cmd := newShellCommand("sleep 600 & echo $! >child; echo partial; wait")
			cmd.Timeout = timeout
			got, err := g.Exec(t.Context(), cmd)
			requireNoError(t, err)
			if !got.TimedOut || got.ExitCode != -1 || timeout > 10*time.Second {
				t.Fatalf("got %+v", got)
			}
			if string(got.Stdout) == "partial\n" {
				break
			}
		}
		g.waitForExit("child")
	})
}

func TestExecTruncatesAtMaxOutput(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		for _, c := range []struct{ printed, limit int }{{1024, 1024}, {1025, 1024}, {5_000_000, 1000}, {5_000_000, 200_000}} {
			cmd := newShellCommand("head -c " + formatInt(c.printed) + " /dev/zero && exit 5")
			cmd.MaxOutput = c.limit
			got, err := g.Exec(t.Context(), cmd)
			if c.printed > c.limit {
				assertError(t, "too much output", err, driver.ErrTruncated, false)
			} else {
				requireNoError(t, err)
			}
			if got == nil || len(got.Stdout) != c.limit || got.ExitCode != 5 {
				t.Fatalf("%+v: wrong result", c)
			}
		}
	})
}

// isAlive reports whether the process whose id is in the named file runs.
func (g *guest) isAlive(pidFile string) bool {
	waitUntil(g.t, pidFile+" is written", func() bool { return strings.HasSuffix(g.readFile(pidFile), "\n") })
	stat, err := fs.ReadFile(procFS, strings.TrimSpace(g.readFile(pidFile))+"/stat")
	return err == nil && !bytes.Contains(stat, []byte(") Z "))
}

func (g *guest) waitForExit(pidFile string) {
	g.t.Helper()
	waitUntil(g.t, pidFile+" is dead", func() bool { return !g.isAlive(pidFile) })
}

func TestBackgroundChildSurvivesExit(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		got, err := g.Exec(t.Context(), newShellCommand(`
			(until [ -e go ] || [ ! -d "$PWD" ]; do sleep 0.02; done; head -c 200000 /dev/zero && echo yes >survived) &
			head -c 70000 /dev/zero`))
		requireNoError(t, err)
		if len(got.Stdout) != 70000 || got.ExitCode != 0 {
			t.Errorf("got %d bytes and exit %d", len(got.Stdout), got.ExitCode)
		}
		g.writeFile("go", "", 0o644)
		waitUntil(t, "the child has printed", func() bool { return g.readFile("survived") != "" })
	})
}

func TestCommandInheritsNoSupervisorState(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		for _, argv := range [][]string{
			{"grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"},
			{"grep", "file size", "/proc/self/limits"},
			{"find", "/proc/self/fd/", "-mindepth", "1"},
			{"sh", "-c", "umask"},
		} {
			direct, err := g.run(t.Context(), argv, 0)
			requireNoError(t, err)
			got, err := g.Exec(t.Context(), driver.Command{Argv: argv})
			requireNoError(t, err)
			expected := strings.Fields(strings.TrimPrefix(string(direct.Stdout), "Welcome: \uFFFD"))
			if !slices.Equal(strings.Fields(string(got.Stdout)), expected) {
				t.Errorf("%q: got %q, expected %q", argv, got.Stdout, expected)
			}
		}
	})
}

// A command such as "pkill -f sleep" must not find the processes that serve it.
func TestSupervisorArgumentsOmitCommand(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		got, err := g.Exec(t.Context(), newShellCommand(`for p in $(grep -lsa "$TMPDIR" /proc/[0-9]*/environ); do
			[ "$p" = /proc/$$/environ ] || cat "${p%/*}/cmdline"; done 2>/dev/null # needle`))
		requireNoError(t, err)
		if text := string(got.Stdout); !strings.Contains(text, "rfb") || strings.Contains(text, "needle") || strings.Contains(text, "main") {
			t.Errorf("the process list holds %q", text)
		}
	})
}
