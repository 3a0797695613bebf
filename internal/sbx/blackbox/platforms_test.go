//go:build unix

package blackbox

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rfb/rfb/internal/fake/cloud"
	"github.com/rfb/rfb/internal/fake/codesandboxtest"
	"github.com/rfb/rfb/internal/fake/daytonatest"
	"github.com/rfb/rfb/internal/fake/e2btest"
	"github.com/rfb/rfb/internal/fake/localtest"
	"github.com/rfb/rfb/rfbtest"
)

// A fake is what the cases need of any platform.
type fake interface {
	GetEnv() []string
	ListSandboxIDs() []string
	GetDir(id string) string
	faultInjector
}

type faultInjector interface {
	SetDelay(time.Duration)
	ResetConnections()
}

// A target is a platform with one kind of sandbox.
type target struct {
	name  string // the platform, then any variant after a dash
	start func(testing.TB) fake
}

var (
	e2bCloud     = target{"e2b", func(t testing.TB) fake { return e2btest.NewServer(t) }}
	daytonaCloud = target{"daytona", func(t testing.TB) fake { return daytonatest.NewServer(t) }}
	clouds       = []target{
		daytonaCloud,
		e2bCloud,
		{"codesandbox", func(t testing.TB) fake { return codesandboxtest.NewServer(t) }},
	}
	forkdAgent  = newForkdTarget("agent", rfbtest.Options{})
	forkdRemote = newForkdTarget("remote-stock", rfbtest.Options{Guest: rfbtest.StockAgent, Remote: true})
	targets     = append(slices.Clone(clouds), forkdAgent, forkdRemote)

	localTarget = target{"local", func(t testing.TB) fake { return localStore{Store: localtest.NewStore(t)} }}
	// allTargets is for the cases whose commands need none of this machine's files.
	allTargets = append(slices.Clone(targets), localTarget)
)

// A localStore is the real local platform, which has no connection to delay or reset.
type localStore struct {
	*localtest.Store
	faultInjector
}

func newForkdTarget(variant string, options rfbtest.Options) target {
	return target{"forkd-" + variant, func(t testing.TB) fake {
		f, options := &forkdFake{hook: options.Fault, remote: options.Remote}, options
		options.Fault = f.fault
		f.Server = rfbtest.NewServer(t, &options)
		return f
	}}
}

// A forkdFake is an rfbtest server with at most one sandbox that a case looks into.
type forkdFake struct {
	*rfbtest.Server
	hook       func(rfbtest.Request) rfbtest.Fault
	remote     bool
	resetsNext atomic.Bool
	delay      atomic.Int64
	requests   atomic.Int64
}

func (f *forkdFake) GetEnv() []string { return f.Env() }

func (f *forkdFake) ListSandboxIDs() []string { return f.SandboxIDs() }

func (f *forkdFake) GetDir(string) string { return f.Server.Dir(f.SandboxIDs()[0]) }

func (f *forkdFake) SetDelay(d time.Duration) { f.delay.Store(int64(d)) }

// ResetConnections resets the connection of the next request to a guest, in place of its response.
func (f *forkdFake) ResetConnections() { f.resetsNext.Store(true) }

func (f *forkdFake) fault(r rfbtest.Request) (fault rfbtest.Fault) {
	if f.hook != nil {
		fault = f.hook(r)
	}
	if r.Op == "read" || strings.HasSuffix(r.Op, "exec") {
		fault.Reset = fault.Reset || f.resetsNext.Swap(false)
	}
	// Only the controller can be remote: a guest is dialed from its own host.
	if toController := strings.Contains(r.Op, "/"); toController {
		fault.Delay += time.Duration(f.delay.Load())
		f.requests.Add(1)
	} else if !f.remote {
		f.requests.Add(1)
	}
	return fault
}

// A session is a user with a platform, and perhaps a sandbox on it.
type session struct {
	*user
	fake     fake
	platform string
	id       string
}

func (tg target) newSession(t testing.TB) *session {
	platform, _, _ := strings.Cut(tg.name, "-")
	s := &session{fake: tg.start(t), platform: platform}
	s.user = newUser(t, append(s.fake.GetEnv(), "SBX_DEFAULT_PLATFORM="+platform)...)
	return s
}

// runOnTargets runs test on every target, in parallel and with a fake of its own.
func runOnTargets(t *testing.T, targets []target, test func(*session)) {
	t.Parallel()
	for _, tg := range targets {
		t.Run(tg.name, func(t *testing.T) {
			t.Parallel()
			test(tg.newSession(t))
		})
	}
}

// runOnSandboxes is runOnTargets with a sandbox already created.
func runOnSandboxes(t *testing.T, targets []target, test func(*session)) {
	runOnTargets(t, targets, func(s *session) { test(s.createSandbox()) })
}

// createSandbox returns a session with a new sandbox.
func (s *session) createSandbox(flags ...string) *session {
	s.Helper()
	return s.withSandboxID(s.newCommand(append([]string{"create"}, flags...)...).assertExitCode(0).getLine())
}

func (s *session) withSandboxID(id string) *session {
	other := *s
	other.id = id
	return &other
}

// newSandboxCommand prepares a command on the session's sandbox.
func (s *session) newSandboxCommand(command string, args ...string) *process {
	return s.newCommand(append([]string{command, "-s", s.id}, args...)...)
}

func (s *session) getCloudFake() cloud.Fake { return s.fake.(cloud.Fake) }

// countRequests returns the number of requests that the platform has received.
func (s *session) countRequests() int {
	switch f := s.fake.(type) {
	case *forkdFake:
		return int(f.requests.Load())
	case *codesandboxtest.Server:
		return len(f.ListRequests()) + len(f.ListCalls())
	}
	return len(s.getCloudFake().ListRequests())
}

// assertSandboxCount checks the number of sandboxes on the platform.
func (s *session) assertSandboxCount(expected int) {
	s.Helper()
	if ids := s.fake.ListSandboxIDs(); len(ids) != expected {
		s.Fatalf("the platform has %q, expected %d sandboxes", ids, expected)
	}
}
