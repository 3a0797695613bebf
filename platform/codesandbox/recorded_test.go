package codesandbox

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"testing"

	"github.com/rfb/rfb/internal/fake/cloud"
	"github.com/rfb/rfb/internal/msgpack"
	"github.com/rfb/rfb/internal/websocket"
)

// A recording is an exchange with the vendor's SDK, whose own bytes the requests are.
type recording struct {
	Name, Kind     string
	Request, Reply struct {
		Opcode     websocket.Kind
		Hex        string
		FrameHex   string `json:"frame_hex"`
		FrameStart string `json:"frame_prefix_hex"`
		Length     int
		Decoded    any
		Headers    map[string]string
	}
}

func loadRecordings(t *testing.T) []recording {
	return cloud.LoadTranscripts[recording](t, "codesandbox.jsonl")
}

func decodeHex(t *testing.T, text string) []byte {
	data, err := hex.DecodeString(text)
	assertNoError(t, err)
	return data
}

// toRecordedForm returns a value as the recordings show it in JSON.
func toRecordedForm(value any) any {
	switch v := value.(type) {
	case int64:
		return float64(v)
	case []byte:
		return map[string]any{"$bin": hex.EncodeToString(v)}
	case []any:
		items := []any{}
		for _, item := range v {
			items = append(items, toRecordedForm(item))
		}
		return items
	case msgpack.Map:
		m := map[string]any{}
		for key, item := range v {
			m[key] = toRecordedForm(item)
		}
		return m
	}
	return value
}

func TestMsgpackMatchesRecordedMessages(t *testing.T) {
	checked := 0
	for _, rec := range loadRecordings(t) {
		for text, expected := range map[string]any{rec.Request.Hex: rec.Request.Decoded, rec.Reply.Hex: rec.Reply.Decoded} {
			if text == "" {
				continue
			}
			data := decodeHex(t, text)
			got, err := msgpack.Decode(data)
			if err != nil || !reflect.DeepEqual(toRecordedForm(got), expected) {
				t.Errorf("%s: got %v, %v, expected %v", rec.Name, got, err, expected)
			}
			// The SDK does not sort its keys, so the same bytes come in another order.
			if ours := msgpack.Encode(got); !bytes.Equal(slices.Sorted(slices.Values(ours)), slices.Sorted(slices.Values(data))) {
				t.Errorf("%s: we write %x for %x", rec.Name, ours, data)
			}
			checked++
		}
	}
	t.Logf("%d messages", checked)
	if checked < 100 {
		t.Errorf("only %d messages were found", checked)
	}
}

// upgradeAsRecorded repeats the SDK's handshake, and returns its end and ours.
func upgradeAsRecorded(t *testing.T, upgrade recording) (sdk net.Conn, fromUs *bufio.Reader, ours *websocket.Conn) {
	accepted := make(chan *websocket.Conn, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, _ := websocket.Accept(w, r)
		accepted <- conn
	}))
	t.Cleanup(server.Close)
	sdk, err := net.Dial("tcp", server.Listener.Addr().String())
	assertNoError(t, err)
	t.Cleanup(func() { sdk.Close() })
	fmt.Fprint(sdk, "GET / HTTP/1.1\r\n")
	for name, value := range upgrade.Request.Headers {
		fmt.Fprintf(sdk, "%s: %s\r\n", name, value)
	}
	fmt.Fprint(sdk, "\r\n")
	fromUs = bufio.NewReader(sdk)
	resp, err := http.ReadResponse(fromUs, nil)
	assertNoError(t, err)
	if got, expected := resp.Header.Get("Sec-WebSocket-Accept"), upgrade.Reply.Headers["Sec-WebSocket-Accept"]; got != expected {
		t.Fatalf("the accept key is %q, and the SDK took %q", got, expected)
	}
	ours = <-accepted
	t.Cleanup(ours.Close)
	return sdk, fromUs, ours
}

func TestWebSocketMatchesRecordedFrames(t *testing.T) {
	all := loadRecordings(t)
	sdk, fromUs, ours := upgradeAsRecorded(t, all[slices.IndexFunc(all, func(r recording) bool { return r.Kind == "ws-upgrade" })])
	forms := map[int]bool{}
	for _, rec := range all {
		req := rec.Request
		frame, payload := decodeHex(t, req.FrameHex), decodeHex(t, req.Hex)
		if req.FrameStart != "" { // only the header is kept, so the payload is one that masks to zeros
			header := decodeHex(t, req.FrameStart)
			frame, payload = append(header, make([]byte, req.Length)...), bytes.Repeat(header[len(header)-4:], req.Length)[:req.Length]
		}
		if len(frame) == 0 {
			continue
		}
		sdk.Write(frame)
		kind, got, err := ours.Read()
		if rec.Kind == "ws-close" && err == io.EOF {
			continue
		}
		if err != nil || kind != req.Opcode || !bytes.Equal(got, payload) {
			t.Fatalf("%s: got %d, %.40x, %v", rec.Name, kind, got, err)
		}
		// What we write differs only in having no mask.
		expected := slices.Concat(frame[:len(frame)-len(payload)-4], payload)
		expected[1] &^= 0x80
		go ours.Write(kind, payload)
		written := make([]byte, len(expected))
		if _, err := io.ReadFull(fromUs, written); err != nil || !bytes.Equal(written, expected) {
			t.Fatalf("%s: we wrote %.20x, %v, expected %.20x", rec.Name, written, err, expected)
		}
		forms[len(expected)-len(payload)] = true
	}
	if len(forms) != 3 {
		t.Errorf("the headers seen were of %v bytes, not of all three forms", forms)
	}
}
