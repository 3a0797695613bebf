package daytona

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/fake/daytonatest"
)

func newToolbox(t *testing.T, opts Options, transport http.RoundTripper, id string) *toolbox {
	t.Helper()
	platform, err := connector{opts}.Connect(driver.Config{HTTPTransport: transport, Logger: slog.New(slog.DiscardHandler)})
	requireNoError(t, err)
	c := platform.(*client)
	record, err := c.getRecord(t.Context(), id)
	requireNoError(t, err)
	toolbox, err := c.newSandbox(record).openToolbox(t.Context(), record)
	requireNoError(t, err)
	return toolbox
}

// newScriptedToolbox returns the toolbox of a running sandbox whose daemon is respond.
func newScriptedToolbox(t *testing.T, respond roundTripper) *toolbox {
	return newToolbox(t, Options{BaseURL: "https://api.example/api"}, roundTripper(func(r *http.Request) (*http.Response, error) {
		if r.URL.Host == "proxy.example" {
			return respond(r)
		}
		return newResponse(200, `{"id":"sb1","state":"started","toolboxProxyUrl":"https://proxy.example/toolbox/"}`)
	}), "sb1")
}

// newRecordedToolbox replays a response of the real daemon, and checks the request's route.
func newRecordedToolbox(t *testing.T, name string) *toolbox {
	recorded := daytonatest.LoadRecordings(t)[name]
	return newScriptedToolbox(t, func(r *http.Request) (*http.Response, error) {
		got := r.Method + " " + strings.ReplaceAll(r.URL.RequestURI(), "+", "%20")
		if expected := recorded.Method + " /toolbox/sb1" + recorded.Path; got != expected {
			t.Errorf("%s: got the request %s, expected %s", name, got, expected)
		}
		return newResponse(recorded.Response.Status, string(recorded.Response.GetBody()))
	})
}

func TestRunDecodesRecordedResponses(t *testing.T) {
	for name, expected := range map[string]*driver.ExecResult{
		"execute-merged-exit-3": {ExitCode: 3, Stdout: []byte("out\nerr\ntail")},
		"execute-killed":        {ExitCode: -1, Stdout: []byte{}},
		"execute-timeout":       {ExitCode: -1, TimedOut: true},
	} {
		if got, err := newRecordedToolbox(t, name).run(t.Context(), []string{"x"}, time.Second); !reflect.DeepEqual(got, expected) {
			t.Errorf("%s: got %+v, %v, expected %+v", name, got, err, expected)
		}
	}
	_, err := newRecordedToolbox(t, "execute-blank").run(t.Context(), []string{"x"}, time.Second)
	assertError(t, err, "400: bad request: command cannot be empty")
}

func TestMissingExitCodeIsError(t *testing.T) {
	for _, body := range []string{`{"result":"a"}`, `{"exitCode":null}`} {
		toolbox := newScriptedToolbox(t, func(*http.Request) (*http.Response, error) { return newResponse(200, body) })
		_, err := toolbox.run(t.Context(), []string{"true"}, time.Second)
		assertError(t, err, "no exit code")
	}
}

func TestCommandIsNeverSentTwice(t *testing.T) {
	for _, fail := range []roundTripper{
		func(*http.Request) (*http.Response, error) { return newResponse(502, "") },
		func(*http.Request) (*http.Response, error) { return nil, io.ErrUnexpectedEOF },
	} {
		requestCount := 0
		toolbox := newScriptedToolbox(t, func(r *http.Request) (*http.Response, error) { requestCount++; return fail(r) })
		if _, err := toolbox.run(t.Context(), []string{"true"}, time.Second); err == nil || requestCount != 1 {
			t.Errorf("got %v after %d requests, expected an error after 1", err, requestCount)
		}
	}
}

func TestRunPreservesArgumentsAndClosesStdin(t *testing.T) {
	f := newFixture(t)
	id := f.createSandbox(&rfb.CreateOptions{Env: map[string]string{"FOO": "a b"}}).ID()
	toolbox := newToolbox(t, Options{APIKey: f.fake.Key, BaseURL: f.fake.URL + "/api"}, f.transport, id)
	const text = "-n '\"$(echo no)\n# \\ é"
	argv := []string{"sh", "-c", `cat; printf %s "$FOO$BAR$1"; exit 7`, "sh", text}
	result, err := toolbox.runWithEnv(t.Context(), argv, map[string]string{"BAR": text}, time.Minute)
	if expected := "a b" + text + text; err != nil || result.ExitCode != 7 || string(result.Stdout) != expected {
		t.Errorf("got %+v, %v, expected exit code 7 and %q", result, err, expected)
	}
}

func TestCommandReportsSandboxTermination(t *testing.T) {
	for expected, terminate := range map[string]func(*daytonatest.Server, string){
		"has been destroyed": (*daytonatest.Server).KillSandbox,
		"state is stopped":   func(s *daytonatest.Server, id string) { s.SetStates(id, "stopped") },
		"state is error":     func(s *daytonatest.Server, id string) { s.SetStates(id, "error") },
	} {
		t.Run(expected, func(t *testing.T) {
			f := newFixture(t)
			sb := f.createSandbox(nil)
			cmd := sb.Command(t.Context(), "sh", "-c", "echo early; sleep 600")
			stdout, err := cmd.StdoutPipe()
			requireNoError(t, err)
			requireNoError(t, cmd.Start())
			_, err = io.ReadFull(stdout, make([]byte, len("early\n")))
			requireNoError(t, err)
			terminate(f.fake, sb.ID())
			err = cmd.Wait()
			assertError(t, err, sb.ID(), expected)
			if isDeleted := f.fake.GetMachine(sb.ID()) == nil; errors.Is(err, rfb.ErrNotFound) != isDeleted || rfb.SafeToRetry(err) {
				t.Errorf("got %v, expected an error that is unsafe to retry, and ErrNotFound only after a deletion", err)
			}
		})
	}
}

func TestCommandSurvivesBadGatewaysAndRunsOnce(t *testing.T) {
	f := newFixture(t)
	sb := f.createSandbox(nil)
	cmd := sb.Command(t.Context(), "sh", "-c", "echo >>runs; for i in 1 2 3 4; do echo $i; until [ -e ack$i ]; do sleep 0.05; done; done; wc -l <runs")
	stdout, err := cmd.StdoutPipe()
	requireNoError(t, err)
	requireNoError(t, cmd.Start())
	var output string
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if output += lines.Text(); output == "1" {
			f.fake.InjectBadGateways(2)
		}
		requireNoError(t, os.WriteFile(filepath.Join(f.fake.GetDir(sb.ID()), "ack"+lines.Text()), nil, 0o644))
	}
	if err := cmd.Wait(); err != nil || output != "12341" {
		t.Errorf("got %q, %v, expected 12341", output, err)
	}
}

func TestNoCallCanReachProxyIdleTimeout(t *testing.T) {
	f := newFixture(t)
	f.intercept("POST", "/process/execute", func(r *http.Request, forward roundTripper) (*http.Response, error) {
		var req executeRequest
		body, _ := r.GetBody()
		if err := json.NewDecoder(body).Decode(&req); err != nil || req.Timeout < 1 || req.Timeout >= 60 {
			t.Errorf("got a timeout of %d s and %v, expected 1 to 59", req.Timeout, err)
		}
		return forward(r)
	})
	ctx, sb := t.Context(), f.createSandbox(nil)
	_, err := sb.Exec(ctx, []string{"true"}, &rfb.ExecOptions{Timeout: time.Hour})
	requireNoError(t, err)
	_, err = sb.UploadDir(ctx, writeTree(t, "a/b", "1", "large", string(generateBytes(largeSize))), "tree", nil)
	requireNoError(t, err)
	_, err = sb.DownloadDir(ctx, "tree", t.TempDir(), nil)
	requireNoError(t, err)
	requireNoError(t, sb.RemoveAll(ctx, "tree"))
}

func TestSandboxPathWithoutShellAppliesOnlyToCommands(t *testing.T) {
	f := newFixture(t)
	created := f.createSandbox(&rfb.CreateOptions{Env: map[string]string{"PATH": "/opt/tools"}})
	listed, err := f.ListSandboxes(t.Context())
	requireNoError(t, err)
	for _, sb := range []*rfb.Sandbox{created, listed[0]} {
		requireNoError(t, sb.WriteFile(t.Context(), "dir/a", nil, nil))
		if got, err := sb.Command(t.Context(), "/bin/sh", "-c", `printf %s "$PATH"`).Output(); err != nil || string(got) != "/opt/tools" {
			t.Errorf("got %q, %v, expected /opt/tools", got, err)
		}
	}
}
