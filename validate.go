package rfb

import (
	"cmp"
	"io/fs"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/driver"
)

// Linux's limits on a program's arguments and environment, in bytes.
const (
	maxArgumentSize = 128<<10 - 1
	maxCommandSize  = 2<<20 - 64<<10 // less room for the guest's own environment
	argumentCost    = 9              // a NUL and a pointer
)

// A textCheck validates a string that messages call name. No message quotes the
// text, which may be a secret.
type textCheck func(name, text string) error

// checkBytes rejects what Linux would truncate.
func checkBytes(name, text string) error {
	if strings.IndexByte(text, 0) >= 0 {
		return driver.NewValidationError("%s must not contain a NUL byte", name)
	}
	return nil
}

// checkText also rejects what JSON would alter.
func checkText(name, text string) error {
	if !utf8.ValidString(text) {
		return driver.NewValidationError("%s must be valid UTF-8", name)
	}
	return checkBytes(name, text)
}

func checkSize(name, text string, limit int) error {
	if text == "" || len(text) > limit {
		return driver.NewValidationError("%s has %d bytes, expected 1 to %d", name, len(text), limit)
	}
	return nil
}

func checkSizedText(name, text string, limit int) error {
	return cmp.Or(checkSize(name, text, limit), checkText(name, text))
}

func checkNotNegative[N int | int64 | time.Duration](name string, value N) error {
	if value < 0 {
		return driver.NewValidationError("%s is %v, expected >= 0", name, value)
	}
	return nil
}

func checkNotNil(name string, value any) error {
	if value == nil {
		return driver.NewValidationError("%s must not be nil", name)
	}
	return nil
}

// checkPath accepts any Linux path without "..". One that resembles a Windows path must start with "./" or "/".
func checkPath(name, path string) error {
	if err := cmp.Or(checkSize(name, path, driver.MaxPath), checkBytes(name, path)); err != nil {
		return err
	}
	switch explicit := path[0] == '/' || strings.HasPrefix(path, "./"); {
	case !explicit && len(path) > 1 && path[1] == ':':
		return driver.NewValidationError("%s %.80q starts with a Windows drive; if that is the file's name, prefix it with ./", name, path)
	case !explicit && strings.Contains(path, `\`):
		return driver.NewValidationError("%s %.80q contains a backslash; separate names with '/' or, if it is part of a name, prefix the path with ./", name, path)
	}
	for segment := range strings.SplitSeq(path, "/") {
		if segment == ".." {
			return driver.NewValidationError("%s %.200q must not contain a '..' segment", name, path)
		}
	}
	return nil
}

// checkParityPath is checkPath for the calls of the Python SDK, whose requests carry only UTF-8 without backslashes.
func checkParityPath(name, path string) error {
	if strings.Contains(path, `\`) {
		return driver.NewValidationError("%s %.200q must not contain a backslash; separate names with '/'", name, path)
	}
	return cmp.Or(checkPath(name, path), checkText(name, path))
}

// checkSearchPath validates the path of Ls, Find and Grep, which stay inside the workspace.
func (s *Sandbox) checkSearchPath(path string) error {
	checked := path
	if len(path) > 1 && path[1] == ':' { // these calls take such a name literally
		checked = "./" + path
	}
	if err := checkParityPath("the path", checked); err != nil || path[0] != '/' {
		return err
	}
	for _, workspace := range []string{driver.Workspace, derefOrZero(s.workdir.Load())} {
		if workspace != "" && strings.HasPrefix(path+"/", workspace+"/") {
			return nil
		}
	}
	return driver.NewValidationError("the path %q is outside the workspace; use a relative path, or FS", path)
}

func checkPattern(pattern string) error {
	return checkSizedText("the pattern", pattern, driver.MaxPattern)
}

// checkCommand validates a command for Cmd or a job, whose strings are arbitrary bytes.
func checkCommand(cmd driver.Command) error {
	return cmp.Or(checkArguments(cmd, checkBytes), checkDirAndTimeout(cmd, checkPath))
}

// checkParityCommand validates a command for Exec or Stream.
func checkParityCommand(cmd driver.Command) error {
	return cmp.Or(checkArguments(cmd, checkText), checkDirAndTimeout(cmd, checkParityPath), checkNotNegative("MaxOutput", cmd.MaxOutput))
}

func checkDirAndTimeout(cmd driver.Command, checkDir textCheck) error {
	if cmd.Dir == "" {
		return checkNotNegative("Timeout", cmd.Timeout)
	}
	return cmp.Or(checkDir("Dir", cmd.Dir), checkNotNegative("Timeout", cmd.Timeout))
}

func checkArguments(cmd driver.Command, check textCheck) error {
	if len(cmd.Argv) == 0 || cmd.Argv[0] == "" {
		return driver.NewValidationError("argv must start with a program")
	}
	totalSize := 0
	for i, arg := range cmd.Argv {
		if len(arg) > maxArgumentSize {
			return driver.NewValidationError("argv[%d] has %d bytes, over the limit of %d", i, len(arg), maxArgumentSize)
		}
		if err := check("an argument", arg); err != nil {
			return err
		}
		totalSize += len(arg) + argumentCost
	}
	for name, value := range cmd.Env {
		totalSize += len(name) + len("=") + len(value) + argumentCost
	}
	if totalSize > maxCommandSize {
		return driver.NewValidationError("argv and Env have %d bytes in total, over the limit of %d", totalSize, maxCommandSize)
	}
	return checkEnv(cmd.Env, check)
}

func checkEnv(env map[string]string, check textCheck) error {
	for name, value := range env {
		if name == "" || strings.Contains(name, "=") {
			return driver.NewValidationError("a name in Env must not be empty or contain '='")
		}
		if size := len(name) + len("=") + len(value); size > maxArgumentSize {
			return driver.NewValidationError("Env[%.80q] has %d bytes, over the limit of %d", name, size, maxArgumentSize)
		}
		if err := cmp.Or(check("a name in Env", name), check("a value in Env", value)); err != nil {
			return err
		}
	}
	return nil
}

func checkCode(code string) error {
	if strings.TrimSpace(code) == "" {
		return driver.NewValidationError("the code must not be blank")
	}
	return checkSizedText("the code", code, driver.MaxCode)
}

func checkRange(o ReadOptions) error {
	if o.MaxBytes < 0 || o.MaxBytes > driver.MaxChunk {
		return driver.NewValidationError("MaxBytes is %d, expected 1 to %d; ReadFile and Download have no limit", o.MaxBytes, driver.MaxChunk)
	}
	return checkNotNegative("Offset", o.Offset)
}

func checkWrite(path string, o WriteOptions, checkPath textCheck) error {
	if o.Mode&^fs.ModePerm != 0 {
		return driver.NewValidationError("Mode is %v, expected only permission bits", o.Mode)
	}
	if base := path[strings.LastIndexByte(path, '/')+1:]; path != "" && (base == "" || base == ".") {
		return driver.NewValidationError("the path %.80q names a directory, not a file", path)
	}
	return checkPath("the path", path)
}

func (c *RfbClient) checkTransport(transport Transport) (err error) {
	switch transport {
	case TransportAuto:
	case TransportNDJSON, TransportZBRT, TransportController:
		_, err = c.requireForkd("a Transport other than TransportAuto")
	default:
		err = driver.NewValidationError(`unknown transport %q; use "ndjson", "zbrt", "controller" or none`, transport)
	}
	return err
}

// checkTag leaves a tag's syntax to the platform, but rejects one that could name another route.
func checkTag(tag string) error {
	if tag == "" || tag == "." || tag == ".." {
		return driver.NewValidationError("%q is not a snapshot tag", tag)
	}
	return checkText("the snapshot tag", tag)
}
