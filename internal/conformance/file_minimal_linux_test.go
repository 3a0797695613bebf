package conformance

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

// A minimal image's own programs cannot create these files, so the test does.
func TestMinimalImageRejectsWhatItWouldAlter(t *testing.T) {
	runOnConfigs(t, guestConfigs[5:7], nil, func(t *testing.T, server *rfbtest.Server) {
		ctx, sb := t.Context(), newSandbox(t, server.Client())
		getHostPath := func(name string) string { return filepath.Join(server.Dir(sb.ID()), name) }
		requireNoError(t, sb.CopyFS(ctx, ".", fstest.MapFS{"d/f": {Data: []byte("needle")}, "latin/f": {}}))
		requireNoError(t, errors.Join(
			syscall.Mkfifo(getHostPath("d/pipe"), 0o600), os.Symlink("d/f", getHostPath("link")),
			os.WriteFile(getHostPath("latin/caf\xe9"), nil, 0o600)))

		assertErrorContains(t, getError(sb.ReadFile(ctx, "d/pipe")), "not a regular file")
		assertEqual(t, "matches", must(sb.Grep(ctx, "d", "needle"))(t), []rfb.GrepMatch{{Path: "f", Line: 1, Text: "needle"}})
		assertErrorIs(t, getError(sb.Ls(ctx, "latin")), errors.ErrUnsupported)
		assertErrorIs(t, sb.CopyFS(ctx, ".", fstest.MapFS{"link": {Data: []byte("new")}}), errors.ErrUnsupported)
		assertEqual(t, "the symlink's target", string(must(sb.ReadFile(ctx, "d/f"))(t)), "needle")
	})
}
