package forkd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

// sharedHost is the address that forkd gives every sandbox on every host.
var sharedHost = netip.MustParseAddr("10.42.0.2")

type dialFunc = func(context.Context) (net.Conn, error)

// A target is a sandbox to reach.
type target struct {
	driver.Config
	VM         VM
	Controller *Client // nil for a guest that was attached by address
	Transport  string
	Dial       dialFunc // the user's tunnel, or nil
	AgentToken string
	Registry   *wire.Registry
}

// selectTransport picks the transport to t. It sends no request.
func selectTransport(t target) (*connection, error) {
	r, err := t.connectDirect()
	if err != nil {
		if t.Controller == nil || t.Transport == NDJSON || t.Transport == ZBRT {
			return nil, err
		}
		t.Logger.Debug("proxying through the controller", "sandbox", t.VM.ID, "reason", err)
		r = newProxyConnection(t.Controller, t.VM.ID, t.Registry)
	}
	return r, nil
}

func (t target) connectDirect() (*connection, error) {
	if t.Transport == Controller {
		return nil, driver.NewValidationError("the transport is TransportController")
	}
	addr, err := wire.ParseAddress(t.VM.GuestAddr)
	dial := t.Dial
	switch {
	case dial != nil && t.Controller != nil:
		dial = addPostDialCheck(dial, t.checkSandboxExists)
	case dial != nil:
	case err != nil && t.Controller != nil:
		return nil, driver.NewDecodeError("the controller's %v", err)
	case err != nil:
		return nil, err
	case addr.Network == "unix" && t.Transport == NDJSON:
		return nil, driver.NewValidationError("a uds: address supports only ZBRT")
	default:
		if dial, err = t.newSafeDial(addr); err != nil {
			return nil, err
		}
	}
	if t.Controller != nil {
		dial = t.addDialDiagnosis(dial)
	}
	endpoint := wire.Endpoint{Dial: t.addDialLogging(dial), Timeout: t.Timeout, Registry: t.Registry, Sandbox: t.VM.ID}
	if t.Transport == ZBRT || t.Transport == Auto && addr.Network == "unix" {
		return newZBRTConnection(endpoint, addr.VsockPort, t.Background), nil
	}
	return newNDJSONConnection(endpoint, t.AgentToken, t.Background), nil
}

// newSafeDial returns a dial that can reach only this sandbox, or an error with the reason.
func (t target) newSafeDial(addr wire.Address) (dialFunc, error) {
	dial := func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, addr.Network, addr.Target)
	}
	if t.Controller == nil {
		return dial, nil
	}
	host, _, _ := net.SplitHostPort(addr.Target)
	ip, _ := netip.ParseAddr(host)
	if t.VM.Netns != "" || ip.Unmap() == sharedHost {
		vm, err := findLocalVM(t.VM)
		if err != nil {
			return nil, driver.NewUnsupportedError("dialing %s from here could reach another sandbox: %v; use TransportAuto or Options.DialGuest", addr.Target, err)
		}
		return addPostDialCheck(vm.wrapDial(dial), func(context.Context) error { return vm.checkRunning() }), nil
	}
	onThisMachine := t.Controller.isLoopback && (addr.Network == "unix" || wire.IsLoopback(host))
	if !onThisMachine && t.Transport == Auto {
		return nil, errors.New("guest_addr is valid only on the controller's host")
	}
	return addPostDialCheck(dial, t.checkSandboxExists), nil
}

func (t target) checkSandboxExists(ctx context.Context) error {
	_, err := t.Controller.GetVM(ctx, t.VM.ID)
	return err
}

// addPostDialCheck checks, once connected, that the sandbox still exists: a deleted
// sandbox's successor takes over its address.
func addPostDialCheck(dial dialFunc, confirm func(context.Context) error) dialFunc {
	return func(ctx context.Context) (net.Conn, error) {
		conn, err := dial(ctx)
		if err != nil {
			return nil, err
		}
		if err := confirm(ctx); err != nil {
			conn.Close()
			return nil, fmt.Errorf("confirming that the sandbox exists: %w", err)
		}
		return conn, nil
	}
}

// addDialDiagnosis makes a failed dial match ErrNotFound if the VM no longer exists, so that it is not retried.
func (t target) addDialDiagnosis(dial dialFunc) dialFunc {
	return func(ctx context.Context) (net.Conn, error) {
		conn, err := dial(ctx)
		if driver.IsTransient(err) && ctx.Err() == nil && errors.Is(t.checkSandboxExists(ctx), driver.ErrNotFound) {
			return nil, driver.NewRemoteError(driver.ErrNotFound, "the sandbox's VM no longer exists: %v", err)
		}
		return conn, err
	}
}

func (t target) addDialLogging(dial dialFunc) dialFunc {
	logger, id, addr := t.Logger, t.VM.ID, t.VM.GuestAddr
	return func(ctx context.Context) (net.Conn, error) {
		conn, err := dial(ctx)
		logger.DebugContext(ctx, "dialed guest", "sandbox", id, "addr", addr, "connected", err == nil)
		return conn, err
	}
}
