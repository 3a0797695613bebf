package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rfb/rfb"
)

// portServerScript prints its port. A connection's first byte selects the service.
const portServerScript = `
import os, socket, threading, time
def serve(conn):
    service = conn.recv(1)
    if service == b"G":
        request = conn.makefile("rb")
        while request.readline().strip():
            pass
        conn.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + open("data", "rb").read())
    elif service == b"e":
        for data in iter(lambda: conn.recv(65536), b""):
            conn.sendall(data)
        conn.sendall(b"eof")
    elif service == b"s":
        while not os.path.exists("go"):
            time.sleep(0.05)
        size = sum(map(len, iter(lambda: conn.recv(65536), b"")))
        with open("size", "w") as file:
            file.write(str(size))
    conn.close()
server = socket.create_server(("127.0.0.1", 0), backlog=128)
print(server.getsockname()[1], flush=True)
while True:
    threading.Thread(target=serve, args=server.accept()[:1]).start()
`

// The services of portServerScript, besides HTTP.
const (
	echoService = "e" // echoes, and sends "eof" after EOF
	sinkService = "s" // reads once the file "go" exists, and stores the byte count in "size"
)

func (s *testSandbox) startPortServer(t *testing.T) int {
	port, job := s.startPortServerJob(t)
	t.Cleanup(func() { requireNoError(t, job.Kill(context.Background())) })
	return port
}

func (s *testSandbox) startPortServerJob(t *testing.T) (port int, job *rfb.Job) {
	s.skipRepeatedColumn(t)
	job, err := s.StartJob(t.Context(), []string{"python3", "-IS", "-c", portServerScript}, &rfb.JobOptions{Dir: s.dir})
	if errors.Is(err, os.ErrNotExist) {
		t.Skip("needs python3 in the sandbox")
	}
	requireNoError(t, err)
	var stdout []byte
	waitUntil(t, "the server prints its port", func() bool {
		time.Sleep(50 * time.Millisecond)
		stdout = must(job.ReadOutput(t.Context(), rfb.JobCursor{}, 0))(t).Stdout
		return bytes.HasSuffix(stdout, []byte("\n"))
	})
	port = must(strconv.Atoi(string(bytes.TrimSpace(stdout))))(t)
	requireNoError(t, job.WaitForPort(t.Context(), port))
	return port, job
}

type halfCloser interface {
	net.Conn
	CloseWrite() error
}

// dialService cancels the dial's context, which the connection must outlive.
func (s *testSandbox) dialService(t *testing.T, port int, service string) halfCloser {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	conn := must(s.DialPort(ctx, port))(t)
	t.Cleanup(func() { conn.Close() })
	must(io.WriteString(conn, service))(t)
	return conn.(halfCloser)
}

// reserveClosedPort returns a port that this test binds without listening. A fake guest shares this host's ports.
func reserveClosedPort(t *testing.T) int {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}}
	conn := must(dialer.Dial("tcp", listener.Addr().String()))(t)
	t.Cleanup(func() { requireNoError(t, errors.Join(conn.Close(), listener.Close())) })
	return conn.LocalAddr().(*net.TCPAddr).Port
}

func assertEcho(t *testing.T, conn net.Conn, data []byte) {
	t.Helper()
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() { conn.Write(data) }) // a failure also fails the read
	response := make([]byte, len(data))
	if _, err := io.ReadFull(conn, response); err != nil || !bytes.Equal(response, data) {
		t.Errorf("got error %v or different bytes, expected an echo of %d bytes", err, len(data))
		conn.Close()
	}
}

var _ = registerBehaviors([]behavior{
	{"DialPort gives concurrent connections", []string{"DialPort"}, func(t *testing.T, s *testSandbox) {
		port := s.startPortServer(t)
		conns, clients := make([]net.Conn, s.scaleDown(50)), new(sync.WaitGroup)
		errs := make([]error, len(conns))
		for index := range conns {
			clients.Go(func() { conns[index], errs[index] = s.DialPort(t.Context(), port) })
		}
		clients.Wait()
		requireNoError(t, errors.Join(errs...))
		for index, conn := range conns {
			clients.Go(func() {
				defer conn.Close()
				_, writeErr := fmt.Fprint(conn, echoService, index)
				closeErr := conn.(halfCloser).CloseWrite()
				response, readErr := io.ReadAll(conn)
				assertEqual(t, "error", errors.Join(writeErr, closeErr, readErr), nil)
				assertEqual(t, "response", string(response), fmt.Sprint(index, "eof"))
			})
		}
		clients.Wait()
	}},
	{"DialPort serves an HTTP download that ends at EOF", []string{"DialPort"}, func(t *testing.T, s *testSandbox) {
		data := must(io.ReadAll(newRandomReader(s.scaleDown(3 << 20))))(t)
		requireNoError(t, s.WriteFile(t.Context(), s.joinPath("data"), data, nil))
		port, transport := s.startPortServer(t), newUnpooledTransport()
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return s.DialPort(ctx, port) }
		response := must((&http.Client{Transport: transport}).Get("http://sandbox.invalid/data"))(t)
		defer response.Body.Close()
		assertEqual(t, "equal", bytes.Equal(must(io.ReadAll(response.Body))(t), data), true)
	}},
	{"a duplex connection survives idle time and deadlines", []string{"DialPort"}, func(t *testing.T, s *testSandbox) {
		conn := s.dialService(t, s.startPortServer(t), echoService)
		idleTime := 1200 * time.Millisecond
		if *fullSize {
			idleTime = 70 * time.Second // longer than a poll, a start call and a lease
		}
		for index := range s.scaleDown(20) {
			assertEcho(t, conn, fmt.Append(nil, "message ", index))
		}
		requireNoError(t, conn.SetDeadline(time.Now().Add(idleTime)))
		err := getError(conn.Read(make([]byte, 1)))
		assertErrorIs(t, err, os.ErrDeadlineExceeded)
		assertEqual(t, "Timeout", requireErrorAs[net.Error](t, err).Timeout(), true)
		assertErrorIs(t, getError(conn.Write([]byte("unsent"))), os.ErrDeadlineExceeded)
		requireNoError(t, conn.SetDeadline(time.Time{}))
		assertEcho(t, conn, must(io.ReadAll(newRandomReader(s.scaleDown(2<<20))))(t))
		requireNoError(t, conn.CloseWrite())
		assertErrorIs(t, getError(conn.Write([]byte("unsent"))), syscall.EPIPE)
		assertEqual(t, "rest", string(must(io.ReadAll(conn))(t)), "eof")
		requireNoError(t, conn.Close())
		assertErrorIs(t, getError(conn.Read(make([]byte, 1))), net.ErrClosed)
	}},
	{"Write waits for a server that is not reading, and Close delivers the rest", []string{"DialPort"}, func(t *testing.T, s *testSandbox) {
		const maxBufferedSize = 64 << 20
		conn, chunk, total := s.dialService(t, s.startPortServer(t), sinkService), make([]byte, 1<<20), 0
		for err := error(nil); !errors.Is(err, os.ErrDeadlineExceeded); {
			requireNoError(t, errors.Join(err, conn.SetWriteDeadline(time.Now().Add(500*time.Millisecond))))
			var size int
			size, err = conn.Write(chunk)
			if total += size; total > maxBufferedSize {
				t.Fatalf("wrote %d unread bytes, expected at most %d", total, maxBufferedSize)
			}
		}
		requireNoError(t, s.WriteFile(t.Context(), s.joinPath("go"), nil, nil))
		requireNoError(t, conn.Close())
		var size []byte
		waitUntil(t, "the server has read EOF", func() bool {
			time.Sleep(100 * time.Millisecond)
			size, _ = s.ReadFile(t.Context(), s.joinPath("size"))
			return len(size) > 0
		})
		assertEqual(t, "size", string(size), strconv.Itoa(total))
	}},
	{"WaitForPort fails early with the job's output", []string{"DialPort"}, func(t *testing.T, s *testSandbox) {
		err := s.startScriptJob(t, "echo address in use >&2; exit 3").WaitForPort(t.Context(), reserveClosedPort(t))
		if requireErrorAs[*rfb.ExitError](t, err).ExitCode() != 3 || !strings.Contains(err.Error(), "address in use") {
			t.Errorf("got %v, expected exit status 3 and the job's stderr", err)
		}
	}},
}...)

// listResources returns the sandbox's processes and temporary files. A fake's
// processes are those with its HOME. Two listings share nothing of their own.
// It omits a running job's monitor's "sleep 4.00", which is replaced regularly.
func (s *testSandbox) listResources(t *testing.T) []string {
	const script = `for file in $(grep -lszxF "HOME=$HOME" /proc/[0-9]*/environ); do grep -Lszx '[0-9]\.[0-9][0-9]' "${file%/*}/cmdline"; done
		ls -d "${TMPDIR:-/tmp}"/.rfb-* .rfb-*; exit 0`
	first := strings.Fields(string(must(s.Command(t.Context(), "sh", "-c", script).Output())(t)))
	second := strings.Fields(string(must(s.Command(t.Context(), "sh", "-c", script).Output())(t)))
	return slices.DeleteFunc(first, func(name string) bool { return !slices.Contains(second, name) })
}

// assertNoInteractiveLeaks ends connections and commands with live stdin in each way. Nothing else may use the sandbox.
func assertNoInteractiveLeaks(t *testing.T, s *testSandbox, reconnect func(*rfb.RfbClient) *rfb.Sandbox, options *rfb.Options) {
	if s.guest = must(s.Guest(t.Context()))(t); !s.hasFeature(t, "DialPort") {
		t.Skip("requires DialPort")
	}
	port, before := s.startPortServer(t), s.listResources(t)
	other := &testSandbox{client: newClient(t, options)}
	other.Sandbox = reconnect(other.client)
	assertErrorIs(t, getError(other.DialPort(t.Context(), reserveClosedPort(t))), syscall.ECONNREFUSED)
	closed, abandoned := other.dialService(t, port, echoService), other.dialService(t, port, echoService)
	assertEcho(t, abandoned, []byte("x"))
	requireNoError(t, closed.Close())

	cmd := other.Command(t.Context(), "head", "-c", "1")
	cmd.Stdin = newRandomReader(1 << 50)
	requireNoError(t, cmd.Run())
	ctx, cancel := context.WithCancel(t.Context())
	cmd = other.Command(ctx, "sh", "-c", "head -c 1 >/dev/null; echo read; exec sleep 600")
	cmd.Stdin = newRandomReader(1 << 50)
	startAndReadLines(t, cmd, 1)
	cancel()
	assertErrorIs(t, cmd.Wait(), context.Canceled)
	requireNoError(t, other.client.Close())

	var leaked []string
	defer func() { assertEqual(t, "leaked", leaked, []string{}) }()
	waitUntil(t, "no new process or file remains", func() bool {
		leaked = slices.DeleteFunc(s.listResources(t), func(name string) bool { return slices.Contains(before, name) })
		return len(leaked) == 0
	})
}

func TestConnectionsAndLiveStdinLeaveNothingInGuest(t *testing.T) {
	t.Parallel()
	runOnTargets(t, func(t *testing.T, target target, host testHost) {
		sb := must(newClient(t, host.options).CreateSandbox(t.Context(), target.tag, nil))(t)
		reconnect := func(client *rfb.RfbClient) *rfb.Sandbox {
			return must(client.Connect(t.Context(), sb.ID(), rfb.TransportAuto))(t)
		}
		assertNoInteractiveLeaks(t, &testSandbox{Sandbox: sb, target: target}, reconnect, host.options)
	})
}

func TestRealGuestKeepsNothingOfConnectionsAndLiveStdin(t *testing.T) {
	addr, options := os.Getenv("RFB_TEST_GUEST"), &rfb.Options{AgentToken: realAgentToken}
	if addr == "" {
		t.Skip("RFB_TEST_GUEST is not set")
	}
	attach := func(client *rfb.RfbClient) *rfb.Sandbox {
		return must(client.Attach(addr, rfb.Transport(os.Getenv("RFB_TEST_TRANSPORT"))))(t)
	}
	target := target{minimalImage: os.Getenv("RFB_TEST_BARE") != ""}
	assertNoInteractiveLeaks(t, &testSandbox{Sandbox: attach(newClient(t, options)), target: target}, attach, options)
}
