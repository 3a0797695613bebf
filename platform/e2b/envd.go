package e2b

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
	"github.com/rfb/rfb/internal/shell"
)

const (
	envdPort     = 49983
	maxRequest   = 1 << 20 // half of what Linux allows in arguments and variables
	maxResponse  = 1 << 20 // several responses are in memory at once
	drainTimeout = 250 * time.Millisecond
)

// A command runs inside a login shell, for its environment. While the profile runs, the
// real stdout, stderr and stdin are saved as descriptors 3, 4 and 5, so that it uses none of them.
// A NUL marks the profile's end. Our scripts get a PATH that has their utilities, and commands the original.
const (
	quietScript = `exec /bin/bash -l -c "$0" bash "$@" 3>&1 4>&2 5<&0 >/dev/null 2>&1 </dev/null`
	loginScript = `exec >&3 2>&4 3>&- 4>&- 5<&-
eval "${` + exportsVar + `-}"; unset ` + exportsVar + `
hash sh base64 grep setsid 2>/dev/null || export _rfb_command_path="${PATH-}" PATH="${PATH:+$PATH:}/usr/bin:/bin"
printf '\0'; exec "$@"`
)

// An envd is a client of one sandbox's daemon.
type envd struct {
	sandbox *sandbox
	client  *rest.Client
	version string
	user    string // empty where envd has the template's default user
}

func (s *sandbox) newEnvd(rec *record) (*envd, error) {
	baseURL, err := s.getPortURL(rec, envdPort)
	if err != nil {
		return nil, err
	}
	e := &envd{sandbox: s, version: rec.EnvdVersion}
	e.client = s.platform.newKeylessClient(cmp.Or(s.platform.options.SandboxURL, baseURL), rec.EnvdAccessToken)
	e.client.Header.Set("E2b-Sandbox-Id", s.id)
	e.client.Header.Set("E2b-Sandbox-Port", strconv.Itoa(envdPort))
	if rec.EnvdAccessToken != "" {
		e.client.Header.Set("X-Access-Token", rec.EnvdAccessToken)
	}
	if e.isOlderThan(0, 4, 0) {
		e.user = defaultUser
	}
	return e, nil
}

// isOlderThan reports whether envd, whose version is fixed by the template, is known to predate release.
func (e *envd) isOlderThan(release ...int) bool {
	version := make([]int, 3)
	_, err := fmt.Sscanf(e.version, "%d.%d.%d", &version[0], &version[1], &version[2])
	return err == nil && slices.Compare(version, release) < 0
}

func (e *envd) newShell() *shell.Shell {
	root := *e
	root.user = rootUser
	return shell.New(shell.Config{
		Run: e.run, RunWithEnv: e.runWithEnv, RunAsRoot: root.run, PutFile: e.putFile, GetFile: e.getFile,
		Background: e.sandbox.platform.config.Background, MaxRequest: maxRequest, MaxReply: maxResponse, Workdir: ".",
	})
}

func (e *envd) run(ctx context.Context, argv []string, timeout time.Duration) (*driver.ExecResult, error) {
	return e.runWithEnv(ctx, argv, nil, timeout)
}

// runWithEnv runs argv with a login shell's environment, and env.
func (e *envd) runWithEnv(ctx context.Context, argv []string, env map[string]string, timeout time.Duration) (*driver.ExecResult, error) {
	result, err := e.runProcess(ctx, slices.Concat([]string{"/bin/sh", "-c", quietScript, loginScript}, argv), env, timeout)
	if err != nil {
		return nil, e.wrapError(ctx, err)
	}
	output, started := bytes.CutPrefix(result.Stdout, []byte{0})
	if !started && !result.TimedOut {
		return nil, driver.NewRemoteError(nil, "the login shell of sandbox %s exited with status %d before it ran the command; "+
			"look for an exit or an exec in its profile", e.sandbox.id, result.ExitCode)
	}
	result.Stdout = output
	return result, nil
}

// runProcess starts one process, without retries, and waits for it to exit.
func (e *envd) runProcess(ctx context.Context, argv []string, env map[string]string, timeout time.Duration) (*driver.ExecResult, error) {
	req, err := e.newStartRequest(argv, env, object{"stdin": false}) // envd before 0.3.0 ignores it
	if err != nil {
		return nil, err
	}
	setProcessTimeout(req, timeout)
	ctx, cancel := context.WithTimeout(ctx, timeout+driver.GracePeriod)
	defer cancel()
	resp, err := e.client.Do(ctx, req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	result, err := readProcess(resp.Body, maxResponse+1) // and loginScript's marker
	if err != nil {
		return nil, e.wrapStreamError(ctx, err)
	}
	drainResponse(resp.Body, cancel)
	return result, nil
}

// drainResponse reads the closing envelope, which saves the next call a TLS handshake.
func drainResponse(body io.Reader, interrupt func()) {
	defer time.AfterFunc(drainTimeout, interrupt).Stop()
	io.CopyN(io.Discard, body, maxEnvelope)
}

// newStartRequest adds the process to fields.
func (e *envd) newStartRequest(argv []string, env map[string]string, fields object) (rest.Request, error) {
	process := object{"cmd": argv[0], "args": argv[1:]}
	if len(env) > 0 {
		process["envs"] = env
	}
	fields["process"] = process
	message, err := json.Marshal(fields)
	req := e.newProcessRequest("Start")
	req.Header.Set("Content-Type", "application/connect+json")
	req.Header.Set("Keepalive-Ping-Interval", "50") // seconds; proxies close an idle stream
	req.Body = bytes.NewReader(encodeEnvelope(message))
	return req, err
}

// setProcessTimeout makes envd kill the process. With 0 the call would fail but the command run.
func setProcessTimeout(req rest.Request, timeout time.Duration) {
	req.Header.Set("Connect-Timeout-Ms", strconv.FormatInt(max(timeout.Milliseconds(), 1), 10))
}

func (e *envd) newProcessRequest(method string) rest.Request {
	header := http.Header{"Connect-Protocol-Version": {"1"}}
	if e.user != "" {
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(e.user+":")))
	}
	return rest.Request{Method: http.MethodPost, Path: "/process.Process/" + method, Header: header}
}

func (e *envd) wrapStreamError(ctx context.Context, err error) error {
	failure := driver.ClassifyError(driver.WrapIOError(ctx, err))
	failure.Message = driver.RedactSecrets(failure.Message, e.client.Secrets...)
	return failure
}

// wrapError classifies the responses of the proxy in front of envd, so that only temporary ones are retried.
func (e *envd) wrapError(ctx context.Context, err error) error {
	if !hasResponse(err, http.StatusBadGateway, "was not found") && !hasResponse(err, http.StatusConflict, "sandboxId") {
		return err
	}
	switch paused, refreshErr := e.sandbox.Refresh(ctx); {
	case errors.Is(refreshErr, driver.ErrNotFound):
		return refreshErr
	case paused:
		return driver.MarkNotRun(driver.NewRemoteError(driver.ErrNotFound, "sandbox %s is not running", e.sandbox.id))
	}
	return driver.MarkNotRun(driver.NewTransportError(err)) // as during a fork or snapshot
}
