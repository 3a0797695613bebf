//go:build linux && (amd64 || arm64)

package local

import (
	"context"
	"io"
	"math"
	"slices"
	"strconv"
	"syscall"
	"unsafe"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/platform/local/internal/pid1"
)

// A descriptorSet opens the descriptors of one command, and keeps the first failure.
type descriptorSet struct {
	opened []int
	err    error
}

func (d *descriptorSet) add(fd int, err error) int {
	if err == nil {
		d.opened = append(d.opened, fd)
	} else if d.err == nil {
		d.err = err
	}
	return fd
}

func (d *descriptorSet) createPipe() (readEnd, writeEnd int) {
	var ends [2]int
	err := syscall.Pipe2(ends[:], syscall.O_CLOEXEC)
	if user := getHostUser(); err == nil && user.isRemapped { // or the command cannot open /dev/stdout
		syscall.Fchown(ends[0], user.uid, user.gid)
	}
	return d.add(ends[0], err), d.add(ends[1], err)
}

func (d *descriptorSet) duplicate(fd int) int {
	duplicate, _, errno := syscall.Syscall(syscall.SYS_FCNTL, uintptr(fd), syscall.F_DUPFD_CLOEXEC, 0)
	if errno != 0 {
		return d.add(-1, errno)
	}
	return d.add(int(duplicate), nil)
}

// openTerminal opens a pseudoterminal of the sandbox's own /dev/pts.
func (d *descriptorSet) openTerminal(c *session, size driver.TerminalSize) (master, slave int) {
	const getPeer = 0x5441
	master = d.add(c.callForFD(pid1.OpOpen, "/dev/pts/ptmx", strconv.Itoa(syscall.O_RDWR), "0"))
	callIoctl(master, syscall.TIOCSPTLCK, unsafe.Pointer(new(int32))) // a failure shows below
	setTerminalSize(master, size)
	fd, _, errno := syscall.Syscall(syscall.SYS_IOCTL, uintptr(master), getPeer, syscall.O_RDWR|syscall.O_NOCTTY|syscall.O_CLOEXEC)
	if errno != 0 {
		return master, d.add(-1, errno)
	}
	return master, d.add(int(fd), nil)
}

func setTerminalSize(master int, size driver.TerminalSize) error {
	return callIoctl(master, syscall.TIOCSWINSZ, unsafe.Pointer(&[4]uint16{uint16(size.Rows), uint16(size.Columns)}))
}

func (d *descriptorSet) closeExcept(kept ...int) {
	for _, fd := range d.opened {
		if !slices.Contains(kept, fd) {
			syscall.Close(fd)
		}
	}
}

// requestRun starts cmd with fds as OpRun's descriptors, and returns its command ID.
func (g *guest) requestRun(c *session, jobID string, cmd driver.Command, fds []int) (string, error) {
	dir, isTerminal, defaults := resolvePath(cmd.Dir), "0", map[string]string{}
	if cmd.Terminal != nil {
		isTerminal, defaults["TERM"] = "1", "xterm-256color"
	}
	env := mergeMaps(defaults, g.env, cmd.Env)
	fields := []string{pid1.OpRun, jobID, pid1.FormatInt(min(cmd.Timeout, math.MaxInt64/2)), isTerminal, dir, strconv.Itoa(len(env))}
	for name, value := range env {
		fields = append(fields, name+"="+value)
	}
	request := pid1.Message{Fields: append(fields, cmd.Argv...), FDs: fds}
	response, err := c.send(request)
	if err == syscall.ENOENT && response.Fields[1] == dir && cmd.Dir == "" { // a command has removed the workspace
		c.call(pid1.OpMkdir, driver.Workspace, strconv.Itoa(0o755))
		response, err = c.send(request)
	}
	switch errno, failedInSandbox := err.(syscall.Errno); {
	case errno == syscall.EAGAIN:
		return "", driver.MarkNotRun(driver.NewRemoteError(errno, "the sandbox has reached its limit of processes (MaxProcesses); kill some"))
	case errno == syscall.E2BIG:
		return "", driver.NewValidationError("argv and Env exceed the kernel's limit")
	case failedInSandbox:
		return "", driver.MarkNotRun(wrapErrno(response.Fields[1], errno))
	case err != nil:
		return "", err
	}
	return response.Fields[1], nil
}

func (g *guest) Start(ctx context.Context, cmd driver.Command) (driver.Process, error) {
	c, err := g.dial(ctx)
	if err != nil {
		return nil, err
	}
	p := &process{guest: g, session: c, outputs: [2]int{-1, -1}, isTerminal: cmd.Terminal != nil, reusesBuffer: cmd.ReuseBuffers}
	var fds descriptorSet
	var child [3]int
	input := -1
	if p.isTerminal {
		p.outputs[0], child[0] = fds.openTerminal(c, *cmd.Terminal)
		input, child[1], child[2] = fds.duplicate(p.outputs[0]), child[0], child[0]
	} else {
		child[0], input = fds.createPipe()
		p.outputs[0], child[1] = fds.createPipe()
		if child[2] = child[1]; !cmd.MergeOutput {
			p.outputs[1], child[2] = fds.createPipe()
		}
		if !cmd.OpenStdin && cmd.Stdin == nil {
			input = -1
		}
	}
	if err = driver.MarkNotRun(wrapErrno("the command's standard streams", fds.err)); err == nil {
		p.id, err = g.requestRun(c, "", cmd, child[:])
	}
	if err != nil {
		fds.closeExcept()
		c.close()
		return nil, err
	}
	fds.closeExcept(p.outputs[0], p.outputs[1], input)
	if input >= 0 {
		p.stdin = newPolledFile(input)
	}
	if !cmd.OpenStdin && input >= 0 {
		go func() {
			if cmd.Stdin != nil {
				io.Copy(p.stdin, cmd.Stdin) // it is in memory, and the program need not read all of it
			}
			p.CloseStdin()
		}()
	}
	p.isInteractive = cmd.OpenStdin
	return p, nil
}

// convertExit returns the Exit event. A command that was killed has no exit code, even if it handled SIGTERM.
func convertExit(exit pid1.Exit) driver.Event {
	event, status := driver.Event{Kind: driver.Exit, Code: -1, TimedOut: exit&pid1.ExitTimedOut != 0}, exit.GetWaitStatus()
	switch {
	case event.TimedOut:
	case status.Signaled():
		event.Signal = driver.GetSignalName(int(status.Signal()))
	case exit&pid1.ExitKilled == 0:
		event.Code = status.ExitStatus()
	}
	return event
}
