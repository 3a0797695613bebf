//go:build linux && (amd64 || arm64)

package pid1

import (
	"slices"
	"syscall"
)

const (
	killGracePeriod = second
	killInterval    = 2 * millisecond

	// After a command's exit, its output is read until it has paused for
	// DrainIdleTimeout, and for at most DrainTimeout. Both are in nanoseconds.
	DrainIdleTimeout = 200 * millisecond
	DrainTimeout     = 5 * second
)

// A command is a started program, until its exit has been reported.
type command struct {
	id, jobID  string
	tag        uint64
	pid, pidFD int      // pidFD is -1 once it has been reaped
	session    *session // nil for a job; its closing kills the command
	exit       Exit

	// Monotonic times, or zero.
	deadline, killTime, exitTime int64

	waiters []*session // of OpKill
	logs    []*pump    // of a job
	status  int        // a job's status file
}

// startCommand handles OpRun. A job has seven further descriptors: its status file and,
// for stdout and for stderr, the pipe's read end, the log, and the log's start marker.
func (s *server) startCommand(c *session, request Message) {
	fields, fds := request.Fields, request.FDs
	jobID, isTerminal, dir, argvIndex := fields[1], request.GetInt(3) != 0, fields[4], 6+request.GetInt(5)
	s.lastCommandID++
	cmd := &command{id: FormatInt(s.lastCommandID), jobID: jobID, tag: firstTag + uint64(s.lastCommandID)}
	if len(fds) != 3 && len(fds) != 10 { // the kernel drops descriptors at RLIMIT_NOFILE
		request.CloseFDs()
		c.respond(syscall.EMFILE, []string{fields[argvIndex]})
		return
	}
	failedPath, err := s.spawnProcess(cmd, fields[argvIndex:], &syscall.ProcAttr{
		Dir: dir, Env: fields[6:argvIndex], Files: []uintptr{uintptr(fds[0]), uintptr(fds[1]), uintptr(fds[2])},
		Sys: &syscall.SysProcAttr{Setsid: true, Setctty: isTerminal, PidFD: &cmd.pidFD},
	})
	if err != nil {
		request.CloseFDs()
		c.respond(err, []string{failedPath})
		return
	}
	Message{FDs: fds[:3]}.CloseFDs()
	if timeout := request.GetInt(2); timeout > 0 {
		cmd.deadline = readClock(clockMonotonic) + timeout
	}
	if jobID == "" {
		cmd.session = c
	} else {
		cmd.status = fds[3]
		for stream := range slices.Chunk(fds[4:], 3) {
			p := s.addPump(stream[0])
			p.log, p.startMarker = stream[1], stream[2]
			cmd.logs = append(cmd.logs, p)
		}
	}
	s.commands = append(s.commands, cmd)
	c.respond(nil, []string{cmd.id})
}

// spawnProcess returns, with an error, the path that caused it.
func (s *server) spawnProcess(cmd *command, argv []string, attr *syscall.ProcAttr) (failedPath string, err error) {
	if err := syscall.Chdir(attr.Dir); err != nil {
		return attr.Dir, err
	}
	defer syscall.Chdir("/")
	attr.Dir = ""
	program, err := findProgram(argv[0], attr.Env)
	if err != nil {
		return argv[0], err
	}
	// The child inherits both: the kernel kills it first when memory runs out, and its descendants can be found.
	syscall.Write(s.oomScore, []byte("1000"))
	setOwnTag(cmd.tag)
	cmd.pid, err = syscall.ForkExec(program, argv, attr)
	setOwnTag(firstTag)
	syscall.Write(s.oomScore, []byte("0"))
	return argv[0], err
}

func findProgram(name string, env []string) (string, error) {
	if slices.Contains([]byte(name), '/') {
		return name, nil
	}
	err := syscall.ENOENT
	for _, entry := range env {
		if len(entry) < len("PATH=") || entry[:len("PATH=")] != "PATH=" {
			continue
		}
		for _, dir := range splitString(entry[len("PATH="):], ':') {
			if dir == "" {
				dir = "."
			}
			var stat syscall.Stat_t
			if syscall.Stat(dir+"/"+name, &stat) != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFREG {
				continue
			}
			if stat.Mode&0o111 != 0 {
				return dir + "/" + name, nil
			}
			err = syscall.EACCES
		}
	}
	return "", err
}

func (s *server) findCommand(id string) *command {
	for _, cmd := range s.commands {
		if cmd.id == id || cmd.jobID == id {
			return cmd
		}
	}
	return nil
}

func (s *server) signalCommand(id string, signal syscall.Signal) error {
	if cmd := s.findCommand(id); cmd != nil && cmd.pidFD >= 0 {
		return syscall.Kill(cmd.pid, signal)
	}
	return syscall.ESRCH
}

func (s *server) killCommand(c *session, id string) {
	cmd := s.findCommand(id)
	if cmd == nil {
		c.respond(nil, nil)
		return
	}
	cmd.terminate()
	cmd.waiters = append(cmd.waiters, c)
}

// terminate sends SIGTERM to a running command and its descendants. updateCommand sends SIGKILL later.
func (cmd *command) terminate() {
	if cmd.killTime == 0 && cmd.pidFD >= 0 {
		cmd.exit |= ExitKilled
		cmd.killTime = readClock(clockMonotonic) + killGracePeriod
		cmd.signalDescendants(syscall.SIGTERM, syscall.SIGCONT)
	}
}

// updateCommands reaps, kills and reports. It returns the time until it is next due, or -1.
func (s *server) updateCommands() (timeout int64) {
	timeout = -1
	if s.reapChildren() {
		timeout = reapInterval
	}
	now := readClock(clockMonotonic)
	s.commands = slices.DeleteFunc(s.commands, func(cmd *command) bool {
		due, isFinished := cmd.update(now)
		if isFinished {
			cmd.report()
		} else if due != 0 {
			timeout = getEarlier(timeout, due-now)
		}
		return isFinished
	})
	return timeout
}

func (s *server) reapChildren() (hasChildren bool) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WALL, nil)
		if pid <= 0 {
			return err != syscall.ECHILD
		}
		for _, cmd := range s.commands {
			if cmd.pid == pid && cmd.pidFD >= 0 {
				syscall.Close(cmd.pidFD)
				cmd.pidFD, cmd.exitTime = -1, readClock(clockMonotonic)
				cmd.exit |= ExitIsSet | Exit(status&0xffff)
			}
		}
	}
}

// update returns when it is next due, or zero if only the exit is awaited.
func (cmd *command) update(now int64) (due int64, isFinished bool) {
	isRunning := cmd.pidFD >= 0
	if isRunning && cmd.killTime == 0 && cmd.deadline != 0 && now >= cmd.deadline {
		cmd.exit |= ExitTimedOut
		cmd.terminate()
	}
	if cmd.killTime != 0 {
		signal := syscall.Signal(0)
		if now >= cmd.killTime {
			signal = syscall.SIGKILL
		}
		if cmd.signalDescendants(signal) || isRunning {
			return now + killInterval, false
		}
	}
	if isRunning {
		return cmd.deadline, false
	}
	for _, p := range cmd.logs {
		if p.source >= 0 {
			due = max(due, min(max(p.lastReadTime, cmd.exitTime)+DrainIdleTimeout, cmd.exitTime+DrainTimeout))
		}
	}
	return due, due <= now
}

// report delivers the exit. A job's is the size of its status file, which needs no disk space.
func (cmd *command) report() {
	if cmd.session != nil {
		cmd.session.respond(nil, []string{FormatInt(cmd.exit)})
	} else {
		for _, p := range cmd.logs {
			p.closeLog()
		}
		syscall.Ftruncate(cmd.status, int64(cmd.exit))
		syscall.Close(cmd.status) // releases the lock that marks the job as running
	}
	for _, waiter := range cmd.waiters {
		waiter.respond(nil, nil)
	}
}
