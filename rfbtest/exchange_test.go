package rfbtest

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rfb/rfb/internal/wire"
	"github.com/rfb/rfb/internal/zbrt"
)

// streamOutput concatenates output, whose chunking and interleaving depend on timing.
type streamOutput map[string]string

func (s streamOutput) formatLines() (lines []string) {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		lines = append(lines, name+" "+abbreviateText(strconv.Quote(s[name])))
	}
	return lines
}

func exchangeLines(t *testing.T, conn net.Conn, requests []string) (replies []string) {
	go func() {
		io.WriteString(conn, strings.Join(requests, "\n")+"\n")
		if !strings.Contains(requests[0], `"stream"`) { // that would end a stream's command
			conn.(interface{ CloseWrite() error }).CloseWrite()
		}
	}()
	output, lines := streamOutput{}, bufio.NewScanner(conn)
	lines.Buffer(nil, 4<<20)
	for lines.Scan() {
		var chunk map[string]string
		if json.Unmarshal(lines.Bytes(), &chunk) == nil && chunk["out"]+chunk["err"] != "" {
			for name, text := range chunk {
				output[name] += text
			}
			continue
		}
		replies = append(replies, canonicalizeReply(t, lines.Bytes()))
	}
	if os.IsTimeout(lines.Err()) {
		t.Errorf("%.80s: the guest did not close", requests[0])
	}
	return append(replies, output.formatLines()...)
}

// A frameSpec is one frame of zbrt.requests.
type frameSpec struct {
	First, After bool // After waits for the replies so far
	ID           byte
	Kind         zbrt.Kind
	Hex          string
	Argv         []string
	Dir, Stdin   string
	MS           uint32
	Op           uint8
	Path         string
	JSON         json.RawMessage
}

func (f frameSpec) buildFrame(index int) zbrt.Frame {
	frame := zbrt.Frame{Kind: f.Kind, ID: zbrt.ID{cmp.Or(f.ID, byte(index))}}
	frame.Payload, _ = hex.DecodeString(f.Hex)
	if f.Argv != nil {
		frame.Kind = zbrt.KindExecute
		frame.Payload = zbrt.Execute{Argv: f.Argv, Dir: f.Dir, Stdin: []byte(f.Stdin), TimeoutMillis: f.MS}.Append(nil)
	} else if f.Op != 0 {
		frame.Kind, frame.Payload = zbrt.KindFs, zbrt.Fs{Op: f.Op, Path: f.Path, JSON: f.JSON}.Append(nil)
	}
	return frame
}

func exchangeFrames(t *testing.T, conn net.Conn, requests []string) (replies []string) {
	in, output := wire.NewReader(conn), streamOutput{}
	waitForReplies := func(count int) {
		for len(replies) < count {
			replies = append(replies, readNextFrame(t, in, output))
		}
	}
	for i, request := range requests {
		var spec frameSpec
		if err := json.Unmarshal([]byte(request), &spec); err != nil {
			t.Errorf("%s: %v", request, err)
		}
		if i == 0 && !spec.First {
			conn.Write(zbrt.Frame{Kind: zbrt.KindHello, Payload: zbrt.Hello{Name: "test"}.Append(nil)}.Append(nil))
			readNextFrame(t, in, output)
		}
		if spec.After {
			waitForReplies(i)
		}
		conn.Write(spec.buildFrame(i + 1).Append(nil))
	}
	waitForReplies(len(requests))
	return append(replies, output.formatLines()...)
}

// readNextFrame describes the next frame that is not output.
func readNextFrame(t *testing.T, in *wire.Reader, output streamOutput) string {
	for {
		frame, err := zbrt.ReadFrame(in)
		if os.IsTimeout(err) {
			return "no reply"
		} else if err != nil {
			return "closed"
		}
		var chunk zbrt.Output
		var failure zbrt.Failure
		payload := hex.EncodeToString(frame.Payload)
		switch {
		case frame.Kind == zbrt.KindOutput && chunk.Decode(frame.Payload) == nil:
			output[fmt.Sprint("output ", frame.Payload[0])] += string(chunk.Data)
			continue
		case frame.Kind == zbrt.KindError && failure.Decode(frame.Payload) == nil:
			payload = fmt.Sprint(failure.Code, " ", parserText.ReplaceAllString(failure.Message, "$1"))
		case frame.Kind == zbrt.KindFsResult:
			payload = canonicalizeReply(t, frame.Payload)
		}
		return strings.TrimSpace(fmt.Sprintf("id %d kind %d %s", frame.ID[0], frame.Kind, payload))
	}
}

var parserText = regexp.MustCompile(`(invalid JSON|invalid Fs payload):.*`)

// canonicalizeReply rewrites a reply without what depends on the machine: process ids, PATH,
// tracebacks, a JSON parser's wording, directory order and directory sizes.
func canonicalizeReply(t *testing.T, reply []byte) string {
	var fields map[string]any
	if err := json.Unmarshal(reply, &fields); err != nil {
		t.Errorf("%v in %.200q", err, reply)
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		value := toJSON(fields[name])
		switch list, _ := fields[name].([]any); {
		case value != "null" && (name == "pid" || name == "path" || name == "traceback"):
			value = "any"
		case name == "error":
			value = parserText.ReplaceAllString(value, `$1"`)
		case name == "entries" || name == "matches":
			value = canonicalizeList(list)
		}
		if name != "entries" && name != "matches" {
			value = abbreviateText(value)
		}
		parts = append(parts, name+"="+value)
	}
	return strings.Join(parts, " ")
}

func canonicalizeList(list []any) string {
	var items []string
	for _, item := range list {
		if entry, _ := item.(map[string]any); entry["is_dir"] == true && entry["size"] != nil {
			entry["size"] = "any"
		}
		items = append(items, toJSON(item))
	}
	slices.Sort(items)
	return "[" + strings.Join(items, ",") + "]"
}

func toJSON(value any) string {
	var buf bytes.Buffer
	encoder := json.NewEncoder(&buf)
	encoder.SetEscapeHTML(false)
	encoder.Encode(value)
	return strings.TrimSpace(buf.String())
}

func abbreviateText(text string) string {
	if len(text) <= 200 {
		return text
	}
	return fmt.Sprintf("(%d bytes, sha256 %.4x)", len(text), sha256.Sum256([]byte(text)))
}
