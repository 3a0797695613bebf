//go:build !unix

package wire

import "net"

// A rawSocket cannot inspect an idle socket on this system, so the pool relies on its health check.
type rawSocket struct{}

func newRawSocket(net.Conn) rawSocket { return rawSocket{} }
func (rawSocket) isIdleAndOpen() bool { return true }
func (rawSocket) sendPendingAck()     {}
