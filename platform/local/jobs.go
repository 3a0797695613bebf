//go:build linux && (amd64 || arm64)

package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/platform/local/internal/pid1"
)

// A job's files are in the store, where the sandbox cannot change them. Process 1
// writes them, and holds a lock on the status file while the job runs.
const (
	jobsDir           = "jobs"
	jobStatusFile     = "status"
	startMarkerSuffix = ".start"

	jobWaitTimeout     = 10 * time.Second
	maxJobPollInterval = 20 * time.Millisecond
)

var jobLogNames = [2]string{"stdout", "stderr"}

func (g *guest) StartJob(ctx context.Context, cmd driver.Command) (id string, err error) {
	c, err := g.dial(ctx)
	if err != nil {
		return "", err
	}
	defer c.close()
	id = fmt.Sprintf("%013x%.4s", time.Now().UnixMicro(), generateName()) // sorts by age
	os.Mkdir(g.join(jobsDir), 0o700)                                      // a failure shows below
	fds := descriptorSet{err: os.Mkdir(g.join(jobsDir, id), 0o700)}
	defer fds.closeExcept()
	createFile := func(name string) int {
		return fds.add(syscall.Open(g.join(jobsDir, id, name), syscall.O_WRONLY|syscall.O_CREAT|syscall.O_CLOEXEC, 0o600))
	}
	stdin, _ := fds.createPipe()
	child, logs := []int{stdin}, []int{}
	for _, name := range jobLogNames {
		readEnd, writeEnd := fds.createPipe()
		child, logs = append(child, writeEnd), append(logs, readEnd, createFile(name), createFile(name+startMarkerSuffix))
	}
	status := createFile(jobStatusFile)
	if err = g.store.wrapError(cmp.Or(fds.err, syscall.Flock(status, syscall.LOCK_EX))); err == nil {
		_, err = g.requestRun(c, id, cmd, append(append(child, status), logs...))
	}
	if err != nil {
		g.platform.config.Background.RunCleanup(func() {
			g.killCommand(context.Background(), id)
			g.store.removeTree(path.Join(sandboxesDir, g.id, jobsDir), id)
		})
		return "", err
	}
	return id, nil
}

func (g *guest) ListJobs(context.Context) ([]string, error) {
	ids, err := g.store.listNames(path.Join(sandboxesDir, g.id, jobsDir))
	if errors.Is(err, fs.ErrNotExist) {
		_, err = g.readRecord()
	}
	return ids, g.store.wrapError(err)
}

func (g *guest) KillJob(ctx context.Context, id string) error {
	if _, err := g.readJobStatus(id); err != nil {
		return err
	}
	return g.killCommand(ctx, id)
}

// readJobStatus reads the sizes last, so that those of a finished job are final.
func (g *guest) readJobStatus(id string) (status driver.JobStatus, err error) {
	if !validName.MatchString(id) {
		return status, errNoJob
	}
	unlock, err := lockPath(g.join(jobsDir, id, jobStatusFile), syscall.LOCK_SH|syscall.LOCK_NB)
	if status.Running = errors.Is(err, syscall.EWOULDBLOCK); err == nil {
		unlock()
	} else if !status.Running {
		return status, g.wrapJobError(err)
	}
	var sizes [3]int64
	for i, name := range []string{jobStatusFile, jobLogNames[0], jobLogNames[1]} {
		if sizes[i], err = getFileSize(g.join(jobsDir, id, name)); err != nil {
			return status, g.wrapJobError(err)
		}
	}
	status.ExitCode, status.End = -1, driver.JobCursor{Stdout: sizes[1], Stderr: sizes[2]}
	if !status.Running {
		exit := convertExit(cmp.Or(pid1.Exit(sizes[0]), pid1.Exit(syscall.SIGKILL))) // without one, it ended with the sandbox's processes
		status.ExitCode, status.TimedOut, status.Signal = exit.Code, exit.TimedOut, exit.Signal
	}
	return status, nil
}

var errNoJob = driver.MarkNotRun(driver.NewRemoteError(driver.ErrNotFound, "the sandbox has no such job"))

func (g *guest) wrapJobError(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return errNoJob
	}
	return g.store.wrapError(err)
}

func getFileSize(path string) (int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (g *guest) ReadJob(ctx context.Context, id string, opts driver.JobReadOptions) (*driver.JobOutput, error) {
	status, err := g.waitForJob(ctx, id, opts)
	if err != nil {
		return nil, err
	}
	output, cursor := &driver.JobOutput{Status: status}, opts.Cursor
	stdoutSize, stderrSize := driver.SplitOutputLimit(opts.MaxBytes, max(0, status.End.Stdout-cursor.Stdout), max(0, status.End.Stderr-cursor.Stderr))
	var stdoutErr, stderrErr error
	output.Stdout, output.Next.Stdout, stdoutErr = readLog(g.join(jobsDir, id, jobLogNames[0]), cursor.Stdout, stdoutSize)
	output.Stderr, output.Next.Stderr, stderrErr = readLog(g.join(jobsDir, id, jobLogNames[1]), cursor.Stderr, stderrSize)
	output.DroppedByteCount = output.Next.Stdout - cursor.Stdout + output.Next.Stderr - cursor.Stderr - int64(len(output.Stdout)+len(output.Stderr))
	return output, g.wrapJobError(cmp.Or(stdoutErr, stderrErr))
}

func (g *guest) waitForJob(ctx context.Context, id string, opts driver.JobReadOptions) (driver.JobStatus, error) {
	start := time.Now()
	for interval := time.Millisecond / 2; ; interval = min(2*interval, maxJobPollInterval) {
		status, err := g.readJobStatus(id)
		hasOutput := status.End.Stdout > opts.Cursor.Stdout || status.End.Stderr > opts.Cursor.Stderr
		if err = cmp.Or(err, ctx.Err()); err != nil || !opts.Wait || !status.Running || hasOutput || time.Since(start) > jobWaitTimeout {
			return status, err
		}
		driver.Sleep(ctx, interval)
	}
}

// readLog returns up to size bytes from offset or, if that has been dropped, from the oldest that remain.
func readLog(path string, offset int64, size int) (data []byte, next int64, err error) {
	if size == 0 {
		return nil, offset, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, offset, err
	}
	defer file.Close()
	start, _ := getFileSize(path + startMarkerSuffix) // a failure shows below
	offset, data = max(offset, start), make([]byte, size)
	count, err := file.ReadAt(data, offset)
	if err != nil && err != io.EOF {
		return nil, offset, err
	}
	start, err = getFileSize(path + startMarkerSuffix) // more may have been dropped during the read
	return data[min(int64(count), max(0, start-offset)):count], offset + int64(count), err
}
