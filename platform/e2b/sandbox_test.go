package e2b

import (
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/rest"
)

// assertRemainingTTL allows for the time that the test takes.
func (h *harness) assertRemainingTTL(id string, expected time.Duration) {
	h.t.Helper()
	if remaining := time.Until(h.fake.GetExpiry(id)); remaining > expected+time.Second || remaining < expected-20*time.Second {
		h.t.Errorf("got remaining TTL %v, expected %v", remaining, expected)
	}
}

func TestTTLAppliesOnCreateAndResumeButNotOnUse(t *testing.T) {
	for ttl, expected := range map[time.Duration]time.Duration{0: 15 * time.Minute, time.Minute: time.Minute, 3 * time.Hour: 3 * time.Hour} {
		t.Run(ttl.String(), func(t *testing.T) {
			h := newHarness(t)
			id := h.create(rfb.CreateOptions{TTL: ttl}).ID()
			h.assertRemainingTTL(id, expected)
			expiry, sb := h.fake.GetExpiry(id), h.connect(id)
			h.assertOutput(sb, "echo kept >file", "")
			must(sb.GetPreview(t.Context(), 80))
			assertEqual(t, "expiry after use", h.fake.GetExpiry(id), expiry)
			requireNoError(t, sb.Suspend(t.Context()))
			h.assertOutput(sb, "cat file", "kept\n")
			h.assertRemainingTTL(id, expected)
		})
	}
}

func TestSetTTLExtendsAndShortens(t *testing.T) {
	h := newHarness(t)
	sb := h.create(rfb.CreateOptions{})
	for _, ttl := range []time.Duration{2 * time.Hour, time.Minute} {
		requireNoError(t, sb.SetTTL(t.Context(), ttl))
		h.assertRemainingTTL(sb.ID(), ttl)
		requireNoError(t, sb.Suspend(t.Context()))
	}
}

func TestExtendedTTLSurvivesSuspend(t *testing.T) {
	h := newHarness(t)
	sb := h.create(rfb.CreateOptions{})
	requireNoError(t, sb.SetTTL(t.Context(), 3*time.Hour))
	requireNoError(t, sb.Suspend(t.Context()))
	h.fake.AdvanceClock(1000 * time.Hour)
	h.assertOutput(h.connect(sb.ID()), "true", "")
	h.assertRemainingTTL(sb.ID(), 1003*time.Hour)
	h.fake.AdvanceClock(5 * time.Hour)
	h.assertSandboxCount(0)
}

func TestClampedSetTTLFailsAndKeepsExpiry(t *testing.T) {
	h := newHarness(t)
	sb := h.create(rfb.CreateOptions{TTL: 22 * time.Hour})
	expiry := h.fake.GetExpiry(sb.ID())
	h.fake.AdvanceClock(21 * time.Hour) // which also makes the client's clock disagree with E2B's
	assertErrorIs(t, sb.SetTTL(t.Context(), 4*time.Hour), errors.ErrUnsupported)
	if change := h.fake.GetExpiry(sb.ID()).Sub(expiry); change.Abs() > 20*time.Second {
		t.Errorf("the expiry moved by %v", change)
	}
	requireNoError(t, sb.SetTTL(t.Context(), 2*time.Hour))
}

func TestPreviewIsPrivateUnlessPublicPortsIsSet(t *testing.T) {
	h := newHarness(t)
	getStatus := func(id string, header http.Header) int {
		proxy := rest.Client{BaseURL: h.fake.EnvdURL, Header: http.Header{"E2b-Sandbox-Id": {id}, "E2b-Sandbox-Port": {"3000"}}}
		return rest.GetStatus(proxy.JSON(t.Context(), rest.Request{Method: http.MethodGet, Path: "/health", Header: header}, nil))
	}
	const admitted = http.StatusBadGateway // nothing listens on the port
	created := h.create(rfb.CreateOptions{})
	fork := must(created.Fork(t.Context(), 1, &rfb.CreateOptions{Labels: map[string]string{"a": "b"}}))[0]
	for _, sb := range []*rfb.Sandbox{created, h.connect(created.ID()), fork} {
		preview := must(sb.GetPreview(t.Context(), 3000))
		assertEqual(t, "URL", preview.URL, "https://3000-"+sb.ID()+".sandbox.invalid")
		assertEqual(t, "status without the header", getStatus(sb.ID(), nil), http.StatusForbidden)
		assertEqual(t, "status with the header", getStatus(sb.ID(), preview.Header), admitted)
	}

	h.options.PublicPorts = true
	h.replaceClient()
	public := h.create(rfb.CreateOptions{})
	assertEqual(t, "header count", len(must(public.GetPreview(t.Context(), 3000)).Header), 0)
	assertEqual(t, "status of a public port", getStatus(public.ID(), nil), admitted)
	assertEqual(t, "warnings", h.log.String(), "")
}
