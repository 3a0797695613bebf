package rfb

import (
	"context"
	"io/fs"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/filetree"
	"github.com/rfb/rfb/internal/ignore"
)

// A scannedTree lists what a transfer copies, parents first.
type scannedTree struct {
	TransferResult
	entries  []driver.FileInfo
	rootMode fs.FileMode
}

// addEntry adds info to the transfer, or to Skipped if its type cannot be copied.
func (t *scannedTree) addEntry(info driver.FileInfo) {
	if kind := filetree.DescribeSpecialFile(info.Mode); kind != "" {
		t.skipEntry(info.Name, kind)
		return
	}
	if info.Mode.IsRegular() {
		t.FileCount++
		t.ByteCount += info.Size
	}
	t.entries = append(t.entries, info)
}

func (t *scannedTree) skipEntry(name, reason string) {
	t.Skipped = append(t.Skipped, SkippedPath{name, reason})
}

// scanTree lists a local tree, less what filter ignores. With gitIgnore it adds
// each .gitignore file to filter. It fails on what would fail the transfer midway.
func scanTree(ctx context.Context, src fs.FS, filter *ignore.Filter, gitIgnore bool) (*scannedTree, error) {
	var onGitIgnore func(dir, text string)
	if gitIgnore {
		onGitIgnore = filter.AddGitIgnore
	}
	tree := new(scannedTree)
	err := filetree.Walk(src, filter.IsIgnored, onGitIgnore, func(info driver.FileInfo) error {
		if info.Name == "." {
			tree.rootMode = info.Mode.Perm()
		} else {
			tree.addEntry(info)
		}
		return ctx.Err()
	})
	if err != nil && err == ctx.Err() {
		return nil, driver.MarkNotRun(err)
	}
	return tree, newLocalError(err)
}
