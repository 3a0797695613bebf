package rfb

import (
	"cmp"
	"context"
	"io"
	"maps"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

const maxSandboxes = 1000 // in one create

// CreateOptions configures new sandboxes. An option that the platform cannot
// apply fails the call, before any effect, with [errors.ErrUnsupported].
type CreateOptions struct {
	Env            map[string]string // for every command
	Labels         map[string]string // returned in SandboxInfo.Labels; see FindSandboxes
	TTL            time.Duration     // the sandbox is deleted this long after creation; zero is the platform's default
	CPUCount       int               // zero is the platform's default
	MemoryLimitMiB int               // zero is the platform's default; on forkd, no limit

	// Network lists the hosts that the sandbox may reach. Nil blocks outbound
	// traffic, except on forkd and CodeSandbox, which cannot.
	Network *Network

	// Build creates the sandbox from an image or a Dockerfile; the tag must be "".
	Build *Build

	// Suspendable allows [Sandbox.Suspend] on forkd, by creating the sandbox as a
	// named workspace. The hosted platforms can suspend any sandbox.
	Suspendable bool
	// PerChildNetns gives each sandbox its own network namespace. It is implied for
	// several sandboxes, and on every platform but forkd.
	PerChildNetns bool

	// The remaining fields exist only on forkd.

	Transport Transport
	Prewarm   bool
	LiveFork  bool // allows BranchLive
	Hugepages bool // needs LiveFork
}

// A Network is a sandbox's allow-list for outbound traffic.
type Network struct {
	// AllowedHosts contains "host", "*.suffix", "host:port" or "*". Empty allows nothing.
	AllowedHosts []string
}

// A Build describes a template, by exactly one of Image and Dockerfile. The
// platform builds it on first use, and later creates reuse it. A fault in the
// Dockerfile or its sources matches [ErrDockerfile].
type Build struct {
	Image        string // a registry reference
	Dockerfile   string // a local path; its directory is the build context
	ForceRebuild bool
	Log          io.Writer // receives the build log; nil discards it

	// OnLoad, if set, receives the base image as written, once the source has been validated.
	OnLoad func(baseImage string)
}

// CreateSandbox starts a sandbox from tag: the platform's snapshot, template or
// image. Except on forkd, "" is the platform's default. If ctx ends first, the
// call returns at once and the sandbox is deleted in the background.
func (c *RfbClient) CreateSandbox(ctx context.Context, tag string, opts *CreateOptions) (*Sandbox, error) {
	group, err := c.CreateSandboxes(ctx, tag, 1, opts)
	if err != nil {
		return nil, err
	}
	return group[0], nil
}

// CreateSandboxes starts n sandboxes, from 1 to 1,000: all or none.
func (c *RfbClient) CreateSandboxes(ctx context.Context, tag string, n int, opts *CreateOptions) (Group, error) {
	var sandboxes []driver.Sandbox
	req, err := c.newCreateRequest(tag, n, derefOrZero(opts))
	if err == nil {
		sandboxes, err = c.platform.Create(ctx, req)
	}
	return c.newHandles(sandboxes), c.wrapPublicError("create sandbox", "", err)
}

// Fork creates n copies of the sandbox: all or none. They have its files and,
// with [Capabilities].ForkKeepsProcesses, its running processes. They inherit its
// limits, Network, remaining TTL and transport unless opts sets them, and its Env
// and Labels with those of opts added. The snapshot that a fork needs is deleted
// with the last of the copies.
func (s *Sandbox) Fork(ctx context.Context, n int, opts *CreateOptions) (Group, error) {
	var forks []driver.Sandbox
	c := s.client
	req, err := c.newCreateRequest("", n, derefOrZero(opts))
	if req.Build != nil {
		err = driver.NewValidationError("Build must be nil: a fork has its parent's template")
	}
	if err = cmp.Or(err, s.checkManaged("Fork", c.platform.GetCapabilities().Fork)); err == nil {
		forks, err = s.sandbox.Fork(ctx, req)
	}
	return c.newHandles(forks), s.wrapGuestError(ctx, "fork", err)
}

// newCreateRequest validates o. It copies what a rollback could read after the call has returned.
func (c *RfbClient) newCreateRequest(tag string, count int, o CreateOptions) (driver.CreateRequest, error) {
	req := driver.CreateRequest{
		Tag: tag, Count: count, Env: maps.Clone(o.Env), Labels: maps.Clone(o.Labels), TTL: o.TTL,
		CPUCount: o.CPUCount, MemoryLimitMiB: o.MemoryLimitMiB, Suspendable: o.Suspendable, PerChildNetns: o.PerChildNetns,
		Forkd: driver.ForkdOptions{Transport: string(o.Transport), Prewarm: o.Prewarm, LiveFork: o.LiveFork, Hugepages: o.Hugepages},
	}
	if count < 1 || count > maxSandboxes {
		return req, driver.NewValidationError("the number of sandboxes is %d, expected 1 to %d", count, maxSandboxes)
	}
	capabilities := c.platform.GetCapabilities()
	err := cmp.Or(
		checkNotNegative("TTL", o.TTL), checkNotNegative("CPUCount", o.CPUCount), checkNotNegative("MemoryLimitMiB", o.MemoryLimitMiB),
		checkEnv(o.Env, checkText), c.checkLabels(o.Labels), c.checkTransport(o.Transport),
		c.requireFeature("TTL", o.TTL == 0 || capabilities.TTL),
		c.requireFeature("Network", o.Network == nil || capabilities.Network),
		c.requireFeature("Build", o.Build == nil || capabilities.Build),
	)
	if err == nil && (o.Prewarm || o.LiveFork || o.Hugepages) {
		_, err = c.requireForkd("each of Prewarm, LiveFork and Hugepages")
	}
	if err == nil && tag != "" {
		err = checkTag(tag)
	}
	if err == nil && o.Network != nil {
		req.Network, err = parseNetwork(*o.Network)
	}
	if err == nil && o.Build != nil {
		req.Build, err = newBuildRequest(tag, *o.Build)
	}
	return req, err
}

func newBuildRequest(tag string, b Build) (*driver.BuildRequest, error) {
	switch {
	case tag != "":
		return nil, driver.NewValidationError("the tag is %q, expected \"\" because Build is set", tag)
	case (b.Image == "") == (b.Dockerfile == ""):
		return nil, driver.NewValidationError("Build needs exactly one of Image and Dockerfile")
	case b.Log == nil:
		b.Log = io.Discard
	}
	b.Log = &lockedWriter{writer: b.Log}
	return new(driver.BuildRequest(b)), nil
}

type lockedWriter struct {
	mu     sync.Mutex
	writer io.Writer
}

func (w *lockedWriter) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.writer.Write(data)
}

func (c *RfbClient) checkLabels(labels map[string]string) error {
	for name, value := range labels {
		if name == "" {
			return driver.NewValidationError("a name in Labels is empty")
		}
		if err := cmp.Or(checkText("a name in Labels", name), checkText("a value in Labels", value)); err != nil {
			return err
		}
	}
	return c.requireFeature("Labels", len(labels) == 0 || c.platform.GetCapabilities().Labels)
}

var hostPattern = regexp.MustCompile(`^(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)

// parseNetwork returns the allow-list in lower case, without surrounding white space.
func parseNetwork(network Network) (*driver.Network, error) {
	parsed := new(driver.Network)
	for i, entry := range network.AllowedHosts {
		entry = strings.ToLower(strings.TrimSpace(entry))
		host, port, err := net.SplitHostPort(entry)
		if err != nil {
			host, port = entry, "1"
		}
		_, addrErr := netip.ParseAddr(host)
		number, portErr := strconv.ParseUint(port, 10, 16)
		validHost := entry == "*" || addrErr == nil || hostPattern.MatchString(host)
		if !validHost || portErr != nil || number == 0 {
			return nil, driver.NewValidationError(`AllowedHosts[%d] is not "host", "*.suffix", "host:port" or "*"; it takes no scheme or path`, i)
		}
		parsed.AllowedHosts = append(parsed.AllowedHosts, entry)
	}
	return parsed, nil
}
