package codesandbox

import (
	"context"
	"strings"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/msgpack"
)

// maxUnreadSize bounds the output that waits for its reader, in bytes.
const maxUnreadSize = 32 << 20

// terminalSize is wider than a frame's lines.
var terminalSize = msgpack.Map{"cols": 512, "rows": 24}

// A terminal is one of the agent's shells. The agent's mutex guards its fields.
type terminal struct {
	id      string
	unread  []byte
	exited  bool
	changed chan struct{}
}

// terminals routes notifications by shell ID. Output may precede the reply that carries
// the ID, so unclaimed events are kept while a terminal is being opened.
type terminals struct {
	open          map[string]*terminal
	openingCount  int
	unclaimed     []shellEvent
	unclaimedSize int // bytes in unclaimed
}

// A shellEvent is a shell's output or exit.
type shellEvent struct {
	shell, out string
	exited     bool
}

func (ts *terminals) handleNotification(message msgpack.Map) error {
	params := message.GetMap("params")
	n := shellEvent{shell: params.GetString("shellId"), out: params.GetString("out")}
	switch message.GetString("method") {
	case "shell/exit", "shell/terminate":
		n.exited = true
	case "shell/out":
	default:
		return nil
	}
	t := ts.open[n.shell]
	if t != nil {
		t.applyEvent(n)
	} else if ts.openingCount > 0 {
		const overhead = 64
		ts.unclaimed = append(ts.unclaimed, n)
		ts.unclaimedSize += overhead + len(n.shell) + len(n.out)
	}
	if ts.unclaimedSize > maxUnreadSize || t != nil && len(t.unread) > maxUnreadSize {
		return driver.NewDecodeError("unread agent output exceeds %d bytes", maxUnreadSize)
	}
	return nil
}

// registerTerminal binds t to the shell that a reply describes, and delivers its earlier events.
func (ts *terminals) registerTerminal(t *terminal, shell msgpack.Map) {
	if t.id = shell.GetString("shellId"); t.id == "" {
		return
	}
	if ts.open == nil {
		ts.open = map[string]*terminal{}
	}
	ts.open[t.id] = t
	for _, n := range ts.unclaimed {
		if n.shell == t.id {
			t.applyEvent(n)
		}
	}
	for _, row := range shell.GetArray("buffer") {
		out, _ := row.(string)
		t.applyEvent(shellEvent{out: strings.TrimSuffix(out, "\n") + "\n"})
	}
	status := shell.GetString("status")
	t.applyEvent(shellEvent{exited: status == "FINISHED" || status == "ERROR" || status == "KILLED"})
}

func (t *terminal) applyEvent(n shellEvent) {
	if !strings.HasPrefix(n.out, "[CODESANDBOX]") {
		t.unread = append(t.unread, n.out...)
	}
	t.exited = t.exited || n.exited
	select {
	case t.changed <- struct{}{}:
	default:
	}
}

// openTerminal sends a request that returns a shell, and collects that shell's events until releaseTerminal.
func (a *agent) openTerminal(ctx context.Context, method string, params msgpack.Map) (*terminal, error) {
	t := &terminal{changed: make(chan struct{}, 1)}
	params["size"] = terminalSize
	a.mu.Lock()
	a.terminals.openingCount++
	a.mu.Unlock()

	_, err := a.callWithObserver(ctx, method, params, func(shell msgpack.Map) { a.terminals.registerTerminal(t, shell) })

	a.mu.Lock()
	defer a.mu.Unlock()
	if a.terminals.openingCount--; a.terminals.openingCount == 0 {
		a.terminals.unclaimed, a.terminals.unclaimedSize = nil, 0
	}
	if err == nil && t.id == "" {
		err = driver.NewDecodeError("the agent's reply has no shellId")
	}
	if err != nil {
		delete(a.terminals.open, t.id)
		return nil, err
	}
	return t, nil
}

func (a *agent) releaseTerminal(t *terminal) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.terminals.open, t.id)
}

// drainOutput returns what t has printed since the last call, and whether it has exited.
func (a *agent) drainOutput(t *terminal) (out []byte, exited bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	out, t.unread = t.unread, nil
	return out, t.exited
}

// waitForOutput blocks until there is a new event for t.
func (a *agent) waitForOutput(ctx context.Context, t *terminal) error {
	select {
	case <-t.changed:
		return nil
	case <-ctx.Done():
		return getContextError(ctx)
	case <-a.lifetime.Done():
		if len(t.changed) > 0 {
			return a.waitForOutput(ctx, t)
		}
		return driver.MarkMayHaveRun(context.Cause(a.lifetime))
	}
}
