//go:build linux && (amd64 || arm64)

package local

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/rfb/rfb/internal/driver"
)

// A system is a cache with one subdirectory for each overlay. "0" is the sandbox's
// root, with a filtered /etc. Each other is a skeleton: empty copies of a host tree's
// upper directories. The sandbox owns those, and so can write where the host's root owns the originals.

// etcPatterns is an allow-list, because /etc also contains credentials.
var etcPatterns = []string{
	"alternatives", "ld.so.cache", "ld.so.conf*", "ld-musl-*", "os-release", "debian_version", "localtime", "protocols", "services",
	"mime.types", "fonts", "terminfo", "python3*", "java-*", "crypto-policies",
	"ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf", "pki/ca-trust/extracted",
}

var generatedEtcFiles = map[string]string{
	"passwd":        "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n",
	"group":         "root:x:0:\nnogroup:x:65534:\n",
	"hosts":         "127.0.0.1 localhost " + hostname + "\n::1 localhost\n",
	"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
}

// upgradeIndicators change when packages are installed or removed.
var upgradeIndicators = []string{"/etc/ld.so.cache", "/etc/alternatives", "/etc/ssl/certs", "/etc/localtime", "/usr/bin", "/usr/lib", "/usr/local/bin", "/usr/local/lib"}

const (
	hostname = "sandbox"
	// A skeleton of all of /usr would take seconds, so only its top and /usr/local are writable.
	usrSkeletonDepth = 1
	maxSkeletonDepth = 6
	maxSkeletonDirs  = 1000
	maxEtcDepth      = 8
)

var installDirs = regexp.MustCompile(`/lib(/python[^/]*|/node_modules)?$`)

// buildingSystem keeps concurrent creates from building the same cache.
var buildingSystem sync.Mutex

// prepareSystem returns the name of a current system for view.
func (s store) prepareSystem(view hostView) (string, error) {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %q", view.OverlayDirs, view.ReadOnlyDirs)
	for _, path := range slices.Concat(upgradeIndicators, view.OverlayDirs) {
		if info, err := os.Lstat(path); err == nil {
			fmt.Fprint(hash, " ", info.ModTime().UnixNano())
		}
	}
	name := fmt.Sprintf("%.8x", hash.Sum(nil))
	buildingSystem.Lock()
	defer buildingSystem.Unlock()
	if _, err := os.Stat(s.join(systemDir, name)); err == nil {
		return name, nil
	}
	temp := generateName() // among the layers, so that it is collected if this process is killed
	defer s.removeTree(layersDir, temp)
	if err := buildSystem(s.join(layersDir, temp), view); err != nil {
		return "", err
	}
	if err := os.Rename(s.join(layersDir, temp), s.join(systemDir, name)); !errors.Is(err, fs.ErrExist) {
		return name, err
	}
	return name, nil // another process built it first
}

func buildSystem(dir string, view hostView) error {
	b := &systemBuilder{view: view, root: filepath.Join(dir, "0")}
	for _, name := range append(view.listDirs(), "/proc", "/dev", "/tmp", "/var/tmp", "/run", "/root", "/home", "/etc", driver.Workspace) {
		b.createDir(b.root + name)
	}
	for _, name := range systemDirs {
		if target, err := os.Readlink(name); err == nil {
			b.recordError(os.Symlink(target, b.root+name))
		}
	}
	for _, pattern := range etcPatterns {
		paths, _ := filepath.Glob("/etc/" + pattern)
		for _, path := range paths {
			b.copyEtcEntry(path, maxEtcDepth)
		}
	}
	for name, text := range generatedEtcFiles {
		b.recordError(os.WriteFile(b.root+"/etc/"+name, []byte(text), 0o644))
	}
	for i, tree := range view.OverlayDirs {
		b.createSkeleton(tree, filepath.Join(dir, strconv.Itoa(i+1)))
	}
	return cmp.Or(b.err, setOwnership(dir), os.Chmod(b.root+"/tmp", fs.ModeSticky|0o777), os.Chmod(b.root+"/var/tmp", fs.ModeSticky|0o777))
}

// A systemBuilder skips what it cannot read, and keeps the first failure to write.
type systemBuilder struct {
	view hostView
	root string
	err  error
}

func (b *systemBuilder) recordError(err error) { b.err = cmp.Or(b.err, err) }

func (b *systemBuilder) createDir(path string) { b.recordError(os.MkdirAll(path, 0o755)) }

// copyEtcEntry copies what everyone may read. A symlink into a hidden tree is replaced by its target.
func (b *systemBuilder) copyEtcEntry(path string, remainingDepth int) {
	resolved, err := filepath.EvalSymlinks(path)
	info, statErr := os.Stat(path)
	isJMXConfig := filepath.Base(path) == "management" // it contains passwords
	if err != nil || statErr != nil || info.Mode()&0o004 == 0 || isJMXConfig || remainingDepth == 0 {
		return
	}
	b.createDir(b.root + filepath.Dir(path))
	switch {
	case resolved != path && b.view.contains(resolved):
		b.recordError(os.Symlink(resolved, b.root+path))
	case strings.HasPrefix(path, "/etc/alternatives/"): // a program in a hidden tree
	case info.IsDir():
		entries, _ := os.ReadDir(path)
		for _, entry := range entries {
			b.copyEtcEntry(filepath.Join(path, entry.Name()), remainingDepth-1)
		}
	case info.Mode().IsRegular():
		if data, err := os.ReadFile(path); err == nil {
			b.recordError(os.WriteFile(b.root+path, data, 0o644))
		}
	}
}

// createSkeleton works breadth first, so that maxSkeletonDirs omits the deepest directories.
func (b *systemBuilder) createSkeleton(tree, skeleton string) {
	b.createDir(skeleton)
	queue := []string{""}
	for index := 0; index < len(queue); index++ {
		dir, depth := queue[index], strings.Count(queue[index], "/")
		isSystemDir := (tree == "/usr" || slices.Contains(systemDirs, tree)) && !isInsideAny(tree+dir, []string{"/usr/local"})
		// Package managers install below lib, so its directories are never omitted.
		isOverLimit := len(queue) > maxSkeletonDirs && !installDirs.MatchString(dir)
		if isSystemDir && depth >= usrSkeletonDepth && dir != "/lib" || depth >= maxSkeletonDepth || isOverLimit {
			continue
		}
		entries, _ := os.ReadDir(tree + dir)
		for _, entry := range entries {
			if !entry.IsDir() {
				continue
			}
			if info, err := entry.Info(); err == nil && info.Mode()&0o005 == 0o005 { // a skeleton must not reveal private names
				queue = append(queue, dir+"/"+entry.Name())
				b.recordError(os.Mkdir(skeleton+dir+"/"+entry.Name(), 0o755))
			}
		}
	}
}

func setOwnership(dir string) error {
	user := getHostUser()
	if !user.isRemapped {
		return nil
	}
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		return cmp.Or(err, os.Lchown(path, user.uid, user.gid))
	})
}
