// Project uploads a directory to a sandbox, runs its tests as a job, follows the
// output and downloads what the tests wrote to the directory "results".
//
//	project -platform e2b ./myapp sh -c 'go test -coverprofile=results/cover.out ./...'
//
// Only newPlatform depends on the platform.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/platform/codesandbox"
	"github.com/rfb/rfb/platform/daytona"
	"github.com/rfb/rfb/platform/e2b"
	"github.com/rfb/rfb/platform/local"
)

var (
	platformName = flag.String("platform", "local", "local, forkd, e2b, daytona or codesandbox")
	template     = flag.String("template", "", "the snapshot or template to start from; forkd requires one")
	outputDir    = flag.String("out", "results", "the local directory for the results")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if flag.NArg() < 2 {
		log.Fatal("usage: project [flags] DIRECTORY PROGRAM [ARGUMENT...]")
	}
	platform, err := newPlatform(*platformName)
	if err != nil {
		log.Fatal(err)
	}
	client, err := rfb.NewClient(&rfb.Options{Platform: platform})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := errors.Join(testProject(ctx, client, flag.Arg(0), flag.Args()[1:]), client.Close()); err != nil {
		log.Fatal(err)
	}
}

// newPlatform configures a platform from its environment variables.
func newPlatform(name string) (rfb.Platform, error) {
	switch name {
	case "local":
		return local.New(nil)
	case "forkd":
		return nil, nil // the default
	case "e2b":
		return e2b.New(nil)
	case "daytona":
		return daytona.New(nil)
	case "codesandbox":
		return codesandbox.New(nil)
	}
	return nil, fmt.Errorf("-platform is %q, expected local, forkd, e2b, daytona or codesandbox", name)
}

func testProject(ctx context.Context, client *rfb.RfbClient, localDir string, argv []string) (err error) {
	sb, err := client.CreateSandbox(ctx, *template, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sb.Delete(ctx)) }() // works after Ctrl-C too

	uploaded, err := sb.UploadDir(ctx, localDir, "project", &rfb.DirOptions{GitIgnore: true})
	if err != nil {
		return err
	}
	log.Printf("uploaded %d files to %s", uploaded.FileCount, sb)
	if err := sb.MkdirAll(ctx, "project/results"); err != nil {
		return err
	}

	job, err := sb.StartJob(ctx, argv, &rfb.JobOptions{Dir: "project"})
	if err != nil {
		return err
	}
	testErr := job.FollowOutput(ctx, os.Stdout, os.Stderr)

	// Download the results of failed tests too.
	downloaded, err := sb.DownloadDir(ctx, "project/results", *outputDir, nil)
	if err == nil {
		log.Printf("downloaded %d files to %s", downloaded.FileCount, *outputDir)
	}
	return errors.Join(testErr, err)
}
