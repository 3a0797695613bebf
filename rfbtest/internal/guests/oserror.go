package guests

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"
)

// An osError is a system error as a Linux guest reports it, whatever the host's numbers are.
type osError struct {
	cause  error
	number int
	text   string
	python string // the exception's class
}

var osErrors = []osError{
	{fs.ErrNotExist, 2, "No such file or directory", "FileNotFoundError"},
	{syscall.E2BIG, 7, "Argument list too long", "OSError"},
	{syscall.ENOEXEC, 8, "Exec format error", "OSError"},
	{fs.ErrPermission, 13, "Permission denied", "PermissionError"},
	{fs.ErrExist, 17, "File exists", "FileExistsError"},
	{syscall.ENOTDIR, 20, "Not a directory", "NotADirectoryError"},
	{syscall.EISDIR, 21, "Is a directory", "IsADirectoryError"},
	{syscall.EINVAL, 22, "Invalid argument", "OSError"},
	{syscall.ENOSPC, 28, "No space left on device", "OSError"},
	{syscall.ENAMETOOLONG, 36, "File name too long", "OSError"},
	{syscall.ELOOP, 40, "Too many levels of symbolic links", "OSError"},
}

func findOSError(err error) (osError, bool) {
	for _, known := range osErrors {
		if errors.Is(err, known.cause) {
			return known, true
		}
	}
	return osError{}, false
}

// formatRustError formats err as the RFB guests do.
func formatRustError(err error) string {
	if known, ok := findOSError(err); ok {
		return fmt.Sprintf("%s (os error %d)", known.text, known.number)
	}
	return err.Error()
}
