// Rfbtestd serves package rfbtest's controller and sandboxes until it is
// interrupted, for trying sbx and clients in other languages. It isolates nothing.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/rfb/rfb/rfbtest"
)

const usage = `Usage: rfbtestd [flags]

Emulates a forkd host on loopback until interrupted, and prints the
export lines that point a client at it.

`

var (
	guests = map[string]rfbtest.Guest{
		"rfb": rfbtest.RFBAgent, "stock": rfbtest.StockAgent, "zbrt": rfbtest.ZBRTGuest,
		"old-rfb": rfbtest.OldRFBAgent, "old-zbrt": rfbtest.OldZBRTGuest,
	}
	controllers = map[string]rfbtest.Controller{"current": rfbtest.CurrentController, "released": rfbtest.ReleasedController}
)

func main() {
	// Any client that disconnects can cause SIGPIPE. Catch and discard it, so that a closed stderr
	// does not kill the process either. signal.Ignore would be inherited by the sandboxes' commands.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	code := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(code)
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	options, err := parseFlags(args, stderr)
	if errors.Is(err, flag.ErrHelp) {
		return 0
	} else if err != nil {
		return 2
	}
	server, err := rfbtest.Start(options)
	if err == nil {
		fmt.Fprintln(stderr, "rfbtestd isolates nothing: commands run on this machine as you. Ctrl-C stops it and removes its sandboxes.")
		fmt.Fprintln(stdout, "export "+strings.Join(server.Env(), "\nexport "))
		<-ctx.Done()
		err = server.Close()
	}
	if err != nil {
		fmt.Fprintln(stderr, err)
		return 1
	}
	return 0
}

// parseFlags reports invalid args on stderr.
func parseFlags(args []string, stderr io.Writer) (*rfbtest.Options, error) {
	var options rfbtest.Options
	flags := flag.NewFlagSet("rfbtestd", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Usage = func() {
		fmt.Fprint(stderr, usage)
		flags.PrintDefaults()
	}
	defineChoiceFlag(flags, "guest", "rfb", guests, &options.Guest)
	defineChoiceFlag(flags, "controller", "current", controllers, &options.Controller)
	flags.BoolVar(&options.Remote, "remote", false, "reach sandboxes only through the controller")
	flags.BoolVar(&options.BareImage, "bare-image", false, "leave only sh, bash and sleep on PATH")
	flags.BoolVar(&options.SharedTap, "shared-tap", false, "allow one sandbox at a time without per_child_netns")
	flags.BoolVar(&options.LossyIO, "lossy-io", false, "drop output and input under load, as the real RFB guests do")
	flags.Func("snapshots", "comma-separated `tags` that exist at the start (default base)", func(tags string) error {
		for tag := range strings.SplitSeq(tags, ",") {
			options.Snapshots = append(options.Snapshots, strings.TrimSpace(tag))
		}
		return nil
	})
	flags.Func("files", "a `directory` that each workspace starts as a copy of", func(dir string) error {
		options.Files = os.DirFS(dir)
		_, err := os.ReadDir(dir)
		return err
	})
	log := flags.Bool("log", false, "print each request to standard error")
	err := flags.Parse(args)
	if err == nil && flags.NArg() > 0 {
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
		fmt.Fprintln(stderr, err)
		flags.Usage()
	}
	if *log {
		options.Fault = func(r rfbtest.Request) rfbtest.Fault {
			fmt.Fprintf(stderr, "%q sandbox=%q path=%q, %d bytes\n", r.Op, r.Sandbox, r.Path, len(r.Body))
			return rfbtest.Fault{}
		}
	}
	return &options, err
}

// defineChoiceFlag defines a flag that takes one of the keys of values.
func defineChoiceFlag[T any](flags *flag.FlagSet, name, fallback string, values map[string]T, target *T) {
	names := strings.Join(slices.Sorted(maps.Keys(values)), ", ")
	flags.Func(name, fmt.Sprintf("which %s to emulate, by `name`: %s (default %s)", name, names, fallback), func(key string) error {
		value, ok := values[strings.ToLower(key)]
		if !ok {
			return errors.New("choose one of " + names)
		}
		*target = value
		return nil
	})
}
