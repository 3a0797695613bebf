package conformance

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/rfb/rfb/rfbtest"
)

// newNestedTree returns a tree whose names sort differently as paths and as entries.
func newNestedTree() fstest.MapFS {
	tree := fstest.MapFS{"a.txt": {}, "d/0-x": {Data: []byte("x")}, "d/empty": {Mode: fs.ModeDir | 0o755}, "z": {Data: []byte(twoChunkText)}}
	for i := range 40 {
		maps.Copy(tree, newNumberedTree(fmt.Sprintf("d/%d/%d", i/10, i%10), 5))
	}
	return tree
}

func TestFSWalkTakesOneCallPerDirectory(t *testing.T) {
	runOnConfigs(t, mainConfigs, nil, func(t *testing.T, server *rfbtest.Server) {
		sb := newSandbox(t, server.Client())
		requireNoError(t, sb.CopyFS(t.Context(), "tree", newNestedTree()))
		countCalls := func() int {
			return countRequests(server, "exec") + countRequests(server, "stat") + countRequests(server, "list")
		}
		before, entryCount := countCalls(), 0
		requireNoError(t, fs.WalkDir(sb.FS(t.Context(), "tree"), ".", func(_ string, entry fs.DirEntry, err error) error {
			if entryCount++; err == nil {
				_, err = entry.Info()
			}
			return err
		}))
		assertEqual(t, "entries", entryCount, 47+203)
		assertEqual(t, "calls for the root's Stat and 47 directories", countCalls()-before, 1+47)
	})
}
func TestListingLargerThanOneReplyIsComplete(t *testing.T) {
	runOnConfigs(t, mainConfigs[:1], nil, func(t *testing.T, server *rfbtest.Server) {
		sb, tree := newSandbox(t, server.Client()), newNestedTree()
		maps.Copy(tree, newNumberedTree("d/"+strings.Repeat("long", 60), 2200))
		requireNoError(t, sb.CopyFS(t.Context(), "tree", tree))
		local := t.TempDir()
		must(sb.DownloadDir(t.Context(), "tree", local, nil))(t)
		assertEqual(t, "tree", summarizeTree(t, os.DirFS(local)), summarizeTree(t, tree))
	})
}

func TestFSReflectsExternalChanges(t *testing.T) {
	runOnConfigs(t, mainConfigs[:1], nil, func(t *testing.T, server *rfbtest.Server) {
		sb := newSandbox(t, server.Client())
		requireNoError(t, sb.CopyFS(t.Context(), ".", newNestedTree()))
		view, local := sb.FS(t.Context(), "."), server.Dir(sb.ID())
		summarizeTree(t, view)
		requireNoError(t, os.WriteFile(filepath.Join(local, "d/empty/new"), nil, 0o600))
		assertEqual(t, "entries at the second ReadDir", len(must(fs.ReadDir(view, "d/empty"))(t)), 1)
		requireNoError(t, os.Truncate(filepath.Join(local, "d/0-x"), 9))
		assertEqual(t, "size at the next Stat", must(fs.Stat(view, "d/0-x"))(t).Size(), 9)
	})
}
