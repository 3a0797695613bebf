package toolchain

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	// systemDirs are in every sandbox.
	systemDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"}
	// windowsDrive matches what WSL appends to PATH.
	windowsDrive = regexp.MustCompile(`^/mnt/[a-z](/|$)`)

	programDirNames = []string{"bin", "sbin", "shims", "condabin"}
	// prefixSubdirs is what is shown of a prefix that may also contain the user's data.
	prefixSubdirs = []string{"bin", "lib", "lib64", "libexec", "include", "share", "conda-meta", "*-linux-gnu"}
	// installationMarkers identify a directory that contains only software: a venv, conda,
	// Python, Go, Node.js, a JDK, Maven, Rust, GCC or Homebrew.
	installationMarkers = []string{
		"pyvenv.cfg", "conda-meta", "lib/python*/os.py", "pkg/tool/*/compile", "include/node", "lib/jvm.cfg", "bin/m2.conf",
		"lib/rustlib", "lib/gcc", "Cellar",
	}

	// credentialFiles keep the directory that contains one hidden.
	credentialFiles = []string{"credentials", "credentials.toml", "credentials.json", ".env", ".netrc", ".npmrc", "etc/npmrc", ".pypirc", "pip.conf", ".condarc"}
	// sharedHomeDirs contain the data of many programs. Only directories below them are shown.
	sharedHomeDirs = []string{".cache", ".config", ".local/share", ".local/state", ".cargo", ".m2", ".gradle"}
	// privateHomeDirs are never shown, even in part.
	privateHomeDirs = []string{".ssh", ".gnupg", ".aws", ".kube", ".docker"}
)

// A policy decides which directories a sandbox may see.
type policy struct {
	home        string
	sharedDirs  []string
	privateDirs []string
}

func newPolicy(home, workDir string) policy {
	p := policy{
		home:        filepath.Clean(home),
		sharedDirs:  []string{home, workDir, "/home", "/root", "/opt", "/srv", "/mnt", "/media", "/tmp", "/var/tmp", "/var/lib"},
		privateDirs: []string{"/etc", "/proc", "/sys", "/dev"},
	}
	for _, name := range sharedHomeDirs {
		p.sharedDirs = append(p.sharedDirs, filepath.Join(home, name))
	}
	for _, name := range privateHomeDirs {
		p.privateDirs = append(p.privateDirs, filepath.Join(home, name))
	}
	for _, dirs := range []*[]string{&p.sharedDirs, &p.privateDirs} {
		for _, dir := range *dirs {
			*dirs = append(*dirs, resolveSymlinks(dir))
		}
	}
	return p
}

func (p policy) allows(dir string) bool {
	containsSharedDir := slices.ContainsFunc(p.sharedDirs, func(shared string) bool { return isInside(shared, dir) })
	return filepath.IsAbs(dir) && !containsSharedDir && !isInsideAny(dir, p.privateDirs) && !containsAny(dir, credentialFiles)
}

func isInstallation(dir string) bool {
	isVersionManager := containsAny(dir, []string{"shims"}) && containsAny(dir, []string{"versions"}) // pyenv and its relatives
	return isVersionManager || filepath.Dir(dir) == "/opt" || dir == "/nix/store" || containsAny(dir, installationMarkers)
}

func containsAny(dir string, patterns []string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return len(findMatches(dir, pattern)) > 0 })
}

// findMatches is filepath.Glob, except that dir is not a pattern.
func findMatches(dir, pattern string) []string {
	names, _ := fs.Glob(os.DirFS(dir), pattern)
	for i, name := range names {
		names[i] = filepath.Join(dir, name)
	}
	return names
}

func isInside(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

func isInsideAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return isInside(path, dir) })
}
