package e2btest

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/rfb/rfb/internal/fake/cloud"
)

// An rpcError is a failure in the Connect protocol, whose codes are strings.
type rpcError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

var rpcStatus = map[string]int{
	"invalid_argument": http.StatusBadRequest,
	"unauthenticated":  http.StatusUnauthorized,
	"not_found":        http.StatusNotFound,
	"already_exists":   http.StatusConflict,
	"unknown":          http.StatusInternalServerError,
	"internal":         http.StatusInternalServerError,
}

func newRPCError(code, format string, args ...any) *rpcError {
	return &rpcError{code, fmt.Sprintf(format, args...)}
}

// A call contains the fields of every request that the fake serves.
type call struct {
	Process struct {
		processConfig
		PID int
	}
	Stdin        *bool
	PTY          *terminalConfig
	Input        struct{ Stdin, PTY []byte }
	Signal, Path string
}

func parseCall(r *http.Request, b *sandbox, message []byte) (c call, _ *rpcError) {
	if user, _, _ := r.BasicAuth(); !b.hasUser(user) {
		return c, newRPCError("unauthenticated", "invalid username: '%s'", user)
	}
	if err := json.Unmarshal(message, &c); err != nil {
		return c, newRPCError("invalid_argument", "unmarshal message: %v", err)
	}
	return c, nil
}

func serveUnary(method func(*sandbox, call) (object, *rpcError)) sandboxHandler {
	return func(w http.ResponseWriter, r *http.Request, b *sandbox) {
		message, _ := io.ReadAll(r.Body)
		c, failure := parseCall(r, b, message)
		var reply object
		if failure == nil {
			reply, failure = method(b, c)
		}
		if failure != nil {
			cloud.WriteJSON(w, rpcStatus[failure.Code], failure)
			return
		}
		cloud.WriteJSON(w, http.StatusOK, reply)
	}
}

// A stream is a streaming call in progress.
type stream struct {
	w http.ResponseWriter
	r *http.Request
}

func (s stream) send(flags byte, message object) {
	data, _ := json.Marshal(message)
	s.w.Write(append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(data))), data...))
	http.NewResponseController(s.w).Flush()
}

func (s stream) sendEvent(kind string, body object) { s.send(0, object{"event": object{kind: body}}) }

// serveStream reports a method's failure in the last envelope, under HTTP 200.
func serveStream(method func(stream, *sandbox, call) *rpcError) sandboxHandler {
	return func(w http.ResponseWriter, r *http.Request, b *sandbox) {
		if r.Header.Get("Content-Type") != "application/connect+json" {
			w.WriteHeader(http.StatusUnsupportedMediaType)
			return
		}
		w.Header().Set("Content-Type", "application/connect+json")
		s, last := stream{w, r}, object{}
		c, failure := readCall(r, b)
		if failure == nil {
			failure = method(s, b, c)
		}
		if failure != nil {
			last["error"] = failure
		}
		s.send(2, last)
	}
}

func readCall(r *http.Request, b *sandbox) (call, *rpcError) {
	body, _ := io.ReadAll(r.Body)
	if len(body) < 5 {
		return call{}, newRPCError("invalid_argument", "protocol error: incomplete envelope")
	}
	if promised, got := binary.BigEndian.Uint32(body[1:]), len(body)-5; int64(promised) != int64(got) {
		return call{}, newRPCError("invalid_argument", "protocol error: promised %d bytes in enveloped message, got %d bytes", promised, got)
	}
	return parseCall(r, b, body[5:])
}
