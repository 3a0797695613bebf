package sbx

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/rfb/rfb"
)

// forwardPort relays connections from a loopback port to a sandbox's, until sbx is interrupted.
func (a *app) forwardPort(ctx context.Context) error {
	localPort, remotePort, err := parsePortMapping(a.args[0])
	if err != nil {
		return err
	}
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: localPort})
	if err != nil {
		return newUsageError("%v; give another local port, or 0:%d for a free one", err, remotePort)
	}
	defer listener.Close()
	sb, _, err := a.openSandbox(ctx, "")
	if err != nil {
		return err
	}
	if capabilities, err := sb.GetCapabilities(ctx); err != nil {
		return err
	} else if !capabilities.DialPort {
		return errors.New("this sandbox does not support port forwarding; sbx preview may give a URL for the port")
	}
	address := listener.Addr().(*net.TCPAddr)
	err = a.printResult(struct {
		Address    string `json:"localAddress"`
		LocalPort  int    `json:"localPort"`
		RemotePort int    `json:"remotePort"`
	}{address.String(), address.Port, remotePort}, address.String()+"\n")
	if err != nil {
		return err
	}
	a.printHumanNote("forwarding to port %d of %s; Ctrl-C stops", remotePort, escapeControls(sb.ID()))
	a.json = false // a later error must not be a second document
	return a.serveConnections(ctx, listener, sb, remotePort)
}

// parsePortMapping reads [LOCAL:]REMOTE.
func parsePortMapping(text string) (localPort, remotePort int, err error) {
	localText, remoteText, hasLocal := strings.Cut(text, ":")
	if !hasLocal {
		remoteText = localText
	}
	local, localErr := strconv.ParseUint(localText, 10, 16)
	remote, remoteErr := strconv.ParseUint(remoteText, 10, 16)
	if localErr != nil || remoteErr != nil || remote == 0 {
		return 0, 0, newUsageError("Invalid ports: %s (must be REMOTE or LOCAL:REMOTE, each from 1 to 65535; a LOCAL of 0 is a free port)", text)
	}
	return int(local), int(remote), nil
}

// serveConnections returns when ctx is done or the sandbox no longer exists.
func (a *app) serveConnections(ctx context.Context, listener *net.TCPListener, sb *rfb.Sandbox, port int) error {
	var relays sync.WaitGroup
	defer relays.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	context.AfterFunc(ctx, func() { listener.Close() })
	for {
		local, err := listener.AcceptTCP()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil { // such as EMFILE, which ends when a connection does
			a.printWarning("%v", err)
			time.Sleep(time.Second)
			continue
		}
		relays.Go(func() {
			defer local.Close()
			local.SetLinger(0) // a failure must reach the client as a reset, not as EOF
			switch remote, err := sb.DialPort(ctx, port); {
			case err == nil:
				relayConnection(ctx, local, remote)
			case errors.Is(err, rfb.ErrNotFound) || errors.Is(err, rfb.ErrStateLost) || errors.Is(err, errors.ErrUnsupported):
				stop(fmt.Errorf("cannot connect to port %d: %w", port, err))
			case ctx.Err() == nil:
				a.printWarning("cannot connect to port %d: %s", port, formatError(err))
			}
		})
	}
}

// relayConnection copies both directions, passes on each EOF, and closes remote.
func relayConnection(ctx context.Context, local *net.TCPConn, remote net.Conn) {
	defer remote.Close()
	abort := func() {
		local.Close()
		remote.Close()
	}
	defer context.AfterFunc(ctx, abort)()
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		source := &trackedReader{Reader: local}
		if _, err := io.Copy(remote, source); source.hasFailed {
			abort()
		} else if err == nil { // after a failed write, the response can still be read
			remote.(interface{ CloseWrite() error }).CloseWrite()
		}
	})
	if _, err := io.Copy(local, remote); err != nil {
		abort()
		return
	}
	local.SetLinger(-1)
	local.CloseWrite()
}

// A trackedReader distinguishes a copy's read errors from its write errors.
type trackedReader struct {
	io.Reader
	hasFailed bool
}

func (r *trackedReader) Read(buffer []byte) (int, error) {
	count, err := r.Reader.Read(buffer)
	r.hasFailed = err != nil && err != io.EOF
	return count, err
}
