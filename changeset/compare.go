package changeset

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/filetree"
	"github.com/rfb/rfb/internal/ignore"
)

// maxPruneNameCount bounds the arguments of the guest's find.
const maxPruneNameCount = 200

// GetChanges compares remoteDir with the baseline by SHA-256, and transfers only the
// files that differ. Close the result. Commands should have finished writing to remoteDir.
//
// As in git, a file of the baseline is always compared, and the sandbox's current
// .gitignore files apply to new ones. More than 4 GiB of changed files is [rfb.ErrTruncated].
// An image without the utilities of coreutils or BusyBox is [errors.ErrUnsupported].
func (b *Baseline) GetChanges(ctx context.Context, sb *rfb.Sandbox, remoteDir string) (*Changes, error) {
	changes, err := b.getChanges(ctx, remoteTree{sb, remoteDir})
	return changes, wrapError(fmt.Sprintf("get changes in %.200q", remoteDir), err)
}

func (b *Baseline) getChanges(ctx context.Context, remote remoteTree) (*Changes, error) {
	if b == nil || b.stored.Version == 0 {
		return nil, errors.New("the Baseline is empty; use RecordBaseline or json.Unmarshal")
	}
	if info, err := remote.sandbox.Stat(ctx, remote.dir); err != nil {
		return nil, err
	} else if !info.IsDir() {
		return nil, rfb.ErrNotDir
	}
	c, err := b.compareTree(ctx, remote, true)
	if err == errPrunedDirNeeded {
		c, err = b.compareTree(ctx, remote, false)
	}
	if err != nil {
		return nil, err
	}
	changes := c.changes
	if err := changes.loadContents(ctx, remote, c.downloads); err != nil {
		changes.Close()
		return nil, err
	}
	maps.DeleteFunc(changes.edits, func(_ string, e *edit) bool { return e.old.fileState == e.new.fileState })
	for _, name := range slices.Sorted(maps.Keys(changes.edits)) {
		changes.Files = append(changes.Files, Change{name, changes.edits[name].getKind()})
	}
	return changes, nil
}

// A comparison finds the paths that may have changed, from a listing and hashes.
type comparison struct {
	baseline   *Baseline
	remote     remoteTree
	filter     *ignore.Filter
	guard      *filetree.Guard
	pruneNames []string
	modes      map[string]fs.FileMode // of every listed entry
	hashes     map[string]string      // of the baseline's files that have kept their size

	ignoredDirs, skipped map[string]bool
	gitIgnoreBudget      *byteBudget

	changes   *Changes
	downloads []filetree.Entry // the files whose new state is unknown until they arrive
}

var errPrunedDirNeeded = errors.New("a pruned directory is not ignored")

func (b *Baseline) compareTree(ctx context.Context, remote remoteTree, mayPrune bool) (c *comparison, err error) {
	c = &comparison{
		baseline: b, remote: remote, ignoredDirs: map[string]bool{}, skipped: map[string]bool{},
		gitIgnoreBudget: newByteBudget(filetree.MaxGitIgnoreSize, "the .gitignore files"),
		changes:         &Changes{baseline: b, edits: map[string]*edit{}, remoteDirs: map[string]bool{}},
	}
	if c.filter, err = b.newFilter(); err != nil {
		return nil, err
	}
	if mayPrune {
		c.pruneNames = b.guessIgnoredDirNames(c.filter.Exclude)
	}
	entries, err := remote.listEntries(ctx, c.pruneNames)
	if err != nil {
		return nil, err
	}
	c.guard, c.modes = filetree.NewGuard(entries, false), make(map[string]fs.FileMode, len(entries))
	sameSizeFiles := make([]filetree.Entry, 0, len(b.stored.Files))
	for _, entry := range entries {
		c.modes[entry.Name] = entry.Mode
		if old := b.getState(entry.Name); entry.Mode.IsRegular() && old.Mode.isFile() && old.Size == entry.Size {
			sameSizeFiles = append(sameSizeFiles, entry)
		}
	}
	if c.hashes, err = remote.hashFiles(ctx, sameSizeFiles); err != nil {
		return nil, err
	}
	if err := c.loadGitIgnore(ctx, "."); err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := c.compareEntry(ctx, entry); err != nil {
			return nil, err
		}
	}
	c.addDeletions()
	return c, nil
}

// guessIgnoredDirNames returns names, such as node_modules, below which the guest
// probably need not list. No directory of the baseline has one of them.
func (b *Baseline) guessIgnoredDirNames(exclude ignore.List) []string {
	names := exclude.ListBaseNames()
	for _, dir := range slices.Sorted(maps.Keys(b.stored.GitIgnoreFiles)) {
		names = append(names, ignore.ParseFile(string(b.stored.GitIgnoreFiles[dir])).ListBaseNames()...)
	}
	if len(names) == 0 {
		return nil
	}
	unusable := map[string]bool{".": true}
	for name := range b.stored.Files {
		for segment := range strings.SplitSeq(path.Dir(string(name)), "/") {
			unusable[segment] = true
		}
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		isUsable := !unusable[name] && len(name) <= 255 && utf8.ValidString(name) && !strings.Contains(name, "\x00")
		unusable[name] = true
		return !isUsable
	})
	return names[:min(len(names), maxPruneNameCount)]
}

// loadGitIgnore adds the .gitignore file of dir to the filter, and downloads it only if it has changed.
func (c *comparison) loadGitIgnore(ctx context.Context, dir string) error {
	if !c.baseline.stored.GitIgnore {
		return nil
	}
	name := path.Join(dir, filetree.GitIgnoreName)
	old := c.baseline.getState(name)
	recordedText, isRecorded := c.baseline.stored.GitIgnoreFiles[byteString(dir)]
	mode, isListed := c.modes[name]
	wasNotUploaded := !isListed && old.Mode == modeAbsent // it may ignore itself
	isUnchanged := old.Mode.isFile() && c.hashes[name] == old.SHA256
	switch {
	case isRecorded && (wasNotUploaded || isUnchanged):
		c.filter.AddGitIgnore(dir, string(recordedText))
	case isListed && mode.IsRegular():
		var text strings.Builder
		_, err := c.remote.sandbox.Download(ctx, c.remote.resolvePath(name), budgetWriter{&text, c.gitIgnoreBudget})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		c.filter.AddGitIgnore(dir, text.String())
	}
	return nil
}

func (c *comparison) compareEntry(ctx context.Context, entry filetree.Entry) error {
	name, isDir := entry.Name, entry.Mode.IsDir()
	old, mode := c.baseline.getState(name), convertMode(entry.Mode)
	if c.skipped[path.Dir(name)] {
		c.skipped[name] = true
		return nil
	}
	isIgnored := func() bool {
		return c.ignoredDirs[path.Dir(name)] || path.Base(name) == ".git" || filetree.IsInternalPath(name) || c.filter.IsIgnored(name, isDir)
	}
	var current fileState
	if mode == modeSymlink {
		current = describeSymlink(entry.Link)
	} else if old.Mode.isFile() && c.hashes[name] == old.SHA256 {
		current = old
		current.Mode = mode
	}
	if old.Mode != modeAbsent && current == old {
		return nil
	}
	if isDir {
		c.changes.remoteDirs[name] = true
		if old.Mode != modeAbsent {
			c.changes.edits[name] = &edit{path: name, old: version{fileState: old}}
		}
	}
	switch reason := c.describeHazard(entry); {
	case (isDir || old.Mode == modeAbsent) && isIgnored():
		c.ignoredDirs[name] = isDir
	case reason != "":
		c.skipped[name] = true
		c.changes.Skipped = append(c.changes.Skipped, rfb.SkippedPath{Path: name, Reason: reason})
	case isDir && slices.Contains(c.pruneNames, path.Base(name)):
		return errPrunedDirNeeded
	case isDir:
		return c.loadGitIgnore(ctx, name)
	default:
		c.changes.edits[name] = &edit{path: name, old: version{fileState: old}, new: version{fileState: current}, perm: entry.Mode.Perm()}
		if current.Mode == modeAbsent {
			c.downloads = append(c.downloads, entry)
		}
	}
	return nil
}

// describeHazard returns why entry cannot be a change, or "".
func (c *comparison) describeHazard(entry filetree.Entry) string {
	reason, isSymlink := c.guard.DescribeHazard(entry), entry.Mode.Type() == fs.ModeSymlink
	switch {
	case reason != "":
		return reason
	case hasGitSegment(path.Base(entry.Name)):
		return "a name that git rejects"
	case isSymlink && (hasGitSegment(entry.Link) || strings.EqualFold(path.Base(entry.Name), ".gitmodules")):
		return "symlink to or in place of git metadata"
	}
	return filetree.DescribeSpecialFile(entry.Mode)
}

// addDeletions adds the baseline's files that the listing lacks. It omits those below a
// skipped path: a directory that moved out of the tree and left a symlink is not deleted.
func (c *comparison) addDeletions() {
	for key, old := range c.baseline.stored.Files {
		name := string(key)
		if _, isListed := c.modes[name]; isListed {
			continue
		}
		dir := path.Dir(name)
		for dir != "." && !c.skipped[dir] {
			dir = path.Dir(dir)
		}
		if dir == "." {
			c.changes.edits[name] = &edit{path: name, old: version{fileState: old}}
		}
	}
}
