//go:build unix

package blackbox

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"unicode"

	"github.com/rfb/rfb/internal/shell"
)

const testAPIKey = "csb_0123456789abcdefghij"

// newMaliciousPlatformUser returns a user whose every platform is handler.
func newMaliciousPlatformUser(t *testing.T, handler http.HandlerFunc) *user {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	var env []string
	for _, name := range []string{"DAYTONA_API_URL", "E2B_API_URL", "E2B_SANDBOX_URL", "CODESANDBOX_API_URL", "FORKD_URL"} {
		env = append(env, name+"="+server.URL)
	}
	for _, name := range []string{"DAYTONA_API_KEY", "E2B_API_KEY", "CODESANDBOX_API_KEY", "FORKD_TOKEN"} {
		env = append(env, name+"="+testAPIKey)
	}
	return newUser(t, append(env, "GOMAXPROCS=2")...) // threads' stacks count towards the cap
}

// limitMemory makes p crash if it takes over 384 MiB. Only Linux enforces the limit.
func (p *process) limitMemory() *process {
	return p.wrapInShell(`ulimit -d 393216; exec "$@"`)
}

// assertNoControls checks that p printed no control characters.
func (p *process) assertNoControls() *process {
	p.user.Helper()
	if strings.ContainsFunc(p.stdout.String()+p.stderr.String(), func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) {
		p.failTest("it printed a control character")
	}
	return p
}

func writeForever(w io.Writer, text string) {
	for block := []byte(strings.Repeat(text, 1<<16)); ; {
		if _, err := w.Write(block); err != nil {
			return
		}
	}
}

// writeListing writes items in the list format that r requests, with a next page if next is set.
func writeListing(w http.ResponseWriter, r *http.Request, items, next string) {
	switch query := r.URL.Query(); {
	case query.Has("page_size"):
		fmt.Fprintf(w, `{"success":true,"data":{"sandboxes":[%s],"pagination":{"next_page":%s}}}`, items, cmp.Or(next, "null"))
	case r.URL.Path == "/sandbox":
		fmt.Fprintf(w, `{"items":[%s],"nextCursor":%q}`, items, next)
	default:
		w.Header().Set("X-Next-Token", next)
		fmt.Fprintf(w, "[%s]", items)
	}
}

func formatRow(id, state string) string {
	return fmt.Sprintf(`{"id":"%s","sandboxID":"%[1]s","name":"%[1]s","state":"%s","status":"%[2]s"}`, id, state)
}

var platformNames = []string{"daytona", "e2b", "codesandbox", "forkd"}

func TestMalformedResponsesAreRejected(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		reply    http.HandlerFunc
		expected string
	}{
		"unbounded body": {func(w http.ResponseWriter, _ *http.Request) { writeForever(w, " ") }, "response exceeds"},
		"unbounded error": {func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusBadRequest)
			writeForever(w, "x")
		}, "xxx"},
		"unbounded header": {func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			io.WriteString(conn, "HTTP/1.1 200 OK\r\nX: ")
			writeForever(conn, "x")
		}, "headers exceeded"},
		"huge length":  {func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "1099511627776") }, "unexpected EOF"},
		"deep nesting": {func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, strings.Repeat("[", 200_000)) }, "depth"},
		"many values": {func(w http.ResponseWriter, r *http.Request) {
			writeListing(w, r, strings.Repeat("{},", 300_000)+"{}", "")
		}, "values"},
		"oversized error with control characters": {func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprintf(w, `{"error":"no\u001b[2J\u009b %s%s"}`, testAPIKey, strings.Repeat("!", 1<<20))
		}, `no\x1b[2J\u009b [redacted]`},
	} {
		t.Run(name, func(t *testing.T) {
			u := newMaliciousPlatformUser(t, c.reply)
			for _, platform := range platformNames {
				if p := u.newCommand("ps", "-p", platform).limitMemory().assertExitCode(3).assertStderrContains(c.expected).assertNoControls(); len(p.stderr.String()) > 8<<10 {
					p.failTest("the message is too long")
				}
			}
		})
	}
}

func TestUnboundedPaginationIsRejected(t *testing.T) {
	t.Parallel()
	var pages atomic.Int64
	u := newMaliciousPlatformUser(t, func(w http.ResponseWriter, r *http.Request) {
		writeListing(w, r, formatRow(strings.ToLower(rand.Text()), strings.Repeat("x", 200_000)), fmt.Sprint(pages.Add(1)))
	})
	for _, cloud := range clouds {
		u.newCommand("ps", "-p", cloud.name).limitMemory().assertExitCode(3).assertStderrContains("the list exceeds")
	}
}

func TestPsEscapesControlCharacters(t *testing.T) {
	t.Parallel()
	u := newMaliciousPlatformUser(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/sandboxes" {
			writeListing(w, r, "", "")
		} else {
			writeListing(w, r, formatRow(`a\u001b[2J\r\u009b`, `a\u001b[2J\r\u009b`), "")
		}
	})
	for _, platform := range platformNames {
		const escaped = `a\x1b[2J\r\u009b`
		if p := u.newCommand("ps", "-p", platform); platform == "e2b" || platform == "codesandbox" { // their drivers validate IDs
			p.assertExitCode(3).assertNoControls()
		} else {
			p.assertExitCode(0).assertStdoutContains(escaped).assertNoControls()
		}
	}
}

// The fakes' build logs quote the Dockerfile.
func TestBuildLogEscapesControlCharacters(t *testing.T) {
	runOnTargets(t, clouds, func(s *session) {
		s.writeFile("Dockerfile", "FROM debian:12\nRUN echo \x1b[31mred\x1b]0;title\a\n")
		s.newCommand("create", "--dockerfile", "Dockerfile").assertExitCode(0).assertStderrContains(`red\x1b]0;title\a`).assertNoControls()
	})
}

// On E2B, --env also applies to the SDK's own scripts, so it can replace find.
func TestDownloadRejectsPathTraversalInListing(t *testing.T) {
	runOnTargets(t, []target{e2bCloud}, func(s *session) {
		s.writeFile("bin/find", "#!/bin/sh\ncat "+shell.Quote(s.getLocalPath("bin/listing")))
		s.assertNoError(os.Chmod(s.getLocalPath("bin/find"), 0o755))
		s = s.createSandbox("--env", "PATH="+s.getLocalPath("bin")+":"+os.Getenv("PATH"))
		s.newSandboxCommand("run", "mkdir -p dir/a && echo hi | tee x dir/x").assertExitCode(0)
		for _, name := range []string{"../x", "a/../../x", s.getLocalPath("x")} {
			s.writeFile("bin/listing", "81a4 3 0 ./"+name+"//\n")
			before := s.describeTree(s.dir)
			s.newSandboxCommand("download", "dir", "out").assertExitCode(3).assertStderrContains(name, "not a name inside the directory")
			s.assertTree(s.dir, before)
		}
	})
}

func TestDownloadSkipsEscapingSymlink(t *testing.T) {
	runOnSandboxes(t, targets, func(s *session) {
		s.writeFile("mine", "original")
		s.newSandboxCommand("run", "mkdir dir && ln -s . dir/here").assertExitCode(0)
		for _, target := range []string{s.getLocalPath("mine"), "../mine", "here/../mine"} {
			s.assertNoError(os.Symlink(target, s.getRemotePath("dir/report")))
			s.newSandboxCommand("download", "dir", "out").assertExitCode(0).assertStderrContains(`skipped "report"`)
			s.assertTree(s.getLocalPath("out"), map[string]string{"": "directory", "/here": "."})
			s.assertNoError(os.Remove(s.getRemotePath("dir/report")))
		}
	})
}

func TestTransferPreservesSpecialFileNames(t *testing.T) {
	runOnSandboxes(t, targets, func(s *session) {
		const name = "-rf 'a' \"b\" $(touch ran) `touch ran` \\n*\n;c \n"
		s.writeFile(name+"/"+name, "content")
		s.newSandboxCommand("upload", "--", name, name).assertExitCode(0).assertNoControls()
		s.newSandboxCommand("upload", "--", name+"/"+name, name+"/"+name+"2").assertExitCode(0)
		s.writeFile(name+"/"+name+"2", "content")
		s.newSandboxCommand("download", "--", name, "back").assertExitCode(0)
		s.assertTree(s.getLocalPath("back"), s.describeTree(s.getLocalPath(name)))
		s.newSandboxCommand("download", "--", name+"/"+name, "one").assertExitCode(0)
		s.assertFileContent(s.getLocalPath("one"), "content")
		job := s.newSandboxCommand("run", "--background", "--cwd", name, "--env", "V="+name, `cat -- "$V"`).assertExitCode(0).getLine()
		s.newSandboxCommand("result", "--wait", job).assertExitCode(0).assertStdout("content")
		s.newSandboxCommand("result", "--", name).assertExitCode(3).assertStderrContains("no command").assertNoControls()
		for path := range s.describeTree(s.fake.GetDir(s.id)) {
			if strings.HasSuffix(path, "/ran") {
				s.Errorf("a name ran as a command, and created %q", path)
			}
		}
		for _, other := range []*process{s.withSandboxID(name).newSandboxCommand("stop"), s.withSandboxID("../" + s.id).newSandboxCommand("stop"), s.newCommand("create", "--template", name)} {
			other.start().cmd.Wait()
			if code := other.assertNoControls().cmd.ProcessState.ExitCode(); code != 2 && code != 3 {
				other.failTest("exit %d, expected 2 or 3", code)
			}
		}
		s.assertSandboxCount(1)
	})
}
