package e2btest

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"
)

// A replay sends recorded requests to one sandbox of the fake.
type replay struct {
	t      *testing.T
	server *Server
	box    *sandbox
}

func newReplay(t *testing.T) *replay {
	if runtime.GOOS != "linux" {
		t.Skip("the recorded commands are for Linux")
	}
	t.Parallel()
	s := NewServer(t)
	box := &sandbox{Machine: s.AddMachine("isbx0000000000000001a", nil), token: "test-envd-token", settings: settings{envdVersion: "0.6.13"}}
	s.sandboxes[box.ID] = box
	return &replay{t, s, box}
}

var pids = regexp.MustCompile(`"pid":\s*\d+`)

// normalizeBody returns a canonical form of body that ignores compression, spacing, key order, pids and the home path.
func (r *replay) normalizeBody(body []byte, contentType string) string {
	if unzipped, err := gzip.NewReader(bytes.NewReader(body)); err == nil {
		body, _ = io.ReadAll(unzipped)
	}
	if contentType == "application/connect+json" && len(body) > 0 {
		end := 5 + binary.BigEndian.Uint32(body[1:])
		return fmt.Sprintln(body[0], r.normalizeBody(body[5:end], "")) + r.normalizeBody(body[end:], contentType)
	}
	body = bytes.ReplaceAll(pids.ReplaceAll(body, []byte(`"pid":1`)), []byte(r.box.Dir), []byte("/home/user"))
	var value any
	if json.Unmarshal(body, &value) == nil {
		body, _ = json.Marshal(value)
	}
	return string(body)
}

func (r *replay) send(e Exchange) (status int, normalized string) {
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	path := strings.ReplaceAll(e.Path, "%2Fhome%2Fuser", "~")
	req, _ := http.NewRequestWithContext(ctx, e.Method, r.server.EnvdURL+path, bytes.NewReader(e.Request.Body()))
	req.Header = http.Header{"E2b-Sandbox-Id": {r.box.ID}, "E2b-Sandbox-Port": {"49983"}, "Accept-Encoding": {"identity"}}
	for name, value := range e.Request.Headers {
		req.Header.Set(name, value)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		r.t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		r.t.Fatal(err)
	}
	return resp.StatusCode, r.normalizeBody(body, resp.Header.Get("Content-Type"))
}

// Each group is replayed in order, on a sandbox of its own. Exchanges whose
// responses depend on timing, real users or earlier pids are omitted.
func TestResponsesMatchRealEnvd(t *testing.T) {
	recorded := map[string]Exchange{}
	for _, e := range Recordings(t) {
		recorded[e.Name] = e
	}
	for group, names := range map[string]string{
		"commands": `health run-exit-0 run-stderr-exit-3 run-command-not-found run-bad-cwd run-unknown-user run-killed-by-signal
			run-timeout-header-zero run-body-not-enveloped run-wrong-content-type run-no-token run-accept-encoding-gzip kill-missing`,
		"held pipe":  "process-list-empty run-child-holds-pipe",
		"redirected": "run-child-redirected",
		"files": `upload-multipart upload-octet-stream upload-empty upload-onto-directory upload-parent-is-file upload-wrong-content-type
			download download-identity download-range download-range-at-end download-empty download-missing download-directory
			download-unknown-user download-no-token background-rc-not-yet upload-when-api-reports-envd-0.3.9`,
	} {
		t.Run(group, func(t *testing.T) {
			r := newReplay(t)
			for name := range strings.FieldsSeq(names) {
				e := recorded[name]
				if e.Origin != "real-envd" {
					t.Fatalf("%s is not a recording of envd", name)
				}
				status, got := r.send(e)
				if expected := r.normalizeBody(e.Response.Body(), e.Response.Headers["content-type"]); status != e.Response.Status || got != expected {
					t.Errorf("%s: got %d %s, expected %d %s", name, status, got, e.Response.Status, expected)
				}
			}
		})
	}
}
