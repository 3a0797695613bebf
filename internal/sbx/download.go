package sbx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"time"

	"github.com/rfb/rfb"
)

func (a *app) downloadPath(ctx context.Context) (err error) {
	remote, local := a.args[0], a.args[1]
	result := new(rfb.TransferResult)
	switch info, statErr := os.Stat(local); {
	case statErr == nil && !info.IsDir() && a.hasExclusions():
		return newNotDirectoryError(local)
	case statErr == nil && isStdout(info):
		err = a.downloadToWriter(ctx, remote, a.stdout)
		a.stdout = a.stderr // or the confirmation would be appended to the content
	case statErr == nil && !info.IsDir() && !info.Mode().IsRegular():
		err = a.downloadToDevice(ctx, remote, local)
	case statErr != nil && !errors.Is(statErr, fs.ErrNotExist):
		err = newUsageError("%v", unwrapPathError(statErr))
	default:
		intoDirectory := statErr == nil && info.IsDir() || os.IsPathSeparator(local[len(local)-1])
		result, err = a.downloadToPath(ctx, remote, local, intoDirectory)
	}
	if err != nil {
		return fmt.Errorf("cannot download %s to %s: %w", remote, local, err)
	}
	return a.printResult(struct {
		Downloaded bool          `json:"downloaded"`
		Remote     string        `json:"remotePath"`
		Local      string        `json:"localPath"`
		Skipped    []skippedPath `json:"skipped,omitempty"`
	}{true, remote, local, a.reportSkipped(result.Skipped)}, escapeControls("downloaded: "+remote+" → "+local)+"\n")
}

func isStdout(info fs.FileInfo) bool {
	stdout, err := os.Stdout.Stat()
	return err == nil && os.SameFile(info, stdout)
}

// downloadToDevice writes to a device or a pipe, which must not be replaced.
func (a *app) downloadToDevice(ctx context.Context, remote, local string) error {
	device, err := runCancelable(ctx, func() (*os.File, error) { return os.OpenFile(local, os.O_WRONLY, 0) })
	if err != nil {
		return newUsageError("%v", unwrapPathError(err))
	}
	defer device.Close()
	return a.downloadToWriter(ctx, remote, cancelableWriter{ctx, device})
}

func (a *app) downloadToWriter(ctx context.Context, remote string, output io.Writer) error {
	sb, remote, err := a.openSandbox(ctx, remote)
	if err != nil {
		return err
	}
	stream := &outputStream{live: output}
	_, err = sb.Download(ctx, remote, stream)
	stream.mu.Lock()
	defer stream.mu.Unlock()
	return cmp.Or(stream.writeErr, err)
}

// downloadToPath downloads a file or a directory.
func (a *app) downloadToPath(ctx context.Context, remote, local string, intoDirectory bool) (result *rfb.TransferResult, err error) {
	sb, remote, err := a.openSandbox(ctx, remote)
	if err != nil {
		return nil, err
	}
	localFile := local
	if intoDirectory {
		name := path.Base(remote)
		if name != "/" && !filepath.IsLocal(name) {
			return nil, newUsageError("%q is not a valid local file name; give a complete local path", name)
		}
		localFile = filepath.Join(local, name)
	}
	removeLegacyStaging(filepath.Dir(localFile))
	result = new(rfb.TransferResult)
	err = runWithProgress("downloading", func(p *progress) error {
		if !a.hasExclusions() { // which apply only to a directory
			if err := sb.DownloadFile(ctx, remote, localFile, p.setBytes); !errors.Is(err, rfb.ErrIsDir) {
				return err
			}
		}
		removeLegacyStaging(local)
		result, err = sb.DownloadDir(ctx, remote, local, &rfb.DirOptions{
			Exclude: a.values[flagExclude], GitIgnore: a.hasFlag(flagGitIgnore), DownloadGitDir: a.hasFlag(flagIncludeGit), OnProgress: p.setBytes,
		})
		return err
	})
	return result, err
}

var legacyStagingPattern = regexp.MustCompile(`^\.sbx-download-\d+$`)

// removeLegacyStaging removes the staging directories that earlier versions leaked
// in dir when killed. They name no process, so only their age shows that they are unused.
func removeLegacyStaging(dir string) {
	const minAge = time.Hour
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !entry.IsDir() || !legacyStagingPattern.MatchString(entry.Name()) {
			continue
		}
		staging, mayBeInUse := filepath.Join(dir, entry.Name()), false
		filepath.Walk(staging, func(_ string, info fs.FileInfo, err error) error {
			mayBeInUse = mayBeInUse || err != nil || time.Since(info.ModTime()) < minAge
			return nil
		})
		if !mayBeInUse {
			os.RemoveAll(staging)
		}
	}
}
