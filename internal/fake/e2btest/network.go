package e2btest

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

const (
	allTraffic       = "0.0.0.0/0"
	defaultDNSServer = "8.8.8.8"
)

type network struct {
	egress
	AllowPublicTraffic *bool `json:"allowPublicTraffic,omitzero"`
}

type egress struct {
	AllowOut   []string `json:"allowOut,omitzero"`
	DenyOut    []string `json:"denyOut,omitzero"`
	DNSServers []string `json:"dnsServers,omitzero"`
}

type networkUpdate struct {
	egress
	AllowInternetAccess *bool `json:"allow_internet_access"`
}

// isPublic applies E2B's default for a project.
func (n network) isPublic() bool { return n.AllowPublicTraffic == nil || *n.AllowPublicTraffic }

func (b *sandbox) getTrafficToken() string { return "traffic-" + b.token }

func isDomain(entry string) bool {
	address, _, _ := strings.Cut(entry, "/")
	_, err := netip.ParseAddr(address)
	return err != nil
}

// checkEgress validates rules, and adds the rule that allowInternetAccess implies.
func checkEgress(w http.ResponseWriter, rules *egress, allowInternetAccess *bool) bool {
	if slices.ContainsFunc(rules.AllowOut, isDomain) && !slices.Contains(rules.DenyOut, allTraffic) {
		writeError(w, http.StatusBadRequest, "When specifying allowed domains in allow out, you must include 'ALL_TRAFFIC' in deny out")
		return false
	}
	if allowInternetAccess != nil && !*allowInternetAccess {
		rules.DenyOut = append(rules.DenyOut, allTraffic)
	}
	return true
}

// updateNetwork clears the egress fields that the request omits.
func updateNetwork(w http.ResponseWriter, r *http.Request, b *sandbox) {
	var req networkUpdate
	switch {
	case !decodeRequest(w, r, &req) || !checkEgress(w, &req.egress, req.AllowInternetAccess):
	case !b.IsRunning():
		writeSandboxNotFound(w, b.ID)
	default:
		b.network.egress = req.egress
		w.WriteHeader(http.StatusNoContent)
	}
}

// AllowsOutbound reports whether E2B's firewall would let a sandbox reach host, a
// name or an IP address. The fake does not enforce it.
func (s *Server) AllowsOutbound(id, host string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	rules := s.sandboxes[id].network
	allowed := rules.AllowOut
	if slices.ContainsFunc(allowed, isDomain) {
		if rules.DNSServers == nil {
			rules.DNSServers = []string{defaultDNSServer}
		}
		allowed = slices.Concat(allowed, rules.DNSServers)
	}
	return !slices.Contains(rules.DenyOut, allTraffic) || slices.ContainsFunc(allowed, func(entry string) bool {
		suffix, isWildcard := strings.CutPrefix(entry, "*")
		return entry == host || isWildcard && strings.HasSuffix(host, suffix)
	})
}

// servePreview responds as the proxy does for a port other than envd's, on which nothing listens.
func servePreview(w http.ResponseWriter, r *http.Request, b *sandbox) {
	if !b.network.isPublic() && r.Header.Get("E2b-Traffic-Access-Token") != b.getTrafficToken() {
		writeError(w, http.StatusForbidden, "Sandbox is secured with traffic access token")
		return
	}
	writeError(w, http.StatusBadGateway, "The sandbox is running but port is not open")
}
