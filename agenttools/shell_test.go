//go:build linux

package agenttools_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/agenttools"
	"github.com/rfb/rfb/rfbtest"
)

func TestSessionSurvivesTimeoutRestartAndFork(t *testing.T) {
	runOnTargets(t, fullTargets, func(a *agent) {
		const check = `echo "${PWD##*/} $A $B"; greet you`
		a.assertOutput("mkdir 'sub dir' && cd 'sub dir'\nexport A=1\ngreet() {\n  echo \"hello '$1'\" >&2\n}", "")
		a.assertCorrectable("run_shell", object{"script": "export B=2; echo started; sleep 100", "timeout_seconds": 1}, "started\n", "killed after the timeout of 1 s;")
		a.assertOutput(check, "sub dir 1 2\nhello 'you'\n")
		a.assertText("run_shell", object{"script": `echo "[$A]" *`, "session": "other"}, "[] sub dir\n[exit code 0]")
		newAgent(a.T, a.sandbox, nil).assertOutput(check, "sub dir 1 2\nhello 'you'\n")

		forks, err := a.sandbox.Fork(a.Context(), 1, nil)
		if !errors.Is(err, errors.ErrUnsupported) {
			assertNoError(a.T, err)
			defer forks.Delete(a.Context())
			fork := newAgent(a.T, forks[0], nil)
			fork.assertOutput(check+"; export A=fork; echo fork >file", "sub dir 1 2\nhello 'you'\n")
			fork.assertFile("sub dir/file", "fork\n")
		}
		a.assertOutput(`echo "$A" *`, "1 *\n")
		a.assertText("run_shell", object{"script": `echo "[$A]" *`, "reset": true}, "[] sub dir\n[exit code 0]")
		a.assertOutput(`echo "[$A]"; command -v greet || echo none`, "[]\nnone\n")
	})
}

func TestSessionPreservesValuesExactly(t *testing.T) {
	runOnTargets(t, shellTargets, func(a *agent) {
		for _, value := range []string{"", " a  b ", `it's "$(touch x)" \n * %s`, "'", "one\nexport B=two\ndeclare -x C=3\nreturn\n", "one\nexport B=three", "é\t\x01\r"} {
			a.assertOutput("export A='"+strings.ReplaceAll(value, "'", `'\''`)+"'", "")
			a.assertOutput(`printenv A; echo "${B-unset}" *`, value+"\nunset *\n")
		}
		a.assertOutput(`unset A HOME; mkdir "a'b
c"; cd a*`, "")
		a.assertOutput(`echo "${A-unset} ${HOME-unset} $PWD"; cd -`, "unset unset /workspace/a'b\nc\n/workspace\n")
	})
}

func TestSessionIsSavedAfterAnyShellOption(t *testing.T) {
	runOnTargets(t, shellTargets, func(a *agent) {
		for i, ending := range []string{
			"exit 0", "set -eu", "set -a; C=1", "set -C", "set -f; IFS=_", "trap 'true' EXIT", "exec >/dev/null 2>&1",
			"PATH=/none; export PATH; sleep() { :; }", "printf() { :; }; mv() { :; }; cd() { :; }", "umask 777",
		} {
			session := strconv.Itoa(i)
			a.assertText("run_shell", object{"session": session, "script": "cd /tmp; export A=1; " + ending}, "[exit code 0]")
			a.assertText("run_shell", object{"session": session, "script": `false; echo "$PWD $A$UNSET"; export A=2`}, "/tmp 1\n[exit code 0]")
			a.assertText("run_shell", object{"session": session, "script": `echo "$PWD $A"`}, "/tmp 2\n[exit code 0]")
		}
		a.assertCorrectable("run_shell", object{"script": "export A=1; set -e; false; export A=2"}, "[exit code 1]")
		a.assertCorrectable("run_shell", object{"script": "export B=1\nif then"}, "yntax error", "[exit code 2]")
		a.assertOutput(`echo $A $B`, "1 1\n")
		if text := a.callTool("run_shell", object{"script": "set -x; export A=3"}).Text; strings.Contains(text, "rfb") {
			a.Errorf("the trace shows the session's own code: %q", text)
		}
		a.assertOutput(`trap 'echo cleanup >&2' EXIT; printenv | { while read -r line; do case $line in *RFB_* | *rfb_*) echo "$line" ;; esac; done; }`, "cleanup\n")
	})
}

func TestSessionTracksFunctions(t *testing.T) {
	runOnTargets(t, shellTargets, func(a *agent) {
		a.assertOutput("f() { echo one; }; g() ( echo \"}\" )\nh() {\ncase $1 in\na) cat <<'END' ;;\n}\nEND\nesac\n}", "")
		a.assertOutput("cat >script <<END\nf() { echo wrong; }\nEND\n(f() { echo wrong; })", "")
		a.assertOutput("f; g; h a", "one\n}\n}\n")
		a.assertOutput("f() { echo two; }", "")
		a.assertOutput("unset -f g", "")
		a.assertOutput("f; command -v g || echo none", "two\nnone\n")
	})
}

func TestBashSessionKeepsSourcedFunctionsAndAttributes(t *testing.T) {
	runOnTargets(t, []target{localTarget}, func(a *agent) {
		a.writeFiles(map[string]string{"lib.sh": "shopt -s extglob\nmy-tool() { case $1 in +(a)) echo yes ;; esac; }\nplain() { echo plain; }"})
		a.assertOutput(". ./lib.sh; export -f plain; export UID; declare -ax LIST=(a b); export A=1; set -o posix", "")
		a.assertOutput(`my-tool aa; bash -c plain; printenv UID A`, "yes\nplain\n0\n1\n")
		a.assertCorrectable("run_shell", object{"script": "true\nmissing-program"}, "line 2: missing-program: command not found", "[exit code 127]")
	})
}

func TestForkEnvOverridesUnchangedVariables(t *testing.T) {
	t.Parallel()
	a := newAgent(t, createLocalSandbox(t, &rfb.CreateOptions{Env: map[string]string{"TOKEN": "parent"}}), nil)
	a.assertOutput("export A=1", "")
	forks, err := a.sandbox.Fork(t.Context(), 1, &rfb.CreateOptions{Env: map[string]string{"TOKEN": "fork"}})
	assertNoError(t, err)
	defer forks.Delete(t.Context())
	newAgent(t, forks[0], nil).assertOutput("echo $A $TOKEN", "1 fork\n")
}

func TestScriptDoesNotRunIfSessionDirectoryIsGone(t *testing.T) {
	runOnTargets(t, shellTargets, func(a *agent) {
		a.assertOutput("touch keep; mkdir build; cd build; export A=1", "")
		assertNoError(a.T, a.sandbox.RemoveAll(a.Context(), "build"))
		a.assertCorrectable("run_shell", object{"script": "rm -r *"}, "did not run", "./build no longer exists", "/workspace")
		a.assertOutput("echo $A *", "1 keep\n")
	})
}

func TestConcurrentCallsInOneSessionLoseNoState(t *testing.T) {
	runOnTargets(t, []target{localTarget}, func(a *agent) {
		var calls sync.WaitGroup
		for range 10 {
			calls.Go(func() { a.assertOutput("export COUNT=$((COUNT + 1))", "") })
		}
		calls.Wait()
		a.assertOutput("echo $COUNT", "10\n")
	})
}

var omissionNote = regexp.MustCompile(`\n\[(\d+) bytes omitted\]\n`)

// assertEnds checks that text is the ends of complete, with the exact size of the rest.
func (a *agent) assertEnds(text, complete string, limit int) {
	a.Helper()
	ends, note := omissionNote.Split(text, -1), omissionNote.FindStringSubmatch(text)
	if len(ends) != 2 {
		a.Fatalf("got %.200q, expected one note on omitted bytes", text)
	}
	keptSize := len(ends[0]) + len(ends[1])
	if !strings.HasPrefix(complete, ends[0]) || !strings.HasSuffix(complete, ends[1]) || note[1] != strconv.Itoa(len(complete)-keptSize) ||
		keptSize > limit || min(len(ends[0]), len(ends[1])) < limit/2-4 {
		a.Errorf("got %q, expected %d bytes from the ends of %d", text, limit, len(complete))
	}
}

func (a *agent) startJob(script string) object {
	a.Helper()
	id, found := strings.CutPrefix(a.callTool("start_job", object{"script": script}).Text, "Started job_id ")
	if !found {
		a.Fatalf("start_job returned %q", id)
	}
	return object{"job_id": id}
}

func TestLongOutputKeepsBothEnds(t *testing.T) {
	runOnTargets(t, selectTargets("local", "agent", "e2b"), func(a *agent) {
		a = newAgent(a.T, a.sandbox, &agenttools.Options{MaxOutput: 1000})
		complete := "first" + strings.Repeat("世", 100_000) + "last\n"
		a.writeFiles(map[string]string{"long": complete})
		a.assertEnds(strings.TrimSuffix(a.callTool("run_shell", object{"script": "cat long"}).Text, "[exit code 0]"), complete, 1000)
		job := a.startJob("cat long >&2")
		job["wait_seconds"] = 100
		a.assertEnds(strings.TrimSuffix(a.callTool("read_job", job).Text, "[exit code 0]"), complete, 1000)
	})
}

func TestJobReturnsNewOutputUntilKilled(t *testing.T) {
	runOnTargets(t, selectTargets("local", "busybox", "zbrt", "stock", "daytona"), func(a *agent) {
		a.assertOutput("mkdir sub; cd sub; export A=1", "")
		job := a.startJob(`printf "$A ${PWD##*/} \303"; export A=2; until [ -e next ]; do sleep 0.05; done; printf '\251\n'; sleep 100`)
		waitForText := func(expected string) {
			a.Helper()
			for a.Context().Err() == nil {
				if text := a.callTool("read_job", object{"job_id": job["job_id"], "wait_seconds": 0.02}).Text; text != "[still running]" {
					if text != expected {
						a.Fatalf("got %q, expected %q", text, expected)
					}
					return
				}
			}
		}
		waitForText("1 sub \n[still running]")
		a.assertOutput("touch next", "")
		waitForText("é\n[still running]")
		if result := a.callTool("kill_job", job); result.IsError || !strings.HasPrefix(result.Text, "[killed") {
			a.Errorf("kill_job returned %v", result)
		}
		a.assertOutput("echo $A", "1\n")
		newAgent(a.T, a.sandbox, nil).assertCorrectable("read_job", job, "1 sub é\n", "[killed")
		a.assertCorrectable("read_job", object{"job_id": job["job_id"], "from_start": true}, "1 sub é\n")
		a.assertCorrectable("kill_job", object{"job_id": "none"}, `no job "none"`, job["job_id"].(string))
	})
}

func TestReadJobReadsBothStreamsOfAnotherClientsJob(t *testing.T) {
	runOnTargets(t, []target{localTarget}, func(a *agent) {
		job, err := a.sandbox.StartJob(a.Context(), []string{"sh", "-c", "echo out; echo err >&2; exit 3"}, nil)
		assertNoError(a.T, err)
		a.assertCorrectable("read_job", object{"job_id": job.ID(), "wait_seconds": 100}, "out\n[stderr]\nerr\n[exit code 3]")
	})
}

func TestMinimalImagesGetOnlySupportedTools(t *testing.T) {
	proxied := newForkdTarget("proxied", rfbtest.Options{BareImage: true, Remote: true})
	runOnTargets(t, []target{minimalTarget, proxied}, func(a *agent) {
		a = newAgent(a.T, a.sandbox, &agenttools.Options{MaxOutput: 1000})
		expected := []string{"run_shell", "read_file", "write_file", "edit_file", "list_files", "search_files"}
		if strings.HasSuffix(a.Name(), proxied.name) {
			expected = expected[:1]
		}
		if !slices.EqualFunc(a.tools, expected, func(tool agenttools.Tool, name string) bool { return tool.Name == name }) {
			a.Errorf("got %d tools, expected %q", len(a.tools), expected)
		}
		a.assertCorrectable("run_shell", object{"script": "echo out; echo err >&2; exit 3"}, "out\n[stderr]\nerr\n[exit code 3]")
		a.assertCorrectable("run_shell", object{"script": "true", "session": "a"}, `unknown parameter "session"`)
		a.assertCorrectable("run_shell", object{"script": "echo a" + strings.Repeat("x", 3000) + "z; exit 1"}, "axx", "bytes omitted]", "xxz\n")
	})
}

func TestInvalidInputIsCorrectable(t *testing.T) {
	runOnTargets(t, []target{localTarget}, func(a *agent) {
		for _, c := range [][3]string{
			{"run_shell", ``, "the parameter script is required"},
			{"run_shell", `{"script": null}`, "the parameter script is required"},
			{"run_shell", `{"script": "true"`, "not valid JSON"},
			{"run_shell", `{"script": "\ud800"}`, "not valid JSON"},
			{"run_shell", `[]`, "the input has the type array, expected object"},
			{"run_shell", `{"command": "true"}`, `unknown parameter "command"; the parameters are ["reset" "script"`},
			{"run_shell", `{"script": "true", "timeout_seconds": "5"}`, "timeout_seconds has the type string, expected number"},
			{"run_shell", `{"script": "true", "timeout_seconds": -1}`, "timeout_seconds is -1"},
			{"run_shell", `{"script": "true", "session": "../x"}`, `session is "../x"`},
			{"run_shell", `{"script": "a\u0000"}`, "NUL"},
			{"run_shell", fmt.Sprintf(`{"script": "%0200000d"}`, 0), "write_file"},
			{"read_file", `{"path": "a", "start_line": 1.5}`, "start_line is 1.5"},
			{"read_file", `{"path": "a", "line_count": -1}`, "line_count is -1"},
			{"read_file", `{"path": ""}`, "path is empty"},
			{"write_file", `{"path": "~/a", "content": ""}`, "only a shell expands"},
			{"write_file", `{"path": "../a", "content": ""}`, "'..'"},
			{"write_file", `{"path": "a"}`, "the parameter content is required"},
			{"edit_file", `{"path": "a", "edits": []}`, "edits is empty"},
			{"edit_file", `{"path": "a", "edits": [{"old_text": "a"}]}`, "edits[0].new_text is required"},
			{"list_files", `{"pattern": "[a"}`, "not a valid pattern"},
			{"list_files", `{"pattern": "` + strings.Repeat("{a,b}", 30) + `"}`, "expand to more than"},
			{"search_files", `{"pattern": "f("}`, "missing closing )"},
		} {
			a.assertCorrectable(c[0], c[1], c[2])
		}
		a.assertText("run_shell", `{"script": "echo *", "session": null}`, "*\n[exit code 0]")
		a.assertOutput("printf '\\377'; : "+strings.Repeat("x", 100_000), "\uFFFD\n")
	})
}

func TestCancellationAndDeletedSandboxAreGoErrors(t *testing.T) {
	runOnTargets(t, []target{localTarget}, func(a *agent) {
		ctx, cancel := context.WithCancel(a.Context())
		go func() {
			defer cancel()
			a.assertText("run_shell", object{"session": "other", "script": "until [ -e started ]; do sleep 0.01; done"}, "[exit code 0]")
		}()
		if _, err := a.getTool("run_shell").Call(ctx, []byte(`{"script": "touch started; sleep 100"}`)); !errors.Is(err, context.Canceled) {
			a.Errorf("got %v, expected context.Canceled", err)
		}
		a.assertOutput("echo usable", "usable\n")
		assertNoError(a.T, a.sandbox.Delete(a.Context()))
		a = newAgent(a.T, a.sandbox, nil)
		for name, input := range map[string]string{"run_shell": `{"script": ""}`, "read_job": `{"job_id": "a"}`, "read_file": `{"path": "a"}`, "list_files": `{}`} {
			if _, err := a.getTool(name).Call(a.Context(), []byte(input)); !errors.Is(err, rfb.ErrNotFound) {
				a.Errorf("%s: got %v, expected ErrNotFound", name, err)
			}
		}
	})
}
