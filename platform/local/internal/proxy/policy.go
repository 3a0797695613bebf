package proxy

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
)

var errBlocked = errors.New("blocked by the allow-list")

// A policy is an allow-list of "host", "*.suffix", "host:port" and "*", in lower case.
type policy struct {
	allowedHosts []string
	lookUp       func(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// isListed reports whether an entry other than "*" matches.
func (p *policy) isListed(host, port string) bool {
	address, _ := netip.ParseAddr(host)
	return slices.ContainsFunc(p.allowedHosts, func(entry string) bool {
		if entryHost, entryPort, err := net.SplitHostPort(entry); err == nil {
			if entry = entryHost; strings.TrimLeft(entryPort, "0") != strings.TrimLeft(port, "0") {
				return false
			}
		}
		if address.IsValid() {
			listed, _ := netip.ParseAddr(entry)
			return listed.Unmap() == address.Unmap()
		}
		return entry == host || strings.HasPrefix(entry, "*.") && strings.HasSuffix(host, entry[1:])
	})
}

// resolve returns the addresses that may be dialed for host. It checks the name
// first, because a lookup would already send it to the network.
func (p *policy) resolve(ctx context.Context, host, port string) ([]netip.Addr, error) {
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if !p.isListed(host, port) && !slices.Contains(p.allowedHosts, "*") {
		return nil, errBlocked
	}
	addresses, err := p.lookUp(ctx, "ip", host)
	if err != nil {
		// An upstream proxy might read a name such as "2130706433" or "localhost" as a private address.
		if dot := strings.LastIndexByte(host, '.'); !p.isListed(host, port) && (dot < 0 || strings.IndexAny(host[dot+1:], "0123456789") == 0) {
			return nil, errBlocked
		}
		return nil, err
	}
	addresses = slices.DeleteFunc(addresses, func(address netip.Addr) bool {
		return !p.isListed(address.String(), port) && !isPublic(address.Unmap())
	})
	if len(addresses) == 0 {
		return nil, errBlocked
	}
	return addresses, nil
}

// reservedPrefixes contains what is not on the Internet although netip calls it global,
// and the IPv6 ranges that embed an IPv4 address.
var reservedPrefixes = []string{
	"0.0.0.0/8", "100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4", "168.63.129.16/32",
	"::/96", "64:ff9b::/96", "64:ff9b:1::/48", "2001::/32", "2002::/16", "fec0::/10",
}

// isPublic also excludes this machine's own addresses, which reach its services.
func isPublic(address netip.Addr) bool {
	isReserved := func(prefix string) bool { return netip.MustParsePrefix(prefix).Contains(address) }
	if !address.IsGlobalUnicast() || address.IsPrivate() || address.Zone() != "" || slices.ContainsFunc(reservedPrefixes, isReserved) {
		return false
	}
	own, err := net.InterfaceAddrs()
	return err == nil && !slices.ContainsFunc(own, func(assigned net.Addr) bool {
		prefix, _ := netip.ParsePrefix(assigned.String())
		return prefix.Addr() == address
	})
}
