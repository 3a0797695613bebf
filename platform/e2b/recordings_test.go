package e2b

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/fake/e2btest"
)

func loadRecordings(t *testing.T) map[string]e2btest.Exchange {
	byName := map[string]e2btest.Exchange{}
	for _, e := range e2btest.Recordings(t) {
		if _, seen := byName[e.Name]; !seen {
			byName[e.Name] = e
		}
	}
	return byName
}

// replayResponse returns the client of an envd that responds to every request with a recorded response.
func (h *harness) replayResponse(e e2btest.Exchange) *envd {
	h.interceptEnvd(e.Method+" /", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		for name, value := range e.Response.Headers {
			w.Header().Set(name, value)
		}
		w.WriteHeader(e.Response.Status)
		w.Write(e.Response.Body())
	})
	return h.startEnvd()
}

func formatResult(result *driver.ExecResult, err error) string {
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%d %q %q timedOut=%v", result.ExitCode, result.Stdout, result.Stderr, result.TimedOut)
}

func TestExecDecodesRecordedResponses(t *testing.T) {
	recorded := loadRecordings(t)
	for name, expected := range map[string]string{
		"run-exit-0":                    `0 "hello\n" "" timedOut=false`,
		"run-stderr-exit-3":             `3 "out\n" "err\n" timedOut=false`,
		"run-command-not-found":         `127 "" "/bin/bash: line 1: nosuchcmd: command not found\n" timedOut=false`,
		"run-split-utf8-and-binary":     `0 "你\x00\xff" "" timedOut=false`,
		"run-killed-by-signal":          `-1 "" "" timedOut=false`,
		"run-with-child-then-signal":    `-1 "" "" timedOut=false`,
		"run-timeout-header":            `-1 "a\n" "" timedOut=true`,
		"run-keepalive":                 `0 "" "" timedOut=false`,
		"run-pipes-closed-no-keepalive": `0 "" "" timedOut=false`,
		"run-sdk-timeout":               "stream ended before the command exited",
		"run-bad-cwd":                   "cwd '/nope' does not exist",
		"run-unknown-user":              "invalid username: 'ghost'",
		"run-no-token":                  "HTTP 401: unauthorized access",
		"run-wrong-content-type":        "HTTP 415",
	} {
		t.Run(name, func(t *testing.T) {
			got := formatResult(newHarness(t).replayResponse(recorded[name]).runProcess(t.Context(), []string{"true"}, nil, time.Minute))
			if !strings.Contains(got, expected) {
				t.Errorf("got %s, expected %s", got, expected)
			}
		})
	}
}

func TestTruncatedStreamNeverChangesResult(t *testing.T) {
	for name, e := range loadRecordings(t) {
		if e.Response.Headers["content-type"] != "application/connect+json" {
			continue
		}
		body := e.Response.Body()
		complete := formatResult(readProcess(iotest.OneByteReader(bytes.NewReader(body)), maxResponse))
		for n := range body {
			if result, err := readProcess(bytes.NewReader(body[:n]), maxResponse); err == nil && formatResult(result, nil) != complete {
				t.Errorf("%s truncated at %d: got %s, expected %s", name, n, formatResult(result, nil), complete)
			}
		}
	}
}

func TestDownloadDecodesRecordedResponses(t *testing.T) {
	recorded := loadRecordings(t)
	for name, isExpected := range map[string]func(string, error) bool{
		"download-identity":  func(got string, err error) bool { return got == "\x00\xff\n\r" && err == nil },
		"download-missing":   func(_ string, err error) bool { return errors.Is(err, fs.ErrNotExist) },
		"download-directory": func(_ string, err error) bool { return errors.Is(err, driver.ErrIsDir) },
		"download-no-token":  func(_ string, err error) bool { return driver.ClassifyError(err).Status == 401 },
		"download-range":     func(got string, err error) bool { return got == "" && err != nil },
		"download":           func(got string, err error) bool { return got == "" && err != nil }, // gzipped
	} {
		t.Run(name, func(t *testing.T) {
			var got strings.Builder
			if err := newHarness(t).replayResponse(recorded[name]).getFile(t.Context(), "/f", 0, 100, &got); !isExpected(got.String(), err) {
				t.Errorf("got %q, %v", &got, err)
			}
		})
	}
}

func TestUploadDecodesRecordedResponses(t *testing.T) {
	recorded := loadRecordings(t)
	for name, expected := range map[string]string{
		"upload-multipart":      "<nil>",
		"upload-octet-stream":   "<nil>",
		"upload-parent-is-file": "HTTP 500: error ensuring directories: path is a file: /home/user/empty",
	} {
		t.Run(name, func(t *testing.T) {
			err := newHarness(t).replayResponse(recorded[name]).putFile(t.Context(), "/f", strings.NewReader("x"))
			assertEqual(t, "result", fmt.Sprint(err), expected)
		})
	}
}

func TestStartRequestMatchesOfficialSDK(t *testing.T) {
	sdk := loadRecordings(t)["run-when-api-reports-envd-0.3.9"].Request
	req := must((&envd{user: defaultUser}).newStartRequest([]string{"/bin/bash", "-l", "-c", "true"}, nil, object{"stdin": false}))
	setProcessTimeout(req, time.Minute)
	for name := range req.Header {
		assertEqual(t, name, req.Header.Get(name), sdk.Headers[strings.ToLower(name)])
	}
	describe := func(body []byte) string {
		var message any
		err := json.Unmarshal(body[headerSize:], &message)
		return fmt.Sprint(body[:headerSize], message, err)
	}
	assertEqual(t, "body", describe(must(io.ReadAll(req.Body))), describe(sdk.Body()))
}
