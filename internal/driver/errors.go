package driver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
)

// Causes that callers test for with errors.Is.
var (
	ErrNotFound   = errors.New("not found")
	ErrTruncated  = errors.New("result is truncated")
	ErrIsDir      = errors.New("is a directory")
	ErrNotDir     = errors.New("not a directory")
	ErrStateLost  = errors.New("the sandbox's latest state is lost")
	ErrDockerfile = errors.New("invalid Dockerfile")
)

// ErrClosed is the error of any call on a closed client.
var ErrClosed error = &Error{Class: ClassValidation, Message: "the client is closed", NotRun: true, Cause: net.ErrClosed}

// ErrStreamClosed is what Next returns on a Process that was closed before its exit.
var ErrStreamClosed error = &Error{Message: "the stream is closed", Cause: net.ErrClosed}

// Class selects which of the five public error types an Error becomes.
type Class uint8

// The classes of Error.
const (
	ClassTransport Class = iota
	ClassStatus
	ClassDecode
	ClassRemote
	ClassValidation
)

// An Error is a failure below the public API, which adds the operation and the sandbox.
type Error struct {
	Class   Class
	Message string
	Status  int   // ClassStatus only
	NotRun  bool  // the request certainly had no effect
	Cause   error // for errors.Is; Message already includes it
}

func (e *Error) Error() string { return e.Message }
func (e *Error) Unwrap() error { return e.Cause }

// NewValidationError reports invalid input that was detected before any effect.
func NewValidationError(format string, args ...any) error {
	return &Error{Class: ClassValidation, Message: fmt.Sprintf(format, args...), NotRun: true}
}

// NewUnsupportedError rejects, before any effect, what the platform or guest cannot do.
func NewUnsupportedError(format string, args ...any) error {
	return &Error{Class: ClassValidation, Message: fmt.Sprintf(format, args...), NotRun: true, Cause: errors.ErrUnsupported}
}

// NewDecodeError reports a response that violates its protocol.
func NewDecodeError(format string, args ...any) error {
	return &Error{Class: ClassDecode, Message: fmt.Sprintf(format, args...)}
}

// NewRemoteError reports a failure in the peer. cause may be nil.
func NewRemoteError(cause error, format string, args ...any) error {
	return &Error{Class: ClassRemote, Message: fmt.Sprintf(format, args...), Cause: cause}
}

// NewTransportError reports a failure to reach the peer or to receive its complete response.
func NewTransportError(cause error) error {
	return &Error{Class: ClassTransport, Message: cause.Error(), Cause: cause}
}

// ClassifyError returns a copy of the Error in err's chain, with err's complete
// message. Any other error is a transport error.
func ClassifyError(err error) *Error {
	inner, ok := errors.AsType[*Error](err)
	if !ok {
		return &Error{Class: ClassTransport, Message: err.Error(), Cause: err}
	}
	classified := *inner
	classified.Message = err.Error()
	return &classified
}

// MarkNotRun marks err as a failure before any effect. It returns nil for nil.
func MarkNotRun(err error) error { return setNotRun(err, true) }

// MarkMayHaveRun marks err as a failure after a possible effect. It returns nil for nil.
func MarkMayHaveRun(err error) error { return setNotRun(err, false) }

func setNotRun(err error, notRun bool) error {
	if err == nil {
		return nil
	}
	marked := ClassifyError(err)
	marked.NotRun = notRun
	return marked
}

// AddCause returns err with an additional cause for errors.Is.
func AddCause(err, cause error) error {
	marked := ClassifyError(err)
	marked.Cause = errors.Join(marked.Cause, cause)
	return marked
}

// JoinErrors returns one Error with the class of the first failure, and the messages and causes of all.
func JoinErrors(notRun bool, failures ...error) error {
	joined := ClassifyError(failures[0])
	for _, err := range failures[1:] {
		joined.Message += "; " + err.Error()
		joined.Cause = errors.Join(joined.Cause, err)
	}
	joined.NotRun = notRun
	return joined
}

// WrapIOError converts a failed read or write to a transport error. If ctx has
// ended or a socket deadline has passed, the result matches the context's error.
func WrapIOError(ctx context.Context, err error) error {
	var timeout interface{ Timeout() bool }
	switch {
	case ctx.Err() != nil:
		return NewTransportError(ctx.Err())
	case errors.As(err, &timeout) && timeout.Timeout():
		return NewTransportError(fmt.Errorf("no reply in time: %w", context.DeadlineExceeded))
	}
	return ClassifyError(err)
}

// RedactSecrets replaces each of secrets in text, which a peer may have echoed.
func RedactSecrets(text string, secrets ...string) string {
	const minSecretLength = 6 // a shorter one occurs in ordinary words
	for _, secret := range secrets {
		if len(secret) >= minSecretLength {
			text = strings.ReplaceAll(text, secret, "[redacted]")
		}
	}
	return text
}
