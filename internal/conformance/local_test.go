package conformance

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/platform/local"
)

var _ = registerTarget(target{name: "local", hostedName: "local", isReal: true, start: startLocal})

func startLocal(t *testing.T) testHost {
	dir := t.TempDir()
	platform, err := local.New(&local.Options{StateDir: dir})
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	}
	requireNoError(t, err)
	options := &rfb.Options{Platform: platform}
	client := newClient(t, options)
	t.Cleanup(func() {
		ctx := context.Background()
		requireNoError(t, rfb.Group(must(client.ListSandboxes(ctx))(t)).Delete(ctx))
	})
	return testHost{options: options, listSandboxIDs: func() (ids []string) {
		for _, entry := range must(os.ReadDir(filepath.Join(dir, "data", "sandboxes")))(t) {
			ids = append(ids, entry.Name())
		}
		return ids
	}}
}
