package daytonatest

import (
	"bytes"
	"encoding/json"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

// TestToolboxMatchesRecordedResponses replays recorded requests, in an order that rebuilds their files.
func TestToolboxMatchesRecordedResponses(t *testing.T) {
	recordings := LoadRecordings(t)
	bash, err := exec.LookPath("bash")
	if err != nil {
		t.Skip("the recordings were made with bash")
	}
	s := NewServer(t)
	s.EmulateOpenSource()
	m := s.AddMachine("sb1", nil)
	local := strings.NewReplacer("/usr/bin/bash", bash)
	names := strings.Fields(`
		execute-merged-exit-3 execute-cwd-envs execute-not-found execute-bad-cwd execute-bad-env-name execute-blank
		execute-timeout execute-binary execute-killed execute-stdin-eats-script execute-background-redirected
		bulk-upload download bulk-download bulk-upload-empty download-empty bulk-upload-odd-name download-odd-name
		bulk-upload-onto-dir bulk-upload-tilde tilde-is-literal bulk-upload-file-before-path upload-v2-absent
		download-missing download-directory`)
	if os.Geteuid() != 0 {
		names = append(names, "download-unreadable")
		if err := os.WriteFile(filepath.Join(m.Dir, "locked"), nil, 0); err != nil {
			t.Fatal(err)
		}
	}
	for _, name := range names {
		recorded := recordings[name]
		resp, body := replay(t, s, recorded)
		got := decodeBody(resp.Header.Get("Content-Type"), body)
		expected := decodeBody(recorded.Response.Headers["content-type"], []byte(local.Replace(string(recorded.Response.GetBody()))))
		if resp.StatusCode != recorded.Response.Status || !reflect.DeepEqual(got, expected) {
			t.Errorf("%s:\n got %d %q\nexpected %d %q", name, resp.StatusCode, got, recorded.Response.Status, expected)
		}
	}
}

func replay(t *testing.T, s *Server, recorded Recording) (*http.Response, []byte) {
	t.Helper()
	req, err := http.NewRequest(recorded.Method, s.ProxyURL+"/toolbox/sb1"+recorded.Path, bytes.NewReader(recorded.Request.GetBody()))
	if err != nil {
		t.Fatal(err)
	}
	req.Header.Set("Authorization", "Bearer "+s.Key)
	req.Header.Set("Content-Type", recorded.Request.Headers["content-type"])
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return resp, body
}

// decodeBody decodes a body, omitting timestamps and the layout of JSON and forms.
func decodeBody(contentType string, body []byte) any {
	switch kind, params, _ := mime.ParseMediaType(contentType); kind {
	case "application/json":
		var fields map[string]any
		if err := json.Unmarshal(body, &fields); err != nil {
			return err
		}
		delete(fields, "timestamp")
		return fields
	case "multipart/form-data":
		var parts []any
		for form := multipart.NewReader(bytes.NewReader(body), params["boundary"]); ; {
			part, err := form.NextPart()
			if err != nil {
				return append(parts, err)
			}
			content, _ := io.ReadAll(part)
			parts = append(parts, part.FormName(), part.FileName(), decodeBody(part.Header.Get("Content-Type"), content))
		}
	case "text/plain":
		return strings.TrimSpace(string(body))
	}
	return string(body)
}
