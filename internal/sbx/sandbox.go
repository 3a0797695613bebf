package sbx

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rfb/rfb"
)

// openSandbox connects to the sandbox that -s names. It also converts
// remotePath, which may be empty, to a path that the SDK accepts.
func (a *app) openSandbox(ctx context.Context, remotePath string) (*rfb.Sandbox, string, error) {
	if err := a.openClient(nil); err != nil {
		return nil, "", err
	}
	sb, err := a.client.Connect(ctx, a.getValue(flagSandbox), rfb.TransportAuto)
	if err == nil && a.hasFlag(flagRestore) {
		if err = sb.Ping(ctx); errors.Is(err, rfb.ErrStateLost) {
			if err = sb.Restore(ctx); err == nil {
				a.printWarning("sandbox %s was restored from an older state", sb.ID())
			}
		}
	}
	if err == nil {
		remotePath, err = resolvePath(ctx, sb, remotePath)
	}
	return sb, remotePath, err
}

// resolvePath expands a leading "~" and eliminates ".." segments. The sandbox
// resolves both, because a ".." that follows a symlink is not lexical.
func resolvePath(ctx context.Context, sb *rfb.Sandbox, path string) (string, error) {
	if path == "~" || strings.HasPrefix(path, "~/") {
		home, err := queryPath(ctx, sb, "printf %s ~")
		if err != nil {
			return "", fmt.Errorf("finding the home directory for %s: %w", path, err)
		}
		if !strings.HasPrefix(home, "/") {
			return "", newUsageError("The sandbox's user has no home directory, so %s cannot be expanded", path)
		}
		path = home + "/" + strings.TrimPrefix(path[1:], "/")
	}
	segments := strings.Split(path, "/")
	for i, segment := range slices.Backward(segments) {
		if segment != ".." {
			continue
		}
		prefix := strings.Join(segments[:i+1], "/")
		dir, err := queryPath(ctx, sb, `case $1 in /*) ;; *) set -- "./$1" ;; esac; cd -P "$1" && printf %s "$PWD"`, prefix)
		if err != nil {
			return "", fmt.Errorf("resolving %s: %w", prefix, err)
		}
		return strings.TrimSuffix(dir, "/") + "/" + strings.Join(segments[i+1:], "/"), nil
	}
	return escapeRelativePath(path), nil
}

// escapeRelativePath prefixes "./" to a path that the SDK would reject as a Windows path.
func escapeRelativePath(path string) string {
	if !strings.HasPrefix(path, "/") && strings.ContainsAny(path, `:\`) {
		return "./" + path
	}
	return path
}

// queryPath runs a shell script that prints a path.
func queryPath(ctx context.Context, sb *rfb.Sandbox, script string, args ...string) (string, error) {
	const maxPathBytes = 4096
	cmd := sb.Command(ctx, "/bin/sh", append([]string{"-c", script, "sh"}, args...)...)
	cmd.Timeout, cmd.MaxOutput = time.Minute, maxPathBytes
	output, err := cmd.Output()
	if exit, ok := errors.AsType[*rfb.ExitError](err); ok {
		err = fmt.Errorf("exit code %d: %s", exit.ExitCode(), strings.TrimSpace(string(exit.Stderr)))
	}
	return string(output), err
}
