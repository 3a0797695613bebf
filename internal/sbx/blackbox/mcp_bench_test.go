//go:build linux

package blackbox

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/agenttools"
	"github.com/rfb/rfb/platform/local"
)

// A toolCaller calls a tool, fails unless that succeeds, and returns the text.
type toolCaller func(name string, arguments toolArguments, parts ...string) string

// startToolCallers returns a local sandbox with its tools, and the same tools behind sbx mcp.
func startToolCallers(b *testing.B) (sb *rfb.Sandbox, throughGo, throughMCP toolCaller, stop func()) {
	s := &session{fake: localTarget.start(b), platform: "local"}
	s.user = newUser(b, append(s.fake.GetEnv(), "PATH="+systemPath)...)
	b.Setenv("PATH", systemPath)
	c := s.startMCP("--no-toolchains")

	platform, err := local.New(&local.Options{StateDir: b.TempDir()})
	s.assertNoError(err)
	client, err := rfb.NewClient(&rfb.Options{Platform: platform})
	s.assertNoError(err)
	sb, err = client.CreateSandbox(b.Context(), "", nil)
	s.assertNoError(err)
	b.Cleanup(func() { sb.Delete(b.Context()); client.Close() })
	tools := agenttools.NewTools(sb, nil)
	return sb, func(name string, arguments toolArguments, _ ...string) string {
		input, err := json.Marshal(arguments)
		s.assertNoError(err)
		result, err := tools[slices.IndexFunc(tools, func(tool agenttools.Tool) bool { return tool.Name == name })].Call(b.Context(), input)
		if err != nil || result.IsError {
			b.Fatalf("%s: %v %s", name, err, result.Text)
		}
		return result.Text
	}, c.assertSuccess, c.stop
}

// reportMedians alternates between the operations, so that the machine's load affects them equally.
func reportMedians(b *testing.B, operations map[string]func()) {
	samples := map[string][]time.Duration{}
	for b.Loop() {
		for name, operation := range operations {
			start := time.Now()
			operation()
			samples[name] = append(samples[name], time.Since(start))
		}
	}
	b.ReportMetric(0, "ns/op")
	for name, durations := range samples {
		slices.Sort(durations)
		b.ReportMetric(durations[len(durations)/2].Seconds()*1000, name+"-ms")
	}
}

// BenchmarkSession compares one script as a plain Exec and in a session that has a directory, a variable and a function.
func BenchmarkSession(b *testing.B) {
	for _, c := range [][2]string{{"builtin", "echo hello"}, {"program", "ls /"}, {"changes-state", "export N=$((N + 1))"}} {
		b.Run(c[0], func(b *testing.B) {
			sb, throughGo, throughMCP, stop := startToolCallers(b)
			defer stop()
			operations := map[string]func(){}
			for _, shell := range []string{"sh", "bash"} {
				operations["exec-"+shell] = func() {
					if result, err := sb.Exec(b.Context(), []string{shell, "-c", c[1]}, nil); err != nil || result.ExitCode != 0 {
						b.Fatal(result, err)
					}
				}
			}
			for name, call := range map[string]toolCaller{"go": throughGo, "mcp": throughMCP} {
				call("run_shell", toolArguments{"script": "mkdir src; cd src; export A=1; f() { :; }"})
				operations[name] = func() { call("run_shell", toolArguments{"script": c[1]}) }
			}
			reportMedians(b, operations)
		})
	}
}

// BenchmarkTools times the other tools on a tree of 2,000 files and a file of 1,000 lines.
func BenchmarkTools(b *testing.B) {
	_, throughGo, throughMCP, stop := startToolCallers(b)
	defer stop()
	content := strings.Repeat("a line of source code\n", 1000)
	newOperations := func(call toolCaller) map[string]func() {
		call("run_shell", toolArguments{"script": `for d in $(seq 40); do mkdir -p tree/$d; for f in $(seq 50); do echo "text $d $f" >tree/$d/$f.go; done; done`})
		call("write_file", toolArguments{"path": "source", "content": content + "version 0;\n"})
		startJob := func(script string) toolArguments {
			return toolArguments{"job_id": strings.TrimPrefix(call("start_job", toolArguments{"script": script}), "Started job_id ")}
		}
		job, version := startJob("seq 1000"), 0
		job["from_start"], job["wait_seconds"] = true, 10
		return map[string]func(){
			"read_file":  func() { call("read_file", toolArguments{"path": "source"}) },
			"write_file": func() { call("write_file", toolArguments{"path": "copy", "content": content}) },
			"edit_file": func() {
				edit := toolArguments{"old_text": fmt.Sprintf("version %d;", version), "new_text": fmt.Sprintf("version %d;", version+1)}
				call("edit_file", toolArguments{"path": "source", "edits": []any{edit}})
				version++
			},
			"list_files":         func() { call("list_files", toolArguments{"path": "tree"}) },
			"list_files-glob":    func() { call("list_files", toolArguments{"pattern": "**/7.go"}) },
			"search_files":       func() { call("search_files", toolArguments{"pattern": `text 7 \d`, "path": "tree"}) },
			"start_job+kill_job": func() { call("kill_job", startJob("exec sleep 100")) },
			"read_job":           func() { call("read_job", job) },
		}
	}
	goOperations, mcpOperations := newOperations(throughGo), newOperations(throughMCP)
	for _, name := range slices.Sorted(maps.Keys(goOperations)) {
		b.Run(name, func(b *testing.B) {
			reportMedians(b, map[string]func(){"go": goOperations[name], "mcp": mcpOperations[name]})
		})
	}
}

// BenchmarkMCPSandboxTools times the tools that only sbx mcp has, on a project of 2,000 files.
func BenchmarkMCPSandboxTools(b *testing.B) {
	s := &session{fake: localTarget.start(b), platform: "local"}
	s.user = newUser(b, append(s.fake.GetEnv(), "PATH="+systemPath)...)
	for i := range 2000 {
		s.writeFile(fmt.Sprintf("%d/%d.go", i/50, i), "package p\n")
	}
	c := s.startMCP("--dir", ".", "--allow-apply")
	defer c.stop()
	c.runScript("", "echo // >>0/0.go")
	reportMedians(b, map[string]func(){
		"get_diff": func() { c.assertSuccess("get_diff", nil) },
		"edit+apply": func() {
			c.runScript("", "echo // >>0/1.go")
			c.assertSuccess("apply_changes", toolArguments{"paths": []string{"0/1.go"}})
		},
		"create+delete": func() {
			c.assertSuccess("create_sandbox", toolArguments{"name": "new"})
			c.assertSuccess("delete_sandbox", toolArguments{"sandbox": "new"})
		},
		"fork+delete": func() {
			c.assertSuccess("fork_sandbox", toolArguments{"names": []string{"new"}})
			c.assertSuccess("delete_sandbox", toolArguments{"sandbox": "new"})
		},
	})
}
