package forkd

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// forkd has no environment of its own, so a sandbox's Env is stored in it as a
// JSON object: in ${TMPDIR:-/tmp}, which is private to the sandbox and outside the
// user's files, or in the workspace of a minimal image.
const (
	// envSuffix ends the name of a workspace that has such a file.
	envSuffix      = "-env"
	envFileTimeout = time.Minute
	maxEnvFileSize = 16 << 20

	storeEnvScript = `umask 077; cat >"${TMPDIR:-/tmp}/$1"`
	loadEnvScript  = `set -- "${TMPDIR:-/tmp}/$1"; [ ! -e "$1" ] || cat "$1"`
)

func getEnvFileName(id string) string {
	if strings.HasPrefix(id, workspacePrefix) {
		return "." + id + ".json"
	}
	return "." + workspacePrefix + id + envSuffix + ".json"
}

func (s *sandbox) setEnv(env map[string]string) {
	s.env.SetIfUnset(func() map[string]string { return env })
}

// getEnv returns the sandbox's Env, connecting to vm only if that is not yet known.
func (s *sandbox) getEnv(ctx context.Context, vm VM) (map[string]string, error) {
	return s.env.Get(ctx, func(ctx context.Context) (env map[string]string, err error) {
		err = s.useGuest(ctx, vm, func(_ *connection, guest driver.Guest) (err error) {
			env, err = s.loadEnv(ctx, guest)
			return err
		})
		return env, err
	})
}

// loadEnv reads the Env of a sandbox that this handle did not create. Only a
// workspace's name shows whether there is one, so a plain VM is checked once.
func (s *sandbox) loadEnv(ctx context.Context, guest driver.Guest) (env map[string]string, err error) {
	vm, _ := s.getRecords()
	id := cmp.Or(s.name, vm.ID)
	if s.name == "" {
		workspaces, err := s.platform.controller.ListWorkspaces(ctx)
		if err != nil {
			return nil, err
		}
		if workspace, _ := (inventory{workspaces: workspaces}).find(id); workspace != nil {
			id = workspace.Name
		}
	}
	isRequired := id != vm.ID
	if isRequired && !(strings.HasPrefix(id, workspacePrefix) && strings.HasSuffix(id, envSuffix)) {
		return nil, nil
	}
	name := getEnvFileName(id)
	data, err := readEnvFile(ctx, guest, name)
	switch {
	case err != nil && !isRequired && driver.ClassifyError(err).Class == driver.ClassDecode:
		return nil, nil // a server without the read action cannot have stored the file
	case err != nil:
	case len(data) == 0 && !isRequired:
	case len(data) == 0:
		err = driver.NewRemoteError(nil, "it has been removed")
	case json.Unmarshal(data, &env) != nil:
		err = driver.NewDecodeError("it is not a JSON object of strings")
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s, which contains the sandbox's Env: %w", name, err)
	}
	return env, nil
}

// readEnvFile returns nothing if the file does not exist.
func readEnvFile(ctx context.Context, guest driver.Guest, name string) ([]byte, error) {
	capabilities, err := guest.GetCapabilities(ctx)
	if err != nil || !capabilities.Files {
		return nil, err
	}
	if capabilities.Jobs {
		return runEnvScript(ctx, guest, loadEnvScript, name, nil)
	}
	buffer := driver.FileBuffer{Limit: maxEnvFileSize}
	if _, err := guest.Download(ctx, name, 0, &buffer); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return buffer.Data, nil
}

func storeEnv(ctx context.Context, guest driver.Guest, name string, env map[string]string) error {
	data, _ := json.Marshal(env) // a map of strings cannot fail
	capabilities, err := guest.GetCapabilities(ctx)
	if err == nil && capabilities.Jobs {
		_, err = runEnvScript(ctx, guest, storeEnvScript, name, data)
	} else if err == nil {
		// A minimal image may reject variables, and then every command would fail.
		if _, err = guest.Exec(ctx, driver.Command{Argv: []string{"/bin/sh", "-c", ":"}, Env: env, Timeout: envFileTimeout, MaxOutput: maxEnvFileSize}); err == nil {
			_, err = guest.Upload(ctx, name, bytes.NewReader(data), driver.WriteOptions{})
		}
	}
	if err != nil {
		return fmt.Errorf("storing Env: %w", err)
	}
	return nil
}

func runEnvScript(ctx context.Context, guest driver.Guest, script, name string, stdin []byte) ([]byte, error) {
	cmd := driver.Command{Argv: []string{"sh", "-c", script, "sh", name}, Timeout: envFileTimeout, MaxOutput: maxEnvFileSize}
	if stdin != nil {
		cmd.Stdin = bytes.NewReader(stdin)
	}
	result, err := guest.Exec(ctx, cmd)
	if err != nil {
		return nil, err
	}
	if result.ExitCode != 0 {
		return nil, driver.NewRemoteError(nil, "exit code %d: %.500q", result.ExitCode, bytes.TrimSpace(result.Stderr))
	}
	return result.Stdout, nil
}

// An envGuest adds the sandbox's Env to every command.
type envGuest struct {
	driver.Guest
	sandbox *sandbox
}

// runWithEnv passes cmd to run, with the sandbox's variables under its own.
func (g *envGuest) runWithEnv[T any](ctx context.Context, cmd driver.Command, run func(context.Context, driver.Command) (T, error)) (result T, err error) {
	stored, err := g.sandbox.env.Get(ctx, func(ctx context.Context) (map[string]string, error) { return g.sandbox.loadEnv(ctx, g.Guest) })
	if err != nil {
		return result, err
	}
	if len(stored) > 0 {
		env := maps.Clone(stored)
		maps.Copy(env, cmd.Env)
		cmd.Env = env
	}
	return run(ctx, cmd)
}

func (g *envGuest) Exec(ctx context.Context, cmd driver.Command) (*driver.ExecResult, error) {
	return g.runWithEnv(ctx, cmd, g.Guest.Exec)
}

func (g *envGuest) Eval(ctx context.Context, code string, cmd driver.Command) (*driver.ExecResult, error) {
	return g.runWithEnv(ctx, cmd, func(ctx context.Context, cmd driver.Command) (*driver.ExecResult, error) {
		return g.Guest.Eval(ctx, code, cmd)
	})
}

func (g *envGuest) Stream(ctx context.Context, cmd driver.Command) (driver.Process, error) {
	return g.runWithEnv(ctx, cmd, g.Guest.Stream)
}

func (g *envGuest) Start(ctx context.Context, cmd driver.Command) (driver.Process, error) {
	return g.runWithEnv(ctx, cmd, g.Guest.Start)
}

func (g *envGuest) StartJob(ctx context.Context, cmd driver.Command) (string, error) {
	return g.runWithEnv(ctx, cmd, g.Guest.StartJob)
}
