package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"testing"
)

// newFakeResolver resolves literals, and the names of addresses.
func newFakeResolver(addresses map[string]string) func(context.Context, string, string) ([]netip.Addr, error) {
	return func(_ context.Context, _, host string) ([]netip.Addr, error) {
		if address, isKnown := addresses[host]; isKnown {
			host = address
		}
		address, err := netip.ParseAddr(host)
		return []netip.Addr{address}, err
	}
}

// The policy dials nothing, so these addresses are only data.
func TestPolicyChecksNamePortAndAddress(t *testing.T) {
	const public = "203.0.113.7"
	lookUp := newFakeResolver(map[string]string{
		"a.test": public, "b.test": public, "sub.a.test": public, "xa.test": public, "loopback.test": "127.0.0.1", "private.test": "192.168.7.7",
	})
	for _, test := range []struct {
		allowed, target string
		isAllowed       bool
	}{
		{"a.test", "a.test:443", true}, {"a.test", "A.Test.:8080", true}, {"a.test", "b.test:443", false}, {"a.test", "sub.a.test:443", false},
		{"a.test:443", "a.test:443", true}, {"a.test:443", "a.test:22", false}, {"", "a.test:443", false}, {"a.test", public + ":443", false},
		{"*.a.test", "sub.a.test:443", true}, {"*.a.test", "a.test:443", false}, {"*.a.test", "xa.test:443", false},
		{"loopback.test", "loopback.test:80", false}, {"loopback.test 127.0.0.1", "loopback.test:80", true}, {"private.test", "private.test:80", false},
		{"*", "a.test:443", true}, {"*", public + ":443", true}, {"*", "loopback.test:80", false}, {"*", "[::1]:80", false}, {"*", "[::ffff:127.0.0.1]:80", false},
		{"*", "169.254.7.7:80", false}, {"*", "100.64.7.7:80", false}, {"*", "0.0.0.0:80", false}, {"*", "[64:ff9b::7f00:1]:80", false},
		{"*", "2130706433:80", false}, {"*", "0x7f.1:80", false}, {"127.0.0.2:81", "127.0.0.2:81", true}, {"127.0.0.2:81", "127.0.0.2:82", false},
	} {
		host, port, _ := net.SplitHostPort(test.target)
		_, err := (&policy{strings.Fields(test.allowed), lookUp}).resolve(t.Context(), host, port)
		if test.isAllowed && err != nil || !test.isAllowed && !errors.Is(err, errBlocked) {
			t.Errorf("%s with %q: got error %v, expected allowed: %v", test.target, test.allowed, err, test.isAllowed)
		}
	}
}

// startProxy returns the URL of a proxy that resolves no name.
func startProxy(t *testing.T, upstream *url.URL, allowedHosts ...string) *url.URL {
	server := New(allowedHosts, func(string) {})
	server.policy.lookUp, server.getUpstream = newFakeResolver(nil), http.ProxyURL(upstream)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			server.ServeConn(conn)
		}
	}()
	t.Cleanup(func() {
		listener.Close()
		<-done
		server.Close()
	})
	return &url.URL{Scheme: "http", Host: listener.Addr().String()}
}

func postThrough(proxy *url.URL, origin *httptest.Server, target string) string {
	transport := origin.Client().Transport.(*http.Transport).Clone()
	transport.Proxy = http.ProxyURL(proxy)
	defer transport.CloseIdleConnections()
	response, err := (&http.Client{Transport: transport}).Post(target, "text/plain", strings.NewReader("body"))
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func TestProxyForwardsRequestsAndTunnels(t *testing.T) {
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { io.Copy(w, r.Body) })
	for _, origin := range []*httptest.Server{httptest.NewServer(echo), httptest.NewTLSServer(echo)} {
		defer origin.Close()
		direct := startProxy(t, nil, "127.0.0.1")
		for name, proxy := range map[string]*url.URL{"direct": direct, "through an upstream": startProxy(t, direct, "127.0.0.1")} {
			if got := postThrough(proxy, origin, origin.URL); got != "body" {
				t.Errorf("%s to %s: got %q, expected the body", name, origin.URL, got)
			}
		}
		if got := postThrough(startProxy(t, direct, "other.test"), origin, origin.URL); !strings.Contains(got, "Network.AllowedHosts") {
			t.Errorf("blocked %s: got %q, expected the option's name", origin.URL, got)
		}
	}
}

func TestUpstreamReceivesTheHostsCredentials(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		io.WriteString(w, r.RequestURI+" "+r.Header.Get("Proxy-Authorization"))
	}))
	defer upstream.Close()
	address := &url.URL{Scheme: "http", Host: upstream.Listener.Addr().String(), User: url.UserPassword("u", "p")}
	if got, expected := postThrough(startProxy(t, address, "a.test"), upstream, "http://a.test/x"), "http://a.test/x Basic dTpw"; got != expected {
		t.Errorf("got %q, expected %q", got, expected)
	}
}
