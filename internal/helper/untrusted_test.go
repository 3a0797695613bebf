package helper

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// newScriptedGuest returns a guest whose helper answers the first request of each session with reply, and disconnects.
func newScriptedGuest(reply []byte) *Guest {
	return New(Config{Dial: func(context.Context) (Stream, error) {
		client, server := net.Pipe()
		go func() {
			defer server.Close()
			ReadFrame(server, MaxRequestSize)
			go io.Copy(io.Discard, server)
			server.Write(reply)
		}()
		return client, nil
	}})
}

// encodeFrames encodes frames of channel 1, each given as its kind and payload.
func encodeFrames(frames ...string) (encoded []byte) {
	for _, f := range frames {
		encoded = Frame{Kind: f[0], Channel: 1, Payload: []byte(f[1:])}.Append(encoded)
	}
	return encoded
}

var malformedReplies = map[string][]byte{
	"not a frame":           []byte("{\"error\": \"unknown action\"}\n"),
	"huge length":           []byte("O\x00\x00\x00\x01\xff\xff\xff\xff"),
	"unknown channel":       Frame{Kind: KindResult, Channel: 2, Payload: []byte(`{"code":0}`)}.Append(nil),
	"unknown kind":          encodeFrames("S{}", "X", `R{"code":0}`),
	"result without start":  encodeFrames(`R{"code":0}`),
	"no exit code":          encodeFrames("S{}", "R{}"),
	"exit code of 64 bits":  encodeFrames("S{}", `R{"code":4294967296}`),
	"result is not JSON":    encodeFrames("S{}", "R"),
	"short credit":          encodeFrames("S{}", "C\x01", `R{"code":0}`),
	"output before a start": encodeFrames("Oa", `R{"code":0}`),
}

func TestMalformedRepliesAreDecodeErrors(t *testing.T) {
	for name, reply := range malformedReplies {
		_, err := newScriptedGuest(reply).Exec(t.Context(), driver.Command{Argv: []string{"x"}})
		if err == nil || driver.ClassifyError(err).Class != driver.ClassDecode || driver.ClassifyError(err).NotRun {
			t.Errorf("%s: got %v, expected a decode error after a possible effect", name, err)
		}
	}
}

func TestTruncatedReplyIsNeverSuccess(t *testing.T) {
	reply := encodeFrames("S{}", "Oout", `R{"code":0}`)
	for size := range len(reply) + 1 {
		_, err := newScriptedGuest(reply[:size]).Exec(t.Context(), driver.Command{Argv: []string{"x"}})
		if errors.Is(err, io.ErrUnexpectedEOF) != (size < len(reply)) {
			t.Errorf("%d of %d bytes: got %v", size, len(reply), err)
		}
	}
}

func TestOutputBeyondTheWindowEndsTheSession(t *testing.T) {
	flood := slices.Repeat([]string{"O"}, (outputWindow+windowSlack)/frameCost+1)
	p, err := newScriptedGuest(encodeFrames(append([]string{"S{}"}, flood...)...)).Start(t.Context(), driver.Command{Argv: []string{"x"}})
	if err != nil {
		t.Fatal(err)
	}
	c := p.(*process).channel
	if <-c.done; driver.ClassifyError(c.err).Class != driver.ClassDecode {
		t.Errorf("got %v, expected a decode error", c.err)
	}
}

// FuzzFrames checks that parsed frames encode to the input, and that no reply makes a call panic or hang.
func FuzzFrames(f *testing.F) {
	f.Add(encodeFrames(`S{"size":1,"version":"v"}`, "Oa", "Z", "R{}"))
	f.Add(encodeFrames("S{}", "Oa", "Eb", "P", "C\x00\x00\x00\x01", `R{"code":-1,"signal":9}`))
	f.Add([]byte("-1 AAAA"))
	for _, reply := range malformedReplies {
		f.Add(reply)
	}
	f.Fuzz(func(t *testing.T, reply []byte) {
		var encoded []byte
		for in := bytes.NewReader(reply); ; {
			frame, err := ReadFrame(in, chunkSize)
			if err != nil {
				if !bytes.HasPrefix(reply, encoded) || (err == io.EOF) != (len(encoded) == len(reply)) {
					t.Fatalf("parsed %q and then got %v", encoded, err)
				}
				break
			}
			encoded = frame.Append(encoded)
		}
		parseExchangeReply(reply)

		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		const limit = 4
		if result, _ := newScriptedGuest(reply).Exec(ctx, driver.Command{Argv: []string{"x"}, MaxOutput: limit}); result != nil && len(result.Stdout) > limit+1 {
			t.Errorf("got %d bytes of stdout, expected about %d", len(result.Stdout), limit)
		}
		newScriptedGuest(reply).Read(ctx, "f", 0, limit)
		newScriptedGuest(reply).Stat(ctx, "f", false)
		if ctx.Err() != nil {
			t.Error("a call did not end with its connection")
		}
	})
}
