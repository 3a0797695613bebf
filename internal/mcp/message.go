package mcp

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"regexp"
)

const (
	codeParseError         = -32700
	codeInvalidRequest     = -32600
	codeMethodNotFound     = -32601
	codeInvalidParams      = -32602
	codeInternalError      = -32603
	codeUnsupportedVersion = -32022
)

type object = map[string]any

// A request is a notification if it has no ID.
type request struct {
	JSONRPC string         `json:"jsonrpc"`
	ID      jsontext.Value `json:"id"`
	Method  string         `json:"method"`
	Params  jsontext.Value `json:"params"`

	// The members of a response, which a client has no reason to send.
	Result jsontext.Value `json:"result"`
	Error  jsontext.Value `json:"error"`

	params params
}

// params has the members of every method that is served.
type params struct {
	ProtocolVersion string         `json:"protocolVersion"`
	Name            string         `json:"name"`
	Arguments       jsontext.Value `json:"arguments"`
	RequestID       jsontext.Value `json:"requestId"`
	Meta            struct {
		ProgressToken      jsontext.Value `json:"progressToken"`
		ProtocolVersion    string         `json:"io.modelcontextprotocol/protocolVersion"`
		ClientCapabilities jsontext.Value `json:"io.modelcontextprotocol/clientCapabilities"`
	} `json:"_meta"`
}

func (r *request) getArguments() []byte {
	if r.params.Arguments.Kind() != '{' {
		return []byte("{}")
	}
	return r.params.Arguments
}

type response struct {
	JSONRPC string         `json:"jsonrpc"`
	ID      jsontext.Value `json:"id"` // null if the request's is unknown
	Result  object         `json:"result,omitzero"`
	Error   object         `json:"error,omitzero"`
}

func newErrorResponse(id jsontext.Value, code int, format string, args ...any) *response {
	if !isValidID(id) {
		id = jsontext.Value("null")
	}
	return &response{JSONRPC: "2.0", ID: id, Error: object{"code": code, "message": fmt.Sprintf(format, args...)}}
}

func newDecodeErrorResponse(message []byte, err error) *response {
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok && jsontext.Value(message).IsValid(lenientOptions) {
		return newErrorResponse(findID(message), codeInvalidRequest, "the request has a value of the wrong type at %.200q", semantic.JSONPointer)
	}
	return newErrorResponse(nil, codeParseError, "the message is not valid JSON: %.300v", err)
}

// lenientOptions leave it to a tool to reject its arguments, so that the model gets the error.
var lenientOptions = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

func decodeJSON(data []byte, value any) error { return json.Unmarshal(data, value, lenientOptions) }

var encodeOptions = json.JoinOptions(lenientOptions, json.Deterministic(true))

func encodeJSON(value any) ([]byte, error) { return json.Marshal(value, encodeOptions) }

func isValidID(id jsontext.Value) bool { return id.Kind() == '"' || id.Kind() == '0' }

// formatKey returns the same key for every spelling of a string ID.
func formatKey(id jsontext.Value) string {
	var text string
	if id.Kind() == '"' && decodeJSON(id, &text) == nil {
		return `"` + text
	}
	return string(id)
}

// findID returns the member id of an object, if it precedes any fault in the text.
func findID(message []byte) jsontext.Value {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(message), lenientOptions)
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != '{' {
		return nil
	}
	for decoder.PeekKind() == '"' {
		name, _ := decoder.ReadToken() // a failure shows below
		isID := name.Kind() == '"' && name.String() == "id"
		if value, err := decoder.ReadValue(); err != nil {
			break
		} else if isID {
			return value.Clone()
		}
	}
	return nil
}

// trailingID matches where the TypeScript client puts the id: after params.
var trailingID = regexp.MustCompile(`,\s*"id"\s*:\s*(-?\d+|"[^"\\]*")\s*(,\s*"(jsonrpc|method)"\s*:\s*"[^"\\]*"\s*)*\}\s*$`)

// findOversizedID looks in both ends of a message, so that the client's call fails and does not wait for its timeout.
func findOversizedID(head, tail []byte) jsontext.Value {
	if match := trailingID.FindSubmatch(tail); match != nil && jsontext.Value(match[1]).IsValid() {
		return match[1]
	}
	return findID(head)
}
