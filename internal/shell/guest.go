package shell

import (
	"bytes"
	"context"
	"errors"

	"github.com/rfb/rfb/internal/driver"
)

// Start implements [driver.Guest]. Every emulated stream is exact.
func (s *Shell) Start(ctx context.Context, cmd driver.Command) (driver.Process, error) {
	return s.Stream(ctx, cmd)
}

// Eval implements [driver.RPC] for shell code.
func (s *Shell) Eval(ctx context.Context, code string, cmd driver.Command) (*driver.ExecResult, error) {
	cmd.Argv = []string{"/bin/sh", "-c", code}
	return s.Exec(ctx, cmd)
}

// Write implements [driver.RPC].
func (s *Shell) Write(ctx context.Context, path string, data []byte, opts driver.WriteOptions) (int64, error) {
	return s.Upload(ctx, path, bytes.NewReader(data), opts)
}

// Describe implements [driver.Guest].
func (s *Shell) Describe(ctx context.Context) (driver.GuestInfo, error) {
	workdir, err := s.GetWorkdir(ctx)
	return driver.GuestInfo{Agent: driver.AgentPlatform, Language: "shell", Workdir: workdir}, err
}

// GetCapabilities implements [driver.Guest].
func (s *Shell) GetCapabilities(ctx context.Context) (driver.GuestCapabilities, error) {
	err := s.Check(ctx)
	if errors.Is(err, errors.ErrUnsupported) {
		return driver.GuestCapabilities{}, nil
	}
	return driver.GuestCapabilities{Files: true, Jobs: true, LiveStdin: true, DialPort: s.checkReply.Load().hasSection("relay")}, err
}

// A Connection implements [driver.Connection] for a platform whose guest is a Shell.
type Connection struct {
	Shell     *Shell
	CloseIdle func()
}

// Ping runs a script, since a platform's own health check does not reach the sandbox.
func (c Connection) Ping(ctx context.Context) error {
	_, err := c.Shell.call(ctx, workdirScript, callTimeout)
	return err
}

func (c Connection) GetGuest(context.Context) (driver.Guest, error) { return c.Shell, nil }
func (c Connection) GetTransport() string                           { return "" }
func (c Connection) CloseIdleConnections()                          { c.CloseIdle() }
