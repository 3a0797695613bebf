package e2b

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

const (
	allTraffic = "0.0.0.0/0"
	dnsServer  = "8.8.8.8" // in every sandbox's resolv.conf

	hostsPath    = "/etc/hosts"
	maxHostsSize = 8 << 20
	// placeholderAddress, from RFC 5737, stands for every allowed name. E2B's firewall
	// ignores it, and dials the name in the connection's Host header or TLS handshake.
	placeholderAddress = "192.0.2.80"
)

func checkNetwork(network driver.Network) error {
	for _, entry := range network.AllowedHosts {
		if host, _, err := net.SplitHostPort(entry); err == nil && !allowsAll(network) {
			return driver.NewUnsupportedError("AllowedHosts contains %q, but E2B cannot restrict ports; use %q", entry, host)
		}
	}
	return nil
}

func allowsAll(network driver.Network) bool { return slices.Contains(network.AllowedHosts, "*") }

func allowsDNS(network driver.Network) bool {
	return allowsAll(network) || slices.Contains(network.AllowedHosts, dnsServer)
}

func newEgressRules(network driver.Network) object {
	rules := object{}
	if !allowsAll(network) {
		rules["denyOut"] = []string{allTraffic}
		if len(network.AllowedHosts) > 0 {
			// By default an allowed name also allows all traffic to dnsServer, and so a tunnel to any host.
			rules["allowOut"], rules["dnsServers"] = network.AllowedHosts, []string{}
		}
	}
	return rules
}

// listStaticHosts returns the allowed names that must resolve without DNS.
func listStaticHosts(network driver.Network) (names []string) {
	for _, entry := range network.AllowedHosts {
		if _, err := netip.ParseAddr(entry); err != nil && !strings.HasPrefix(entry, "*") && !allowsDNS(network) {
			names = append(names, entry)
		}
	}
	return names
}

func (p *platform) warnAboutWildcards(network driver.Network) {
	for _, entry := range network.AllowedHosts {
		if strings.HasPrefix(entry, "*") && !allowsDNS(network) {
			p.config.Logger.Warn(fmt.Sprintf("on E2B the names under %s resolve only if the allow-list also contains them, or the DNS server %s", entry, dnsServer))
		}
	}
}

func (s *sandbox) SetNetwork(ctx context.Context, network driver.Network) error {
	if err := checkNetwork(network); err != nil {
		return err
	}
	if _, err := s.ensureRunning(ctx); err != nil {
		return err
	}
	rules := newEgressRules(network)
	if allowsAll(network) {
		rules["allow_internet_access"] = true // another client may have created it with false
	}
	err := s.platform.api.JSON(ctx, rest.Request{Method: http.MethodPut, Path: s.getPath("network"), JSON: rules, Idempotent: true}, nil)
	if err != nil {
		return wrapAPIError(err)
	}
	s.platform.warnAboutWildcards(network)
	s.updateHostsFile(ctx, network)
	return ctx.Err()
}

// updateHostsFile makes the allowed names resolve. A failure is only a warning:
// the firewall is already in effect, and the guest controls that file.
func (s *sandbox) updateHostsFile(ctx context.Context, network driver.Network) {
	if err := s.writeStaticHosts(ctx, listStaticHosts(network)); err != nil && ctx.Err() == nil {
		s.platform.config.Logger.Warn(fmt.Sprintf("allowed hosts may not resolve in sandbox %s: updating %s: %v", s.id, hostsPath, err))
	}
}

func (s *sandbox) writeStaticHosts(ctx context.Context, names []string) error {
	daemon, err := s.newEnvd(s.record.Load())
	if err != nil {
		return err
	}
	daemon.user = rootUser
	current, _, err := daemon.client.Bytes(ctx, rest.Request{Method: http.MethodGet, Path: daemon.getFilesPath(hostsPath), MaxResponseBytes: maxHostsSize})
	if err != nil && !isNotFound(err) {
		return err
	}
	var updated []byte
	for _, name := range names {
		updated = fmt.Appendln(updated, placeholderAddress, name)
	}
	for line := range bytes.Lines(current) {
		if fields := bytes.Fields(line); len(fields) == 0 || string(fields[0]) != placeholderAddress {
			updated = append(updated, line...)
		}
	}
	if bytes.Equal(updated, current) {
		return nil
	}
	// A canceled write would leave a partial file.
	_, err = s.platform.config.Background.Detach(ctx, func(detached context.Context) (struct{}, error) {
		return struct{}{}, daemon.putFile(detached, hostsPath, bytes.NewReader(updated))
	}, nil)
	return err
}
