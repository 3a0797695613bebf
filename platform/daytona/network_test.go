package daytona

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/fake/daytonatest"
)

func newNetwork(hosts string) *rfb.Network { return &rfb.Network{AllowedHosts: strings.Fields(hosts)} }

func TestCreateBlocksNetworkByDefault(t *testing.T) {
	f := newFixture(t)
	if got := f.fake.GetNetwork(f.createSandbox(nil).ID()); got != (daytonatest.Network{BlockAll: true}) {
		t.Errorf("got %+v, expected all traffic blocked", got)
	}
}

func TestSetNetworkReplacesEveryPolicy(t *testing.T) {
	policies := map[string]daytonatest.Network{
		"":                                {BlockAll: true},
		"a.example *":                     {},
		"b.example *.A.example b.example": {Domains: "*.a.example,b.example"},
		"192.0.2.1 192.0.2.2":             {CIDRs: "192.0.2.1/32,192.0.2.2/32"},
	}
	f := newFixture(t)
	for first := range policies {
		for second := range policies {
			sb := f.createSandbox(&rfb.CreateOptions{Network: newNetwork(first)})
			created := f.fake.GetNetwork(sb.ID())
			requireNoError(t, sb.SetNetwork(t.Context(), *newNetwork(second)))
			if updated := f.fake.GetNetwork(sb.ID()); created != policies[first] || updated != policies[second] {
				t.Errorf("%q, then %q: got %+v and %+v, expected %+v and %+v", first, second, created, updated, policies[first], policies[second])
			}
		}
	}
}

func TestUnenforceableNetworkIsUnsupported(t *testing.T) {
	var manyAddresses string
	for i := range 11 {
		manyAddresses += fmt.Sprint(" 192.0.2.", i)
	}
	for _, test := range []struct {
		hosts, expected string
		configure       func(*daytonatest.Server)
	}{
		{hosts: "a.example:443", expected: "without a port"},
		{hosts: "2001:db8::1", expected: "IPv4"},
		{hosts: "intranet", expected: "full domain names"},
		{hosts: "a.example 192.0.2.1", expected: "only one kind"},
		{hosts: manyAddresses, expected: "more than 10"},
		{"a.example", "cannot be overridden", (*daytonatest.Server).RestrictNetworkTier},
		{"a.example", "does not enforce domains", (*daytonatest.Server).EmulateOpenSource},
	} {
		t.Run(test.expected, func(t *testing.T) {
			f := newFixture(t)
			if test.configure != nil {
				test.configure(f.fake)
			}
			_, err := f.CreateSandbox(t.Context(), "", &rfb.CreateOptions{Network: newNetwork(test.hosts)})
			assertErrorIs(t, err, errors.ErrUnsupported, test.expected)
			f.assertNoSandboxes()

			sb := f.createSandbox(nil)
			assertErrorIs(t, sb.SetNetwork(t.Context(), *newNetwork(test.hosts)), errors.ErrUnsupported, test.expected)
			if got := f.fake.GetNetwork(sb.ID()); !got.BlockAll {
				t.Errorf("got %+v, expected all traffic still blocked", got)
			}
		})
	}
}

func TestCreateRollsBackIfServerIgnoresBlockAll(t *testing.T) {
	var lastRequest string
	f := newScriptedFixture(t, func(r *http.Request) (*http.Response, error) {
		lastRequest = r.Method + " " + r.URL.Path
		return newResponse(200, `{"id":"sb1","state":"started","networkBlockAll":false}`)
	})
	_, err := f.CreateSandbox(t.Context(), "", nil)
	assertErrorIs(t, err, errors.ErrUnsupported, "ignored the network policy")
	assertContains(t, lastRequest, "DELETE /api/sandbox/sb1")
}
