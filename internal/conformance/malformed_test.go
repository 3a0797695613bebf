package conformance

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/zbrt"
)

// writeUntilClosed writes start, and then filler until a write fails.
func writeUntilClosed(w io.Writer, start, filler string) {
	block := []byte(strings.Repeat(filler, 64<<10/len(filler)))
	for _, err := io.WriteString(w, start); err == nil; {
		_, err = w.Write(block)
	}
}

// assertFailsWithinAllocation asserts that call fails with an E and allocates at most limit bytes.
func assertFailsWithinAllocation[E error](t *testing.T, limit uint64, call func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := call(ctx)
	runtime.ReadMemStats(&after)
	requireErrorAs[E](t, err)
	if used := after.TotalAlloc - before.TotalAlloc; used > limit || len(err.Error()) > 1500 {
		t.Errorf("it allocated %d KiB, for the error %.2000q", used>>10, err)
	}
}

// attachMalformedGuest answers pings and handshakes as agent does, and passes other requests to reply.
func attachMalformedGuest(t *testing.T, agent rfb.Agent, reply func(*scriptedPeer)) *rfb.Sandbox {
	if agent == rfb.AgentZeroBoot {
		return attachScriptedGuest(t, rfb.TransportZBRT, func(guest *scriptedPeer) {
			guest.runHandshake()
			for guest.readRequest() != "\x00" {
				reply(guest)
			}
		})
	}
	pong := map[rfb.Agent]string{rfb.AgentRFB: `< {"pong":true}`, rfb.AgentStock: `< {"pong":true,"agent_lang":"python"}`}[agent]
	return attachScriptedGuest(t, rfb.TransportNDJSON, func(guest *scriptedPeer) {
		for request := guest.readRequest(); request != ""; request = guest.readRequest() {
			if request == `{"action":"ping"}` {
				guest.runSteps(pong)
			} else {
				reply(guest)
			}
		}
	})
}

var malformedReplyCalls = map[string]func(context.Context, *rfb.Sandbox) error{
	"Exec":     func(ctx context.Context, sb *rfb.Sandbox) error { return getError(sb.Exec(ctx, []string{"x"}, nil)) },
	"Command":  func(ctx context.Context, sb *rfb.Sandbox) error { return sb.Command(ctx, "x").Run() },
	"Ls":       func(ctx context.Context, sb *rfb.Sandbox) error { return getError(sb.Ls(ctx, ".")) },
	"ReadFile": func(ctx context.Context, sb *rfb.Sandbox) error { return getError(sb.ReadFile(ctx, "f")) },
}

func TestMalformedGuestRepliesAreRejected(t *testing.T) {
	deep := strings.Repeat("[", 400000) + strings.Repeat("]", 400000)
	nested := `{"entries":` + deep + `,"data":` + deep[399000:401000] + `,"stdout":` + deep[399000:401000] + `}`
	endlessLine := func(guest *scriptedPeer) { writeUntilClosed(guest, `{"stdout":"`, "x") }
	for name, test := range map[string]struct {
		agent rfb.Agent
		limit uint64
		run   func(*scriptedPeer)
	}{
		"unterminated line":                    {rfb.AgentRFB, 24 << 20, endlessLine},
		"unterminated line of the stock agent": {rfb.AgentStock, 64 << 20, endlessLine},
		"deep nesting":                         {rfb.AgentRFB, 24 << 20, func(guest *scriptedPeer) { guest.runSteps("< " + nested) }},
		"deep nesting in an unknown key":       {rfb.AgentRFB, 24 << 20, func(guest *scriptedPeer) { guest.runSteps(`< {"x":` + deep + `}`) }},
		"deep nesting in a frame":              {rfb.AgentZeroBoot, 24 << 20, func(guest *scriptedPeer) { guest.runSteps("< 09 " + nested) }},
		"huge frame length": {rfb.AgentZeroBoot, 1 << 20, func(guest *scriptedPeer) {
			guest.runSteps("<raw 5a425254 01 04 0000 ID ffffffff")
		}},
		"huge length inside a frame": {rfb.AgentZeroBoot, 1 << 20, func(guest *scriptedPeer) { guest.runSteps("< 04 00 ffffffff 00") }},
		"largest frame length and no payload": {rfb.AgentZeroBoot, 1 << 20, func(guest *scriptedPeer) {
			guest.runSteps("<raw 5a425254 01 04 0000 ID 01000000", "close")
		}},
	} {
		for op, call := range malformedReplyCalls {
			t.Run(name+"/"+op, func(t *testing.T) {
				sb := attachMalformedGuest(t, test.agent, test.run)
				assertFailsWithinAllocation[*rfb.DecodeError](t, test.limit, func(ctx context.Context) error { return call(ctx, sb) })
			})
		}
	}
}

func TestExecWithUnboundedOutputUsesConstantMemory(t *testing.T) {
	sb := attachMalformedGuest(t, rfb.AgentZeroBoot, func(guest *scriptedPeer) {
		writeUntilClosed(guest, "", string(zbrt.AppendFrame(nil, zbrt.KindOutput, guest.id, zbrt.Output{Data: make([]byte, 1000)}.Append)))
	})
	assertFailsWithinAllocation[*rfb.TransportError](t, 4<<20, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
		defer cancel()
		return getError(sb.Exec(ctx, []string{"x"}, &rfb.ExecOptions{MaxOutput: 1 << 20}))
	})
}

func TestMalformedControllerRepliesAreRejected(t *testing.T) {
	list := func(t *testing.T, status int, start, filler string) func(context.Context) error {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if w.WriteHeader(status); filler == "" {
				io.WriteString(w, start)
			} else {
				writeUntilClosed(w, start, filler)
			}
		}))
		t.Cleanup(server.Close)
		client := newClient(t, &rfb.Options{BaseURL: server.URL, Timeout: time.Minute})
		return func(ctx context.Context) error { return getError(client.ListSandboxes(ctx)) }
	}
	assertFailsWithinAllocation[*rfb.DecodeError](t, 256<<20, list(t, 200, `[{"id":"`, "x"))
	assertFailsWithinAllocation[*rfb.DecodeError](t, 16<<20, list(t, 200, strings.Repeat("[", 1<<20), ""))
	assertFailsWithinAllocation[*rfb.HTTPStatusError](t, 24<<20, list(t, 502, "<html>", "x"))
}

func TestFSRejectsPathTraversalInListing(t *testing.T) {
	for _, name := range []string{"../x", "..", "/x", "a/../../x", ""} {
		// The guest emulates a minimal image.
		sb := attachScriptedGuest(t, rfb.TransportNDJSON, func(guest *scriptedPeer) {
			guest.runHandshake()
			for request := guest.readRequest(); request != ""; request = guest.readRequest() {
				switch {
				case strings.HasPrefix(request, `{"action":"ls"`):
					guest.runSteps(fmt.Sprintf(`< {"entries":[{"name":%q,"size":1}]}`, name))
				case strings.HasPrefix(request, `{"action":"exec"`):
					guest.runSteps(`< {"error":"No such file or directory (os error 2)"}`)
				case strings.Contains(request, `"path":"."`):
					guest.runSteps(`< {"error":"Is a directory (os error 21)"}`)
				default:
					guest.runSteps(`< {"data":[1],"total_bytes":1}`)
				}
			}
		})
		parent := t.TempDir()
		requireErrorAs[*rfb.DecodeError](t, os.CopyFS(filepath.Join(parent, "copy"), sb.FS(t.Context(), ".")))
		assertEqual(t, "files beside and in the copy", summarizeTree(t, os.DirFS(parent)), []string{"./", "copy/"})
	}
}
