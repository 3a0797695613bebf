package daytona

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"mime"
	"mime/multipart"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/rfb/rfb"
)

// largeSize is over the size that package shell transfers in a command.
const largeSize = 1 << 20

func generateBytes(size int) []byte {
	data := make([]byte, size)
	rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func (f *fixture) createWithLargeFile() (sb *rfb.Sandbox, localPath string) {
	sb = f.createSandbox(nil)
	localPath = filepath.Join(f.fake.GetDir(sb.ID()), "large")
	requireNoError(f.t, os.WriteFile(localPath, generateBytes(largeSize), 0o644))
	return sb, localPath
}

func TestTransfersDecodeRecordedResponses(t *testing.T) {
	putFile := func(recording string, size int) error {
		return newRecordedToolbox(t, recording).putFile(t.Context(), "a", bytes.NewReader(generateBytes(size)))
	}
	requireNoError(t, putFile("bulk-upload", 8))
	requireNoError(t, putFile("bulk-upload-empty", 0))
	assertError(t, putFile("bulk-upload-denied", 0), "open /usr/x: permission denied")
	for name, expected := range map[string]struct {
		path, content string
		err           error
	}{
		"download":            {path: "new/dir/b.bin", content: "\x00\x01\x01\x01\xff\r\n\xfe"},
		"download-empty":      {path: "empty"},
		"download-odd-name":   {path: "a b+c&d#%é文.txt", content: "x"},
		"download-missing":    {path: "nope", err: fs.ErrNotExist},
		"download-directory":  {path: "new", err: errors.ErrUnsupported},
		"download-unreadable": {path: "locked", err: fs.ErrPermission},
	} {
		var got bytes.Buffer
		if err := newRecordedToolbox(t, name).getFile(t.Context(), expected.path, 0, 100, &got); !errors.Is(err, expected.err) || got.String() != expected.content {
			t.Errorf("%s: got %q, %v, expected %+v", name, &got, err, expected)
		}
	}
}

func TestFileServicePreservesSpecialFileNames(t *testing.T) {
	f := newFixture(t)
	sb, content := f.createSandbox(nil), generateBytes(largeSize)
	dir := f.fake.GetDir(sb.ID())
	names := []string{"a b+c&d#%é文.txt", "new/dir/b", "-rf", " padded ", "$(touch x)'\"\nline", "~tilde", filepath.Join(dir, "absolute")}
	for _, name := range names {
		requireNoError(t, sb.WriteFile(t.Context(), name, content, nil))
		stored, err := os.ReadFile(filepath.Join(dir, strings.TrimPrefix(name, dir)))
		requireNoError(t, err)
		fetched, err := sb.ReadFile(t.Context(), name)
		if err != nil || !bytes.Equal(stored, content) || !bytes.Equal(fetched, content) {
			t.Errorf("%q: got %d bytes stored, %d fetched and %v, expected %d", name, len(stored), len(fetched), err, largeSize)
		}
	}
	if entries, _ := os.ReadDir(dir); len(entries) != len(names) {
		t.Errorf("got %v, expected only the uploaded files", entries)
	}
	if uploads, downloads := f.countRequests("POST", "/bulk-upload"), f.countRequests("GET", "/files/download"); uploads == 0 || downloads == 0 {
		t.Errorf("got %d raw uploads and %d raw downloads, expected both", uploads, downloads)
	}
}

func TestFailedUploadPreservesExistingFile(t *testing.T) {
	errSource := errors.New("source failed")
	for name, test := range map[string]struct {
		sourceEnd error
		intercept func(*http.Request, roundTripper) (*http.Response, error)
	}{
		"source error": {sourceEnd: errSource},
		"truncated request": {io.EOF, func(r *http.Request, forward roundTripper) (*http.Response, error) {
			r.Body = io.NopCloser(io.LimitReader(r.Body, largeSize/2))
			return forward(r)
		}},
		"false success": {io.EOF, func(r *http.Request, _ roundTripper) (*http.Response, error) {
			io.Copy(io.Discard, r.Body)
			return newResponse(200, "")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			if test.intercept != nil {
				f.intercept("POST", "/bulk-upload", test.intercept)
			}
			sb := f.createWithFile()
			src := io.MultiReader(bytes.NewReader(generateBytes(largeSize)), iotest.ErrReader(test.sourceEnd))
			_, err := sb.Upload(t.Context(), "kept", src, nil)
			if err == nil || errors.Is(err, errSource) != (test.sourceEnd == errSource) {
				t.Errorf("got %v, expected the upload to fail with its cause", err)
			}
			f.assertFileKept(sb)
			requireNoError(t, f.Close())
			if entries, _ := os.ReadDir(f.fake.GetDir(sb.ID())); len(entries) != 1 {
				t.Errorf("got %v, expected no temporary file", entries)
			}
		})
	}
}

func TestInterruptedDownloadResumes(t *testing.T) {
	f := newFixture(t)
	sb, _ := f.createWithLargeFile()
	f.fake.TruncateNextDownload()
	got, err := sb.ReadFile(t.Context(), "large")
	if requestCount := f.countRequests("GET", "/files/download"); err != nil || !bytes.Equal(got, generateBytes(largeSize)) || requestCount != 2 {
		t.Errorf("got %d bytes and %v in %d requests, expected the file in 2", len(got), err, requestCount)
	}
}

func TestShortDownloadWithoutContentLengthFails(t *testing.T) {
	f := newFixture(t)
	f.intercept("GET", "/files/download", func(*http.Request, roundTripper) (*http.Response, error) {
		return &http.Response{StatusCode: 200, ContentLength: -1, Body: io.NopCloser(bytes.NewReader(generateBytes(largeSize - 1)))}, nil
	})
	sb, _ := f.createWithLargeFile()
	_, err := sb.Download(t.Context(), "large", io.Discard)
	assertErrorIs(t, err, rfb.ErrTruncated)
}

func TestDownloadOfDirectoryMatchesErrIsDirOnEachServerVersion(t *testing.T) {
	f := newFixture(t)
	sb := f.createSandbox(nil)
	requireNoError(t, sb.MkdirAll(t.Context(), "dir"))
	for range 2 {
		_, err := sb.Download(t.Context(), "dir", io.Discard)
		assertErrorIs(t, err, rfb.ErrIsDir)
		f.fake.EmulateOpenSource()
	}
}

func TestRejectedDownloadReportsActualCause(t *testing.T) {
	for name, test := range map[string]struct {
		change   func(f *fixture, id, localPath string)
		expected error
	}{
		"file removed":    {func(_ *fixture, _, localPath string) { os.Remove(localPath) }, fs.ErrNotExist},
		"now a directory": {func(_ *fixture, _, localPath string) { os.Remove(localPath); os.Mkdir(localPath, 0o755) }, rfb.ErrIsDir},
		"sandbox deleted": {func(f *fixture, id, _ string) { f.fake.RemoveMachine(id) }, rfb.ErrNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			sb, localPath := f.createWithLargeFile()
			f.intercept("GET", "/files/download", func(r *http.Request, forward roundTripper) (*http.Response, error) {
				test.change(f, sb.ID(), localPath)
				return forward(r)
			})
			_, err := sb.Download(t.Context(), "large", io.Discard)
			assertErrorIs(t, err, test.expected)
		})
	}
}

func FuzzUploadForm(f *testing.F) {
	f.Add("a\r\n--b", []byte("\r\n--\x00\xff"))
	f.Fuzz(func(t *testing.T, name string, content []byte) {
		body, contentType := buildUploadForm(name, bytes.NewReader(content))
		_, params, err := mime.ParseMediaType(contentType)
		requireNoError(t, err)
		form := multipart.NewReader(body, params["boundary"])
		for _, expected := range []string{"files[0].path" + name, "files[0].file" + string(content)} {
			part, err := form.NextPart()
			requireNoError(t, err)
			if value, err := io.ReadAll(part); err != nil || part.FormName()+string(value) != expected {
				t.Fatalf("got %s%q, %v, expected %q", part.FormName(), value, err, expected)
			}
		}
	})
}
