//go:build interop

package e2btest

import (
	"fmt"
	"testing"

	"github.com/rfb/rfb/internal/fake/cloud"
)

func TestOfficialSDKAcceptsFake(t *testing.T) {
	s := NewServer(t)
	s.SetBusy(1)
	t.Log(cloud.RunNode(t, "e2b", "driver.mjs", s.GetEnv(), "useSandbox"))
	if ids := s.ListSandboxIDs(); len(ids) > 0 {
		t.Errorf("leaked sandboxes: %v", ids)
	}
	const expected = "map[app.py:print(1)\n src/a.txt:a\n] map[A:1]"
	if builds := s.ListBuilds(); len(builds) != 2 || fmt.Sprint(builds[1].Files, builds[1].Env) != expected {
		t.Errorf("got builds %+v, expected the second to have %q", builds, expected)
	}
	s.FailNextBuild()
	t.Log(cloud.RunNode(t, "e2b", "driver.mjs", s.GetEnv(), "failBuild"))
}
