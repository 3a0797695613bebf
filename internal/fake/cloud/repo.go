package cloud

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

// findRepoRoot returns the nearest directory at or above the test's that contains go.mod.
func findRepoRoot(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	for {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
		if dir == filepath.Dir(dir) {
			t.Fatal("cloud: the test is not running inside the module")
		}
		dir = filepath.Dir(dir)
	}
}

// GetSharedDataPath returns the path of a file or directory in ../shared/data, beside the
// repository. It skips the test if there is none.
func GetSharedDataPath(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(findRepoRoot(t), "..", "shared", "data", name)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		t.Skipf("../shared/data/%s is absent", name)
	}
	return path
}

// LoadTranscripts decodes each line of a file in testdata/transcripts, such as "e2b.jsonl", as a T.
func LoadTranscripts[T any](t testing.TB, name string) []T {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(findRepoRoot(t), "testdata", "transcripts", name))
	if err != nil {
		t.Fatal(err)
	}
	var lines []T
	for decoder := json.NewDecoder(bytes.NewReader(data)); decoder.More(); {
		var line T
		if err := decoder.Decode(&line); err != nil {
			t.Fatalf("%s, record %d: %v", name, len(lines)+1, err)
		}
		lines = append(lines, line)
	}
	return lines
}
