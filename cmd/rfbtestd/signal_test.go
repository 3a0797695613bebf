//go:build unix

package main

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/rfb/rfb"
)

// TestMain runs main when the test binary is started as the daemon.
func TestMain(m *testing.M) {
	if os.Getenv("RFBTESTD_TEST_MAIN") != "" {
		main()
	}
	m.Run()
}

func TestMainKeepsServingAfterSIGPIPE(t *testing.T) {
	daemon := exec.CommandContext(t.Context(), os.Args[0], "-log")
	daemon.Env = append(os.Environ(), "RFBTESTD_TEST_MAIN=1", "TMPDIR="+t.TempDir())
	stdout, _ := daemon.StdoutPipe()
	stderr, _ := daemon.StderrPipe()
	if err := daemon.Start(); err != nil {
		t.Fatal(err)
	}
	env := map[string]string{}
	for lines := bufio.NewScanner(stdout); len(env) < 3 && lines.Scan(); {
		name, value, _ := strings.Cut(strings.TrimPrefix(lines.Text(), "export "), "=")
		env[name] = value
	}
	if env["FORKD_URL"] == "" {
		t.Fatal("the daemon did not print FORKD_URL")
	}
	stderr.Close() // logging a request now raises SIGPIPE, as a write to a closed socket does

	client, err := rfb.NewClient(&rfb.Options{BaseURL: env["FORKD_URL"], Token: env["FORKD_TOKEN"], AgentToken: env["FORKD_AGENT_TOKEN"]})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	sandbox, err := client.CreateSandbox(t.Context(), "base", nil)
	if err != nil {
		t.Fatal(err)
	}
	// 141 shows that commands keep the default action for SIGPIPE.
	result, err := sandbox.Exec(t.Context(), []string{"sh", "-c", `sh -c 'kill -PIPE $$'; echo $?`}, nil)
	if err != nil || result.StdoutText() != "141\n" {
		t.Errorf("got %+v, %v; expected the output 141", result, err)
	}
	daemon.Process.Signal(syscall.SIGTERM)
	if err := daemon.Wait(); err != nil {
		t.Errorf("after SIGTERM: %v", err)
	}
}
