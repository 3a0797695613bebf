package daytona

import (
	"errors"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/fake/daytonatest"
)

const legacyName = "sbx-abcdefgh2345"

func TestCreateSetsTTLInWholeMinutes(t *testing.T) {
	for ttl, expected := range map[time.Duration]struct {
		lifetime time.Duration
		autoStop int
		warning  string
	}{
		0:                {autoStop: 15},
		30 * time.Minute: {lifetime: 30 * time.Minute},
		time.Second:      {lifetime: time.Minute, warning: "Daytona counts whole minutes, so the TTL of 1s is rounded up to 1m0s\n"},
	} {
		t.Run(ttl.String(), func(t *testing.T) {
			f := newFixture(t)
			info := f.createSandbox(&rfb.CreateOptions{TTL: ttl}).Info()
			lifetime, timers := max(0, info.ExpiresAt.Sub(info.CreatedAt)), f.fake.GetTimers(info.ID)
			if lifetime != expected.lifetime || timers.AutoStop != expected.autoStop || f.warnings.String() != expected.warning {
				t.Errorf("got %v, %+v and %q, expected %+v", lifetime, timers, &f.warnings, expected)
			}
		})
	}
}

func TestSetTTLKeepsIdleSandboxRunningUntilExpiry(t *testing.T) {
	f := newFixture(t)
	sb := f.createSandbox(nil)
	requireNoError(t, sb.SetTTL(t.Context(), time.Hour))
	f.fake.SimulateIdle(50 * time.Minute)
	if state := f.connectSandbox(sb.ID()).Info().State; state != "started" {
		t.Errorf("got the state %s, expected started", state)
	}
	f.fake.SimulateIdle(time.Hour)
	assertErrorIs(t, sb.Ping(t.Context()), rfb.ErrNotFound)
}

func TestIgnoredOrReducedTTLIsUnsupported(t *testing.T) {
	for expected, configure := range map[string]func(*daytonatest.Server){
		"has no TTL":       (*daytonatest.Server).EmulateOpenSource,
		"reduces it to 30": func(s *daytonatest.Server) { s.SetMaxTTL(30) },
	} {
		t.Run(expected, func(t *testing.T) {
			f := newFixture(t)
			configure(f.fake)
			_, err := f.CreateSandbox(t.Context(), "", &rfb.CreateOptions{TTL: time.Hour})
			assertErrorIs(t, err, errors.ErrUnsupported, expected)
			f.assertNoSandboxes()
			assertErrorIs(t, f.createSandbox(nil).SetTTL(t.Context(), time.Hour), errors.ErrUnsupported, expected)
		})
	}
}

func TestStoppedSandboxKeepsDisk(t *testing.T) {
	f := newFixture(t)
	suspended, idle := f.createWithFile(), f.createWithFile()
	requireNoError(t, suspended.Suspend(t.Context()))
	f.fake.SimulateIdle(24 * time.Hour)
	f.assertFileKept(suspended)
	f.assertFileKept(idle)
}

func TestLegacyAutoDeleteIsDisabled(t *testing.T) {
	for name, use := range map[string]func(*fixture, string) error{
		"suspend": func(f *fixture, id string) error { return f.connectSandbox(id).Suspend(f.t.Context()) },
		"command": func(f *fixture, id string) error { return f.connectSandbox(id).Ping(f.t.Context()) },
		"set TTL": func(f *fixture, id string) error { return f.connectSandbox(id).SetTTL(f.t.Context(), 2*time.Hour) },
		"suspend when stopped": func(f *fixture, id string) error {
			f.fake.SetStates(id, "stopped")
			return f.connectSandbox(id).Suspend(f.t.Context())
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			timers := daytonatest.Timers{AutoStop: 15, AutoDelete: 15}
			id := f.fake.AddSandbox(legacyName, timers)
			f.fake.AddSandbox("untouched", timers)
			requireNoError(t, use(f, id))
			f.fake.SimulateIdle(time.Hour)
			if got := f.fake.ListSandboxIDs(); !slices.Equal(got, []string{id}) || f.fake.GetTimers(id).AutoDelete != -1 {
				t.Errorf("got the sandboxes %q, expected only %s, without auto-delete", got, id)
			}
		})
	}
}

func TestSuspendDoesNotStopIfAutoDeleteCannotBeDisabled(t *testing.T) {
	f := newFixture(t)
	f.intercept("POST", "/autodelete/-1", func(*http.Request, roundTripper) (*http.Response, error) { return newResponse(403, "") })
	sb := f.connectSandbox(f.fake.AddSandbox(legacyName, daytonatest.Timers{AutoDelete: 15}))
	assertError(t, sb.Suspend(t.Context()), "403")
	requireNoError(t, sb.Ping(t.Context()))
	assertContains(t, f.warnings.String(), "15 minutes after it stops")
	if count := f.countRequests("POST", "/stop"); count > 0 {
		t.Errorf("got %d stops, expected none", count)
	}
}

func TestSuspendPreservesAutoDeleteOfOtherTools(t *testing.T) {
	f := newFixture(t)
	ephemeral := f.connectSandbox(f.fake.AddSandbox("ephemeral", daytonatest.Timers{}))
	assertErrorIs(t, ephemeral.Suspend(t.Context()), errors.ErrUnsupported, "would delete it")
	requireNoError(t, ephemeral.Ping(t.Context()))

	id := f.fake.AddSandbox("other", daytonatest.Timers{AutoDelete: 20})
	requireNoError(t, f.connectSandbox(id).Suspend(t.Context()))
	assertContains(t, f.warnings.String(), "stopped for 20 minutes")
	if got := f.fake.GetTimers(id).AutoDelete; got != 20 {
		t.Errorf("got autoDeleteInterval %d, expected 20", got)
	}
}
