package sbx

import (
	"context"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rfb/rfb"
)

// A project is a local directory as git sees it. Only git has the tracked files
// and the patterns outside the directory; without it, the .gitignore files inside apply.
type project struct {
	dir          string
	repositories []repository // parents first; nil if git does not apply
}

// A repository is the part of a project that belongs to one work tree.
type repository struct {
	dir               string
	prefix            string   // its path in the project: "", or with a final slash
	ignored, included []string // relative to dir
}

// scanProject takes the real path of a directory.
func scanProject(ctx context.Context, dir string) *project {
	p := &project{dir: dir}
	// Otherwise git is not started: on macOS that may be a prompt to install it.
	if _, found := findWorkTreePath(dir); found || os.Getenv("GIT_DIR") != "" {
		if err := p.addRepository(ctx, ""); err != nil || slices.Contains(p.repositories[0].ignored, "./") {
			p.repositories = nil
		}
	}
	return p
}

// findWorkTreePath returns the path of dir from the top of its git work tree, or "" at the top.
func findWorkTreePath(dir string) (relative string, found bool) {
	for ; ; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			return relative, true
		} else if dir == filepath.Dir(dir) {
			return "", false
		}
		relative = path.Join(filepath.Base(dir), relative)
	}
}

// addRepository also adds its submodules and nested repositories.
func (p *project) addRepository(ctx context.Context, prefix string) (err error) {
	r := repository{dir: filepath.Join(p.dir, prefix), prefix: prefix}
	if r.ignored, err = r.listFiles(ctx, "--others", "--ignored", "--directory"); err != nil {
		return err
	}
	if r.included, err = r.listFiles(ctx, "--others", "--cached"); err != nil {
		return err
	}
	p.repositories = append(p.repositories, r)
	for _, name := range r.included {
		subdir := filepath.Join(r.dir, name)
		if info, err := os.Lstat(subdir); err != nil || !info.IsDir() || subdir == r.dir {
			continue
		}
		if _, err := os.Lstat(filepath.Join(subdir, ".git")); err != nil {
			continue
		}
		if err := p.addRepository(ctx, prefix+strings.TrimSuffix(name, "/")+"/"); err != nil {
			return err
		}
	}
	return nil
}

// selectCopiedFiles returns options that exclude the existing files that git ignores.
func (p *project) selectCopiedFiles() *rfb.DirOptions {
	opts := &rfb.DirOptions{GitIgnore: p.repositories == nil}
	for _, r := range p.repositories {
		for _, path := range r.ignored {
			opts.Exclude = append(opts.Exclude, formatLiteralPattern(r.prefix+path))
		}
	}
	// A worktree's .git file names a directory that the sandbox lacks, which fails every git command.
	if info, err := os.Lstat(filepath.Join(p.dir, ".git")); err == nil && !info.IsDir() {
		opts.Exclude = append(opts.Exclude, "/.git")
	}
	return opts
}

func (r *repository) listFiles(ctx context.Context, flags ...string) ([]string, error) {
	output, err := r.newGitCommand(ctx, append([]string{"ls-files", "-z", "--exclude-standard"}, flags...)...).Output()
	return splitAtNUL(output), err
}

func (r *repository) newGitCommand(ctx context.Context, args ...string) *exec.Cmd {
	// The repository is untrusted, and its configuration can name programs for fsmonitor and for a lazy fetch.
	cmd := exec.CommandContext(ctx, "git", append([]string{"-c", "core.fsmonitor="}, args...)...)
	cmd.Dir = r.dir
	cmd.Env = append(cmd.Environ(), "GIT_ALLOW_PROTOCOL=")
	return cmd
}

func splitAtNUL(output []byte) []string {
	return strings.FieldsFunc(string(output), func(r rune) bool { return r == 0 })
}

var escapePattern = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `).Replace

// formatLiteralPattern returns the .gitignore pattern that matches only path.
func formatLiteralPattern(path string) string { return "/" + escapePattern(path) }
