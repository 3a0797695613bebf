package main

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing/fstest"

	"github.com/rfb/rfb"
)

// The tree looks like a repository: many directories of small source files.
const (
	treeRoot    = "tree"
	treeDirs    = 100
	filesPerDir = 50
	needle      = "NOTE" // in the first file of each directory
)

func formatTreeDir(i int) string { return fmt.Sprintf("module_%d/package_%d", i/10, i%10) }

var getTree = sync.OnceValue(func() fstest.MapFS {
	files := fstest.MapFS{}
	for i := range treeDirs * filesPerDir {
		content := text[i:][:100+i*37%2000]
		if i%filesPerDir == 0 {
			content = []byte("// " + needle + "\n")
		}
		files[formatTreeDir(i/filesPerDir)+"/"+formatEntryName(i%filesPerDir)] = &fstest.MapFile{Data: content, Mode: 0o644}
	}
	return files
})

func (s *testbed) getLocalTreeDir() string { return filepath.Join(s.tempDir, treeRoot) }

func saveTree(_ context.Context, s *testbed) error { return os.CopyFS(s.getLocalTreeDir(), getTree()) }

func copyIn(ctx context.Context, s *testbed) error {
	return s.sandbox.CopyFS(ctx, treeRoot, os.DirFS(s.getLocalTreeDir()))
}

func uploadTree(ctx context.Context, s *testbed) error {
	result, err := s.sandbox.UploadDir(ctx, s.getLocalTreeDir(), "uploaded", nil)
	if err != nil {
		return err
	}
	return expect(result.FileCount, len(getTree()), nil)
}

func walkTree(ctx context.Context, sb *rfb.Sandbox) error {
	files := 0
	err := fs.WalkDir(sb.FS(ctx, treeRoot), ".", func(name string, _ fs.DirEntry, err error) error {
		if getTree()[name] != nil {
			files++
		}
		return err
	})
	return expect(files, len(getTree()), err)
}

func copyOut(ctx context.Context, s *testbed) error {
	return s.checkLocalCopy(func(dir string) error { return os.CopyFS(dir, s.sandbox.FS(ctx, treeRoot)) })
}

func downloadTree(ctx context.Context, s *testbed) error {
	return s.checkLocalCopy(func(dir string) error {
		result, err := s.sandbox.DownloadDir(ctx, treeRoot, dir, nil)
		if err != nil {
			return err
		}
		return expect(result.FileCount, len(getTree()), nil)
	})
}

// checkLocalCopy leaves the copy in the testbed's temporary directory, since removing it is not part of the call.
func (s *testbed) checkLocalCopy(copyTree func(dir string) error) error {
	dir, err := os.MkdirTemp(s.tempDir, "")
	if err != nil {
		return err
	}
	if err := copyTree(dir); err != nil {
		return err
	}
	last := formatTreeDir(treeDirs-1) + "/" + formatEntryName(filesPerDir-1)
	data, err := fs.ReadFile(os.DirFS(dir), last)
	return expectBytes(data, getTree()[last].Data, err)
}

func listDir(dir string, count int) call {
	last := formatEntryName(count - 1)
	return func(ctx context.Context, sb *rfb.Sandbox) error {
		entries, err := sb.Ls(ctx, dir)
		if err := expect(len(entries), count, err); err != nil {
			return err
		}
		return expect(entries[count-1].Name, last, nil)
	}
}

func findFiles(ctx context.Context, sb *rfb.Sandbox) error {
	paths, err := sb.Find(ctx, treeRoot, "*0007.go")
	return expect(len(paths), treeDirs, err)
}

func searchFiles(ctx context.Context, sb *rfb.Sandbox) error {
	matches, err := sb.SearchFiles(ctx, treeRoot, `^// `+needle+`$`, nil)
	return expect(len(matches), treeDirs, err)
}

func grepFiles(ctx context.Context, sb *rfb.Sandbox) error {
	matches, err := sb.Grep(ctx, treeRoot, needle)
	return expect(len(matches), treeDirs, err)
}
