//go:build unix

package blackbox

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestMCPEditsForksAndAppliesOnEveryPlatform(t *testing.T) {
	runOnTargets(t, allTargets, func(s *session) {
		s.writeFile("app/a.txt", "one\n")
		s.writeFile("app/.gitignore", "*.log\n")
		s.writeFile("app/host.log", "ignored\n")
		flags := []string{"--dir", "app", "--allow-apply"}
		if s.platform == "forkd" || s.platform == "codesandbox" {
			s.newCommand("mcp").assertExitCode(2).assertStderrContains("cannot limit a sandbox's network", "--allow-host '*'")
			flags = append(flags, "--allow-host", "*")
		}
		c := s.startMCP(flags...)
		canFork := slices.Contains(c.listToolNames(), "fork_sandbox")
		if canFork == (s.platform == "daytona" || s.platform == "codesandbox") {
			s.Fatalf("fork_sandbox is listed: %v", canFork)
		}
		s.assertSandboxCount(0)

		c.runScript("", "export A=1; echo *; touch new.log", "a.txt\n")
		if s.platform == "e2b" || s.platform == "daytona" {
			if expiry := s.getCloudFake().GetExpiry(s.fake.ListSandboxIDs()[0]); expiry.IsZero() || time.Until(expiry) > time.Hour {
				s.Errorf("the sandbox expires at %v, expected a short TTL", expiry)
			}
		}
		if canFork {
			c.assertSuccess("fork_sandbox", toolArguments{"names": []string{"second"}})
			c.runScript("second", "echo A=$A", "A=1")
		} else {
			c.assertSuccess("create_sandbox", toolArguments{"name": "second"})
		}
		c.assertSuccess("edit_file", toolArguments{"sandbox": "second", "path": "a.txt", "edits": []any{toolArguments{"old_text": "one", "new_text": "two"}}})
		c.assertSuccess("get_diff", nil, "0 changed")
		c.assertSuccess("get_diff", toolArguments{"sandbox": "second"}, "1 changed", "-one\n+two\n")
		s.assertFileContent(s.getLocalPath("app/a.txt"), "one\n")
		c.assertSuccess("apply_changes", toolArguments{"sandbox": "second"}, `modified "a.txt"`)
		s.assertFileContent(s.getLocalPath("app/a.txt"), "two\n")
		c.assertSuccess("list_sandboxes", nil, "main\t", "second\t")
		c.stop()
		s.assertSandboxCount(0)
	})
}

func TestMCPAppliesRepeatedlyAndPreservesHostEdits(t *testing.T) {
	s := newTrySession(t)
	s.writeFile("a", "a\n")
	s.writeFile("b", "b\n")
	s.writeFile(".gitignore", ".env\n")
	s.writeFile(".env", "decoy\n")
	c := s.startMCP("--dir", ".", "--allow-apply")
	c.runScript("", "echo 1 >a; mkdir sub; echo new >sub/new; echo junk >subway")
	s.writeFile("b", "the user's\n")
	c.assertFailure("apply_changes", toolArguments{"paths": []string{"a", "b"}}, `no change is at or below "b"`)
	c.assertSuccess("apply_changes", toolArguments{"paths": []string{"./a", "sub/"}}, "Applied 2 changed")
	c.runScript("", "echo 2 >a; rm subway")
	c.assertSuccess("apply_changes", nil, "Applied 1 changed")
	c.runScript("", "echo 3 >a; echo model >b")
	c.assertFailure("apply_changes", nil, "nothing was written", `"b"`)
	c.runScript("", "rm .gitignore; echo model >.env")
	c.assertFailure("apply_changes", toolArguments{"paths": []string{".env"}}, `".env"`)
	for name, expected := range map[string]string{".env": "decoy\n", "a": "2\n", "b": "the user's\n", "sub/new": "new\n"} {
		s.assertFileContent(s.getLocalPath(name), expected)
	}
	c.stop()
}

func TestMCPPagesOfLongDiffFormThePatch(t *testing.T) {
	s := newTrySession(t)
	s.requirePrograms("git")
	s.runHostScript("git init -q; mkdir app")
	c := s.startMCP("--dir", "app")
	content := strings.Repeat("世界世界世界世界世界\n", 3000)
	c.assertSuccess("write_file", toolArguments{"path": "long", "content": content})
	continuation := regexp.MustCompile(`\n\[\d+ bytes omitted; continue with offset (\d+)\]$`)
	patch, pageCount := "", 0
	for isLast := false; !isLast; pageCount++ {
		page := c.assertSuccess("get_diff", toolArguments{"offset": len(patch)})
		patch += continuation.ReplaceAllString(page, "")
		match := continuation.FindStringSubmatch(page)
		if isLast = match == nil; !isLast && match[1] != fmt.Sprint(len(patch)) {
			t.Fatalf("the next offset is %s, expected %d", match[1], len(patch))
		}
	}
	c.assertFailure("get_diff", toolArguments{"offset": len(patch)}, "offset is")
	c.stop()
	if pageCount != 4 {
		t.Errorf("got %d pages, expected 4", pageCount)
	}
	s.writeFile("patch", patch)
	s.runHostScript("cd app; git apply ../patch")
	s.assertFileContent(s.getLocalPath("app/long"), content)
}

func TestMCPConfinesTheModel(t *testing.T) {
	s := newTrySession(t)
	s.requirePrograms("curl")
	s.writeFile("app/a", "a")
	s.writeFile("decoy", "decoy")
	handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "reached") })
	allowed, blocked := s.startLoopbackServer(handler), s.startLoopbackServer(handler)
	usersSandbox := s.createSandbox("-p", "local", "--no-toolchains")

	c := s.startMCP("--dir", "app", "--allow-host", allowed)
	if instructions := c.receiveResult(c.send("initialize", nil)).Instructions; !strings.Contains(instructions, allowed) {
		t.Errorf("got the instructions %q, expected them to name %s", instructions, allowed)
	}
	if names := c.listToolNames(); slices.Contains(names, "apply_changes") || !slices.Contains(names, "get_diff") {
		t.Errorf("got the tools %q, expected get_diff but not apply_changes", names)
	}
	c.assertFailure("read_file", toolArguments{"path": s.getLocalPath("decoy")})
	c.assertSuccess("write_file", toolArguments{"path": s.getLocalPath("decoy"), "content": "changed"})
	c.assertFailure("create_sandbox", toolArguments{"name": "open", "allow_host": "*"}, "unknown parameter")
	c.assertFailure("run_shell", toolArguments{"sandbox": usersSandbox.id, "script": "true"}, "there is no sandbox")
	c.assertFailure("delete_sandbox", toolArguments{"sandbox": usersSandbox.id}, "there is no sandbox")
	c.assertSuccess("fork_sandbox", toolArguments{"names": []string{"fork"}})
	for _, sandbox := range []string{"main", "fork"} {
		c.runScript(sandbox, "echo b >a; curl -s http://"+allowed, "reached")
		c.runScript(sandbox, "curl -s -w '%{http_code}' http://"+blocked, "403")
	}
	c.stop()
	s.assertFileContent(s.getLocalPath("decoy"), "decoy")
	s.assertFileContent(s.getLocalPath("app/a"), "a")
	s.assertSandboxCount(1)
	usersSandbox.newSandboxCommand("destroy", "-p", "local", "--yes").assertExitCode(0)
}

func TestMCPManagesSandboxesByName(t *testing.T) {
	s := newTrySession(t)
	c := s.startMCP()
	c.assertSuccess("list_sandboxes", nil, "no sandboxes")
	c.runScript("", "touch file")
	c.assertFailure("create_sandbox", toolArguments{"name": "main"}, "in use")
	c.assertFailure("create_sandbox", toolArguments{"name": "a b"}, "expected 1 to 64")
	c.assertFailure("fork_sandbox", toolArguments{"names": []string{"a", "a"}}, "in use")
	c.assertFailure("fork_sandbox", toolArguments{"names": make([]string, 32)}, "at most 32")
	c.assertFailure("run_shell", toolArguments{"sandbox": 1, "script": ""}, "sandbox is 1, expected a string")
	c.assertSuccess("fork_sandbox", toolArguments{"names": []string{"a", "b"}})
	c.assertSuccess("delete_sandbox", toolArguments{"sandbox": "main"})
	s.assertSandboxCount(2)
	c.runScript("b", "ls", "file")
	c.assertSuccess("list_files", nil, "[no files]")
	c.server.sendSignal(syscall.SIGTERM).assertExitCode(0)
}

func TestMCPCancellationKillsTheScript(t *testing.T) {
	s := newTrySession(t)
	c := s.startMCP()
	id := c.sendToolCall("run_shell", toolArguments{"session": "slow", "script": "sleep 1000 & echo $! >pid; wait"})
	c.runScript("", "until [ -s pid ]; do sleep 0.01; done")
	c.send("notifications/cancelled", map[string]any{"requestId": id})
	c.runScript("", "while kill -0 $(cat pid); do sleep 0.01; done")
	c.sendToolCall("run_shell", toolArguments{"script": "sleep 1000"})
	c.stop()
}

func TestMCPExplainsFailuresToTheModel(t *testing.T) {
	runOnTargets(t, []target{e2bCloud}, func(s *session) {
		c := s.startMCP("--template", "missing")
		c.assertFailure("run_shell", toolArguments{"script": "true"}, "cannot create a sandbox", "missing")
		c.assertSuccess("list_sandboxes", nil, "no sandboxes")
		c.stop()

		c = s.startMCP()
		c.runScript("", "true")
		s.getCloudFake().KillSandbox(s.fake.ListSandboxIDs()[0])
		c.assertFailure("run_shell", toolArguments{"script": "true"}, "delete_sandbox")
		c.assertSuccess("delete_sandbox", toolArguments{"sandbox": "main"})
		c.runScript("", "true")
		c.stop()
		s.assertSandboxCount(0)
	})
}

func TestMCPRejectsInvalidFlagsAtStart(t *testing.T) {
	s := newTrySession(t)
	s.env = append(s.env, "HOME="+s.dir)
	s.writeFile("file", "")
	s.assertNoError(os.Mkdir(s.getLocalPath("app"), 0o755))
	for expected, flags := range map[string][]string{
		"--allow-apply needs --dir": {"--allow-apply"},
		"--dir is empty":            {"--dir", ""},
		"missing":                   {"--dir", "missing"},
		"not a directory":           {"--dir", "file"},
		"home directory":            {"--dir", "."},
		"takes no scheme":           {"--allow-host", "https://example.com"},
	} {
		s.newCommand(append([]string{"mcp"}, flags...)...).assertExitCode(2).assertStdout("").assertStderrContains(expected)
	}
}
