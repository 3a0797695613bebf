package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rfb/rfb"
)

// A lifecycleTest has a platform to itself.
type lifecycleTest struct {
	*testing.T
	target
	testHost
	client *rfb.RfbClient
}

// runLifecycleTest runs test on each target with current guests and POSIX utilities.
func runLifecycleTest(t *testing.T, test func(lifecycleTest)) {
	t.Parallel()
	runOnTargets(t, func(t *testing.T, target target, host testHost) {
		if target.minimalImage || target.old {
			t.Skip("the lifecycle does not depend on the image")
		}
		test(lifecycleTest{t, target, host, newClient(t, host.options)})
	})
}

func (l lifecycleTest) create(opts *rfb.CreateOptions) *rfb.Sandbox {
	l.Helper()
	return must(l.client.CreateSandbox(l.Context(), l.tag, opts))(l)
}

// connectAnew returns a handle that shares no state with the test's client.
func (l lifecycleTest) connectAnew(sb *rfb.Sandbox) *rfb.Sandbox {
	l.Helper()
	return must(newClient(l, l.options).Connect(l.Context(), sb.ID(), rfb.TransportAuto))(l)
}

func (l lifecycleTest) runScript(sb *rfb.Sandbox, script string) string {
	l.Helper()
	return string(must(sb.Command(l.Context(), "sh", "-c", script).Output())(l))
}

// createIfSupported returns nil, after checking that nothing was created, if supported is false.
func (l lifecycleTest) createIfSupported(isSupported func(rfb.Capabilities) bool, opts *rfb.CreateOptions) *rfb.Sandbox {
	l.Helper()
	plain := l.create(nil)
	supported := isSupported(must(plain.GetCapabilities(l.Context()))(l))
	requireNoError(l, plain.Delete(l.Context()))
	if supported {
		return l.create(opts)
	}
	err := getError(l.client.CreateSandbox(l.Context(), l.tag, opts))
	assertErrorIs(l, err, errors.ErrUnsupported)
	assertEqual(l, "SafeToRetry", rfb.SafeToRetry(err), true)
	assertEqual(l, "sandbox count", len(l.listSandboxIDs()), 0)
	return nil
}

func listIDs(sandboxes []*rfb.Sandbox) (ids []string) {
	for _, sb := range sandboxes {
		ids = append(ids, sb.ID())
	}
	slices.Sort(ids)
	return ids
}

func TestCreatedSandboxesAreListedSeparateAndDeleted(t *testing.T) {
	runLifecycleTest(t, func(l lifecycleTest) {
		ctx := l.Context()
		group := must(l.client.CreateSandboxes(ctx, l.tag, 3, nil))(l)
		assertEqual(l, "listed", listIDs(must(l.client.ListSandboxes(ctx))(l)), listIDs(group))
		assertEqual(l, "found", listIDs(must(l.client.FindSandboxes(ctx, nil))(l)), listIDs(group))
		for _, sb := range group {
			requireNoError(l, sb.WriteFile(ctx, "id", []byte(sb.ID()), nil))
		}
		other := l.connectAnew(group[1])
		assertEqual(l, "file", l.runScript(other, "cat id"), group[1].ID())

		canceled, cancel := context.WithCancel(ctx)
		cancel()
		requireNoError(l, group.Delete(canceled))
		requireNoError(l, l.client.DeleteSandbox(ctx, group[0].ID()))
		assertEqual(l, "sandbox count", len(l.listSandboxIDs()), 0)
		assertErrorIs(l, getError(other.ReadFile(ctx, "id")), rfb.ErrNotFound)
		assertErrorIs(l, getError(l.client.Connect(ctx, other.ID(), rfb.TransportAuto)), rfb.ErrNotFound)
	})
}

func TestSandboxEnvReachesEveryCommandOfEveryClient(t *testing.T) {
	const value, script = "a 'b' \"$c\"\nd", `printf '%s|%s' "$KEPT" "$REPLACED"`
	runLifecycleTest(t, func(l lifecycleTest) {
		ctx, own := l.Context(), map[string]string{"REPLACED": "own"}
		created := l.create(&rfb.CreateOptions{Env: map[string]string{"KEPT": value, "REPLACED": "sandbox"}})
		for _, sb := range []*rfb.Sandbox{created, l.connectAnew(created)} {
			assertEqual(l, "Command", l.runScript(sb, script), value+"|sandbox")
			assertEqual(l, "Exec", must(sb.Exec(ctx, []string{"sh", "-c", script}, &rfb.ExecOptions{Env: own}))(l).StdoutText(), value+"|own")
			var output strings.Builder
			requireNoError(l, must(sb.StartJob(ctx, []string{"sh", "-c", script}, &rfb.JobOptions{Env: own}))(l).FollowOutput(ctx, &output, nil))
			assertEqual(l, "job", output.String(), value+"|own")
		}
	})
}

func TestFindSandboxesMatchesAllLabels(t *testing.T) {
	runLifecycleTest(t, func(l lifecycleTest) {
		ctx, labels := l.Context(), map[string]string{"team": "a&b=c %41,é", "run": "1"}
		first := l.createIfSupported(func(c rfb.Capabilities) bool { return c.Labels }, &rfb.CreateOptions{Labels: labels})
		if first == nil {
			assertErrorIs(l, getError(l.client.FindSandboxes(ctx, labels)), errors.ErrUnsupported)
			return
		}
		second := l.create(&rfb.CreateOptions{Labels: map[string]string{"team": labels["team"], "run": "2"}})
		assertEqual(l, "labels", first.Info().Labels, labels)
		assertEqual(l, "labels from Connect", l.connectAnew(first).Info().Labels, labels)
		assertEqual(l, "by both", listIDs(must(l.client.FindSandboxes(ctx, labels))(l)), []string{first.ID()})
		assertEqual(l, "by team", listIDs(must(l.client.FindSandboxes(ctx, map[string]string{"team": labels["team"]}))(l)), listIDs(rfb.Group{first, second}))
		assertEqual(l, "by another", listIDs(must(l.client.FindSandboxes(ctx, map[string]string{"team": "a"}))(l)), nil)
	})
}

func (l lifecycleTest) assertExpiresIn(sb *rfb.Sandbox, expected time.Duration) {
	l.Helper()
	if remaining := time.Until(l.connectAnew(sb).Info().ExpiresAt); (remaining - expected).Abs() > 2*time.Minute {
		l.Errorf("remaining TTL: got %v, expected %v", remaining, expected)
	}
}

func TestTTLIsSetAndReplaced(t *testing.T) {
	runLifecycleTest(t, func(l lifecycleTest) {
		sb := l.createIfSupported(func(c rfb.Capabilities) bool { return c.TTL }, &rfb.CreateOptions{TTL: 40 * time.Minute})
		if sb == nil {
			assertErrorIs(l, l.create(nil).SetTTL(l.Context(), time.Hour), errors.ErrUnsupported)
			return
		}
		l.runScript(sb, "true")
		l.assertExpiresIn(sb, 40*time.Minute)
		requireNoError(l, sb.SetTTL(l.Context(), 5*time.Minute))
		l.assertExpiresIn(sb, 5*time.Minute)
	})
}

// Each platform's own tests check that it receives the allow-list.
func TestNetworkIsValidatedAndNeverIgnored(t *testing.T) {
	runLifecycleTest(t, func(l lifecycleTest) {
		for _, host := range []string{"", "https://example.com", "example.com/path", "a,b", "example.com:0", "*:80", "a.*.com"} {
			err := getError(l.client.CreateSandbox(l.Context(), l.tag, &rfb.CreateOptions{Network: &rfb.Network{AllowedHosts: []string{host}}}))
			requireErrorAs[*rfb.ValidationError](l, err)
		}
		network := &rfb.Network{AllowedHosts: []string{" Example.com", "*.example.org"}}
		if sb := l.createIfSupported(func(c rfb.Capabilities) bool { return c.Network }, &rfb.CreateOptions{Network: network}); sb != nil {
			requireNoError(l, sb.SetNetwork(l.Context(), rfb.Network{}))
		} else {
			assertErrorIs(l, l.create(nil).SetNetwork(l.Context(), *network), errors.ErrUnsupported)
		}
	})
}

func TestForkInheritsFilesAndOptions(t *testing.T) {
	runLifecycleTest(t, func(l lifecycleTest) {
		ctx, opts := l.Context(), &rfb.CreateOptions{Env: map[string]string{"KEPT": "parent"}}
		plain := l.create(nil)
		capabilities := must(plain.GetCapabilities(ctx))(l)
		if !capabilities.Fork {
			assertErrorIs(l, getError(plain.Fork(ctx, 1, nil)), errors.ErrUnsupported)
			assertErrorIs(l, getError(plain.Branch(ctx, nil)), errors.ErrUnsupported)
			return
		}
		if capabilities.Labels && capabilities.TTL {
			opts.Labels, opts.TTL = map[string]string{"team": "a"}, 30*time.Minute
		}
		parent := l.connectAnew(l.create(opts))
		l.runScript(parent, "printf before >state")
		forks := must(parent.Fork(ctx, 2, nil))(l)
		l.runScript(forks[0], "printf changed >state")
		assertEqual(l, "fork", l.runScript(l.connectAnew(forks[1]), `cat state; printf " $KEPT"`), "before parent")
		assertEqual(l, "parent", l.runScript(parent, "cat state"), "before")
		if opts.Labels != nil {
			assertEqual(l, "labels", forks[0].Info().Labels, opts.Labels)
			l.assertExpiresIn(forks[0], opts.TTL)
		}
		overridden := must(parent.Fork(ctx, 1, &rfb.CreateOptions{Env: map[string]string{"ADDED": "fork"}}))(l)
		assertEqual(l, "merged Env", l.runScript(l.connectAnew(overridden[0]), `printf "$KEPT $ADDED"`), "parent fork")

		snapshot := must(forks[0].Branch(ctx, nil))(l)
		branched := must(l.client.CreateSandbox(ctx, snapshot.Tag, nil))(l)
		assertEqual(l, "branch", l.runScript(branched, "cat state"), "changed")
		requireNoError(l, branched.Delete(ctx))
		requireNoError(l, l.client.DeleteSnapshot(ctx, snapshot.Tag, nil))
	})
}

func TestSuspendedSandboxResumesThroughEveryHandle(t *testing.T) {
	runLifecycleTest(t, func(l lifecycleTest) {
		ctx := l.Context()
		sb := l.create(&rfb.CreateOptions{Suspendable: true, Env: map[string]string{"KEPT": "env"}})
		other := l.connectAnew(sb)
		l.runScript(other, "printf 1 >state")
		requireNoError(l, sb.Suspend(ctx))
		requireNoError(l, sb.Suspend(ctx))
		assertEqual(l, "found", listIDs(must(l.client.FindSandboxes(ctx, nil))(l)), []string{sb.ID()})
		assertEqual(l, "other handle", string(must(other.ReadFile(ctx, "state"))(l)), "1")
		l.runScript(other, "printf 2 >state")
		assertEqual(l, "suspending handle", l.runScript(sb, `cat state; printf " $KEPT"`), "2 env")
		requireNoError(l, other.Suspend(ctx))
		requireNoError(l, sb.Delete(ctx))
		assertEqual(l, "found after Delete", listIDs(must(l.client.FindSandboxes(ctx, nil))(l)), nil)
	})
}

// A holdingTransport delivers every request, but delays the response to the first POST until released.
type holdingTransport struct {
	once          sync.Once
	held, release chan struct{}
}

func (h *holdingTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	response, err := newUnpooledTransport().RoundTrip(req)
	if req.Method == http.MethodPost && err == nil {
		h.once.Do(func() {
			close(h.held)
			<-h.release
		})
		if err = req.Context().Err(); err != nil {
			io.Copy(io.Discard, response.Body)
			return nil, errors.Join(err, response.Body.Close())
		}
	}
	return response, err
}

func TestCanceledCreateReturnsAtOnceAndIsRolledBack(t *testing.T) {
	runLifecycleTest(t, func(l lifecycleTest) {
		if l.name == "local" {
			l.Skip("it makes no HTTP request; its own package tests this")
		}
		for _, suspendable := range []bool{false, true} {
			transport := &holdingTransport{held: make(chan struct{}), release: make(chan struct{})}
			options := *l.options
			options.HTTPTransport = transport
			client := newClient(l, &options)
			ctx, cancel := context.WithCancel(l.Context())
			go func() {
				<-transport.held
				cancel()
			}()
			err := getError(client.CreateSandboxes(ctx, l.tag, 2, &rfb.CreateOptions{Suspendable: suspendable}))
			assertErrorIs(l, err, context.Canceled)
			close(transport.release)
			requireNoError(l, client.Close())
			assertEqual(l, fmt.Sprint("sandbox count with Suspendable ", suspendable), len(l.listSandboxIDs()), 0)
		}
	})
}

func TestForkdOnlyFeaturesAreUnsupportedElsewhere(t *testing.T) {
	runLifecycleTest(t, func(l lifecycleTest) {
		if l.options.Platform == nil {
			l.Skip("this is forkd")
		}
		ctx := l.Context()
		for _, err := range []error{
			getError(l.client.Attach("127.0.0.1:1", rfb.TransportAuto)),
			getError(l.client.PingSandbox(ctx, "abc")),
			getError(l.client.CreateSnapshot(ctx, "tag", "kernel", "rootfs", nil)),
			getError(l.client.Connect(ctx, "abc", rfb.TransportZBRT)),
			getError(l.client.CreateSandbox(ctx, l.tag, &rfb.CreateOptions{LiveFork: true})),
			getError(rfb.NewClient(&rfb.Options{Platform: l.options.Platform, Token: "token"})),
		} {
			assertErrorIs(l, err, errors.ErrUnsupported)
		}
	})
}
