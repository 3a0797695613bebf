package codesandboxtest

import (
	"slices"
	"strings"
)

// A Fault is a failure mode of one request.
type Fault int

// The faults.
const (
	noFault     Fault = iota
	Reject            // it has no effect, and gets a 502 or an agent's error
	LoseReply         // it has its effect, and the connection drops
	NoContainer       // shell/create only: the command does not start, and podman prints an error
	LoseOutput        // shell/create only: the command runs, and a line of its output is missing
)

type fault struct {
	request string
	kind    Fault
}

// Inject applies kind to the next request whose method and path, or agent method, ends in request.
func (s *Server) Inject(request string, kind Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = append(s.faults, fault{request, kind})
}

func (s *Server) takeFault(request string) Fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.faults, func(f fault) bool { return strings.HasSuffix(request, f.request) })
	if i < 0 {
		return noFault
	}
	kind := s.faults[i].kind
	s.faults = slices.Delete(s.faults, i, i+1)
	return kind
}

// Timing is when a new terminal's output and exit are sent, relative to the reply with its ID.
type Timing int

// The timings. The vendor's client supports only Late.
const (
	AfterReply  Timing = iota
	Late               // once the client has renamed the terminal, or after a pause
	BeforeReply        // as notifications, and again in the reply's buffer
	InReply            // only in the reply's buffer and status
)

// SetTiming applies to the terminals created from now on.
func (s *Server) SetTiming(timing Timing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timing = timing
}
