package changeset

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/filetree"
)

const (
	maxListingSize     = 256 << 20
	maxEntryCount      = 2_000_000
	maxPathLength      = 4096
	exitMissingProgram = 69
)

//go:embed remote.sh
var remoteScript string

// A remoteTree is a directory in a sandbox.
type remoteTree struct {
	sandbox *rfb.Sandbox
	dir     string
}

func (r remoteTree) resolvePath(name string) string { return filetree.JoinRemotePath(r.dir, name) }

// runScript runs remote.sh, with the names of files on its stdin.
func (r remoteTree) runScript(ctx context.Context, files []filetree.Entry, maxOutput int, args ...string) ([]byte, error) {
	cmd := r.sandbox.Command(ctx, "sh", append([]string{"-c", remoteScript, "sh"}, args...)...)
	cmd.Dir, cmd.MaxOutput = r.dir, maxOutput
	if len(files) > 0 {
		var names []byte
		for _, file := range files {
			names = fmt.Appendf(names, "./%s\x00", file.Name)
		}
		cmd.Stdin = bytes.NewReader(names)
	}
	output, err := cmd.Output()
	exit, hasFailed := errors.AsType[*rfb.ExitError](err)
	if !hasFailed {
		return output, err
	}
	if exit.ExitCode() == exitMissingProgram {
		return nil, fmt.Errorf("%w: the image lacks the program %.40q", errors.ErrUnsupported, exit.Stderr)
	}
	if capabilities, err := r.sandbox.GetCapabilities(ctx); err == nil && !capabilities.Jobs { // its sh cannot run the check
		return nil, fmt.Errorf("%w: the image lacks the POSIX utilities", errors.ErrUnsupported)
	}
	// The ExitError is not wrapped, since a caller would take it for that of its own command.
	return nil, fmt.Errorf("cannot %s the files: exit code %d: %.500q", args[0], exit.ExitCode(), bytes.TrimSpace(exit.Stderr))
}

// listEntries describes the tree, sorted by name. It omits the contents of directories with one of pruneNames.
func (r remoteTree) listEntries(ctx context.Context, pruneNames []string) ([]filetree.Entry, error) {
	args := []string{"list", "(", "!", "-type", "d", "-o", "!", "(", "-name", ".git"}
	for _, name := range pruneNames {
		args = append(args, "-o", "-name", name)
	}
	listing, err := r.runScript(ctx, nil, maxListingSize, append(args, ")", "-o", "-prune", ")")...)
	if err != nil {
		return nil, err
	}
	return parseListing(string(listing))
}

// parseListing rejects a listing unless it forms one tree. It omits the root.
func parseListing(text string) ([]filetree.Entry, error) {
	var entries []filetree.Entry
	targets, dirs := map[string]string{}, map[string]bool{}
	for text != "" {
		if max(len(entries), len(targets)) >= maxEntryCount {
			return nil, fmt.Errorf("%w: the tree has over %d entries; exclude its largest directories", rfb.ErrTruncated, maxEntryCount)
		}
		if link, isLink := strings.CutPrefix(text, "l./"); isLink {
			name, rest, _ := strings.Cut(link, "\x00")
			targets[name], text, _ = strings.Cut(rest, "\x00")
			continue
		}
		record, rest, isComplete := strings.Cut(text, "//\n")
		entry, isValid := parseEntry(record)
		if !isComplete || !isValid {
			return nil, fmt.Errorf("the guest's listing is malformed at %.100q", text)
		}
		if entry.Mode.IsDir() {
			dirs[entry.Name] = true
		}
		if entry.Name != "." {
			entries = append(entries, entry)
		}
		text = rest
	}
	if !dirs["."] {
		return nil, errors.New("the guest's listing lacks the directory itself")
	}
	for i := range entries {
		entry := &entries[i]
		entry.Link = targets[entry.Name]
		isLinkValid := (entry.Mode.Type() == fs.ModeSymlink) == (entry.Link != "") && len(entry.Link) <= maxPathLength
		if !isLinkValid || !dirs[path.Dir(entry.Name)] || dirs[entry.Name] != entry.Mode.IsDir() {
			return nil, fmt.Errorf("the guest's listing is inconsistent at %.200q, which may have changed meanwhile", entry.Name)
		}
	}
	// A concurrent rename can list an entry twice.
	slices.SortFunc(entries, func(a, b filetree.Entry) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(entries, func(a, b filetree.Entry) bool { return a.Name == b.Name }), nil
}

func parseEntry(record string) (entry filetree.Entry, isValid bool) {
	modeText, rest, _ := strings.Cut(record, " ")
	sizeText, name, _ := strings.Cut(rest, " ")
	mode, modeErr := strconv.ParseUint(modeText, 16, 16)
	size, sizeErr := strconv.ParseUint(sizeText, 10, 63)
	header := tar.Header{Mode: int64(mode)} // it converts a Unix mode
	entry = filetree.Entry{Name: strings.TrimPrefix(name, "./"), Size: int64(size), Mode: header.FileInfo().Mode()}
	isNameValid := name == "." || filetree.IsLocalPath(entry.Name) && len(entry.Name) <= maxPathLength
	return entry, isNameValid && cmp.Or(modeErr, sizeErr) == nil
}

// hashFiles returns SHA-256 hashes by name. It omits the files that it cannot read,
// and those whose names sha256sum prints differently from one image to another.
func (r remoteTree) hashFiles(ctx context.Context, files []filetree.Entry) (map[string]string, error) {
	files = slices.DeleteFunc(slices.Clone(files), func(file filetree.Entry) bool { return strings.ContainsAny(file.Name, "\\\n\r") })
	shards := splitHashWork(files)
	outputs := make([][]byte, len(shards))
	err := runConcurrently(len(shards), func(i int) (err error) {
		const lineOverhead = 64 + len("  ./\n")
		outputSize := 0
		for _, file := range shards[i] {
			outputSize += lineOverhead + len(file.Name)
		}
		outputs[i], err = r.runScript(ctx, shards[i], outputSize, "hash")
		return err
	})
	hashes := make(map[string]string, len(files))
	for _, output := range outputs {
		for line := range strings.SplitSeq(strings.ReplaceAll(string(output), "\x00", "\n"), "\n") {
			if hash, name, found := strings.Cut(line, "  ./"); found {
				hashes[name] = hash
			}
		}
	}
	return hashes, err
}

// splitHashWork divides a large tree among concurrent commands, by the time that its files take.
func splitHashWork(files []filetree.Entry) (shards [][]filetree.Entry) {
	const maxShardCount, minShardCost, openCost = 4, 16 << 20, 4 << 10 // costs are in bytes hashed
	var totalCost, shardCost int64
	for _, file := range files {
		totalCost += openCost + file.Size
	}
	start := 0
	for i, file := range files {
		if shardCost += openCost + file.Size; shardCost > max(minShardCost, totalCost/maxShardCount) || i == len(files)-1 {
			shards, start, shardCost = append(shards, files[start:i+1]), i+1, 0
		}
	}
	return shards
}
