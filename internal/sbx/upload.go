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
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/changeset"
)

func (a *app) uploadPath(ctx context.Context) error {
	local, remote := a.args[0], a.args[1]
	file, err := runCancelable(ctx, func() (*os.File, error) { return os.Open(local) }) // opening a pipe blocks
	var info fs.FileInfo
	if err == nil {
		defer file.Close()
		info, err = file.Stat()
	}
	if err != nil {
		return newUsageError("cannot upload %s: %v", local, unwrapPathError(err))
	}
	if !info.IsDir() && a.hasExclusions() {
		return newNotDirectoryError(local)
	}
	var skipped []skippedPath
	sb, destination, err := a.openSandbox(ctx, remote)
	switch {
	case err != nil:
	case info.IsDir():
		skipped, err = a.uploadDirectory(ctx, sb, local, remote, destination)
	default:
		err = runWithProgress("uploading", func(p *progress) error {
			return uploadFile(ctx, sb, countingFile{file, p}, info, destination)
		})
	}
	if err != nil {
		return fmt.Errorf("cannot upload %s to %s: %w", local, remote, err)
	}
	return a.printResult(struct {
		Uploaded bool          `json:"uploaded"`
		Local    string        `json:"localPath"`
		Remote   string        `json:"remotePath"`
		Skipped  []skippedPath `json:"skipped,omitempty"`
	}{true, local, remote, skipped}, escapeControls("uploaded: "+local+" → "+remote)+"\n")
}

// uploadDirectory also stores a baseline for diff and apply. destination is remote, resolved.
func (a *app) uploadDirectory(ctx context.Context, sb *rfb.Sandbox, local, remote, destination string) ([]skippedPath, error) {
	dir, err := getRealDir(local)
	if err != nil {
		return nil, err
	}
	p, opts, exclude := scanProject(ctx, dir), new(rfb.DirOptions), a.values[flagExclude]
	if a.hasFlag(flagGitIgnore) {
		opts = p.selectCopiedFiles()
	}
	opts.Exclude = append(opts.Exclude, exclude...)
	key, err := loadUserKey()
	if err != nil { // as without a home directory; diff and apply report it
		return a.copyDirectory(ctx, sb, "uploading", local, destination, opts)
	}
	var file *baselineFile
	var openErr error
	var opening sync.WaitGroup
	opening.Go(func() { file, openErr = a.openBaselineFile(ctx, sb, key, dir) })
	baseline, recordErr := p.recordBaseline(ctx, exclude)
	skipped, err := a.copyDirectory(ctx, sb, "uploading", local, destination, opts)
	opening.Wait()
	if err != nil { // with a baseline, the files that did not arrive would be deletions
		return nil, err
	}
	if err = cmp.Or(openErr, recordErr); err == nil {
		err = file.writeRecord(ctx, &uploadRecord{[]byte(remote), baseline})
	}
	if err != nil && err != errMinimalImage && ctx.Err() == nil {
		a.printWarning("cannot store the baseline that diff and apply need: %s", formatError(err))
	}
	return skipped, ctx.Err()
}

// recordBaseline must precede the upload. Otherwise a local edit between the two
// would be in the baseline but not in the sandbox, and apply would revert it.
func (p *project) recordBaseline(ctx context.Context, exclude []string) (*changeset.Baseline, error) {
	opts, err := p.selectComparedFiles(ctx)
	if err != nil {
		return nil, err
	}
	opts.Exclude = slices.Concat(opts.Exclude, exclude, []string{baselineFilePrefix + "*"})
	return runCancelable(ctx, func() (*changeset.Baseline, error) { return changeset.RecordBaseline(p.dir, opts) })
}

func (a *app) copyDirectory(ctx context.Context, sb *rfb.Sandbox, verb, local, remote string, opts *rfb.DirOptions) ([]skippedPath, error) {
	var result *rfb.TransferResult
	err := runWithProgress(verb, func(p *progress) (err error) {
		opts.OnProgress = p.setBytes
		result, err = sb.UploadDir(ctx, local, remote, opts)
		return err
	})
	if err != nil {
		return nil, err
	}
	return a.reportSkipped(result.Skipped), nil
}

func (a *app) hasExclusions() bool { return a.hasFlag(flagExclude) || a.hasFlag(flagGitIgnore) }

func newNotDirectoryError(local string) error {
	return newUsageError("--exclude and --gitignore apply to a directory, and %s is not one", local)
}

func uploadFile(ctx context.Context, sb *rfb.Sandbox, file countingFile, info fs.FileInfo, remote string) error {
	if strings.HasSuffix(remote, "/") || remote == "." || strings.HasSuffix(remote, "/.") {
		remote = escapeRelativePath(strings.TrimSuffix(remote, "/") + "/" + info.Name())
	}
	var opts rfb.WriteOptions
	if info.Mode().IsRegular() {
		file.progress.setBytes(0, info.Size())
		if runtime.GOOS != "windows" { // which reports every file as writable by all
			opts.Mode = cmp.Or(info.Mode().Perm(), 0o400) // zero would select the default, 0644
		}
	}
	_, err := sb.Upload(ctx, remote, file, &opts)
	if errors.Is(err, rfb.ErrIsDir) {
		return fmt.Errorf("%w; end the path with / to put the file inside", err)
	}
	return err
}

type seekableFile interface {
	fs.File
	io.Seeker
}

// A countingFile reports its reads to progress. It keeps Stat and Seek, which let the SDK stream it with a known size.
type countingFile struct {
	seekableFile
	progress *progress
}

func (f countingFile) Read(buffer []byte) (int, error) {
	return io.TeeReader(f.seekableFile, f.progress).Read(buffer)
}

type skippedPath struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// reportSkipped names on stderr each entry that a directory transfer omitted.
func (a *app) reportSkipped(entries []rfb.SkippedPath) (skipped []skippedPath) {
	for _, entry := range entries {
		reason := entry.Reason
		if strings.EqualFold(path.Base(entry.Path), ".git") && slices.Contains(a.command.flags, flagIncludeGit) {
			reason += "; --include-git copies it"
		}
		a.printWarning("skipped %q: %s", entry.Path, reason)
		skipped = append(skipped, skippedPath{entry.Path, reason})
	}
	return skipped
}
