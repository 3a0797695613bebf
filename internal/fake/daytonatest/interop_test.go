//go:build interop

package daytonatest

import (
	"maps"
	"testing"

	"github.com/rfb/rfb/internal/fake/cloud"
)

func TestVendorSDKAcceptsFake(t *testing.T) {
	s := NewServer(t)
	s.AddSnapshot("unused", "inactive")
	failed := s.AddSandbox("failed", Timers{AutoDelete: -1})
	s.SetRecoverableError(failed, "no space left on device")
	env := append(s.GetEnv(), "DAYTONA_USE_DEPRECATED_POLLING=true", "DAYTONA_OTEL_ENABLED=false")
	t.Log(cloud.RunNode(t, "daytona", "check.mjs", env, failed))

	if left := s.ListSandboxIDs(); len(left) > 0 {
		t.Errorf("sandboxes left: %q", left)
	}
	builds := s.ListBuilds()
	if len(builds) != 3 {
		t.Fatalf("got %d builds, expected an image, a Dockerfile and a failure: %+v", len(builds), builds)
	}
	// The store accepted these only because the AWS SDK's signatures equal ours.
	if expected := map[string]string{"app.txt": "hello\n", "src/a.txt": "a\n"}; !maps.Equal(builds[1].Files, expected) {
		t.Errorf("context = %q, expected %q", builds[1].Files, expected)
	}
}
