// Package driver defines what package rfb requires of a sandbox platform, and
// contains the logic that all platforms share. Package rfb validates every
// argument before it calls a driver, and converts the errors to public types.
package driver

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"time"
)

// A Connector is a configured platform. rfb.Platform embeds it.
type Connector interface {
	// Connect returns the platform for one client. It performs no I/O.
	Connect(Config) (Platform, error)
}

// Config contains a client's settings.
type Config struct {
	Timeout       time.Duration     // of dials and short requests
	Logger        *slog.Logger      // never nil; users see records at level Warn
	HTTPTransport http.RoundTripper // nil means a private transport
	UserAgent     string
	Background    *Background // the client closes it before the platform
}

// A Platform creates, lists and deletes sandboxes. Embed [UnsupportedPlatform].
type Platform interface {
	// String returns a name for messages, such as "E2B".
	String() string
	GetCapabilities() PlatformCapabilities
	// GetSecrets returns the values that must not appear in errors.
	GetSecrets() []string
	// CheckID rejects a malformed sandbox ID without a request.
	CheckID(id string) error

	// Create creates req.Count sandboxes that are ready for commands, or none.
	// If ctx ends, it returns at once and rolls back; see [Background.CreateAll].
	Create(ctx context.Context, req CreateRequest) ([]Sandbox, error)
	// List implements ListSandboxes. It equals Find without labels, except on forkd.
	List(ctx context.Context) ([]Sandbox, error)
	// Find returns the sandboxes, running or suspended, that have all of labels.
	Find(ctx context.Context, labels map[string]string) ([]Sandbox, error)
	// Get returns a sandbox without resuming it, or ErrNotFound. Only forkd receives a transport.
	Get(ctx context.Context, id, transport string) (Sandbox, error)
	// Delete returns one error per sandbox; a missing sandbox is a success. ctx is
	// never canceled, Delete works after Close, and only ID may be set. See [DeleteEach].
	Delete(ctx context.Context, sandboxes []SandboxInfo) []error

	ListSnapshots(ctx context.Context) ([]Snapshot, error)
	GetSnapshot(ctx context.Context, tag string) (Snapshot, error)
	// WaitSnapshot waits until the snapshot is bootable or has failed. See [PollSnapshot].
	WaitSnapshot(ctx context.Context, tag string) (Snapshot, error)
	// DeleteSnapshot succeeds if tag is missing. ctx is never canceled.
	DeleteSnapshot(ctx context.Context, tag string, opts DeleteSnapshotOptions) error

	// Close closes all connections, also those of guests. It may be called repeatedly.
	Close()
}

// A Sandbox is a platform's handle to one sandbox. It has no connection.
// Embed [UnsupportedSandbox].
type Sandbox interface {
	// GetInfo returns the latest record that the handle has read.
	GetInfo() SandboxInfo
	// Open resumes the sandbox if the latest record shows it suspended, and
	// returns a connection. The caller caches it until Suspend, or until Refresh reports it stale.
	Open(ctx context.Context) (Connection, error)
	// Refresh rereads the record, after a guest call has failed in a way that
	// suggests that the sandbox is unreachable. It returns ErrNotFound if the sandbox
	// no longer exists, and stale if it was suspended or moved, so that Open must be repeated.
	Refresh(ctx context.Context) (stale bool, err error)

	// Suspend succeeds if the sandbox is already suspended. The next Open resumes it.
	Suspend(ctx context.Context) error
	// Restore resumes from an older state, where Open returns ErrStateLost. Otherwise it loses nothing.
	Restore(ctx context.Context) error
	SetTTL(ctx context.Context, remaining time.Duration) error
	SetNetwork(ctx context.Context, network Network) error
	GetPreview(ctx context.Context, port int) (Preview, error)
	Branch(ctx context.Context, req BranchRequest) (Snapshot, error)
	// Fork is Create from this sandbox. Zero fields of req are inherited; Env and Labels are merged.
	Fork(ctx context.Context, req CreateRequest) ([]Sandbox, error)
}

// A Connection leads to the guest of a running sandbox.
type Connection interface {
	Ping(ctx context.Context) error
	// GetGuest is called before every guest call, so it caches its result.
	GetGuest(ctx context.Context) (Guest, error)
	// GetTransport returns forkd's transport, and "" on other platforms.
	GetTransport() string
	// CloseIdleConnections leaves the Connection usable.
	CloseIdleConnections()
}

// PlatformCapabilities lists a platform's optional features. Package rfb
// rejects the options and calls of those that are false.
type PlatformCapabilities struct {
	Fork, ForkKeepsProcesses, Labels, TTL, Network, Suspend, Build bool
}

// A CreateRequest describes new sandboxes. A driver applies every field that is
// set, or returns an unsupported error before any effect.
type CreateRequest struct {
	Tag            string // "" is the platform's default
	Build          *BuildRequest
	Count          int
	Env            map[string]string
	Labels         map[string]string
	TTL            time.Duration // zero is the platform's default
	CPUCount       int
	MemoryLimitMiB int
	Network        *Network // in Create, nil blocks outbound traffic where the platform can

	// Other platforms always satisfy these two, and never receive Forkd.
	Suspendable, PerChildNetns bool
	Forkd                      ForkdOptions
}

// ForkdOptions contains the create options that only forkd has.
type ForkdOptions struct {
	Transport                    string
	Prewarm, LiveFork, Hugepages bool
}

// A BuildRequest names the source of a template: exactly one of Image and Dockerfile.
type BuildRequest struct {
	Image, Dockerfile string
	ForceRebuild      bool
	Log               io.Writer              // never nil; safe for concurrent use
	OnLoad            func(baseImage string) // may be nil
}

// A Network is an outbound allow-list of "host", "*.suffix", "host:port" or "*".
type Network struct{ AllowedHosts []string }

// SandboxInfo is a platform's record of a sandbox. It converts to rfb.SandboxInfo.
type SandboxInfo struct {
	ID             string
	SnapshotTag    string
	GuestAddr      string
	Netns          string
	CreatedAt      time.Time
	MemoryLimitMiB int
	PID            int
	HasBranched    bool
	BranchCount    int
	State          string
	Labels         map[string]string // only the user's
	ExpiresAt      time.Time
	CPUCount       int
}

// A Snapshot is a saved sandbox or a template. It converts to rfb.Snapshot.
type Snapshot struct {
	Tag               string
	Dir               string
	Status            string // "writing", "ready" or "failed"
	Bootable          bool
	CreatedAt         time.Time
	BranchedFrom      string
	PauseTime         time.Duration
	DiffTime          time.Duration
	DiffPhysicalBytes int64
	DiffLogicalBytes  int64
	Warning           string
	Digest            string
	Provenance        json.RawMessage
}

// A BranchRequest saves a running sandbox as a snapshot.
type BranchRequest struct {
	Tag    string // "" generates one
	Mode   string // "", "full", "diff" or "live"
	NoWait bool
}

// DeleteSnapshotOptions applies to snapshots that depend on the deleted one.
type DeleteSnapshotOptions struct{ Cascade, Force bool }

// A Preview is the HTTP address of a sandbox's port. It converts to rfb.Preview.
type Preview struct {
	URL    string
	Header http.Header
}
