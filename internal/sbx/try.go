package sbx

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/changeset"
)

// tryCommand runs a command on a copy of the current directory, in a temporary local sandbox.
func (a *app) tryCommand(ctx context.Context) error {
	a.provider = localProvider
	opts, err := a.parseRunOptions(0)
	if err != nil {
		return err
	}
	req := &createRequest{isTemporary: true}
	if err := a.parseLimits(req); err != nil {
		return err
	}
	dir, err := a.getProjectDir(".")
	if err != nil {
		return err
	}
	if err := a.openClient(req); err != nil {
		return err
	}
	sb, err := a.client.CreateSandbox(ctx, "", &req.CreateOptions)
	if err != nil {
		return fmt.Errorf("cannot create a sandbox: %w", err)
	}
	defer func() {
		// Only a warning: the sandbox ends with this process, and the next sbx removes its files.
		if err := sb.Delete(ctx); err != nil {
			a.printWarning("cannot delete the sandbox: %s", formatError(err))
		}
	}()
	baseline, err := a.copyProject(ctx, sb, dir, ".", a.hasFlag(flagDiff) || a.hasFlag(flagApply))
	if err != nil {
		return fmt.Errorf("cannot copy %s: %w", dir, err)
	}
	output := a.newCommandOutput(foregroundID)
	if a.hasFlag(flagDiff) && !a.json { // stdout is for the patch
		output.stdout.live = a.stderr
	}
	if baseline != nil {
		output.onExit = func(doc *commandDocument) error { return a.returnChanges(ctx, sb, baseline, dir, doc) }
	}
	return a.runForeground(ctx, sb, buildArgv(a.args, fullCapabilities), opts, a.runStreaming, output)
}

// returnChanges implements --diff and --apply, and adds the changes to doc.
func (a *app) returnChanges(ctx context.Context, sb *rfb.Sandbox, baseline *changeset.Baseline, dir string, doc *commandDocument) error {
	changes, err := baseline.GetChanges(ctx, sb, ".")
	if err != nil {
		return fmt.Errorf("cannot read the changes: %w", err)
	}
	defer changes.Close()
	doc.changesDocument = a.newChangesDocument(changes)
	if a.hasFlag(flagDiff) {
		err = a.writePatch(changes, dir, doc.changesDocument)
	}
	if err != nil || !a.hasFlag(flagApply) {
		return err
	}
	if doc.Applied = new(false); *doc.ExitCode != 0 {
		a.printHumanNote("nothing was applied, because the command failed")
		return nil
	}
	if err := applyToDir(ctx, changes, dir, doc.changesDocument); err != nil {
		return err
	}
	if !a.json {
		io.WriteString(a.stderr, doc.formatFiles())
	}
	return nil
}

// getRealDir returns the absolute path of a directory, without symlinks.
func getRealDir(path string) (string, error) {
	// Not filepath.Abs first: it removes a ".." that follows a symlink, as $PWD may contain.
	dir, err := filepath.EvalSymlinks(path)
	if err == nil && !filepath.IsAbs(dir) {
		var workDir string
		if workDir, err = os.Getwd(); err == nil {
			workDir, err = filepath.EvalSymlinks(workDir)
		}
		dir = filepath.Join(workDir, dir)
	}
	if err == nil {
		_, err = os.Stat(dir + string(filepath.Separator) + ".")
	}
	if err != nil {
		return "", newUsageError("The directory %q is not readable: %v", path, unwrapPathError(err))
	}
	return dir, nil
}

// getProjectDir is getRealDir for a directory that may be copied as a whole.
func (a *app) getProjectDir(path string) (string, error) {
	dir, err := getRealDir(path)
	if err != nil {
		return "", err
	}
	home, _ := os.UserHomeDir()
	if _, containsHome := findRelativePath(dir, home); containsHome || dir == filepath.Dir(dir) {
		return "", newUsageError("%s would copy %s, which contains your home directory with its credentials; use a project's directory", a.command.name, dir)
	}
	return dir, nil
}

// findRelativePath returns target relative to dir, if it exists and is inside dir.
func findRelativePath(dir, target string) (string, bool) {
	target, err := filepath.EvalSymlinks(target)
	if err == nil {
		target, err = filepath.Rel(dir, target)
	}
	return filepath.ToSlash(target), err == nil && filepath.IsLocal(target)
}

// copyProject uploads dir, a real path, less what git ignores. The baseline is nil unless needsBaseline is set.
func (a *app) copyProject(ctx context.Context, sb *rfb.Sandbox, dir, remoteDir string, needsBaseline bool) (baseline *changeset.Baseline, err error) {
	var exclude []string
	cacheDir, _ := os.UserCacheDir()
	if store, isInside := findRelativePath(dir, filepath.Join(cacheDir, "rfb", "local")); isInside { // it contains the copy itself
		exclude = append(exclude, formatLiteralPattern(store))
	}
	p := scanProject(ctx, dir)
	if needsBaseline {
		if baseline, err = p.recordBaseline(ctx, exclude); err != nil {
			return nil, err
		}
	}
	opts := p.selectCopiedFiles()
	opts.Exclude = append(opts.Exclude, exclude...)
	_, err = a.copyDirectory(ctx, sb, "copying", dir, remoteDir, opts)
	return baseline, err
}
