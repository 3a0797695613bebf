// Package fault defines the hook through which rfbtest's servers log requests and inject faults.
package fault

import (
	"net"
	"time"
)

// Request has the fields of rfbtest.Request, which documents them.
type Request struct {
	Sandbox string
	Op      string
	Path    string
	Body    []byte
}

// Fault has the fields of rfbtest.Fault, which documents them.
type Fault struct {
	Delay  time.Duration
	Drop   bool
	Status int
	Error  string
	Reply  []byte
	Hold   time.Duration
	Reset  bool

	WorkTime    time.Duration
	FailPersist bool
	FailSave    bool
}

// A Hook is called with each request before it is served.
type Hook func(Request) Fault

// ResetConn closes conn, with a reset if it is a TCP connection.
func ResetConn(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		tcp.SetLinger(0)
	}
	conn.Close()
}
