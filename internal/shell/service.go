package shell

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/driver"
)

// A PutFunc is a platform's raw upload. It writes src in place to an existing
// empty file. path is absolute. For a path that it cannot address, it returns
// errors.ErrUnsupported before it reads src, and the Shell uses commands instead.
type PutFunc func(ctx context.Context, path string, src io.Reader) error

// A GetFunc is a platform's raw download. It copies a range of a regular file to dst,
// which discards any excess. path and errors.ErrUnsupported are as in PutFunc.
type GetFunc func(ctx context.Context, path string, offset, length int64, dst io.Writer) error

// maxInlineBytes is the size up to which one command is faster than a raw
// transfer, which needs a command before it and another after it.
const maxInlineBytes = 256 << 10

var errUnaddressable = driver.NewUnsupportedError("the platform's file service cannot address the path")

// isPortablePath reports whether every file service receives path unchanged. Daytona trims white space.
func isPortablePath(path string) bool {
	return utf8.ValidString(path) && path == strings.TrimSpace(path)
}

func (s *Shell) putFile(ctx context.Context, path string, src io.Reader) error {
	if s.config.PutFile == nil || !isPortablePath(path) {
		return errUnaddressable
	}
	return s.config.PutFile(ctx, path, src)
}

// getRange copies a range through GetFile, and returns how many bytes it wrote.
func (s *Shell) getRange(ctx context.Context, path string, offset, length int64, dst io.Writer) (int64, error) {
	// A service would resolve /proc/self to its own process.
	if s.config.GetFile == nil || !isPortablePath(path) || strings.HasPrefix(path, "/proc/") {
		return 0, errUnaddressable
	}
	if !strings.HasPrefix(path, "/") {
		workdir, err := s.GetWorkdir(ctx)
		if err != nil {
			return 0, err
		}
		path = workdir + "/" + strings.TrimPrefix(path, "./")
	}
	return driver.CopyRange(ctx, offset, length, dst, func(offset, length int64, dst io.Writer) error {
		return s.config.GetFile(ctx, path, offset, length, dst)
	})
}

// getRootShell returns the Shell with which to repeat a transfer that failed with err, or nil.
func (s *Shell) getRootShell(ctx context.Context, err error) *Shell {
	if s.config.RunAsRoot == nil || !errors.Is(err, fs.ErrPermission) {
		return nil
	}
	root, _ := s.root.Get(ctx, s.newRootShell) // after a failure the caller reports err
	return root
}

func (s *Shell) newRootShell(ctx context.Context) (*Shell, error) {
	workdir, err := s.GetWorkdir(ctx)
	if err != nil {
		return nil, err
	}
	reply, err := s.call(ctx, ownerScript, callTimeout)
	if err != nil {
		return nil, err
	}
	var user, group int64
	if err := parseCounts(reply.sections["owner"].fields, &user, &group); err != nil {
		return nil, err
	}
	config := s.config
	config.Run, config.RunAsRoot, config.Workdir = config.RunAsRoot, nil, workdir
	config.RunWithEnv = nil // it would run as the user
	root := New(config)
	root.fileOwner = formatInt(user) + ":" + formatInt(group)
	return root, nil
}

// formatPath returns a caller's path as a script's operand.
func (s *Shell) formatPath(path string) string {
	if s.config.MapsWorkspace {
		path = driver.TrimWorkspace(path)
	}
	return formatOperand(path)
}
