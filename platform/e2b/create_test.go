package e2b

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rfb/rfb"
)

const createRoute = "POST /v2/sandboxes"

func TestCreateTakesOneRequestAndProtectsEnvd(t *testing.T) {
	for _, isOldServer := range []bool{false, true} {
		t.Run(fmt.Sprint("isOldServer=", isOldServer), func(t *testing.T) {
			h := newHarness(t)
			if isOldServer {
				h.removeRoutes(createRoute)
			} else {
				assertEqual(t, "requests", h.recordRequests(func() { h.create(rfb.CreateOptions{}) }), createRoute)
			}
			daemon := h.startEnvd()
			daemon.client.Header.Del("X-Access-Token")
			_, err := daemon.run(t.Context(), []string{"true"}, time.Minute)
			assertError(t, err, "HTTP 401")
		})
	}
}

func TestCreateFromMissingTemplateFails(t *testing.T) {
	h := newHarness(t)
	requests := h.recordRequests(func() {
		_, err := h.CreateSandbox(t.Context(), "nope", nil)
		assertError(t, err, "template 'nope' not found")
		assertErrorIs(t, err, rfb.ErrNotFound)
	})
	assertEqual(t, "requests", requests, createRoute)
}

func TestCreateBeyondLimitsIsUnsupported(t *testing.T) {
	h := newHarness(t)
	for _, opts := range []rfb.CreateOptions{{TTL: 48 * time.Hour}, {TTL: 1 << 62}, {CPUCount: 64}, {MemoryLimitMiB: 128}} {
		assertErrorIs(t, h.getCreateError(opts), errors.ErrUnsupported)
	}
	h.assertSandboxCount(0)
}

func TestCreateAppliesSizeOrRollsBack(t *testing.T) {
	h := newHarness(t)
	opts := rfb.CreateOptions{CPUCount: 4, MemoryLimitMiB: 1024}
	info := h.connect(h.create(opts).ID()).Info()
	assertEqual(t, "size", fmt.Sprint(info.CPUCount, info.MemoryLimitMiB), "4 1024")

	h.removeRoutes(createRoute) // the older route ignores the size
	assertErrorIs(t, h.getCreateError(opts), errors.ErrUnsupported)
	h.assertSandboxCount(1)
}

func TestCreateRetriesBusyServer(t *testing.T) {
	h := newHarness(t)
	h.fake.SetBusy(2)
	h.create(rfb.CreateOptions{})
	h.assertSandboxCount(1)
	requests := h.fake.ListRequests()
	key := requests[0].Header.Get("Idempotency-Key")
	if key == "" || requests[2].Header.Get("Idempotency-Key") != key {
		t.Errorf("got requests %v, expected the same idempotency key in each", requests)
	}
}

func TestCreateOfSeveralIsAllOrNone(t *testing.T) {
	h := newHarness(t)
	h.fake.SetSandboxLimit(3)
	_, err := h.CreateSandboxes(t.Context(), "", 4, nil)
	assertError(t, err, "maximum number")
	h.assertSandboxCount(0)
}

func TestCreateWithUnknownOutcomeIsRolledBackAndNotResent(t *testing.T) {
	for name, respond := range map[string]interceptor{
		"lost response": dropResponse,
		"gateway error": func(w http.ResponseWriter, r *http.Request, service http.Handler) {
			service.ServeHTTP(httptest.NewRecorder(), r)
			http.Error(w, "no upstream", http.StatusServiceUnavailable)
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t)
			other := h.create(rfb.CreateOptions{})
			h.interceptAPI("GET /v2/sandboxes", func(w http.ResponseWriter, r *http.Request, service http.Handler) {
				r.URL.RawQuery = "" // a server that ignores the filter must not cause other sandboxes to be deleted
				service.ServeHTTP(w, r)
			})
			var attemptCount atomic.Int32
			h.interceptAPI(createRoute, func(w http.ResponseWriter, r *http.Request, service http.Handler) {
				attemptCount.Add(1)
				respond(w, r, service)
			})
			h.connect(other.ID()) // net/http resends only on a reused connection
			if err := h.getCreateError(rfb.CreateOptions{}); err == nil || rfb.SafeToRetry(err) {
				t.Errorf("got %v, expected an error that is not safe to retry", err)
			}
			assertEqual(t, "attempts", attemptCount.Load(), 1)
			assertEqual(t, "sandboxes", fmt.Sprint(h.fake.ListSandboxIDs()), fmt.Sprint([]string{other.ID()}))
		})
	}
}

func (h *harness) cancelCreate() error {
	return h.cancelDuring(createRoute, func(ctx context.Context) error {
		_, err := h.CreateSandbox(ctx, "", nil)
		return err
	})
}

func TestCanceledCreateReturnsBeforeResponseAndIsRolledBack(t *testing.T) {
	h := newHarness(t)
	requireNoError(t, h.cancelCreate())
	h.assertSandboxCount(0)
}

func TestFailedRollbackNamesSandbox(t *testing.T) {
	h := newHarness(t)
	h.stubResponse("DELETE /sandboxes/{id}", 500, "broken")
	err := h.cancelCreate()
	assertError(t, err, h.fake.ListSandboxIDs()[0])
}

func TestCanceledCreateIsNotRetried(t *testing.T) {
	h := newHarness(t)
	h.fake.SetBusy(1)
	requireNoError(t, h.cancelCreate())
	if requests := fmt.Sprint(h.fake.ListRequests()); strings.Count(requests, createRoute) != 2 { // at the interceptor and at the fake
		t.Errorf("got requests %s, expected one create", requests)
	}
}
