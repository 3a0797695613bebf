package conformance

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/zbrt"
)

func assertErrorClassified(t *testing.T, err error) {
	if err != nil && !errors.As(err, new(rfb.RfbError)) {
		t.Errorf("%v is a %[1]T, expected an RfbError", err)
	}
}

// A cannedConn answers the handshake, sends one more reply, and then returns EOF.
type cannedConn struct {
	net.Conn
	frame   func(request, reply []byte) []byte
	replies [][]byte
	unread  bytes.Buffer
}

func (c *cannedConn) Write(request []byte) (int, error) {
	if len(c.replies) > 0 {
		c.unread.Write(c.frame(request, c.replies[0]))
		c.replies = c.replies[1:]
	}
	return len(request), nil
}

func (c *cannedConn) Read(p []byte) (int, error) { return c.unread.Read(p) }

// encodeFrames encodes a frame for each line of reply, whose first byte is the kind.
func encodeFrames(request, reply []byte) (frames []byte) {
	for line := range bytes.SplitSeq(reply, []byte("\n")) {
		if len(line) > 0 {
			frames = zbrt.Frame{Kind: zbrt.Kind(line[0]), ID: zbrt.ID(request[8:24]), Payload: line[1:]}.Append(frames)
		}
	}
	return frames
}

func FuzzGuestReply(f *testing.F) {
	calls := []string{"exec", "eval", "ls", "find", "grep", "read", "write", "stream"}
	for line := range strings.Lines(string(must(os.ReadFile("../../testdata/exchanges/ndjson.txt"))(f))) {
		if reply, isReply := strings.CutPrefix(line, "< "); isReply {
			f.Add([]byte(reply), false)
			f.Add([]byte("\x09"+reply), true)
		}
	}
	f.Add([]byte("\x04\x00\x00\x00\x00\x01x\n\x05\x00\x00\x00\x00\x00"), true)
	f.Fuzz(func(t *testing.T, reply []byte, framed bool) {
		for _, name := range calls {
			transport, conn := rfb.TransportNDJSON, &cannedConn{frame: func(_, reply []byte) []byte { return reply }}
			conn.replies = [][]byte{[]byte("{\"pong\":true}\n"), reply}
			if framed {
				transport, conn.frame, conn.replies[0] = rfb.TransportZBRT, encodeFrames, []byte("\x02\x00\x00\x00\x01g\x00")
			}
			conn.Conn, _ = net.Pipe()
			conns := []net.Conn{conn}
			client := newClient(t, &rfb.Options{DialGuest: func(context.Context, rfb.SandboxInfo) (next net.Conn, _ error) {
				if len(conns) == 0 {
					return nil, net.ErrClosed
				}
				next, conns = conns[0], nil
				return next, nil
			}})
			result, err := scriptedCalls[name](t.Context(), must(client.Attach("fuzz:1", transport))(t))
			assertErrorClassified(t, err)
			entries, _ := result.([]rfb.DirEntry)
			if slices.ContainsFunc(entries, func(e rfb.DirEntry) bool { return !fs.ValidPath(e.Name) || strings.Contains(e.Name, "/") }) {
				t.Errorf("listed %v", entries)
			}
		}
	})
}

type cannedController struct {
	status int
	body   []byte
}

func (c cannedController) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: c.status, Body: io.NopCloser(bytes.NewReader(c.body))}, nil
}

func FuzzControllerReply(f *testing.F) {
	f.Add(200, []byte(`[{"id":"a","tag":"base","guest_addr":"h:1"}]`))
	f.Add(200, []byte(`{"tag":"base","status":"ready","provenance":{}}`))
	f.Add(500, []byte(`{"error":"exec: parse response: {\"exit_code\":null} secret-token"}`))
	f.Add(404, []byte(`{"errors":[{"message":"x"}]}`))
	f.Fuzz(func(t *testing.T, status int, body []byte) {
		client := newClient(t, &rfb.Options{Token: "secret-token", HTTPTransport: cannedController{status, body}})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for _, err := range []error{
			getError(client.ListSnapshots(ctx)), getError(client.Snapshot(ctx, "base")), getError(client.ListSandboxes(ctx)),
			getError(client.CreateSandbox(ctx, "base", nil)), getError(client.PingSandbox(ctx, "a")), client.DeleteSandbox(ctx, "a"),
		} {
			if assertErrorClassified(t, err); err != nil && strings.Contains(err.Error(), "secret-token") {
				t.Errorf("%v exposes the token", err)
			}
		}
	})
}

func FuzzAddresses(f *testing.F) {
	for _, text := range []string{" http://[::1]:80/prefix/ ", "https://u:p@h", "[::1]:1", "uds:/a@b@5"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		client, err := rfb.NewClient(&rfb.Options{BaseURL: text})
		if err == nil {
			client.Close()
		} else {
			requireErrorAs[*rfb.ValidationError](t, err)
		}
		if err := getError(newClient(t, nil).Attach(text, rfb.TransportAuto)); err != nil {
			requireErrorAs[*rfb.ValidationError](t, err)
		}
	})
}
