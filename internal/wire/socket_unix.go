//go:build unix

package wire

import (
	"net"
	"runtime"
	"syscall"
)

// A rawSocket makes system calls that net.Conn does not expose. Without a descriptor it does nothing.
type rawSocket struct{ conn syscall.RawConn }

func newRawSocket(socket net.Conn) (raw rawSocket) {
	if owner, ok := socket.(syscall.Conn); ok {
		raw.conn, _ = owner.SyscallConn()
	}
	return raw
}

// isIdleAndOpen reports whether an idle socket is still open with nothing to read.
func (s rawSocket) isIdleAndOpen() bool {
	if s.conn == nil {
		return true
	}
	var readErr error
	s.conn.Control(func(fd uintptr) {
		var probe [1]byte
		_, _, readErr = syscall.Recvfrom(int(fd), probe[:], syscall.MSG_PEEK)
	})
	return readErr == syscall.EAGAIN || readErr == syscall.ENOTSOCK
}

// sendPendingAck sends any delayed TCP acknowledgment. The RFB agent leaves
// Nagle's algorithm on, so its second small reply would wait 40 ms for one.
func (s rawSocket) sendPendingAck() {
	const linuxTCPQuickAck = 12
	if s.conn != nil && runtime.GOOS == "linux" {
		s.conn.Control(func(fd uintptr) { syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, linuxTCPQuickAck, 1) })
	}
}
