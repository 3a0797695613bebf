//go:build linux

package agenttools_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/agenttools"
)

func newEdit(path string, oldAndNew ...string) object {
	var edits []object
	for i := 0; i < len(oldAndNew); i += 2 {
		edits = append(edits, object{"old_text": oldAndNew[i], "new_text": oldAndNew[i+1]})
	}
	return object{"path": path, "edits": edits}
}

func TestFileToolsWriteReadAndEdit(t *testing.T) {
	runOnTargets(t, selectTargets("local", "agent", "stock", "e2b", "daytona", "codesandbox", "minimal"), func(a *agent) {
		a.assertText("write_file", object{"path": "src/a b.txt", "content": "\uFEFFone\r\ntwo\r\n\r\nfour"}, "Wrote 19 bytes to src/a b.txt")
		a.assertText("read_file", object{"path": "src/a b.txt"}, "1\tone\n2\ttwo\n3\t\n4\tfour\n")
		a.assertText("read_file", object{"path": "src/a b.txt", "start_line": 2, "line_count": 1}, "2\ttwo\n[more lines follow; continue with start_line 3]")
		a.assertCorrectable("read_file", object{"path": "src/a b.txt", "start_line": 5}, "ends at line 4")
		a.assertText("edit_file", newEdit("src/a b.txt", "one\ntwo", "1\n1.5\n2", "four", "4"), "Made 2 replacement(s) in src/a b.txt")
		a.assertCorrectable("edit_file", newEdit("src/a b.txt", "4", "four", "five", "5"), "unchanged", "edits[1]", "does not occur")
		a.assertCorrectable("edit_file", newEdit("src/a b.txt", "1", "one"), "occurs 2 times", "[1 2]")
		a.assertFile("src/a b.txt", "\uFEFF1\r\n1.5\r\n2\r\n\r\n4")

		assertNoError(a.T, a.sandbox.WriteFile(a.Context(), "run.sh", []byte("#!/bin/sh\necho old"), &rfb.WriteOptions{Mode: 0o750}))
		a.assertText("edit_file", newEdit("run.sh", "old", "new"), "Made 1 replacement(s) in run.sh")
		a.assertOutput("./run.sh", "new\n")

		a.assertCorrectable("read_file", object{"path": "missing"}, `"missing" does not exist`)
		a.assertCorrectable("read_file", object{"path": "src"}, `"src" is a directory; list_files`)
		a.assertCorrectable("edit_file", newEdit("missing", "a", "b"), `"missing"`)
		a.assertCorrectable("write_file", object{"path": "src", "content": ""}, "directory")
	})
}

func TestFileToolsListAndSearch(t *testing.T) {
	runOnTargets(t, selectTargets("local", "busybox", "zbrt", "codesandbox", "minimal"), func(a *agent) {
		a.writeFiles(map[string]string{
			"p/main.go": "package main\n// TODO: one\n", "p/src/a.ts": "todo\r\n", "p/src/lib/b.tsx": "", "p/src/lib/c.go": "TODO",
			"p/node_modules/m/index.ts": "TODO", "p/.git/x.go": "TODO", "p/binary": "TODO\x00", "outside.go": "TODO",
		})
		a = newAgent(a.T, a.sandbox, &agenttools.Options{Dir: "p"})
		a.assertText("list_files", object{}, ".git/\nbinary\nmain.go\nnode_modules/\nsrc/")
		for pattern, expected := range map[string]string{
			"*.go": "main.go\nsrc/lib/c.go", "./*.go": "main.go", "src/**/*.{ts,tsx}": "src/a.ts\nsrc/lib/b.tsx", "src/*": "src/a.ts",
			"**/node_modules/**": "node_modules/m/index.ts", "*.rs": "[no files]",
		} {
			a.assertText("list_files", object{"pattern": pattern}, expected)
		}
		a.assertText("list_files", object{"path": "src/lib", "pattern": "**"}, "src/lib/b.tsx\nsrc/lib/c.go")
		a.assertCorrectable("list_files", object{"path": "missing"}, "missing")
		a.assertCorrectable("list_files", object{"pattern": "missing/*"}, "missing")
		a.assertCorrectable("list_files", object{"path": "main.go", "pattern": "*"}, "not a directory")

		a.assertText("search_files", object{"pattern": "TO+DO"}, "main.go:2:// TODO: one\nsrc/lib/c.go:1:TODO")
		a.assertText("search_files", object{"pattern": "TODO", "path": "src", "ignore_case": true, "include": []string{"*.{ts,tsx}"}}, "src/a.ts:1:todo")
		a.assertText("search_files", object{"pattern": "none", "path": "main.go"}, "[no matches]")
		a.assertOutput("echo *.go", "main.go\n")
	})
}

func TestFileToolsBoundTheirOutput(t *testing.T) {
	runOnTargets(t, []target{localTarget}, func(a *agent) {
		a.assertOutput("mkdir many; cd many; seq -w 3000 | xargs touch; cd ..; seq 100000 >numbers; touch empty 'line\nbreak'; ln -s empty symlink", "")
		a.writeFiles(map[string]string{"wide": strings.Repeat("é", 50_000) + "needle" + strings.Repeat("x", 9000) + "\nnext", "utf16": "\xff\xfea\x00", "huge": strings.Repeat("x", 17<<20)})
		a = newAgent(a.T, a.sandbox, &agenttools.Options{MaxOutput: 1000})
		assertParts := func(name string, input object, parts ...string) {
			a.Helper()
			result := a.callTool(name, input)
			for _, part := range parts {
				if result.IsError || len(result.Text) > 1200 || !strings.Contains(result.Text, part) {
					a.Errorf("%s %v: got %.2000q, expected at most 1200 bytes with %q", name, input, result.Text, part)
				}
			}
		}
		assertParts("list_files", object{}, `"line\nbreak"`, "symlink (symlink)")
		assertParts("list_files", object{"pattern": "/workspace/many/*"}, "/workspace/many/0001\n", "[2953 of 3000 lines omitted", "\n/workspace/many/3000")
		assertParts("search_files", object{"pattern": "1", "path": "numbers"}, "numbers:1:1\n", "of 2000 lines omitted", "stopped after 2000 matches")
		assertParts("search_files", object{"pattern": "needle", "path": "wide"}, "éneedlex", "of 109006]")
		assertParts("read_file", object{"path": "numbers", "start_line": 50_000}, "50000\t50000\n", "50082\t50082\n[more lines follow; continue with start_line 50083]")
		assertParts("read_file", object{"path": "wide"}, "é[108506 bytes omitted]\n2\tnext\n")
		assertParts("read_file", object{"path": "empty"}, "[the file is empty]")
		a.assertCorrectable("read_file", object{"path": "utf16"}, "UTF-16")
		a.assertCorrectable("edit_file", newEdit("utf16", "a", "b"), "UTF-16")
		a.assertCorrectable("edit_file", newEdit("huge", "a", "b"), "exceeds the limit")
	})
}

func TestConcurrentEditsOfOneFileAllApply(t *testing.T) {
	runOnTargets(t, []target{localTarget}, func(a *agent) {
		a.assertOutput("seq -s x 0 9 >file; chmod 640 file; ln -s file symlink", "")
		var calls sync.WaitGroup
		for i := range 10 {
			calls.Go(func() { a.callTool("edit_file", newEdit([]string{"file", "symlink"}[i%2], fmt.Sprint(i), "")) })
		}
		calls.Wait()
		a.assertOutput("cat file; stat -c %a file; readlink symlink", "xxxxxxxxx\n640\nfile\n")
	})
}
