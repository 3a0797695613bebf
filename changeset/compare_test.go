//go:build linux

package changeset

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/filetree"
	"github.com/rfb/rfb/rfbtest"
)

func TestGetChangesFindsEditThatKeepsSizeAndTime(t *testing.T) {
	t.Parallel()
	p := newProject(t, tree{"a": "old\n", "b": "old\n"}, nil, "")
	assertFiles(t, p.getChanges())
	p.runScript("touch -r a ../time; echo new >a; touch -r ../time a; touch b; chmod 600 b; mkdir empty")
	assertFiles(t, p.getChanges(), Change{"a", Modified})
}

func TestGetChangesTransfersOnlyChangedFiles(t *testing.T) {
	t.Parallel()
	files := tree{".gitignore": "*.log\n", "mode": "x", "link": symlinkPrefix + "mode"}
	for i := range 100 {
		files[fmt.Sprintf("dir%d/file%d", i%10, i)] = "old\n"
	}
	server := rfbtest.NewServer(t, nil)
	p := uploadProject(t, must(server.Client().CreateSandbox(t.Context(), "base", nil))(t), files, &rfb.DirOptions{GitIgnore: true})
	p.runScript("echo new >dir7/file7; chmod +x mode; echo x >new.log")
	previousCount := len(server.Requests())
	changes := p.getChanges()
	assertFiles(t, changes, Change{"dir7/file7", Modified}, Change{"mode", Modified})
	// Each transferred file stays in the temporary directory, even if it equals the baseline's.
	fileCount, requestCount := len(must(os.ReadDir(changes.tempDir))(t)), len(server.Requests())-previousCount
	if fileCount != 2 || requestCount > 50 {
		t.Errorf("got %d temporary files and %d requests, expected the two versions of one file, and no request per file", fileCount, requestCount)
	}
}

func TestSplitHashWorkKeepsEveryFileOnce(t *testing.T) {
	for fileCount, expectedShardCount := range map[int]int{0: 0, 1: 1, 1000: 1, 5000: 2, 20_000: 4, 100_001: 4} {
		files := make([]filetree.Entry, fileCount)
		for i := range files {
			files[i].Size = int64(i % 7)
		}
		if shards := splitHashWork(files); len(shards) != expectedShardCount || !slices.Equal(slices.Concat(shards...), files) {
			t.Errorf("%d files: got %d shards, expected all files in %d", fileCount, len(shards), expectedShardCount)
		}
	}
}

func TestGetChangesAppliesIgnoreRulesAsGitDoes(t *testing.T) {
	t.Parallel()
	files := tree{
		".gitignore": "*.log\r\n/build\r\nnode_modules/\r\n", "old.log": "", "src/main.c": "", "src/.gitignore": "*.o\n", "secret": "",
		"cache/.gitignore": "*\n", ".git/config": "",
	}
	for name, test := range map[string]struct {
		script   string
		expected []Change
	}{
		"new ignored files":     {script: "mkdir -p build src/node_modules/x; touch a.log build/x src/main.o src/node_modules/x/y secret cache/x .git/index; rm .git/config"},
		"pruned name elsewhere": {"mkdir src/build; touch src/build/x main.o", []Change{{"main.o", Added}, {"src/build/x", Added}}},
		"new rule":              {"mkdir venv; echo '*' >venv/.gitignore; touch venv/x; echo tmp >>.gitignore; touch tmp", []Change{{".gitignore", Modified}}},
		"removed rule":          {"rm src/.gitignore; touch src/main.o", []Change{{"src/.gitignore", Deleted}, {"src/main.o", Added}}},
		"rule for old file":     {"echo src >>.gitignore; echo x >src/main.c; touch src/new.c", []Change{{".gitignore", Modified}, {"src/main.c", Modified}}},
		"rule against Exclude":  {"echo '!secret' >>.gitignore; touch secret", []Change{{".gitignore", Modified}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			changes := newProject(t, files, &rfb.DirOptions{GitIgnore: true, Exclude: []string{"secret"}}, "").runScript(test.script).getChanges()
			assertFiles(t, changes, test.expected...)
			if len(changes.Skipped) > 0 {
				t.Errorf("got Skipped %q, expected none", changes.Skipped)
			}
		})
	}
}

func TestGetChangesSkipsUnsafeEntries(t *testing.T) {
	t.Parallel()
	files := tree{".git/config": "safe", "moved/file": "kept", "pipe": "kept", "system": symlinkPrefix + "/usr", "sub/file": ""}
	p := newProject(t, files, nil, "").runScript(`echo edited >.git/config; mkdir .GIT sub/.git sub/git~1; touch .GIT/config sub/.git/config sub/git~1/config 'x\.git'
		ln -s /usr absolute; ln -s ../.. sub/up; ln -s .git/hooks hooks; ln -s pipe .gitmodules; mv moved ..; ln -s ../moved moved; rm pipe; mkfifo pipe`)
	changes := p.getChanges()
	assertFiles(t, changes)
	var skipped []string
	for _, entry := range changes.Skipped {
		skipped = append(skipped, entry.Path)
	}
	if expected := []string{".GIT", ".gitmodules", "absolute", "hooks", "moved", "pipe", "sub/git~1", "sub/up", `x\.git`}; !slices.Equal(skipped, expected) {
		t.Errorf("got Skipped %q, expected %q", skipped, expected)
	}
	requireNoError(t, changes.ApplyTo(p.dir))
	assertTree(t, p.dir, files)
}

func TestApplyToCreatesNoBareRepository(t *testing.T) {
	t.Parallel()
	p := newProject(t, tree{"src/main.c": ""}, nil, "")
	runGit(t, p.dir, "", "init")
	runGit(t, p.dir, "", "config", "user.name", "host")
	for _, script := range []string{
		`printf '[user]\nname = guest\n' >src/config; echo 'ref: refs/heads/main' >src/HEAD`,
		"mkdir src/objects src/refs; touch src/objects/x src/refs/x",
	} {
		changes := p.runScript(script).getChanges()
		requireNoError(t, changes.ApplyTo(p.dir))
		p.baseline = must(changes.GetUpdatedBaseline())(t)
	}
	if got := runGit(t, p.dir, "", "-C", "src", "config", "user.name"); got != "host\n" {
		t.Errorf("got user.name %q, expected the host's", got)
	}
}

func TestParseListingRejectsInvalidTrees(t *testing.T) {
	const root = "41ed 0 .//\n"
	for _, listing := range []string{
		"", "81a4 0 ./a//\n", root + "81a4 0 ./a", root + "81a4 -1 ./a//\n", root + "x 0 ./a//\n",
		root + "81a4 0 ./../a//\n", root + "81a4 0 /etc/a//\n", root + "81a4 0 ./a/./b//\n", root + "81a4 0 ./a\x00//\n",
		root + "81a4 0 ./missing/a//\n", root + "a1ff 1 ./a//\n", root + "a1ff 1 ./a//\n81a4 0 ./a/b//\nl./a\x00.\x00",
		root + "a1ff 1 ./a//\n41ed 0 ./a//\n81a4 0 ./a/b//\nl./a\x00.\x00", root + "81a4 0 ./" + strings.Repeat("a", 5000) + "//\n",
	} {
		if entries, err := parseListing(listing); err == nil {
			t.Errorf("%.100q: got %v, expected an error", listing, entries)
		}
	}
}

func TestGetChangesReportsNoDeletionAfterFailedListing(t *testing.T) {
	t.Parallel()
	const listRootOnly = `echo "41ed 0 .//"; `
	for script, expected := range map[string]string{
		listRootOnly + `echo "find: ./a: Permission denied" >&2; exit 1`: "Permission denied",
		listRootOnly + "exit 1":  "exit code 1",
		listRootOnly + "kill $$": "exit code 1",
		"exit 0":                 "lacks the directory",
	} {
		binDir := t.TempDir()
		p := newProject(t, tree{"a/b": ""}, nil, binDir)
		writeTree(t, binDir, tree{"find": executablePrefix + "#!/bin/sh\n" + script})
		if _, err := p.baseline.GetChanges(t.Context(), p.sandbox, remoteDir); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", script, err, expected)
		}
	}
}

func TestGetChangesToleratesFilesThatChangeMeanwhile(t *testing.T) {
	t.Parallel()
	// After the listing, one file grows and one vanishes, which misaligns the batch.
	binDir := replaceProgram(t, "sha256sum", `echo longer >3; rm -f 5; exec $real "$@"`)
	p := newProject(t, tree{}, nil, binDir).runScript("for i in 0 1 2 3 4 5 6 7 8 9; do echo $i >$i; done")
	requireNoError(t, p.getChanges().ApplyTo(p.dir))
	assertTree(t, p.dir, tree{"0": "0\n", "1": "1\n", "2": "2\n", "3": "longer\n", "4": "4\n", "6": "6\n", "7": "7\n", "8": "8\n", "9": "9\n"})
}

func TestGetChangesErrors(t *testing.T) {
	tempDir := t.TempDir()
	p := newProject(t, tree{"file": ""}, &rfb.DirOptions{GitIgnore: true}, "")
	t.Setenv("TMPDIR", tempDir)
	assertError := func(ctx context.Context, dir string, expected error) {
		t.Helper()
		_, err := p.baseline.GetChanges(ctx, p.sandbox, dir)
		assertErrorIs(t, err, expected)
	}
	assertError(t.Context(), "missing", fs.ErrNotExist)
	assertError(t.Context(), remoteDir+"/file", rfb.ErrNotDir)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	assertError(cancelled, remoteDir, context.Canceled)

	p.runScript("echo x >file")
	changes := p.getChanges()
	requireNoError(t, changes.Close())
	assertErrorIs(t, changes.ApplyTo(p.dir), fs.ErrClosed)

	requireNoError(t, os.Truncate(filepath.Join(p.guestDir, "file"), maxChangedSize+1)) // sparse
	assertError(t.Context(), remoteDir, rfb.ErrTruncated)
	assertTree(t, tempDir, tree{})
}

func TestBudgetWriterRejectsMoreThanWasListed(t *testing.T) {
	var received strings.Builder
	w := budgetWriter{&received, newByteBudget(5, "the files")}
	must(w.Write([]byte("12345")))(t)
	if _, err := w.Write([]byte("6")); !errors.Is(err, rfb.ErrTruncated) || received.Len() != 5 {
		t.Errorf("got %v after %d bytes, expected ErrTruncated after 5", err, received.Len())
	}
}

func TestGetChangesWithoutSha256sumIsUnsupported(t *testing.T) {
	t.Parallel()
	binDir := t.TempDir()
	for _, dir := range slices.Backward(filepath.SplitList(os.Getenv("PATH"))) {
		for _, name := range strings.Fields("sh cat find grep readlink stat xargs base64 head env") {
			if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
				writeTree(t, binDir, tree{name: symlinkPrefix + filepath.Join(dir, name)})
			}
		}
	}
	sb := must(rfbtest.NewServer(t, nil).Client().CreateSandbox(t.Context(), "base", &rfb.CreateOptions{Env: map[string]string{"PATH": binDir}}))(t)
	_, err := must(RecordBaseline(t.TempDir(), nil))(t).GetChanges(t.Context(), sb, ".")
	if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "sha256sum") {
		t.Errorf("got %v, expected ErrUnsupported for sha256sum", err)
	}
}

const storedVersion1 = `{"version":1,"dir":"/nonexistent","exclude":["*.o"],"gitIgnore":true,"gitIgnoreFiles":{".":"*.log\\n"},"files":{"caf\\xe9":` +
	`{"mode":"100755","size":0,"sha256":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855","gitBlob":"e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"}}}`

func TestBaselineReadsStoredVersion1(t *testing.T) {
	t.Parallel()
	p := newProject(t, tree{"caf\xe9": executablePrefix, "a.o": "", "a.log": "", "new": ""}, nil, "")
	requireNoError(t, json.Unmarshal([]byte(storedVersion1), p.baseline))
	assertFiles(t, p.getChanges(), Change{"new", Added})
	if got := string(must(json.Marshal(p.baseline))(t)); got != storedVersion1 {
		t.Errorf("got %s, expected %s", got, storedVersion1)
	}
}

func TestBaselineRejectsInvalidJSON(t *testing.T) {
	for _, test := range []struct{ old, new, expected string }{
		{`"version":1`, `"version":2`, "version is 2"}, {`"version":1,`, "", "version is 0"}, {`"files"`, `"other"`, "files is missing"},
		{`caf\\xe9`, "../x", "outside"}, {`caf\\xe9`, "a/.Git/x", ".git"}, {`xe9`, "q", "invalid escape"},
		{"100755", "040000", "invalid"}, {"100755", "120000", "invalid"}, {"e69de29", `\n`, "invalid"},
	} {
		err := json.Unmarshal([]byte(strings.Replace(storedVersion1, test.old, test.new, 1)), new(Baseline))
		if err == nil || !strings.Contains(err.Error(), test.expected) {
			t.Errorf("%s: got %v, expected %q", test.new, err, test.expected)
		}
	}
}

func TestRecordBaselineErrors(t *testing.T) {
	_, err := RecordBaseline(filepath.Join(t.TempDir(), "missing"), nil)
	assertErrorIs(t, err, fs.ErrNotExist)
	if _, err := RecordBaseline(t.TempDir(), &rfb.DirOptions{Exclude: []string{"["}}); err == nil || !strings.Contains(err.Error(), "Exclude") {
		t.Errorf("got %v, expected an error that names Exclude", err)
	}
}
