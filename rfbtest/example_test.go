package rfbtest_test

import (
	"context"
	"fmt"
	"log"
	"testing/fstest"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

// In a test, NewServer(t, options) replaces Start and Close.
func Example() {
	server, err := rfbtest.Start(&rfbtest.Options{
		Files: fstest.MapFS{"todo.txt": {Data: []byte("write tests\nship\n")}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	ctx := context.Background()
	sandbox, err := server.Client().CreateSandbox(ctx, "base", nil)
	if err != nil {
		log.Fatal(err)
	}
	sorted, err := sandbox.Command(ctx, "sort", "todo.txt").Output()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(string(sorted))
	// Output:
	// ship
	// write tests
}

// A Handler emulates commands, so the test needs none of the programs that they name.
func ExampleOptions_handler() {
	server, err := rfbtest.Start(&rfbtest.Options{
		Handler: func(ctx context.Context, cmd *rfbtest.Command) int {
			fmt.Fprintln(cmd.Stdout, "1 failed in", cmd.Argv[1])
			return 1
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	ctx := context.Background()
	sandbox, err := server.Client().CreateSandbox(ctx, "base", nil)
	if err != nil {
		log.Fatal(err)
	}
	result, err := sandbox.Exec(ctx, []string{"pytest", "tests/"}, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print("exit ", result.ExitCode, ": ", result.StdoutText())
	// Output: exit 1: 1 failed in tests/
}

// A Fault loses the reply to a create that has taken effect.
func ExampleFault() {
	server, err := rfbtest.Start(&rfbtest.Options{
		Fault: func(r rfbtest.Request) rfbtest.Fault {
			return rfbtest.Fault{Reset: r.Op == "POST /v1/sandboxes"}
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	_, err = server.Client().CreateSandbox(context.Background(), "base", nil)
	fmt.Println("failed:", err != nil)
	fmt.Println("safe to retry:", rfb.SafeToRetry(err))
	fmt.Println("sandboxes:", len(server.SandboxIDs()))
	// Output:
	// failed: true
	// safe to retry: false
	// sandboxes: 1
}
