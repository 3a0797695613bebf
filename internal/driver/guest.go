package driver

import (
	"context"
	"net"
	"time"
)

// Limits that both RFB guests enforce, in bytes unless named otherwise.
const (
	MaxPath    = 4096
	MaxPattern = 1024
	MaxResults = 1000 // entries in one Ls, Find or Grep result
	MaxChunk   = 51200
	MaxCode    = 1 << 20
)

// GracePeriod is how long after a command's timeout the guest may take to report it.
const GracePeriod = 5 * time.Second

// Workspace is the directory in which the RFB guests keep a sandbox's files.
const Workspace = "/workspace"

// The values of [GuestInfo.Agent].
const (
	AgentRFB      = "rfb"
	AgentZeroBoot = "zeroboot"
	AgentStock    = "stock"
	AgentPlatform = "platform" // a hosted platform's own daemon
)

// A Guest runs commands and stores files in one sandbox. Relative paths start at
// its workspace. What the image cannot do is an unsupported error before any
// effect. Methods return promptly when ctx ends, and finish their cleanup with
// [Background.RunCleanup].
type Guest interface {
	RPC
	Jobs
	FileSystem
	// Start starts cmd, whose output is exact. The process and its descendants
	// are killed when ctx ends or the Process is closed.
	Start(ctx context.Context, cmd Command) (Process, error)
	// DialPort connects to the loopback. A closed port matches syscall.ECONNREFUSED.
	DialPort(ctx context.Context, port int) (net.Conn, error)
	Describe(ctx context.Context) (GuestInfo, error)
	GetCapabilities(ctx context.Context) (GuestCapabilities, error)
}

// RPC contains the calls of the Python SDK. Their results are complete, or come with ErrTruncated.
type RPC interface {
	// Exec runs cmd to completion. A non-zero exit or a timeout is a result. If
	// ctx ends, it returns the output so far together with the error.
	Exec(ctx context.Context, cmd Command) (*ExecResult, error)
	// Eval runs code with cmd's Dir, Env, Timeout and MaxOutput.
	Eval(ctx context.Context, code string, cmd Command) (*ExecResult, error)
	// Stream is Start with the request that the Python SDK sends.
	Stream(ctx context.Context, cmd Command) (Process, error)

	// Ls lists one directory, sorted by name. Like Find and Grep, it returns at
	// most MaxResults items.
	Ls(ctx context.Context, dir string) ([]DirEntry, error)
	// Find returns the sorted paths, relative to dir, whose base name matches
	// pattern. The only wildcard is '*'.
	Find(ctx context.Context, dir, pattern string) ([]string, error)
	// Grep returns the lines that contain the literal pattern, by path and line.
	// Paths are relative to a directory; a single file keeps the given path.
	Grep(ctx context.Context, path, pattern string) ([]GrepMatch, error)
	// Read returns up to maxBytes from offset; zero means MaxChunk.
	Read(ctx context.Context, path string, offset int64, maxBytes int) (*FileRead, error)
	// Write stores at most MaxChunk bytes, in one request where it can.
	Write(ctx context.Context, path string, data []byte, opts WriteOptions) (int64, error)
}

// GuestInfo describes a Guest.
type GuestInfo struct{ Agent, Language, Workdir string }

// GuestCapabilities lists the features that depend on the guest and its image.
type GuestCapabilities struct {
	Files, Jobs, LiveStdin, Terminal, DialPort bool
}
