package websocket

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
)

type nopWriteCloser struct{ io.Writer }

func (nopWriteCloser) Close() error { return nil }

func newClientConn(frames []byte) *Conn {
	return newConn(bytes.NewReader(frames), nopWriteCloser{io.Discard}, true)
}

func decodeHex(t testing.TB, s string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func dialServer(t *testing.T, server *httptest.Server) (*Conn, error) {
	t.Cleanup(server.Close)
	address, _ := url.Parse("ws" + strings.TrimPrefix(server.URL, "http") + "/?token=secret")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel() // the connection must outlive it
	return Dial(ctx, server.Client().Transport, address, nil)
}

func TestConnEchoesMessagesOverTLS(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, err := Accept(w, r)
		if err != nil {
			return
		}
		defer conn.Close()
		for kind, message, err := conn.Read(); err == nil && kind == Binary; kind, message, err = conn.Read() {
			conn.Write(kind, message)
		}
	}))
	server.EnableHTTP2 = true // the upgrade must still choose HTTP/1.1
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	conn, err := dialServer(t, server)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	for _, size := range []int{0, 1, 125, 126, 4097, 65535, 65536, 1<<20 + 3} {
		sent := bytes.Repeat([]byte("abcdefg"), size/7+1)[:size]
		if err := conn.Write(Binary, sent); err != nil {
			t.Fatal(err)
		}
		if kind, got, err := conn.Read(); err != nil || kind != Binary || !bytes.Equal(got, sent) {
			t.Fatalf("got %d bytes of kind %d, %v, expected %d bytes", len(got), kind, err, size)
		}
	}
	conn.Write(Text, nil)
	if _, _, err := conn.Read(); err != io.EOF {
		t.Errorf("got %v after the close frame, expected io.EOF", err)
	}
}

func TestDialRejectsInvalidHandshakeWithoutExposingToken(t *testing.T) {
	for expected, handler := range map[string]http.HandlerFunc{
		"HTTP 403": func(w http.ResponseWriter, r *http.Request) { http.Error(w, r.URL.String(), http.StatusForbidden) },
		"HTTP 302": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/other", http.StatusFound) },
		"EOF":      func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"accept key": func(w http.ResponseWriter, r *http.Request) {
			r.Header.Set("Sec-WebSocket-Key", "another")
			if conn, err := Accept(w, r); err == nil {
				conn.Close()
			}
		},
	} {
		_, err := dialServer(t, httptest.NewServer(handler))
		if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}

func TestReadAnswersPingInsideFragmentedMessage(t *testing.T) {
	local, remote := net.Pipe()
	defer remote.Close()
	// The pong is not read until Read has returned.
	conn := newConn(bytes.NewReader(decodeHex(t, "0103 48656c 8902 6869 8a00 8002 6c6f")), local, true)
	if kind, got, err := conn.Read(); err != nil || kind != Text || string(got) != "Hello" {
		t.Fatalf("got %d, %q, %v", kind, got, err)
	}
	h, err := readHeader(remote)
	if err != nil || h.kind != pong {
		t.Fatalf("got %+v, %v", h, err)
	}
	if payload, _ := newConn(remote, remote, false).appendPayload(nil, h); string(payload) != "hi" {
		t.Errorf("got pong payload %q, expected \"hi\"", payload)
	}
}

var invalidFrames = map[string]string{
	"":                             "unexpected EOF",
	"8205 6162":                    "unexpected EOF",
	"0201 61":                      "unexpected EOF",
	"827e 00":                      "unexpected EOF",
	"c200":                         "extension",
	"8280 00000000":                "mask",
	"8000":                         "kind 0",
	"0200 8200":                    "kind 2",
	"8300":                         "kind 3",
	"0900":                         "control frame",
	"897e 007e":                    "control frame",
	"827f ffffffffffffffff":        "exceeds",
	"0201 61 807f0000000001000000": "exceeds",
}

func TestReadRejectsInvalidFrames(t *testing.T) {
	for frames, expected := range invalidFrames {
		if _, _, err := newClientConn(decodeHex(t, frames)).Read(); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", frames, err, expected)
		}
	}
}

func TestCloseInterruptsBlockedWrite(t *testing.T) {
	local, remote := net.Pipe()
	defer remote.Close()
	conn := newConn(local, local, true)
	written := make(chan error)
	go func() { written <- conn.Write(Binary, []byte("stuck")) }()
	remote.Read(make([]byte, 1))
	conn.Close()
	if err := <-written; !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

// FuzzRead checks that Read never returns more bytes than its input contains, and that any
// payload round-trips when masked and fragmented at any offset.
func FuzzRead(f *testing.F) {
	for frames := range invalidFrames {
		f.Add(decodeHex(f, frames), uint(1))
	}
	f.Fuzz(func(t *testing.T, data []byte, split uint) {
		conn, remaining := newClientConn(data), len(data)
		for _, message, err := conn.Read(); err == nil; _, message, err = conn.Read() {
			if remaining -= 2 + len(message); remaining < 0 {
				t.Fatal("Read returned more bytes than the input contains")
			}
		}
		split %= uint(len(data) + 1)
		var frames bytes.Buffer
		client := newConn(nil, nopWriteCloser{&frames}, true)
		client.Write(Binary, data[:split])
		client.Write(continuation, data[split:])
		frames.Bytes()[0] &^= finalBit
		if kind, got, err := newConn(&frames, nil, false).Read(); err != nil || kind != Binary || !bytes.Equal(got, data) {
			t.Fatalf("got %d, %x, %v", kind, got, err)
		}
	})
}
