package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRunServesUntilInterrupted(t *testing.T) {
	files, tmp := t.TempDir(), t.TempDir()
	if err := os.WriteFile(filepath.Join(files, "seed"), nil, 0o666); err != nil {
		t.Fatal(err)
	}
	t.Setenv("TMPDIR", tmp)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	printed, stdout := io.Pipe()
	var stderr strings.Builder
	exited := make(chan int)
	go func() {
		code := run(ctx, []string{"-guest", "Stock", "-remote", "-snapshots", "a, b", "-files", files, "-log"}, stdout, &stderr)
		stdout.Close()
		exited <- code
	}()
	env := map[string]string{}
	for lines := bufio.NewScanner(printed); len(env) < 3 && lines.Scan(); {
		name, value, _ := strings.Cut(lines.Text(), "=")
		env[name] = value
	}

	request, _ := http.NewRequest("POST", env["export FORKD_URL"]+"/v1/sandboxes", strings.NewReader(`{"snapshot_tag":"b"}`))
	request.Header = http.Header{"Authorization": {"Bearer " + env["export FORKD_TOKEN"]}, "Content-Type": {"application/json"}}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	if seeds, _ := filepath.Glob(tmp + "/*/1/tmp/workspace/seed"); response.StatusCode != http.StatusCreated || len(seeds) != 1 {
		t.Errorf("create: %s, with files %v", response.Status, seeds)
	}

	interrupt()
	code := <-exited
	if remaining, _ := os.ReadDir(tmp); code != 0 || len(remaining) > 0 {
		t.Errorf("got exit code %d and files %v, expected 0 and none", code, remaining)
	}
	if log := stderr.String(); !strings.Contains(log, "isolates nothing") || !strings.Contains(log, "POST /v1/sandboxes") {
		t.Errorf("stderr is %q", log)
	}
}

func TestRunRejectsInvalidArguments(t *testing.T) {
	for _, c := range []struct {
		args, message string
		code          int
	}{
		{"-h", "Usage: rfbtestd", 0},
		{"-guest vm", "choose one of old-rfb, old-zbrt, rfb, stock, zbrt", 2},
		{"-files missing", "missing", 2},
		{"serve", `unexpected argument "serve"`, 2},
		{"-guest zbrt -remote", "cannot be Remote", 1},
		{"-snapshots a.b", `"a.b"`, 1},
	} {
		var stdout, stderr strings.Builder
		code := run(t.Context(), strings.Fields(c.args), &stdout, &stderr)
		if code != c.code || stdout.Len() > 0 || !strings.Contains(stderr.String(), c.message) {
			t.Errorf("%s: exit %d, stdout %q, stderr %q", c.args, code, &stdout, &stderr)
		}
	}
}
