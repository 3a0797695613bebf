// Fanout uploads a project once, forks the sandbox, runs one shard of the tests
// in each copy with live logs, and collects the reports. Ctrl-C deletes them all.
package main

import (
	"bufio"
	"cmp"
	"context"
	"embed"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/examples/internal/demo"
	"github.com/rfb/rfb/rfbtest"
)

//go:embed project
var project embed.FS

var (
	shards = flag.Int("shards", 20, "how many sandboxes to fork")
	out    = flag.String("out", "", "directory for the reports (default: a new temporary one)")
)

func main() {
	flag.Parse()
	demo.Main(fanOut, rfbtest.RFBAgent)
}

func fanOut(ctx context.Context, client *rfb.RfbClient, tag string) (err error) {
	base, err := client.CreateSandbox(ctx, tag, nil)
	if err != nil {
		return err
	}
	defer base.Delete(ctx)
	if err := base.CopyFS(ctx, ".", project); err != nil {
		return err
	}
	forks, err := base.Fork(ctx, *shards, nil)
	if err != nil {
		return err
	}
	defer forks.Delete(ctx)

	if *out == "" {
		if *out, err = os.MkdirTemp("", "reports-"); err != nil {
			return err
		}
	}
	defer fmt.Println("reports are in", *out)
	return forks.Each(ctx, func(ctx context.Context, shard int, sb *rfb.Sandbox) error {
		failure := runShard(ctx, shard, sb)
		// A failed shard's report is the most useful one.
		_, err := sb.DownloadDir(ctx, "project/reports", filepath.Join(*out, strconv.Itoa(shard)), nil)
		return cmp.Or(failure, err)
	})
}

func runShard(ctx context.Context, shard int, sb *rfb.Sandbox) error {
	cmd := sb.Command(ctx, "sh", "test.sh", strconv.Itoa(shard))
	cmd.Dir = "project"
	logs, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return err
	}
	for lines := bufio.NewReader(logs); err == nil; {
		var line []byte
		if line, _, err = lines.ReadLine(); err == nil {
			fmt.Printf("[%2d] %s\n", shard, line)
		}
	}
	return cmd.Wait()
}
