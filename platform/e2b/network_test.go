package e2b

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/rfb/rfb"
)

func newNetwork(hosts ...string) *rfb.Network { return &rfb.Network{AllowedHosts: hosts} }

// assertNetwork checks which of a few destinations the firewall allows, and which names /etc/hosts resolves.
func (h *harness) assertNetwork(sb *rfb.Sandbox, expectedAllowed, expectedStatic string) {
	h.t.Helper()
	allowed := slices.DeleteFunc([]string{"a.invalid", "x.b.invalid", "203.0.113.1", dnsServer}, func(host string) bool {
		return !h.fake.AllowsOutbound(sb.ID(), host)
	})
	assertEqual(h.t, "allowed hosts", strings.Join(allowed, " "), expectedAllowed)
	var expected string
	for name := range strings.FieldsSeq(expectedStatic) {
		expected += placeholderAddress + " " + name + "\n"
	}
	assertEqual(h.t, "hosts file", readFile(h.fake.GetDir(sb.ID()), "../hosts"), expected+"127.0.0.1 localhost\n")
}

const allTestHosts = "a.invalid x.b.invalid 203.0.113.1 8.8.8.8"

func TestNetworkAllowsOnlyListedHosts(t *testing.T) {
	h := newHarness(t)
	updated := h.create(rfb.CreateOptions{})
	h.assertNetwork(updated, "", "")
	for _, c := range []struct {
		network         *rfb.Network
		allowed, static string
	}{
		{newNetwork("a.invalid", "203.0.113.1"), "a.invalid 203.0.113.1", "a.invalid"},
		{newNetwork("*", "a.invalid:443"), allTestHosts, ""},
		{newNetwork("*.b.invalid", "x.b.invalid"), "x.b.invalid", "x.b.invalid"},
		{newNetwork("a.invalid", dnsServer), "a.invalid 8.8.8.8", ""},
		{newNetwork(), "", ""},
	} {
		h.assertNetwork(h.create(rfb.CreateOptions{Network: c.network}), c.allowed, c.static)
		requireNoError(t, updated.SetNetwork(t.Context(), *c.network))
		h.assertNetwork(updated, c.allowed, c.static)
		requireNoError(t, updated.Suspend(t.Context()))
	}
	assertEqual(t, "wildcard warnings", strings.Count(h.log.String(), "*.b.invalid resolve only if"), 2)
}

func TestNetworkWithPortIsUnsupported(t *testing.T) {
	h := newHarness(t)
	network := newNetwork("a.invalid:443")
	assertErrorIs(t, h.getCreateError(rfb.CreateOptions{Network: network}), errors.ErrUnsupported)
	assertEqual(t, "requests", len(h.fake.ListRequests()), 0)
	assertErrorIs(t, h.create(rfb.CreateOptions{}).SetNetwork(t.Context(), *network), errors.ErrUnsupported)
}

func TestSnapshotDoesNotKeepNetworkOfItsSource(t *testing.T) {
	h := newHarness(t)
	tag := must(h.create(rfb.CreateOptions{Network: newNetwork("a.invalid")}).Branch(t.Context(), nil)).Tag
	h.assertNetwork(must(h.CreateSandbox(t.Context(), tag, &rfb.CreateOptions{Network: newNetwork("*")})), allTestHosts, "")
}
