package dockerfile

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/rfb/rfb/internal/driver"
)

// An Error reports an invalid Dockerfile, build context or image reference.
type Error struct {
	Path    string // empty for an image
	Line    int    // 0 if the error has no line number
	Message string // complete: it names the path and the line

	missing bool
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns e as a validation error that matches driver.ErrDockerfile, and
// also fs.ErrNotExist if there is no Dockerfile to read at Path.
func (e *Error) Unwrap() error {
	cause := driver.ErrDockerfile
	if e.missing {
		cause = errors.Join(cause, fs.ErrNotExist)
	}
	return &driver.Error{Class: driver.ClassValidation, Message: e.Message, NotRun: true, Cause: cause}
}

// RejectInstruction returns the *Error for an instruction that a platform does not support.
// The message reads: Dockerfile "<path>" line <n>: <instruction>: <reason>.
func (b *Build) RejectInstruction(in Instruction, reason string) error {
	return b.newLineError(in.Line, "%s: %s", in.Name, reason)
}

func (b *Build) newLineError(line int, format string, args ...any) error {
	if b.Path == "" {
		return &Error{Message: fmt.Sprintf("Image %q: ", b.Base) + fmt.Sprintf(format, args...)}
	}
	return b.errorf(line, "line %d: %s", line, fmt.Sprintf(format, args...))
}

// errorf returns an *Error whose message starts with the Dockerfile's path.
func (b *Build) errorf(line int, format string, args ...any) error {
	message := fmt.Sprintf(`Dockerfile "%s" %s`, b.Path, fmt.Sprintf(format, args...))
	return &Error{Path: b.Path, Line: line, Message: message}
}

// unwrapPathError strips the system call and the path, for messages that name the file themselves.
func unwrapPathError(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
