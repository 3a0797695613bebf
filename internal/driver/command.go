package driver

import (
	"context"
	"io"
	"time"
)

// A Command is a program to run.
type Command struct {
	Argv        []string
	Dir         string            // empty is the workspace
	Env         map[string]string // added to the guest's environment
	Stdin       io.Reader         // read to EOF before the program starts; nil is empty
	Timeout     time.Duration     // zero is none; Exec always has one
	MaxOutput   int               // Exec only: stdout and stderr together
	Interactive bool              // Stream only: keep stdin open for SendInput where the guest can
	PTY         bool

	// OpenStdin and Terminal are set only if GuestCapabilities allows them. Terminal output is Stdout.
	OpenStdin bool
	Terminal  *TerminalSize
	// MergeOutput, in Start, gives the program one descriptor for stdout and stderr.
	MergeOutput bool
	// StderrOnFailure, in Start, allows the guest to omit stderr if the exit code is 0.
	StderrOnFailure bool
	// ReuseBuffers lets Next overwrite the previous event's Data.
	ReuseBuffers bool
	// ImplicitTimeout means that the caller set no Timeout, so ZBRT's eval sends none.
	ImplicitTimeout bool
}

// An ExecResult is a command's output and exit status. ExitCode is -1 after a signal or a timeout.
type ExecResult struct {
	ExitCode       int
	Stdout, Stderr []byte
	TimedOut       bool
	Signal         string // without "SIG", as in "KILL"; empty if the guest reports none
}

// A Process is a running command. Next has one caller; the other methods may run concurrently with it.
type Process interface {
	Interactive
	// Next returns Started, then output, then Exit, then io.EOF.
	Next() (Event, error)
	SendInput(text string) error
	// Stop kills the process and its descendants. The events up to Exit still arrive.
	Stop() error
	// Close kills the process if it is running, and releases its resources. It
	// may wait for the guest, and fails if the process may still be running.
	Close() error
}

// EventKind is the type of an Event.
type EventKind string

// The kinds of Event.
const (
	Started EventKind = "started"
	Stdout  EventKind = "stdout"
	Stderr  EventKind = "stderr"
	Exit    EventKind = "exit"
)

// An Event is a Process's start, a chunk of its output, or its exit.
type Event struct {
	Kind     EventKind
	Data     []byte
	Code     int
	TimedOut bool
	Signal   string // as in ExecResult
	// Altered, with Exit, means that the guest may have replaced output that is not UTF-8.
	Altered bool
}

// Jobs runs commands that outlive the client. An unknown id is ErrNotFound.
type Jobs interface {
	// StartJob starts cmd, with its Dir, Env and Timeout. If ctx ends first, the job is removed.
	StartJob(ctx context.Context, cmd Command) (id string, err error)
	// ListJobs returns the IDs of running and finished jobs, oldest first.
	ListJobs(ctx context.Context) ([]string, error)
	ReadJob(ctx context.Context, id string, opts JobReadOptions) (*JobOutput, error)
	// KillJob returns once the job and its descendants have exited. Its output remains.
	KillJob(ctx context.Context, id string) error
}

// A JobCursor contains byte offsets into a job's stdout and stderr.
type JobCursor struct{ Stdout, Stderr int64 }

// JobReadOptions selects the output that ReadJob returns.
type JobReadOptions struct {
	Cursor   JobCursor
	MaxBytes int  // of both streams; zero reads only the status; the guest may return less
	Wait     bool // long-poll for new output or the exit; the result may still be empty
}

// JobOutput is a job's status and a range of its output.
type JobOutput struct {
	Status           JobStatus
	Stdout, Stderr   []byte
	Next             JobCursor // equals Status.End once all output has been read
	DroppedByteCount int64     // between the cursor and the returned data
}

// IsDone reports whether the job has exited and no output follows o.Next.
func (o *JobOutput) IsDone() bool {
	return !o.Status.Running && o.Next.Stdout >= o.Status.End.Stdout && o.Next.Stderr >= o.Status.End.Stderr
}

// JobStatus contains a job's state and exit status.
type JobStatus struct {
	Running  bool
	ExitCode int // -1 while running, and after a signal or a timeout
	TimedOut bool
	Signal   string
	End      JobCursor // the total size of each stream so far
}
