package e2b

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rfb/rfb"
)

const startRoute = "POST /process.Process/Start"

func TestCommandAfterConnectNeedsNoOtherAPIRequest(t *testing.T) {
	h := newHarness(t)
	id := h.create(rfb.CreateOptions{Env: map[string]string{"GIVEN": `a "b" $(c)`}}).ID()
	requests := h.recordRequests(func() { h.assertOutput(h.connect(id), `printf %s "$GIVEN"`, `a "b" $(c)`) })
	assertEqual(t, "requests other than Start", strings.ReplaceAll(requests, ", "+startRoute, ""), "GET /sandboxes/"+id)
}

func TestCommandGetsProfileEnvWithoutProfileOutput(t *testing.T) {
	h := newHarness(t)
	sb, home := h.startSandbox()
	writeFiles(t, home, map[string]string{".profile": "echo welcome; echo warning >&2; read -r line; set -u; export FROM_PROFILE=yes"})
	h.assertOutput(sb, "echo $FROM_PROFILE", "yes\n")
	writeFiles(t, home, map[string]string{".profile": "exit 0"})
	_, err := h.runScript(sb, "true")
	assertError(t, err, "before it ran the command")
}

func TestEnvPathOverridesProfile(t *testing.T) {
	h := newHarness(t)
	tools := t.TempDir()
	writeFiles(t, tools, map[string]string{"tool": "#!/bin/sh\necho found"})
	sb := h.create(rfb.CreateOptions{Env: map[string]string{"PATH": tools}})
	writeFiles(t, h.fake.GetDir(sb.ID()), map[string]string{".profile": "PATH=/usr/bin:/bin"})
	output := must(sb.Command(t.Context(), "/bin/sh", "-c", "tool; echo ${"+exportsVar+"-hidden}").Output())
	assertEqual(t, "output", string(output), "found\nhidden\n")
}

func TestCommandPreservesLargeInputAndOutput(t *testing.T) {
	sb, _ := newHarness(t).startSandbox()
	data := strings.Repeat(getAllByteValues(), 10_000)
	cmd := sb.Command(t.Context(), "cat")
	cmd.Stdin = strings.NewReader(data)
	if output, err := cmd.Output(); err != nil || string(output) != data {
		t.Fatalf("got %d bytes, %v, expected the %d bytes of input", len(output), err, len(data))
	}
}

func TestOldEnvdSupportsCommandsAndUploads(t *testing.T) {
	for _, version := range []string{"0.2.9", "0.3.9", "0.5.6", "0.10.0"} {
		t.Run(version, func(t *testing.T) {
			h := newHarness(t)
			h.fake.SetEnvdVersion(version)
			sb, home := h.startSandbox()
			writeFiles(t, home, map[string]string{".profile": "cat"})
			h.upload(sb, "f", largeContent)
			h.assertOutput(sb, "cat - f | wc -c", fmt.Sprintln(len(largeContent)))
			assertEqual(t, "has explicit user", h.startEnvd().user != "", version == "0.2.9" || version == "0.3.9")
		})
	}
}

func TestCommandReportsDeletedOrSuspendedSandbox(t *testing.T) {
	for expected, stop := range map[string]func(*harness, string){
		"not found": func(h *harness, id string) { h.fake.KillSandbox(id) },
		"suspended": func(h *harness, id string) { requireNoError(h.t, h.connect(id).Suspend(h.t.Context())) },
	} {
		t.Run(expected, func(t *testing.T) {
			h := newHarness(t)
			sb, _ := h.startSandbox()
			cmd := sb.Command(t.Context(), "sh", "-c", "echo started; sleep 600")
			stdout := must(cmd.StdoutPipe())
			requireNoError(t, cmd.Start())
			must(io.ReadFull(stdout, make([]byte, len("started\n"))))
			stop(h, sb.ID())
			err := cmd.Wait()
			assertError(t, err, expected)
			assertEqual(t, "matches ErrNotFound", errors.Is(err, rfb.ErrNotFound), expected == "not found")
		})
	}
}

func TestCommandResumesSandboxSuspendedByAnotherHandle(t *testing.T) {
	h := newHarness(t)
	sb, _ := h.startSandbox()
	h.assertOutput(sb, "echo first >>file", "")
	requireNoError(t, h.connect(sb.ID()).Suspend(t.Context()))
	h.assertOutput(sb, "echo second >>file; cat file", "first\nsecond\n")
}

func TestProxyErrorForRunningSandboxIsRetried(t *testing.T) {
	h := newHarness(t)
	var failed atomic.Bool
	h.interceptEnvd(startRoute, func(w http.ResponseWriter, r *http.Request, service http.Handler) {
		if failed.Swap(true) {
			service.ServeHTTP(w, r)
		} else {
			http.Error(w, `{"sandboxId":"a","code":502,"message":"The sandbox was not found"}`, http.StatusBadGateway)
		}
	})
	sb, _ := h.startSandbox()
	_, err := sb.Stat(t.Context(), ".")
	requireNoError(t, err)
}

func TestCommandWithLostResponseRunsOnce(t *testing.T) {
	h := newHarness(t)
	var dropped atomic.Bool
	h.interceptEnvd(startRoute, func(w http.ResponseWriter, r *http.Request, service http.Handler) {
		if !dropped.Swap(true) {
			dropResponse(w, r, service)
		}
		service.ServeHTTP(w, r)
	})
	sb, home := h.startSandbox()
	if _, err := h.runScript(sb, "echo ran >>count"); rfb.SafeToRetry(err) {
		t.Errorf("got %v, expected no claim that the command did not run", err)
	}
	assertEqual(t, "runs", readFile(home, "count"), "ran\n")
}

func TestCommandReturnsWhileStreamStaysOpen(t *testing.T) {
	h := newHarness(t)
	h.interceptEnvd(startRoute, func(w http.ResponseWriter, r *http.Request, service http.Handler) {
		response := httptest.NewRecorder()
		service.ServeHTTP(response, r)
		w.Write(response.Body.Bytes())
		http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	sb, _ := h.startSandbox()
	h.assertOutput(sb, "echo done", "done\n")
}

func TestEnvdEnforcesCallTimeout(t *testing.T) {
	h := newHarness(t)
	daemon := h.startEnvd()
	// Under a millisecond must not round down to the 0 that means no timeout.
	for _, timeout := range []time.Duration{time.Microsecond, 100 * time.Millisecond} {
		if result := must(daemon.run(t.Context(), []string{"sleep", "600"}, timeout)); !result.TimedOut || result.ExitCode != -1 {
			t.Errorf("timeout %v: got %+v, expected TimedOut", timeout, result)
		}
	}
	for _, r := range h.fake.ListRequests() {
		assertEqual(t, "timeout of 0", r.Header.Get("Connect-Timeout-Ms") == "0", false)
	}
}
