package filetree

import (
	"io/fs"
	"strings"
	"testing"
)

func TestGuardRejectsMetadataOfBareRepositories(t *testing.T) {
	for listing, expected := range map[string]string{
		"HEAD config hooks/ main.c objects/ refs/":      "HEAD config hooks objects refs",
		"a/ a/head a/Config a/OBJECTS/ a/refs config":   "a/head a/Config a/OBJECTS a/refs",
		"a/ a/HEAD a/commondir a/config.worktree":       "a/HEAD a/commondir a/config.worktree",
		"config/ head/ hooks/ objects/ refs/":           "",
		"HEAD a/ a/objects/ a/refs/ config hooks/ refs": "",
	} {
		var entries []Entry
		for field := range strings.FieldsSeq(listing) {
			name, isDir := strings.CutSuffix(field, "/")
			entries = append(entries, Entry{Name: name, Mode: map[bool]fs.FileMode{true: fs.ModeDir}[isDir]})
		}
		var rejected []string
		for _, entry := range entries {
			if NewGuard(entries, false).DescribeHazard(entry) != "" {
				rejected = append(rejected, entry.Name)
			}
			if reason := NewGuard(entries, true).DescribeHazard(entry); reason != "" {
				t.Errorf("%s: got %q, expected no hazard with allowGitDirs", entry.Name, reason)
			}
		}
		if got := strings.Join(rejected, " "); got != expected {
			t.Errorf("%s: got %q, expected %q", listing, got, expected)
		}
	}
}

func TestIsLinkContained(t *testing.T) {
	for target, expected := range map[string]bool{
		"c": true, ".": true, "./../c/": true, "../..": true, "../../c/..d": true,
		"": false, "../../..": false, "../../../a/b": false, "/etc": false, "//etc": false, "c/..": false, "../c/../d": false,
	} {
		if got := isLinkContained("a/b/link", target); got != expected {
			t.Errorf("%q: got %v, expected %v", target, got, expected)
		}
	}
}

func TestIsGitDirName(t *testing.T) {
	for name, expected := range map[string]bool{
		".git": true, ".GiT": true, ".git. ": true, "GIT~1": true, ".git::$INDEX_ALLOCATION": true, ".g\u200cit": true,
		".github": false, ".gitignore": false, "git": false, "a.git": false,
	} {
		if got := IsGitDirName(name); got != expected {
			t.Errorf("%q: got %v, expected %v", name, got, expected)
		}
	}
}
