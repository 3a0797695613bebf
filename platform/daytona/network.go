package daytona

import (
	"context"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

// domainPattern matches the domains that Daytona accepts.
var domainPattern = regexp.MustCompile(`^(\*\.)?([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)+[a-z]{2,}$`)

// policyRejection matches the 400 for a billing tier without network policies, or for too many hosts.
var policyRejection = regexp.MustCompile(`cannot be overridden at the sandbox level|allow list cannot contain more than`)

// The open-source server stores a domain list, but its runner ignores it.
var errNoDomainList = driver.NewUnsupportedError("this Daytona server does not enforce domains in AllowedHosts; the open-source server takes only IPv4 addresses")

// A networkPolicy restricts outbound traffic by at most one of its fields. The lists are comma-separated.
type networkPolicy struct {
	BlockAll bool   `json:"networkBlockAll"`
	CIDRs    string `json:"networkAllowList"`
	Domains  string `json:"domainAllowList"`
}

// newNetworkPolicy rejects an allow-list that Daytona cannot enforce exactly.
func newNetworkPolicy(network *driver.Network) (networkPolicy, error) {
	if network == nil || len(network.AllowedHosts) == 0 {
		return networkPolicy{BlockAll: true}, nil
	}
	if slices.Contains(network.AllowedHosts, "*") {
		return networkPolicy{}, nil
	}
	var cidrs, domains []string
	for _, host := range slices.Compact(slices.Sorted(slices.Values(network.AllowedHosts))) {
		switch address, _ := netip.ParseAddr(host); {
		case address.Is4():
			cidrs = append(cidrs, host+"/32")
		case domainPattern.MatchString(host):
			domains = append(domains, host)
		default:
			return networkPolicy{}, driver.NewUnsupportedError("AllowedHosts contains %q, but Daytona takes only full domain names and IPv4 addresses, without a port", host)
		}
	}
	if len(cidrs) > 0 && len(domains) > 0 {
		return networkPolicy{}, driver.NewUnsupportedError("AllowedHosts contains both domain names and IPv4 addresses, but Daytona takes only one kind")
	}
	return networkPolicy{CIDRs: strings.Join(cidrs, ","), Domains: strings.Join(domains, ",")}, nil
}

// checkNetwork detects a server that silently ignores policy. It may reformat the lists.
func (r *sandboxRecord) checkNetwork(policy networkPolicy) error {
	switch {
	case policy.Domains != "" && (r.Domains == "" || r.KVM == nil):
		return errNoDomainList
	case policy.BlockAll && !r.BlockAll || policy.CIDRs != "" && r.CIDRs == "":
		return driver.NewUnsupportedError(`this Daytona server ignored the network policy; AllowedHosts ["*"] accepts its default`)
	}
	return nil
}

func convertNetworkError(err error) error {
	if failure := rest.AsFailure(err); failure != nil && failure.Status == http.StatusBadRequest && policyRejection.MatchString(failure.Text) {
		return driver.NewUnsupportedError(`Daytona rejected the network policy (AllowedHosts ["*"] at creation accepts the organization's default): %s`, failure.Text)
	}
	return err
}

func (s *sandbox) SetNetwork(ctx context.Context, network driver.Network) error {
	policy, err := newNetworkPolicy(&network)
	if err != nil {
		return err
	}
	record, err := s.resume(ctx, false) // the firewall rules need the sandbox's IP address
	if err != nil {
		return driver.MarkNotRun(err)
	}
	if policy.Domains != "" && record.KVM == nil {
		return errNoDomainList
	}
	// Daytona keeps the value of an omitted field, so all three are sent.
	if record, err = s.update(ctx, "/network-settings", policy); err != nil {
		return convertNetworkError(err)
	}
	return driver.MarkMayHaveRun(record.checkNetwork(policy))
}
