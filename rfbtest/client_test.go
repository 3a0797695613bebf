package rfbtest

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/rfb/rfb"
)

func TestClientConnectsToEveryGuestKindAndFork(t *testing.T) {
	t.Parallel()
	for _, options := range []Options{
		{Guest: RFBAgent}, {Guest: OldRFBAgent}, {Guest: ZBRTGuest}, {Guest: OldZBRTGuest}, {Guest: StockAgent},
		{Guest: RFBAgent, Remote: true}, {Guest: StockAgent, Remote: true, Controller: ReleasedController},
	} {
		t.Run(fmt.Sprint(options.Guest, options.Remote), func(t *testing.T) {
			t.Parallel()
			options.SharedTap, options.Files = true, fstest.MapFS{"f": {Data: []byte("seed")}}
			s, ctx := NewServer(t, &options), t.Context()
			sandbox := must(s.Client().CreateSandbox(ctx, "base", nil))
			must(sandbox.Exec(ctx, []string{"cp", "f", "g"}, nil))
			for _, fork := range must(sandbox.Fork(ctx, 2, nil)) {
				if got, err := fork.ReadFile(ctx, "g"); string(got) != "seed" || readFile(t, filepath.Join(s.Dir(fork.ID()), "g")) != "seed" {
					t.Errorf("the fork has %q, %v", got, err)
				}
			}
			proxied := slices.ContainsFunc(s.Requests(), func(r Request) bool {
				return r.Op == "POST /v1/sandboxes/{id}/exec" || r.Op == "POST /v1/sandboxes/{id}/eval"
			})
			if proxied != options.Remote {
				t.Errorf("proxied through the controller: got %t, expected %t", proxied, options.Remote)
			}
		})
	}
}

func TestHandlerReceivesOnlyCallerCommands(t *testing.T) {
	t.Setenv("PATH", "") // no program can run
	for _, guest := range []Guest{RFBAgent, OldRFBAgent, ZBRTGuest, OldZBRTGuest} {
		seen := make(chan string, 100)
		s, ctx := NewServer(t, &Options{Guest: guest, Handler: func(_ context.Context, cmd *Command) int {
			var input []byte
			if cmd.Argv[0] != "stream" { // a stream's input stays open
				input = must(io.ReadAll(cmd.Stdin))
			}
			seen <- fmt.Sprintf("%q in %s < %q", cmd.Argv, filepath.Base(cmd.Dir), input)
			return 0
		}}), t.Context()
		sandbox := must(s.Client().CreateSandbox(ctx, "base", nil))
		must(sandbox.Upload(ctx, "sub/f", strings.NewReader("x"), nil))
		must(sandbox.Exec(ctx, []string{"echo", "a b"}, nil))
		must(sandbox.Exec(ctx, []string{"exec"}, &rfb.ExecOptions{Dir: "sub", Stdin: []byte("in")}))
		must(sandbox.Eval(ctx, "1+1", nil))
		must(sandbox.Command(ctx, "command", "$x").Output())
		piped := sandbox.Command(ctx, "piped")
		piped.Stdin = strings.NewReader("data")
		must(piped.Output())
		for _, err := range must(sandbox.Stream(ctx, []string{"stream"}, nil)).Events() {
			must(0, err)
		}
		s.Close()
		close(seen)
		var got []string
		for call := range seen {
			got = append(got, call)
		}
		expected := []string{
			`["echo" "a b"] in workspace < ""`,
			`["exec"] in sub < "in"`,
			`["/bin/sh" "-c" "1+1"] in workspace < ""`,
			`["command" "$x"] in workspace < ""`,
			`["piped"] in workspace < "data"`,
			`["stream"] in workspace < ""`,
		}
		if !slices.Equal(got, expected) {
			t.Errorf("guest %d: the handler received\n%s", guest, strings.Join(got, "\n"))
		}
	}
}

func TestHandlerStreamsAndIsCancelled(t *testing.T) {
	t.Parallel()
	stopped := make(chan bool, 2)
	s, ctx := NewServer(t, &Options{Handler: func(ctx context.Context, cmd *Command) int {
		line, _ := bufio.NewReader(cmd.Stdin).ReadString('\n')
		fmt.Fprint(cmd.Stderr, cmd.Env, line)
		<-ctx.Done()
		stopped <- true
		return 0
	}}), t.Context()
	sandbox := must(s.Client().CreateSandbox(ctx, "base", nil))

	stream := must(sandbox.Stream(ctx, []string{"repl"}, &rfb.StreamOptions{Env: map[string]string{"K": "v"}}))
	defer stream.Close()
	must(0, stream.SendInput("hi\n"))
	must(stream.Next())
	if event := must(stream.Next()); event.Kind != rfb.EventStderr || string(event.Data) != "[K=v]hi\n" {
		t.Errorf("got %+v", event)
	}
	must(0, stream.Stop())
	if event := must(stream.Next()); event.Kind != rfb.EventExit || event.Code != -1 {
		t.Errorf("a stopped handler ended with %+v", event)
	}
	<-stopped
	if result := must(sandbox.Exec(ctx, []string{"slow"}, &rfb.ExecOptions{Timeout: time.Second})); !result.TimedOut {
		t.Errorf("got %+v, expected a timeout", result)
	}
	<-stopped
}

func TestFileCallsBypassHandler(t *testing.T) {
	t.Parallel()
	s, ctx := NewServer(t, &Options{Handler: func(_ context.Context, cmd *Command) int {
		t.Errorf("the handler received %q", cmd.Argv)
		return 1
	}}), t.Context()
	sandbox, big := must(s.Client().CreateSandbox(ctx, "base", nil)), bytes.Repeat([]byte{0xff}, 200_000)
	must(0, sandbox.CopyFS(ctx, "tree", fstest.MapFS{"a/big": {Data: big}}))
	must(0, sandbox.WriteFile(ctx, "tree/b", big, nil))
	if got := must(sandbox.ReadFile(ctx, "tree/b")); !bytes.Equal(got, big) {
		t.Errorf("read %d bytes", len(got))
	}
	if found := must(sandbox.Find(ctx, "tree", "big")); !slices.Equal(found, []string{"a/big"}) {
		t.Errorf("found %q", found)
	}
	must(0, sandbox.CopyFS(ctx, "x", fstest.MapFS{"run": {Mode: 0o755}}))
	if info := must(os.Stat(filepath.Join(s.Dir(sandbox.ID()), "x/run"))); info.Mode()&0o100 == 0 {
		t.Errorf("the script's mode is %v", info.Mode())
	}
	if err := sandbox.CopyFS(ctx, "x", fstest.MapFS{"empty": {Mode: os.ModeDir}}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("copying an empty directory: %v, expected ErrUnsupported, as on a minimal image", err)
	}
}

func TestExternalModuleImportsPackage(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("go"); err != nil || testing.Short() {
		t.Skip("runs the go command")
	}
	cmd := exec.CommandContext(t.Context(), "go", "test", "-count=1", "-vet=off", "-v", ".")
	cmd.Dir, cmd.Env = "testdata/grader", append(os.Environ(), "GOWORK=off", "GOFLAGS=", "GOPROXY=off")
	if output, err := cmd.CombinedOutput(); err != nil || bytes.Count(output, []byte("--- PASS")) != 3 {
		t.Errorf("%v\n%s", err, output)
	}
}
