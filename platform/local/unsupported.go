//go:build !linux || !(amd64 || arm64)

package local

import (
	"runtime"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/driver"
)

func newConnector(Options) (rfb.Platform, error) {
	return nil, driver.NewUnsupportedError("local sandboxes need Linux on amd64 or arm64, not %s/%s; use a Linux VM or WSL 2, or another platform", runtime.GOOS, runtime.GOARCH)
}
