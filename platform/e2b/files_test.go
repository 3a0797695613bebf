package e2b

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/rfb/rfb"
)

// largeContent is too large for a command, so it goes through envd's file routes.
var largeContent = strings.Repeat(getAllByteValues(), 8192)

func getAllByteValues() string {
	data := make([]byte, 256)
	for i := range data {
		data[i] = byte(i)
	}
	return string(data)
}

func (h *harness) upload(sb *rfb.Sandbox, path, content string) {
	h.t.Helper()
	_, err := sb.Upload(h.t.Context(), path, strings.NewReader(content), nil)
	requireNoError(h.t, err)
}

func (h *harness) assertDownload(sb *rfb.Sandbox, path, expected string) {
	h.t.Helper()
	if content, err := sb.ReadFile(h.t.Context(), path); err != nil || string(content) != expected {
		h.t.Errorf("%q: got %d bytes (%.20q), %v, expected %d bytes (%.20q)", path, len(content), content, err, len(expected), expected)
	}
}

// assertFileNames checks the entries of dir, after the client's cleanups have finished.
func (h *harness) assertFileNames(dir, expected string) {
	h.t.Helper()
	h.Close()
	var names []string
	for _, entry := range must(os.ReadDir(dir)) {
		names = append(names, entry.Name())
	}
	assertEqual(h.t, "files", strings.Join(names, " "), expected)
}

func TestTransferPreservesNamesAndContent(t *testing.T) {
	h := newHarness(t)
	sb, home := h.startSandbox()
	for _, name := range []string{"new/dirs/file", "a b+c&d#%é文.txt", "-rf", "$(a) '\"\n", "~z", "\xff/\xff"} {
		h.upload(sb, name, largeContent)
		assertEqual(t, name+" is unmodified", readFile(home, name) == largeContent, true)
		h.assertDownload(sb, name, largeContent)
	}
}

func TestLargeTransferUsesFileRoutes(t *testing.T) {
	h := newHarness(t)
	sb, _ := h.startSandbox()
	requests := h.recordRequests(func() {
		h.upload(sb, "f", largeContent)
		h.assertDownload(sb, "f", largeContent)
	})
	if strings.Count(requests, "POST /files") != 1 || strings.Count(requests, "GET /files") != 1 {
		t.Errorf("got requests %s, expected one POST and one GET of /files", requests)
	}
}

func TestRelativePathsUseWorkingDirectory(t *testing.T) {
	h := newHarness(t)
	sb, home := h.startSandbox()
	writeFiles(t, home, map[string]string{".profile": "cd app", "app/f": largeContent, "f": "at home"})
	h.assertDownload(sb, "f", largeContent)
	h.upload(sb, "g", largeContent)
	h.assertFileNames(home+"/app", "f g")
}

func TestUploadPreservesModeAndSymlink(t *testing.T) {
	h := newHarness(t)
	sb, _ := h.startSandbox()
	h.assertOutput(sb, "echo old >script; chmod 750 script; ln -s script link", "")
	h.upload(sb, "link", largeContent)
	h.assertOutput(sb, "stat -c %a:%s script; readlink link", fmt.Sprintf("750:%d\nscript\n", len(largeContent)))
}

func TestUploadToRootOwnedDirectorySucceeds(t *testing.T) {
	h := newHarness(t)
	sb, home := h.startSandbox()
	writeFiles(t, home, map[string]string{
		".profile":     `if [ "$USER" = root ]; then cd /; else PATH=$HOME/denied:$PATH; fi`,
		"denied/mkdir": "#!/bin/sh\ncase $* in *app*) echo 'mkdir: app: Permission denied' >&2; exit 1 ;; esac\nexec /bin/mkdir \"$@\"",
	})
	h.upload(sb, "app/f", largeContent)
	h.assertDownload(sb, "app/f", largeContent)
	h.assertFileNames(home, ".profile app denied")
}

func TestFailedUploadPreservesExistingFile(t *testing.T) {
	for name, getSource := range map[string]func(*harness) io.Reader{
		"source fails": func(*harness) io.Reader {
			return io.MultiReader(strings.NewReader(largeContent), iotest.ErrReader(errors.New("disk fault")))
		},
		"response is lost": func(h *harness) io.Reader {
			h.interceptEnvd("POST /files", dropResponse)
			return strings.NewReader(largeContent)
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t)
			src := getSource(h)
			sb, home := h.startSandbox()
			writeFiles(t, home, map[string]string{"f": "old"})
			_, err := sb.Upload(t.Context(), "f", src, nil)
			assertError(t, err, "upload")
			assertEqual(t, "content", readFile(home, "f"), "old")
			h.assertFileNames(home, "f")
		})
	}
}

func TestInterruptedDownloadResumes(t *testing.T) {
	h := newHarness(t)
	sb, home := h.startSandbox()
	writeFiles(t, home, map[string]string{"f": largeContent})
	h.fake.TruncateNextDownload()
	h.assertDownload(sb, "f", largeContent)
}

func TestShortDownloadWithoutContentLengthFails(t *testing.T) {
	h := newHarness(t)
	h.interceptEnvd("GET /files", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Transfer-Encoding", "identity")
		io.WriteString(w, largeContent[:len(largeContent)/2])
	})
	sb, home := h.startSandbox()
	writeFiles(t, home, map[string]string{"f": largeContent})
	_, err := sb.ReadFile(t.Context(), "f")
	assertErrorIs(t, err, rfb.ErrTruncated)
}
