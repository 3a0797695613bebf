// Package demo is what the examples share: a client for the controller at $FORKD_URL
// or, if that is unset, for the local platform, or else for an embedded server.
package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/platform/local"
	"github.com/rfb/rfb/rfbtest"
)

// A Program is an example's body. tag is the snapshot to start from, or "" for the platform's default.
type Program func(ctx context.Context, client *rfb.RfbClient, tag string) error

// Main runs program and exits if it fails. Ctrl-C cancels its context. Where the
// machine forbids local sandboxes, it runs once for each of guests, on the embedded server.
// $FORKD_SNAPSHOT names forkd's snapshot, "base" by default.
func Main(program Program, guests ...rfbtest.Guest) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, program, guests)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, program Program, guests []rfbtest.Guest) error {
	if os.Getenv("FORKD_URL") != "" {
		return withClient(ctx, program, nil, cmp.Or(os.Getenv("FORKD_SNAPSHOT"), "base"))
	}
	platform, err := openLocalPlatform(ctx)
	if err == nil {
		fmt.Println("FORKD_URL is unset: using isolated sandboxes on this machine.")
		return withClient(ctx, program, &rfb.Options{Platform: platform}, "")
	} else if !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	fmt.Println("The local platform is unavailable:", err)
	fmt.Println("Using the embedded server, which runs commands on this machine and isolates nothing.")
	for _, guest := range guests {
		server, err := rfbtest.Start(&rfbtest.Options{Guest: guest})
		if err != nil {
			return err
		}
		if err := errors.Join(withClient(ctx, program, server.ClientOptions(), "base"), server.Close()); err != nil {
			return err
		}
	}
	return nil
}

// openLocalPlatform creates a trial sandbox, because some restrictions, such as a
// state directory on overlayfs, show only then.
func openLocalPlatform(ctx context.Context) (rfb.Platform, error) {
	platform, err := local.New(nil)
	if err != nil {
		return nil, err
	}
	return platform, withClient(ctx, func(ctx context.Context, client *rfb.RfbClient, tag string) error {
		sb, err := client.CreateSandbox(ctx, tag, nil)
		if err != nil {
			return err
		}
		return sb.Delete(ctx)
	}, &rfb.Options{Platform: platform}, "")
}

func withClient(ctx context.Context, program Program, opts *rfb.Options, tag string) error {
	client, err := rfb.NewClient(opts)
	if err != nil {
		return err
	}
	return errors.Join(program(ctx, client, tag), client.Close())
}
