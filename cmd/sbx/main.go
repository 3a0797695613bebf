// Command sbx creates sandboxes on this machine, forkd or a hosted platform, runs
// commands in them and copies files in and out. Run sbx --help for its usage.
package main

import (
	"os"

	"github.com/rfb/rfb/internal/sbx"
)

// version overrides the module's: go build -ldflags "-X main.version=v1.2.3".
var version string

func main() {
	os.Exit(sbx.Main(version, os.Args[1:]))
}
