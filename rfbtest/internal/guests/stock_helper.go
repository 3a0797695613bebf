package guests

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net"
	"strings"
	"sync"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/helper"
)

// forwardHelperSession copies the frames of a connection that the SDK's helper
// has taken over, and reports each call as a request.
func (c *conn) forwardHelperSession(session string, interpreter net.Conn, responses *bufio.Reader) {
	var replies sync.Map // by channel
	var forwarder sync.WaitGroup
	defer forwarder.Wait()
	defer interpreter.Close()
	forwarder.Go(func() {
		defer c.socket.Close()
		for {
			f, err := helper.ReadFrame(responses, helper.MaxRequestSize)
			stored, _ := replies.Load(f.Channel)
			switch r, _ := stored.(*reply); {
			case err != nil:
				return
			case r == nil: // an acknowledgment, or a call from an earlier connection
				c.write(f.Append(nil))
			case r.reset:
				r.finish(nil)
				return
			default:
				if f.Kind == helper.KindResult {
					replies.Delete(f.Channel)
				}
				r.send(f.Append(nil))
			}
		}
	})
	for {
		f, err := helper.ReadFrame(connReader{c}, helper.MaxRequestSize)
		if err != nil {
			if driver.ClassifyError(err).Class == driver.ClassDecode && !errors.Is(err, io.ErrUnexpectedEOF) {
				c.alteredSessions.Store(session, true)
				interpreter.Write(helper.Frame{}.Append(nil)) // an invalid frame ends the session, unlike a closed connection
			}
			return
		}
		if f.Kind == helper.KindRequest {
			op, path := describeHelperCall(f.Payload)
			r := c.beginRequest(op, path, f.Payload, func(message string) []byte {
				c.alteredSessions.Store(session, true)
				return helper.Frame{Kind: helper.KindResult, Channel: f.Channel, Payload: encodeLine(object{"error": message})}.Append(nil)
			})
			if r == nil {
				continue
			}
			replies.Store(f.Channel, r)
		}
		if _, err := interpreter.Write(f.Append(nil)); err != nil {
			return
		}
	}
}

// A connReader reads through conn.in, which a fault may replace.
type connReader struct{ *conn }

func (r connReader) Read(buffer []byte) (int, error) {
	data, err := r.in.Take(len(buffer))
	return copy(buffer, data), err
}

func describeHelperCall(payload []byte) (op, path string) {
	var call struct {
		Op, Path string
		Paths    []string
	}
	if json.Unmarshal(payload, &call); len(call.Paths) > 0 { // the helper rejects a malformed request
		call.Path = call.Paths[0]
	}
	return call.Op, call.Path
}

// findRelayedCall returns the first call that an eval carries to the helper, unless the eval is a retry.
func (s *Sandbox) findRelayedCall(code string) (payload []byte) {
	prefix, encoded, _ := strings.CutLast(code, `,"`)
	if !strings.HasPrefix(prefix, `__import__("sys").modules["`+helper.ModulePrefix) {
		return nil
	}
	for frames := base64.NewDecoder(base64.StdEncoding, strings.NewReader(strings.TrimSuffix(encoded, `")`))); ; {
		f, err := helper.ReadFrame(frames, len(encoded))
		if err != nil {
			return nil
		}
		// The input may start inside a frame.
		if f.Kind == helper.KindRequest && bytes.HasPrefix(f.Payload, []byte(`{"op":`)) {
			if previous := s.lastRelayedCall.Swap(new(strings.Clone(prefix))); previous != nil && *previous == prefix {
				return nil
			}
			return f.Payload
		}
	}
}
