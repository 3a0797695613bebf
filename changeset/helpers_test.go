//go:build linux

package changeset

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/platform/local"
	"github.com/rfb/rfb/rfbtest"
)

// A tree maps a path to a file's contents. Those of an executable file or a symlink have a prefix.
type tree map[string]string

const (
	executablePrefix = "executable:"
	symlinkPrefix    = "symlink:"
	remoteDir        = "project"
)

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		requireNoError(t, err)
		return value
	}
}

// writeTree adds files to dir, and returns dir.
func writeTree(t testing.TB, dir string, files tree) string {
	t.Helper()
	for name, contents := range files {
		name = filepath.Join(dir, name)
		requireNoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
		os.Remove(name)
		if target, isSymlink := strings.CutPrefix(contents, symlinkPrefix); isSymlink {
			requireNoError(t, os.Symlink(target, name))
		} else if contents, isExecutable := strings.CutPrefix(contents, executablePrefix); isExecutable {
			requireNoError(t, os.WriteFile(name, []byte(contents), 0o755))
		} else {
			requireNoError(t, os.WriteFile(name, []byte(contents), 0o644))
		}
	}
	return dir
}

// readTree lists an empty directory as "NAME/".
func readTree(t testing.TB, dir string) tree {
	t.Helper()
	files := tree{}
	requireNoError(t, filepath.Walk(dir, func(fullPath string, info fs.FileInfo, err error) error {
		switch name := strings.TrimPrefix(fullPath, dir+"/"); {
		case err != nil || fullPath == dir:
		case info.IsDir():
			if len(must(os.ReadDir(fullPath))(t)) == 0 {
				files[name+"/"] = ""
			}
		case info.Mode().Type() == fs.ModeSymlink:
			files[name] = symlinkPrefix + must(os.Readlink(fullPath))(t)
		case info.Mode()&0o100 != 0:
			files[name] = executablePrefix + string(must(os.ReadFile(fullPath))(t))
		default:
			files[name] = string(must(os.ReadFile(fullPath))(t))
		}
		return err
	}))
	return files
}

func assertTree(t testing.TB, dir string, expected tree) {
	t.Helper()
	got, union := readTree(t, dir), maps.Clone(expected)
	maps.Copy(union, got)
	for name := range union {
		gotContents, isPresent := got[name]
		if expectedContents, isExpected := expected[name]; isPresent != isExpected || gotContents != expectedContents {
			t.Errorf("%q: got %.100q (present: %v), expected %.100q (present: %v)", name, gotContents, isPresent, expectedContents, isExpected)
		}
	}
}

func assertFiles(t testing.TB, changes *Changes, expected ...Change) {
	t.Helper()
	if !slices.Equal(changes.Files, expected) {
		t.Errorf("got %q, expected %q", changes.Files, expected)
	}
}

func assertErrorIs(t testing.TB, err, expected error) {
	t.Helper()
	if !errors.Is(err, expected) {
		t.Errorf("got %v, expected %v", err, expected)
	}
}

func runGit(t testing.TB, dir, stdin string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip(err)
	}
	cmd := exec.Command("git", args...)
	cmd.Dir, cmd.Stdin = dir, strings.NewReader(stdin)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_CEILING_DIRECTORIES=" + filepath.Dir(dir)}
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("git %q: %v\n%s", args, err, output)
	}
	return string(output)
}

func getPatch(t testing.TB, changes *Changes) string {
	t.Helper()
	var patch bytes.Buffer
	requireNoError(t, changes.WritePatch(&patch))
	return patch.String()
}

func createLocalSandbox(t testing.TB) *rfb.Sandbox {
	platform, err := local.New(&local.Options{StateDir: t.TempDir()})
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	}
	requireNoError(t, err)
	client := must(rfb.NewClient(&rfb.Options{Platform: platform}))(t)
	sb := must(client.CreateSandbox(t.Context(), "", nil))(t)
	t.Cleanup(func() { requireNoError(t, errors.Join(sb.Delete(context.Background()), client.Close())) })
	return sb
}

// A project is a local directory with its baseline and its copy in a sandbox.
type project struct {
	t        testing.TB
	dir      string
	baseline *Baseline
	sandbox  *rfb.Sandbox
	guestDir string // where the host sees the copy, with rfbtest
}

func uploadProject(t testing.TB, sb *rfb.Sandbox, files tree, opts *rfb.DirOptions) *project {
	dir := writeTree(t, t.TempDir(), files)
	requireNoError(t, sb.RemoveAll(t.Context(), remoteDir))
	must(sb.UploadDir(t.Context(), dir, remoteDir, opts))(t)
	return &project{t: t, dir: dir, baseline: must(RecordBaseline(dir, opts))(t), sandbox: sb}
}

// newProject uses rfbtest. binDir, unless empty, comes first in the guest's PATH.
func newProject(t testing.TB, files tree, opts *rfb.DirOptions, binDir string) *project {
	server := rfbtest.NewServer(t, nil)
	createOptions := &rfb.CreateOptions{}
	if binDir != "" {
		createOptions.Env = map[string]string{"PATH": binDir + ":" + os.Getenv("PATH")}
	}
	sb := must(server.Client().CreateSandbox(t.Context(), "base", createOptions))(t)
	p := uploadProject(t, sb, files, opts)
	p.guestDir = filepath.Join(server.Dir(sb.ID()), remoteDir)
	return p
}

func (p *project) runScript(script string) *project {
	p.t.Helper()
	cmd := p.sandbox.Command(p.t.Context(), "sh", "-ec", script)
	cmd.Dir = remoteDir
	if output, err := cmd.CombinedOutput(); err != nil {
		p.t.Fatalf("%v: %s", err, output)
	}
	return p
}

func (p *project) getChanges() *Changes {
	p.t.Helper()
	changes := must(p.baseline.GetChanges(p.t.Context(), p.sandbox, remoteDir))(p.t)
	p.t.Cleanup(func() { requireNoError(p.t, changes.Close()) })
	return changes
}

// replaceProgram returns a directory with a script in place of a guest's program. $real is that program.
func replaceProgram(t testing.TB, name, script string) string {
	return writeTree(t, t.TempDir(), tree{name: executablePrefix + "#!/bin/sh\nreal=" + must(exec.LookPath(name))(t) + "\n" + script})
}
