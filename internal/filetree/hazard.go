package filetree

import (
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/rfb/rfb/internal/driver"
)

// IsLocalPath reports whether name is a clean relative path below a directory. It need not be UTF-8.
func IsLocalPath(name string) bool { return driver.IsLocalPath(name) }

// JoinRemotePath returns a path that the file calls accept, whatever name contains.
func JoinRemotePath(dir, name string) string { return driver.JoinPath(dir, name) }

// IsInternalPath reports whether name is, or lies within, a temporary or state file of this SDK.
func IsInternalPath(name string) bool {
	return driver.IsInternalPath(name) || isTempName(path.Base(name))
}

// DescribeSpecialFile names a file type that cannot be copied. It returns "" for the others.
func DescribeSpecialFile(mode fs.FileMode) string {
	switch mode.Type() {
	case 0, fs.ModeDir, fs.ModeSymlink:
		return ""
	case fs.ModeSocket:
		return "socket"
	case fs.ModeNamedPipe:
		return "named pipe"
	}
	return "device or other special file"
}

// A Guard decides which entries of a guest's listing are safe to create on this machine.
type Guard struct {
	allowsGitDirs bool
	gitEntries    map[string]bool // the paths, in lower case, whose base name is one of gitEntryNames
}

// gitEntryNames make a directory a bare repository, or configure one.
var gitEntryNames = []string{"head", "objects", "refs", "commondir", "config", "config.worktree", "hooks"}

func isGitEntry(name string) bool {
	base := path.Base(name)
	return slices.ContainsFunc(gitEntryNames, func(other string) bool { return strings.EqualFold(base, other) })
}

// NewGuard returns the Guard of a complete listing.
func NewGuard(entries []Entry, allowGitDirs bool) *Guard {
	g := &Guard{allowGitDirs, map[string]bool{}}
	for _, entry := range entries {
		if isGitEntry(entry.Name) && !(entry.Mode.IsDir() && strings.EqualFold(path.Base(entry.Name), "head")) {
			g.gitEntries[strings.ToLower(entry.Name)] = true
		}
	}
	return g
}

// isBareRepository applies git's own test. Git, when run in such a directory, reads its configuration whatever its name is.
func (g *Guard) isBareRepository(dir string) bool {
	hasEntry := func(base string) bool { return g.gitEntries[path.Join(strings.ToLower(dir), base)] }
	return hasEntry("head") && (hasEntry("commondir") || hasEntry("objects") && hasEntry("refs"))
}

// DescribeHazard returns why entry must not be created, or "". It assumes that the entry's directory may be.
func (g *Guard) DescribeHazard(entry Entry) string {
	isGitMetadata := IsGitDirName(path.Base(entry.Name)) || isGitEntry(entry.Name) && g.isBareRepository(path.Dir(entry.Name))
	switch {
	case isGitMetadata && !g.allowsGitDirs:
		return "git metadata, which can run programs on this machine"
	case !filepath.IsLocal(entry.Name) || filepath.ToSlash(entry.Name) != entry.Name:
		return "the name is invalid on this operating system"
	case entry.Mode.Type() == fs.ModeSymlink && !isLinkContained(entry.Name, entry.Link):
		return "symlink that may leave the tree"
	}
	return ""
}

// IsGitDirName reports whether some file system resolves name to ".git": HFS+
// ignores zero-width characters, and NTFS has short names and ignores some suffixes.
func IsGitDirName(name string) bool {
	name = strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Cf, r) {
			return -1
		}
		return r
	}, name)
	name, _, _ = strings.Cut(name, ":")
	name = strings.TrimRight(name, ". ")
	return strings.EqualFold(name, ".git") || strings.EqualFold(name, "git~1")
}

// isLinkContained allows ".." only at the start of target. After a name, which may
// be another symlink, it could lead anywhere.
func isLinkContained(name, target string) bool {
	descended := false
	for segment := range strings.SplitSeq(filepath.ToSlash(target), "/") {
		if segment == ".." && descended {
			return false
		}
		descended = descended || segment != ".." && segment != "."
	}
	isRooted := path.IsAbs(filepath.ToSlash(target)) || filepath.VolumeName(target) != ""
	return target != "" && !isRooted && filepath.IsLocal(filepath.Join(path.Dir(name), target))
}
