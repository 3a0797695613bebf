package shell

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/rfb/rfb/internal/driver"
)

// A reply looks like this, perhaps after a login banner and with CRLF line ends:
//
//	rfb-begin ARGUMENT_COUNT
//	:NAME FIELD...      any number of sections; fields give the data's length
//	BASE64...
//	rfb-end STATUS
//	MESSAGES
const (
	beginMarker = "rfb-begin "
	endMarker   = "rfb-end "
)

// Exit statuses of a script that had no effect.
const (
	statusRejected = "66"
	statusMissing  = "69"
)

const maxSections = 8

var (
	errNoFrame        = errors.New("no reply from sh")
	errTruncatedReply = errors.New("the reply of the guest's sh is truncated")
)

type reply struct {
	sections map[string]section
	messages string // what the script's programs wrote to stderr
}

type section struct {
	fields []string
	data   []byte
}

func (r *reply) hasSection(name string) bool {
	return r != nil && r.sections[name].fields != nil
}

// parseReply returns the reply of a script that succeeded.
func parseReply(result *driver.ExecResult) (*reply, error) {
	_, rest, found := bytes.Cut(result.Stdout, []byte(beginMarker))
	if !found {
		return nil, driver.NewRemoteError(errNoFrame, "the guest's sh is missing or was interrupted: exit %d, output %.200q",
			result.ExitCode, bytes.TrimSpace(slices.Concat(result.Stderr, result.Stdout)))
	}
	if bytes.HasPrefix(rest, []byte("$#")) {
		return nil, errNoShell
	}
	body, rest, _ := bytes.Cut(rest, []byte(endMarker))
	status, messages, ended := strings.Cut(strings.ReplaceAll(string(rest), "\r\n", "\n"), "\n")
	if !ended {
		return nil, driver.NewTransportError(errTruncatedReply)
	}
	messages = strings.TrimSpace(messages)
	switch status {
	case "0":
		sections, err := parseSections(body)
		return &reply{sections, messages}, err
	case statusMissing:
		return nil, driver.NewUnsupportedError("the image lacks programs that this needs: %s", SanitizeMessage(messages))
	case statusRejected:
		return nil, driver.MarkNotRun(newScriptError(messages))
	}
	if messages == "" {
		messages = "the guest's sh ended with status " + status
	}
	return nil, newScriptError(messages)
}

func parseSections(body []byte) (map[string]section, error) {
	sections := map[string]section{}
	for _, text := range bytes.SplitN(body, []byte(":"), maxSections)[1:] {
		header, encoded, _ := bytes.Cut(text, []byte("\n"))
		fields := strings.Fields(string(header[:min(len(header), 200)]))
		data, err := base64.StdEncoding.AppendDecode(nil, encoded)
		if err != nil || len(fields) == 0 {
			return nil, driver.NewDecodeError("the reply of the guest's sh is malformed")
		}
		sections[fields[0]] = section{fields[1:], data}
	}
	return sections, nil
}

// parseCounts parses a section's fields, none of which may be negative.
func parseCounts(fields []string, targets ...*int64) error {
	valid := len(fields) == len(targets)
	for i := 0; valid && i < len(targets); i++ {
		n, err := strconv.ParseUint(fields[i], 10, 63)
		*targets[i], valid = int64(n), err == nil
	}
	if !valid {
		return driver.NewDecodeError("invalid reply fields %q, expected %d non-negative integers", fields, len(targets))
	}
	return nil
}

// newScriptError converts the stderr of a script to an error.
func newScriptError(messages string) error {
	// A line of a file's name can look like a reason, but the actual reason follows it.
	var cause error
	for line := range strings.Lines(messages) {
		cause = cmp.Or(parseErrorCause(line), cause)
	}
	return driver.NewRemoteError(cause, "%s", SanitizeMessage(messages))
}

// parseErrorCause matches the error suffixes of C libraries and shells.
func parseErrorCause(line string) error {
	_, reason, _ := strings.Cut(line[max(0, strings.LastIndex(line, ": ")):], ": ")
	switch strings.ToLower(strings.TrimSpace(reason)) {
	case "no such file or directory", "no such file", "directory nonexistent", "nonexistent directory":
		return fs.ErrNotExist
	case "permission denied", "operation not permitted":
		return fs.ErrPermission
	case "file exists":
		return fs.ErrExist
	case "is a directory":
		return driver.ErrIsDir
	case "not a directory":
		return driver.ErrNotDir
	}
	return nil
}

// SanitizeMessage returns the guest's text as one short line that is safe on a terminal.
func SanitizeMessage(text string) string {
	text = strings.ReplaceAll(text[:min(len(text), 1024)], "\n", "; ")
	return strings.Map(func(r rune) rune {
		if strconv.IsPrint(r) {
			return r
		}
		return '?'
	}, text)
}
