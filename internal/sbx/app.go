// Package sbx is the sbx command line: its syntax, its commands and its output.
// It reaches sandboxes only through the SDK's public API.
package sbx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime/debug"
	"strings"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/sbx/envfile"
)

const (
	// gcPercent keeps a transfer's peak memory near the buffers that it has in flight.
	gcPercent = 50
	// largeHeapGCPercent keeps the peak near the output that --json has buffered.
	largeHeapGCPercent = 5
)

// An app is one invocation of sbx.
type app struct {
	*commandLine
	version   string
	json      bool
	stdout    io.Writer
	stderr    io.Writer
	log       *platformLog
	exitCode  int // when no error decides it
	interrupt context.CancelCauseFunc

	provider *provider
	client   *rfb.RfbClient
}

// Main runs sbx with the words after its name, and returns its exit code.
// An empty version means that of the module.
func Main(version string, words []string) int {
	debug.SetGCPercent(gcPercent)
	a := &app{version: cmp.Or(version, getModuleVersion()), json: hasJSONFlag(words)}
	ctx := a.newSignalContext()
	a.stdout, a.stderr = cancelableWriter{ctx, os.Stdout}, cancelableWriter{ctx, os.Stderr}
	a.log = &platformLog{output: a.stderr}
	err := a.dispatch(ctx, words)
	switch leakErr := a.closeClient(); {
	case leakErr == nil:
	case err == nil:
		a.printWarning("%s", formatError(leakErr))
	default:
		err = fmt.Errorf("%w; %s", err, formatError(leakErr))
	}
	if err != nil {
		a.exitCode = a.reportError(err, context.Cause(ctx))
	}
	return a.exitCode
}

func getModuleVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return "devel"
}

func (a *app) dispatch(ctx context.Context, words []string) (err error) {
	if a.commandLine, err = parseCommandLine(words); err != nil {
		return err
	}
	a.json = a.hasFlag(flagJSON)
	switch {
	case a.hasFlag(flagVersion):
		return a.printText(a.version + "\n")
	case a.hasFlag(flagHelp):
		return a.printText(a.command.formatHelp())
	case a.command == nil:
		io.WriteString(a.stderr, a.command.formatHelp())
		a.exitCode = exitUsage
		return nil
	case a.command == helpCommand:
		return a.printHelp()
	case a.command == completionCommand:
		return a.printCompletion()
	}
	if err := a.loadEnvfile(ctx); err != nil {
		return err
	}
	if err := a.selectProvider(); err != nil {
		return err
	}
	return a.command.run(a, ctx)
}

func (a *app) printHelp() (err error) {
	var topic *command
	if len(a.args) > 0 {
		if topic, err = findCommand(a.args[0]); err != nil {
			return err
		}
	}
	return a.printText(topic.formatHelp())
}

// loadEnvfile fills the process's environment, so that the file can also set
// what the standard library reads, such as HTTPS_PROXY.
func (a *app) loadEnvfile(ctx context.Context) error {
	if !a.hasFlag(flagEnvfile) {
		return nil
	}
	path := a.getValue(flagEnvfile)
	var skippedLines []int
	vars, err := runCancelable(ctx, func() (vars map[string]string, err error) {
		vars, skippedLines, err = readEnvfile(path)
		return vars, err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return newUsageError("Env file not readable: %s", path)
	} else if err != nil {
		return newUsageError("Env file not readable: %s (%v)", path, unwrapPathError(err))
	}
	for _, lineNumber := range skippedLines { // the line itself may contain a secret
		a.printWarning("%s line %d is not NAME=VALUE, and is ignored", path, lineNumber)
	}
	for name, value := range vars {
		if _, set := os.LookupEnv(name); !set {
			if err := os.Setenv(name, value); err != nil {
				return newUsageError("Env file %s: cannot set %s: %v", path, name, err)
			}
		}
	}
	return nil
}

func readEnvfile(path string) (vars map[string]string, skippedLines []int, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	return envfile.Read(file)
}
