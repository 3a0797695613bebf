package forkd

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/guest"
	"github.com/rfb/rfb/internal/native"
	"github.com/rfb/rfb/internal/shell"
	"github.com/rfb/rfb/internal/wire"
	"github.com/rfb/rfb/internal/zbrt"
)

// The transports, as the public API spells them.
const (
	Auto       = ""
	NDJSON     = "ndjson"
	ZBRT       = "zbrt"
	Controller = "controller"
)

// A connection implements [driver.Connection] over one transport.
type connection struct {
	transport    string
	ping         func(context.Context) error
	identify     func(context.Context) (driver.Guest, error)
	closeIdle    func()
	wrapGuest    func(driver.Guest) driver.Guest // may be nil
	bootDeadline time.Time
	guest        driver.Lazy[driver.Guest]
}

func (r *connection) Ping(ctx context.Context) error { return r.awaitBoot(ctx, r.ping) }
func (r *connection) GetTransport() string           { return r.transport }

func (r *connection) CloseIdleConnections() {
	r.closeIdle()
	guest, _ := r.guest.GetIfSet()
	if stock, isStock := guest.(interface{ CloseIdleConnections() }); isStock {
		stock.CloseIdleConnections()
	}
}

// GetGuest identifies the agent at the first call.
func (r *connection) GetGuest(ctx context.Context) (driver.Guest, error) {
	guest, err := r.guest.Get(ctx, r.identifyAfterBoot)
	if err == nil && r.wrapGuest != nil {
		guest = r.wrapGuest(guest)
	}
	return guest, err
}

func (r *connection) identifyAfterBoot(ctx context.Context) (guest driver.Guest, err error) {
	err = r.awaitBoot(ctx, func(ctx context.Context) (err error) {
		guest, err = r.identify(ctx)
		return err
	})
	return guest, err
}

// awaitBoot repeats a harmless call while a new sandbox's agent may still be
// starting: the controller reports a create before the agent listens.
func (r *connection) awaitBoot(ctx context.Context, call func(context.Context) error) error {
	for {
		err := call(ctx)
		if err == nil || time.Now().After(r.bootDeadline) {
			return err
		}
		failure := driver.ClassifyError(err)
		if failure.Class != driver.ClassTransport && failure.Status != http.StatusInternalServerError {
			return err
		}
		if err := driver.Sleep(ctx, 50*time.Millisecond); err != nil {
			return driver.MarkNotRun(err)
		}
	}
}

var errNoPong = driver.NewRemoteError(nil, "the guest did not answer the ping with a pong")

func newNDJSONConnection(endpoint wire.Endpoint, token string, background *driver.Background) *connection {
	client := guest.New(endpoint, token)
	r := &connection{transport: NDJSON, closeIdle: client.CloseIdle}
	guestFor := func(agent guest.Agent) driver.Guest {
		if agent.Stock {
			return newStockAgent(agent, endpoint, shell.Config{Run: native.NewRunner(client.Exec), Background: background}, client.Eval)
		}
		return native.NewAgent(client, background)
	}
	r.identify = func(ctx context.Context) (driver.Guest, error) {
		agent, err := client.Ping(ctx)
		if err != nil && (driver.ClassifyError(err).Class != driver.ClassRemote || errors.Is(err, fs.ErrPermission) || errors.Is(err, driver.ErrNotFound)) {
			return nil, err
		}
		return guestFor(agent), nil
	}
	r.ping = func(ctx context.Context) error {
		agent, err := client.Ping(ctx)
		if err != nil {
			return err
		}
		if !agent.Alive {
			return driver.MarkNotRun(errNoPong)
		}
		r.guest.SetIfUnset(func() driver.Guest { return guestFor(agent) })
		return nil
	}
	return r
}

func newZBRTConnection(endpoint wire.Endpoint, vsockPort uint32, background *driver.Background) *connection {
	client := zbrt.New(endpoint, vsockPort)
	z := native.NewZeroBoot(client, background)
	return &connection{
		transport: ZBRT, ping: client.Ping, closeIdle: client.CloseIdle,
		identify: func(context.Context) (driver.Guest, error) { return z, nil },
	}
}
