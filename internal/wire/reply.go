package wire

import (
	"errors"
	"io/fs"
	"regexp"
	"strings"

	"github.com/rfb/rfb/internal/driver"
)

// A Reply is a guest's JSON object, split into the members that any client
// reads. The values share the memory of the parsed bytes.
type Reply struct {
	Error, OK                  Value
	Pong, AgentLang, Numpy     Value
	Stdout, Out, Stderr, Err   Value
	ExitCode, Status, TimedOut Value
	Output, Result, ResultJSON Value
	Traceback                  Value
	Stream, Event, Started     Value
	Entries, Matches, Data     Value
	TotalBytes, BytesWritten   Value
	Truncated                  Value
	ProtocolVersion, PID       Value
}

// Parse fills r from one JSON object. Unknown keys are ignored.
func (r *Reply) Parse(object []byte) error {
	*r = Reply{}
	if !splitObject(object, r.setField) {
		return driver.NewDecodeError("the reply is not a JSON object: %s", FormatExcerpt(object))
	}
	return nil
}

func (r *Reply) setField(key []byte, value Value) bool {
	field := r.findField(key)
	if field != nil {
		*field = value
	}
	return field != nil
}

func (r *Reply) findField(key []byte) *Value {
	switch string(key) {
	case "error":
		return &r.Error
	case "ok":
		return &r.OK
	case "pong":
		return &r.Pong
	case "agent_lang":
		return &r.AgentLang
	case "numpy_version":
		return &r.Numpy
	case "protocol_version":
		return &r.ProtocolVersion
	case "pid":
		return &r.PID
	case "stdout":
		return &r.Stdout
	case "out":
		return &r.Out
	case "stderr":
		return &r.Stderr
	case "err":
		return &r.Err
	case "exit_code":
		return &r.ExitCode
	case "status":
		return &r.Status
	case "timed_out":
		return &r.TimedOut
	case "output":
		return &r.Output
	case "result":
		return &r.Result
	case "result_json":
		return &r.ResultJSON
	case "traceback":
		return &r.Traceback
	case "stream":
		return &r.Stream
	case "event":
		return &r.Event
	case "started":
		return &r.Started
	case "entries":
		return &r.Entries
	case "matches":
		return &r.Matches
	case "data":
		return &r.Data
	case "total_bytes":
		return &r.TotalBytes
	case "bytes_written":
		return &r.BytesWritten
	case "truncated":
		return &r.Truncated
	}
	return nil
}

// GetError returns the error that the reply reports, or nil.
func (r *Reply) GetError() error {
	if !r.Error.IsString() {
		return nil
	}
	return NewGuestError(r.Error.DecodeText())
}

// The text of an OS error depends on the guest's C library; its number does not.
var (
	errnoInText = regexp.MustCompile(`\(os error (\d+)\)$|^\w+Error: \[Errno (\d+)\]`)
	errnoCauses = map[string]error{
		"1": fs.ErrPermission, "2": fs.ErrNotExist, "13": fs.ErrPermission,
		"17": fs.ErrExist, "20": driver.ErrNotDir, "21": driver.ErrIsDir,
	}
)

// knownErrors classifies the guests' other messages by prefix.
var knownErrors = []struct {
	prefix string
	cause  error
	notRun bool
	hint   string
}{
	{"guest path escapes workspace", fs.ErrPermission, true, ""},
	{"path escapes allowed root", fs.ErrPermission, true, " (this guest serves only paths under /workspace)"},
	{"invalid guest path", fs.ErrInvalid, true, " (this guest serves only paths under /workspace)"},
	{"invalid guest pattern", fs.ErrInvalid, true, ""},
	{"unknown action", errors.ErrUnsupported, true, ""},
	{"unsupported ", errors.ErrUnsupported, true, ""},
	{"pty is not supported", errors.ErrUnsupported, true, ""},
	{"mode is not supported", errors.ErrUnsupported, true, ""},
	{"authentication ", fs.ErrPermission, true, " (set FORKD_AGENT_TOKEN or Options.AgentToken to the agent's token)"},
	{"response too large", driver.ErrTruncated, false, " (the command ran; send its output to a file or use Command)"},
	{"warmup not ready", nil, true, " (the Node worker is still starting)"},
	{"line too large", nil, true, ""},
	{"protocol handshake required", nil, true, ""},
	{"a turn is already active", nil, true, ""},
	{"session already has an active request", nil, true, ""},
}

// NewGuestError converts a guest's message to an error with the matching cause.
func NewGuestError(message string) error {
	const maxMessageLength = 2048
	failure := &driver.Error{Class: driver.ClassRemote, Message: message}
	if len(message) > maxMessageLength {
		failure.Message = strings.ToValidUTF8(message[:maxMessageLength], "") + "…"
	} else if number := errnoInText.FindStringSubmatch(message); number != nil {
		failure.Cause = errnoCauses[number[1]+number[2]]
	}
	for _, known := range knownErrors {
		if strings.HasPrefix(message, known.prefix) {
			failure.Cause, failure.NotRun = known.cause, known.notRun
			failure.Message += known.hint
		}
	}
	return failure
}
