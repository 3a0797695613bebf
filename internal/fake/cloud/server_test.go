package cloud

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

func sendRequest(t *testing.T, method, url string, body io.Reader) (status int, text string, err error) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, url, body)
	if err != nil {
		t.Fatal(err)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(data), err
}

func TestTruncateNextDownloadAffectsOneDownload(t *testing.T) {
	for _, content := range []string{"", "abcd"} {
		path := filepath.Join(t.TempDir(), "f")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		s := NewServer(t, "key")
		s.Mux.HandleFunc("GET /f", func(w http.ResponseWriter, r *http.Request) {
			f, _ := os.Open(path)
			defer f.Close()
			s.ServeFile(w, r, f)
		})
		s.TruncateNextDownload()
		if _, got, err := sendRequest(t, "GET", s.URL+"/f", nil); err != io.ErrUnexpectedEOF || got != content[:len(content)/2] {
			t.Errorf("truncated download: got %q, %v", got, err)
		}
		if _, got, err := sendRequest(t, "GET", s.URL+"/f", nil); err != nil || got != content {
			t.Errorf("next download: got %q, %v", got, err)
		}
		if got := fmt.Sprint(s.ListRequests()); got != "[GET /f GET /f]" {
			t.Errorf("the log is %s", got)
		}
	}
}

func TestFailNextBuildAffectsOneBuild(t *testing.T) {
	s := NewServer(t, "key")
	s.FailNextBuild()
	first, second := s.RecordBuild(Build{Name: "a"}), s.RecordBuild(Build{Name: "b"})
	if builds := s.ListBuilds(); first || !second || len(builds) != 2 || !builds[0].Failed || builds[1].Failed {
		t.Errorf("got %v, %v and %+v", first, second, builds)
	}
}

// errorCounter is a test that counts its errors instead of failing.
type errorCounter struct {
	testing.TB
	errors atomic.Int32
}

func (c *errorCounter) Errorf(string, ...any) { c.errors.Add(1) }

func TestStoreValidatesUploads(t *testing.T) {
	counter := &errorCounter{TB: t}
	store := NewServer(counter, "the-key").Store
	store.SetAuthorizer(func(_ *http.Request, body []byte) error {
		if string(body) == "forged" {
			return errors.New("bad signature")
		}
		return nil
	})
	for status, body := range map[int]io.Reader{
		http.StatusOK:             strings.NewReader("x"),
		http.StatusForbidden:      strings.NewReader("forged"),
		http.StatusLengthRequired: io.MultiReader(strings.NewReader("chunked")),
	} {
		if got, _, _ := sendRequest(t, "PUT", fmt.Sprint(store.URL, "/", status), body); got != status {
			t.Errorf("got status %d, expected %d", got, status)
		}
	}
	if body, _ := store.GetObject("/200"); string(body) != "x" || !slices.Equal(store.ListPaths(), []string{"/200"}) || counter.errors.Load() != 0 {
		t.Errorf("stored %q at %q, with %d errors", body, store.ListPaths(), counter.errors.Load())
	}
	sendRequest(t, "GET", store.URL+"/?token=the-key", nil)
	if got := counter.errors.Load(); got != 1 {
		t.Errorf("the store reported the API key %d times, expected 1", got)
	}
}
