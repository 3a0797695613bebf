//go:build unix

package toolchain

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// createFiles creates each "name", "name -> symlink target" or "name: script" in home, which "~" stands for.
func createFiles(t *testing.T, home string, entries []string) {
	for _, entry := range entries {
		entry = strings.ReplaceAll(entry, "~", home)
		name, target, isSymlink := strings.Cut(entry, " -> ")
		name, script, _ := strings.Cut(name, ": ")
		path := filepath.Join(home, name)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		switch {
		case err != nil:
		case isSymlink:
			err = os.Symlink(target, path)
		default:
			err = os.WriteFile(path, []byte(script), 0o755)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestFindSelectsOnlyToolchainDirs(t *testing.T) {
	for name, test := range map[string]struct {
		path, expected string
		files          []string
		expectedEnv    map[string]string
	}{
		"rustup": {
			path: "~/.cargo/bin", expected: ".cargo/bin .rustup", expectedEnv: map[string]string{"RUSTUP_HOME": "~/.rustup"},
			files: []string{".cargo/bin/rustup", ".cargo/bin/cargo -> rustup", ".cargo/credentials.toml", ".rustup/settings.toml"},
		},
		"pyenv with a linked version": {
			path: "~/.pyenv/shims", expected: ".pyenv python",
			files: []string{".pyenv/shims/python", ".pyenv/versions/3 -> ~/python", "python/lib/python3/os.py"},
		},
		"nvm": {
			path: "~/.nvm/versions/node/v1/bin", expected: ".nvm/versions/node/v1",
			files: []string{".nvm/versions/node/v1/bin/node", ".nvm/versions/node/v1/include/node/node.h", ".nvm/nvm.sh"},
		},
		"conda with a configuration file": {
			path: "~/conda/condabin", expected: "conda/bin conda/conda-meta conda/condabin conda/lib",
			files: []string{"conda/condabin/conda", "conda/bin/python", "conda/lib/a", "conda/conda-meta/history", "conda/.condarc"},
		},
		"GOPATH and GOROOT": {
			path: "~/go/bin:~/sdk/go/bin", expected: "go/bin sdk/go",
			files: []string{"go/bin/tool", "go/src/private/main.go", "go/pkg/mod/a", "sdk/go/bin/go", "sdk/go/pkg/tool/linux/compile"},
		},
		"pipx and pip --user": {
			path: "~/.local/bin", expected: ".local/bin .local/lib .local/share/pipx/a python", expectedEnv: map[string]string{"PYTHONUSERBASE": "~/.local"},
			files: []string{
				".local/bin/a -> ../share/pipx/a/bin/a", ".local/share/pipx/a/bin/a: #!~/.local/share/pipx/a/bin/python\n", ".local/share/pipx/a/pyvenv.cfg",
				".local/share/pipx/a/bin/python -> ~/python/bin/python", "python/bin/python", "python/lib/python3/os.py",
				".local/lib/python3/site-packages/b", ".local/share/keyrings/login",
			},
		},
		"wrapper scripts": {
			path: "~/bin", expected: "bin gcc",
			files: []string{"bin/cc: #!/bin/sh\nexec ~/gcc/bin/cc \"$@\"", "bin/cycle: #!~/bin/cycle", "gcc/bin/cc", "gcc/lib/gcc/a", "lib/notes"},
		},
		"a symlinked prefix": {
			path: "~/jdk/current/bin", expected: "jdk/25 jdk/current",
			files: []string{"jdk/25/bin/java", "jdk/25/lib/jvm.cfg", "jdk/current -> 25"},
		},
		"symlinks to other data": {
			path: "~/bin:~/app/bin:~/keys", expected: "app/bin bin",
			files: []string{
				"bin/a -> ../Documents/a", "Documents/a", "bin/b -> ../b", "b", "bin/loop -> loop",
				"app/bin/c", "app/lib -> ../Documents", "app/shims/a.js", "app/pkg/tool/a.go", "keys -> .ssh", ".ssh/id",
			},
		},
		"entries that are too broad": {
			path:  "~:~/..:/:~/.local:~/.cargo:~/project:~/other:~/missing:.:bin:",
			files: []string{"a", "bin/a", ".local/a", ".cargo/a", "project/a", "other/a", "other/.env"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			home := filepath.Join(resolveSymlinks(t.TempDir()), "[home]")
			createFiles(t, home, test.files)
			t.Chdir(home)
			for _, name := range append(versionVars, "RUSTUP_HOME") {
				t.Setenv(name, "")
			}
			t.Setenv("PATH", strings.ReplaceAll(test.path, "~", home))
			set := Find(home, filepath.Join(home, "project"))
			if got := strings.ReplaceAll(strings.Join(set.Dirs, " "), home+"/", ""); got != test.expected {
				t.Errorf("got the directories %q, expected %q", got, test.expected)
			}
			if !maps.EqualFunc(set.Env, test.expectedEnv, func(got, expected string) bool { return got == strings.Replace(expected, "~", home, 1) }) {
				t.Errorf("got the variables %v, expected %v", set.Env, test.expectedEnv)
			}
		})
	}
}
