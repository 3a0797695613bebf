//go:build unix

package blackbox

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	_ "github.com/rfb/rfb/internal/sbx" // so that a change to it invalidates cached results
)

const version = "v9.8.7-test"

var binary string

func TestMain(m *testing.M) {
	flag.Set("test.parallel", "6") // the cases mostly wait; the command line overrides this
	flag.Parse()
	os.Exit(buildAndRun(m))
}

func buildAndRun(m *testing.M) int {
	dir, err := os.MkdirTemp("", "sbx-blackbox")
	if err != nil {
		fmt.Println(err)
		return 1
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "sbx")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -X main.version="+version, "-o", binary)
	if os.Getenv("SBX_COVERDIR") != "" { // a directory for go tool covdata
		build.Args = append(build.Args, "-cover")
	}
	build.Args = append(build.Args, "../../../cmd/sbx")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		fmt.Printf("building sbx: %v\n%s", err, output)
		return 1
	}
	return m.Run()
}
