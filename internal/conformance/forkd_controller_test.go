package conformance

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

const (
	routeCreate = "POST /v1/sandboxes"
	routeDelete = "DELETE /v1/sandboxes/{id}"
	routeBranch = "POST /v1/sandboxes/{id}/branch"
)

// newFaultyServer returns a server that injects fault into every request to route.
func newFaultyServer(t *testing.T, route string, fault rfbtest.Fault) *rfbtest.Server {
	return rfbtest.NewServer(t, &rfbtest.Options{Fault: func(r rfbtest.Request) rfbtest.Fault {
		if r.Op == route {
			return fault
		}
		return rfbtest.Fault{}
	}})
}

// A gatedServer blocks the requests to one route until open is called.
type gatedServer struct {
	*rfbtest.Server
	reached <-chan struct{}
	open    func()
	route   *atomic.Value
}

func newGatedServer(t *testing.T, route string) gatedServer {
	reached, opened := make(chan struct{}), make(chan struct{})
	reach, open := sync.OnceFunc(func() { close(reached) }), sync.OnceFunc(func() { close(opened) })
	blockedRoute := new(atomic.Value)
	blockedRoute.Store(route)
	server := rfbtest.NewServer(t, &rfbtest.Options{Fault: func(r rfbtest.Request) rfbtest.Fault {
		if r.Op == blockedRoute.Load() {
			reach()
			<-opened
		}
		return rfbtest.Fault{}
	}})
	t.Cleanup(open)
	return gatedServer{server, reached, open, blockedRoute}
}

// cancelWhileBlocked cancels call while its request is blocked, and then unblocks the request.
func (g gatedServer) cancelWhileBlocked(t *testing.T, call func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-g.reached
		cancel()
	}()
	err := call(ctx)
	assertErrorIs(t, err, context.Canceled)
	assertEqual(t, "SafeToRetry", rfb.SafeToRetry(err), false)
	g.open()
}

// newClientForHandler returns a client whose controller is handler.
func newClientForHandler(t *testing.T, opts rfb.Options, handler http.HandlerFunc) *rfb.RfbClient {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	opts.BaseURL = server.URL
	return newClient(t, &opts)
}

func newReplyHandler(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		io.WriteString(w, body)
	}
}

func newReverseProxy(t *testing.T, server *rfbtest.Server) *httputil.ReverseProxy {
	return httputil.NewSingleHostReverseProxy(must(url.Parse(server.URL))(t))
}

func runOnBothControllers(t *testing.T, test func(*testing.T, *rfbtest.Server)) {
	runOnConfigs(t, []guestConfig{{"current", rfbtest.Options{}}, {"released", rfbtest.Options{Controller: rfbtest.ReleasedController}}}, nil, test)
}

func getRequestBodies(server *rfbtest.Server, route string) (bodies []string) {
	for _, request := range server.Requests() {
		if request.Op == route {
			bodies = append(bodies, string(request.Body))
		}
	}
	return bodies
}

func assertErrorContains(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, expected one that contains %q", err, part)
		}
	}
}

func TestSandboxLifecycleOnBothControllers(t *testing.T) {
	runOnBothControllers(t, func(t *testing.T, server *rfbtest.Server) {
		ctx, client := t.Context(), server.Client()
		sb := must(client.CreateSandbox(ctx, "base", &rfb.CreateOptions{MemoryLimitMiB: 256, Prewarm: true}))(t)
		assertEqual(t, "the request", getRequestBodies(server, routeCreate), []string{
			`{"snapshot_tag":"base","n":1,"per_child_netns":false,"memory_limit_mib":256,"prewarm":true,"live_fork":false,"hugepages":false}`,
		})
		if info := sb.Info(); info.SnapshotTag != "base" || info.MemoryLimitMiB != 256 || info.CreatedAt.IsZero() {
			t.Errorf("Info() = %+v", info)
		}
		listed := must(client.ListSandboxes(ctx))(t)
		if len(listed) != 1 || !reflect.DeepEqual(listed[0].Info(), sb.Info()) {
			t.Errorf("listed %v, expected only %v", listed, sb)
		}
		connected := must(client.Connect(ctx, sb.ID(), rfb.TransportNDJSON))(t)
		requireNoError(t, sb.WriteFile(ctx, "f", []byte("mine"), nil))
		assertEqual(t, "the file", string(must(connected.ReadFile(ctx, "f"))(t)), "mine")
		var reply struct{ Pong bool }
		requireNoError(t, json.Unmarshal(must(client.PingSandbox(ctx, sb.ID()))(t), &reply))
		assertEqual(t, "pong", reply.Pong, true)

		cancelledCtx, cancel := context.WithCancel(ctx)
		cancel()
		requireNoError(t, sb.Delete(cancelledCtx))
		assertEqual(t, "remaining sandboxes", len(server.SandboxIDs()), 0)
		requireNoError(t, client.DeleteSandbox(ctx, sb.ID()))
		assertErrorIs(t, sb.Ping(ctx), rfb.ErrNotFound)
		assertErrorIs(t, getError(client.PingSandbox(ctx, sb.ID())), rfb.ErrNotFound)
		assertErrorIs(t, getError(client.Connect(ctx, sb.ID(), rfb.TransportAuto)), rfb.ErrNotFound)
		assertErrorIs(t, getError(client.CreateSandbox(ctx, "absent", nil)), rfb.ErrNotFound)
	})
}

func TestDeleteIgnoresOnlyForkd404(t *testing.T) {
	for _, body := range []string{"", "<h1>404</h1>", `{"message":"no Route matched"}`, `{"error":"Not Found","status":404}`} {
		server := newFaultyServer(t, routeDelete, rfbtest.Fault{Status: 404, Reply: []byte(body)})
		client := server.Client()
		err := newSandbox(t, client).Delete(t.Context())
		assertEqual(t, "the status", requireErrorAs[*rfb.HTTPStatusError](t, err).Status, 404)
		assertEqual(t, "ErrNotFound", errors.Is(err, rfb.ErrNotFound), false)
		requireNoError(t, client.DeleteSandbox(t.Context(), "unlisted"))

		nonForkdClient := newClientForHandler(t, rfb.Options{}, newReplyHandler(404, body))
		assertErrorContains(t, nonForkdClient.DeleteSandbox(t.Context(), "any"), "404", "FORKD_URL")
		assertErrorContains(t, nonForkdClient.DeleteSnapshot(t.Context(), "any", nil), "404", "FORKD_URL")
	}
}

func TestDeleteRetriesDroppedRequest(t *testing.T) {
	var dropped atomic.Bool
	server := rfbtest.NewServer(t, &rfbtest.Options{Fault: func(r rfbtest.Request) rfbtest.Fault {
		return rfbtest.Fault{Drop: r.Op == routeDelete && !dropped.Swap(true)}
	}})
	requireNoError(t, newSandbox(t, server.Client()).Delete(t.Context()))
	assertEqual(t, "remaining sandboxes", len(server.SandboxIDs()), 0)
}

func TestDeleteAfterCloseLeaksNoConnection(t *testing.T) {
	server := rfbtest.NewServer(t, nil)
	client, before := server.Client(), getResourceUsage()
	sb := newSandbox(t, client)
	requireNoError(t, client.Close())
	assertEqual(t, "sandboxes after Close", server.SandboxIDs(), []string{sb.ID()})
	assertErrorIs(t, getError(client.CreateSandbox(t.Context(), "base", nil)), net.ErrClosed)
	requireNoError(t, sb.Delete(t.Context()))
	waitForResourceUsage(t, before)
	assertEqual(t, "remaining sandboxes", len(server.SandboxIDs()), 0)
}

func TestClosedClientRejectsGuestCalls(t *testing.T) {
	runOnConfigs(t, mainConfigs, nil, func(t *testing.T, server *rfbtest.Server) {
		client := server.Client()
		sb := newSandbox(t, client)
		must(sb.Exec(t.Context(), []string{"true"}, nil))(t)
		requireNoError(t, client.Close())
		assertErrorIs(t, sb.Ping(t.Context()), net.ErrClosed)
		assertErrorIs(t, getError(sb.Exec(t.Context(), []string{"true"}, nil)), net.ErrClosed)
	})
}

func TestFailedCreateIsSentOnceAndReportsSafeToRetry(t *testing.T) {
	for name, c := range map[string]struct {
		fault rfbtest.Fault
		safe  bool
	}{
		"reply lost":      {rfbtest.Fault{Reset: true}, false},
		"not JSON":        {rfbtest.Fault{Status: 201, Reply: []byte("<html>")}, false},
		"no sandbox":      {rfbtest.Fault{Status: 201, Reply: []byte("[]")}, false},
		"a gateway's 503": {rfbtest.Fault{Status: 503, Reply: []byte(`{"message":"upstream went away"}`)}, false},
		"unavailable":     {rfbtest.Fault{Status: 503}, true},
		"rejected":        {rfbtest.Fault{Status: 409, Error: "not bootable"}, true},
	} {
		t.Run(name, func(t *testing.T) {
			server := newFaultyServer(t, routeCreate, c.fault)
			must(server.Client().ListSandboxes(t.Context()))(t) // so that the connection is a reused one
			err := getError(server.Client().CreateSandbox(t.Context(), "base", nil))
			requireErrorAs[rfb.RfbError](t, err)
			assertEqual(t, "SafeToRetry", rfb.SafeToRetry(err), c.safe)
			assertEqual(t, "creates", countRequests(server, routeCreate), 1)
		})
	}
}

func TestClientSendsBearerToken(t *testing.T) {
	server := rfbtest.NewServer(t, nil)
	list := func(token string) error {
		return getError(newClient(t, &rfb.Options{BaseURL: server.URL, Token: token}).ListSandboxes(t.Context()))
	}
	assertErrorContains(t, list(""), "401", "missing bearer token", "FORKD_TOKEN")
	assertErrorContains(t, list("not-the-token"), "401", "invalid bearer token")
	requireNoError(t, list(server.Token+"\r\n"))

	t.Setenv("FORKD_URL", server.URL)
	t.Setenv("FORKD_TOKEN", server.Token+"\n")
	must(newClient(t, nil).ListSandboxes(t.Context()))(t)
	assertErrorContains(t, list("the-option-wins"), "401")
}

func TestClientVerifiesTLSCertificate(t *testing.T) {
	server := rfbtest.NewServer(t, &rfbtest.Options{Remote: true})
	gateway := httptest.NewUnstartedServer(newReverseProxy(t, server))
	gateway.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	gateway.StartTLS()
	defer gateway.Close()

	opts := &rfb.Options{BaseURL: gateway.URL, Token: server.Token}
	err := getError(newClient(t, opts).CreateSandbox(t.Context(), "base", nil))
	assertErrorContains(t, requireErrorAs[*rfb.TransportError](t, err), "certificate")
	assertEqual(t, "SafeToRetry", rfb.SafeToRetry(err), true)
	assertEqual(t, "requests to an untrusted server", len(server.Requests()), 0)

	opts.HTTPTransport = gateway.Client().Transport
	requireNoError(t, newSandbox(t, newClient(t, opts)).Ping(t.Context()))
}

func TestClientDoesNotFollowRedirects(t *testing.T) {
	server := rfbtest.NewServer(t, nil)
	for _, status := range []int{301, 302, 307, 308} {
		client := newClientForHandler(t, rfb.Options{Token: server.Token}, func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, server.URL+r.URL.Path, status)
		})
		for _, err := range []error{getError(client.ListSnapshots(t.Context())), getError(client.CreateSandbox(t.Context(), "base", nil))} {
			assertEqual(t, "the status", requireErrorAs[*rfb.HTTPStatusError](t, err).Status, status)
		}
	}
	assertEqual(t, "requests to the redirects' target", len(server.Requests()), 0)
}

func TestHTTPStatusErrorExtractsMessage(t *testing.T) {
	for body, expected := range map[string]string{
		`{"error":"n must be ≥ 1","extra":1}`: "n must be ≥ 1",
		`{"error":7}`:                         `{"error":7}`,
		"Failed to parse the request body":    "Failed to parse the request body",
		strings.Repeat("文", 2000):             strings.Repeat("文", 1024),
		"":                                    "Bad Request",
	} {
		err := getError(newClientForHandler(t, rfb.Options{}, newReplyHandler(400, body)).ListSnapshots(t.Context()))
		assertEqual(t, "the message", requireErrorAs[*rfb.HTTPStatusError](t, err).Message, expected)
	}
}

func TestClientRedactsTokensInErrorsAndLogs(t *testing.T) {
	const secret = "hunter2"
	var log bytes.Buffer
	opts := rfb.Options{
		Token: secret + "-controller", AgentToken: secret + "-agent",
		Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}
	values := []any{opts, &opts, getError(rfb.NewClient(&rfb.Options{Token: secret + "\nx"})), getError(rfb.NewClient(&rfb.Options{BaseURL: "http://u:" + secret + "@h"}))}
	for _, echo := range []string{
		"HTTP/1.1 401 No\r\n\r\n{\"error\":\"bad %s\"}",
		"HTTP/1.1 500 No\r\n\r\n" + strings.Repeat(".", 1005) + "%s", // truncated inside the token
		"%s\r\n\r\n",
	} {
		client := newClientForHandler(t, opts, func(w http.ResponseWriter, r *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				fmt.Fprintf(conn, echo, r.Header.Get("Authorization"))
				conn.Close()
			}
		})
		err := getError(client.ListSandboxes(t.Context()))
		assertErrorContains(t, err, "[redacted]")
		values = append(values, client, err, must(client.Attach("127.0.0.1:1", rfb.TransportNDJSON))(t))
	}
	if !strings.Contains(log.String(), "/v1/sandboxes") {
		t.Errorf("the log lacks the requests: %q", &log)
	}
	for _, value := range append(values, log.String()) {
		if text := fmt.Sprintf("%v %+[1]v %#[1]v %[1]s", value); strings.Contains(text, secret) {
			t.Errorf("a %T exposes the secret: %s", value, text)
		}
	}
}

func TestClientTimeoutExcludesCreate(t *testing.T) {
	server := newGatedServer(t, routeCreate)
	proxy := newReverseProxy(t, server.Server)
	client := newClientForHandler(t, rfb.Options{Token: server.Token, Timeout: 500 * time.Millisecond}, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			<-r.Context().Done()
		} else {
			proxy.ServeHTTP(w, r)
		}
	})
	created := make(chan error, 1)
	go func() { created <- getError(client.CreateSandbox(t.Context(), "base", nil)) }()
	select {
	case <-server.reached:
	case err := <-created:
		t.Fatalf("CreateSandbox returned early: %v", err)
	}
	// The list starts after the create, so by its timeout the create is older than that.
	assertErrorIs(t, requireErrorAs[*rfb.TransportError](t, getError(client.ListSnapshots(t.Context()))), context.DeadlineExceeded)
	server.open()
	requireNoError(t, <-created)
}

func TestCancelledCreateIsRolledBack(t *testing.T) {
	server := newGatedServer(t, routeCreate)
	client := server.Client()
	server.cancelWhileBlocked(t, func(ctx context.Context) error { return getError(client.CreateSandboxes(ctx, "base", 3, nil)) })
	requireNoError(t, client.Close())
	assertEqual(t, "creates", countRequests(server.Server, routeCreate), 1)
	assertEqual(t, "deletes", countRequests(server.Server, routeDelete), 3)
	assertEqual(t, "remaining sandboxes", len(server.SandboxIDs()), 0)
}

func TestCloseReportsFailedRollback(t *testing.T) {
	server := rfbtest.NewServer(t, nil)
	proxy, left := newReverseProxy(t, server), make(chan struct{})
	ctx, cancel := context.WithCancel(t.Context())
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodDelete {
			newReplyHandler(500, `{"error":"registry remove: disk full"}`)(w, r)
			return
		}
		cancel()
		<-left
		proxy.ServeHTTP(w, r)
	}))
	defer gateway.Close()
	client := must(rfb.NewClient(&rfb.Options{BaseURL: gateway.URL, Token: server.Token}))(t)
	assertErrorIs(t, getError(client.CreateSandbox(ctx, "base", nil)), context.Canceled)
	close(left)
	err := client.Close()
	assertErrorContains(t, err, "disk full", server.SandboxIDs()[0])
}

func TestGroupRuns200SandboxesConcurrently(t *testing.T) {
	const n = 200
	var started atomic.Int64
	finish := make(chan struct{})
	server := rfbtest.NewServer(t, &rfbtest.Options{Handler: func(ctx context.Context, cmd *rfbtest.Command) int {
		started.Add(1)
		select {
		case <-finish:
		case <-ctx.Done():
		}
		io.WriteString(cmd.Stdout, cmd.Sandbox)
		return 0
	}})
	ctx, client := t.Context(), server.Client()
	all := must(client.CreateSandboxes(ctx, "base", n+1, nil))(t)
	busy, idle := all[:n], all[n]
	ran := make(chan error, 1)
	go func() {
		ran <- busy.Each(ctx, func(ctx context.Context, _ int, sb *rfb.Sandbox) error {
			result, err := sb.Exec(ctx, []string{"work"}, nil)
			if err == nil && result.StdoutText() != sb.ID() {
				err = fmt.Errorf("answered by %q", result.Stdout)
			}
			return err
		})
	}()
	waitUntil(t, "every command has started", func() bool { return started.Load() == n })
	requireNoError(t, busy[0].Ping(ctx))
	requireNoError(t, idle.Delete(ctx))
	close(finish)
	requireNoError(t, <-ran)
	requireNoError(t, busy.Delete(ctx))
	assertEqual(t, "creates", countRequests(server, routeCreate), 1)
	assertEqual(t, "remaining sandboxes", len(server.SandboxIDs()), 0)
}

func TestDeletedSandboxReturnsErrNotFound(t *testing.T) {
	runOnConfigs(t, mainConfigs, nil, func(t *testing.T, server *rfbtest.Server) {
		ctx, client := t.Context(), server.Client()
		id := newSandbox(t, client).ID()
		used, unused := must(client.Connect(ctx, id, ""))(t), must(client.Connect(ctx, id, ""))(t)
		stream := must(used.Stream(ctx, []string{"sleep", "600"}, nil))(t)
		must(stream.Next())(t)
		must(used.Ls(ctx, "."))(t)
		requireNoError(t, newClient(t, server.ClientOptions()).DeleteSandbox(ctx, id))
		requireNoError(t, stream.Close())
		for _, sb := range []*rfb.Sandbox{used, unused} {
			for _, err := range []error{
				sb.Ping(ctx), getError(sb.Exec(ctx, []string{"true"}, nil)), sb.Command(ctx, "true").Run(),
				getError(sb.ReadFile(ctx, "f")), sb.WriteFile(ctx, "f", nil, nil),
				getError(sb.Branch(ctx, nil)), getError(sb.Fork(ctx, 1, nil)),
			} {
				assertErrorIs(t, err, rfb.ErrNotFound)
			}
			requireNoError(t, sb.Delete(ctx))
		}
	})
}

func TestCreateOnBusyHostSuggestsPerChildNetns(t *testing.T) {
	const later = "shared-TAP spawns with n>1 are not supported"
	sharedTap := rfbtest.NewServer(t, &rfbtest.Options{SharedTap: true})
	newSandbox(t, sharedTap.Client())
	for _, c := range []struct {
		server *rfbtest.Server
		status int
		text   string
	}{{sharedTap, 500, "Resource busy"}, {newFaultyServer(t, routeCreate, rfbtest.Fault{Status: 503, Error: later}), 503, later}} {
		before := countRequests(c.server, routeCreate)
		err := getError(c.server.Client().CreateSandbox(t.Context(), "base", nil))
		assertEqual(t, "the status", requireErrorAs[*rfb.HTTPStatusError](t, err).Status, c.status)
		assertErrorContains(t, err, c.text, "PerChildNetns")
		assertEqual(t, "creates", countRequests(c.server, routeCreate)-before, 1)
	}
	must(sharedTap.Client().CreateSandbox(t.Context(), "base", &rfb.CreateOptions{PerChildNetns: true}))(t)
	must(sharedTap.Client().CreateSandboxes(t.Context(), "base", 2, nil))(t)
}

func TestInvalidControllerInputSendsNoRequest(t *testing.T) {
	server := rfbtest.NewServer(t, nil)
	ctx, client := t.Context(), server.Client()
	errs := []error{
		getError(client.Snapshot(ctx, "..")), getError(client.WaitSnapshot(ctx, "")), client.DeleteSnapshot(ctx, ".", nil),
		getError(client.CreateSandboxes(ctx, "base", 0, nil)), getError(client.CreateSandboxes(ctx, "base", 1001, nil)),
		getError(client.CreateSandbox(ctx, "base", &rfb.CreateOptions{Transport: "grpc"})),
		client.DeleteSnapshot(ctx, "base", &rfb.DeleteSnapshotOptions{Cascade: true, Force: true}),
		getError(client.CreateSnapshot(ctx, "new", "kernel", "rootfs", &rfb.CreateSnapshotOptions{BootWait: time.Hour})),
	}
	for _, id := range []string{"../snapshots/base", "a/b", "a?x", "", "a\n", strings.Repeat("a", 129)} {
		errs = append(errs, client.DeleteSandbox(ctx, id), getError(client.PingSandbox(ctx, id)), getError(client.Connect(ctx, id, "")))
	}
	for _, err := range errs {
		requireErrorAs[*rfb.ValidationError](t, err)
	}
	assertEqual(t, "requests", len(server.Requests()), 0)

	// The controller validates tags. The client only escapes them as one path segment.
	assertErrorContains(t, client.DeleteSnapshot(ctx, "base?cascade=true", nil), "400")
	assertEqual(t, "the path", server.Requests()[0].Path, "/v1/snapshots/base%3Fcascade=true")
}

func TestNewClientNormalizesBaseURL(t *testing.T) {
	server := rfbtest.NewServer(t, nil)
	gateway := httptest.NewServer(http.StripPrefix("/api/forkd", newReverseProxy(t, server)))
	defer gateway.Close()
	for _, baseURL := range []string{
		server.URL + "/", " " + server.URL + " \n", strings.ToUpper(server.URL), gateway.URL + "/api/forkd", gateway.URL + "/api/forkd/",
	} {
		opts := server.ClientOptions()
		opts.BaseURL = baseURL
		requireNoError(t, newSandbox(t, newClient(t, opts)).Ping(t.Context()))
	}
	for _, baseURL := range []string{"localhost:8889", "ftp://host", "http://", "http://host:99999", "http://host/?x=1"} {
		requireErrorAs[*rfb.ValidationError](t, getError(rfb.NewClient(&rfb.Options{BaseURL: baseURL})))
	}
}

func TestConnectDialsIPv6GuestAddress(t *testing.T) {
	listener, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skip(err)
	}
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			conn.Read(make([]byte, 100))
			io.WriteString(conn, `{"pong":true}`+"\n")
		}
	}()
	client := newClientForHandler(t, rfb.Options{}, newReplyHandler(200, fmt.Sprintf(`[{"id":"sb","guest_addr":%q}]`, listener.Addr())))
	requireNoError(t, must(client.Connect(t.Context(), "sb", rfb.TransportAuto))(t).Ping(t.Context()))
}

func TestClientIgnoresUnknownReplyFields(t *testing.T) {
	server := rfbtest.NewServer(t, &rfbtest.Options{Remote: true})
	proxy := newReverseProxy(t, server)
	proxy.ModifyResponse = func(resp *http.Response) error {
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		resp.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte(`{"`), []byte(`{"novel":{"id":[1,null]},"`))))
		resp.Header.Del("Content-Length")
		return err
	}
	ctx, client := t.Context(), newClientForHandler(t, rfb.Options{Token: server.Token}, proxy.ServeHTTP)
	assertEqual(t, "the snapshot", must(client.WaitSnapshot(ctx, "base"))(t), must(server.Client().Snapshot(ctx, "base"))(t))
	sb := newSandbox(t, client)
	assertEqual(t, "the record", sb.Info(), must(server.Client().Connect(ctx, sb.ID(), ""))(t).Info())
	assertEqual(t, "the output", must(sb.Exec(ctx, []string{"echo", "hi"}, nil))(t).StdoutText(), "hi\n")
	requireNoError(t, slices.Concat(must(sb.Fork(ctx, 1, nil))(t), rfb.Group{sb}).Delete(ctx))
	assertErrorIs(t, getError(client.PingSandbox(ctx, sb.ID())), rfb.ErrNotFound)
}
