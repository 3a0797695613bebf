package codesandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/fake/codesandboxtest"
)

func TestOutputIsExactForEveryTerminalTiming(t *testing.T) {
	f := newFixture(t)
	sb := f.createSandbox(nil)
	data := append(generateRandomBytes(700<<10), "\r\n[CODESANDBOX] {sbx: :sbx}\n"...)
	assertNoError(t, os.WriteFile(f.getLocalPath(sb.ID(), "data"), data, 0o600))
	for _, timing := range []codesandboxtest.Timing{codesandboxtest.AfterReply, codesandboxtest.BeforeReply, codesandboxtest.InReply} {
		f.fake.SetTiming(timing)
		got, err := sb.Exec(t.Context(), []string{"sh", "-c", `cat - data; printf 'e\r\n\377' >&2; exit 42`}, nil)
		assertNoError(t, err)
		if !bytes.Equal(got.Stdout, data) || string(got.Stderr) != "e\r\n\xff" || got.ExitCode != 42 {
			t.Errorf("timing %d: got %d bytes, stderr %q, exit %d", timing, len(got.Stdout), got.Stderr, got.ExitCode)
		}
	}
	f.assertFiles(sb.ID(), "data")
}

func TestConcurrentRunsKeepOutputSeparate(t *testing.T) {
	f := newFixture(t)
	c := f.newConnection()
	f.fake.SetTiming(codesandboxtest.BeforeReply)
	var runs sync.WaitGroup
	for i := range 20 {
		runs.Go(func() {
			// Every other one is too long to go inline.
			text := fmt.Sprint(i, "'\"$(x)\n\xff", strings.Repeat("-", i%2*maxInlineSize))
			if got, err := c.runScript(t.Context(), `printf %s "$1"`, text); err != nil || got != text {
				t.Errorf("run %d: got %.20q, %v", i, got, err)
			}
		})
	}
	runs.Wait()
	f.assertFiles(c.id)
}

func TestRunSendsOneRequest(t *testing.T) {
	f := newFixture(t)
	c := f.newConnection()
	before := len(f.fake.ListCalls())
	_, err := c.runScript(t.Context(), ":")
	assertNoError(t, err)
	if calls := f.fake.ListCalls()[before:]; len(calls) != 1 {
		t.Errorf("got %q, expected one call", calls)
	}
}

func TestRunIsResentOnlyIfNotStarted(t *testing.T) {
	for name, test := range map[string]struct {
		fault                       codesandboxtest.Fault
		expectedError, expectedRuns string
	}{
		"no container": {codesandboxtest.NoContainer, "", "x"},
		"lost reply":   {codesandboxtest.LoseReply, "lost the connection", "x"},
		"lost output":  {codesandboxtest.LoseOutput, "lost or corrupted", "x"},
		"rejected":     {codesandboxtest.Reject, "rejected shell/create", ""},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			c := f.newConnection()
			before := f.countRequests("shell/create")
			f.fake.Inject("shell/create", test.fault)
			_, err := c.runScript(t.Context(), "printf x >>runs; seq 2000")
			if sent := f.countRequests("shell/create") - before; test.expectedError == "" {
				assertNoError(t, err)
			} else if assertError(t, err, test.expectedError); driver.ClassifyError(err).NotRun || errors.Is(err, io.EOF) || sent != 1 {
				t.Errorf("got %#v after %d requests, expected one request that may have run", err, sent)
			}
			waitUntil(t, "the script has run the expected number of times", func() bool {
				runs, _ := os.ReadFile(f.getLocalPath(c.id, "runs"))
				return string(runs) == test.expectedRuns
			})
			_, err = c.runScript(t.Context(), ":")
			assertNoError(t, err)
		})
	}
}

func TestRejectedLongCommandRemovesTemporaryFile(t *testing.T) {
	f := newFixture(t)
	c := f.newConnection()
	f.fake.Inject("shell/create", codesandboxtest.Reject)
	_, err := c.runScript(t.Context(), ":", strings.Repeat("x", maxInlineSize))
	assertError(t, err, "rejected")
	f.assertFiles(c.id)
}

func TestRunStopsOnTimeoutOrCancellation(t *testing.T) {
	f := newFixture(t)
	c := f.newConnection()
	result, err := c.run(t.Context(), []string{"sleep", "600"}, 50*time.Millisecond)
	if err != nil || !result.TimedOut {
		t.Errorf("got %+v, %v, expected a timeout", result, err)
	}
	waitUntil(t, "the terminal is terminated", func() bool { return f.countRequests("shell/terminate") == 1 })
	ctx, cancel := context.WithTimeoutCause(t.Context(), 50*time.Millisecond, errors.New("the caller's cause"))
	defer cancel()
	_, err = c.run(ctx, []string{"sleep", "600"}, time.Hour)
	assertErrorIs(t, err, context.DeadlineExceeded)
	_, err = c.runScript(t.Context(), ":")
	assertNoError(t, err)
}

func TestRunInterruptedByCloseIsNotSafeToRetry(t *testing.T) {
	f := newFixture(t)
	c := f.newConnection()
	result := make(chan error)
	go func() {
		_, err := c.runScript(t.Context(), ": >started; sleep 600")
		result <- err
	}()
	f.assertFiles(c.id, "started")
	c.platform.Close()
	if err := <-result; !errors.Is(err, net.ErrClosed) || driver.ClassifyError(err).NotRun {
		t.Errorf("got %#v, expected net.ErrClosed for a request that may have run", err)
	}
}

func TestJobOutlivesTerminalAndConnection(t *testing.T) {
	f := newFixture(t)
	first := f.createSandbox(nil)
	job, err := first.StartJob(t.Context(), []string{"sh", "-c", "echo a; until [ -e go ]; do sleep 0.02; done; echo b; exit 4"}, nil)
	assertNoError(t, err)
	assertNoError(t, f.client.Close())
	second := f.connectSandbox(first.ID())
	f.runScript(second, ": >go")
	job, err = second.GetJob(t.Context(), job.ID())
	assertNoError(t, err)
	var stdout bytes.Buffer
	if assertError(t, job.FollowOutput(t.Context(), &stdout, io.Discard), "status 4"); stdout.String() != "a\nb\n" {
		t.Errorf("got %q, expected both lines", &stdout)
	}
}

func TestCommandRecreatesRemovedWorkspace(t *testing.T) {
	f := newFixture(t)
	for _, env := range []map[string]string{nil, {"A": "sent as a file"}} {
		sb := f.createSandbox(&rfb.CreateOptions{Env: env})
		dir := f.fake.GetDir(sb.ID())
		assertNoError(t, os.RemoveAll(dir))
		if got := f.runScript(sb, "pwd"); got != dir+"\n" {
			t.Errorf("got %q, expected %q", got, dir)
		}
	}
}
