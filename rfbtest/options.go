package rfbtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
)

// Options configures a Server. The zero value emulates the current controller
// with RFB's agent in every sandbox, and runs real processes.
type Options struct {
	Guest      Guest
	Controller Controller

	// Remote prevents direct connections to sandboxes. Only the controller's ping, exec
	// and eval routes reach them, and drop the reply fields that the real controller drops.
	Remote bool

	// BareImage leaves only sh, bash and sleep on PATH, as on the stock RFB image.
	BareImage bool

	// LossyIO drops data as the real guests do under load: ZBRTGuest drops output
	// beyond a queue of 64 writes, and RFBAgent drops bursts of "in" lines.
	LossyIO bool

	// SharedTap allows one sandbox without PerChildNetns at a time, as a real
	// host does. Another is rejected with status 500, "Resource busy".
	SharedTap bool

	// Handler, if set, handles every command and returns its exit code; no process
	// runs. It is called concurrently, and must return once ctx is done, which happens
	// when the command is stopped or times out. Files still work.
	// It needs one of RFB's guests, and no Remote.
	Handler func(ctx context.Context, cmd *Command) int

	// Fault, if set, is called before each request is served, concurrently and
	// with its complete body, which it must not retain. The request blocks while it runs.
	Fault func(Request) Fault

	// Snapshots are the tags that exist at the start; nil means "base".
	Snapshots []string

	// Files is the content of the workspace in those snapshots and in newly built ones.
	Files fs.FS
}

// A Guest is the server that runs inside a sandbox.
type Guest int

const (
	RFBAgent   Guest = iota // RFB's NDJSON agent, with a token
	StockAgent              // forkd's Python agent, which has only ping, exec and eval
	ZBRTGuest               // RFB's ZeroBoot guest, at a uds: address

	// OldRFBAgent has no token, ignores a write's mode, alters output that is not
	// UTF-8, finds by substring and reports a timeout as an error.
	OldRFBAgent

	// OldZBRTGuest ignores a write's append and mode, alters output that is not
	// UTF-8, finds by substring, reads 512 KiB by default, and runs no more
	// commands on a connection where one has timed out.
	OldZBRTGuest
)

// A Controller is a generation of forkd's controller.
type Controller int

const (
	// CurrentController is forkd's main branch.
	CurrentController Controller = iota

	// ReleasedController is forkd 0.5.3. It never reports whether a snapshot is
	// bootable, and does not list Options.Snapshots, though it can start them.
	ReleasedController
)

// A Command is the argument of Options.Handler.
type Command struct {
	Sandbox        string   // the sandbox's id
	Argv           []string // an Eval is /bin/sh -c and its code
	Dir            string   // the working directory on this machine
	Env            []string // the KEY=value pairs that the caller added
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

func (o *Options) usesZBRT() bool { return o.Guest == ZBRTGuest || o.Guest == OldZBRTGuest }

func (o *Options) validate() error {
	switch {
	case o.Guest < RFBAgent || o.Guest > OldZBRTGuest:
		return fmt.Errorf("unknown Guest %d", o.Guest)
	case o.Controller != CurrentController && o.Controller != ReleasedController:
		return fmt.Errorf("unknown Controller %d", o.Controller)
	case o.Remote && o.usesZBRT():
		return errors.New("a ZBRT guest cannot be Remote: the controller supports only NDJSON")
	case o.Handler != nil && (o.Remote || o.Guest == StockAgent):
		return errors.New("a Handler cannot be used with Remote or StockAgent: the client sends shell scripts, which require a real shell")
	}
	return nil
}
