package sbx

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/changeset"
)

const (
	exitUsage    = 2
	exitPlatform = 3
	exitConflict = 4
)

// The values of error.code under --json.
const (
	codeUsage       = "CLI_USAGE"
	codeMissingKey  = "MISSING_API_KEY"
	codeDockerfile  = "DOCKERFILE_INVALID"
	codePlatform    = "PLATFORM_ERROR"
	codeInterrupted = "INTERRUPTED"
	codeConflict    = "CONFLICT"
)

// A userError is a fault in sbx's input, and makes it exit 2.
type userError struct {
	error
	code string
}

func (e userError) Unwrap() error { return e.error }

func newUserError(code, format string, args ...any) error {
	return userError{fmt.Errorf(format, args...), code}
}

func newUsageError(format string, args ...any) error {
	return newUserError(codeUsage, format, args...)
}

// An outputError is a failure to write to sbx's own stdout or stderr.
type outputError struct{ error }

func (e outputError) Unwrap() error { return e.error }

type errorDocument struct {
	Error struct {
		Code    string  `json:"code"`
		Message string  `json:"message"`
		Cause   *string `json:"cause,omitzero"` // empty, and only in sbx's own errors, for the npm tool's scripts
	} `json:"error"`
	Conflicts []string `json:"conflicts,omitempty"`
	*commandDocument
}

// reportError prints err and returns its exit code. cancelCause is why the context ended, or nil.
func (a *app) reportError(err, cancelCause error) (exitCode int) {
	var doc errorDocument
	exitCode, code, message := exitUsage, getErrorCode(err), formatError(err)
	conflict, isConflict := errors.AsType[*changeset.ConflictError](err)
	switch signal, interrupted := errors.AsType[interruption](cancelCause); {
	case interrupted:
		exitCode, code, message = signal.getExitCode(), codeInterrupted, signal.formatMessage(message)
	case hasType[outputError](err) && errors.Is(err, syscall.EPIPE):
		return interruption{signal: syscall.SIGPIPE}.getExitCode()
	case isConflict:
		exitCode, code, doc.Conflicts = exitConflict, codeConflict, conflict.Paths
	case code == codePlatform:
		exitCode = exitPlatform
	}
	doc.Error.Code, doc.Error.Message = code, truncateMessage(redactKeys(message))
	if code != codePlatform {
		doc.Error.Cause = new("")
	}
	if commandErr, ok := errors.AsType[*commandError](err); ok {
		doc.commandDocument = commandErr.document
	}
	if !a.json || a.printResult(doc, "") != nil {
		a.printNote("[sbx] %s", escapeControls(doc.Error.Message))
	}
	return exitCode
}

func getErrorCode(err error) string {
	if userErr, ok := errors.AsType[userError](err); ok {
		return userErr.code
	}
	// What an image or a transport cannot do is not a fault in the input.
	if hasType[*rfb.ValidationError](err) && !errors.Is(err, errors.ErrUnsupported) {
		return codeUsage
	}
	return codePlatform
}

func hasType[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// formatError returns err's message without the name of the SDK call that failed.
func formatError(err error) string {
	var op string
	switch sdkErr, _ := errors.AsType[rfb.RfbError](err); e := sdkErr.(type) {
	case *rfb.TransportError:
		op = e.Op
	case *rfb.HTTPStatusError:
		op = e.Op
	case *rfb.DecodeError:
		op = e.Op
	case *rfb.RemoteError:
		op = e.Op
	case *rfb.ValidationError:
		op = e.Op
	}
	message := strings.NewReplacer("rfb: "+op+" on ", "", "rfb: "+op+": ", "").Replace(err.Error())
	if errors.Is(err, rfb.ErrStateLost) {
		message += "; add --restore to continue from the older state"
	}
	return message
}

// truncateMessage removes the middle of an oversized message. The end is kept
// because it may name a leaked sandbox.
func truncateMessage(message string) string {
	const edgeBytes = 2048
	if len(message) <= 2*edgeBytes {
		return message
	}
	return strings.ToValidUTF8(message[:edgeBytes]+" … "+message[len(message)-edgeBytes:], "")
}

// unwrapPathError drops the call and path from an os error, for a message that names the path itself.
func unwrapPathError(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
