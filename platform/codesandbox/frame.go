package codesandbox

import (
	"bytes"
	"encoding/base64"
	"strconv"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
)

// A terminal merges stderr, rewrites line ends, loses bytes that are not UTF-8
// and adds its own messages. So a script's output is sent in a frame,
//
//	{sbx: BASE64 : LENGTH :sbx}
//
// where BASE64 encodes the output, then the exit code in three characters, and
// may be broken into lines anywhere.
const (
	frameBegin = "{sbx:"
	frameEnd   = ":sbx}"
	codeWidth  = 3
)

// frameScript runs the script whose base64 is $1. Each delimiter is written as two strings
// so that an echo of the command contains neither. The opening delimiter is printed first:
// without it, nothing has run. Long lines fit more output into the terminal's scrollback;
// an old BusyBox base64 writes only short ones.
const frameScript = `echo "{sbx"":"; ` +
	`out=$({ (eval "$(echo "$1" | base64 -d)") </dev/null 2>&1; printf %3d $?; } | { base64 -w 500 2>/dev/null || base64; }); ` +
	`flat=$(printf %s $out); printf "%s\n" "$out" ":${#flat}:""sbx}"`

// buildFramedCommand returns a command line that no layer of quoting or decoding can alter.
func buildFramedCommand(script string) string {
	return shell.Quote("sh", "-c", frameScript, "sh", base64.StdEncoding.EncodeToString([]byte(script)))
}

// A frameReader accumulates a terminal's output.
type frameReader struct {
	start []byte // unmodified, for error messages
	text  []byte // without line ends
}

// add appends output, and reports whether it contains the end of the frame.
func (f *frameReader) add(out []byte) (ended bool) {
	const maxPrefixSize = 500
	f.start = append(f.start, out[:min(len(out), maxPrefixSize-len(f.start))]...)
	searched := max(0, len(f.text)-len(frameEnd)+1)
	for _, b := range out {
		if b != '\r' && b != '\n' {
			f.text = append(f.text, b)
		}
	}
	return bytes.Contains(f.text[searched:], []byte(frameEnd))
}

func (f *frameReader) hasBegun() bool { return bytes.Contains(f.text, []byte(frameBegin)) }

// decodeResult decodes the last frame. The agent may send the start of one twice, as
// notifications and as the history of the terminal.
func (f *frameReader) decodeResult() (*driver.ExecResult, error) {
	begin := bytes.LastIndex(f.text, []byte(frameBegin))
	if begin < 0 {
		return nil, driver.NewRemoteError(nil, "the sandbox's terminal did not run sh: %q", bytes.TrimSpace(f.start))
	}
	frame, _, complete := bytes.Cut(f.text[begin+len(frameBegin):], []byte(frameEnd))
	encoded, length, _ := bytes.Cut(frame, []byte(":"))
	output, err := base64.StdEncoding.AppendDecode(nil, encoded)
	if complete && err == nil && string(length) == strconv.Itoa(len(encoded)) && len(output) >= codeWidth {
		split := len(output) - codeWidth
		if code, err := strconv.Atoi(string(bytes.TrimSpace(output[split:]))); err == nil {
			return &driver.ExecResult{ExitCode: code, Stdout: output[:split]}, nil
		}
	}
	if bytes.Contains(f.start, []byte("base64: ")) {
		return nil, driver.NewUnsupportedError("the image lacks a working base64 program: %q", bytes.TrimSpace(f.start))
	}
	return nil, driver.NewDecodeError("the sandbox's terminal lost or corrupted part of a reply")
}
