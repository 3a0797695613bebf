// Package agenttools is a language model's tool set for one sandbox, on any platform:
// a shell that keeps its state, background jobs, and reading, editing and searching files.
//
// Give each [Tool]'s name, description and schema to the model, and pass the model's
// arguments to Call. Calls may run concurrently.
package agenttools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"time"

	"github.com/rfb/rfb"
)

const (
	defaultMaxOutput = 30_000
	minMaxOutput     = 1000
	defaultTimeout   = 2 * time.Minute
	// queryTimeout bounds the requests that take no timeout from the model.
	queryTimeout = time.Minute
)

// Options configures [NewTools].
type Options struct {
	Dir       string        // where relative paths and new sessions start; default: the workspace
	MaxOutput int           // bytes of output in one result, at least 1,000; default: 30,000
	Timeout   time.Duration // of a script, unless the model sets one; default: 2 minutes

	// Capabilities selects the tools. If it is nil, NewTools queries the sandbox.
	Capabilities *rfb.Capabilities
}

// A toolSet is the state that the tools of one sandbox share.
type toolSet struct {
	Options
	sandbox *rfb.Sandbox

	locks      sync.Map // of chan struct{}, by name
	shellPath  string   // guarded by the lock "shell"
	jobCursors sync.Map // of rfb.JobCursor, by job ID
}

// NewTools returns the tools that sb supports: run_shell; start_job, read_job and
// kill_job; read_file, write_file, edit_file, list_files and search_files. On a minimal
// image there are no jobs, and run_shell has no sessions. If sb does not respond within
// a minute, NewTools returns all tools, and their calls report the failure.
func NewTools(sb *rfb.Sandbox, opts *Options) []Tool {
	s := &toolSet{Options: *cmp.Or(opts, new(Options)), sandbox: sb}
	s.MaxOutput = max(cmp.Or(s.MaxOutput, defaultMaxOutput), minMaxOutput)
	s.Timeout = cmp.Or(s.Timeout, defaultTimeout)
	if s.Capabilities == nil {
		s.Capabilities = queryCapabilities(sb)
	}
	tools := []Tool{s.newStatelessShellTool()}
	if s.Capabilities.Jobs { // which implies a POSIX shell and its utilities
		tools = []Tool{s.newShellTool(), s.newStartJobTool(), s.newReadJobTool(), s.newKillJobTool()}
	}
	if s.Capabilities.Files {
		tools = append(tools, s.newReadTool(), s.newWriteTool(), s.newEditTool(), s.newListTool(), s.newSearchTool())
	}
	return tools
}

func queryCapabilities(sb *rfb.Sandbox) *rfb.Capabilities {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	capabilities, err := sb.GetCapabilities(ctx)
	if err != nil {
		return &rfb.Capabilities{Files: true, Jobs: true}
	}
	return &capabilities
}

// acquireLock waits for the named lock, or until ctx ends.
func (s *toolSet) acquireLock(ctx context.Context, name string) (unlock func(), err error) {
	value, _ := s.locks.LoadOrStore(name, make(chan struct{}, 1))
	lock := value.(chan struct{})
	select {
	case lock <- struct{}{}:
		return func() { <-lock }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// An inputError is a fault that the model can correct.
type inputError struct{ error }

func newInputError(format string, args ...any) error {
	return inputError{fmt.Errorf(format, args...)}
}

// convertError separates what the model can correct from a failure of the sandbox.
func convertError(err error) (Result, error) {
	if errors.Is(err, rfb.ErrNotFound) || errors.Is(err, rfb.ErrStateLost) || errors.Is(err, context.Canceled) {
		return Result{}, err
	}
	if invalid, ok := errors.AsType[inputError](err); ok {
		return Result{Text: invalid.Error(), IsError: true}, nil
	}
	if invalid, ok := errors.AsType[*rfb.ValidationError](err); ok {
		return Result{Text: "Cannot " + invalid.Op + ": " + invalid.Message, IsError: true}, nil
	}
	if remote, ok := errors.AsType[*rfb.RemoteError](err); ok {
		return Result{Text: "Cannot " + remote.Op + ": " + remote.Message, IsError: true}, nil
	}
	return Result{}, err
}

// explainFileError replaces the messages that name an SDK call, which the model does not know.
func explainFileError(name string, err error) error {
	remote, isRemote := errors.AsType[*rfb.RemoteError](err)
	switch {
	case !isRemote || errors.Is(err, rfb.ErrNotFound) || errors.Is(err, rfb.ErrStateLost):
		return err
	case errors.Is(err, fs.ErrNotExist):
		return newInputError("%.200q does not exist; list_files shows what does", name)
	case errors.Is(err, rfb.ErrIsDir):
		return newInputError("%.200q is a directory; list_files shows its contents", name)
	case strings.Contains(remote.Message, name):
		return newInputError("%s", remote.Message)
	}
	return newInputError("%.200q: %s", name, remote.Message)
}

// resolvePath applies Dir to a path from the model.
func (s *toolSet) resolvePath(name string) (string, error) {
	switch {
	case name == "":
		return "", newInputError("path is empty")
	case name == "~" || strings.HasPrefix(name, "~/"):
		return "", newInputError("path %.200q starts with ~, which only a shell expands; use an absolute or a relative path", name)
	case name[0] == '/' || s.Dir == "":
		return name, nil
	}
	return joinPath(s.Dir, name), nil
}

// joinPath keeps ".." segments, which are not lexical after a symlink.
func joinPath(dir, name string) string {
	switch {
	case name == ".":
		return dir
	case dir == ".":
		return name
	}
	return strings.TrimSuffix(dir, "/") + "/" + name
}

// convertSeconds validates the duration parameter with that name.
func convertSeconds(name string, seconds float64) (time.Duration, error) {
	const maxSeconds = 24 * 60 * 60
	if seconds < 0 || seconds > maxSeconds {
		return 0, newInputError("%s is %v, expected 0 to %d", name, seconds, maxSeconds)
	}
	return time.Duration(seconds * float64(time.Second)), nil
}
