//go:build linux

package changeset

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

var seedCount = flag.Uint64("seeds", 8, "random trees for each guest")

var pathSegments = []string{
	"a", "b", "A", "a.b", "a b", " leading", "trailing ", "-n", "tab\there", "new\nline", "cr\r", `back\slash`, `"quoted"`, "it's",
	"naïve", "日本", "latin\xe9", "*", "[x]", "$(id)", "%s", "a b b", "dev", "null", ".gitkeep", "c:d",
}

var textLines = []string{
	"\n", "one\n", "two\n", "three\r\n", "\r\n", "}\n", "  \n", "-- a/x\n", "++ b/x\n", "@@ -1 +1 @@\n", "diff --git a/x b/x\n",
	"\\ No newline at end of file\n", "\xff\xfe\n", "\ufeffbom\n", "lone\rcr\n",
}

type generator struct{ *rand.Rand }

func pickItem[T any](g generator, items []T) T { return items[g.IntN(len(items))] }

func (g generator) generateText(lineCount int) (text string) {
	for range lineCount {
		text += pickItem(g, []string{pickItem(g, textLines), fmt.Sprintf("line %d\n", g.IntN(100))})
	}
	return text
}

func (g generator) generateContents() string {
	switch g.IntN(8) {
	case 0:
		return ""
	case 1:
		return symlinkPrefix + pickItem(g, pathSegments)
	case 2:
		data := make([]byte, 1+g.IntN(pickItem(g, []int{10, 300, 100_000})))
		for i := 1; i < len(data); i++ {
			data[i] = byte(g.Uint32())
		}
		return string(data)
	case 3:
		return executablePrefix + g.generateText(g.IntN(5))
	case 4:
		return g.generateText(g.IntN(10)) + "no final newline"
	}
	return g.generateText(g.IntN(60))
}

// setFile removes the files above and below name.
func (files tree) setFile(name, contents string) {
	maps.DeleteFunc(files, func(other, _ string) bool {
		return strings.HasPrefix(other, name+"/") || strings.HasPrefix(name, other+"/")
	})
	files[name] = contents
}

func (g generator) addFile(files tree) {
	name := pickItem(g, pathSegments)
	for range g.IntN(3) {
		name = pickItem(g, pathSegments[:8+g.IntN(len(pathSegments)-7)]) + "/" + name
	}
	files.setFile(name, g.generateContents())
}

func (g generator) editFile(files tree) {
	name := pickItem(g, slices.Sorted(maps.Keys(files)))
	contents, isExecutable := strings.CutPrefix(files[name], executablePrefix)
	switch kind := g.IntN(10); {
	case kind == 0:
		delete(files, name)
	case kind == 1:
		files.setFile(name+"/"+pickItem(g, pathSegments), g.generateContents())
	case kind == 2 && path.Dir(name) != ".":
		files.setFile(path.Dir(name), g.generateContents())
	case kind == 3 || strings.HasPrefix(contents, symlinkPrefix):
		files[name] = g.generateContents()
	case kind == 4 && isExecutable:
		files[name] = contents
	case kind == 4:
		files[name] = executablePrefix + contents
	case kind == 5 && contents != "": // the same size
		files[name] = contents[1:] + contents[:1]
	default:
		start := g.IntN(len(contents) + 1)
		files[name] = contents[:start] + g.generateText(g.IntN(3)) + contents[min(start+g.IntN(20), len(contents)):]
	}
}

func listExpectedChanges(before, after tree) (changes []Change) {
	for name, contents := range after {
		if old, isPresent := before[name]; !isPresent {
			changes = append(changes, Change{name, Added})
		} else if old != contents {
			changes = append(changes, Change{name, Modified})
		}
	}
	for name := range before {
		if _, isPresent := after[name]; !isPresent {
			changes = append(changes, Change{name, Deleted})
		}
	}
	slices.SortFunc(changes, func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
	return changes
}

// createBusyBoxSandbox has no program but BusyBox's.
func createBusyBoxSandbox(t testing.TB) *rfb.Sandbox {
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		t.Skip(err)
	}
	links := tree{}
	for name := range strings.FieldsSeq(string(must(exec.Command(busybox, "--list").Output())(t))) {
		links[name] = symlinkPrefix + busybox
	}
	options := &rfb.CreateOptions{Env: map[string]string{"PATH": writeTree(t, t.TempDir(), links)}}
	return must(rfbtest.NewServer(t, nil).Client().CreateSandbox(t.Context(), "base", options))(t)
}

func TestRandomEditsAreReproducedByGitApplyAndApplyTo(t *testing.T) {
	t.Parallel()
	for name, createSandbox := range map[string]func(testing.TB) *rfb.Sandbox{"local": createLocalSandbox, "busybox": createBusyBoxSandbox} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sb := createSandbox(t)
			for seed := range *seedCount {
				t.Run(fmt.Sprint(seed), func(t *testing.T) { checkRandomEdits(t, sb, seed) })
			}
		})
	}
}

func checkRandomEdits(t *testing.T, sb *rfb.Sandbox, seed uint64) {
	g, before := generator{rand.New(rand.NewPCG(seed, 0))}, tree{}
	for range 40 {
		g.addFile(before)
	}
	after := maps.Clone(before)
	for range 1 + g.IntN(12) {
		g.addFile(after)
		g.editFile(after)
		g.addFile(after)
		g.editFile(after)
	}
	p := uploadProject(t, sb, after, nil)
	p.dir, p.baseline = writeTree(t, t.TempDir(), before), nil
	stored := must(json.Marshal(must(RecordBaseline(p.dir, nil))(t)))(t)
	requireNoError(t, json.Unmarshal(stored, &p.baseline))
	changes := p.getChanges()
	assertFiles(t, changes, listExpectedChanges(before, after)...)

	requireNoError(t, changes.ApplyTo(p.dir))
	assertTree(t, p.dir, after)
	requireNoError(t, changes.ApplyTo(p.dir))
	assertTree(t, p.dir, after)

	patched := writeTree(t, t.TempDir(), before)
	runGit(t, patched, getPatch(t, changes), "apply")
	assertTree(t, patched, after)

	// The old contents are no longer available.
	requireNoError(t, os.RemoveAll(p.dir))
	patched = writeTree(t, t.TempDir(), before)
	runGit(t, patched, getPatch(t, p.getChanges()), "apply")
	assertTree(t, patched, after)

	p.baseline = must(changes.GetUpdatedBaseline())(t)
	assertFiles(t, p.getChanges())
}
