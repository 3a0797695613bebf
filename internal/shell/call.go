package shell

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/driver"
)

// Timeouts for one call in the guest.
const (
	callTimeout     = time.Minute
	treeCallTimeout = 10 * time.Minute
)

const (
	maxArgumentBytes    = 128<<10 - 4 // Linux's limit, rounded down to whole groups of base64
	maxInputChunkBytes  = 1 << 20     // bytes of input in one call; Linux allows 2 MiB of arguments
	maxOutputChunkBytes = 2 << 20     // bytes of output in one call
	frameOverheadBytes  = 2 << 10     // bytes of a reply that are not data
)

// launcher passes the script as an argument, so that a shell without variables
// cannot run any of it and is detected by printing a literal "$#".
const launcher = `echo "` + beginMarker + `$#"; eval "$1"`

var errNoShell = driver.NewUnsupportedError("the image has no POSIX shell (sh)")

// A request is one run of a script.
type request struct {
	script  script
	args    []string
	env     map[string]string // requires Config.RunWithEnv
	timeout time.Duration
}

// call runs a script, and fails unless the script succeeds.
func (s *Shell) call(ctx context.Context, script script, timeout time.Duration, args ...string) (*reply, error) {
	if limit := s.config.MaxCallDuration; limit > 0 && timeout <= callTimeout {
		timeout = min(timeout, limit)
	}
	return s.send(ctx, request{script: script, args: args, timeout: timeout})
}

// callWithRetry is call for an idempotent script.
func (s *Shell) callWithRetry(ctx context.Context, script script, timeout time.Duration, args ...string) (reply *reply, err error) {
	err = s.retry(ctx, func() (err error) {
		reply, err = s.call(ctx, script, timeout, args...)
		return err
	})
	return reply, err
}

// retry is [driver.Retry], but stops once the sandbox is suspended or deleted.
func (s *Shell) retry(ctx context.Context, request func() error) error {
	var finalErr error
	retryErr := driver.Retry(ctx, func() error {
		err := request()
		if driver.IsTransient(err) && s.config.Refresh != nil {
			if stale, refreshErr := s.config.Refresh(ctx); stale || errors.Is(refreshErr, driver.ErrNotFound) {
				finalErr, err = err, nil
			}
		}
		return err
	})
	return cmp.Or(finalErr, retryErr)
}

func (s *Shell) send(ctx context.Context, req request) (*reply, error) {
	if err := ctx.Err(); err != nil {
		return nil, driver.MarkNotRun(err)
	}
	if slices.ContainsFunc(req.args, hasNUL) {
		return nil, driver.NewValidationError("a path or pattern contains a NUL byte")
	}
	var result *driver.ExecResult
	var err error
	switch argv, limit := s.buildArgv(req.script, req.args), s.config.MaxCallDuration; {
	case limit > 0 && req.timeout > limit:
		result, err = s.exec(ctx, driver.Command{Argv: argv, Timeout: req.timeout})
	case req.env != nil:
		result, err = s.config.RunWithEnv(ctx, argv, req.env, req.timeout)
	default:
		result, err = s.config.Run(ctx, argv, req.timeout)
	}
	switch {
	case err != nil && errors.Is(err, fs.ErrNotExist) && driver.ClassifyError(err).Class == driver.ClassRemote:
		return nil, errNoShell
	case err != nil:
		return nil, err
	case result.TimedOut:
		return nil, driver.NewTransportError(fmt.Errorf("the guest did not finish within %v: %w", req.timeout, context.DeadlineExceeded))
	}
	return parseReply(result)
}

// limitWait shortens a wait in the guest to fit Config.MaxCallDuration.
func (s *Shell) limitWait(wait time.Duration) time.Duration {
	if s.config.MaxCallDuration == 0 {
		return wait
	}
	return min(wait, s.config.MaxCallDuration/2)
}

func hasNUL(text string) bool { return strings.Contains(text, "\x00") }

func (s *Shell) buildArgv(script script, args []string) []string {
	workdir := s.config.Workdir
	if workdir != "" && workdir != "." {
		workdir = formatOperand(workdir)
	}
	argv := []string{"sh", "-c", launcher, "sh", script(), workdir}
	if !slices.ContainsFunc(args, func(arg string) bool { return !utf8.ValidString(arg) }) {
		return append(append(argv, ""), args...)
	}
	argv = append(argv, "escaped")
	for _, arg := range args {
		argv = append(argv, escapeBytes(arg))
	}
	return argv
}

// escapeBytes returns ASCII that printf's %b turns back into text.
func escapeBytes(text string) string {
	var escaped []byte
	for _, b := range []byte(text) {
		if b == '\\' || b >= utf8.RuneSelf {
			escaped = fmt.Appendf(escaped, `\0%03o`, b)
		} else {
			escaped = append(escaped, b)
		}
	}
	return string(escaped)
}

// formatOperand returns path in a form that no program parses as an option.
func formatOperand(path string) string {
	if strings.HasPrefix(path, "/") {
		return path
	}
	return "./" + path
}

// getInputCapacity returns how many bytes of input fit in a call beside args.
func (s *Shell) getInputCapacity(script script, args ...string) int {
	if s.config.MaxRequest == 0 {
		return maxInputChunkBytes
	}
	const variableBytes = 256 // for the numbers and separators that come with the input
	fixed, _ := json.Marshal(s.buildArgv(script, args))
	return max(0, min(maxInputChunkBytes, (s.config.MaxRequest-len(fixed)-variableBytes)/4*3))
}

// getOutputCapacity returns how many bytes of output fit in a reply.
func (s *Shell) getOutputCapacity() int {
	if s.config.MaxReply == 0 {
		return maxOutputChunkBytes
	}
	// A line of base64 contains 57 bytes in 76 characters, and may end in CRLF.
	return max(57, min(maxOutputChunkBytes, (s.config.MaxReply-frameOverheadBytes)/78*57))
}

// encodeArguments returns data in base64, as arguments.
func encodeArguments(data []byte) []string {
	var args []string
	for chunk := range slices.Chunk(data, maxArgumentBytes/4*3) {
		args = append(args, base64.StdEncoding.EncodeToString(chunk))
	}
	return args
}

func formatInt[N int | int64](n N) string { return strconv.FormatInt(int64(n), 10) }
