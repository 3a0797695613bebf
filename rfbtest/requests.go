package rfbtest

import (
	"bytes"
	"slices"
	"sync"
	"time"
)

// A Request is one request to the controller or to a guest. One that the
// controller proxies is recorded twice: at the controller, then at the guest.
type Request struct {
	// Sandbox is the id of the sandbox addressed, if any.
	Sandbox string

	// Op is the controller's route, such as "POST /v1/sandboxes/{id}/exec", or the
	// guest's action: auth, hello, ping, exec, eval, stream, in, stop, ls, find,
	// grep, read or write. A ZBRT guest sees every command as exec. On the stock agent,
	// the SDK's helper adds stat, list, fill, dial and control.
	Op string

	// Path is the URL's path and query, or the path of a file action.
	Path string

	// Body is the HTTP body, the NDJSON line or the ZBRT frame's payload.
	Body []byte
}

// A Fault injects a failure into one request; the zero Fault has no effect. Drop, Status, Error
// and Reply each replace serving it. A delay before serving ends early
// if the client closes the connection.
type Fault struct {
	Delay  time.Duration // wait first
	Drop   bool          // close the connection
	Status int           // controller only: reply with this status, and Error or Reply as the body
	Error  string        // reply with this error; the controller's status defaults to 500
	Reply  []byte        // without Status: send exactly these bytes, then close
	Hold   time.Duration // serve the request, but delay the reply by this duration
	Reset  bool          // serve the request, but reset the connection instead of replying

	// WorkTime is how long the controller takes to start or save a VM. It serves other requests
	// meanwhile, so creates can pick one namespace, and a fifth branch or suspend gets 503.
	WorkTime time.Duration

	// FailPersist fails the controller's write of its state file, as overlapping requests
	// do on a real host. Where forkd reports that, the reply is a 500 although the change was applied.
	FailPersist bool

	// FailSave fails the write of a snapshot, as a full disk does. A branch then leaves
	// its source paused until a branch succeeds, and a suspend kills the VM.
	FailSave bool
}

// Bounds of a requestLog, which Server.Requests documents.
const (
	maxLoggedRequests = 10_000
	maxLoggedBody     = 16 << 10
	maxBodyBytes      = 4 << 20
)

type requestLog struct {
	mu               sync.Mutex
	requests         []Request
	droppedBodyCount int // number of oldest requests whose Body was dropped
	bodyBytes        int
}

func (l *requestLog) add(r Request) {
	r.Body = bytes.Clone(r.Body[:min(len(r.Body), maxLoggedBody)])
	l.mu.Lock()
	defer l.mu.Unlock()
	l.requests = append(l.requests, r)
	l.bodyBytes += len(r.Body)
	full := len(l.requests) > maxLoggedRequests
	for ; l.bodyBytes > maxBodyBytes || full && l.droppedBodyCount == 0; l.droppedBodyCount++ {
		l.bodyBytes -= len(l.requests[l.droppedBodyCount].Body)
		l.requests[l.droppedBodyCount].Body = nil
	}
	if full {
		l.requests, l.droppedBodyCount = l.requests[1:], l.droppedBodyCount-1
	}
}

// Requests returns the requests so far, oldest first. To bound memory it keeps the
// last 10,000, the first 16 KiB of a body, and the newest 4 MiB of bodies.
func (s *Server) Requests() []Request {
	s.log.mu.Lock()
	defer s.log.mu.Unlock()
	return slices.Clone(s.log.requests)
}
