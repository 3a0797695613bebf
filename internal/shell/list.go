package shell

import (
	"context"
	"path"
	"strconv"
	"strings"

	"github.com/rfb/rfb/internal/driver"
)

// Ls implements driver.RPC.
func (s *Shell) Ls(ctx context.Context, dir string) ([]driver.DirEntry, error) {
	return driver.ConvertToLsResult(s.listFiles(ctx, dir, driver.ListOptions{}, maxResultBytes))
}

// ListDir implements driver.FileSystem.
func (s *Shell) ListDir(ctx context.Context, dir string, opts driver.ListOptions) ([]driver.FileInfo, error) {
	return driver.OmitInternalFiles(s.listFiles(ctx, dir, opts, MaxListingBytes))
}

func (s *Shell) listFiles(ctx context.Context, dir string, opts driver.ListOptions, limit int) ([]driver.FileInfo, error) {
	timeout := callTimeout
	if opts.Recursive {
		timeout = treeCallTimeout
	}
	text, err := s.collectOutput(ctx, listScript, timeout, limit, dir, buildFindExpression(opts), buildGrepOptions(opts))
	return DecodeListing(text, opts, err)
}

func buildFindExpression(opts driver.ListOptions) string {
	if !opts.Recursive {
		return "-maxdepth 1"
	}
	var words []string
	for _, name := range opts.PruneNames {
		words = append(words, "(", "!", "-name", strings.ReplaceAll(driver.EscapeGlob(name), "*", `\*`), "-o", "-prune", ")")
	}
	return Quote(words...)
}

// buildGrepOptions returns "", for no filter, if the strings are too long for one argument.
func buildGrepOptions(opts driver.ListOptions) string {
	const maxOptionBytes = 16 << 10
	words := []string{"-lF"}
	if opts.IgnoreCase {
		words[0] += "i"
	}
	for _, text := range opts.ContainsAny {
		words = append(words, "-e", text)
	}
	if options := Quote(words...); len(opts.ContainsAny) > 0 && len(options) <= maxOptionBytes {
		return options
	}
	return ""
}

// Stat implements driver.FileSystem.
func (s *Shell) Stat(ctx context.Context, name string, follow bool) (driver.FileInfo, error) {
	reply, err := s.callIdempotent(ctx, statScript, callTimeout, s.formatPath(name), strconv.FormatBool(follow))
	if root := s.getRootShell(ctx, err); root != nil {
		return root.Stat(ctx, name, follow)
	}
	if err != nil {
		return driver.FileInfo{}, err
	}
	stat := reply.sections["stat"]
	info, isValid := parseMetadata(stat.fields)
	if !isValid {
		return driver.FileInfo{}, driver.NewDecodeError("the guest's stat sent %q, expected a mode, a size and a time", stat.fields)
	}
	info.Name, info.Link = path.Base(name), string(stat.data)
	return info, nil
}
