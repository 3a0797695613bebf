package wire

import (
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/rfb/rfb/internal/driver"
)

const defaultVsockPort = 5000

// An Address is where a guest listens: host:port, or uds:path[@port] for
// Firecracker's vsock socket.
type Address struct {
	Network   string // "tcp" or "unix"
	Target    string
	VsockPort uint32 // "unix" only
}

// ParseAddress parses text as an Address.
func ParseAddress(text string) (Address, error) {
	path, isUnix := strings.CutPrefix(text, "uds:")
	if !isUnix {
		host, port, err := net.SplitHostPort(text)
		if err != nil || host == "" || !IsValidPort(port) {
			return Address{}, driver.NewValidationError("guest address %q is neither host:port nor uds:path[@port]", text)
		}
		return Address{Network: "tcp", Target: text}, nil
	}
	port := uint64(defaultVsockPort)
	if at := strings.LastIndexByte(path, '@'); at >= 0 {
		var err error
		if port, err = strconv.ParseUint(path[at+1:], 10, 32); err != nil || port == 0 {
			return Address{}, driver.NewValidationError("guest address %q has no port number after its last @", text)
		}
		path = path[:at]
	}
	if path == "" {
		return Address{}, driver.NewValidationError("guest address %q has no socket path", text)
	}
	return Address{Network: "unix", Target: path, VsockPort: uint32(port)}, nil
}

// IsValidPort reports whether text is a TCP port from 1 to 65535.
func IsValidPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port > 0
}

// IsLoopback reports whether host is a loopback address or localhost, without a DNS lookup.
func IsLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback() || strings.EqualFold(host, "localhost")
}
