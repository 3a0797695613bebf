//go:build unix

package blackbox

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb/internal/fake/cloud"
)

// waitTimeout bounds every wait. It expires only if a test fails.
const waitTimeout = 2 * time.Minute

// A user runs sbx in a private directory, with only the variables given.
type user struct {
	testing.TB
	dir string
	env []string
}

func newUser(t testing.TB, env ...string) *user {
	return &user{TB: t, dir: t.TempDir(), env: env}
}

// A process is sbx, running or finished.
type process struct {
	user           *user
	cmd            *exec.Cmd
	stdout, stderr cloud.SyncBuffer
}

func (u *user) newCommand(args ...string) *process {
	ctx, cancel := context.WithTimeout(u.Context(), 2*waitTimeout)
	u.Cleanup(cancel)
	p := &process{user: u, cmd: exec.CommandContext(ctx, binary, args...)}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = u.dir, &p.stdout, &p.stderr
	p.cmd.Env = append([]string{"GOCOVERDIR=" + os.Getenv("SBX_COVERDIR")}, u.env...)
	return p
}

func (p *process) withInput(input io.Reader) *process {
	p.cmd.Stdin = input
	return p
}

// wrapInShell runs p through a shell script, in which "$@" is sbx and its arguments.
func (p *process) wrapInShell(script string) *process {
	p.cmd.Path, p.cmd.Args = "/bin/sh", append([]string{"sh", "-c", script, "sh"}, p.cmd.Args...)
	return p
}

func (p *process) start() *process {
	p.user.Helper()
	if err := p.cmd.Start(); err != nil {
		p.user.Fatal(err)
	}
	return p
}

// assertExitCode waits for the exit code, and checks that no key was printed.
func (p *process) assertExitCode(expected int) *process {
	p.user.Helper()
	if p.cmd.Process == nil {
		p.start()
	}
	p.cmd.Wait()
	if got := p.cmd.ProcessState.ExitCode(); got != expected {
		p.failTest("exit %d, expected %d", got, expected)
	}
	for _, pair := range p.user.env {
		name, secret, _ := strings.Cut(pair, "=")
		isSecret := strings.HasSuffix(name, "_KEY") || strings.HasSuffix(name, "_TOKEN")
		if isSecret && secret != "" && strings.Contains(p.stdout.String()+p.stderr.String(), secret) {
			p.failTest("it printed %s", name)
		}
	}
	return p
}

func (p *process) failTest(format string, args ...any) {
	p.user.Helper()
	p.user.Fatalf(format+"\nsbx %.300q\nstdout: %.1500q\nstderr: %.1500q", append(args, p.cmd.Args[1:], p.stdout.String(), p.stderr.String())...)
}

// assertStdout checks all of stdout.
func (p *process) assertStdout(expected string) *process {
	p.user.Helper()
	if p.stdout.String() != expected {
		p.failTest("expected stdout %.1500q", expected)
	}
	return p
}

// assertStderrContains checks parts of stderr.
func (p *process) assertStderrContains(parts ...string) *process {
	p.user.Helper()
	return p.assertContains(p.stderr.String(), parts)
}

// assertStdoutContains checks parts of stdout.
func (p *process) assertStdoutContains(parts ...string) *process {
	p.user.Helper()
	return p.assertContains(p.stdout.String(), parts)
}

func (p *process) assertContains(text string, parts []string) *process {
	p.user.Helper()
	if i := slices.IndexFunc(parts, func(part string) bool { return !strings.Contains(text, part) }); i >= 0 {
		p.failTest("expected output containing %q", parts[i])
	}
	return p
}

func (p *process) getLine() string { return strings.TrimSuffix(p.stdout.String(), "\n") }

// A document has the keys of every object that sbx prints.
type document struct {
	SandboxID, SourceDescription, CommandID, Stdout, Stderr, Status, State, URL string

	ExitCode            *int
	Signal              string
	Truncated, NotFound bool
	Skipped             []struct{ Path, Reason string }
	Error               struct{ Code, Message string }
}

func (p *process) decode(into any) {
	p.user.Helper()
	if err := json.Unmarshal([]byte(p.stdout.String()), into); err != nil {
		p.failTest("stdout is not one JSON document: %v", err)
	}
}

func (p *process) decodeDocument() (doc document) {
	p.user.Helper()
	p.decode(&doc)
	return doc
}

// assertJSONError checks an error under --json.
func (p *process) assertJSONError(code string, parts ...string) document {
	p.user.Helper()
	doc := p.decodeDocument()
	if doc.Error.Code != code {
		p.failTest("expected the code %s", code)
	}
	p.assertContains(doc.Error.Message, parts)
	return doc
}

func (u *user) getLocalPath(name string) string { return filepath.Join(u.dir, name) }

func (u *user) assertNoError(err error) {
	u.Helper()
	if err != nil {
		u.Fatal(err)
	}
}

func (u *user) writeFile(name, content string) {
	u.Helper()
	u.assertNoError(os.MkdirAll(filepath.Dir(u.getLocalPath(name)), 0o755))
	u.assertNoError(os.WriteFile(u.getLocalPath(name), []byte(content), 0o644))
}

func (u *user) assertFileContent(path, expected string) {
	u.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != expected {
		u.Fatalf("%s contains %.200q (%v), expected %.200q", path, got, err, expected)
	}
}

func (u *user) waitUntil(what string, condition func() bool) {
	u.Helper()
	for deadline := time.Now().Add(waitTimeout); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			u.Fatalf("timed out waiting for %s", what)
		}
	}
}

func (p *process) waitForStdout(text string) *process {
	p.user.Helper()
	p.user.waitUntil("the output "+text, func() bool {
		return strings.Contains(p.stdout.String(), text) || strings.Contains(p.stderr.String(), "[sbx]")
	})
	return p.assertStdoutContains(text)
}

func (p *process) sendSignal(sig os.Signal) *process {
	p.user.assertNoError(p.cmd.Process.Signal(sig))
	return p
}
