package native

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
	"github.com/rfb/rfb/internal/wire"
)

var errResultLimit = driver.NewRemoteError(driver.ErrTruncated, "the result is truncated at the guest's limit; use SearchFiles, or walk the tree with FS")

// getSearchTimeout returns the timeout of a find or a grep, which is slow on a large tree.
func getSearchTimeout(ctx context.Context, requestTimeout time.Duration) time.Duration {
	if _, bounded := ctx.Deadline(); bounded {
		return 0
	}
	return 6 * requestTimeout
}

// requestList runs an action whose reply is a list. With ErrTruncated it returns the items received.
func requestList[T any](ctx context.Context, f *files, req wire.FileRequest, decode func(*wire.Reply) ([]T, error)) (items []T, err error) {
	err = f.runStep(ctx, wire.Step{FileRequest: req, Handle: func(reply *wire.Reply, remoteErr error) error {
		if remoteErr != nil {
			return remoteErr
		}
		var err error
		if items, err = decode(reply); err != nil {
			return err
		}
		// Only ls reliably reports truncation.
		if reply.Truncated.IsTrue() || req.Op != wire.OpLs && len(items) >= req.MaxResults {
			return errResultLimit
		}
		return nil
	}})
	return items, err
}

// isAltered reports whether the guest may have replaced bytes of name that are not UTF-8.
func isAltered(name string) bool { return strings.ContainsRune(name, utf8.RuneError) }

// Ls implements driver.RPC.
func (f *files) Ls(ctx context.Context, dir string) ([]driver.DirEntry, error) {
	entries, err := f.requestEntries(ctx, dir, driver.MaxResults)
	if errors.Is(err, fs.ErrNotExist) || slices.ContainsFunc(entries, func(entry driver.DirEntry) bool { return isAltered(entry.Name) }) {
		if useShell, err := f.selectShell(ctx, dir); err != nil {
			return nil, err
		} else if useShell {
			return f.shell.Ls(ctx, dir)
		}
		entries, err = f.listEntries(ctx, dir, driver.MaxResults)
	}
	for i, entry := range entries {
		if entry.IsDir || entry.Size < 0 {
			entries[i].Size = 0
		}
	}
	return entries, err
}

// Find implements driver.RPC.
func (f *files) Find(ctx context.Context, dir, pattern string) ([]string, error) {
	hasBackslash, err := f.hasBackslashName(ctx, dir)
	if err != nil {
		return nil, err
	}
	paths, err := f.requestPaths(ctx, dir, pattern, driver.MaxResults)
	if !strings.Contains(pattern, "*") { // older guests match a substring
		paths = slices.DeleteFunc(paths, func(found string) bool {
			return path.Base(found) != pattern && strings.Contains(path.Base(found), pattern)
		})
	}
	unreliable := errors.Is(err, fs.ErrNotExist) || slices.ContainsFunc(paths, isAltered) || hasBackslash && slices.ContainsFunc(paths, hasSlash)
	if err == nil && len(paths) == 0 && strings.Contains(pattern, "*") { // older ZBRT guests treat '*' literally
		var current bool
		current, err = f.isCurrent(ctx)
		unreliable = err == nil && !current
	}
	if unreliable {
		paths, err = f.findExactly(ctx, dir, pattern)
	}
	slices.Sort(paths)
	return paths, err
}

func (f *files) requestPaths(ctx context.Context, dir, pattern string, limit int) ([]string, error) {
	paths, err := requestList(ctx, f, wire.FileRequest{Op: wire.OpFind, Path: dir, Pattern: pattern, MaxResults: limit}, (*wire.Reply).DecodePaths)
	for _, found := range paths {
		if err := shell.CheckFound(found); err != nil {
			return nil, err
		}
	}
	return paths, err
}

func hasSlash(name string) bool { return strings.Contains(name, "/") }

// hasBackslashName reports whether a name below dir may have a backslash, which the guests' find replaces with a slash.
func (f *files) hasBackslashName(ctx context.Context, dir string) (bool, error) {
	found, err := f.requestPaths(ctx, dir, `*\*`, 1)
	if isTransportError(err) {
		return false, err
	}
	return len(found) == 1 && hasSlash(found[0]) || errors.Is(err, fs.ErrNotExist), nil
}

func (f *files) findExactly(ctx context.Context, dir, pattern string) (paths []string, err error) {
	if useShell, err := f.selectShell(ctx, dir); err != nil {
		return nil, err
	} else if useShell {
		return f.shell.Find(ctx, dir, pattern)
	}
	err = f.walkTree(ctx, dir, func(name string, entry driver.DirEntry) error {
		if matched, _ := path.Match(driver.EscapeGlob(pattern), entry.Name); !matched {
			return nil
		} else if len(paths) == driver.MaxResults {
			return errResultLimit
		}
		paths = append(paths, name)
		return nil
	})
	return paths, err
}
