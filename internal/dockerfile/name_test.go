package dockerfile

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"
)

// These names came from the npm sbx.
func TestNameWithoutContextMatchesNPMName(t *testing.T) {
	for ref, expected := range map[string]string{
		"python:3.12-slim":      "sbx-python-3-12-slim-1d044754",
		"ghcr.io/Org/My_App:V2": "sbx-ghcr-io-org-my_app-v2-51724a16",
	} {
		if b, err := FromImage(ref); err != nil || b.Name != expected {
			t.Errorf("FromImage(%q) = %+v, %v; expected %s", ref, b, err, expected)
		}
	}
	for text, expected := range map[string]string{
		"FROM node:20-alpine\nRUN echo hi\n":     "sbx-node-20-alpine-e0a1c013",
		"FROM node:20-alpine\r\nRUN echo hi\r\n": "sbx-node-20-alpine-fd9092a4",
	} {
		if got := mustLoad(t, text, nil).Name; got != expected {
			t.Errorf("%q is named %s, expected %s", text, got, expected)
		}
	}
}

func TestTruncateNameKeepsHash(t *testing.T) {
	image, err := FromImage("python:3.12-slim")
	requireNoError(t, err)
	file := mustLoad(t, "FROM node:20-alpine\nRUN echo hi\n", nil)
	for got, expected := range map[string]string{
		image.TruncateName(16): "sbx-pyt-1d044754",
		file.TruncateName(27):  "sbx-node-20-alpine-e0a1c013",
	} {
		if got != expected {
			t.Errorf("got %s, expected %s", got, expected)
		}
	}
}

// The expected counts are what Node's Buffer.toString gives.
func TestReplaceInvalidUTF8MatchesNode(t *testing.T) {
	for text, expected := range map[string]string{
		"\xe9\xe8":         "\uFFFD\uFFFD",
		"\xe4\xbdx":        "\uFFFDx",
		"\xf0\x9f\x98":     "\uFFFD",
		"\xed\xa0\x80":     "\uFFFD\uFFFD\uFFFD",
		"\xc0\x80":         "\uFFFD\uFFFD",
		"\uFEFF\uFFFD\x80": "\uFEFF\uFFFD\uFFFD",
	} {
		if got := string(replaceInvalidUTF8(text)); got != expected {
			t.Errorf("wellFormed(%q) = %+q, expected %+q", text, got, expected)
		}
	}
}

const copyingDockerfile = "ARG V=1\nFROM Base:${V}\nCOPY src /src\n"

func newCopiedTree() fileTree {
	return fileTree{"src/a": "1", "src/b*": "2", "src/c/": "", "src/d": "-> a"}
}

func TestNameWithContextMatchesDocumentedFormat(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("no executable bits")
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00dir\x00src\x00\x00file\x00src/a\x00%x\x00exec\x00src/b\x00%x\x00dir\x00src/c\x00\x00link\x00src/d\x00a",
		copyingDockerfile, sha256.Sum256([]byte("1")), sha256.Sum256([]byte("2"))))
	const pinned = "sbx-base-v-bd573bd5"
	b := mustLoad(t, copyingDockerfile, newCopiedTree())
	if documented := fmt.Sprintf("sbx-base-v-%x", sum[:4]); b.Name != documented || b.Name != pinned {
		t.Errorf("got %s, expected %s as documented and %s as pinned", b.Name, documented, pinned)
	}
}

func TestNameIgnoresUncopiedFilesAndMetadata(t *testing.T) {
	files := newCopiedTree()
	expected := mustLoad(t, copyingDockerfile, files).Name
	maps.Copy(files, fileTree{"other": "x", "src/x.log": "x", ".dockerignore": "**/*.log"})
	b := mustLoad(t, copyingDockerfile, files)
	a := filepath.Join(filepath.Dir(b.Path), "src", "a")
	requireNoError(t, os.Chtimes(a, time.Time{}, time.Unix(1, 0)))
	requireNoError(t, os.Chmod(a, 0o664)) // another umask
	t.Chdir(filepath.Dir(a))
	b, err := Load("../Dockerfile")
	if err != nil || b.Name != expected {
		t.Errorf("got %+v, %v; expected the name %s", b, err, expected)
	}
}
