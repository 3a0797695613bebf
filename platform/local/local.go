// Package local runs isolated sandboxes on this machine, with no root, daemon or image.
//
// A sandbox is a set of Linux namespaces with a copy-on-write view of the machine's
// own /usr, so the user's compilers are present. It sees no home directory, host
// environment, host process, host socket or network. Its workspace is /workspace.
// The boundary is a container's: it shares the kernel, and is not a VM.
//
// Process 1 of each sandbox is the calling program, re-executed. It is taken over
// before package os is initialized, so neither main nor ordinary init functions run there.
package local

import "github.com/rfb/rfb"

// Options configures the local platform.
type Options struct {
	// StateDir stores the sandboxes' files. It must not be on overlayfs or a network
	// file system. Default: rfb/local in the user's cache directory or, with Persistent,
	// in the user's state directory; a client finds the sandboxes of both.
	StateDir string

	// OverlayDirs contains more host directories to show copy-on-write at their own
	// paths, such as a toolchain in the home directory. The sandbox can read all of their contents.
	OverlayDirs []string

	// Persistent keeps sandboxes until they are deleted, and their files across a reboot.
	// Without it they end with this process, even if it is killed.
	//
	// The network proxy of a persistent sandbox is this program, re-executed outside the sandbox.
	// There main does not run, but the init functions of other packages may.
	Persistent bool

	// MaxProcesses limits each sandbox's processes and threads. Default: 4,096.
	MaxProcesses int

	//lint:ignore U1000 only Linux reads it
	disabledSteps []string // for the controls of the isolation tests
}

// New returns the local platform. Where the machine cannot run it, the error matches
// [errors.ErrUnsupported] and names the cause and the fixes.
func New(opts *Options) (rfb.Platform, error) {
	if opts == nil {
		opts = new(Options)
	}
	return newConnector(*opts)
}
