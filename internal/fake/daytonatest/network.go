package daytonatest

import (
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/rfb/rfb/internal/fake/cloud"
)

const maxCIDRCount, maxDomainCount = 10, 100

var domainPattern = regexp.MustCompile(`(?i)^(\*\.)?([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)+[a-z]{2,}$`)

// Network is a sandbox's outbound policy, which the fake stores but does not enforce.
type Network struct {
	BlockAll bool   `json:"networkBlockAll"`
	CIDRs    string `json:"networkAllowList,omitempty"`
	Domains  string `json:"domainAllowList,omitempty"`
}

// GetNetwork returns a sandbox's outbound policy.
func (s *Server) GetNetwork(id string) Network {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.findSandbox(id).Network
}

// RestrictNetworkTier rejects allow-lists and every policy update, as billing tiers 1 and 2 do.
func (s *Server) RestrictNetworkTier() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isNetworkRestricted = true
}

var errNetworkRestricted = apiError{http.StatusBadRequest, "Network access is restricted and cannot be overridden at the sandbox level."}

func (s *Server) checkNetwork(network Network) *apiError {
	cidrs, domains := splitList(network.CIDRs), splitList(network.Domains)
	message := ""
	switch {
	case len(cidrs)+len(domains) == 0:
		return nil
	case s.isNetworkRestricted:
		return &errNetworkRestricted
	case network.BlockAll:
		message = "networkBlockAll: true cannot be combined with an allow list"
	case len(cidrs) > 0 && len(domains) > 0:
		message = "networkAllowList and domainAllowList are mutually exclusive"
	case len(cidrs) > maxCIDRCount:
		message = "Network allow list cannot contain more than 10 networks"
	case len(domains) > maxDomainCount:
		message = "Domain allow list cannot contain more than 100 domains"
	case slices.ContainsFunc(cidrs, isInvalidCIDR):
		message = "Invalid network format"
	case slices.ContainsFunc(domains, func(domain string) bool { return !domainPattern.MatchString(domain) }):
		message = "Invalid domain"
	default:
		return nil
	}
	return &apiError{http.StatusBadRequest, message}
}

func splitList(list string) []string { return strings.Fields(strings.ReplaceAll(list, ",", " ")) }

func isInvalidCIDR(text string) bool {
	prefix, err := netip.ParsePrefix(text)
	return err != nil || !prefix.Addr().Is4()
}

// updateNetwork keeps each omitted field, except that networkBlockAll clears networkAllowList.
func (s *Server) updateNetwork(box *sandbox, r *http.Request) any {
	var req struct {
		NetworkBlockAll                   *bool
		NetworkAllowList, DomainAllowList *string
	}
	if err := cloud.ReadJSON(r, &req); err != nil {
		return newAPIError(http.StatusBadRequest, "%v", err)
	}
	if s.isNetworkRestricted {
		return errNetworkRestricted
	}
	network := box.Network
	if req.NetworkBlockAll != nil {
		network.BlockAll, network.CIDRs = *req.NetworkBlockAll, ""
	}
	if req.NetworkAllowList != nil {
		network.CIDRs = *req.NetworkAllowList
		network.BlockAll = network.BlockAll && network.CIDRs == ""
	}
	if req.DomainAllowList != nil {
		network.Domains = *req.DomainAllowList
	}
	if rejection := s.checkNetwork(network); rejection != nil {
		return *rejection
	}
	box.Network = network
	return box
}
