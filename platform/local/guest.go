//go:build linux && (amd64 || arm64)

package local

import (
	"context"
	"path"
	"strconv"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/platform/local/internal/pid1"
)

// A guest implements [driver.Connection] and [driver.Guest]. It holds no descriptor between calls.
type guest struct {
	*sandbox
	env map[string]string
}

func newGuest(s *sandbox, r *record) *guest {
	proxyURL, loopback := "http://127.0.0.1:"+strconv.Itoa(pid1.ProxyPort), "localhost,127.0.0.1,::1,"+hostname
	return &guest{s, mergeMaps(map[string]string{
		"PATH": r.SearchPath, "HOME": "/root", "USER": "root", "LANG": "C.UTF-8",
		"HTTP_PROXY": proxyURL, "http_proxy": proxyURL, "HTTPS_PROXY": proxyURL, "https_proxy": proxyURL,
		"NO_PROXY": loopback, "no_proxy": loopback, "NODE_USE_ENV_PROXY": "1",
		"PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_ROOT_USER_ACTION": "ignore", // the system that pip protects is a private copy
	}, r.Env)}
}

func (g *guest) GetGuest(context.Context) (driver.Guest, error) { return g, nil }
func (g *guest) GetTransport() string                           { return "" }
func (g *guest) CloseIdleConnections()                          {}

func (g *guest) Ping(ctx context.Context) error {
	_, err := g.Stat(ctx, "/", true)
	return err
}

func (g *guest) Describe(context.Context) (driver.GuestInfo, error) {
	return driver.GuestInfo{Agent: driver.AgentPlatform, Language: "shell", Workdir: driver.Workspace}, nil
}

func (g *guest) GetCapabilities(context.Context) (driver.GuestCapabilities, error) {
	return driver.GuestCapabilities{Files: true, Jobs: true, LiveStdin: true, Terminal: true, DialPort: true}, nil
}

// resolvePath keeps a trailing slash, which the kernel interprets.
func resolvePath(name string) string {
	if path.IsAbs(name) {
		return name
	}
	return driver.Workspace + "/" + name
}

func (g *guest) Eval(ctx context.Context, code string, cmd driver.Command) (*driver.ExecResult, error) {
	cmd.Argv = []string{"/bin/sh", "-c", code}
	return g.Exec(ctx, cmd)
}

func (g *guest) Stream(ctx context.Context, cmd driver.Command) (driver.Process, error) {
	if cmd.OpenStdin = cmd.Interactive; cmd.PTY {
		cmd.Terminal = &driver.TerminalSize{Columns: 80, Rows: 24}
	}
	return g.Start(ctx, cmd)
}

func (g *guest) Exec(ctx context.Context, cmd driver.Command) (*driver.ExecResult, error) {
	cmd.ReuseBuffers = true
	process, err := g.Start(ctx, cmd)
	if err != nil {
		return nil, err
	}
	result := &driver.ExecResult{ExitCode: -1}
	appendUpToLimit := func(output, data []byte) []byte { // one byte more, so that Truncate notices
		return append(output, data[:min(len(data)-1, cmd.MaxOutput-len(output))+1]...)
	}
	for {
		switch event, err := process.Next(); {
		case err != nil:
			g.platform.config.Background.RunCleanup(func() { process.Close() })
			return result, err
		case event.Kind == driver.Stdout:
			result.Stdout = appendUpToLimit(result.Stdout, event.Data)
		case event.Kind == driver.Stderr:
			result.Stderr = appendUpToLimit(result.Stderr, event.Data)
		case event.Kind == driver.Exit:
			process.Close()
			result.ExitCode, result.TimedOut, result.Signal = event.Code, event.TimedOut, event.Signal
			return result, result.Truncate(cmd.MaxOutput)
		}
	}
}
