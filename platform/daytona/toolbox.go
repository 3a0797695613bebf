package daytona

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
	"github.com/rfb/rfb/internal/shell"
)

const (
	maxReply        = 1 << 20          // bounds the client's memory for each call; the daemon has no limit
	maxCallDuration = 50 * time.Second // the proxy closes a connection that is idle for about 60 s
)

const systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// A toolbox is the daemon in one sandbox, reached through the proxy that the API names.
type toolbox struct {
	sandbox *sandbox
	daemon  *rest.Client
	// Daytona applies the sandbox's Env to package shell's scripts too, which need sh
	// and the POSIX utilities. So a PATH there is extended for them, and restored for commands.
	scriptEnv, commandEnv map[string]string
	removedWorkdir        atomic.Pointer[string]
}

func (s *sandbox) openToolbox(ctx context.Context, record *sandboxRecord) (t *toolbox, err error) {
	proxyURL := record.ToolboxProxyURL
	if proxyURL == "" {
		if proxyURL, err = s.client.fetchURL(ctx, getSandboxPath(s.id)+"/toolbox-proxy-url"); err != nil {
			return nil, err
		}
	}
	daemon, err := s.client.newAuthorizedClient(strings.TrimRight(proxyURL, "/") + "/" + url.PathEscape(s.id))
	t = &toolbox{sandbox: s, daemon: daemon}
	if path, isSet := record.Env["PATH"]; isSet {
		t.scriptEnv = map[string]string{"PATH": strings.TrimPrefix(path+":"+systemPath, ":")}
		t.commandEnv = map[string]string{"PATH": path}
	}
	return t, err
}

func (t *toolbox) newConnection() driver.Connection {
	connection := shell.Connection{CloseIdle: t.daemon.CloseIdleConnections, Shell: shell.New(shell.Config{
		Run: t.run, RunWithEnv: t.runWithEnv, PutFile: t.putFile, GetFile: t.getFile, Refresh: t.sandbox.Refresh,
		Background: t.sandbox.client.background, MaxReply: maxReply, MaxCallDuration: maxCallDuration, Workdir: ".", Env: t.commandEnv,
	})}
	return shell.AttachedConnection{Connection: connection, Attacher: shell.Attacher{Open: t.openTerminal, Linger: terminalLinger}}
}

func (t *toolbox) run(ctx context.Context, argv []string, timeout time.Duration) (*driver.ExecResult, error) {
	return t.runWithEnv(ctx, argv, nil, timeout)
}

// runWithEnv executes argv, with its stderr merged into Stdout.
func (t *toolbox) runWithEnv(ctx context.Context, argv []string, env map[string]string, timeout time.Duration) (*driver.ExecResult, error) {
	req := newExecuteRequest(argv, env, timeout)
	maps.Copy(req.Envs, t.scriptEnv)
	return t.executeInWorkdir(ctx, req)
}

func (t *toolbox) execute(ctx context.Context, req executeRequest) (*driver.ExecResult, error) {
	bounded, cancel := context.WithTimeout(ctx, time.Duration(req.Timeout)*time.Second+requestTimeout)
	defer cancel()
	var reply struct {
		ExitCode *int
		Result   string
	}
	err := t.daemon.JSON(bounded, rest.Request{Method: http.MethodPost, Path: "/process/execute", JSON: req, NoTimeout: true}, &reply)
	switch {
	case rest.GetStatus(err) == http.StatusRequestTimeout:
		return driver.NewTimeoutResult(), nil
	case err != nil:
		return nil, t.convertProxyError(ctx, err)
	case reply.ExitCode == nil:
		return nil, driver.NewDecodeError("the response contains no exit code")
	}
	return &driver.ExecResult{ExitCode: *reply.ExitCode, Stdout: []byte(reply.Result)}, nil
}

// convertProxyError detects a sandbox that is not running, for which the proxy uses
// the statuses of an invalid request or a transient fault. The result then matches
// ErrNotFound, which makes package rfb refresh the sandbox and reopen it.
func (t *toolbox) convertProxyError(ctx context.Context, err error) error {
	status := rest.GetStatus(err)
	if status != http.StatusBadRequest && status != http.StatusNotFound && status != http.StatusBadGateway {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, auxRequestTimeout)
	defer cancel()
	record, cause := t.sandbox.reload(ctx)
	if cause == nil && !record.isRunning() {
		cause = driver.MarkNotRun(driver.NewRemoteError(driver.ErrNotFound, "%s", record.describeState()))
	}
	switch {
	case !errors.Is(cause, driver.ErrNotFound):
		return err
	case status == http.StatusBadGateway:
		return driver.MarkMayHaveRun(cause)
	}
	return cause
}
