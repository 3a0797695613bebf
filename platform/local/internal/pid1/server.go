//go:build linux && (amd64 || arm64)

package pid1

import (
	"slices"
	"syscall"
)

// reapInterval is how often orphans are reaped, which have no descriptor to poll.
const reapInterval = 50 * millisecond

type server struct {
	owner, proxyListener, hostRoot, oomScore int // descriptors, or -1
	sealsHostMounts                          bool

	expiry        int64 // in Unix nanoseconds; zero is never
	sessions      []*session
	proxy         *session // nil if none is attached
	commands      []*command
	lastCommandID int64
	pumps         []*pump
	buffer        []byte

	// One iteration's descriptors, and their handlers.
	pollFDs  []PollFD
	handlers []func()
}

// A session is one connection to the control socket. Its peer is trusted.
type session struct {
	fd       int // -1 once closed
	tempPath string
}

func (c *session) respond(err error, fields []string, fds ...int) {
	if c.fd >= 0 { // a failure shows as a closed socket at the next poll
		Message{append([]string{formatErrno(err)}, fields...), fds}.Send(c.fd)
	}
}

func (s *server) serve() {
	for {
		timeout := s.updateCommands()
		if s.expiry != 0 {
			remaining := s.expiry - readClock(clockRealtime)
			if remaining <= 0 {
				syscall.Exit(0)
			}
			timeout = getEarlier(timeout, min(remaining, 10*second)) // the timeout excludes a laptop's sleep
		}
		s.pollFDs, s.handlers = s.pollFDs[:0], s.handlers[:0]
		s.watch(s.owner, func() { syscall.Exit(0) }) // the kernel then kills every other process
		for _, c := range s.sessions {
			s.watch(c.fd, func() { s.handleRequest(c) })
		}
		for _, p := range s.pumps {
			s.watch(p.source, func() { s.copyChunk(p) })
		}
		for _, c := range s.commands {
			s.watch(c.pidFD, func() {})
		}
		s.watch(listenerFD, s.acceptSession)
		s.watch(s.proxyListener, s.acceptProxyClient)
		Poll(s.pollFDs, timeout)
		for i, fd := range s.pollFDs {
			if fd.IsReady() {
				s.handlers[i]()
			}
		}
		s.sessions = slices.DeleteFunc(s.sessions, func(c *session) bool { return c.fd < 0 })
		s.pumps = slices.DeleteFunc(s.pumps, func(p *pump) bool { return p.source < 0 })
	}
}

// getEarlier returns the shorter of two timeouts, of which a may be -1 for none.
func getEarlier(a, b int64) int64 {
	if b = max(b, 0); a < 0 {
		return b
	}
	return min(a, b)
}

func (s *server) watch(fd int, handler func()) {
	s.pollFDs, s.handlers = append(s.pollFDs, NewPollFD(fd)), append(s.handlers, handler)
}

func (s *server) acceptSession() {
	fd, _, err := syscall.Accept4(listenerFD, syscall.SOCK_CLOEXEC)
	if err != nil {
		return
	}
	for _, option := range []int{syscall.SO_RCVTIMEO, syscall.SO_SNDTIMEO} { // a stopped client must not block the others
		syscall.SetsockoptTimeval(fd, syscall.SOL_SOCKET, option, &syscall.Timeval{Sec: 5})
	}
	s.sessions = append(s.sessions, &session{fd: fd})
}

func (s *server) closeSession(c *session) {
	syscall.Close(c.fd)
	c.fd = -1
	if c.tempPath != "" {
		syscall.Unlink(c.tempPath)
	}
	if s.proxy == c {
		s.proxy = nil
	}
	for _, cmd := range s.commands {
		if cmd.session == c {
			cmd.terminate()
		}
	}
}

func (s *server) handleRequest(c *session) {
	if c.fd < 0 {
		return
	}
	request, err := Receive(c.fd)
	if err != nil {
		s.closeSession(c)
		return
	}
	switch request.Fields[0] {
	case OpRun:
		s.startCommand(c, request)
	case OpSignal:
		c.respond(s.signalCommand(request.Fields[1], syscall.Signal(request.GetInt(2))), nil)
	case OpKill:
		s.killCommand(c, request.Fields[1])
	case OpDrain:
		for _, fd := range request.FDs {
			s.addPump(fd)
		}
		c.respond(nil, nil)
	case OpFreeze:
		s.freezeUntilClosed(c)
	case OpSetExpiry:
		s.expiry = request.GetInt(1)
		c.respond(nil, nil)
	case OpAttachProxy:
		if s.proxy != nil {
			c.respond(syscall.EBUSY, nil)
			return
		}
		s.proxy = c
		c.respond(nil, nil)
	case OpDetachProxy:
		if s.proxy == nil {
			c.respond(nil, nil)
			return
		}
		c.respond(nil, nil, s.proxy.fd)
		s.closeSession(s.proxy)
	default:
		if fd, err := c.runFileOp(request); err == nil && fd >= 0 {
			c.respond(nil, nil, fd)
			syscall.Close(fd)
		} else {
			c.respond(err, nil)
		}
	}
}

// acceptProxyClient passes a connection to the host's proxy, or rejects it if there is none.
func (s *server) acceptProxyClient() {
	fd, _, err := syscall.Accept4(s.proxyListener, syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK)
	if err != nil {
		return
	}
	if s.proxy != nil {
		s.proxy.respond(nil, nil, fd)
		syscall.Close(fd)
		return
	}
	syscall.Write(fd, []byte("HTTP/1.1 "+BlockedStatus+"\r\nConnection: close\r\n\r\n"+BlockedStatus+"\n"))
	syscall.Shutdown(fd, syscall.SHUT_WR)
	s.addPump(fd) // closing with an unread request would reset the connection
}

// runFileOp returns a descriptor for the response, or -1.
func (c *session) runFileOp(request Message) (int, error) {
	switch args := request.Fields[1:]; request.Fields[0] {
	case OpSocket:
		return syscall.Socket(int(request.GetInt(1)), syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	case OpOpen:
		return openForClient(args[0], uint64(request.GetInt(2)), uint64(request.GetInt(3)))
	case OpCreateTemp:
		fd, err := openForClient(args[0], syscall.O_RDWR|syscall.O_CREAT|syscall.O_EXCL, uint64(request.GetInt(2)))
		if err == nil {
			c.tempPath = args[0]
		}
		return fd, err
	case OpMkdir:
		return -1, syscall.Mkdir(args[0], uint32(request.GetInt(2)))
	case OpSymlink:
		return -1, syscall.Symlink(args[0], args[1])
	case OpRename:
		return -1, syscall.Rename(args[0], args[1])
	case OpRemoveAll:
		dir, err := openForClient(args[0], OPath|syscall.O_DIRECTORY, 0)
		if err != nil {
			return -1, err
		}
		defer syscall.Close(dir)
		return -1, RemoveAll(dir, args[1])
	}
	return -1, syscall.ENOSYS
}

// openForClient rejects the files of a process in /proc, since a symlink could lead to this one's.
func openForClient(path string, flags, mode uint64) (int, error) {
	const procMagic = 0x9fa0
	if flags&OPath == 0 {
		flags |= syscall.O_NONBLOCK | syscall.O_NOCTTY
	}
	fd, err := openPath(path, flags, mode, resolveNoMagicLinks)
	var stat syscall.Statfs_t
	if err != nil || syscall.Fstatfs(fd, &stat) == nil && stat.Type != procMagic {
		return fd, err
	}
	var resolved [len("/proc/1")]byte
	if size, err := syscall.Readlink(GetFDPath(fd), resolved[:]); err == nil {
		if _, isProcess := parseInt(string(resolved[size-1])); !isProcess {
			return fd, nil
		}
	}
	syscall.Close(fd)
	return -1, syscall.EACCES
}
