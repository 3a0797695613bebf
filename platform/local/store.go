//go:build linux && (amd64 || arm64)

package local

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/platform/local/internal/pid1"
)

// storeFormat is the version of the layout that docs/local.md describes.
const storeFormat = "1"

// The directories of a store.
const (
	sandboxesDir = "sandboxes"
	layersDir    = "layers"
	snapshotsDir = "snapshots"
	systemDir    = "system" // caches of the host's /etc and directory trees
	trashDir     = "trash"
	mountDir     = "mount" // where each sandbox assembles its root, in its own namespace
)

// A store is the path of a StateDir's "data" directory, which belongs to the sandboxes' host user.
type store string

// createStore creates or checks the store in dir.
func createStore(dir string) (store, error) {
	s, err := openStore(dir)
	if !errors.Is(err, fs.ErrNotExist) {
		return s, err
	}
	if err = os.MkdirAll(dir, 0o700); err == nil {
		err = s.initialize()
	}
	if err == nil {
		err = writeFileAtomically(filepath.Join(dir, "format"), []byte(storeFormat+"\n"), true)
	}
	return s, wrapStoreError(dir, err)
}

func openStore(dir string) (store, error) {
	format, err := os.ReadFile(filepath.Join(dir, "format"))
	if version := strings.TrimSpace(string(format)); err == nil && version != storeFormat {
		return "", driver.NewUnsupportedError("the state directory %s has format %.20q, but this version reads %s; upgrade, or use another StateDir", dir, version, storeFormat)
	}
	return store(filepath.Join(dir, "data")), wrapStoreError(dir, err)
}

func (s store) initialize() error {
	for _, name := range []string{".", sandboxesDir, layersDir, snapshotsDir, systemDir, trashDir, mountDir} {
		if err := createOwnedDir(s.join(name), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	const overlayMagic = 0x794c7630
	var stat syscall.Statfs_t
	syscall.Statfs(string(s), &stat)
	// Without user xattrs the mount succeeds, and later removals fail with EIO.
	if err := syscall.Setxattr(s.join(mountDir), "user.rfb", []byte("1"), 0); err == syscall.ENOTSUP || stat.Type == overlayMagic {
		os.RemoveAll(string(s))
		return fmt.Errorf("its file system cannot hold overlayfs layers, as ext4, XFS and Btrfs can: %w", errors.ErrUnsupported)
	}
	return nil
}

func wrapStoreError(dir string, err error) error {
	if err == nil {
		return nil
	}
	fix := "choose another with StateDir, XDG_CACHE_HOME or XDG_STATE_HOME"
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		fix = "free some space, or " + fix
	}
	return driver.MarkNotRun(driver.NewRemoteError(err, "cannot use the state directory %s: %v; %s", dir, err, fix))
}

func (s store) wrapError(err error) error {
	if _, isClassified := errors.AsType[*driver.Error](err); isClassified {
		return err
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return driver.NewTransportError(err)
	}
	return wrapStoreError(filepath.Dir(string(s)), err)
}

func (s store) join(elements ...string) string {
	return filepath.Join(string(s), filepath.Join(elements...))
}

// A record is a sandbox's "sandbox.json".
type record struct {
	CreatedAt      time.Time         `json:"createdAt"`
	ExpiresAt      time.Time         `json:"expiresAt,omitzero"`
	Persistent     bool              `json:"persistent"`
	SnapshotTag    string            `json:"snapshotTag,omitempty"`
	Labels         map[string]string `json:"labels,omitempty"`
	Env            map[string]string `json:"env,omitempty"`
	SearchPath     string            `json:"searchPath"`
	AllowedHosts   []string          `json:"allowedHosts,omitempty"`
	MemoryLimitMiB int               `json:"memoryLimitMiB,omitempty"`
	CPUCount       int               `json:"cpuCount,omitempty"`
	MaxProcesses   int               `json:"maxProcesses"`
	image

	// What its last start used.
	System  string   `json:"system"`
	Cgroups []string `json:"cgroups,omitempty"`
}

// An image is the read-only part of a sandbox's files.
type image struct {
	hostView
	Layers []string `json:"layers,omitempty"` // top first
}

// A snapshotRecord is "snapshots/TAG".
type snapshotRecord struct {
	CreatedAt    time.Time `json:"createdAt"`
	BranchedFrom string    `json:"branchedFrom"`
	image
}

func (r *record) isExpired() bool { return !r.ExpiresAt.IsZero() && time.Now().After(r.ExpiresAt) }

func readJSON[T any](path string) (value T, err error) {
	data, err := os.ReadFile(path)
	if err == nil {
		if err = json.Unmarshal(data, &value); err != nil {
			err = fmt.Errorf("%s: %w", path, err)
		}
	}
	return value, err
}

func writeJSON(path string, value any, durable bool) error {
	data, err := json.Marshal(value)
	return cmp.Or(err, writeFileAtomically(path, data, durable))
}

func writeFileAtomically(path string, data []byte, durable bool) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".tmp-")
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil && durable {
		err = file.Sync()
	}
	if err = cmp.Or(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		os.Remove(file.Name())
	}
	return err
}

// createOwnedDir creates a directory that belongs to the sandboxes' host user.
func createOwnedDir(path string, mode fs.FileMode) error {
	if err := os.Mkdir(path, mode); err != nil || !getHostUser().isRemapped {
		return err
	}
	return os.Lchown(path, getHostUser().uid, getHostUser().gid)
}

// lockPath takes a lock, syscall.LOCK_SH or LOCK_EX, that also excludes other processes.
func lockPath(path string, kind int) (unlock func(), err error) {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	for err = syscall.EINTR; err == syscall.EINTR; {
		err = syscall.Flock(fd, kind)
	}
	if err != nil {
		syscall.Close(fd)
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return func() {
		syscall.Flock(fd, syscall.LOCK_UN) // a concurrent fork may hold a copy of fd
		syscall.Close(fd)
	}, nil
}

// preventCollection blocks collectGarbage, for a caller that creates files which no record names yet.
func (s store) preventCollection() (release func(), err error) {
	return lockPath(string(s), syscall.LOCK_SH)
}

func generateName() string { return strings.ToLower(rand.Text()[:12]) }

func (s store) listNames(dir string) (names []string, err error) {
	entries, err := os.ReadDir(s.join(dir))
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// moveToTrash makes the removal of a tree atomic.
func (s store) moveToTrash(dir, name string) (trashName string, err error) {
	trashName = generateName()
	return trashName, syscall.Rename(s.join(dir, name), s.join(trashDir, trashName))
}

func (s store) removeTree(dir, name string) error {
	parent, err := syscall.Open(s.join(dir), pid1.OPath|syscall.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer syscall.Close(parent)
	return pid1.RemoveAll(parent, name)
}

// maxUnusedSystemAge is how long an unused cache of the host is kept.
const maxUnusedSystemAge = 7 * 24 * time.Hour

// collectGarbage removes the layers and caches that nothing uses, and what killed clients left.
// With syscall.LOCK_NB in lockFlags it does not wait for creates in progress.
func (s store) collectGarbage(lockFlags int) error {
	unlock, err := lockPath(string(s), syscall.LOCK_EX|lockFlags)
	if err == nil {
		err = s.moveUnusedToTrash()
		unlock()
	} else if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil
	}
	trash, listErr := s.listNames(trashDir)
	for _, name := range trash {
		err = cmp.Or(err, s.removeTree(trashDir, name))
	}
	return cmp.Or(err, listErr)
}

// moveUnusedToTrash stops at a record that it cannot read, since that may name any layer.
func (s store) moveUnusedToTrash() error {
	used := map[string]bool{}
	for dir, recordName := range map[string]string{sandboxesDir: recordFile, snapshotsDir: ""} {
		names, err := s.listNames(dir)
		for i := 0; i < len(names) && err == nil; i++ {
			var r record // a snapshot's record has a subset of its fields
			if r, err = readJSON[record](s.join(dir, names[i], recordName)); errors.Is(err, fs.ErrNotExist) {
				s.moveToTrash(dir, names[i])
				err = nil
			}
			for _, name := range append(r.Layers, r.System) {
				used[name] = true
			}
		}
		if err != nil {
			return err
		}
	}
	for dir, minAge := range map[string]time.Duration{layersDir: 0, systemDir: maxUnusedSystemAge} {
		names, _ := s.listNames(dir)
		for _, name := range names {
			if info, err := os.Stat(s.join(dir, name)); err == nil && !used[name] && (minAge == 0 || time.Since(info.ModTime()) > minAge) {
				s.moveToTrash(dir, name)
			}
		}
	}
	return nil
}
