package controller

import (
	"encoding/json"
	"fmt"
	"mime"
	"net/http"
	"reflect"
	"regexp"

	"github.com/rfb/rfb/rfbtest/internal/fault"
)

type object = map[string]any

// A call is one request to a route.
type call struct {
	*http.Request
	name          string // the id, tag or name in the path
	body          []byte
	fault         fault.Fault
	guestsToClose []*Guest // to be closed before the reply is sent
}

// isCancelled reports whether the client closed the connection, which cancels the real controller's handler.
func (c *call) isCancelled() bool { return c.Context().Err() != nil }

// decodeBody stores the body's fields through the pointers in fields, or rejects it as the
// real controller's framework does. Only a field that is itself a pointer takes null.
func (c *call) decodeBody(fields object, required ...string) (rejection reply, ok bool) {
	const typeErrorPrefix = "Failed to deserialize the JSON body into the target type: "
	if kind, _, _ := mime.ParseMediaType(c.Header.Get("Content-Type")); kind != "application/json" {
		return newTextReply(http.StatusUnsupportedMediaType, "Expected request with `Content-Type: application/json`"), false
	}
	if len(c.body) > maxBody {
		return newTextReply(http.StatusRequestEntityTooLarge, "Failed to buffer the request body: length limit exceeded"), false
	}
	if !json.Valid(c.body) {
		return newTextReply(http.StatusBadRequest, "Failed to parse the request body as JSON: expected value"), false
	}
	var present map[string]json.RawMessage
	if json.Unmarshal(c.body, &present) != nil || present == nil {
		return newTextReply(http.StatusUnprocessableEntity, typeErrorPrefix+"invalid type, expected a struct"), false
	}
	for _, name := range required {
		if present[name] == nil {
			return newTextReply(http.StatusUnprocessableEntity, typeErrorPrefix+"missing field `"+name+"`"), false
		}
	}
	for name, value := range present {
		field := fields[name]
		if field == nil {
			continue
		}
		badNull := string(value) == "null" && reflect.TypeOf(field).Elem().Kind() != reflect.Pointer
		if badNull || json.Unmarshal(value, field) != nil {
			return newTextReply(http.StatusUnprocessableEntity, typeErrorPrefix+name+": invalid type or value"), false
		}
	}
	return reply{}, true
}

var isTag = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`).MatchString

func describeTagRule(field string) string {
	return field + " must be 1-64 chars, ASCII alnum or dash/underscore"
}

type reply struct {
	status      int
	contentType string
	allow       string
	body        []byte
}

func newJSONReply(status int, value any) reply {
	body, _ := json.Marshal(value) // the values are ours, and always encode
	return reply{status: status, contentType: "application/json", body: body}
}

func newTextReply(status int, text string) reply {
	return reply{status: status, contentType: "text/plain; charset=utf-8", body: []byte(text)}
}

func newErrorReply(status int, format string, args ...any) reply {
	return newJSONReply(status, object{"error": fmt.Sprintf(format, args...)})
}

func newBadRequest(message string) reply { return newErrorReply(http.StatusBadRequest, "%s", message) }

func newNotFound(kind, name string) reply {
	return newErrorReply(http.StatusNotFound, "%s %s not found", kind, name)
}

func newServerError(step string, err error) reply {
	return newErrorReply(http.StatusInternalServerError, "%s: %v", step, err)
}

func (r reply) send(w http.ResponseWriter) {
	if r.contentType != "" {
		w.Header().Set("Content-Type", r.contentType)
	}
	if r.allow != "" {
		w.Header().Set("Allow", r.allow)
	}
	w.Header().Set("Content-Length", fmt.Sprint(len(r.body)))
	w.WriteHeader(r.status)
	w.Write(r.body)
}
