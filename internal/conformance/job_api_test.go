package conformance

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb"
)

func (s *testSandbox) startScriptJob(t *testing.T, script string) *rfb.Job {
	t.Helper()
	return must(s.StartJob(t.Context(), []string{"sh", "-c", script}, &rfb.JobOptions{Dir: s.dir}))(t)
}

var _ = registerBehaviors([]behavior{
	{"a job can be found by ID and followed repeatedly", []string{"Jobs"}, func(t *testing.T, s *testSandbox) {
		id := s.startScriptJob(t, "echo a; echo e >&2; sleep 0.3; echo b; exit 4").ID()
		for range 2 {
			var stdout, stderr strings.Builder
			err := must(s.GetJob(t.Context(), id))(t).FollowOutput(t.Context(), &stdout, &stderr)
			assertEqual(t, "exit code", requireErrorAs[*rfb.ExitError](t, err).ExitCode(), 4)
			assertEqual(t, "output", stdout.String()+"|"+stderr.String(), "a\nb\n|e\n")
		}
		isListed := slices.ContainsFunc(must(s.ListJobs(t.Context()))(t), func(job *rfb.Job) bool { return job.ID() == id })
		assertEqual(t, "listed", isListed, true)
		for _, unknown := range []string{"", "missing", "../" + id, "*", id[:4]} {
			assertErrorIs(t, getError(s.GetJob(t.Context(), unknown)), rfb.ErrNotFound)
		}
		assertErrorIs(t, getError(s.StartJob(t.Context(), []string{"no-such-program"}, nil)), fs.ErrNotExist)
	}},
	{"ReadOutput pages through a job's exact output", []string{"Jobs"}, func(t *testing.T, s *testSandbox) {
		data := getAllByteValues()
		requireNoError(t, s.WriteFile(t.Context(), s.joinPath("data"), data, nil))
		job := s.startScriptJob(t, "cat data; cat data >&2; exit 3")
		var stdout, stderr []byte
		output := new(rfb.JobOutput)
		waitUntil(t, "the output is read", func() bool {
			output = must(job.ReadOutput(t.Context(), output.Next, 100))(t)
			if size := len(output.Stdout) + len(output.Stderr); size > 100 || !output.Done && output.ExitCode != -1 {
				t.Fatalf("got %d bytes and %+v", size, output)
			}
			stdout, stderr = append(stdout, output.Stdout...), append(stderr, output.Stderr...)
			return output.Done
		})
		assertEqual(t, "streams", [][]byte{stdout, stderr}, [][]byte{data, data})
		assertEqual(t, "exit code", output.ExitCode, 3)
		assertEqual(t, "status", must(job.GetStatus(t.Context()))(t), rfb.JobStatus{ExitCode: 3, End: rfb.JobCursor{Stdout: 256, Stderr: 256}})
	}},
	{"a job survives a canceled FollowOutput and ends at Kill", []string{"Jobs"}, func(t *testing.T, s *testSandbox) {
		job := s.startScriptJob(t, "echo started; sleep 600")
		ctx, cancel := context.WithCancel(t.Context())
		assertErrorIs(t, job.FollowOutput(ctx, cancelingWriter(cancel), nil), context.Canceled)
		assertEqual(t, "running", must(job.GetStatus(t.Context()))(t).Running, true)
		requireNoError(t, errors.Join(job.Kill(t.Context()), job.Kill(t.Context())))
		output := must(job.ReadOutput(t.Context(), rfb.JobCursor{}, 0))(t)
		assertEqual(t, "output", []any{string(output.Stdout), output.Done, output.ExitCode}, []any{"started\n", true, -1})
	}},
	{"a job's Timeout is reported", []string{"Jobs"}, func(t *testing.T, s *testSandbox) {
		job := must(s.StartJob(t.Context(), []string{"sleep", "600"}, &rfb.JobOptions{Timeout: 200 * time.Millisecond}))(t)
		assertEqual(t, "TimedOut", requireErrorAs[*rfb.ExitError](t, job.FollowOutput(t.Context(), nil, nil)).TimedOut(), true)
	}},
	{"KeepBothEnds omits the middle of each stream", []string{"utilities"}, func(t *testing.T, s *testSandbox) {
		result, err := s.Exec(t.Context(), []string{"sh", "-c", "seq 100000; echo why >&2; exit 2"}, &rfb.ExecOptions{MaxOutput: 24, KeepBothEnds: true})
		assertErrorIs(t, err, rfb.ErrTruncated)
		assertEqual(t, "result", result, &rfb.ExecResult{
			ExitCode: 2, Stdout: []byte("1\n2\n3\n4\n5\n99\n100000\n"), Stderr: []byte("why\n"), StdoutGap: rfb.Gap{Offset: 10, ByteCount: 588895 - 20},
		})
	}},
	{"Output stops at MaxOutput", []string{"utilities"}, func(t *testing.T, s *testSandbox) {
		cmd := s.Command(t.Context(), "yes")
		cmd.MaxOutput = 1000
		output, err := cmd.Output()
		assertErrorIs(t, err, rfb.ErrTruncated)
		assertEqual(t, "output", output, bytes.Repeat([]byte("y\n"), 500))
	}},
}...)

// A cancelingWriter cancels a context at the first output.
type cancelingWriter context.CancelFunc

func (cancel cancelingWriter) Write(data []byte) (int, error) {
	cancel()
	return len(data), nil
}
