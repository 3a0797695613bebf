package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/rfbtest"
)

const baseSnapshot = "base"

// A guestTarget is one column of the matrix.
type guestTarget struct {
	name     string
	protocol *protocol
	fake     rfbtest.Options
	real     bool // a real guest, which has no controller
}

var guestTargets = []guestTarget{
	{name: "agent", protocol: &ndjsonProtocol},
	{name: "zbrt", protocol: &zbrtProtocol, fake: rfbtest.Options{Guest: rfbtest.ZBRTGuest}},
	{name: "stock", protocol: &ndjsonProtocol, fake: rfbtest.Options{Guest: rfbtest.StockAgent}},
	{name: "stock proxied", fake: rfbtest.Options{Guest: rfbtest.StockAgent, Remote: true}},
	{name: "agent proxied", fake: rfbtest.Options{Remote: true}},
	{name: "real agent", protocol: &ndjsonProtocol, real: true},
	{name: "real zbrt", protocol: &zbrtProtocol, real: true},
}

// A testbed is a sandbox on one target.
type testbed struct {
	guestTarget
	client         *rfb.RfbClient
	sandbox        *rfb.Sandbox
	tempDir        string // a directory of this machine
	requestCounter requestCounter
	done           map[*operation]bool
	cleanups       []func() error
}

// open creates the sandbox. Even after an error the testbed must be closed.
func (s *testbed) open(ctx context.Context, guests string) (err error) {
	if s.tempDir, err = os.MkdirTemp("", "rfb-bench-"); err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, func() error { return os.RemoveAll(s.tempDir) })
	if s.real {
		err = s.openReal(ctx, guests)
	} else {
		err = s.openFake(ctx)
	}
	if err != nil {
		return err
	}
	// These calls trigger every query that the SDK caches.
	return errors.Join(evalExpression(ctx, s.sandbox), printfCommand(ctx, s.sandbox),
		s.sandbox.WriteFile(ctx, "first", nil, &rfb.WriteOptions{Append: true, Mode: 0o644}))
}

func (s *testbed) close() (err error) {
	for _, v := range slices.Backward(s.cleanups) {
		err = errors.Join(err, v())
	}
	return err
}

func (s *testbed) openFake(ctx context.Context) error {
	server, err := rfbtest.Start(&s.fake)
	if err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, server.Close)
	opts := server.ClientOptions()
	if !s.fake.Remote {
		if opts.DialGuest == nil {
			opts.DialGuest = dialAddress
		}
		opts.DialGuest = s.requestCounter.wrap(opts.DialGuest, s.protocol)
	}
	if s.client, err = rfb.NewClient(opts); err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, s.client.Close)
	s.sandbox, err = s.client.CreateSandbox(ctx, baseSnapshot, nil)
	return err
}

func (s *testbed) openReal(ctx context.Context, guests string) error {
	addr, err := findFreeAddress()
	if err != nil {
		return err
	}
	workspace := filepath.Join(s.tempDir, "workspace")
	if err := os.Mkdir(workspace, 0o700); err != nil {
		return err
	}
	guest := exec.Command(filepath.Join(guests, "zbrt-shim"), addr, workspace)
	if s.protocol.transport == rfb.TransportNDJSON {
		guest = exec.Command(filepath.Join(guests, "rfb-runtime"), "forkd-agent")
	}
	// By default, the agent would listen on vsock or on every interface.
	guest.Env = []string{"FORKD_AGENT_ADDR=" + addr, "RFB_AGENT_WORKSPACE=" + workspace, "PATH=" + os.Getenv("PATH"), "TMPDIR=" + s.tempDir}
	if err := guest.Start(); err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, func() error {
		defer guest.Wait()
		return guest.Process.Kill()
	})
	if s.client, s.sandbox, err = attach(addr, s.protocol.transport, &rfb.Options{DialGuest: s.requestCounter.wrap(dialAddress, s.protocol)}); err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, s.client.Close)
	return waitUntilReady(ctx, s.sandbox)
}

// findFreeAddress is needed because the guests do not report an ephemeral port.
func findFreeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

func waitUntilReady(ctx context.Context, sb *rfb.Sandbox) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for {
		err := sb.Ping(ctx)
		if err == nil {
			return nil
		}
		if driver.Sleep(ctx, 20*time.Millisecond) != nil {
			return fmt.Errorf("the guest did not start: %w", err)
		}
	}
}
