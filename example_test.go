//go:build linux

package rfb_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"strings"
	"testing/fstest"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

// startExampleSandbox creates a sandbox on an in-process controller.
func startExampleSandbox() (ctx context.Context, sb *rfb.Sandbox, stop func() error) {
	server, err := rfbtest.Start(nil)
	if err != nil {
		log.Fatal(err)
	}
	ctx = context.Background()
	if sb, err = server.Client().CreateSandbox(ctx, "base", nil); err != nil {
		log.Fatal(err)
	}
	return ctx, sb, server.Close
}

func Example() {
	server, err := rfbtest.Start(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	// With nil options, the client reads FORKD_URL and FORKD_TOKEN.
	client, err := rfb.NewClient(server.ClientOptions())
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	ctx := context.Background()
	sb, err := client.CreateSandbox(ctx, "base", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Delete(ctx)

	result, err := sb.Exec(ctx, []string{"echo", "hello"}, nil)
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Print(result.StdoutText())
	// Output: hello
}

func ExampleSandbox_Exec() {
	ctx, sb, stop := startExampleSandbox()
	defer stop()

	result, err := sb.Exec(ctx, []string{"sh", "-c", `grep "$WORD"; exit 3`}, &rfb.ExecOptions{
		Env:     map[string]string{"WORD": "two"},
		Stdin:   []byte("one\ntwo\n"),
		Timeout: 10 * time.Second,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%q, exit code %d\n", result.Stdout, result.ExitCode)
	// Output: "two\n", exit code 3
}

func ExampleSandbox_Command() {
	ctx, sb, stop := startExampleSandbox()
	defer stop()

	cmd := sb.Command(ctx, "sh", "-c", "sort; exit 1")
	cmd.Stdin, cmd.Stdout = strings.NewReader("b\na\n"), os.Stdout
	var exit *rfb.ExitError
	if err := cmd.Run(); errors.As(err, &exit) {
		fmt.Println("exit code", exit.ExitCode())
	} else if err != nil {
		log.Fatal(err)
	}
	// Output:
	// a
	// b
	// exit code 1
}

func ExampleSandbox_Stream() {
	ctx, sb, stop := startExampleSandbox()
	defer stop()

	stream, err := sb.Stream(ctx, []string{"sh", "-c", `read name; echo "hello, $name"`}, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer stream.Close()
	if err := stream.SendInput("Go\n"); err != nil {
		log.Fatal(err)
	}
	for event, err := range stream.Events() {
		if err != nil {
			log.Fatal(err)
		}
		os.Stdout.Write(event.Data)
	}
	// Output: hello, Go
}

func ExampleSandbox_Upload() {
	ctx, sb, stop := startExampleSandbox()
	defer stop()

	if _, err := sb.Upload(ctx, "data/in.txt", strings.NewReader("any size\n"), nil); err != nil {
		log.Fatal(err)
	}
	if _, err := sb.Download(ctx, "data/in.txt", os.Stdout); err != nil {
		log.Fatal(err)
	}
	_, err := sb.ReadFile(ctx, "missing")
	fmt.Println(errors.Is(err, fs.ErrNotExist))
	// Output:
	// any size
	// true
}

func ExampleSandbox_FS() {
	ctx, sb, stop := startExampleSandbox()
	defer stop()

	tree := fstest.MapFS{"go.mod": {}, "cmd/main.go": {}} // or os.DirFS(".")
	if err := sb.CopyFS(ctx, "src", tree); err != nil {
		log.Fatal(err)
	}
	fmt.Println(fs.Glob(sb.FS(ctx, "src"), "*/*.go"))
	// Output: [cmd/main.go] <nil>
}

func ExampleSandbox_Fork() {
	ctx, sb, stop := startExampleSandbox()
	defer stop()

	if err := sb.WriteFile(ctx, "input", []byte("a\nb\nc\n"), nil); err != nil {
		log.Fatal(err)
	}
	copies, err := sb.Fork(ctx, 3, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer copies.Delete(ctx)

	lines := make([][]byte, len(copies))
	err = copies.Each(ctx, func(ctx context.Context, i int, sb *rfb.Sandbox) (err error) {
		lines[i], err = sb.Command(ctx, "sed", "-n", fmt.Sprint(i+1, "p"), "input").Output()
		return err
	})
	fmt.Printf("%q %v\n", lines, err)
	// Output: ["a\n" "b\n" "c\n"] <nil>
}

func ExampleSafeToRetry() {
	ctx, sb, stop := startExampleSandbox()
	defer stop()

	cancelledCtx, cancel := context.WithCancel(ctx)
	cancel()
	_, err := sb.Exec(cancelledCtx, []string{"make", "deploy"}, nil)
	fmt.Println(errors.Is(err, context.Canceled), rfb.SafeToRetry(err))
	// Output: true true
}

func ExampleSandbox_StartJob() {
	ctx, sb, stop := startExampleSandbox()
	defer stop()

	started, err := sb.StartJob(ctx, []string{"sh", "-c", "echo building; exit 3"}, nil)
	if err != nil {
		log.Fatal(err)
	}
	job, err := sb.GetJob(ctx, started.ID()) // from any client, at any later time
	if err != nil {
		log.Fatal(err)
	}
	if exit, ok := errors.AsType[*rfb.ExitError](job.FollowOutput(ctx, os.Stdout, os.Stderr)); ok {
		fmt.Println("exit code", exit.ExitCode())
	}
	// Output:
	// building
	// exit code 3
}

func ExampleSandbox_UploadDir() {
	ctx, sb, stop := startExampleSandbox()
	defer stop()

	if _, err := sb.UploadDir(ctx, "cmd", "src", &rfb.DirOptions{GitIgnore: true, Exclude: []string{"*_test.go"}}); err != nil {
		log.Fatal(err)
	}
	matches, err := sb.SearchFiles(ctx, "src", `^func main\(`, nil)
	if err != nil {
		log.Fatal(err)
	}
	for _, match := range matches {
		fmt.Println(match.Path)
	}
	// Output:
	// src/rfbtestd/main.go
	// src/sbx/main.go
}
