//go:build linux && interop

package blackbox

import (
	"archive/zip"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"testing"
	"testing/fstest"
)

// newToolchainSession has this machine's toolchains, and skips the test if one of programs is missing.
func newToolchainSession(t *testing.T, programs ...string) *session {
	s := newTrySession(t)
	s.requirePrograms(programs...)
	for _, variable := range []string{"PATH", "HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "PYENV_VERSION"} {
		if value, isSet := os.LookupEnv(variable); isSet {
			s.env = append(s.env, variable+"="+value)
		}
	}
	return s
}

var toolchainProjects = map[string]struct {
	programs []string
	script   string
	files    map[string]string
}{
	"git": {
		programs: []string{"git"},
		script: `git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm first &&
			git gc -q && git clone -q . /tmp/clone && cat /tmp/clone/file`,
		files: map[string]string{"file": "result 42\n"},
	},
	"gcc": {
		programs: []string{"gcc"}, script: "gcc -O2 -pthread main.c && ./a.out",
		files: map[string]string{"main.c": `#include <pthread.h>
#include <stdio.h>
static void *print_result(void *) { printf("result %d\n", 6 * 7); return NULL; }
int main(void) { pthread_t thread; return pthread_create(&thread, NULL, print_result, NULL) || pthread_join(thread, NULL); }
`},
	},
	"go": {
		programs: []string{"go"}, script: "go test -vet=off",
		files: map[string]string{"go.mod": "module example.com/a\ngo 1.27\n", "a_test.go": `package a
import ("fmt"; "testing")
func TestPrintsResult(*testing.T) { fmt.Println("result", 6*7) }
`},
	},
	"cargo": {
		programs: []string{"cargo"}, script: "cargo test -q && cargo run -q",
		files: map[string]string{"Cargo.toml": "[package]\nname = \"a\"\nedition = \"2024\"\n", "src/main.rs": `
fn compute_result() -> i32 { std::thread::spawn(|| 6 * 7).join().unwrap() }
fn main() { println!("result {}", compute_result()) }
#[test] fn computes_result() { assert_eq!(compute_result(), 42) }
`},
	},
	"npm": {
		programs: []string{"npm", "node"},
		script: `export npm_config_offline=true npm_config_audit=false npm_config_update_notifier=false
			npm pack ./tool && npm install ./sbx-test-tool-1.0.0.tgz && node -e 'require("sbx-test-tool")' | grep -q 42 &&
			npm install -g ./sbx-test-tool-1.0.0.tgz && "$(npm prefix -g)/bin/sbx-test-tool"`,
		files: map[string]string{
			"package.json":      "{}",
			"tool/package.json": `{"name": "sbx-test-tool", "version": "1.0.0", "bin": "index.js"}`,
			"tool/index.js":     "#!/usr/bin/env node\nnew (require('node:worker_threads').Worker)('console.log(`result ${6 * 7}`)', {eval: true})\n",
		},
	},
	"multiprocessing": {
		programs: []string{"python3"}, script: "python3 main.py",
		files: map[string]string{"main.py": `import asyncio
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.shared_memory import SharedMemory

SIZE = 200_000_000

def fill_memory(name):
    memory = SharedMemory(name)
    memory.buf[:SIZE] = b"\x06" * SIZE

if __name__ == "__main__":
    memory = SharedMemory(create=True, size=SIZE)
    with ProcessPoolExecutor(2) as pool:
        pool.submit(fill_memory, memory.name).result()
    asyncio.run(asyncio.to_thread(print, "result", memory.buf[SIZE - 1] * 7))
    memory.unlink()
`},
	},
	"java": {
		programs: []string{"java", "javac"}, script: "javac Main.java && java Main",
		files: map[string]string{"Main.java": `void main() throws Exception {
    try (var server = new ServerSocket(0, 1, InetAddress.getLocalHost())) {
        int exitCode = new ProcessBuilder("sh", "-c", "exit 42").start().waitFor();
        Thread.startVirtualThread(() -> IO.println("result " + exitCode)).join();
    }
}
`},
	},
}

func TestToolchainsRunInLocalSandbox(t *testing.T) {
	for name, project := range toolchainProjects {
		t.Run(name, func(t *testing.T) {
			s := newToolchainSession(t, project.programs...)
			for file, content := range project.files {
				s.writeFile(file, content)
			}
			s.newCommand("try", project.script).assertExitCode(0).assertStdoutContains("result 42\n")
		})
	}
}

func TestToolchainsInstallWithPipThroughProxy(t *testing.T) {
	for name, python := range map[string]string{"on PATH": "python3", "of the distribution": "/usr/bin/python3"} {
		t.Run(name, func(t *testing.T) {
			s := newToolchainSession(t, python)
			if output, err := exec.Command(python, "-m", "pip", "--version").CombinedOutput(); err != nil {
				t.Skipf("%s has no pip: %s", python, output)
			}
			address := s.startLoopbackServer(http.HandlerFunc(servePackageIndex))
			script := python + " -m pip install --disable-pip-version-check --retries 0 --trusted-host 127.0.0.2 -i http://" + address + " sbx_test_package && " +
				python + " -sc 'import sbx_test_package'" // -s omits the user's site directory
			s.newCommand("try", script).assertExitCode(1).assertStderrContains("--allow-host")
			s.newCommand("try", "--allow-host", address, script).assertExitCode(0).assertStdoutContains("result 42\n")
			if exec.Command(python, "-c", "import sbx_test_package").Run() == nil {
				t.Error("the package is installed on the host")
			}
		})
	}
}

func servePackageIndex(w http.ResponseWriter, r *http.Request) {
	const wheel, metadataDir = "/sbx_test_package-1.0-py3-none-any.whl", "sbx_test_package-1.0.dist-info/"
	if r.URL.Path != wheel {
		w.Header().Set("Content-Type", "text/html")
		fmt.Fprintf(w, `<!DOCTYPE html><a href=%q>wheel</a>`, wheel)
		return
	}
	archive := zip.NewWriter(w)
	defer archive.Close()
	archive.AddFS(fstest.MapFS{
		"sbx_test_package.py":    {Data: []byte("print('result', 6 * 7)\n")},
		metadataDir + "METADATA": {Data: []byte("Metadata-Version: 2.1\nName: sbx_test_package\nVersion: 1.0\n")},
		metadataDir + "WHEEL":    {Data: []byte("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")},
		metadataDir + "RECORD":   {},
	})
}
