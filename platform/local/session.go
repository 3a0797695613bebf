//go:build linux && (amd64 || arm64)

package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/platform/local/internal/pid1"
)

const controlSocket = "control"

var errNotRunning = errors.New("the sandbox is not running")

func ignoreNotRunning(err error) error {
	if errors.Is(err, errNotRunning) {
		return nil
	}
	return err
}

// openControlSocket passes a new socket and the control address of the sandbox in dir
// to attach. It goes through a descriptor of dir, since an address has at most 107 bytes.
func openControlSocket(dir string, attach func(int, syscall.Sockaddr) error) (int, error) {
	handle, err := syscall.Open(dir, pid1.OPath|syscall.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer syscall.Close(handle)
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	for err = syscall.EINTR; err == syscall.EINTR; {
		err = attach(fd, &syscall.SockaddrUnix{Name: pid1.GetFDPath(handle) + "/" + controlSocket})
	}
	if err != nil {
		syscall.Close(fd)
		return -1, err
	}
	return fd, nil
}

func (s *sandbox) bindControlSocket() (int, error) {
	os.Remove(s.join(controlSocket)) // left by an earlier start
	return openControlSocket(s.join(), syscall.Bind)
}

// A session is a connection to process 1, for the length of one call. It blocks
// its thread, which is faster than the poller, and is shut down when its context ends.
type session struct {
	ctx     context.Context
	unwatch func() bool

	mu sync.Mutex // keeps shutDown from using a closed descriptor
	fd int
}

func (s *sandbox) dial(ctx context.Context) (*session, error) {
	if err := ctx.Err(); err != nil {
		return nil, driver.MarkNotRun(err)
	}
	fd, err := openControlSocket(s.join(), syscall.Connect)
	if err == syscall.ENOENT || err == syscall.ECONNREFUSED {
		err = errNotRunning
	}
	if err != nil {
		return nil, driver.MarkNotRun(err)
	}
	c := &session{ctx: ctx, fd: fd}
	c.unwatch = context.AfterFunc(ctx, c.shutDown)
	return c, nil
}

// callOnce makes one request on a session of its own.
func (s *sandbox) callOnce(ctx context.Context, fields ...string) (pid1.Message, error) {
	c, err := s.dial(ctx)
	if err != nil {
		return pid1.Message{}, err
	}
	defer c.close()
	return c.call(fields...)
}

func (c *session) shutDown() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fd >= 0 {
		syscall.Shutdown(c.fd, syscall.SHUT_RDWR)
	}
}

func (c *session) close() {
	c.unwatch()
	syscall.Close(c.detach())
}

// detach returns the socket, which the caller then owns.
func (c *session) detach() (fd int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	fd, c.fd = c.fd, -1
	return fd
}

func (c *session) isClosedByPeer() bool {
	polled := []pid1.PollFD{pid1.NewPollFD(c.fd)}
	pid1.Poll(polled, 0)
	return polled[0].IsReady()
}

// call returns a request's response. If the request failed in the sandbox, the error is a bare [syscall.Errno].
func (c *session) call(fields ...string) (pid1.Message, error) {
	return c.send(pid1.Message{Fields: fields})
}

func (c *session) send(request pid1.Message) (pid1.Message, error) {
	if err := request.Send(c.fd); err != nil {
		return pid1.Message{}, c.wrapDisconnect(err)
	}
	return c.receive()
}

func (c *session) receive() (pid1.Message, error) {
	response, err := pid1.Receive(c.fd)
	if err != nil {
		return response, c.wrapDisconnect(err)
	}
	if errno := syscall.Errno(response.GetInt(0)); errno != 0 {
		return response, errno
	}
	return response, nil
}

func (c *session) wrapDisconnect(err error) error {
	if c.ctx.Err() != nil {
		return driver.NewTransportError(c.ctx.Err())
	}
	return driver.NewTransportError(fmt.Errorf("%w any more: %v", errNotRunning, err))
}

// callForFD makes a request whose response is a descriptor.
func (c *session) callForFD(fields ...string) (int, error) {
	response, err := c.call(fields...)
	if err == nil && len(response.FDs) == 0 { // the kernel dropped it
		err = syscall.EMFILE
	}
	if err != nil {
		return -1, err
	}
	return response.FDs[0], nil
}

// wrapErrno converts the failure of a system call on path to a driver error.
func wrapErrno(path string, err error) error {
	if _, isClassified := errors.AsType[*driver.Error](err); isClassified || err == nil {
		return err
	}
	errno, isErrno := errors.AsType[syscall.Errno](err)
	if !isErrno {
		return err
	}
	causes := map[syscall.Errno]error{syscall.EISDIR: driver.ErrIsDir, syscall.ENOTDIR: driver.ErrNotDir}
	return driver.NewRemoteError(errors.Join(errno, causes[errno]), "%.200q: %v", path, errno)
}

func callIoctl(fd int, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, uintptr(fd), request, uintptr(argument)); errno != 0 {
		return errno
	}
	return nil
}
