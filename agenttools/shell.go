package agenttools

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"hash/crc32"
	"path"
	"regexp"
	"strings"

	"github.com/rfb/rfb"
)

const (
	// maxScriptSize leaves room below Linux's limit for one variable.
	maxScriptSize = 120 << 10
	// sessionProgram is one line, so that the shell's messages have the script's line numbers.
	sessionProgram = `eval "$RFB_SESSION_ENTER"; eval "$__rfb_script"; { __rfb_leave; } 2>/dev/null; exit "$__rfb_status"`
)

var (
	//go:embed scripts/enter.sh
	enterSource string
	//go:embed scripts/save.sh
	saveSource string

	commentsAndIndentation = regexp.MustCompile(`(?m)^\t*#.*\n|^\t+`)
	enterScript            = commentsAndIndentation.ReplaceAllString(enterSource, "")
	saveScript             = commentsAndIndentation.ReplaceAllString(saveSource, "")

	sessionNamePattern = regexp.MustCompile(`^[\w.-]{1,64}$`)
)

type shellInput struct {
	Script         string  `json:"script" help:"The shell code to run. It may have several lines."`
	Session        string  `json:"session,omitzero" help:"The session's name. A new name starts a new session. Default: main."`
	TimeoutSeconds float64 `json:"timeout_seconds,omitzero" help:"Kill the script and its children after this long."`
	Reset          bool    `json:"reset,omitzero" help:"Discard the session's directory, variables and functions first."`
}

func (s *toolSet) describeShellLimits() string {
	return fmt.Sprintf("There is no terminal, and stdin is empty. The default timeout is %v seconds. "+
		"Output over %d bytes loses its middle; redirect it to a file to search it.", s.Timeout.Seconds(), s.MaxOutput)
}

func (s *toolSet) newShellTool() Tool {
	description := "Run a script in the sandbox, with bash or, if that is not installed, sh. Returns stdout and stderr together, then the exit code. " +
		"The session keeps its working directory, exported variables and functions for later calls, but not other variables or shell options. " +
		"Calls in one session run one at a time. Use start_job for a server or a long build. " + s.describeShellLimits()
	return NewTool("run_shell", description, func(ctx context.Context, in shellInput) (Result, error) {
		argv, env, err := s.buildSessionCommand(ctx, in.Session, in.Script)
		if err != nil {
			return Result{}, err
		}
		env["RFB_SESSION_SAVE"] = saveScript
		if in.Reset {
			env["RFB_SESSION_RESET"] = "1"
		}
		if path.Base(argv[0]) != "bash" {
			env["RFB_SESSION_FUNCTIONS"] = formatFunctionRecords(findFunctions(in.Script))
		}
		unlock, err := s.acquireLock(ctx, "session "+env["RFB_SESSION_FILE"])
		if err != nil {
			return Result{}, err
		}
		defer unlock()
		return s.runCommand(ctx, argv, env, in.TimeoutSeconds)
	})
}

type statelessShellInput struct {
	Script         string  `json:"script" help:"The shell code to run."`
	TimeoutSeconds float64 `json:"timeout_seconds,omitzero" help:"Kill the script after this long."`
}

func (s *toolSet) newStatelessShellTool() Tool {
	description := "Run a script in the sandbox, whose image has only a minimal sh and few programs. Returns stdout, stderr and the exit code. " +
		"Each call is a new shell. " + s.describeShellLimits()
	return NewTool("run_shell", description, func(ctx context.Context, in statelessShellInput) (Result, error) {
		if err := checkScript(in.Script); err != nil {
			return Result{}, err
		}
		// The space keeps a leading '-' from being an option.
		return s.runCommand(ctx, []string{"/bin/sh", "-c", " " + in.Script}, nil, in.TimeoutSeconds)
	})
}

func checkScript(script string) error {
	switch {
	case len(script) > maxScriptSize:
		return newInputError("script has %d bytes, over the limit of %d; store it with write_file, and run that file", len(script), maxScriptSize)
	case strings.Contains(script, "\x00"):
		return newInputError(`script contains a NUL byte; to print one, use printf '\0'`)
	}
	return nil
}

// buildSessionCommand returns a command that runs script in a session, and does not save the session.
func (s *toolSet) buildSessionCommand(ctx context.Context, session, script string) (argv []string, env map[string]string, err error) {
	if session = cmp.Or(session, "main"); !sessionNamePattern.MatchString(session) {
		return nil, nil, newInputError("session is %.80q, expected 1 to 64 letters, digits, '_', '.' or '-'", session)
	}
	if err := checkScript(script); err != nil {
		return nil, nil, err
	}
	shell, err := s.findShell(ctx)
	return []string{shell, "-c", sessionProgram, path.Base(shell)}, map[string]string{
		"RFB_SESSION_ENTER":  enterScript,
		"RFB_SESSION_SCRIPT": script,
		// A session's directory is stored relative to Dir, so each Dir has its own sessions.
		"RFB_SESSION_FILE": fmt.Sprintf("%s-%08x.sh", session, crc32.ChecksumIEEE([]byte(path.Clean(s.Dir)))),
	}, err
}

// findShell queries the sandbox once, which saves a process in every later call.
func (s *toolSet) findShell(ctx context.Context) (string, error) {
	unlock, err := s.acquireLock(ctx, "shell")
	if err != nil {
		return "", err
	}
	defer unlock()
	if s.shellPath == "" {
		const query = "command -v bash || command -v sh || echo /bin/sh"
		result, err := s.sandbox.Exec(ctx, []string{"/bin/sh", "-c", query}, &rfb.ExecOptions{Timeout: queryTimeout, MaxOutput: 4096})
		if err != nil {
			return "", err
		}
		if s.shellPath = strings.TrimSpace(result.StdoutText()); s.shellPath == "" {
			return "", fmt.Errorf("agenttools: cannot find the shell of sandbox %s: %s: %q", s.sandbox, describeExit(result.ExitCode, result.Signal), result.Stderr)
		}
	}
	return s.shellPath, nil
}

func (s *toolSet) runCommand(ctx context.Context, argv []string, env map[string]string, timeoutSeconds float64) (Result, error) {
	timeout, err := convertSeconds("timeout_seconds", timeoutSeconds)
	if err != nil {
		return Result{}, err
	}
	opts := &rfb.ExecOptions{Dir: s.Dir, Env: env, Timeout: cmp.Or(timeout, s.Timeout)}
	streamLimit := s.MaxOutput / 2
	if s.Capabilities.Files { // a guest without files cannot stream output
		opts.MaxOutput, opts.KeepBothEnds, streamLimit = s.MaxOutput, true, s.MaxOutput
	}
	result, err := s.sandbox.Exec(ctx, argv, opts)
	if result == nil || err != nil && !errors.Is(err, rfb.ErrTruncated) {
		return Result{}, err
	}
	text := joinStreams(formatStream(result.Stdout, result.StdoutGap, streamLimit), formatStream(result.Stderr, result.StderrGap, streamLimit))
	if err != nil && result.StdoutGap.ByteCount+result.StderrGap.ByteCount == 0 {
		text = appendNote(text, "the sandbox dropped part of the output")
	}
	status := describeExit(result.ExitCode, result.Signal)
	if result.TimedOut {
		status = fmt.Sprintf("killed after the timeout of %v s; if it needs longer, raise timeout_seconds", opts.Timeout.Seconds())
	}
	return Result{Text: appendNote(text, "%s", status), IsError: result.ExitCode != 0}, nil
}
