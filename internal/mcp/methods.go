package mcp

import (
	"context"
	"encoding/json/jsontext"
	"slices"
)

// statelessVersion has no handshake: each request names it in _meta.
const statelessVersion = "2026-07-28"

// handshakeVersions start with initialize. The first is the newest.
var (
	handshakeVersions = []string{"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"}
	allVersions       = append([]string{statelessVersion}, handshakeVersions...)
)

// handleMessage calls respond once, with nil if the message has no response.
func (c *connection) handleMessage(ctx context.Context, message []byte, respond func(*response)) {
	req, rejection := c.parseRequest(message)
	switch {
	case req == nil:
		respond(rejection)
	case req.Method != "tools/call":
		respond(c.answerQuery(req))
	default:
		if rejection := c.callTool(ctx, req, respond); rejection != nil {
			respond(rejection)
		}
	}
}

// parseRequest returns a valid request, or else the response, if any. It handles notifications.
func (c *connection) parseRequest(message []byte) (*request, *response) {
	req := new(request)
	if err := decodeJSON(message, req); err != nil {
		return nil, newDecodeErrorResponse(message, err)
	}
	var paramsErr error
	if req.Params != nil {
		paramsErr = decodeJSON(req.Params, &req.params)
	}
	switch meta := req.params.Meta; {
	case req.Method == "" && (req.Result != nil || req.Error != nil):
		return nil, nil
	case req.JSONRPC != "2.0" || req.Method == "" || req.ID != nil && !isValidID(req.ID):
		return nil, newErrorResponse(req.ID, codeInvalidRequest, `a request needs jsonrpc "2.0", a method, and an id that is a string or a number`)
	case req.ID == nil:
		if req.Method == "notifications/cancelled" {
			c.cancelCall(req.params.RequestID)
		}
		return nil, nil
	case paramsErr != nil:
		return nil, newErrorResponse(req.ID, codeInvalidParams, "params is invalid: %.300v", paramsErr)
	case meta.ProtocolVersion != "" && !slices.Contains(allVersions, meta.ProtocolVersion):
		rejection := newErrorResponse(req.ID, codeUnsupportedVersion, "the protocol version %.80q is unsupported", meta.ProtocolVersion)
		rejection.Error["data"] = object{"supported": allVersions, "requested": meta.ProtocolVersion}
		return nil, rejection
	case meta.ProtocolVersion == statelessVersion && meta.ClientCapabilities.Kind() != '{':
		return nil, newErrorResponse(req.ID, codeInvalidParams, "_meta lacks the object io.modelcontextprotocol/clientCapabilities")
	}
	return req, nil
}

func (c *connection) getInfo() object { return object{"name": c.Name, "version": c.Version} }

// newResponse adds what the stateless revision requires of every result. An older client may reject it.
func (c *connection) newResponse(req *request, result object) *response {
	if req.params.Meta.ProtocolVersion == statelessVersion || req.Method == "server/discover" {
		result["resultType"] = "complete"
		result["_meta"] = object{"io.modelcontextprotocol/serverInfo": c.getInfo()}
		if req.Method == "server/discover" || req.Method == "tools/list" {
			result["ttlMs"], result["cacheScope"] = 0, "private" // the next server may have other flags
		}
	}
	return &response{JSONRPC: "2.0", ID: req.ID, Result: result}
}

func (c *connection) answerQuery(req *request) *response {
	capabilities := object{"tools": object{}}
	switch req.Method {
	case "initialize":
		version := handshakeVersions[max(0, slices.Index(handshakeVersions, req.params.ProtocolVersion))]
		return c.newResponse(req, object{"protocolVersion": version, "capabilities": capabilities, "serverInfo": c.getInfo(), "instructions": c.Instructions})
	case "server/discover":
		return c.newResponse(req, object{"supportedVersions": allVersions, "capabilities": capabilities, "instructions": c.Instructions})
	case "ping":
		return c.newResponse(req, object{})
	case "tools/list":
		tools := []object{}
		for _, tool := range c.Tools {
			tools = append(tools, object{
				"name": tool.Name, "description": tool.Description, "inputSchema": jsontext.Value(tool.InputSchema),
				"annotations": object{"readOnlyHint": tool.IsReadOnly},
			})
		}
		return c.newResponse(req, object{"tools": tools})
	}
	return newErrorResponse(req.ID, codeMethodNotFound, "unknown method %.80q", req.Method)
}

// callTool either returns a rejection or calls respond later.
func (c *connection) callTool(ctx context.Context, req *request, respond func(*response)) (rejection *response) {
	index := slices.IndexFunc(c.Tools, func(tool Tool) bool { return tool.Name == req.params.Name })
	switch arguments := req.params.Arguments; {
	case index < 0:
		return newErrorResponse(req.ID, codeInvalidParams, "unknown tool %.80q", req.params.Name)
	case arguments != nil && arguments.Kind() != '{' && arguments.Kind() != 'n':
		return newErrorResponse(req.ID, codeInvalidParams, "arguments must be an object")
	}
	return c.startCall(ctx, req, c.Tools[index], respond)
}
