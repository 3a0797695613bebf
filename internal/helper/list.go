package helper

import (
	"context"
	"errors"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
)

// ListDir implements [driver.FileSystem].
func (g *Guest) ListDir(ctx context.Context, dir string, opts driver.ListOptions) ([]driver.FileInfo, error) {
	files, err := g.listFiles(ctx, dir, opts)
	if isNotInstalled(err) {
		return g.Shell.ListDir(ctx, dir, opts)
	}
	return driver.OmitInternalFiles(files, err)
}

// Ls implements [driver.RPC].
func (g *Guest) Ls(ctx context.Context, dir string) ([]driver.DirEntry, error) {
	files, err := g.listFiles(ctx, dir, driver.ListOptions{})
	if isNotInstalled(err) {
		return g.Shell.Ls(ctx, dir)
	}
	return driver.ConvertToLsResult(files, err)
}

func (g *Guest) listFiles(ctx context.Context, dir string, opts driver.ListOptions) ([]driver.FileInfo, error) {
	text, err := g.readListing(ctx, request{
		Op: "list", Path: byteString(dir), Recursive: opts.Recursive, IgnoreCase: opts.IgnoreCase,
		PruneNames: convertToByteStrings(opts.PruneNames), Texts: convertToByteStrings(opts.ContainsAny),
	})
	return shell.DecodeListing(text, opts, err)
}

// readListing has no timeout of its own, since a search may send nothing for a long time.
func (g *Guest) readListing(ctx context.Context, req request) (string, error) {
	c, first, err := g.startCall(ctx, req, 0)
	if err != nil {
		return "", err
	}
	isFirst := true
	r := dataReader{receive: func() (Frame, error) {
		if isFirst {
			isFirst = false
			return first, nil
		}
		return c.receive(ctx, 0)
	}}
	listing := driver.FileBuffer{Limit: shell.MaxListingBytes}
	if _, err = r.WriteTo(&listing); err != nil {
		c.cancel() // a listing leaves nothing to clean up
	}
	if errors.Is(err, driver.ErrTruncated) {
		err = driver.NewRemoteError(driver.ErrTruncated, "the listing is truncated: it is over %d MiB", listing.Limit>>20)
	}
	return string(listing.Data), err
}
