package conformance

import (
	"bytes"
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

// These tests cover faults reported against other sandbox SDKs that need a faulty
// server. The cases that need none are in the behavior suite.

var fullSize = flag.Bool("full", false, "run the size, fault and soak tests at full scale")

func selectScale[T any](quick, full T) T {
	if *fullSize {
		return full
	}
	return quick
}

// newSwitchableHook returns a Fault hook that injects fault into guest commands while on is true.
func newSwitchableHook(fault rfbtest.Fault) (on *atomic.Bool, hook func(rfbtest.Request) rfbtest.Fault) {
	on = new(atomic.Bool)
	return on, func(r rfbtest.Request) rfbtest.Fault {
		if on.Load() && (r.Op == "exec" || r.Op == "stream") {
			return fault
		}
		return rfbtest.Fault{}
	}
}

// runConcurrentlyOnConfigs is runOnConfigs for tests that mostly wait. It ignores -parallel, which counts CPUs.
func runConcurrentlyOnConfigs(t *testing.T, paths []guestConfig, test func(*testing.T, rfbtest.Options)) {
	skipUnlessLinux(t)
	done := make(chan bool)
	for _, p := range paths {
		go func() { done <- t.Run(p.name, func(t *testing.T) { test(t, p.options) }) }()
	}
	for range paths {
		<-done
	}
}

func TestExecOnUnresponsiveGuestTimesOut(t *testing.T) {
	t.Parallel()
	runConcurrentlyOnConfigs(t, mainConfigs, func(t *testing.T, options rfbtest.Options) {
		var unresponsive *atomic.Bool
		unresponsive, options.Fault = newSwitchableHook(rfbtest.Fault{Delay: time.Hour})
		server := rfbtest.NewServer(t, &options)
		clientOptions := server.ClientOptions()
		clientOptions.Timeout = 2 * time.Second
		sb := newSandbox(t, newClient(t, clientOptions))
		must(sb.Exec(t.Context(), []string{"true"}, nil))(t)
		unresponsive.Store(true)

		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		byContext := getError(sb.Exec(ctx, []string{"true"}, &rfb.ExecOptions{Timeout: time.Hour}))
		byCommand := getError(sb.Exec(t.Context(), []string{"true"}, &rfb.ExecOptions{Timeout: time.Second}))
		for _, err := range []error{byContext, byCommand} {
			requireErrorAs[*rfb.TransportError](t, err)
			assertErrorIs(t, err, context.DeadlineExceeded)
			assertEqual(t, "SafeToRetry", rfb.SafeToRetry(err), false)
		}
	})
}

func TestClientTimeoutExcludesCommands(t *testing.T) {
	t.Parallel()
	runConcurrentlyOnConfigs(t, mainConfigs, func(t *testing.T, options rfbtest.Options) {
		clientOptions := rfbtest.NewServer(t, &options).ClientOptions()
		clientOptions.Timeout = time.Second
		sb := newSandbox(t, newClient(t, clientOptions))
		result := must(sb.Exec(t.Context(), []string{"sh", "-c", "sleep 3; echo ok"}, &rfb.ExecOptions{Timeout: 10 * time.Second}))(t)
		assertEqual(t, "Exec", result.StdoutText(), "ok\n")
		assertEqual(t, "Command", string(must(sb.Command(t.Context(), "sh", "-c", "sleep 2; echo ok").Output())(t)), "ok\n")
	})
}

func TestCommandReadsOutputCoalescedWithClose(t *testing.T) {
	for transport, replies := range map[rfb.Transport][]string{
		rfb.TransportNDJSON: {`{"stream":"started"}`, `{"out":"all"}`, `{"exit_code":0}`},
		rfb.TransportZBRT:   {"04 00 00000003616c6c", "05 00000000 00"},
	} {
		sb := attachScriptedGuest(t, transport, func(guest *scriptedPeer) {
			if guest.framed {
				guest.runHandshake()
			}
			if guest.readRequest() == `{"action":"ping"}` {
				guest.runSteps(`< {"pong":true}`, "> *")
			}
			var all []byte
			for _, reply := range replies {
				all = append(all, guest.encodeReply(reply)...)
			}
			guest.Write(all)
			guest.Close()
		})
		for range 1000 {
			assertEqual(t, "output", string(must(sb.Command(t.Context(), "x").Output())(t)), "all")
		}
	}
}

func TestExecIsNotResentAfterConnectionReset(t *testing.T) {
	hook := func(r rfbtest.Request) rfbtest.Fault {
		return rfbtest.Fault{Reset: r.Op == "exec" && bytes.Contains(r.Body, []byte("echo ran"))}
	}
	runOnConfigs(t, mainConfigs, hook, func(t *testing.T, server *rfbtest.Server) {
		sb := newSandbox(t, server.Client())
		must(sb.Exec(t.Context(), []string{"true"}, nil))(t)
		err := getError(sb.Exec(t.Context(), []string{"sh", "-c", "echo ran >>runs"}, nil))
		if guest := must(sb.Guest(t.Context()))(t); guest.Agent == rfb.AgentStock || guest.Transport == rfb.TransportController {
			requireNoError(t, err) // a poll or a new connection recovers the result
		} else {
			requireErrorAs[rfb.RfbError](t, err)
			assertEqual(t, "SafeToRetry", rfb.SafeToRetry(err), false)
		}
		assertEqual(t, "runs", string(must(os.ReadFile(filepath.Join(server.Dir(sb.ID()), "runs")))(t)), "ran\n")
	})
}

// A heapMonitor counts the bytes written to it, and samples the live heap every 8 MiB.
type heapMonitor struct {
	written, start int64
	growth         []int64
}

func newHeapMonitor() *heapMonitor { return &heapMonitor{start: getLiveHeapBytes()} }

func (w *heapMonitor) Write(p []byte) (int, error) {
	const interval = 8 << 20
	before := w.written
	if w.written += int64(len(p)); w.written/interval != before/interval {
		w.growth = append(w.growth, getLiveHeapBytes()-w.start)
	}
	return len(p), nil
}

func (w *heapMonitor) assertConstantMemory(t *testing.T, size int64) {
	t.Helper()
	w.assertNothingRetained(t, size)
	if peak := slices.Max(w.growth); peak > 64<<20 { // the server's heap counts too
		t.Errorf("the heap grew by %d MiB at its peak", peak>>20)
	}
}

// assertNothingRetained checks the lowest sample of the last third: the server's buffers
// are transient in the same heap, while retained data appears in every sample.
func (w *heapMonitor) assertNothingRetained(t *testing.T, size int64) {
	t.Helper()
	if w.written != size {
		t.Fatalf("got %d bytes, expected %d", w.written, size)
	}
	if retained := slices.Min(w.growth[len(w.growth)*2/3:]); retained > 56<<20 {
		t.Errorf("the heap grew by %d MiB", retained>>20)
	}
}

func TestLargeOutputUsesConstantMemory(t *testing.T) {
	runOnConfigs(t, mainConfigs[:4], nil, func(t *testing.T, server *rfbtest.Server) {
		sb, size, monitor := newSandbox(t, server.Client()), selectScale[int64](96<<20, 1<<30), newHeapMonitor()
		cmd := sb.Command(t.Context(), "sh", "-c", fmt.Sprint("yes abcdefghijklmnopqrstuvwxyz | head -c ", size))
		cmd.Stdout = monitor
		requireNoError(t, cmd.Run())
		monitor.assertConstantMemory(t, size)

		result, err := sb.Exec(t.Context(), []string{"sh", "-c", "yes 1234567 | head -c 20971520"}, nil)
		assertErrorIs(t, err, rfb.ErrTruncated)
		if n := len(result.Stdout); n == 0 || n > 16<<20 || !bytes.Equal(result.Stdout, bytes.Repeat([]byte("1234567\n"), n/8)) {
			t.Errorf("got %d bytes that are not a prefix of the output", n)
		}
	})
}

func TestLargeFileTransferUsesConstantMemory(t *testing.T) {
	runOnConfigs(t, mainConfigs[:4], nil, func(t *testing.T, server *rfbtest.Server) {
		sb, size := newSandbox(t, server.Client()), int64(100<<20)
		assertHeap := (*heapMonitor).assertConstantMemory
		if must(sb.Guest(t.Context()))(t).Agent == rfb.AgentStock { // its fake alone can exceed the peak limit
			assertHeap = (*heapMonitor).assertNothingRetained
		}
		sent, received, monitor := sha256.New(), sha256.New(), newHeapMonitor()
		must(sb.Upload(t.Context(), "big", io.TeeReader(newRandomReader(size), io.MultiWriter(sent, monitor)), nil))(t)
		assertHeap(monitor, t, size)
		monitor = newHeapMonitor()
		must(sb.Download(t.Context(), "big", io.MultiWriter(received, monitor)))(t)
		assertHeap(monitor, t, size)
		assertEqual(t, "hash", received.Sum(nil), sent.Sum(nil))

		ctx, cancel := context.WithCancel(t.Context())
		assertErrorIs(t, getError(sb.Download(ctx, "big", writerFunc(func(p []byte) (int, error) {
			cancel()
			return len(p), nil
		}))), context.Canceled)
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestUnreadStreamsDoNotLeak(t *testing.T) {
	runOnConfigs(t, mainConfigs, nil, func(t *testing.T, server *rfbtest.Server) {
		id := newSandbox(t, server.Client()).ID()
		before := getResourceUsage()
		clientOptions := server.ClientOptions()
		clientOptions.HTTPTransport = newUnpooledTransport()
		sb := must(newClient(t, clientOptions).Connect(t.Context(), id, rfb.TransportAuto))(t)
		const streamCount = 40 // the RFB agent serves 64 connections
		for range selectScale(1, 5) {
			ctx, cancel := context.WithCancel(t.Context())
			streams := make([]*rfb.GuestStream, streamCount)
			requireNoError(t, make(rfb.Group, streamCount).Each(ctx, func(ctx context.Context, i int, _ *rfb.Sandbox) (err error) {
				streams[i], err = sb.Stream(ctx, []string{"sh", "-c", "echo unread; sleep 600"}, nil)
				return err
			}))
			for _, stream := range streams[:streamCount/2] {
				requireNoError(t, stream.Close())
			}
			cancel()
			waitUntil(t, "all resources are released", func() bool {
				sb.CloseIdleConnections()
				return getResourceUsage().isWithin(before)
			})
		}
	})
}

func TestFailedCallsDoNotLeak(t *testing.T) {
	var faultIndex atomic.Int64
	var cancelCall atomic.Value
	hook := func(r rfbtest.Request) rfbtest.Fault {
		if r.Op != "exec" || faultIndex.Load() == 0 {
			return rfbtest.Fault{}
		}
		switch n := faultIndex.Swap(0); n % 4 {
		case 0:
			return rfbtest.Fault{Error: "rejected"}
		case 1:
			return rfbtest.Fault{Reply: []byte("this is neither JSON nor a ZBRT frame\n")}
		case 2:
			cancelCall.Load().(context.CancelFunc)()
		}
		return rfbtest.Fault{Delay: 50 * time.Millisecond}
	}
	runOnConfigs(t, mainConfigs[:3], hook, func(t *testing.T, server *rfbtest.Server) {
		id := newSandbox(t, server.Client()).ID()
		before := getResourceUsage()
		clientOptions := server.ClientOptions()
		clientOptions.HTTPTransport = newUnpooledTransport()
		sb := must(newClient(t, clientOptions).Connect(t.Context(), id, rfb.TransportAuto))(t)
		for n := range selectScale[int64](24, 500) {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			cancelCall.Store(cancel)
			faultIndex.Store(n + 4)
			requireErrorAs[rfb.RfbError](t, getError(sb.Exec(ctx, []string{"sleep", "600"}, nil)))
			cancel()
		}
		faultIndex.Store(0)
		sb.CloseIdleConnections()
		waitForResourceUsage(t, before)
	})
}

func TestSharedGuestAddressIsNotDialed(t *testing.T) {
	var dials atomic.Int64
	addr := serveLoopback(t, func(net.Conn) { dials.Add(1) })
	record := fmt.Appendf(nil, `[{"id":"a","netns":"child-1","guest_addr":%q,"pid":%d,"created_at_unix":%d}]`, addr, os.Getpid(), time.Now().Unix())
	server := rfbtest.NewServer(t, &rfbtest.Options{Fault: func(r rfbtest.Request) rfbtest.Fault {
		if r.Op == "GET /v1/sandboxes" {
			return rfbtest.Fault{Status: 200, Reply: record}
		}
		return rfbtest.Fault{}
	}})
	for _, transport := range []rfb.Transport{rfb.TransportNDJSON, rfb.TransportZBRT} {
		sb := must(server.Client().Connect(t.Context(), "a", transport))(t)
		rejection := requireErrorAs[*rfb.ValidationError](t, getError(sb.Exec(t.Context(), []string{"true"}, nil)))
		assertEqual(t, "the message contains the cause", strings.Contains(rejection.Message, "could reach another sandbox"), true)
	}
	sb := must(server.Client().Connect(t.Context(), "a", rfb.TransportAuto))(t)
	assertErrorIs(t, getError(sb.Exec(t.Context(), []string{"true"}, nil)), rfb.ErrNotFound)
	assertEqual(t, "pings through the controller", countRequests(server, "POST /v1/sandboxes/{id}/ping"), 1)
	assertEqual(t, "dials", dials.Load(), 0)
}

func TestRequestsContainNoTimestamps(t *testing.T) {
	now := time.Now().UTC()
	timeOfDay := regexp.MustCompile(fmt.Sprintf(`\b%d\d{5}|%s`, now.Unix()/1e5, now.Format(time.DateOnly)))
	runOnConfigs(t, mainConfigs, nil, func(t *testing.T, server *rfbtest.Server) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		sb := newSandbox(t, server.Client())
		must(sb.Exec(ctx, []string{"true"}, nil))(t)
		must(drainStream(must(sb.Stream(ctx, []string{"true"}, &rfb.StreamOptions{Timeout: time.Minute}))(t)))(t)
		for _, request := range server.Requests() {
			if found := timeOfDay.Find(request.Body); found != nil {
				t.Errorf("%s contains the timestamp %s", request.Op, found)
			}
			// Scripts must not read the guest's clock either.
			assertEqual(t, request.Op+" runs date", regexp.MustCompile(`\bdate\b`).Match(request.Body), false)
		}
	})
}

func TestCancelledExecDoesNotReadLaterStdin(t *testing.T) {
	skipUnlessLinux(t)
	server := rfbtest.NewServer(t, &rfbtest.Options{BareImage: true})
	sb := newSandbox(t, server.Client())
	content := func(name string) string {
		data, _ := os.ReadFile(filepath.Join(server.Dir(sb.ID()), name))
		return string(data)
	}
	ctx, cancel := context.WithCancel(t.Context())
	failure := make(chan error)
	go func() {
		script := `echo >started; until [ -e go ]; do sleep 0.01; done; read line; echo "got $line" >result`
		failure <- getError(sb.Exec(ctx, []string{"sh", "-c", script}, &rfb.ExecOptions{Stdin: []byte("first\n")}))
	}()
	waitUntil(t, "the command has started", func() bool { return content("started") != "" })
	cancel()
	assertErrorIs(t, <-failure, context.Canceled)
	must(sb.Exec(t.Context(), []string{"sh", "-c", "echo >go; until [ -s result ]; do sleep 0.01; done"}, &rfb.ExecOptions{Stdin: []byte("second\n")}))(t)
	assertEqual(t, "result", content("result"), "got first\n")
}
