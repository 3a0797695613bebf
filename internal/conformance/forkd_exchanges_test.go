package conformance

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/wire"
	"github.com/rfb/rfb/internal/zbrt"
)

// Each paragraph of a file in testdata/exchanges is one exchange. Its title
// starts with a name from scriptedCalls. Then come, after the handshake:
//
//	> X     the client must send X; * matches any request
//	< X     the guest sends X
//	<raw X  the same, without framing
//	close   the guest closes the connection
//	= X     the call's outcome, as formatOutcome prints it
//
// On ZBRT, X is the kind and the payload in hex, which may end in JSON.

type scriptedCall func(context.Context, *rfb.Sandbox) (any, error)

var scriptedCalls = map[string]scriptedCall{
	"ping": func(ctx context.Context, sb *rfb.Sandbox) (any, error) { return nil, sb.Ping(ctx) },
	"exec": func(ctx context.Context, sb *rfb.Sandbox) (any, error) {
		return sb.Exec(ctx, []string{"echo", "hi"}, nil)
	},
	"execWithOptions": func(ctx context.Context, sb *rfb.Sandbox) (any, error) {
		return sb.Exec(ctx, []string{"a b", "<\"é\n"}, &rfb.ExecOptions{Dir: "sub", Env: map[string]string{"B": "", "A": "1"}, Timeout: 1900 * time.Millisecond})
	},
	"eval": func(ctx context.Context, sb *rfb.Sandbox) (any, error) { return sb.Eval(ctx, "print(40+2)", nil) },
	"evalWithOptions": func(ctx context.Context, sb *rfb.Sandbox) (any, error) {
		return sb.Eval(ctx, "1+1", &rfb.EvalOptions{Dir: "/workspace", Timeout: 5 * time.Second})
	},
	"ls":   func(ctx context.Context, sb *rfb.Sandbox) (any, error) { return sb.Ls(ctx, ".") },
	"find": func(ctx context.Context, sb *rfb.Sandbox) (any, error) { return sb.Find(ctx, ".", "*.py") },
	"grep": func(ctx context.Context, sb *rfb.Sandbox) (any, error) { return sb.Grep(ctx, ".", "x") },
	"read": func(ctx context.Context, sb *rfb.Sandbox) (any, error) { return sb.Read(ctx, "f", nil) },
	"readRange": func(ctx context.Context, sb *rfb.Sandbox) (any, error) {
		return sb.Read(ctx, "f", &rfb.ReadOptions{Offset: 1, MaxBytes: 10})
	},
	"readFile":       func(ctx context.Context, sb *rfb.Sandbox) (any, error) { return nil, getError(sb.ReadFile(ctx, "f")) },
	"write":          func(ctx context.Context, sb *rfb.Sandbox) (any, error) { return sb.Write(ctx, "f", []byte("hi"), nil) },
	"stream":         newStreamCall(func(*rfb.GuestStream) error { return nil }),
	"streamWithStop": newStreamCall((*rfb.GuestStream).Stop),
	"streamWithInputAndStop": newStreamCall(func(stream *rfb.GuestStream) error {
		return errors.Join(stream.SendInput("a\n"), stream.Stop(), stream.Stop())
	}),
}

func newStreamCall(first func(*rfb.GuestStream) error) scriptedCall {
	return func(ctx context.Context, sb *rfb.Sandbox) (any, error) {
		stream, err := sb.Stream(ctx, []string{"cat"}, nil)
		if err != nil {
			return nil, err
		}
		defer stream.Close()
		var events []string
		for err = first(stream); err == nil; {
			var event rfb.StreamEvent
			switch event, err = stream.Next(); {
			case err == io.EOF:
				return events, nil
			case event.TimedOut:
				events = append(events, fmt.Sprintf("exit:%d:timeout", event.Code))
			case event.Kind == rfb.EventExit:
				events = append(events, fmt.Sprintf("exit:%d", event.Code))
			case event.Data != nil:
				events = append(events, fmt.Sprintf("%s:%q", event.Kind, event.Data))
			case err == nil:
				events = append(events, string(event.Kind))
			}
		}
		return events, err
	}
}

func formatOutcome(result any, err error) string {
	var words []string
	if result != nil && !reflect.ValueOf(result).IsZero() {
		switch r := result.(type) {
		case *rfb.ExecResult:
			result = fmt.Sprintf("{%d %q %q %t}", r.ExitCode, r.Stdout, r.Stderr, r.TimedOut)
		case *rfb.FileRead:
			result = fmt.Sprintf("{%q %t %d}", r.Data, r.Truncated, r.TotalBytes)
		}
		words = append(words, fmt.Sprint(result))
	}
	if err != nil {
		words = append(words, strings.TrimSuffix(reflect.TypeOf(err).Elem().Name(), "Error"))
	}
	for word, cause := range map[string]error{"truncated": rfb.ErrTruncated, "unsupported": errors.ErrUnsupported, "permission": fs.ErrPermission} {
		if errors.Is(err, cause) {
			words = append(words, word)
		}
	}
	if rfb.SafeToRetry(err) {
		words = append(words, "safe")
	}
	if words == nil {
		return "ok"
	}
	return strings.Join(words, " ")
}

func TestScriptedExchangesMatchExpectedOutcome(t *testing.T) {
	for _, transport := range []rfb.Transport{rfb.TransportNDJSON, rfb.TransportZBRT} {
		script := must(os.ReadFile("../../testdata/exchanges/" + string(transport) + ".txt"))(t)
		for _, paragraph := range strings.Split(strings.TrimSpace(string(script)), "\n\n")[1:] {
			lines := strings.Split(paragraph, "\n")
			title, steps, expected := lines[0], lines[1:len(lines)-1], strings.TrimPrefix(lines[len(lines)-1], "= ")
			t.Run(string(transport)+" "+title, func(t *testing.T) {
				name := strings.Fields(title)[0]
				var connectionCount atomic.Int32
				sb := attachScriptedGuest(t, transport, func(guest *scriptedPeer) {
					if connectionCount.Add(1) > 1 && strings.HasPrefix(name, "stream") {
						guest.Close() // the client is asking why the command did not start
						return
					}
					if name != "ping" || transport == rfb.TransportZBRT {
						guest.runHandshake()
					}
					guest.answersChecks = name != "ls" && !strings.HasPrefix(name, "exec") && !strings.HasPrefix(name, "eval") && !strings.HasPrefix(name, "stream")
					guest.runSteps(steps...)
				})
				result, err := scriptedCalls[name](context.Background(), sb)
				if got := formatOutcome(result, err); got != expected {
					t.Errorf("got %s (%v), expected %s", got, err, expected)
				}
			})
		}
	}
}

// attachScriptedGuest attaches to a guest that runs serve on each connection, and then waits for the client to close it.
func attachScriptedGuest(t *testing.T, transport rfb.Transport, serve func(*scriptedPeer)) *rfb.Sandbox {
	addr := serveLoopback(t, func(conn net.Conn) {
		serve(&scriptedPeer{t: t, Conn: conn, in: wire.NewReader(conn), framed: transport == rfb.TransportZBRT, ids: map[zbrt.ID]bool{}})
		io.Copy(io.Discard, conn)
	})
	return must(newClient(t, nil).Attach(addr, transport))(t)
}

// serveLoopback serves connections on loopback until the test ends, and waits for serve to return.
func serveLoopback(t testing.TB, serve func(net.Conn)) (addr string) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	serveListener(t, listener, serve)
	return listener.Addr().String()
}

func serveListener(t testing.TB, listener net.Listener, serve func(net.Conn)) {
	var serving sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		serving.Wait()
	})
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() {
				defer conn.Close()
				serve(conn)
			})
		}
	})
}

type scriptedPeer struct {
	net.Conn
	t      *testing.T
	in     *wire.Reader
	framed bool
	id     zbrt.ID
	ids    map[zbrt.ID]bool

	answersChecks bool // see readCallRequest
}

func (p *scriptedPeer) runHandshake() {
	if p.framed {
		p.runSteps("> *", "< 02 0000000167 00")
	} else {
		p.runSteps(`> {"action":"ping"}`, `< {"pong":true}`)
	}
}

func (p *scriptedPeer) runSteps(steps ...string) {
	for _, step := range steps {
		switch verb, text, _ := strings.Cut(step, " "); verb {
		case ">":
			if got, expected := p.readCallRequest(), p.decodeStep(text); text != "*" && got != string(expected) {
				p.t.Errorf("the client sent %q, expected %q", got, expected)
			}
		case "<":
			p.Write(p.encodeReply(text))
		case "<raw":
			p.Write(p.decodeStep(text))
		case "close":
			p.Close()
		}
	}
}

// readCallRequest is readRequest, but with answersChecks it first answers the
// checks that precede a file call, as an empty minimal image would.
func (p *scriptedPeer) readCallRequest() string {
	for {
		request, prefix := p.readRequest(), "< "
		if p.framed {
			prefix = "< 09 "
		}
		switch {
		case !p.answersChecks:
			return request
		case strings.HasPrefix(request, `{"action":"ls"`) || strings.HasPrefix(request, "\x08\x01"):
			p.runSteps(prefix + `{"entries":[]}`)
		case strings.Contains(request, `"pattern":"*\\*"`):
			p.runSteps(prefix + `{"matches":[]}`)
		case strings.HasPrefix(request, `{"action":"exec"`):
			p.runSteps(`< {"error":"No such file or directory (os error 2)"}`)
		case strings.HasPrefix(request, "\x03"):
			p.runSteps("< 05 ffffffff 00")
		default:
			return request
		}
	}
}

func (p *scriptedPeer) readRequest() string {
	if !p.framed {
		line, _ := p.in.ReadLine(wire.MaxLine)
		return string(line)
	}
	frame, err := zbrt.ReadFrame(p.in)
	if err == nil && frame.Kind != zbrt.KindCancel && p.ids[frame.ID] {
		p.t.Errorf("request id %x was used twice", frame.ID)
	}
	p.id, p.ids[frame.ID] = frame.ID, true
	return string(append([]byte{byte(frame.Kind)}, frame.Payload...))
}

func (p *scriptedPeer) encodeReply(text string) []byte {
	data := p.decodeStep(text)
	if p.framed {
		return zbrt.Frame{Kind: zbrt.Kind(data[0]), ID: p.id, Payload: data[1:]}.Append(nil)
	}
	return append(data, '\n')
}

func (p *scriptedPeer) decodeStep(text string) []byte {
	if !p.framed || text == "*" {
		return []byte(text)
	}
	digits, object, hasJSON := strings.Cut(text, "{")
	data, err := hex.DecodeString(strings.NewReplacer(" ", "", "ID", hex.EncodeToString(p.id[:])).Replace(digits))
	if err != nil {
		p.t.Error(err)
	}
	if hasJSON {
		data = append(data, "{"+object...)
	}
	return data
}
