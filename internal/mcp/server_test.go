package mcp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const statelessMeta = `"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}`

var testServer = &Server{Name: "test", Version: "v1", Instructions: "hint", Tools: []Tool{
	{Name: "echo", InputSchema: []byte(`{"type":"object"}`), IsReadOnly: true, Call: func(_ context.Context, arguments json.RawMessage) (string, bool) {
		return string(arguments), false
	}},
	{Name: "sleep", InputSchema: []byte(`{"type":"object"}`), Call: func(ctx context.Context, arguments json.RawMessage) (string, bool) {
		var input struct{ Milliseconds int }
		json.Unmarshal(arguments, &input)
		select {
		case <-time.After(time.Duration(input.Milliseconds) * time.Millisecond):
			return "finished", false
		case <-ctx.Done():
			return "canceled", true
		}
	}},
}}

// A client talks to testServer, on a fake clock.
type client struct {
	*testing.T
	input  *io.PipeWriter
	output *bufio.Reader
}

// runClient also checks that the server stops at the end of its input, and sends nothing unexpected.
func runClient(t *testing.T, test func(*client)) {
	synctest.Test(t, func(t *testing.T) {
		inputReader, input := io.Pipe()
		output, outputWriter := io.Pipe()
		go func() { outputWriter.CloseWithError(testServer.Serve(t.Context(), inputReader, outputWriter)) }()
		c := &client{t, input, bufio.NewReader(output)}
		test(c)
		input.Close()
		if rest, err := io.ReadAll(c.output); err != nil || len(rest) > 0 {
			t.Errorf("got %.300q and %v at the end, expected nothing", rest, err)
		}
	})
}

func (c *client) send(message string) { io.WriteString(c.input, message+"\n") }

func (c *client) assertReceived(parts ...string) string {
	c.Helper()
	line, err := c.output.ReadString('\n')
	if err != nil || !json.Valid([]byte(line)) {
		c.Fatalf("got %.300q (%v), expected JSON", line, err)
	}
	for _, part := range parts {
		if !strings.Contains(line, part) {
			c.Errorf("got %.600s, expected it to contain %s", line, part)
		}
	}
	return line
}

func (c *client) assertResponse(message string, parts ...string) string {
	c.Helper()
	c.send(message)
	return c.assertReceived(parts...)
}

func formatRequest(id, method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"method":%q,"params":{%s}}`, id, method, params)
}

func formatSleep(id string, milliseconds int, meta string) string {
	return formatRequest(id, "tools/call", fmt.Sprintf(`"name":"sleep","arguments":{"milliseconds":%d},"_meta":{%s}`, milliseconds, meta))
}

func TestHandshakeRevisions(t *testing.T) {
	runClient(t, func(c *client) {
		for requested, expected := range map[string]string{"2024-11-05": "2024-11-05", "2025-06-18": "2025-06-18", "2026-07-28": "2025-11-25", "": "2025-11-25"} {
			c.assertResponse(formatRequest("0", "initialize", `"protocolVersion":"`+requested+`"`),
				`"protocolVersion":"`+expected+`"`, `"capabilities":{"tools":{}}`, `"serverInfo":{"name":"test","version":"v1"}`, `"instructions":"hint"`)
		}
		c.send(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
		c.assertResponse("\uFEFF\r\n"+`{"jsonrpc":"2.0","id":12345678901234567890,"method":"ping"}`+"\r", `{"jsonrpc":"2.0","id":12345678901234567890,"result":{}}`)
		c.assertResponse(formatRequest(`"a"`, "tools/list", ""), `"id":"a"`, `{"annotations":{"readOnlyHint":true},"description":"","inputSchema":{"type":"object"},"name":"echo"}`)
		c.assertResponse(formatRequest("1", "tools/call", `"name":"echo"`), `"result":{"content":[{"text":"{}","type":"text"}],"isError":false}`)
	})
}

func TestStatelessRevision(t *testing.T) {
	runClient(t, func(c *client) {
		const identity = `"_meta":{"io.modelcontextprotocol/serverInfo":{"name":"test","version":"v1"}}`
		c.assertResponse(formatRequest("1", "tools/call", `"name":"echo",`+statelessMeta), `"resultType":"complete"`, identity)
		c.assertResponse(formatRequest("2", "tools/list", statelessMeta), `"resultType":"complete"`, `"ttlMs":0`, `"cacheScope":"private"`)
		c.assertResponse(formatRequest("3", "server/discover", statelessMeta), `"supportedVersions":["2026-07-28"`, `"ttlMs":0`, identity)
		c.assertResponse(formatRequest("4", "tools/list", strings.Replace(statelessMeta, "2026", "2099", 1)), `"code":-32022`, `"requested":"2099-07-28"`, `"supported":["2026-07-28"`)
		c.assertResponse(formatRequest("5", "tools/list", strings.Replace(statelessMeta, "clientCapabilities", "other", 1)), `"code":-32602`)
	})
}

func TestMalformedMessagesGetErrors(t *testing.T) {
	runClient(t, func(c *client) {
		for _, test := range [][3]string{
			{`hello`, "null", "-32700"},
			{"\xff\x00", "null", "-32700"},
			{`{"jsonrpc":"2.0","id":1,"method":"ping"`, "null", "-32700"},
			{`{"jsonrpc":"2.0","id":1,"method":7,}`, "null", "-32700"},
			{strings.Repeat("[", 100_000), "null", "-32700"},
			{`42`, "null", "-32600"},
			{`null`, "null", "-32600"},
			{`[]`, "null", "-32600"},
			{`{"id":1,"method":"ping"}`, "1", "-32600"},
			{`{"jsonrpc":"2.0","method":7,"id":1}`, "1", "-32600"},
			{formatRequest("null", "ping", ""), "null", "-32600"},
			{formatRequest("{}", "ping", ""), "null", "-32600"},
			{formatRequest("1", "resources/list", ""), "1", "-32601"},
			{formatRequest("1", "tools/call", `"name":"none"`), "1", "-32602"},
			{formatRequest("1", "tools/call", `"name":7`), "1", "-32602"},
			{formatRequest("1", "tools/call", `"name":"echo","arguments":[]`), "1", "-32602"},
		} {
			c.assertResponse(test[0], `"id":`+test[1]+`,"error":{"code":`+test[2])
		}
		c.send(`{"jsonrpc":"2.0","method":"unknown","params":7}`)
		c.send(`{"jsonrpc":"2.0","id":1,"result":{}}`)
		c.assertResponse(formatRequest("2", "tools/call", `"name":"echo","arguments":{"a":"\ud800"}`), `"id":2,"result"`)
	})
}

func TestOversizedMessageGetsErrorWithItsID(t *testing.T) {
	runClient(t, func(c *client) {
		params := `"name":"echo","arguments":{"a":"` + strings.Repeat("x", maxMessageSize) + `","id":9}`
		c.assertResponse(formatRequest("1", "tools/call", params), `"id":1,"error":{"code":-32600`, "16777216 bytes")
		c.assertResponse(`{"method":"tools/call","params":{`+params+`},"jsonrpc":"2.0","id":"b"}`, `"id":"b","error"`)
		c.assertResponse(`{"params":{`+params+`}}`, `"id":null,"error"`)
		ping := formatRequest("3", "ping", "")
		c.assertResponse(ping+strings.Repeat(" ", maxMessageSize-len(ping)), `"id":3,"result"`)
	})
}

func TestBatchGetsOneResponse(t *testing.T) {
	runClient(t, func(c *client) {
		c.assertResponse(`[`+formatSleep("1", 10, "")+`,{"jsonrpc":"2.0","method":"a"},7,`+formatRequest("2", "ping", "")+`]`,
			`[{"jsonrpc":"2.0","id":null,"error"`, `"id":2,"result"`, "finished")
		c.send(`[{"jsonrpc":"2.0","method":"a"}]`)
	})
}

func TestCanceledCallGetsNoResponse(t *testing.T) {
	runClient(t, func(c *client) {
		c.send(formatSleep(`"1"`, 5000, `"progressToken":1`))
		c.send(formatSleep("1", 9000, ""))
		c.assertResponse(formatSleep("1", 0, ""), "-32600", "still running")
		c.send(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"\u0031"}}`)
		c.send(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":7}}`)
		c.assertReceived(`"id":1,`, "finished")
	})
}

func TestProgressIncreasesUntilTheResponse(t *testing.T) {
	runClient(t, func(c *client) {
		c.assertResponse(formatSleep("1", 2500, `"progressToken":"t"`), `"method":"notifications/progress"`, `"progress":1,"progressToken":"t"`)
		c.assertReceived(`"progress":2,`)
		c.assertReceived("finished")
		time.Sleep(time.Minute)
	})
}

func TestEndOfInputDrainsThenCancels(t *testing.T) {
	runClient(t, func(c *client) {
		c.send(formatSleep("0", 500, ""))
		for id := 1; id < maxPendingCalls; id++ {
			c.send(formatSleep(fmt.Sprint(id), 60_000, ""))
		}
		c.assertResponse(formatSleep("-1", 0, ""), `"id":-1,"error"`, "the limit")
		c.input.Close()
		c.assertReceived(`"id":0,`, "finished")
		for range maxPendingCalls - 1 {
			c.assertReceived("canceled")
		}
	})
}

func TestFailedWriteStopsTheServer(t *testing.T) {
	input, inputWriter := io.Pipe()
	defer input.Close()
	go io.WriteString(inputWriter, formatSleep("1", 1e9, "")+"\n"+formatRequest("2", "ping", "")+"\n")
	outputReader, output := io.Pipe()
	outputReader.Close()
	if err := testServer.Serve(t.Context(), input, output); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v, expected io.ErrClosedPipe", err)
	}
}

func FuzzServe(f *testing.F) {
	f.Add(formatRequest("1", "tools/call", `"name":"echo",`+statelessMeta) + "\n[" + formatRequest(`"a"`, "initialize", "") + ",1]")
	f.Fuzz(func(t *testing.T, input string) {
		var output bytes.Buffer
		if err := testServer.Serve(t.Context(), strings.NewReader(input), &output); err != nil {
			t.Fatal(err)
		}
		for line := range bytes.Lines(output.Bytes()) {
			if !json.Valid(line) {
				t.Errorf("%q is not JSON", line)
			}
		}
	})
}
