package rfb

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// A Sandbox is a handle to one sandbox. An idle handle costs no goroutine. A
// sandbox exists until it is deleted or expires, regardless of its handles.
type Sandbox struct {
	client  *RfbClient
	sandbox driver.Sandbox
	info    driver.SandboxInfo // has no ID if attached

	connection driver.Lazy[driver.Connection]
	workdir    atomic.Pointer[string] // set by Guest
	deleted    atomic.Bool
}

// SandboxInfo is the platform's record of a sandbox. A field that it does not report is zero.
type SandboxInfo struct {
	ID             string
	SnapshotTag    string // the snapshot, template or image
	GuestAddr      string // forkd gives every sandbox the same one, so it identifies nothing
	Netns          string
	CreatedAt      time.Time
	MemoryLimitMiB int
	PID            int // of the VM, on the forkd controller's host
	HasBranched    bool
	BranchCount    int
	State          string // in the platform's own terms, such as "running" or "paused"
	Labels         map[string]string
	ExpiresAt      time.Time
	CPUCount       int
}

// An Agent is the program in a sandbox that serves the SDK's requests.
type Agent string

// The agents.
const (
	AgentRFB      Agent = "rfb"      // RFB's NDJSON agent
	AgentZeroBoot Agent = "zeroboot" // RFB's ZBRT guest
	AgentStock    Agent = "stock"    // forkd's Python agent, in every public image
	AgentPlatform Agent = "platform" // the platform's own daemon
)

// A Transport is a way to reach a forkd sandbox's guest.
type Transport string

// The transports. NDJSON and ZBRT dial the guest, and fail where that could reach another sandbox.
const (
	TransportAuto       Transport = ""           // a direct dial where that is safe, else the controller
	TransportNDJSON     Transport = "ndjson"     // the RFB agent or the stock agent
	TransportZBRT       Transport = "zbrt"       // RFB's ZeroBoot guest
	TransportController Transport = "controller" // works from anywhere, behind the controller's token and TLS
)

// GuestInfo describes a sandbox's guest.
type GuestInfo struct {
	Agent        Agent
	EvalLanguage string    // "shell", "python" or "node"
	Workdir      string    // the workspace, where relative paths start
	Transport    Transport // on forkd, the one in use and never TransportAuto
}

// Capabilities lists what a sandbox supports, which depends on its platform and
// its image. Using a feature that is false fails with [errors.ErrUnsupported].
type Capabilities struct {
	Files              bool
	Jobs               bool
	LiveStdin          bool // Cmd.StdinPipe, streamed Cmd.Stdin and Cmd.SendSignal
	Terminal           bool
	DialPort           bool
	Fork               bool // and Branch
	ForkKeepsProcesses bool
	Labels             bool
	TTL                bool
	Network            bool
	Suspend            bool // on forkd, only with CreateOptions.Suspendable
	Build              bool
}

// A Preview is the HTTP address of a port in a sandbox.
type Preview struct {
	URL string
	// Header contains the credentials that each request needs, if the URL alone does not grant access.
	Header http.Header
}

var (
	errDeleted  = driver.MarkNotRun(driver.NewRemoteError(ErrNotFound, "the sandbox has been deleted"))
	errAttached = driver.NewUnsupportedError("an attached guest has no controller")
)

func (c *RfbClient) newHandle(sandbox driver.Sandbox) *Sandbox {
	return &Sandbox{client: c, sandbox: sandbox, info: sandbox.GetInfo()}
}

func (c *RfbClient) newHandles(sandboxes []driver.Sandbox) Group {
	return convertSlice(sandboxes, c.newHandle)
}

// ID returns the sandbox's ID, or "" for an attached guest.
func (s *Sandbox) ID() string { return s.info.ID }

// String returns the ID or, for an attached guest, the address.
func (s *Sandbox) String() string { return cmp.Or(s.info.ID, s.info.GuestAddr) }

// Info returns the platform's record as it was when the handle was created.
func (s *Sandbox) Info() SandboxInfo {
	info := SandboxInfo(s.info)
	info.Labels = maps.Clone(info.Labels)
	return info
}

// Ping succeeds if the guest responds.
func (s *Sandbox) Ping(ctx context.Context) error {
	_, err := s.callConnection(ctx, "ping", func(connection driver.Connection) (struct{}, error) {
		return struct{}{}, driver.MarkNotRun(connection.Ping(ctx))
	})
	return err
}

// Guest reports which agent the sandbox runs and how it is reached.
func (s *Sandbox) Guest(ctx context.Context) (GuestInfo, error) {
	return s.callConnection(ctx, "describe guest", func(connection driver.Connection) (GuestInfo, error) {
		guest, err := connection.GetGuest(ctx)
		if err != nil {
			return GuestInfo{}, driver.MarkNotRun(err)
		}
		info, err := guest.Describe(ctx)
		if err == nil {
			s.workdir.Store(&info.Workdir)
		}
		return GuestInfo{Agent(info.Agent), info.Language, info.Workdir, Transport(connection.GetTransport())}, driver.MarkNotRun(err)
	})
}

// GetCapabilities reports what the sandbox supports.
func (s *Sandbox) GetCapabilities(ctx context.Context) (Capabilities, error) {
	var p driver.PlatformCapabilities
	if s.ID() != "" {
		p = s.client.platform.GetCapabilities()
	}
	return s.call(ctx, "get capabilities", readOnly, nil, func(guest driver.Guest) (Capabilities, error) {
		g, err := guest.GetCapabilities(ctx)
		return Capabilities{
			Files: g.Files, Jobs: g.Jobs, LiveStdin: g.LiveStdin, Terminal: g.Terminal, DialPort: g.DialPort,
			Fork: p.Fork, ForkKeepsProcesses: p.ForkKeepsProcesses, Labels: p.Labels, TTL: p.TTL,
			Network: p.Network, Suspend: p.Suspend, Build: p.Build,
		}, err
	})
}

// SetTTL schedules the sandbox's deletion for remaining from now.
func (s *Sandbox) SetTTL(ctx context.Context, remaining time.Duration) error {
	err := s.checkManaged("TTL", s.client.platform.GetCapabilities().TTL)
	if remaining <= 0 {
		err = driver.NewValidationError("remaining is %v, expected > 0", remaining)
	}
	if err == nil {
		err = s.sandbox.SetTTL(ctx, remaining)
	}
	return s.client.wrapPublicError("set TTL", s.String(), err)
}

// SetNetwork replaces the sandbox's allow-list, so that a program can install
// packages with a network and then run without one.
func (s *Sandbox) SetNetwork(ctx context.Context, network Network) error {
	parsed, err := parseNetwork(network)
	if err = cmp.Or(err, s.checkManaged("Network", s.client.platform.GetCapabilities().Network)); err == nil {
		err = s.sandbox.SetNetwork(ctx, *parsed)
	}
	return s.client.wrapPublicError("set network", s.String(), err)
}

// GetPreview returns the HTTP address of a port in the sandbox.
func (s *Sandbox) GetPreview(ctx context.Context, port int) (Preview, error) {
	var preview driver.Preview
	err := cmp.Or(checkPort(port), s.checkManaged("previews", true))
	if err == nil {
		preview, err = s.sandbox.GetPreview(ctx, port)
	}
	return Preview(preview), s.client.wrapPublicError("get preview", s.String(), err)
}

// Suspend stops the sandbox and keeps its files; every platform but Daytona and local also
// keeps its processes. The next call to its guest, through any handle, resumes it.
func (s *Sandbox) Suspend(ctx context.Context) error {
	err := s.checkManaged("Suspend", s.client.platform.GetCapabilities().Suspend)
	if err == nil {
		err = s.sandbox.Suspend(ctx)
		s.dropConnection()
	}
	return s.client.wrapPublicError("suspend", s.String(), err)
}

// Restore resumes a sandbox whose calls match [ErrStateLost], from its last
// suspend or its snapshot. Later changes are lost, so the SDK never does this implicitly.
func (s *Sandbox) Restore(ctx context.Context) error {
	err := s.checkManaged("Restore", true)
	if err == nil {
		err = s.sandbox.Restore(ctx)
		s.dropConnection()
	}
	return s.client.wrapPublicError("restore", s.String(), err)
}

// Delete deletes the sandbox, and succeeds if it no longer exists. It has its own
// timeout and works after ctx has ended, so "defer sb.Delete(ctx)" is correct.
// Later calls on the handle match [ErrNotFound].
func (s *Sandbox) Delete(ctx context.Context) error {
	return s.client.deleteGroup(ctx, Group{s})[0]
}

// CloseIdleConnections closes the handle's pooled connections, which otherwise
// close after 30 s without use.
func (s *Sandbox) CloseIdleConnections() {
	if connection, isOpen := s.connection.GetIfSet(); isOpen {
		connection.CloseIdleConnections()
	}
}

// checkManaged rejects a call to the platform for a handle that cannot use feature.
func (s *Sandbox) checkManaged(feature string, supported bool) error {
	switch {
	case s.ID() == "":
		return errAttached
	case s.deleted.Load():
		return errDeleted
	}
	return s.client.requireFeature(feature, supported)
}
