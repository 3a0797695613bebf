//go:build linux && (amd64 || arm64)

package local

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/platform/local/internal/pid1"
	"github.com/rfb/rfb/platform/local/internal/proxy"
)

// proxyEnvMarker contains the allow-list of a proxy process, whose descriptor 3 is its attached session.
const proxyEnvMarker = "RFB_LOCAL_PROXY_ALLOWED_HOSTS"

func init() {
	if hosts, isProxy := os.LookupEnv(proxyEnvMarker); isProxy && os.Args[0] == proxyProcessName {
		serveProxy(3, strings.Fields(hosts), slog.New(slog.DiscardHandler))
		os.Exit(0)
	}
}

const proxyProcessName = "rfb-proxy"

// startProxy serves the sandbox's outbound connections until stopProxy or the sandbox's end: in
// this process if the sandbox cannot outlive it. Without a proxy, process 1 rejects every connection.
func (s *sandbox) startProxy(r *record) error {
	isOwner := s.isOwnedByThisProcess()
	if !isOwner && len(r.AllowedHosts) == 0 {
		return nil
	}
	c, err := s.dial(context.Background())
	if err != nil {
		return err
	}
	defer c.close()
	if _, err := c.call(pid1.OpAttachProxy); err != nil {
		return err
	}
	if isOwner {
		go serveProxy(c.detach(), r.AllowedHosts, s.platform.config.Logger)
		return nil
	}
	env := append(os.Environ(), proxyEnvMarker+"="+strings.Join(r.AllowedHosts, " "))
	_, process, err := reexecute(proxyProcessName, env, []int{c.fd}, new(syscall.SysProcAttr))
	if err != nil {
		return explainSetupError("starting the network proxy", err)
	}
	process.reapInBackground(func() {})
	return nil
}

// stopProxy returns once the proxy has closed every connection.
func (s *sandbox) stopProxy(ctx context.Context) error {
	response, err := s.callOnce(context.WithoutCancel(ctx), pid1.OpDetachProxy)
	if err != nil || len(response.FDs) == 0 {
		return err
	}
	defer response.CloseFDs()
	syscall.Shutdown(response.FDs[0], syscall.SHUT_WR)
	closing := []pid1.PollFD{pid1.NewPollFD(response.FDs[0])}
	if pid1.Poll(closing, int64(killTimeout)); !closing[0].IsReady() {
		return driver.NewRemoteError(nil, "the previous proxy did not close its connections within %v; its process may be stopped", killTimeout)
	}
	return nil
}

// serveProxy takes over an attached session, and closes it last.
func serveProxy(session int, allowedHosts []string, logger *slog.Logger) {
	file := newPolledFile(session)
	defer file.Close()
	var warned sync.Map
	server := proxy.New(allowedHosts, func(host string) {
		if _, isRepeated := warned.LoadOrStore(host, nil); !isRepeated {
			logger.Warn(fmt.Sprintf("the sandbox may not connect to %.300q; add it to Network.AllowedHosts (sbx: --allow-host)", host))
		}
	})
	defer server.Close()
	for {
		waitUntilReadable(file)
		message, err := pid1.Receive(session)
		if err != nil {
			return
		}
		for _, fd := range message.FDs {
			if conn, err := convertToConn(fd); err == nil {
				server.ServeConn(conn)
			}
		}
	}
}

func convertToConn(fd int) (net.Conn, error) {
	file := os.NewFile(uintptr(fd), "")
	defer file.Close()
	return net.FileConn(file)
}

// DialPort connects a socket of the sandbox's network namespace, so no process relays the data.
func (g *guest) DialPort(ctx context.Context, port int) (conn net.Conn, err error) {
	c, err := g.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer c.close()
	conn, err = connectSocket(c, syscall.AF_INET, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}})
	if err == syscall.ECONNREFUSED { // a server on "localhost" may listen only on IPv6
		if conn, err := connectSocket(c, syscall.AF_INET6, &syscall.SockaddrInet6{Port: port, Addr: [16]byte{15: 1}}); err == nil {
			return conn, nil
		}
	}
	if errno, isErrno := err.(syscall.Errno); isErrno {
		err = driver.NewRemoteError(errno, "port %d: %v", port, errno)
	}
	return conn, err
}

func connectSocket(c *session, family int, address syscall.Sockaddr) (net.Conn, error) {
	fd, err := c.callForFD(pid1.OpSocket, strconv.Itoa(family))
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "")
	defer file.Close()
	defer context.AfterFunc(c.ctx, func() { file.Close() })()
	raw, _ := file.SyscallConn() // fails only for a nil file
	waitErr := raw.Write(func(fd uintptr) bool {
		err = syscall.Connect(int(fd), address) // a repeated call gives the result
		return err != syscall.EINPROGRESS && err != syscall.EALREADY
	})
	switch {
	case waitErr != nil:
		return nil, driver.WrapIOError(c.ctx, waitErr)
	case err != nil && !errors.Is(err, syscall.EISCONN):
		return nil, err
	}
	return net.FileConn(file)
}
