package native

import (
	"context"
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
	"github.com/rfb/rfb/internal/wire"
)

// files implements driver.FileSystem on the five file actions of the RFB guests, and
// on the image's POSIX utilities, where it has them, for what those actions lack.
type files struct {
	pool      *wire.Pool
	protocol  wire.FileProtocol
	run       shell.Runner
	shell     *shell.Shell
	listLimit int
	// probeVersion is set on ZBRT, whose older guests ignore append and wildcards.
	probeVersion func(context.Context) (bool, error)

	current, appends, modes driver.Lazy[bool]

	appendLock chan struct{}

	mu          sync.Mutex
	pooledFiles []pooledFile
}

// newFiles returns the files of a guest, with a Shell that config describes and that transfers through them.
func newFiles(pool *wire.Pool, protocol wire.FileProtocol, config shell.Config, listLimit int) *files {
	f := &files{pool: pool, protocol: protocol, run: config.Run, listLimit: listLimit, appendLock: make(chan struct{}, 1)}
	config.PutFile, config.GetFile, config.MapsWorkspace = f.putFile, f.getFile, true
	f.shell = shell.New(config)
	return f
}

// runStep runs one file action.
func (f *files) runStep(ctx context.Context, step wire.Step) error {
	call := wire.Call{Timeout: f.pool.Timeout, Idempotent: step.Op != wire.OpWrite}
	if step.Op == wire.OpFind || step.Op == wire.OpGrep {
		call.Timeout = getSearchTimeout(ctx, call.Timeout)
	}
	for attempt := 1; ; attempt++ {
		err := f.pool.Do(ctx, call, func(conn *wire.Conn) error { return conn.Exchange(f.protocol, step) })
		if step.Op != wire.OpWrite || !f.isQuotaScanError(err) || attempt == maxWriteAttempts {
			return err
		}
	}
}

// window is how many file requests are in flight: 3 MiB, enough for a high-latency link.
const window = 64

// runPipeline runs steps on one connection. A pipeline of reads may be restarted.
// A pipeline of writes waits for the replies in flight even after ctx has ended:
// the guest would still execute them, and recreate a removed temporary file.
func (f *files) runPipeline(ctx context.Context, readsOnly bool, window int, steps iter.Seq2[wire.Step, error]) error {
	connCtx := ctx
	if !readsOnly && ctx.Err() == nil {
		connCtx = context.WithoutCancel(ctx)
	}
	return f.pool.Do(connCtx, wire.Call{Idempotent: readsOnly}, func(conn *wire.Conn) error {
		return conn.Pipeline(ctx, f.protocol, window, f.pool.Timeout, steps)
	})
}

// selectShell reports whether a call on name goes through package shell, as it does on any image with POSIX utilities.
func (f *files) selectShell(ctx context.Context, name string) (bool, error) {
	if isNativePath(name) {
		return f.hasUtilities(ctx)
	}
	err := f.requireUtilities(ctx, "use a path that is outside the workspace, has a backslash or is not UTF-8")
	return err == nil, err
}

var errNotNativePath = driver.NewUnsupportedError("the guest's file actions cannot address the path")

// resolveNativePath converts a command's absolute path to one that the file actions accept.
func (f *files) resolveNativePath(ctx context.Context, absolute string) (string, error) {
	workspace, err := f.shell.GetWorkdir(ctx)
	if err != nil {
		return "", err
	}
	name, isInside := strings.CutPrefix(absolute, workspace+"/")
	if !isInside || !isNativePath("./"+name) || slices.Contains(strings.Split(name, "/"), "..") {
		return "", errNotNativePath
	}
	return "./" + name, nil
}
