//go:build linux && (amd64 || arm64)

package local

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"syscall"

	"github.com/rfb/rfb/internal/driver"
)

// maxGrepSize is the most text that Grep returns.
const maxGrepSize = 16 << 20

var errTooManyResults = driver.NewRemoteError(driver.ErrTruncated, "the result is truncated at %d items or %d MiB; use FS or SearchFiles", driver.MaxResults, maxGrepSize>>20)

func (g *guest) Ls(ctx context.Context, dir string) ([]driver.DirEntry, error) {
	return driver.ConvertToLsResult(g.ListDir(ctx, dir, driver.ListOptions{}))
}

func (g *guest) Find(ctx context.Context, dir, pattern string) (paths []string, err error) {
	infos, err := g.ListDir(ctx, dir, driver.ListOptions{Recursive: true})
	glob := driver.EscapeGlob(pattern)
	for _, info := range infos {
		if matched, _ := path.Match(glob, path.Base(info.Name)); matched && err == nil {
			paths = append(paths, info.Name)
		}
	}
	return driver.LimitResults(paths, err)
}

func (g *guest) Grep(ctx context.Context, target, pattern string) (matches []driver.GrepMatch, err error) {
	resultSize, needle, lineBuffer := 0, []byte(pattern), make([]byte, 64<<10)
	searchFile := func(info driver.FileInfo, content io.Reader) error {
		lines := bufio.NewScanner(content)
		lines.Buffer(lineBuffer, 4*maxGrepSize)
		for number := 1; lines.Scan(); number++ {
			if !bytes.Contains(lines.Bytes(), needle) {
				continue
			}
			if resultSize += len(lines.Bytes()); len(matches) == driver.MaxResults || resultSize > maxGrepSize {
				return errTooManyResults
			}
			matches = append(matches, driver.GrepMatch{Path: info.Name, Line: number, Text: lines.Text()})
		}
		if lines.Err() == bufio.ErrTooLong {
			return errTooManyResults
		}
		return lines.Err()
	}
	infos, err := g.ListDir(ctx, target, driver.ListOptions{Recursive: true})
	if errors.Is(err, driver.ErrNotDir) {
		err = driver.StreamFile(ctx, g.Download, target, driver.FileInfo{Name: target}, searchFile)
	} else if err == nil {
		infos = slices.DeleteFunc(infos, func(info driver.FileInfo) bool { return !info.Mode.IsRegular() })
		err = g.DownloadTree(ctx, target, infos, searchFile)
	}
	return matches, err
}

func (g *guest) Read(ctx context.Context, name string, offset int64, maxBytes int) (*driver.FileRead, error) {
	return g.runSession(ctx, name, func(c *session) (*driver.FileRead, error) {
		file, info, err := c.openRegularFile(resolvePath(name), syscall.O_RDONLY, 0)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		maxBytes = cmp.Or(maxBytes, driver.MaxChunk)
		data, err := io.ReadAll(io.NewSectionReader(file, offset, int64(maxBytes)+1))
		read := &driver.FileRead{Data: data[:min(len(data), maxBytes)], Truncated: len(data) > maxBytes, TotalBytes: info.Size}
		if len(data) > 0 {
			read.TotalBytes = max(info.Size, offset+int64(len(data)))
		}
		return read, err
	})
}

func (g *guest) Write(ctx context.Context, name string, data []byte, opts driver.WriteOptions) (int64, error) {
	return g.Upload(ctx, name, bytes.NewReader(data), opts)
}
