package daytona

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
	"github.com/rfb/rfb/internal/shell"
	"github.com/rfb/rfb/internal/websocket"
)

const (
	maxTerminalSize = 1000     // columns and rows
	maxInputMessage = 64 << 10 // the daemon disconnects after a larger one
	// The daemon has no flow control and disconnects a slow reader, so output is read before it is needed.
	maxUnreadSize     = 32 << 20
	closeSlowConsumer = 1008
	// terminalLinger delays the shell's exit, at which the daemon discards the output that it has queued.
	terminalLinger = 30 * time.Second
	pingInterval   = 20 * time.Second
)

// A terminal always runs a login shell, whose profile could change the environment or
// consume typed input. So its home is a directory whose startup file replaces that shell
// with argv, in the environment and the directory of an ordinary call. The file first
// reads a line, because output is lost until the client has connected. Without the
// trap, an interactive bash would leave those signals ignored.
//
// Arguments: NAME COMMAND_LINE
const prepareScript = `_dir=${TMPDIR:-/tmp}/$1
case $_dir in /*) ;; *) _dir=$PWD/$_dir ;; esac
umask 77; mkdir -p "$_dir" && ln -sf .profile "$_dir/.zshenv" &&
_rfb_cwd=$(readlink /proc/self/cwd) && export _rfb_cwd="${_rfb_cwd% (deleted)}" &&
{ export -p; printf '%s\n' 'rm -rf "$_dir"; mkdir -p "$_rfb_cwd" && cd -P "$_rfb_cwd" && read -r _line || exit' "unset _rfb_cwd; exec $2"; } >"$_dir/run" &&
echo '[ -z "$BASH_VERSION" ] || trap : TSTP TTIN TTOU; exec /usr/bin/env -i /bin/sh -c '\''_dir=$0; . "$0/run"'\'' "$ZDOTDIR"' >"$_dir/.profile" &&
printf '\n:%s:' "$_dir"`

// A terminal implements shell.Channel for one PTY session of the daemon.
type terminal struct {
	toolbox *toolbox
	ctx     context.Context
	path    string // of the session's routes
	conn    *websocket.Conn

	mu      sync.Mutex
	changed *sync.Cond
	unread  []byte
	err     error // follows unread
}

func checkTerminalSize(size driver.TerminalSize) error {
	if max(size.Columns, size.Rows) > maxTerminalSize {
		return driver.NewUnsupportedError("the terminal has %d Columns and %d Rows, and Daytona allows %d of each", size.Columns, size.Rows, maxTerminalSize)
	}
	return nil
}

func (t *toolbox) openTerminal(ctx context.Context, argv []string, env map[string]string, size *driver.TerminalSize) (shell.Channel, error) {
	if err := checkTerminalSize(*size); err != nil {
		return nil, err
	}
	id := ".rfb-" + strings.ToLower(rand.Text()[:16]) // package shell sweeps abandoned directories of such names
	home, err := t.prepareHome(ctx, id, argv, env)
	if err != nil {
		return nil, driver.MarkNotRun(err)
	}
	term := &terminal{toolbox: t, ctx: ctx, path: "/process/pty/" + id[1:]}
	term.changed = sync.NewCond(&term.mu)
	err = t.daemon.JSON(ctx, rest.Request{Method: http.MethodPost, Path: "/process/pty", JSON: map[string]any{
		"id": id[1:], "cols": size.Columns, "rows": size.Rows, "cwd": home, "envs": map[string]string{"HOME": home, "ZDOTDIR": home}, "lazyStart": true,
	}}, nil)
	if err = t.convertProxyError(ctx, err); err == nil {
		err = term.connect()
	}
	if err != nil {
		term.Close()
		term.runCleanup(func(ctx context.Context) { t.run(ctx, []string{"rm", "-rf", home}, auxRequestTimeout) })
		return nil, driver.MarkNotRun(err)
	}
	go term.receiveOutput()
	go term.keepAlive()
	if err := term.Write([]byte("\n")); err != nil {
		term.Close()
		return nil, err
	}
	return term, nil
}

// prepareHome returns the absolute path of the directory that prepareScript creates.
func (t *toolbox) prepareHome(ctx context.Context, name string, argv []string, env map[string]string) (string, error) {
	result, err := driver.RetryOnce(ctx, func() (*driver.ExecResult, error) {
		return t.runWithEnv(ctx, []string{"/bin/sh", "-c", prepareScript, "sh", name, shell.Quote(argv...)}, env, maxCallDuration)
	})
	if err != nil {
		return "", err
	}
	_, home, _ := strings.Cut(string(result.Stdout), "\n:")
	if !strings.HasPrefix(home, "/") || !strings.HasSuffix(home, "/"+name+":") {
		return "", driver.NewRemoteError(nil, "preparing a terminal failed with exit status %d: %.300q", result.ExitCode, result.Stdout)
	}
	return strings.TrimSuffix(home, ":"), nil
}

// connect returns once the daemon has started the shell and subscribed to its output.
func (term *terminal) connect() error {
	daemon := term.toolbox.daemon
	address, err := url.Parse("ws" + strings.TrimPrefix(daemon.BaseURL, "http") + term.path + "/connect")
	if err != nil {
		return driver.NewDecodeError("the toolbox's URL is invalid")
	}
	if term.conn, err = websocket.Dial(term.ctx, cmp.Or(daemon.Transport, http.DefaultTransport), address, daemon.Header); err != nil {
		return driver.WrapIOError(term.ctx, err)
	}
	context.AfterFunc(term.ctx, term.conn.Close)
	for {
		kind, message, err := term.conn.Read()
		var control struct{ Status, Error string }
		switch {
		case err != nil:
			return driver.WrapIOError(term.ctx, fmt.Errorf("connecting to the terminal: %w", err))
		case kind != websocket.Text || json.Unmarshal(message, &control) != nil:
		case control.Status == "connected":
			return nil
		default:
			return driver.NewRemoteError(nil, "the terminal has status %.40q: %.300q", control.Status, control.Error)
		}
	}
}

func (term *terminal) keepAlive() {
	for driver.Sleep(term.ctx, pingInterval) == nil && term.conn.Ping() == nil {
	}
}

var errOutputDropped = driver.NewRemoteError(driver.ErrTruncated, "the terminal's output was written faster than it was read, and Daytona has no flow control")

func (term *terminal) receiveOutput() {
	for err := error(nil); err == nil; {
		var kind websocket.Kind
		var message []byte
		kind, message, err = term.conn.Read()
		term.mu.Lock()
		switch {
		case err == io.EOF && term.conn.GetCloseStatus().Code == closeSlowConsumer, len(term.unread) > maxUnreadSize:
			err = errOutputDropped
		case err == nil && kind == websocket.Binary: // text is a control message
			term.unread = append(term.unread, message...)
		case err != nil && err != io.EOF:
			err = driver.WrapIOError(term.ctx, fmt.Errorf("reading the terminal: %w", err))
		}
		term.err = err
		term.mu.Unlock()
		term.changed.Signal()
	}
}

func (term *terminal) Read() (driver.Event, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	for len(term.unread) == 0 && term.err == nil {
		term.changed.Wait()
	}
	if len(term.unread) == 0 {
		return driver.Event{}, term.err
	}
	event := driver.Event{Kind: driver.Stdout, Data: term.unread}
	term.unread = nil
	return event, nil
}

func (term *terminal) Write(data []byte) error {
	for chunk := range slices.Chunk(data, maxInputMessage) {
		if err := term.conn.Write(websocket.Binary, chunk); err != nil {
			return driver.WrapIOError(term.ctx, fmt.Errorf("writing to the terminal: %w", err))
		}
	}
	return nil
}

func (term *terminal) CloseWrite() error {
	return driver.NewUnsupportedError("a terminal has no half-close")
}

func (term *terminal) Resize(size driver.TerminalSize) error {
	if err := checkTerminalSize(size); err != nil {
		return err
	}
	req := rest.Request{Method: http.MethodPost, Path: term.path + "/resize", JSON: map[string]int{"cols": size.Columns, "rows": size.Rows}, Idempotent: true}
	return term.toolbox.convertProxyError(term.ctx, term.toolbox.daemon.JSON(term.ctx, req, nil))
}

// Close deletes the session in the background. If that fails, it ends terminalLinger after its command.
func (term *terminal) Close() {
	term.runCleanup(func(ctx context.Context) {
		term.toolbox.daemon.JSON(ctx, rest.Request{Method: http.MethodDelete, Path: term.path, Idempotent: true}, nil)
	})
}

func (term *terminal) runCleanup(cleanup func(context.Context)) {
	task := func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(term.ctx), auxRequestTimeout)
		defer cancel()
		cleanup(ctx)
	}
	if !term.toolbox.sandbox.client.background.Go(task) {
		task()
	}
}
