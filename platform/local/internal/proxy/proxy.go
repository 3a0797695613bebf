// Package proxy is the HTTP proxy through which a local sandbox reaches the hosts of its allow-list.
package proxy

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rfb/rfb/platform/local/internal/pid1"
)

// Limits on what a sandbox can make the host hold.
const (
	maxConnections = 512
	maxHeaderSize  = 64 << 10
	maxReports     = 32
	setupTimeout   = 30 * time.Second
)

// A Server proxies one request, or one CONNECT tunnel, on each connection.
type Server struct {
	policy      policy
	getUpstream func(*http.Request) (*url.URL, error) // the host's own proxy, if it needs one
	onBlocked   func(host string)

	ctx                          context.Context
	cancel                       context.CancelFunc
	handlers                     sync.WaitGroup
	connectionCount, reportCount atomic.Int64
}

// New returns a server. onBlocked receives the first hosts that it blocks.
func New(allowedHosts []string, onBlocked func(host string)) *Server {
	s := &Server{policy: policy{allowedHosts, net.DefaultResolver.LookupNetIP}, getUpstream: http.ProxyFromEnvironment, onBlocked: onBlocked}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Close returns once every connection is closed.
func (s *Server) Close() {
	s.cancel()
	s.handlers.Wait()
}

// ServeConn serves client in the background, and closes it.
func (s *Server) ServeConn(client net.Conn) {
	s.handlers.Go(func() {
		defer client.Close()
		defer context.AfterFunc(s.ctx, func() { client.Close() })()
		defer s.connectionCount.Add(-1)
		if s.connectionCount.Add(1) <= maxConnections {
			s.serve(client)
		}
	})
}

// newHeaderReader returns a reader of conn that is limited to maxHeaderSize until removeLimit is called.
func newHeaderReader(conn net.Conn) (reader *bufio.Reader, removeLimit func()) {
	limited := &io.LimitedReader{R: conn, N: maxHeaderSize}
	return bufio.NewReader(limited), func() { limited.N = math.MaxInt64 }
}

func (s *Server) serve(client net.Conn) {
	client.SetReadDeadline(time.Now().Add(setupTimeout))
	reader, removeLimit := newHeaderReader(client)
	request, err := http.ReadRequest(reader)
	if err != nil || request.URL.Hostname() == "" || request.Method != http.MethodConnect && request.URL.Scheme != "http" {
		writeStatus(client, "400 Expected CONNECT, or an absolute http URL")
		return
	}
	removeLimit()
	client.SetReadDeadline(time.Time{})
	server, upstream, err := s.dialTarget(request)
	switch {
	case errors.Is(err, errBlocked):
		if s.reportCount.Add(1) <= maxReports {
			s.onBlocked(request.URL.Hostname())
		}
		writeStatus(client, pid1.BlockedStatus)
		return
	case err != nil: // its text could describe the host's network
		writeStatus(client, "502 The sandbox's proxy cannot reach the host")
		return
	}
	defer server.Close()
	defer context.AfterFunc(s.ctx, func() { server.Close() })()
	if request.Method == http.MethodConnect && upstream == nil {
		runTunnel(client, reader, server, server)
	} else {
		forwardRequest(client, reader, request, server, upstream)
	}
}

func writeStatus(client net.Conn, status string) {
	fmt.Fprintf(client, "HTTP/1.1 %s\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%[1]s\n", status, len(status)+1)
}

// dialTarget dials an address that the policy has checked, or else the host's own proxy.
func (s *Server) dialTarget(request *http.Request) (conn net.Conn, upstream *url.URL, err error) {
	ctx, cancel := context.WithTimeout(s.ctx, setupTimeout)
	defer cancel()
	target := &url.URL{Scheme: cmp.Or(request.URL.Scheme, "https"), Host: request.URL.Host}
	addresses, err := s.policy.resolve(ctx, target.Hostname(), getPort(target))
	if errors.Is(err, errBlocked) {
		return nil, nil, err
	}
	// Behind a proxy, the host may be unable to resolve the name itself.
	if upstream, err := s.getUpstream(&http.Request{URL: target}); err != nil {
		return nil, nil, err
	} else if upstream != nil {
		conn, err = dialUpstream(ctx, upstream)
		return conn, upstream, err
	}
	dialer := net.Dialer{Timeout: max(setupTimeout/time.Duration(len(addresses)+1), 2*time.Second)}
	for _, address := range addresses {
		if conn, err = dialer.DialContext(ctx, "tcp", net.JoinHostPort(address.Unmap().String(), getPort(target))); err == nil {
			break
		}
	}
	return conn, nil, err
}

func getPort(address *url.URL) string {
	return cmp.Or(address.Port(), map[string]string{"http": "80", "https": "443"}[address.Scheme])
}

func dialUpstream(ctx context.Context, upstream *url.URL) (net.Conn, error) {
	address := net.JoinHostPort(upstream.Hostname(), getPort(upstream))
	switch upstream.Scheme {
	case "http":
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	case "https":
		return new(tls.Dialer).DialContext(ctx, "tcp", address)
	}
	return nil, fmt.Errorf("unsupported proxy scheme %q", upstream.Scheme)
}

// forwardRequest sends exactly one request, since a second on the connection could name another host.
func forwardRequest(client net.Conn, clientReader io.Reader, request *http.Request, server net.Conn, upstream *url.URL) {
	isTunnel, write := request.Method == http.MethodConnect, request.Write
	for _, name := range []string{"Proxy-Authorization", "Proxy-Connection", "Connection", "Expect"} {
		request.Header.Del(name)
	}
	if upstream != nil {
		if request.Method == http.MethodTrace { // its response could echo the credentials
			writeStatus(client, "405 Method Not Allowed")
			return
		}
		if write = request.WriteProxy; upstream.User != nil {
			password, _ := upstream.User.Password()
			request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(upstream.User.Username()+":"+password)))
		}
	}
	if request.Close = !isTunnel; isTunnel {
		request.Body, request.ContentLength, request.TransferEncoding = nil, 0, nil
	}
	if write(server) != nil {
		return
	}
	reader, removeLimit := newHeaderReader(server)
	response, err := http.ReadResponse(reader, request)
	removeLimit()
	switch {
	case err != nil || isTunnel && response.StatusCode != http.StatusOK:
		writeStatus(client, "502 The sandbox's proxy got no valid response")
	case isTunnel:
		runTunnel(client, clientReader, server, reader)
	default:
		response.Close = true
		response.Write(client)
	}
}

// runTunnel passes on a half-close, and returns when both directions have ended.
func runTunnel(client net.Conn, clientReader io.Reader, server net.Conn, serverReader io.Reader) {
	io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	var copying sync.WaitGroup
	for dst, src := range map[net.Conn]io.Reader{server: clientReader, client: serverReader} {
		copying.Go(func() {
			_, err := io.Copy(dst, src)
			if closer, ok := dst.(interface{ CloseWrite() error }); ok && err == nil {
				closer.CloseWrite()
			} else {
				client.Close()
				server.Close()
			}
		})
	}
	copying.Wait()
}
