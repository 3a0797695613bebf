package rfb

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

// Causes to test for with [errors.Is]. Errors also match [fs.ErrNotExist],
// [fs.ErrExist], [fs.ErrPermission], [errors.ErrUnsupported], [context.Canceled]
// and [context.DeadlineExceeded] where those are the cause.
var (
	// ErrNotFound means that the sandbox, snapshot or job does not exist.
	ErrNotFound = driver.ErrNotFound
	// ErrTruncated accompanies an incomplete result.
	ErrTruncated = driver.ErrTruncated
	// ErrIsDir means that a path names a directory where a file is required.
	ErrIsDir = driver.ErrIsDir
	// ErrNotDir means that a path names a file where a directory is required.
	ErrNotDir = driver.ErrNotDir
	// ErrStateLost means that only an older state of the sandbox remains; see [Sandbox.Restore].
	ErrStateLost = driver.ErrStateLost
	// ErrDockerfile means that a [Build]'s Dockerfile, its sources or its image reference is invalid.
	ErrDockerfile = driver.ErrDockerfile
)

// RfbError is any of the five classes of error: [*TransportError],
// [*HTTPStatusError], [*DecodeError], [*RemoteError] and [*ValidationError].
// In each, Op is the call that failed, Sandbox is empty if the call had none,
// and Err is the cause for [errors.Is], or nil.
type RfbError interface {
	error
	isSafeToRetry() bool
}

// A TransportError is a failure to reach the peer or to receive its complete
// response. Every client-side timeout is one.
type TransportError struct {
	Op, Sandbox, Message string
	Err                  error
	retrySafety
}

// An HTTPStatusError is a response of the platform's API with a status outside 2xx.
type HTTPStatusError struct {
	Op, Sandbox string
	Status      int
	Message     string // the response's JSON error field, else its first 1,024 characters
	Err         error
	retrySafety
	detail string // Status and Message, with the failed step and a hint
}

// A DecodeError is a response that violates its protocol.
type DecodeError struct {
	Op, Sandbox, Message string
	Err                  error
	retrySafety
}

// A RemoteError is a failure that the guest or the platform reports.
type RemoteError struct {
	Op, Sandbox, Message string
	Err                  error
	retrySafety
}

// A ValidationError is a call that was rejected before it had any effect.
type ValidationError struct {
	Op, Sandbox, Message string
	Err                  error
	retrySafety
}

type retrySafety struct{ safe bool }

func (r retrySafety) isSafeToRetry() bool { return r.safe }

func (e *TransportError) Error() string  { return formatMessage(e.Op, e.Sandbox, e.Message) }
func (e *DecodeError) Error() string     { return formatMessage(e.Op, e.Sandbox, e.Message) }
func (e *RemoteError) Error() string     { return formatMessage(e.Op, e.Sandbox, e.Message) }
func (e *ValidationError) Error() string { return formatMessage(e.Op, e.Sandbox, e.Message) }
func (e *HTTPStatusError) Error() string {
	return formatMessage(e.Op, e.Sandbox, cmp.Or(e.detail, fmt.Sprintf("HTTP %d: %s", e.Status, e.Message)))
}

func (e *TransportError) Unwrap() error  { return e.Err }
func (e *DecodeError) Unwrap() error     { return e.Err }
func (e *RemoteError) Unwrap() error     { return e.Err }
func (e *ValidationError) Unwrap() error { return e.Err }
func (e *HTTPStatusError) Unwrap() error { return e.Err }

func formatMessage(op, sandbox, message string) string {
	if sandbox != "" {
		op += " on sandbox " + sandbox
	}
	return "rfb: " + op + ": " + message
}

// SafeToRetry reports whether the call that returned err certainly had no
// effect, so that repeating it cannot run anything twice.
func SafeToRetry(err error) bool {
	switch err := err.(type) {
	case RfbError:
		return err.isSafeToRetry()
	case *eachError, *ExitError:
		return false
	case interface{ Unwrap() error }:
		return SafeToRetry(err.Unwrap())
	case interface{ Unwrap() []error }:
		return !slices.ContainsFunc(err.Unwrap(), func(err error) bool { return !SafeToRetry(err) })
	}
	return false
}

// wrapPublicError converts an internal error to one of the five classes. It returns nil for nil.
func (c *RfbClient) wrapPublicError(op, sandbox string, err error) error {
	if err == nil {
		return nil
	}
	return newPublicError(op, sandbox, err, c.platform.GetSecrets())
}

func newPublicError(op, sandbox string, err error, secrets []string) error {
	e := driver.ClassifyError(err)
	message, safety := driver.RedactSecrets(e.Message, secrets...), retrySafety{e.NotRun}
	switch e.Class {
	case driver.ClassStatus:
		return &HTTPStatusError{op, sandbox, e.Status, driver.RedactSecrets(rest.AsFailure(err).Text, secrets...), e.Cause, safety, message}
	case driver.ClassDecode:
		return &DecodeError{op, sandbox, message, e.Cause, safety}
	case driver.ClassRemote:
		return &RemoteError{op, sandbox, message, e.Cause, safety}
	case driver.ClassValidation:
		return &ValidationError{op, sandbox, message, e.Cause, safety}
	}
	return &TransportError{op, sandbox, message, e.Cause, safety}
}
