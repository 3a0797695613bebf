//go:build linux && (amd64 || arm64)

package local

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/driver"
)

const (
	defaultMaxProcesses = 4096
	minMaxProcesses     = 16 // process 1 has several threads
)

// A connector contains validated Options.
type connector struct {
	options  Options
	store    store
	otherDir string // the other default StateDir, or ""
	view     hostView
}

func newConnector(options Options) (rfb.Platform, error) {
	c := &connector{options: options}
	if c.options.MaxProcesses = cmp.Or(options.MaxProcesses, defaultMaxProcesses); c.options.MaxProcesses < minMaxProcesses {
		return nil, driver.NewValidationError("MaxProcesses is %d, expected >= %d", options.MaxProcesses, minMaxProcesses)
	}
	dir, err := c.selectStateDir()
	if err == nil {
		c.view, err = newHostView(options.OverlayDirs, dir)
	}
	if err == nil {
		err = checkNamespaces()
	}
	if err == nil {
		c.store, err = createStore(dir)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (c *connector) selectStateDir() (string, error) {
	if c.options.StateDir != "" {
		return filepath.Abs(c.options.StateDir)
	}
	selected, other := getDefaultDir("XDG_CACHE_HOME", ".cache"), getDefaultDir("XDG_STATE_HOME", ".local/state")
	if c.options.Persistent {
		selected, other = other, selected
	}
	if selected == "" {
		return "", driver.NewValidationError("HOME is not set, so local sandboxes have no directory; set it, or Options.StateDir")
	}
	if other != selected {
		c.otherDir = other
	}
	return selected, nil
}

func getDefaultDir(variable, homeSubdir string) string {
	for _, dir := range []string{os.Getenv(variable), filepath.Join(os.Getenv("HOME"), homeSubdir)} {
		if filepath.IsAbs(dir) {
			return filepath.Join(dir, "rfb", "local")
		}
	}
	return ""
}

// Connect implements [driver.Connector].
func (c *connector) Connect(config driver.Config) (driver.Platform, error) {
	return &platform{connector: c, config: config}, nil
}

// A hostView lists the host directories that a sandbox sees.
type hostView struct {
	OverlayDirs  []string `json:"overlayDirs"`            // the layers name each by its index, from 1
	ReadOnlyDirs []string `json:"readOnlyDirs,omitempty"` // overlayfs rejects a directory that contains a mount
}

// systemDirs are symlinks into /usr on most distributions.
var systemDirs = []string{"/bin", "/sbin", "/lib", "/lib32", "/lib64"}

func newHostView(userDirs []string, stateDir string) (view hostView, err error) {
	mountPoints := listMountPoints()
	findMountBelow := func(dir string) string {
		index := slices.IndexFunc(mountPoints, func(mount string) bool { return strings.HasPrefix(mount, dir+"/") })
		if index < 0 {
			return ""
		}
		return mountPoints[index]
	}
	for _, dir := range append([]string{"/usr", "/usr/local"}, systemDirs...) {
		switch info, err := os.Lstat(dir); {
		case err != nil || !info.IsDir() || isInsideAny(dir, view.OverlayDirs):
		case findMountBelow(dir) != "":
			view.ReadOnlyDirs = append(view.ReadOnlyDirs, dir)
		default:
			view.OverlayDirs = append(view.OverlayDirs, dir)
		}
	}
	for _, dir := range slices.Sorted(slices.Values(userDirs)) {
		resolved, err := checkOverlayDir(dir, stateDir)
		if mount := findMountBelow(resolved); err == nil && mount != "" && !isInsideAny(resolved, view.ReadOnlyDirs) {
			err = fmt.Errorf("it contains the mount point %s; list narrower directories", mount)
		}
		if err != nil {
			return view, driver.AddCause(driver.NewValidationError("OverlayDirs has %q: %v", dir, err), err)
		}
		if dir = filepath.Clean(dir); !view.contains(dir) && !isInsideAny(dir, systemDirs) {
			view.OverlayDirs = append(view.OverlayDirs, dir)
		}
	}
	return view, nil
}

func checkOverlayDir(dir, stateDir string) (resolved string, err error) {
	if !filepath.IsAbs(dir) {
		return "", errors.New("it is not an absolute path")
	}
	info, err := os.Stat(dir)
	if err == nil {
		resolved, err = filepath.EvalSymlinks(dir)
	}
	if resolvedStateDir, err := filepath.EvalSymlinks(stateDir); err == nil {
		stateDir = resolvedStateDir
	}
	switch {
	case err != nil:
		return "", err
	case !info.IsDir():
		return "", fmt.Errorf("it is not a directory: %w", fs.ErrInvalid)
	case resolved == "/" || isInsideAny(resolved, []string{"/proc", "/sys", "/dev"}):
		return "", errors.New("the sandbox has its own")
	case isInsideAny(stateDir, []string{resolved}) || isInsideAny(resolved, []string{stateDir}):
		return "", fmt.Errorf("it overlaps the state directory %s; list narrower directories", stateDir)
	}
	return resolved, nil
}

func (v hostView) listDirs() []string { return slices.Concat(v.ReadOnlyDirs, v.OverlayDirs) }

func (v hostView) contains(path string) bool { return isInsideAny(path, v.listDirs()) }

func isInsideAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(path+"/", dir+"/") })
}

// getSearchPath returns the directories of the host's PATH that the sandbox sees, and then the usual ones.
func (v hostView) getSearchPath() string {
	var dirs []string
	for _, dir := range filepath.SplitList(os.Getenv("PATH") + ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin") {
		if (v.contains(dir) || slices.Contains(systemDirs, dir)) && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return strings.Join(dirs, ":")
}

var unescapeMountPoint = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

func listMountPoints() (mountPoints []string) {
	table, _ := os.ReadFile("/proc/self/mounts") // without /proc, checkNamespaces fails
	for line := range strings.Lines(string(table)) {
		if fields := strings.Split(line, " "); len(fields) > 1 {
			mountPoints = append(mountPoints, unescapeMountPoint(fields[1]))
		}
	}
	return mountPoints
}
