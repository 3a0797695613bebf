// Package toolchain finds the directories that the programs on PATH need outside /usr.
// It selects by allow-list, because a sandbox can read everything in them.
package toolchain

import (
	"cmp"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A Set is what a sandbox needs to run the host's programs.
type Set struct {
	Dirs []string          // sorted; none is inside another
	Env  map[string]string // locates what programs would look for under HOME, which differs in the sandbox
}

// versionVars select among the installed versions.
var versionVars = []string{"PYENV_ROOT", "PYENV_VERSION", "RUSTUP_TOOLCHAIN"}

type finder struct {
	policy
	dirs                                map[string]bool
	visitedProgramDirs, visitedPrefixes map[string]bool
	env                                 map[string]string
}

// Find reads PATH and the file system. No directory in the result contains home or workDir.
func Find(home, workDir string) Set {
	f := &finder{newPolicy(home, workDir), map[string]bool{}, map[string]bool{}, map[string]bool{}, map[string]string{}}
	scanned := map[string]bool{}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if dir = filepath.Clean(dir); filepath.IsAbs(dir) && !windowsDrive.MatchString(dir) && !scanned[dir] {
			scanned[dir] = true
			f.addSearchDir(dir)
		}
	}
	for _, name := range versionVars {
		if value := os.Getenv(name); value != "" {
			f.env[name] = value
		}
	}
	set := Set{Env: f.env}
	for _, dir := range slices.Sorted(maps.Keys(f.dirs)) {
		if !isInsideAny(dir, set.Dirs) {
			set.Dirs = append(set.Dirs, dir)
		}
	}
	return set
}

func (f *finder) addSearchDir(dir string) {
	resolved := resolveSymlinks(dir)
	// A distribution's thousands of programs leave /usr only through symlinks.
	isDistribution := isInsideAny(resolved, systemDirs) && !isInside(resolved, "/usr/local")
	entries, _ := os.ReadDir(dir)
	hasPrograms := false
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if entry.Name() == "rustup" {
			f.addRustup()
		}
		if (!isDistribution || entry.Type()&os.ModeSymlink != 0) && isExecutable(path) {
			hasPrograms = true
			f.followProgram(path)
		}
	}
	if hasPrograms {
		f.addDir(dir)
		f.addProgramDir(dir)
		f.addProgramDir(resolved)
	}
}

func (f *finder) addRustup() {
	if dir := cmp.Or(os.Getenv("RUSTUP_HOME"), filepath.Join(f.home, ".rustup")); f.addDir(dir) {
		f.env["RUSTUP_HOME"] = dir
	}
}

// followProgram adds each step from path to the program that finally runs.
func (f *finder) followProgram(path string) {
	const maxSteps = 16 // wrapper scripts can form a cycle
	for range maxSteps {
		if target, err := os.Readlink(path); err != nil {
			path = findDelegate(path)
		} else if filepath.IsAbs(target) {
			path = filepath.Clean(target)
		} else {
			path = filepath.Join(resolveSymlinks(filepath.Dir(path)), target)
		}
		if !isExecutable(path) || isInside(resolveSymlinks(path), "/usr/bin") && isInsideAny(path, systemDirs) {
			return
		}
		f.addProgramDir(filepath.Dir(path))
	}
}

var delegatePattern = regexp.MustCompile(`(?m)(?:\A#! *|^\s*(?:''')?exec'? +["']?)(/[^\s"']+)`)

// findDelegate returns the program that a script runs: that of a wrapper's exec, or else its interpreter.
func findDelegate(script string) string {
	file, err := os.Open(script)
	if err != nil {
		return ""
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(file, 1024))
	if !strings.HasPrefix(string(head), "#!") {
		return ""
	}
	matches := delegatePattern.FindAllSubmatch(head, -1)
	if matches == nil {
		return ""
	}
	return filepath.Clean(string(matches[len(matches)-1][1]))
}

// addProgramDir adds the installation that dir is part of. Any other directory
// that a symlink leads to, such as a project or Documents, stays hidden.
func (f *finder) addProgramDir(dir string) {
	if f.visitedProgramDirs[dir] {
		return
	}
	f.visitedProgramDirs[dir] = true
	if slices.Contains(programDirNames, filepath.Base(dir)) {
		f.addDir(dir)
		f.addPrefix(filepath.Dir(dir))
	}
	for ; dir != filepath.Dir(dir) && !isInsideAny(dir, systemDirs); dir = filepath.Dir(dir) {
		if isInstallation(dir) {
			f.addPrefix(dir)
			return
		}
	}
}

func (f *finder) addPrefix(prefix string) {
	if f.visitedPrefixes[prefix] || prefix == f.home || isInsideAny(prefix, systemDirs) {
		return
	}
	f.visitedPrefixes[prefix] = true
	if isInstallation(prefix) && f.addDir(prefix) {
		for _, version := range findMatches(prefix, "versions/*") { // a version manager may link to other installations
			if resolved := resolveSymlinks(version); !isInside(resolved, prefix) {
				f.addPrefix(resolved)
			}
		}
		return
	}
	for _, pattern := range prefixSubdirs {
		for _, dir := range findMatches(prefix, pattern) {
			if info, err := os.Lstat(dir); err == nil && info.IsDir() {
				f.addDir(dir)
			}
		}
	}
	if prefix == filepath.Join(f.home, ".local") && len(findMatches(prefix, "lib/python*")) > 0 {
		f.env["PYTHONUSERBASE"] = prefix
	}
}

// addDir also adds dir's real path, which a symlink in another of the directories may lead to.
func (f *finder) addDir(dir string) (isAdded bool) {
	if f.dirs[dir] {
		return true
	}
	resolved := resolveSymlinks(dir)
	if info, err := os.Stat(dir); err != nil || !info.IsDir() || !f.allows(dir) || !f.allows(resolved) {
		return false
	}
	for _, path := range []string{dir, resolved} {
		if !isInsideAny(path, systemDirs) {
			f.dirs[path] = true
		}
	}
	return true
}

func isExecutable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// resolveSymlinks returns path itself if it does not exist.
func resolveSymlinks(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}
