package ignore

import (
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestFilterAgreesWithGit(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("needs git")
	}
	tree := fstest.MapFS{}
	for _, dir := range []string{".", "a", "b", "a/a", "a/b", "a/b/c", "b/c.go"} {
		for _, name := range []string{"x", "c.txt", "Z1", "-", "]", "#h", "!i", "s "} {
			tree[path.Join(dir, name)] = &fstest.MapFile{}
		}
	}
	dir := t.TempDir()
	if err := os.CopyFS(dir, tree); err != nil {
		t.Skipf("the file system rejects the names: %v", err)
	}
	runGit(t, dir, "init", "-q")
	segments := []string{"a", "b", "c", "x", "*", "**", "?", "*.txt", "c.*", "[a-b]", "[!a]", "[]]", "[x-]", "[[:upper:]][[:digit:]]", `\#h`, `\!i`, `s\ `, "x  ", "#h", "[", "c**"}
	random := rand.New(rand.NewPCG(1, 2))
	pickOne := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	for range 300 {
		var filter Filter
		var files []string
		for _, location := range []string{".", "a"} {
			text := pickOne("", "\uFEFF")
			for range random.IntN(4) {
				line := pickOne(segments...)
				for range random.IntN(3) {
					line = pickOne(segments[:10]...) + "/" + line
				}
				text += pickOne("", "", "!") + pickOne("", "", "/") + line + pickOne("", "", "/") + pickOne("\n", "\r\n")
			}
			if strings.Contains(text, "/c**") { // git reads it as "/c/**" after a literal prefix
				text = ""
			}
			filter.AddGitIgnore(location, text)
			files = append(files, text)
			if err := os.WriteFile(filepath.Join(dir, location, ".gitignore"), []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		expected := slices.DeleteFunc(strings.Split(runGit(t, dir, "ls-files", "-z", "--others", "--exclude-standard"), "\x00"),
			func(name string) bool { return tree[name] == nil })
		if got := listKeptFiles(tree, &filter); !slices.Equal(got, expected) {
			t.Fatalf("patterns %q: got %q, expected %q", files, got, expected)
		}
	}
}

func listKeptFiles(tree fs.FS, filter *Filter) (kept []string) {
	fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, _ error) error {
		ignored := name != "." && filter.IsIgnored(name, entry.IsDir())
		if ignored && entry.IsDir() {
			return fs.SkipDir
		}
		if !ignored && !entry.IsDir() {
			kept = append(kept, name)
		}
		return nil
	})
	slices.Sort(kept)
	return kept
}

func runGit(t *testing.T, dir string, args ...string) string {
	cmd := exec.Command("git", append([]string{"-c", "core.ignoreCase=false", "-c", "core.excludesFile="}, args...)...)
	cmd.Dir = dir
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("git %v: %v", args, err)
	}
	return string(output)
}

func TestListPrunableNamesOmitsNamesThatMayBeNegated(t *testing.T) {
	list, err := Parse([]string{"early", "!keep", "node_modules/", "/anchored", "*.o", "target"})
	if got, expected := list.ListPrunableNames(), []string{"node_modules", "target"}; err != nil || !slices.Equal(got, expected) {
		t.Errorf("got %q and error %v, expected %q", got, err, expected)
	}
}
