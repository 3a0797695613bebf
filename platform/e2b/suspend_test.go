package e2b

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rfb/rfb"
)

// createLikeEarlierRelease sends the create request of the first release of sbx.
func (h *harness) createLikeEarlierRelease() string {
	return h.post("/sandboxes", `{"templateID":"base","timeout":900,"secure":true,"metadata":{"sbx_ttl_seconds":"900"}}`)
}

func TestSuspendedSandboxNeverExpires(t *testing.T) {
	h := newHarness(t)
	sb, _ := h.startSandbox()
	for _, content := range []string{"first", "second"} {
		h.assertOutput(sb, "printf "+content+" >file", "")
		for range 2 {
			requireNoError(t, sb.Suspend(t.Context()))
		}
		h.fake.AdvanceClock(1000 * time.Hour)
		info := must(h.ListSandboxes(t.Context()))[0].Info()
		assertEqual(t, "state and expiry", fmt.Sprint(info.State, " ", info.ExpiresAt.IsZero()), "paused true")
		h.assertOutput(h.connect(sb.ID()), "cat file", content)
	}
}

func TestExpiredSandboxIsDeletedAndNeverUsesOlderDisk(t *testing.T) {
	suspend := func(ctx context.Context, sb *rfb.Sandbox) error { return sb.Suspend(ctx) }
	for name, c := range map[string]struct {
		isFromEarlierRelease bool
		checkpoint           func(context.Context, *rfb.Sandbox) error
	}{
		"no checkpoint":   {false, func(context.Context, *rfb.Sandbox) error { return nil }},
		"suspend":         {false, suspend},
		"earlier release": {true, suspend},
		"fork":            {false, func(ctx context.Context, sb *rfb.Sandbox) error { _, err := sb.Fork(ctx, 2, nil); return err }},
		"branch":          {false, func(ctx context.Context, sb *rfb.Sandbox) error { _, err := sb.Branch(ctx, nil); return err }},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t)
			sb, _ := h.startSandbox()
			if c.isFromEarlierRelease {
				sb = h.connect(h.createLikeEarlierRelease())
			}
			requireNoError(t, c.checkpoint(t.Context(), sb))
			h.assertOutput(sb, "echo newer >file", "")
			h.fake.AdvanceClock(16 * time.Minute)

			_, err := h.runScript(sb, "true")
			assertErrorIs(t, err, rfb.ErrNotFound)
			assertErrorIs(t, sb.Suspend(t.Context()), rfb.ErrNotFound)
			_, err = h.Connect(t.Context(), sb.ID(), "")
			assertErrorIs(t, err, rfb.ErrNotFound)
			assertEqual(t, "listed sandboxes", len(must(h.ListSandboxes(t.Context()))), 0)
			h.fake.AdvanceClock(time.Hour)
			h.assertSandboxCount(0)
		})
	}
}

func TestOlderDiskLeftByEarlierReleaseNeedsRestore(t *testing.T) {
	h := newHarness(t)
	id := h.createLikeEarlierRelease()
	h.assertOutput(h.connect(id), "echo older >file", "")
	h.post("/sandboxes/"+id+"/pause", "{}")
	h.post("/sandboxes/"+id+"/connect", `{"timeout":900}`)
	h.assertOutput(h.connect(id), "echo newer >file", "")
	h.fake.AdvanceClock(16 * time.Minute)

	sb := h.connect(id)
	_, err := h.runScript(sb, "true")
	assertErrorIs(t, err, rfb.ErrStateLost)
	_, err = sb.Fork(t.Context(), 1, nil)
	assertErrorIs(t, err, rfb.ErrStateLost)
	requireNoError(t, sb.Restore(t.Context()))
	h.assertOutput(sb, "cat file", "older\n")
}

func TestExpiryKeepsLatestDiskWithoutRetentionPeriod(t *testing.T) {
	for name, create := range map[string]func(*harness) string{
		"older server": func(h *harness) string {
			h.removeRoutes(createRoute, "POST /v2/sandboxes/{id}/connect", "PUT /sandboxes/{id}/paused-retention")
			return h.create(rfb.CreateOptions{}).ID()
		},
		"another client's sandbox": func(h *harness) string { return h.post("/v2/sandboxes", `{"templateID":"base"}`) },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t)
			id := create(h)
			sb := h.connect(id)
			requireNoError(t, sb.Suspend(t.Context()))
			h.assertOutput(sb, "echo newer >file", "")
			h.fake.AdvanceClock(1000 * time.Hour)
			h.assertOutput(sb, "cat file", "newer\n")
		})
	}
}

func TestSuspendAndResumeRetryBusyServer(t *testing.T) {
	h := newHarness(t)
	sb, _ := h.startSandbox()
	h.fake.SetBusy(2)
	requireNoError(t, sb.Suspend(t.Context()))
	assertEqual(t, "state", h.connect(sb.ID()).Info().State, "paused")
	h.fake.SetBusy(2)
	h.assertOutput(sb, "echo resumed", "resumed\n")
}

func TestSuspendWaitsForResponsiveGuest(t *testing.T) {
	h := newHarness(t)
	id := h.create(rfb.CreateOptions{}).ID()
	h.fake.SetUnresponsive(id, true)
	h.interceptAPI("POST /sandboxes/{id}/pause", func(w http.ResponseWriter, r *http.Request, service http.Handler) {
		service.ServeHTTP(w, r)
		h.fake.SetUnresponsive(id, false)
	})
	sb := h.connect(id)
	requireNoError(t, sb.Suspend(t.Context()))
	h.assertOutput(sb, "true", "")
	assertEqual(t, "warnings", h.log.String(), "")
}

func TestSandboxPausedWhileUnresponsiveRebootsWithWarning(t *testing.T) {
	h := newHarness(t)
	id := h.createLikeEarlierRelease()
	h.assertOutput(h.connect(id), "echo kept >file", "")
	h.fake.SetUnresponsive(id, true)
	h.post("/sandboxes/"+id+"/pause", "{}")
	h.assertOutput(h.connect(id), "cat file", "kept\n")
	assertEqual(t, "has warning", strings.Contains(h.log.String(), "memory and processes are lost"), true)
}

func TestFailedSuspendKeepsTTL(t *testing.T) {
	h := newHarness(t)
	h.stubResponse("POST /sandboxes/{id}/pause", 409, `{"code":409,"message":"cannot be paused while in 'snapshotting' state"}`)
	assertError(t, h.create(rfb.CreateOptions{}).Suspend(t.Context()), "snapshotting")
	h.fake.AdvanceClock(2 * time.Hour)
	h.assertSandboxCount(0)
}

func TestSuspendWithLostResponseSucceeds(t *testing.T) {
	h := newHarness(t)
	var dropped atomic.Bool
	h.interceptAPI("POST /sandboxes/{id}/pause", func(w http.ResponseWriter, r *http.Request, service http.Handler) {
		if !dropped.Swap(true) {
			dropResponse(w, r, service)
		}
		service.ServeHTTP(w, r)
	})
	requireNoError(t, h.create(rfb.CreateOptions{}).Suspend(t.Context()))
	h.fake.AdvanceClock(2 * time.Hour)
	h.assertSandboxCount(1)
}
