//go:build unix

package blackbox

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"
)

type toolArguments = map[string]any

// An mcpClient sends one request at a time to a running sbx mcp.
type mcpClient struct {
	*session
	server *process
	input  io.WriteCloser
	output *bufio.Reader
	lastID int
}

type mcpResult struct {
	Content      []struct{ Text string }
	IsError      bool
	Instructions string
	Tools        []struct{ Name string }
}

func (s *session) startMCP(flags ...string) *mcpClient {
	s.Helper()
	c := &mcpClient{session: s, server: s.newCommand(append([]string{"mcp"}, flags...)...)}
	output, outputWriter, err := os.Pipe()
	s.assertNoError(err)
	defer outputWriter.Close()
	s.Cleanup(func() { output.Close() })
	c.input, err = c.server.cmd.StdinPipe()
	s.assertNoError(err)
	c.server.cmd.Stdout, c.output = outputWriter, bufio.NewReader(output)
	c.server.start()
	return c
}

// send returns the request's ID.
func (c *mcpClient) send(method string, params any) int {
	c.Helper()
	message := map[string]any{"jsonrpc": "2.0", "method": method, "params": params}
	if !strings.HasPrefix(method, "notifications/") {
		c.lastID++
		message["id"] = c.lastID
	}
	c.assertNoError(json.NewEncoder(c.input).Encode(message))
	return c.lastID
}

func (c *mcpClient) sendToolCall(name string, arguments toolArguments) int {
	return c.send("tools/call", map[string]any{"name": name, "arguments": arguments})
}

func (c *mcpClient) receiveResult(id int) mcpResult {
	c.Helper()
	var response struct {
		ID     int
		Result *mcpResult
	}
	line, err := c.output.ReadBytes('\n')
	if err != nil || json.Unmarshal(line, &response) != nil || response.ID != id || response.Result == nil {
		c.server.failTest("got %.1000q (%v), expected a result with the id %d", line, err, id)
	}
	return *response.Result
}

func (c *mcpClient) listToolNames() (names []string) {
	for _, tool := range c.receiveResult(c.send("tools/list", nil)).Tools {
		names = append(names, tool.Name)
	}
	return names
}

func (c *mcpClient) assertResult(name string, arguments toolArguments, isError bool, parts []string) string {
	c.Helper()
	result := c.receiveResult(c.sendToolCall(name, arguments))
	text := result.Content[0].Text
	if result.IsError != isError || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) }) {
		c.server.failTest("%s %.300v: got %.1000q (isError %v), expected %q (isError %v)", name, arguments, text, result.IsError, parts, isError)
	}
	return text
}

func (c *mcpClient) assertSuccess(name string, arguments toolArguments, parts ...string) string {
	c.Helper()
	return c.assertResult(name, arguments, false, parts)
}

func (c *mcpClient) assertFailure(name string, arguments toolArguments, parts ...string) string {
	c.Helper()
	return c.assertResult(name, arguments, true, parts)
}

func (c *mcpClient) runScript(sandbox, script string, parts ...string) string {
	c.Helper()
	return c.assertSuccess("run_shell", toolArguments{"sandbox": sandbox, "script": script}, parts...)
}

// stop closes the server's input, as a client does.
func (c *mcpClient) stop() {
	c.Helper()
	c.input.Close()
	c.server.assertExitCode(0)
}
