// Bench measures the SDK and prints Markdown tables. It has three parts:
//
//	compare  our client beside the Python SDK and a raw socket, on prepared replies
//	memory   the heap that large transfers and idle handles take
//	matrix   every call on every transport, on rfbtest and on the real guests
//
// The script "run" beside this file installs the Python SDK and starts it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"runtime/pprof"
	"strings"
	"syscall"
	"time"
)

// A config is one run's settings.
type config struct {
	filter  *regexp.Regexp
	rounds  int
	sample  time.Duration
	python  string
	guests  string
	profile string
	out     io.Writer
}

func main() {
	var err error
	if os.Getenv(serverVariable) != "" {
		err = servePrepared()
	} else {
		// The context can be canceled, as a real caller's can, and every call pays for that.
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		err = parseFlags().run(ctx)
		stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags() *config {
	c := &config{filter: regexp.MustCompile(""), out: os.Stdout}
	flag.Func("run", "measure only what this `regexp` finds in part/row/column, such as compare/ping/zbrt; case is ignored", func(pattern string) (err error) {
		c.filter, err = regexp.Compile("(?i)" + pattern)
		return err
	})
	flag.IntVar(&c.rounds, "rounds", 9, "rounds of the comparison; a case that takes Python seconds gets a third of them")
	flag.DurationVar(&c.sample, "sample", 50*time.Millisecond, "how long a call is repeated for one sample")
	flag.StringVar(&c.python, "python", "", "an `interpreter` that has rfb-sdk; without one Python is skipped")
	flag.StringVar(&c.guests, "guests", "", "the `directory` of the real guests' programs; without them they are skipped")
	flag.StringVar(&c.profile, "cpuprofile", "", "run only our client, and write its CPU profile to this `file`")
	flag.Parse()
	if flag.NArg() > 0 || c.rounds < 1 {
		fmt.Fprintln(os.Stderr, "bench takes only flags, and at least one round")
		flag.Usage()
		os.Exit(2)
	}
	return c
}

func (c *config) run(ctx context.Context) error {
	// The user's settings must not apply to the benchmark's servers.
	for _, name := range []string{"FORKD_URL", "FORKD_TOKEN", "FORKD_AGENT_TOKEN"} {
		os.Unsetenv(name)
	}
	if c.profile != "" {
		file, err := os.Create(c.profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	fmt.Fprintf(c.out, "%s on %s/%s with %d CPUs.\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	prepared, servers, err := startPrepared()
	if err != nil {
		return err
	}
	defer prepared.stop()
	return errors.Join(c.runComparisons(ctx, servers), c.measureMemory(ctx, servers), c.runMatrix(ctx))
}

func (c *config) matchesFilter(name ...string) bool {
	return c.filter.MatchString(strings.Join(name, "/"))
}
