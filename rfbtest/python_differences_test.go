//go:build interop

package rfbtest

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/zbrt"
)

// A difference is a call that the two SDKs send differently. Ours must be Python's with
// its first python replaced by ours, in which "…" stands for any text.
type difference struct {
	topic        string        // its row in docs/python.md, which gives the reason
	transport    rfb.Transport // empty is both
	call         string
	python, ours string
}

const overNDJSON, overZBRT = rfb.TransportNDJSON, rfb.TransportZBRT

// The observer leaves out the differences in how connections are opened and kept, and our read-only checks.
var differences = []difference{
	{"Snapshot readiness", "", `client.snapshot("base")`, `/info;`, `/info; GET /v1/snapshots;`},
	{"Several sandboxes", "", `client.create_sandbox("base", n=2, transport=transport)`, `"per_child_netns":false`, `"per_child_netns":true`},
	{"Deleting by ID", "", `client.delete_sandbox("gone")`, `DELETE`, `GET …; GET …; DELETE`},
	{"Default directory", overNDJSON, `sb.exec(["echo", "hi"])`, `"cwd":"/workspace",`, ``},
	{"Default directory", overZBRT, `sb.exec(["echo", "hi"])`, `dir=/workspace`, `dir=`},
	{"JSON text", overNDJSON, `sb.exec(["echo", "é"], "d", 1.5)`, `\u00e9`, `é`},
	{"Fractional timeouts", overZBRT, `sb.exec(["echo", "é"], "d", 1.5)`, `ms=2000`, `ms=1500`},
	{"Explicit defaults", overNDJSON, `sb.eval("true")`, `}`, `,"timeout":60}`},
	{"Explicit defaults", overNDJSON, `drain_events(sb.stream(["ls"]))`, `}`, `,"pty":false}`},
	{"Long text", overNDJSON, `sb.write("d/t", "x" * 300)`, "[" + strings.Repeat("120,", 299) + "120]", `"` + strings.Repeat("x", 300) + `"`},
	{"Checks before a call", overNDJSON, `sb.grep(pattern="hi")`, `{"action":"grep"`, `{"action":"exec",…}; {"action":"grep"`},
	{"Checks before a call", overZBRT, `sb.grep(pattern="hi")`, `Fs 3`, `Execute …; Fs 3`},
	{"Variables on ZBRT", overZBRT, `drain_events(sb.stream(["ls"], "d", False, {"K": "v"}))`, `ValidationError`, "Execute [\"sh\" \"-s\"] dir=d …export 'K=v'…; ok"},
	{"Grep on ZBRT", overZBRT, `sb.grep(pattern="hi")`, `,"max_bytes":51200`, ``},
	{"Append and mode", overZBRT, `sb.write("d/f", b"\xff", append=True)`, `Fs 5`, `Fs 5 . {"append":0,"mode":420}; Fs 5`},
	{"Append and mode", overNDJSON, `sb.write("d/g", b"\xff", mode=0o600)`, `{"action":"write","path":"d/g","data":[255],"append":false,"mode":384}`, `{"action":"exec",…"./d/g","600",…`},
	{"Append and mode", overZBRT, `sb.write("d/g", b"\xff", mode=0o600)`, `Fs 5 d/g {"data":[255],"append":false,"mode":384}`, `Execute …"./d/g" "600" …`},
	{"Stdin on NDJSON", overNDJSON, `sb.exec(["cat"], "d", stdin=b"in")`, `ValidationError`, `…"data":[105,110]…"rfb-stdin",…"cat"],"timeout":60}; ok`},
	{"Eval on ZBRT", overZBRT, `sb.eval("true")`, `ValidationError`, `Execute ["eval" "true"]…Execute ["/bin/sh" "-c" "true"]…; ok`},
	{"Eval on ZBRT", overZBRT, `sb.eval("true", "d", 2)`, `ValidationError`, `Execute ["/bin/sh" "-c" "true"] dir=d stdin= ms=2000; ok`},
	{"ZBRT handles", overZBRT, `client.list_sandboxes()`, `ValidationError`, `ok`},
	{"ZBRT handles", overZBRT, `sb.delete()`, `AttributeError`, `DELETE /v1/sandboxes/ID; ok`},
}

func TestPythonDifferencesAreDocumented(t *testing.T) {
	page := string(must(os.ReadFile("../docs/python.md")))
	for _, d := range differences {
		if !strings.Contains(page, "\n| "+d.topic+" |") {
			t.Errorf("docs/python.md has no row %q for %s", d.topic, d.call)
		}
	}
}

func checkDifference(t *testing.T, transport rfb.Transport, call, python, ours string) {
	expected := python
	for _, d := range differences {
		if d.call == call && cmp.Or(d.transport, transport) == transport {
			if !strings.Contains(python, d.python) {
				t.Errorf("%s: Python no longer sends %s", call, d.python)
			}
			expected = strings.Replace(expected, d.python, d.ours, 1)
		}
	}
	if !regexp.MustCompile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(expected), "…", ".*") + "$").MatchString(ours) {
		t.Errorf("%s\nPython: %s\n  ours: %s\n  expected: %s", call, python, ours, expected)
	}
}

// An observer reports the requests that a server has received since the previous report.
type observer struct {
	*Server
	seen       int
	handshakes []string // first requests of connections; each SDK pools in its own way
}

var randomID = regexp.MustCompile(`sb-[0-9a-f]+-[0-9a-f]+|\.rfb-[A-Z0-9]{26}`)

// describeNewRequests returns the new requests byte for byte, except for ids and the token, and then the outcome.
func (o *observer) describeNewRequests(outcome string) string {
	var lines []string
	requests := o.Requests()
	for _, r := range requests[o.seen:] {
		o.seen++
		method, _, isRoute := strings.Cut(r.Op, " ")
		switch line := o.describeRequest(r); {
		case r.Op == "auth" || r.Op == "hello":
			o.handshakes = append(o.handshakes, line)
		case r.Op == "GET /v1/sandboxes/{id}": // our check on a new connection
		case r.Op == "ping" && o.seen < len(requests): // our check on one that has been idle
		case (r.Op == "ls" || r.Op == "find") && o.seen < len(requests): // our check of a path, before the request itself
		case isRoute:
			lines = append(lines, strings.TrimSpace(method+" "+r.Path+" "+string(r.Body)))
		default:
			lines = append(lines, line)
		}
	}
	return randomID.ReplaceAllString(strings.Join(append(lines, outcome), "; "), "ID")
}

func (o *observer) describeRequest(r Request) string {
	var exec zbrt.Execute
	var fs zbrt.Fs
	var cancel zbrt.Cancel
	switch {
	case !o.options.usesZBRT():
		return strings.ReplaceAll(string(r.Body), o.AgentToken, "TOKEN")
	case r.Op == "exec" && exec.Decode(r.Body) == nil:
		return fmt.Sprintf("Execute %.200q dir=%s stdin=%s ms=%d", exec.Argv, exec.Dir, exec.Stdin, exec.TimeoutMillis)
	case r.Op == "stop" && cancel.Decode(r.Body) == nil:
		return fmt.Sprintf("Cancel %s target=%t", cancel.Reason, cancel.Target != nil)
	case fs.Decode(r.Body) == nil:
		return fmt.Sprintf("Fs %d %s %s", fs.Op, fs.Path, fs.JSON)
	}
	return fmt.Sprintf("%s %q", r.Op, r.Body)
}

// getErrorClass names err as Python does.
func getErrorClass(err error) string {
	var class rfb.RfbError
	if !errors.As(err, &class) {
		return strings.Replace(fmt.Sprint(err), "<nil>", "ok", 1)
	}
	return strings.TrimPrefix(fmt.Sprintf("%T", class), "*rfb.")
}
