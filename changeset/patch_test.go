//go:build linux

package changeset

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func formatLines(count int, getValue func(index int) int) []string {
	lines := make([]string, count)
	for i := range lines {
		lines[i] = fmt.Sprintln("-", getValue(i))
	}
	return lines
}

func getIndex(index int) int { return index }

func TestWritePatchEqualsGitDiff(t *testing.T) {
	t.Parallel()
	before := tree{"long": strings.Join(formatLines(40, getIndex), ""), "a b": "x", "gone": "x\n", "mode": "x\n", "type": "x\n", "é": "x\r\n"}
	p := newProject(t, before, nil, "").runScript(`sed -i '1d; 8s/$/!/; 16s/$/!/; 40a end' long; echo x >'a b'; rm gone type; chmod +x mode; ln -s mode type; touch empty; printf 'y\r\n' >é`)
	changes := p.getChanges()
	runGit(t, p.dir, "", "init")
	runGit(t, p.dir, "", "add", ".")
	original := strings.TrimSpace(runGit(t, p.dir, "", "write-tree"))
	requireNoError(t, changes.ApplyTo(p.dir))
	runGit(t, p.dir, "", "add", ".")
	if got, expected := getPatch(t, changes), runGit(t, p.dir, "", "diff", "--cached", "--no-renames", "--abbrev=12", original); got != expected {
		t.Errorf("got:\n%s\nexpected:\n%s", got, expected)
	}
}

func TestPatchOfLocallyEditedFileIsTextIfGitHasItsOldContents(t *testing.T) {
	t.Parallel()
	p := newProject(t, tree{"a": "1\n2\n3\n4\n", "b": "old\n", "untracked": "lost\n"}, nil, "").runScript("echo 5 >>a; echo new | tee b >untracked")
	runGit(t, p.dir, "", "init")
	runGit(t, p.dir, "", "add", "a", "b")
	writeTree(t, p.dir, tree{"a": "one\n2\n3\n4\n", "b": "ours\n", "untracked": "ours\n"})
	patch := getPatch(t, p.getChanges())
	if !strings.Contains(patch, "\n-old\n+new\n") || strings.Count(patch, "GIT binary patch") != 1 {
		t.Errorf("expected a binary patch for the untracked file only, got:\n%s", patch)
	}
	runGit(t, p.dir, "", "add", "a")
	runGit(t, p.dir, patch, "apply", "--3way", "--include=a")
	if got, expected := readTree(t, p.dir)["a"], "one\n2\n3\n4\n5\n"; got != expected {
		t.Errorf("got %q, expected the merge %q", got, expected)
	}
}

func TestPatchPrefixAppliesInASubdirectory(t *testing.T) {
	t.Parallel()
	changes := newProject(t, beforeEdits, nil, "").runScript(editScript).getChanges()
	repository := t.TempDir()
	runGit(t, repository, "", "init")
	dir := writeTree(t, repository+"/app/src", beforeEdits)
	changes.PatchPrefix = "app/src/"
	runGit(t, repository, getPatch(t, changes), "-C", dir, "apply")
	assertTree(t, dir, afterEdits)
}

func TestBinaryPatchIsReversible(t *testing.T) {
	t.Parallel()
	before := tree{"modified": "\x00old", "deleted": "\x00old"}
	p := newProject(t, before, nil, "").runScript(`printf '\0new' | tee modified >added; rm deleted`)
	changes := p.getChanges()
	requireNoError(t, changes.ApplyTo(p.dir))
	runGit(t, p.dir, getPatch(t, changes), "apply", "--reverse")
	assertTree(t, p.dir, before)

	reader, writer := io.Pipe()
	reader.Close()
	if err := changes.WritePatch(writer); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v, expected the writer's error", err)
	}
}

func assertCommonSubsequence(t testing.TB, matches []lineMatch, oldLines, newLines []string) {
	t.Helper()
	previous := lineMatch{-1, -1}
	for _, match := range matches {
		if match.old <= previous.old || match.new <= previous.new || oldLines[match.old] != newLines[match.new] {
			t.Fatalf("got the invalid match %v after %v", match, previous)
		}
		previous = match
	}
}

func TestMatchLinesIsMinimalForSmallDifferences(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		valueCount := 1 + random.IntN(12)
		getValue := func(int) int { return random.IntN(valueCount) }
		oldLines, newLines := formatLines(random.IntN(30), getValue), formatLines(random.IntN(30), getValue)
		lengths := make([]int, len(newLines)+1) // of the longest common subsequences, by dynamic programming
		for _, line := range oldLines {
			previous := slices.Clone(lengths)
			for i := range newLines {
				if lengths[i+1] = max(previous[i+1], lengths[i]); line == newLines[i] {
					lengths[i+1] = previous[i] + 1
				}
			}
		}
		matches := matchLines(oldLines, newLines)
		assertCommonSubsequence(t, matches, oldLines, newLines)
		if len(matches) != lengths[len(newLines)] {
			t.Fatalf("%q, %q: got %d matches, expected %d", oldLines, newLines, len(matches), lengths[len(newLines)])
		}
	}
}

type largeDiff struct {
	oldLines, newLines []string
	minMatchCount      int
}

// generateLargeDiffs includes the inputs on which Myers' algorithm or patience diff alone is quadratic or poor.
func generateLargeDiffs(lineCount int) map[string]largeDiff {
	random := rand.New(rand.NewPCG(1, 2))
	getBit := func(int) int { return random.IntN(2) }
	unique, bits := formatLines(lineCount, getIndex), formatLines(lineCount, getBit)
	thinnedBits := slices.DeleteFunc(slices.Clone(bits), func(string) bool { return random.IntN(50) == 0 })
	return map[string]largeDiff{
		"rewritten":       {unique, formatLines(lineCount, func(i int) int { return -1 - i }), 0},
		"reversed":        {unique, formatLines(lineCount, func(i int) int { return lineCount - 1 - i }), 1},
		"moved block":     {unique, slices.Concat(unique[lineCount/4:], unique[:lineCount/4]), lineCount * 3 / 4},
		"alternate lines": {unique, formatLines(lineCount, func(i int) int { return i * (1 - i%2*2) }), lineCount / 2},
		"random bits":     {bits, formatLines(lineCount, getBit), lineCount * 3 / 4},
		"thinned bits":    {bits, thinnedBits, len(thinnedBits) * 99 / 100},
	}
}

func TestMatchLinesOnLargeDifferences(t *testing.T) {
	t.Parallel()
	for name, test := range generateLargeDiffs(20_000) {
		matches := matchLines(test.oldLines, test.newLines)
		assertCommonSubsequence(t, matches, test.oldLines, test.newLines)
		if len(matches) < test.minMatchCount {
			t.Errorf("%s: got %d matches, expected at least %d", name, len(matches), test.minMatchCount)
		}
	}
}
