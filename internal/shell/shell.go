// Package shell emulates files, environment, standard input, exact output and
// detached jobs on a guest that can only run an argument list.
//
// Each call runs one of the POSIX scripts in scripts/, with its values as
// arguments. They need Linux, with the usual GNU programs or BusyBox.
//
// # Commands and jobs
//
// Every command runs as a job under supervise.sh. The supervisor is a child of
// the call that started it, which reaps it, and has its own session, so it also
// survives that call. A foreground command has a lease: it is killed 40 to 50
// seconds after its client's last call, and its files are removed.
//
// After a command exits, the output of its background processes is stored until
// it pauses for 0.2 seconds (0.6 once it has flowed), and for at most 5 seconds.
//
// Live stdin and signals take one call each; see [Control]. A connection to a port
// is a command with live stdin that runs relay.sh.
//
// # Job directories
//
// A job is stored in ${TMPDIR:-/tmp}/.rfb-job2-ID, of mode 0700. Later processes
// read it, so a change to its layout needs a new format number in that name.
//
// The files out.OFFSET and err.OFFSET are segments of its stdout and stderr,
// named by their first byte's offset. A missing range was dropped: a stream keeps
// at most 48 MiB and its current segment, and a failed write leaves a gap of one
// byte. The job's state is in the names of empty files:
//
//	owner.PID-TICKS  the supervising shell, and when that process started
//	group.PID-TICKS  the command, which leads a session
//	tag.NUMBER       the RLIMIT_LOCKS that the command's descendants inherit
//	lease            a foreground command; its client updates the modification time
//	stop.REASON      the job was told to stop: "signal" or "timeout"
//	over.END         the command has exited
//	lost.STREAM      the end of "out" or "err" could not be stored
//	exit.END         the output is final; END is a code, "signal-NUMBER" or "timeout"
//
// A job with no exit and no running owner has exited. Other files are the
// supervisor's own.
//
// Format 1, in .rfb-job1-ID, is still read and killed. It has the single files
// "out" and "err", no tag or lease, and "signal" without a number as an END.
package shell

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// A Runner runs argv, with no stdin, directory or environment of ours. Its
// output may be lossy text with stderr mixed in, and its exit code is not
// trusted. It must allow overlapping calls.
type Runner func(ctx context.Context, argv []string, timeout time.Duration) (*driver.ExecResult, error)

// An EnvRunner is a Runner that also sets environment variables, and keeps their
// values out of every argument list.
type EnvRunner func(ctx context.Context, argv []string, env map[string]string, timeout time.Duration) (*driver.ExecResult, error)

// Config describes a guest.
type Config struct {
	Run        Runner
	Background *driver.Background // finishes cleanups
	MaxRequest int                // bytes of all arguments of one call, as JSON; zero is no limit
	MaxReply   int                // bytes of stdout that one call carries intact; zero is no limit
	Workdir    string             // "" is ${TMPDIR:-/tmp}/workspace, created on demand; "." is where Run starts commands
	Env        map[string]string  // added to every command's environment

	// RunWithEnv may be nil. A command's Env is then briefly in an argument list.
	RunWithEnv EnvRunner

	// Refresh is the sandbox's [driver.Sandbox.Refresh], or nil. It ends retries
	// early, where a stopped sandbox and a temporary failure give the same error.
	Refresh func(context.Context) (stale bool, err error)

	// MaxCallDuration is the longest that one call may take; zero is no limit.
	// A script that may take longer runs as a polled job.
	MaxCallDuration time.Duration

	// MaxHeldCalls is how many start calls may stay open until their command exits,
	// even after the client disconnects; -1 is no limit. Set it if PID 1 reaps no
	// orphans. With zero, a start call lasts at most 20 seconds.
	MaxHeldCalls int

	// PutFile and GetFile, if set, carry large files. The Shell makes their transfers atomic and verifies them.
	PutFile PutFunc
	GetFile GetFunc
	// RunAsRoot, if set, repeats a transfer after a permission error. New files belong to Run's user.
	RunAsRoot Runner
	// MapsWorkspace resolves /workspace in a file's path to Workdir, as the RFB guests do.
	MapsWorkspace bool
}

// A Shell runs commands and moves files in one guest. It is safe for concurrent use.
type Shell struct {
	config       Config
	leaseTimeout time.Duration
	checked      atomic.Pointer[error]
	checkReply   atomic.Pointer[reply] // nil until Check has succeeded
	pollCount    atomic.Int64          // in flight
	workdir      atomic.Pointer[string]

	root      driver.Lazy[*Shell] // runs on Config.RunAsRoot
	fileOwner string              // "UID:GID" for the files that a root Shell creates
}

var _ driver.Guest = (*Shell)(nil)

// New returns a Shell. It sends nothing.
func New(config Config) *Shell {
	config.Background = cmp.Or(config.Background, new(driver.Background))
	return &Shell{config: config, leaseTimeout: leaseTimeout}
}

// GetWorkdir returns the absolute path at which relative ones start.
func (s *Shell) GetWorkdir(ctx context.Context) (string, error) {
	if dir := s.workdir.Load(); dir != nil {
		return *dir, nil
	}
	reply, err := s.callIdempotent(ctx, workdirScript, callTimeout)
	if err != nil {
		return "", err
	}
	dir := strings.TrimSuffix(string(reply.sections["data"].data), "\n")
	if !strings.HasPrefix(dir, "/") {
		return "", driver.NewDecodeError("the guest's working directory %.100q is not absolute", dir)
	}
	s.workdir.Store(&dir)
	return dir, nil
}

// Check returns nil if the image has everything that a Shell uses, and otherwise
// an error that matches errors.ErrUnsupported and says what is missing. The first
// definite result is cached.
func (s *Shell) Check(ctx context.Context) error {
	if answer := s.checked.Load(); answer != nil {
		return *answer
	}
	reply, err := s.callIdempotent(ctx, checkScript, callTimeout)
	if err == nil {
		s.checkReply.Store(reply)
	}
	if errors.Is(err, errNoFrame) {
		err = errNoShell
	}
	if err == nil || errors.Is(err, errors.ErrUnsupported) {
		s.checked.Store(&err)
	}
	return driver.MarkNotRun(err)
}

// AddSignalReset returns argv changed to run with the default action for SIGINT, if Check found that it is ignored.
func (s *Shell) AddSignalReset(argv []string) []string {
	if s.checkReply.Load().hasSection("signal-reset") {
		return append([]string{"env", "--default-signal=INT,QUIT"}, argv...)
	}
	return argv
}
