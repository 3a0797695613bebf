// Quickstart creates a sandbox, runs a command and a job in it, uses its files and deletes it.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/examples/internal/demo"
	"github.com/rfb/rfb/rfbtest"
)

func main() { demo.Main(quickstart, rfbtest.RFBAgent, rfbtest.ZBRTGuest) }

func quickstart(ctx context.Context, client *rfb.RfbClient, tag string) (err error) {
	if tag != "" { // forkd may still be building it
		if _, err := client.WaitSnapshot(ctx, tag); err != nil {
			return err
		}
	}
	sb, err := client.CreateSandbox(ctx, tag, nil)
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, sb.Delete(ctx)); err == nil {
			fmt.Println("deleted", sb.ID())
		}
	}()

	guest, err := sb.Guest(ctx)
	if err != nil {
		return err
	}
	fmt.Println("\ncreated", sb.ID())
	if guest.Transport != "" { // only forkd has several
		fmt.Printf("guest:  %s agent over %s\n", guest.Agent, guest.Transport)
	}

	// Command works like os/exec, and copies output as the program writes it.
	cmd := sb.Command(ctx, "sh", "-c", "echo command: one; sleep 0.2; echo command: two")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return err
	}
	if err := useFiles(ctx, sb); err != nil {
		return err
	}
	if err := runJob(ctx, sb); err != nil {
		return err
	}
	return usePythonParityCalls(ctx, sb)
}

func useFiles(ctx context.Context, sb *rfb.Sandbox) error {
	if err := sb.WriteFile(ctx, "notes.txt", []byte("hi rfb\n"), nil); err != nil {
		return err
	}
	data, err := sb.ReadFile(ctx, "notes.txt")
	if err != nil {
		return err
	}
	fmt.Printf("read:   %q\n", data)

	matches, err := sb.SearchFiles(ctx, ".", `\brfb$`, nil)
	for _, match := range matches {
		fmt.Printf("search: %s:%d: %s\n", match.Path, match.Line, match.Text)
	}
	return err
}

// runJob starts a program that would outlive this one, and collects its output.
func runJob(ctx context.Context, sb *rfb.Sandbox) error {
	job, err := sb.StartJob(ctx, []string{"sh", "-c", "echo one; echo two"}, nil)
	if errors.Is(err, errors.ErrUnsupported) {
		fmt.Println("job:   ", err) // a minimal image has no jobs
		return nil
	} else if err != nil {
		return err
	}
	var output strings.Builder
	err = job.FollowOutput(ctx, &output, &output)
	fmt.Printf("job:    %q\n", &output)
	return err
}

// usePythonParityCalls shows two of the size-limited calls that mirror the Python SDK.
func usePythonParityCalls(ctx context.Context, sb *rfb.Sandbox) error {
	result, err := sb.Exec(ctx, []string{"echo", "hello"}, nil)
	if err != nil {
		return err
	}
	fmt.Printf("exec:   %q, exit code %d\n", result.Stdout, result.ExitCode)

	entries, err := sb.Ls(ctx, ".")
	fmt.Printf("ls:     %+v\n", entries)
	return err
}
