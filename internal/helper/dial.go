package helper

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
	"github.com/rfb/rfb/internal/wire"
)

// A Stream carries one session. Close may be repeated, and interrupts Read and Write. The value must be comparable.
type Stream = io.ReadWriteCloser

// A DialFunc installs the helper if necessary, and opens a session. ctx bounds only the dial.
type DialFunc func(ctx context.Context) (Stream, error)

// An EvalFunc evaluates a Python expression in the stock agent's process.
type EvalFunc = func(ctx context.Context, code string, cmd driver.Command) (*driver.ExecResult, error)

// ErrNotInstalled, from a DialFunc, selects shell emulation.
var ErrNotInstalled = errors.New("the helper cannot be installed")

// GreetingPrefix starts the helper's first line on a socket or on stdout.
const GreetingPrefix = "rfb-helper "

// maxArgumentSize is below Linux's limit, by more than a variable's name.
const maxArgumentSize = 128<<10 - 32

func newInstallError(reason string) error {
	return driver.MarkNotRun(driver.NewRemoteError(ErrNotInstalled, "%v: %.300s", ErrNotInstalled, shell.SanitizeMessage(reason)))
}

// getModuleExpression returns a Python expression whose value is the helper's module.
// Unless mayInstall is set, it is short, and raises KeyError if the module is not loaded.
func getModuleExpression(mayInstall bool) string {
	if !mayInstall {
		return fmt.Sprintf(`__import__("sys").modules[%q]`, getModuleName())
	}
	return fmt.Sprintf(`(lambda sys, name: sys.modules.get(name) or (lambda module: (exec(%s, vars(module)), `+
		`sys.modules.setdefault(name, module))[1])(type(sys)(name)))(__import__("sys"), %q)`, wire.AppendString(nil, getSource()), getModuleName())
}

// A greeting is the helper's first line on a stream.
type greeting struct {
	inputOffset int64     // how much of the session's input it has
	rest        io.Reader // of the stream
}

// runHandshake writes request, and waits for the greeting. Otherwise it closes stream, and returns what came instead.
func runHandshake(ctx context.Context, stream Stream, request []byte) (_ *greeting, reply []byte, err error) {
	const maxReplySize = 1 << 20
	in := wire.NewReader(stream)
	stop := context.AfterFunc(ctx, func() { stream.Close() })
	if _, err = stream.Write(request); err == nil {
		reply, err = in.ReadLine(maxReplySize)
	}
	number, isGreeting := strings.CutPrefix(string(reply), GreetingPrefix)
	if offset, parseErr := strconv.ParseInt(number, 10, 64); stop() && isGreeting && parseErr == nil {
		buffered, _ := in.Take(in.Buffered())
		return &greeting{offset, io.MultiReader(bytes.NewReader(buffered), stream)}, nil, nil
	}
	if stream.Close(); err != nil || ctx.Err() != nil {
		return nil, nil, driver.WrapIOError(ctx, err)
	}
	return nil, reply, nil
}

// GetStdioArgv returns a command that serves one session on its stdin and stdout. Pass those to [StartStdio].
func GetStdioArgv(python string) []string {
	// As an argument, the source would match the patterns of a user's "pkill -f".
	return []string{python, "-I", "-S", "-c", fmt.Sprintf("import sys; exec(sys.stdin.buffer.read(%d)); serve_stdio()", len(getSource()))}
}

// StartStdio completes a [DialFunc] that has started [GetStdioArgv]. After an error, stream is closed.
func StartStdio(ctx context.Context, stream Stream) (Stream, error) {
	greeting, reply, err := runHandshake(ctx, stream, []byte(getSource()))
	switch {
	case greeting != nil: // nothing follows it before a request
		return stream, nil
	case ctx.Err() != nil:
		return nil, err
	case err != nil: // the program has exited
		return nil, newInstallError(err.Error())
	}
	return nil, newInstallError(string(reply))
}

// getOutput returns the stdout of an eval or a command of the relay.
func getOutput(result *driver.ExecResult, err error) ([]byte, error) {
	switch {
	case err != nil:
		return nil, err
	case result.TimedOut:
		return nil, errUnresponsive
	case result.ExitCode != 0:
		stderr := bytes.TrimSpace(result.Stderr) // a traceback, whose other lines may quote the request
		return nil, driver.NewRemoteError(nil, "the helper failed with exit code %d: %.300s",
			result.ExitCode, shell.SanitizeMessage(string(stderr[bytes.LastIndexByte(stderr, '\n')+1:])))
	}
	return result.Stdout, nil
}

// checkOpened converts the reply to open_relay.
func checkOpened(reply []byte, err error) error {
	switch {
	case err == nil && string(reply) == "open":
		return nil
	case err == nil:
		return newInstallError(string(reply))
	case driver.ClassifyError(err).Class == driver.ClassRemote && !errors.Is(err, driver.ErrNotFound):
		return newInstallError(err.Error())
	}
	return err
}

// NewEvalDial relays sessions through the stock agent's Python eval.
func NewEvalDial(eval EvalFunc) DialFunc {
	evaluate := func(ctx context.Context, code string) ([]byte, error) {
		return getOutput(eval(ctx, code, driver.Command{Timeout: exchangeTimeout}))
	}
	return func(ctx context.Context) (Stream, error) {
		name := rand.Text() // forks share the helper's state, so it cannot create unique names
		openRelay := func(mayInstall bool) error {
			return checkOpened(evaluate(ctx, fmt.Sprintf("%s.open_relay(%q)", getModuleExpression(mayInstall), name)))
		}
		err := openRelay(false)
		if isNotInstalled(err) {
			err = openRelay(true)
		}
		if err != nil {
			return nil, err
		}
		return newRelay(func(ctx context.Context, e exchange) ([]byte, error) {
			return evaluate(ctx, fmt.Sprintf(`%s.exchange("%s",%s,"%s")`,
				getModuleExpression(false), name, strings.Join(e.getNumbers(), ","), base64.StdEncoding.EncodeToString(e.input)))
		}), nil
	}
}

// daemonLauncher moves the source out of the argument list; see GetStdioArgv.
const daemonLauncher = `import os, sys; os.execve(sys.executable, [sys.executable, "-I", "-S", "-c", ` +
	`"import os; exec(os.environ.pop('_rfb'))"], dict(os.environ, _rfb=sys.argv[1]))`

// NewExecDial relays sessions through commands, to a helper that runs as a daemon.
// run's programs must all have the same parent process.
func NewExecDial(run shell.Runner, python string) DialFunc {
	runPython := func(ctx context.Context, input []byte, args ...string) ([]byte, error) {
		argv := []string{"env"} // Python decodes its arguments slowly, and its variables not at all
		for chunk := range slices.Chunk(input, maxArgumentSize/4*3) {
			argv = append(argv, fmt.Sprintf("_rfb_input%02d=%s", len(argv), base64.StdEncoding.EncodeToString(chunk)))
		}
		return getOutput(run(ctx, slices.Concat(argv, []string{python, "-I", "-S", "-c"}, args), exchangeTimeout))
	}
	return func(ctx context.Context) (Stream, error) {
		prefix := []string{getClientSource(), getModuleName(), rand.Text()}
		reply, err := runPython(ctx, nil, prefix...)
		if err == nil && string(reply) == "lost" {
			if _, err = runPython(ctx, nil, daemonLauncher, fmt.Sprintf("%sserve_daemon(%q)", getSource(), getModuleName())); err == nil {
				reply, err = runPython(ctx, nil, prefix...)
			}
		}
		if err := checkOpened(reply, err); err != nil {
			return nil, err
		}
		return newRelay(func(ctx context.Context, e exchange) ([]byte, error) {
			return runPython(ctx, e.input, slices.Concat(prefix, e.getNumbers())...)
		}), nil
	}
}
