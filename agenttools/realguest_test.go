//go:build linux

package agenttools_test

import (
	"crypto/rand"
	"os"
	"strings"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/agenttools"
)

// TestRealGuest calls each tool on the forkd guest at $RFB_TEST_GUEST.
func TestRealGuest(t *testing.T) {
	address := os.Getenv("RFB_TEST_GUEST")
	if address == "" {
		t.Skip("RFB_TEST_GUEST is not set")
	}
	client, err := rfb.NewClient(nil)
	assertNoError(t, err)
	defer client.Close()
	sb, err := client.Attach(address, rfb.Transport(os.Getenv("RFB_TEST_TRANSPORT")))
	assertNoError(t, err)
	a := newAgent(t, sb, &agenttools.Options{Dir: "tools-" + rand.Text(), MaxOutput: 1000})
	a.assertText("write_file", object{"path": "src/a.txt", "content": "one\r\n"}, "Wrote 5 bytes to src/a.txt")
	a.assertText("edit_file", newEdit("src/a.txt", "one", "1\n2"), "Made 1 replacement(s) in src/a.txt")
	a.assertText("read_file", object{"path": "src/a.txt"}, "1\t1\n2\t2\n")
	a.assertText("list_files", object{"pattern": "*.txt"}, "src/a.txt")
	a.assertText("search_files", object{"pattern": "^2"}, "src/a.txt:2:2")
	a.assertCorrectable("read_file", object{"path": "missing"}, "missing")
	a.assertCorrectable("run_shell", object{"script": "echo started; sleep 100", "timeout_seconds": 2}, "started\n", "killed after the timeout")
	if os.Getenv("RFB_TEST_BARE") != "" {
		a.assertOutput("echo hello", "hello\n")
		return
	}
	a.assertOutput(`cd src; export A=é; f() { echo "$A" *; }`, "")
	a.assertOutput("f", "é a.txt\n")
	a.assertEnds(strings.TrimSuffix(a.callTool("run_shell", object{"script": "yes | head -n 200000"}).Text, "[exit code 0]"), strings.Repeat("y\n", 200_000), 1000)
	job := a.startJob("f")
	a.assertText("read_job", object{"job_id": job["job_id"], "wait_seconds": 100}, "é a.txt\n[exit code 0]")
	if result := a.callTool("kill_job", a.startJob("sleep 100")); result.IsError || !strings.HasPrefix(result.Text, "[killed") {
		t.Errorf("kill_job returned %v", result)
	}
}
